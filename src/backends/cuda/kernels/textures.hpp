// Block compression and mipmaps. A thread takes one block of 4x4 texels, or one texel of a new level.
#pragma once
#include "backends/cuda/kernels/access.hpp"
#include "convert/bc/decode.hpp"
#include "convert/bc/encode.hpp"
#include "convert/halving.hpp"

namespace dlf::cuda {

struct Point {
  int64_t x, y, z;
};

// An operand with three axes and channels. Its strides count elements.
struct Image {
  Access access;
  Point extents, strides;
  int64_t channel_stride;
  int channels;

  DLF_DEVICE int64_t offset(const Point &at, int channel) const {
    return at.x * strides.x + at.y * strides.y + at.z * strides.z + channel * channel_stride;
  }
};

template <class Rule> struct TextureParameter {
  Rule rule;
  Image images[3]; // the rule's operands
  // The items are a box, whose corner is `first`.
  Point first;
  uint32_t columns, rows, count;
  Converter converters[2]; // each kernel says what for
  alignas(16) std::byte payload[most_carried_bytes + 16];

  // False for a thread that has no item.
  DLF_DEVICE bool find(Thread thread, Point &item) const {
    const uint32_t number = thread.block * block_threads + thread.index;
    item = {first.x + number % columns, first.y + number / columns % rows, first.z + number / columns / rows};
    return number < count;
  }
};

template <class Rule> struct TextureKernel {
  using Parameter = TextureParameter<Rule>;
  using Shared = NoShared;
  static constexpr int phases = 1;
};

// Converter 0 gives the rule's type of texel.
struct EncodeBlocks : TextureKernel<Compression> {
  template <int phase> static DLF_DEVICE void run(const Parameter &p, Shared & /*shared*/, Thread thread) {
    Point at{};
    if (!p.find(thread, at))
      return;
    const Image &texels = p.images[Compression::texels], &blocks = p.images[Compression::blocks];
    const auto bits_of = [&](int channel, int i) {
      // Past the image's edges, its last texels repeat.
      const Point texel{smaller(at.x * bc::block_edge + i % bc::block_edge, texels.extents.x - 1),
                        smaller(at.y * bc::block_edge + i / bc::block_edge, texels.extents.y - 1), at.z};
      return static_cast<int32_t>(p.converters[0]({texels.access.code(&p, texels.offset(texel, channel))}).low);
    };
    bc::Block block;
    bc::one_lane::encode(bits_of, texels.channels, p.rule, &block);
    const int step = blocks.channel_stride == 1 ? 8 : 1;
    DLF_NO_UNROLL
    for (int i = 0; i < blocks.channels; i += step)
      General::write(blocks.access.base.at + blocks.offset(at, i), step, (i < 8 ? block.low : block.high) >> i % 8 * 8);
  }
};

// Converter 0 takes the rule's type of texel.
struct DecodeBlocks : TextureKernel<Compression> {
  template <int phase> static DLF_DEVICE void run(const Parameter &p, Shared & /*shared*/, Thread thread) {
    Point at{};
    if (!p.find(thread, at))
      return;
    const Image &texels = p.images[Compression::texels], &blocks = p.images[Compression::blocks];
    bc::Block block;
    const int step = blocks.channel_stride == 1 ? 8 : 1;
    DLF_NO_UNROLL
    for (int i = 0; i < blocks.channels; i += step)
      (i < 8 ? block.low : block.high) |= General::read(blocks.access.base.address(&p) + blocks.offset(at, i), step)
                                          << i % 8 * 8;
    const bc::Decoded decoded = bc::decode(block, p.rule.format);
    DLF_NO_UNROLL
    for (int i = 0; i < bc::block_texels; i++) {
      const Point texel{at.x * bc::block_edge + i % bc::block_edge, at.y * bc::block_edge + i / bc::block_edge, at.z};
      if (texel.x >= texels.extents.x || texel.y >= texels.extents.y)
        continue;
      DLF_NO_UNROLL
      for (int c = 0; c < texels.channels; c++) {
        const int value = decoded.texels[i][c];
        const uint32_t bits = p.rule.texel == Type::float32 ? rules::bits_of(bc::as_sampled(value, p.rule.format, c))
                                                            : bc::as_code(value, p.rule.format) & 255;
        texels.access.write(texels.offset(texel, c), p.converters[0]({bits}).low);
      }
    }
  }
};

// Converter 0 gives the rule's `read_as`, and converter 1 float32 from that.
struct HalveLevel : TextureKernel<Halving> {
  template <int phase> static DLF_DEVICE void run(const Parameter &p, Shared & /*shared*/, Thread thread) {
    Point at{};
    if (!p.find(thread, at))
      return;
    const Image &above = p.images[Halving::above], &kept = p.images[Halving::kept], &stored = p.images[Halving::stored];
    const Point &extents = kept.channels ? kept.extents : stored.extents;
    float sums[4] = {0, 0, 0, p.rule.opaque};
    Halving::filter(Taps::of(at.x, above.extents.x, extents.x), Taps::of(at.y, above.extents.y, extents.y),
                    Taps::of(at.z, above.extents.z, extents.z), above.channels, sums,
                    [&](int64_t x, int64_t y, int64_t z, int c) { return read(p, above.offset({x, y, z}, c), c); });
    DLF_NO_UNROLL
    for (int c = 0; c < kept.channels; c++)
      kept.access.write(kept.offset(at, c), rules::bits_of(sums[c]));
    DLF_NO_UNROLL
    for (int c = 0; c < stored.channels; c++)
      stored.access.write(stored.offset(at, c), stored.access.encoded(sums[c], p.rule.saturate, true));
  }

private:
  static DLF_DEVICE float read(const Parameter &p, int64_t offset, int channel) {
    Bits bits{p.images[Halving::above].access.code(&p, offset)};
    DLF_NO_UNROLL
    for (const Converter &converter : p.converters)
      bits = converter(bits);
    return p.rule.linear(rules::float_of(static_cast<uint32_t>(bits.low)), channel);
  }
};

#define DLF_TEXTURE_KERNELS(X) X(encode_blocks, EncodeBlocks) X(decode_blocks, DecodeBlocks) X(halve_level, HalveLevel)

} // namespace dlf::cuda
