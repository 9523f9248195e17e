// The rules of block scaling, for the host and the GPU alike. docs/quantization.md states them for users.
//
// All arithmetic is in float32. For a block whose largest magnitude is 1000, MXFP8 (whose highest value is 448, or
// 1.75 * 2^8) takes the scale 2^(9 - 8) = 2, so that 1000 becomes 500 and saturates. Rounding up takes 4 instead.
#pragma once
#include "convert/rules.hpp"

namespace dlf {

// One step of scaling or quantising, as the rule of a Transform. A block is the grid's points that fall on one element
// of `scales`. An absent scale or tensor_scale is 1, and an absent bias -0.
struct Scaling {
  enum class Step : uint8_t {
    multiply, // dst = src * (scales * tensor_scale) + bias
    divide,   // dst = src * multiplier_for(scales, tensor_scale)
    measure,  // writes the largest magnitude of each block to `scales`, as float32
    quantize, // writes scale_for that magnitude instead, and then divides, unless dst is absent
  };
  enum OperandNumber : uint8_t { dst, src, scales, bias, tensor_scale, operand_count };

  Step step;
  bool saturate, round; // of dst
  // The rest is for `quantize`.
  bool rounds_up, power_of_two;
  uint8_t dropped_bits; // of float32's mantissa, which the scales' type lacks
  float highest_value;  // of the values' type
  float least_scale, highest_scale;

  bool operator==(const Scaling &) const = default;
  const char *name() const {
    return step == Step::multiply  ? "scaling"
           : step == Step::measure ? "measuring"
           : step == Step::divide  ? "dividing"
                                   : "quantising";
  }

  // Magnitudes are compared as these integers, in which every NaN is above infinity.
  static DLF_PORTABLE uint32_t magnitude_of(float value) { return rules::bits_of(value) & 0x7fffffff; }

  // What `scales` gets for a block. The scales' type holds it exactly.
  DLF_PORTABLE float scale_for(uint32_t magnitude, float tensor_level) const {
    constexpr uint32_t infinity = 0x7f800000, nan = 0x7fc00000;
    if (step == Step::measure)
      return rules::float_of(magnitude);
    const uint32_t scale = power_of_two ? power_of_two_for(magnitude) : float_for(magnitude, tensor_level);
    return rules::float_of(magnitude >= infinity ? nan : scale);
  }

  // What a block's values are multiplied by. It stays finite, so that zeros stay zeros.
  static DLF_PORTABLE float multiplier_for(float scale, float tensor_level) {
    constexpr float highest = 0x1.fffffep127F;
    const float multiplier = 1 / tensor_level / scale;
    return multiplier > highest ? highest : multiplier;
  }

  // These two give a float32's bits.
  DLF_PORTABLE uint32_t power_of_two_for(uint32_t magnitude) const {
    constexpr uint32_t least = 1U << 22; // 2^-127
    const uint32_t top = rules::bits_of(highest_value);
    const bool would_saturate = magnitude << 9 > top << 9 && magnitude > least;
    const int field =
        static_cast<int>(magnitude >> 23) - static_cast<int>(top >> 23) + 127 + (rounds_up & would_saturate);
    return field <= 0 ? least : static_cast<uint32_t>(field < 254 ? field : 254) << 23;
  }

  DLF_PORTABLE uint32_t float_for(uint32_t magnitude, float tensor_level) const {
    const float wanted = rules::float_of(magnitude) / highest_value / tensor_level;
    const float raised = wanted > least_scale ? wanted : least_scale;
    const uint32_t bits = rules::bits_of(raised < highest_scale ? raised : highest_scale);
    const uint32_t dropped = (1U << dropped_bits) - 1, to_nearest_even = (dropped + (bits >> dropped_bits & 1)) / 2;
    return (bits + (rounds_up ? dropped : to_nearest_even)) & ~dropped;
  }
};

} // namespace dlf
