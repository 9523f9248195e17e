// What the block-compressed formats have in common. A block of 8 or 16 bytes holds 4x4 texels, numbered row by row. It
// stores two endpoints, and for each texel an index that picks one of a few levels on the line between them. BC6H and
// BC7 may partition a block into subsets, each with a line of its own.
#pragma once
#include "convert/rules.hpp"

// The codecs are long, so their loops stay rolled and their larger functions are called. They also keep few copies of
// a block, since a driver enlarges the stack of every thread of a GPU for a kernel that needs more than 1 KiB.
#ifdef __CUDACC__
#define DLF_ROLLED _Pragma("unroll 1")
#define DLF_NOT_INLINED __host__ __device__ __noinline__ inline
#else
#define DLF_ROLLED _Pragma("GCC unroll 1")
#define DLF_NOT_INLINED __attribute__((noinline)) inline
#endif

namespace dlf::bc {

inline constexpr int block_edge = 4, block_texels = 16;

enum class Codec : uint8_t { bc1, bc2, bc3, bc4, bc5, bc6h, bc7 };

struct BlockFormat {
  Codec codec;
  bool is_signed, srgb;

  // CUDA numbers the formats from 0x91, two for each codec: the second is the signed or the sRGB one.
  static constexpr BlockFormat of(uint32_t cu_format) {
    const auto codec = static_cast<Codec>((cu_format - 0x91) / 2);
    const bool second = cu_format % 2 == 0, has_sign = codec >= Codec::bc4 && codec <= Codec::bc6h;
    return {codec, second && has_sign, second && !has_sign};
  }

  constexpr int bytes() const { return codec == Codec::bc1 || codec == Codec::bc4 ? 8 : 16; }
  // Whether a texture reads its texels with 16 bits, although its endpoints have 8.
  constexpr bool interpolates_finely() const { return codec == Codec::bc4 || codec == Codec::bc5; }
  constexpr bool operator==(const BlockFormat &) const = default;
};

// A block is one little-endian number, whose fields start at its lowest bit.
struct Block {
  uint64_t low = 0, high = 0;
};

// Reads or writes a block's fields in order. A field has at most 32 bits.
class Fields {
public:
  Fields() = default;
  DLF_PORTABLE explicit Fields(const Block &block) : block_(block) {}

  DLF_PORTABLE int read(int bits) {
    const uint64_t rest = at_ >= 64 ? block_.high >> (at_ & 63) : block_.low >> at_ | block_.high << 1 << (63 - at_);
    at_ += bits;
    return static_cast<int>(rest & rules::ones(bits));
  }

  DLF_PORTABLE void write(int value, int bits) {
    const uint64_t field = static_cast<uint64_t>(value) & rules::ones(bits);
    block_.low |= at_ < 64 ? field << at_ : 0;
    block_.high |= at_ < 64 ? field >> 1 >> (63 - at_) : field << (at_ & 63);
    at_ += bits;
  }

  DLF_PORTABLE const Block &block() const { return block_; }

private:
  Block block_;
  int at_ = 0;
};

// The weight of the second endpoint in BC6H and BC7, in 64ths. With 2 bits it is 0, 21, 43 or 64.
DLF_PORTABLE int weight_of(int index, int bits) {
  const int step = bits == 2 ? 5461 : bits == 3 ? 2341 : 1092; // 64 * 256 / the last index
  return (index * step + 128) >> 8;
}

DLF_PORTABLE int interpolate(int first, int second, int weight) {
  return (first * (64 - weight) + second * weight + 32) >> 6;
}

// Widens an endpoint of 4 to 8 bits to 8, by repeating its highest bits.
DLF_PORTABLE int widen(int code, int bits) { return code << (8 - bits) | code >> (2 * bits - 8); }

// One of the 64 ways in which BC6H and BC7 divide a block into 2 subsets, or BC7 into 3.
struct Partition {
  int subsets, number;

  // Of two subsets: a bit for each texel, which is set in the second.
  static DLF_PORTABLE int second_subset(int number) {
    static constexpr uint16_t masks[64] = {
        0xcccc, 0x8888, 0xeeee, 0xecc8, 0xc880, 0xfeec, 0xfec8, 0xec80, 0xc800, 0xffec, 0xfe80, 0xe800, 0xffe8,
        0xff00, 0xfff0, 0xf000, 0xf710, 0x008e, 0x7100, 0x08ce, 0x008c, 0x7310, 0x3100, 0x8cce, 0x088c, 0x3110,
        0x6666, 0x366c, 0x17e8, 0x0ff0, 0x718e, 0x399c, 0xaaaa, 0xf0f0, 0x5a5a, 0x33cc, 0x3c3c, 0x55aa, 0x9696,
        0xa55a, 0x73ce, 0x13c8, 0x324c, 0x3bdc, 0x6996, 0xc33c, 0x9966, 0x0660, 0x0272, 0x04e4, 0x4e40, 0x2720,
        0xc936, 0x936c, 0x39c6, 0x639c, 0x9336, 0x9cc6, 0x817e, 0xe718, 0xccf0, 0x0fcc, 0x7744, 0xee22};
    return masks[number];
  }

