// The rule that writes floats to UNORM_INT_101010_2, for the host and the GPU alike.
#pragma once
#include "convert/rules.hpp"

namespace dlf {

// As the rule of a Transform, whose grid is the texels.
struct Packing {
  enum OperandNumber : uint8_t { words, texels, operand_count };

  bool operator==(const Packing &) const = default;

  static const char *name() { return "packing texels"; }

  // The word of a texel that has three channels, before those are added.
  static constexpr uint32_t opaque = 3U << 30;

  // One channel's bits in the word. As for the other UNORM formats, NaN becomes 0, and the value is clamped, scaled and
  // rounded to nearest even. The product is exact in float64, and adding 2^52 leaves its rounding in the lowest bits.
  static DLF_PORTABLE uint32_t field_of(int channel, float value) {
    const double fraction = value > 0 ? (value < 1 ? value : 1) : 0;
    const double sum = fraction * (channel == 3 ? 3 : 1023) + 0x1p52;
    uint64_t bits = 0;
    std::memcpy(&bits, &sum, sizeof bits);
    return static_cast<uint32_t>(bits) << 10 * channel;
  }
};

} // namespace dlf
