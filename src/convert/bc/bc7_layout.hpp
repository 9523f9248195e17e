// The fields of a BC7 block, in each of its eight modes.
#pragma once
#include "convert/bc/block.hpp"

namespace dlf::bc {

// A p-bit is the lowest bit of every channel of an endpoint.
enum class PBits : uint8_t { none, per_endpoint, per_subset };

struct Bc7Mode {
  uint8_t subsets, partition_bits;
  uint8_t colour_bits, alpha_bits; // of an endpoint, with its p-bit; without alpha, a texel is opaque
  PBits p_bits;
  // Modes 4 and 5 have a second set of indexes, for alpha, and can rotate alpha with another channel.
  uint8_t index_bits, second_index_bits;

  static DLF_PORTABLE Bc7Mode numbered(int number) {
    static constexpr Bc7Mode modes[8] = {
        {3, 4, 5, 0, PBits::per_endpoint, 3, 0}, {2, 6, 7, 0, PBits::per_subset, 3, 0},
        {3, 6, 5, 0, PBits::none, 2, 0},         {2, 6, 8, 0, PBits::per_endpoint, 2, 0},
        {1, 0, 5, 6, PBits::none, 2, 3},         {1, 0, 7, 8, PBits::none, 2, 2},
        {1, 0, 8, 8, PBits::per_endpoint, 4, 0}, {2, 6, 6, 6, PBits::per_endpoint, 2, 0}};
    return modes[number];
  }

  DLF_PORTABLE int channels() const { return alpha_bits ? 4 : 3; }
  DLF_PORTABLE int bits_of(int channel) const { return channel < 3 ? colour_bits : alpha_bits; }
};

struct Bc7Block {
  int mode = 0, partition = 0;
  int rotation = 0;           // 1, 2 or 3 exchanges alpha with red, green or blue
  int swaps_indexes = 0;      // in mode 4, 1 gives the first indexes to alpha, and the second to the colour
  uint32_t endpoints[6] = {}; // two for each subset, with a byte for each channel
  Indexes indexes, second_indexes;

  DLF_PORTABLE int code(int endpoint, int channel) const {
    return static_cast<int>(endpoints[endpoint] >> 8 * channel & 255);
  }

  // The block's first byte is not 0, which no mode has.
  static DLF_PORTABLE Bc7Block unpack(const Block &block) {
    Fields fields(block);
    Bc7Block read;
    while (fields.read(1) == 0)
      read.mode++;
    const Bc7Mode mode = Bc7Mode::numbered(read.mode);
    read.partition = fields.read(mode.partition_bits);
    read.rotation = fields.read(mode.second_index_bits ? 2 : 0);
    read.swaps_indexes = fields.read(read.mode == 4);
    const int p = mode.p_bits != PBits::none;
    DLF_ROLLED
    for (int channel = 0; channel < mode.channels(); channel++) {
      DLF_ROLLED
      for (int i = 0; i < 2 * mode.subsets; i++)
        read.endpoints[i] |= static_cast<uint32_t>(fields.read(mode.bits_of(channel) - p)) << (8 * channel + p);
    }
    DLF_ROLLED
    for (int i = 0, bit = 0; p && i < 2 * mode.subsets; i++) {
      bit = mode.p_bits == PBits::per_endpoint || i % 2 == 0 ? fields.read(1) : bit;
      read.endpoints[i] |= bit * 0x01010101U;
    }
    read.indexes = Indexes::read(fields, {mode.subsets, read.partition}, mode.index_bits);
    if (mode.second_index_bits)
      read.second_indexes = Indexes::read(fields, {1, 0}, mode.second_index_bits);
    return read;
  }

  // It first reverses each line whose anchor has an index in the upper half.
  DLF_NOT_INLINED Block pack() {
    const Bc7Mode layout = Bc7Mode::numbered(mode);
    const Partition subsets{layout.subsets, partition};
    const uint32_t second_channels = !layout.second_index_bits ? 0 : swaps_indexes ? 0x00ffffff : 0xff000000;
    DLF_ROLLED
    for (int subset = 0; subset < layout.subsets; subset++)
      orient(indexes, layout.index_bits, subsets, subset, ~second_channels);
    if (layout.second_index_bits)
      orient(second_indexes, layout.second_index_bits, subsets, 0, second_channels);

    Fields fields;
    fields.write(1 << mode, mode + 1);
    fields.write(partition, layout.partition_bits);
    fields.write(rotation, layout.second_index_bits ? 2 : 0);
    fields.write(swaps_indexes, mode == 4);
    const int p = layout.p_bits != PBits::none;
    DLF_ROLLED
    for (int channel = 0; channel < layout.channels(); channel++) {
      DLF_ROLLED
      for (int i = 0; i < 2 * layout.subsets; i++)
        fields.write(code(i, channel) >> p, layout.bits_of(channel) - p);
    }
    DLF_ROLLED
    for (int i = 0; p && i < 2 * layout.subsets; i += layout.p_bits == PBits::per_subset ? 2 : 1)
      fields.write(code(i, 0), 1);
    DLF_ROLLED
    for (int i = 0; i < block_texels; i++)
      fields.write(indexes[i], subsets.stored_bits(i, layout.index_bits));
    DLF_ROLLED
    for (int i = 0; layout.second_index_bits && i < block_texels; i++)
      fields.write(second_indexes[i], layout.second_index_bits - (i == 0));
    return fields.block();
  }

private:
  // `channels` masks the bytes of an endpoint that these indexes are for.
  DLF_PORTABLE void orient(Indexes &set, int bits, const Partition &subsets, int subset, uint32_t channels) {
    if (set[subsets.anchor_of(subset)] >> (bits - 1) == 0)
      return;
    const uint32_t difference = (endpoints[2 * subset] ^ endpoints[2 * subset + 1]) & channels;
    endpoints[2 * subset] ^= difference;
    endpoints[2 * subset + 1] ^= difference;
    DLF_ROLLED
    for (int i = 0; i < block_texels; i++)
      set.digits ^= subsets.subset_of(i) == subset ? rules::ones(bits) << 4 * i : 0;
  }
};

} // namespace dlf::bc
