// The rules of block scaling, for the host and the GPU alike. docs/quantization.md states them for users.
//
// All arithmetic is in float32. For a block whose largest magnitude is 1000, MXFP8 (whose largest value is 448, or
// 1.75 * 2^8) takes the scale 2^(9 - 8) = 2, so that 1000 becomes 500 and saturates. Rounding up takes 4 instead.
#pragma once
#include "convert/rules.hpp"

namespace dlf {

// One step of quantising or of scaling, as the rule of a Transform. Its blocks are the grid's steps that fall on one
// element of `scales`.
struct Scaling {
  enum class Step : uint8_t {
    apply,    // dst = src * (scales * tensor_scale) + bias
    measure,  // scales = the largest magnitude of each block of src, as float32
    quantize, // derives `scales` from src, or from `largest` if it is there, and dst from both; either may be absent
  };
  enum OperandNumber : uint8_t { dst, src, scales, bias, tensor_scale, largest, operand_count };

  Step step;
  bool saturate, round; // of dst
  bool rounds_up;       // DLF_SCALE_UP
  // For `quantize`.
  bool power_of_two;
  uint8_t highest_exponent; // of `highest_value`, without a bias
  float highest_value;      // of the values' type
  float least_scale, highest_scale;

  bool operator==(const Scaling &) const = default;

  // Magnitudes are compared as these integers, in which every NaN is above infinity.
  static DLF_PORTABLE uint32_t magnitude_bits(float value) { return rules::bits_of(value) & 0x7fffffff; }

  // The scale for a block, before it is rounded to its type. A power of two needs no more rounding.
  DLF_PORTABLE float scale_for(float largest_magnitude, float tensor_level) const {
    constexpr uint32_t infinity = 0x7f800000, nan = 0x7fc00000;
    const float wanted = largest_magnitude / highest_value / tensor_level;
    if (magnitude_bits(largest_magnitude) >= infinity)
      return rules::float_of(nan);
    if (!power_of_two)
      return wanted > least_scale ? (wanted < highest_scale ? wanted : highest_scale) : least_scale;
    // This is the float32 exponent field of the scale, in which 0 stands for 2^-127.
    const uint32_t bits = rules::bits_of(largest_magnitude), top = rules::bits_of(highest_value);
    const int code = static_cast<int>(bits >> 23) - highest_exponent + (rounds_up && bits << 9 > top << 9);
    return rules::float_of(code <= 0 ? 1U << 22 : static_cast<uint32_t>(code < 254 ? code : 254) << 23);
  }

  // What a block's values are multiplied by, given its scale as it is stored.
  static DLF_PORTABLE float multiplier_for(float stored_scale, float tensor_level) {
    constexpr float highest = 0x1.fffffep127F;
    const float multiplier = 1 / tensor_level / stored_scale;
    return multiplier > highest ? highest : multiplier;
  }
};

} // namespace dlf
