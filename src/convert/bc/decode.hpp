// Decodes a block as an H100's texture unit does, bit for bit. BC6H and BC7 are exact by their specification. BC1 to
// BC5 leave the rounding to the hardware, so the constants here are fitted to what that GPU read (tests/recorded).
#pragma once
#include "convert/bc/bc6h_layout.hpp"
#include "convert/bc/bc7_layout.hpp"
#include "convert/srgb.hpp"

namespace dlf::bc {

// A block's texels: codes of 8 bits, but of 16 in BC4 and BC5, and the bits of a float16 in BC6H. Only the format's own
// channels are set.
struct Decoded {
  int texels[block_texels][4];
};

// The colours of BC1, BC2 and BC3. Only BC1 has a second mode, of three colours and transparent black.
DLF_PORTABLE void decode_colours(uint64_t block, bool is_bc1, Decoded &decoded) {
  const auto first = static_cast<int>(block & 0xffff), second = static_cast<int>(block >> 16 & 0xffff);
  const bool four = !is_bc1 || first > second;
  int palette[4][4] = {{0, 0, 0, 255}, {0, 0, 0, 255}, {0, 0, 0, 255}, {0, 0, 0, four ? 255 : 0}};
  for (int channel = 0; channel < 3; channel += 2) {
    const int shift = channel == 0 ? 11 : 0, a = first >> shift & 31, b = second >> shift & 31;
    palette[0][channel] = widen(a, 5);
    palette[1][channel] = widen(b, 5);
    palette[2][channel] = four ? (2 * a + b) * 22 / 8 : (a + b) * 33 / 8;
    palette[3][channel] = four ? (a + 2 * b) * 22 / 8 : 0;
  }
  const int a = widen(first >> 5 & 63, 6), b = widen(second >> 5 & 63, 6);
  const int step = (b - a) * (four ? 80 : 128) + (b - a) / 4; // in 256ths
  palette[0][1] = a;
  palette[1][1] = b;
  palette[2][1] = (256 * a + step + 128) / 256;
  palette[3][1] = four ? (256 * b - step + 128) / 256 : 0;
  DLF_ROLLED
  for (int i = 0; i < block_texels; i++)
    for (int channel = 0; channel < 4; channel++)
      decoded.texels[i][channel] = palette[block >> (32 + 2 * i) & 3][channel];
}

// One channel of BC4 or BC5, or BC3's alpha. It has 8 levels if its first endpoint is the greater, and else 6 and the
// two extremes. The hardware reaches each level from one endpoint, by 1, 2 or 4 steps of about a 7th or a 5th.
DLF_NOT_INLINED void decode_channel(uint64_t block, BlockFormat format, int channel, Decoded &decoded) {
  const auto endpoint = [&](uint64_t byte) { return format.is_signed ? static_cast<int8_t>(byte) : int(byte & 255); };
  const bool eight = endpoint(block) > endpoint(block >> 8);
  const auto level = [&](int from, int to, int steps) {
    from = from < -127 ? -127 : from;
    const int distance = ((to < -127 ? -127 : to) - from) * steps;
    if (!format.interpolates_finely())
      return from + ((distance * (eight ? 289 : 385) + 1024) >> 11);
    return (format.is_signed ? from * 258 + from / 64 : from * 257) + distance * (eight ? 36 : 48);
  };
  const int a = endpoint(block), b = endpoint(block >> 8);
  const int palette[8] = {level(a, b, 0),
                          level(b, a, 0),
                          level(a, b, 1),
                          level(a, b, 2),
                          level(b, a, eight ? 4 : 2),
                          eight ? level(a, b, 4) : level(b, a, 1),
                          eight ? level(b, a, 2) : level(format.is_signed ? -127 : 0, 0, 0),
                          eight ? level(b, a, 1) : level(format.is_signed ? 127 : 255, 0, 0)};
  DLF_ROLLED
  for (int i = 0; i < block_texels; i++)
    decoded.texels[i][channel] = palette[block >> (16 + 3 * i) & 7];
}

DLF_PORTABLE int sign_extended(int value, int bits) { return value << (32 - bits) >> (32 - bits); }

// Widens a BC6H endpoint to 16 bits: to the middle of its step, except at the ends of the range.
DLF_PORTABLE int widen_bc6h(int code, int bits, bool is_signed) {
  const int magnitude = code < 0 ? -code : code, largest = (1 << (bits - is_signed)) - 1;
  if (bits == 16 || code == 0)
    return code;
  const int wide = magnitude >= largest ? 0xffff >> is_signed : (2 * magnitude + 1) << (15 - bits);
  return code < 0 ? -wide : wide;
}

DLF_PORTABLE void decode_bc6h(const Block &block, bool is_signed, Decoded &decoded) {
  Fields fields(block);
  const Bc6hMode *mode = Bc6hMode::numbered(fields.read(block.low & 2 ? 5 : 2));
  if (!mode)
    return;
  int endpoints[12] = {}; // three channels each
  DLF_ROLLED
  for (int i = 0; i < mode->count; i++)
    endpoints[mode->places[i] / 16] |= fields.read(1) << mode->places[i] % 16;
  const int bits = mode->first_bits;
  DLF_ROLLED
  for (int i = 6 * mode->subsets() - 1; i >= 0; i--) {
    int code = endpoints[i];
    if (i >= 3 && mode->other_bits[i % 3] < bits)
      code = (endpoints[i % 3] + sign_extended(code, mode->other_bits[i % 3])) & ((1 << bits) - 1);
    endpoints[i] = widen_bc6h(is_signed ? sign_extended(code, bits) : code, bits, is_signed);
  }
  const Partition partition{mode->subsets(), fields.read(mode->subsets() == 2 ? 5 : 0)};
  const int index_bits = mode->subsets() == 2 ? 3 : 4;
  const Indexes indexes = Indexes::read(fields, partition, index_bits);
  DLF_ROLLED
  for (int i = 0; i < block_texels; i++) {
    const int *line = &endpoints[6 * partition.subset_of(i)], weight = weight_of(indexes[i], index_bits);
    for (int channel = 0; channel < 3; channel++) {
      // 31/64 of the range of 16 bits is that of the finite float16.
      const int value = interpolate(line[channel], line[3 + channel], weight);
      const int magnitude = (value < 0 ? -value : value) * 31 >> (is_signed ? 5 : 6);
      decoded.texels[i][channel] = value < 0 && magnitude ? 0x8000 | magnitude : magnitude;
    }
  }
}

DLF_PORTABLE void decode_bc7(const Block &block, Decoded &decoded) {
  if ((block.low & 255) == 0)
    return;
  const Bc7Block read = Bc7Block::unpack(block);
  const Bc7Mode mode = Bc7Mode::numbered(read.mode);
  int endpoints[6][4];
  DLF_ROLLED
  for (int i = 0; i < 2 * mode.subsets; i++)
    for (int channel = 0; channel < 4; channel++)
      endpoints[i][channel] = channel < mode.channels() ? widen(read.code(i, channel), mode.bits_of(channel)) : 255;
  DLF_ROLLED
  for (int i = 0; i < block_texels; i++) {
    const int line = 2 * Partition{mode.subsets, read.partition}.subset_of(i);
    const int first = weight_of(read.indexes[i], mode.index_bits);
    const int second = mode.second_index_bits ? weight_of(read.second_indexes[i], mode.second_index_bits) : first;
    for (int channel = 0; channel < 4; channel++) {
      const int rotated = channel == read.rotation - 1 ? 3 : channel == 3 ? (read.rotation + 3) % 4 : channel;
      decoded.texels[i][rotated] = interpolate(endpoints[line][channel], endpoints[line + 1][channel],
                                               (channel == 3) != read.swaps_indexes ? second : first);
    }
  }
}

// A block of a reserved mode is all zeros.
DLF_PORTABLE Decoded decode(const Block &block, BlockFormat format) {
  Decoded decoded{};
  if (format.codec <= Codec::bc3)
    decode_colours(format.codec == Codec::bc1 ? block.low : block.high, format.codec == Codec::bc1, decoded);
  if (format.codec == Codec::bc2)
    for (int i = 0; i < block_texels; i++)
      decoded.texels[i][3] = widen(static_cast<int>(block.low >> 4 * i & 15), 4);
  if (format.codec == Codec::bc3 || format.interpolates_finely())
    decode_channel(block.low, format, format.codec == Codec::bc3 ? 3 : 0, decoded);
  if (format.codec == Codec::bc5)
    decode_channel(block.high, format, 1, decoded);
  if (format.codec == Codec::bc6h)
    decode_bc6h(block, format.is_signed, decoded);
  if (format.codec == Codec::bc7)
    decode_bc7(block, decoded);
  return decoded;
}

// What a texture reads for one channel of a decoded texel.
DLF_PORTABLE float as_sampled(int value, BlockFormat format, int channel) {
  if (format.codec == Codec::bc6h) {
    // A float16 widens to float32. Only a signed block can hold an infinity, and none a NaN.
    const uint32_t sign = (value & 0x8000U) << 16, magnitude = value & 0x7fff;
    if (magnitude < 0x400)
      return static_cast<float>(magnitude) * rules::float_of(sign | rules::bits_of(0x1p-24F));
    return rules::float_of(sign | ((magnitude << 13) + ((magnitude < 0x7c00 ? 112U : 224U) << 23)));
  }
  if (format.srgb && channel < 3)
    return srgb::as_sampled(value);
  return static_cast<float>(value) / (!format.interpolates_finely() ? 255.0F : format.is_signed ? 32767.0F : 65535.0F);
}

// The nearest code of 8 bits, in any format but BC6H.
DLF_PORTABLE int as_code(int value, BlockFormat format) {
  if (!format.interpolates_finely())
    return value;
  return format.is_signed ? (value + (value < 0 ? -129 : 129)) / 258 : (value + 128) / 257;
}

} // namespace dlf::bc