  DLF_PORTABLE int subset_of(int texel) const {
    // Two bits for each texel.
    static constexpr uint32_t of_three[64] = {
        0xaa685050, 0x6a5a5040, 0x5a5a4200, 0x5450a0a8, 0xa5a50000, 0xa0a05050, 0x5555a0a0, 0x5a5a5050,
        0xaa550000, 0xaa555500, 0xaaaa5500, 0x90909090, 0x94949494, 0xa4a4a4a4, 0xa9a59450, 0x2a0a4250,
        0xa5945040, 0x0a425054, 0xa5a5a500, 0x55a0a0a0, 0xa8a85454, 0x6a6a4040, 0xa4a45000, 0x1a1a0500,
        0x0050a4a4, 0xaaa59090, 0x14696914, 0x69691400, 0xa08585a0, 0xaa821414, 0x50a4a450, 0x6a5a0200,
        0xa9a58000, 0x5090a0a8, 0xa8a09050, 0x24242424, 0x00aa5500, 0x24924924, 0x24499224, 0x50a50a50,
        0x500aa550, 0xaaaa4444, 0x66660000, 0xa5a0a5a0, 0x50a050a0, 0x69286928, 0x44aaaa44, 0x66666600,
        0xaa444444, 0x54a854a8, 0x95809580, 0x96969600, 0xa85454a8, 0x80959580, 0xaa141414, 0x96960000,
        0xaaaa1414, 0xa05050a0, 0xa0a5a5a0, 0x96000000, 0x40804080, 0xa9a8a9a8, 0xaaaaaa44, 0x2a4a5254};
    if (subsets == 3)
      return static_cast<int>(of_three[number] >> 2 * texel & 3);
    return subsets == 2 ? second_subset(number) >> texel & 1 : 0;
  }

  // A subset's anchor is the texel whose index is stored without its highest bit, which so must be 0.
  DLF_PORTABLE int anchor_of(int subset) const {
    static constexpr uint8_t of_two[64] = {15, 15, 15, 15, 15, 15, 15, 15, 15, 15, 15, 15, 15, 15, 15, 15,
                                           15, 2,  8,  2,  2,  8,  8,  15, 2,  8,  2,  2,  8,  8,  2,  2,
                                           15, 15, 6,  8,  2,  8,  15, 15, 2,  8,  2,  2,  2,  15, 15, 6,
                                           6,  2,  6,  8,  15, 15, 2,  2,  15, 15, 15, 15, 15, 2,  2,  15};
    // The low digit is the second subset's, and the high one the third's.
    static constexpr uint8_t of_three[64] = {
        0xf3, 0x83, 0x8f, 0x3f, 0xf8, 0xf3, 0x3f, 0x8f, 0xf8, 0xf8, 0xf6, 0xf6, 0xf6, 0xf5, 0xf3, 0x83,
        0xf3, 0x83, 0xf8, 0x3f, 0xf3, 0x83, 0xf6, 0x8a, 0x35, 0xf8, 0x68, 0xa6, 0xf8, 0xf5, 0xaf, 0x8f,
        0xf8, 0x3f, 0xf3, 0xa5, 0xa6, 0x8a, 0x98, 0xaf, 0x6f, 0xf3, 0x8f, 0xf5, 0x3f, 0x6f, 0x6f, 0x8f,
        0xf3, 0x3f, 0xf5, 0xf5, 0xf5, 0xf8, 0xf5, 0xfa, 0xf5, 0xfa, 0xf8, 0xfd, 0x3f, 0xfc, 0xf3, 0x83};
    if (subset == 0)
      return 0;
    return subsets == 2 ? of_two[number] : of_three[number] >> 4 * (subset - 1) & 15;
  }

  DLF_PORTABLE int stored_bits(int texel, int index_bits) const {
    return index_bits - (texel == anchor_of(subset_of(texel)));
  }
};

// The indexes of a block, 4 bits for each texel.
struct Indexes {
  uint64_t digits = 0;

  DLF_PORTABLE int operator[](int texel) const { return static_cast<int>(digits >> 4 * texel & 15); }

  static DLF_PORTABLE Indexes read(Fields &fields, const Partition &partition, int bits) {
    Indexes indexes;
    DLF_ROLLED
    for (int i = 0; i < block_texels; i++)
      indexes.digits |= static_cast<uint64_t>(fields.read(partition.stored_bits(i, bits))) << 4 * i;
    return indexes;
  }
};

} // namespace dlf::bc
