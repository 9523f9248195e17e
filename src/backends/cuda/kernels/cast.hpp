// A conversion as the tuned kernels take it. Element sizes are compiled in. Types are branches that the whole launch
// takes one way, outside the loops over elements. The results are the bits of Converter.
#pragma once
#include "backends/cuda/kernels/machine.hpp"
#include "convert/rules.hpp"

#include <optional>

namespace dlf::cuda {

struct Cast {
  // The type in which the elements are held between decoding and encoding. Only float32 can take factors.
  enum class Path { copy, integer, float32, float64 };
  // A normalised type is an integer.
  enum class Kind { integer, boolean, ieee, bfloat16, e4m3fn, e5m2, small_float, power_of_two, complex64 };

  struct Side {
    uint64_t mask, sign; // the code's bits, and its sign bit if it has one
    uint32_t mantissa_bits, largest, nan;
    float one; // the code of 1, which only in a normalised type is not 1
    Kind kind;
    bool unsigned_zero;
  };

  Side from, to;
  // An integer source is clamped to these, with its sign bit flipped so that it compares as unsigned.
  uint64_t lowest, highest;
  uint32_t from_shift; // the bits below each element of a packed source that is read as bytes
  float from_unit;  // what a normalised code, or a small float's bits moved to float32's places, must be multiplied by
  float to_least;   // a float result's least normal value, or the least value that a narrow integer is rounded from
  float to_largest; // its largest finite one
  float overflow_above;   // the largest float32 that does not become infinity or NaN
  uint32_t overflow_code; // a small float's magnitude for what is too large
  Path path;
  bool saturate, round;
  bool to_odd; // float32 is only a step to a narrower type, so it rounds to odd: then the second rounding is exact

  // Nothing for the conversions that only Converter takes.
  static std::optional<Cast> of(const Conversion &conversion, bool scaled);
};

template <int bits> using Unsigned = std::conditional_t<bits == 64, uint64_t, uint32_t>;

constexpr uint32_t float_sign = 0x80000000, float_exponent = 0x7f800000;
constexpr int float_mantissa_bits = 23;

} // namespace dlf::cuda
