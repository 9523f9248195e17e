// The SIMD kernels of quantising. Each takes one dense row, which starts on a block.
#pragma once
#include "convert/scaling.hpp"

#include <cstddef>

namespace dlf::host {

struct BlockRow {
  const std::byte *values;
  int64_t count, block; // in elements; the last block may be shorter
  // Where as many bytes will soon be read. Measuring prefetches their first quarter and dividing the rest, so that
  // memory is busy throughout.
  uintptr_t next;
};

struct BlockPasses {
  // Raises each block's entry of `magnitudes` to the block's largest.
  void (*measure)(float *magnitudes, const BlockRow &row);
  // Turns magnitudes into scales in place, and gives each one's multiplier. False if one of those is NaN.
  bool (*derive)(float *scales, float *multipliers, int64_t count, const Scaling &rule, float tensor_level);
  // Multiplies and converts, to bytes or to packed 4 bits. No multiplier is NaN. The row's length is a multiple of
  // `divided_row`, and its block's of `divided_block`. NULL for other types.
  void (*divide)(std::byte *out, const BlockRow &row, const float *multipliers, const Converter &to);

  static constexpr int64_t divided_row = 32, divided_block = 16;
};

// The source is float32, float16 or bfloat16.
using BlockPassesMaker = BlockPasses(const Conversion &conversion);

} // namespace dlf::host
