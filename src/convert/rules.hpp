// The conversion rules, in integer arithmetic, for the host and the GPU alike: decode exactly, then round once.
// Every faster conversion must give these bits, but for the sign and payload of a NaN.
#pragma once
#include "core/types.hpp"

#include <cmath>
#include <cstdint>
#include <cstring>

#ifdef __CUDACC__
#define DLF_PORTABLE __host__ __device__ inline
#else
#define DLF_PORTABLE inline
#endif

namespace dlf {

struct Conversion {
  Element from, to;
  bool saturate = false, round = false; // as DLF_SATURATE and DLF_ROUND

  // Whether the stored bits pass unchanged. Padded elements do not: their high bits are cleared.
  constexpr bool is_copy() const { return from == to && !to.padded(); }
  constexpr bool operator==(const Conversion &) const = default;
};

// One element's bits, from the lowest. Only complex128 reaches `high`.
struct Bits {
  uint64_t low = 0, high = 0;
};

// Throughout, a code is the bit pattern of one element.
namespace rules {

// A value held exactly: `significand * 2^exponent`, with its sign.
struct Value {
  enum Kind : uint8_t { integer, finite, infinite, nan } kind;
  bool negative = false;
  int exponent = 0;
  uint64_t significand = 0;

  DLF_PORTABLE bool is_zero() const { return kind <= finite && significand == 0; }
};

// A mask of the lowest `count` bits.
DLF_PORTABLE uint64_t ones(int count) { return count >= 64 ? ~uint64_t{0} : (uint64_t{1} << count) - 1; }

// The position of the highest bit that is set. `value` is not zero.
DLF_PORTABLE int highest_bit(uint64_t value) {
#ifdef __CUDA_ARCH__
  return 63 - __clzll(static_cast<long long>(value));
#else
  return 63 - __builtin_clzll(value);
#endif
}

// value / 2^shift, rounded to nearest even. A negative shift multiplies, and the caller makes sure that cannot
// overflow.
DLF_PORTABLE uint64_t shift_rounding(uint64_t value, int shift) {
  if (shift <= 0)
    return value << -shift;
  if (shift > 64)
    return 0;
  const uint64_t kept = shift == 64 ? 0 : value >> shift, lost = value & ones(shift), half = uint64_t{1} << (shift - 1);
  return kept + (lost > half || (lost == half && (kept & 1)));
}

DLF_PORTABLE uint32_t bits_of(float value) {
  uint32_t bits = 0;
  std::memcpy(&bits, &value, sizeof bits);
  return bits;
}

DLF_PORTABLE float float_of(uint32_t bits) {
  float value = 0;
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

// The code of the largest finite value.
DLF_PORTABLE uint64_t largest_code(const Format &format) {
  const uint64_t all = ones(format.exponent_bits + format.mantissa_bits);
  switch (format.specials) {
  case Specials::ieee:
    return all - (uint64_t{1} << format.mantissa_bits);
  case Specials::nan_only:
  case Specials::power_of_two:
    return all - 1;
  default:
    return all;
  }
}

// The code that a NaN becomes: in a type that has none, the largest value.
DLF_PORTABLE uint64_t nan_code(const Format &format) {
  return ones(format.exponent_bits + format.mantissa_bits) + (format.specials == Specials::unsigned_zero);
}

DLF_PORTABLE Value decode_float(uint64_t code, const Format &format) {
  const int width = format.exponent_bits + format.mantissa_bits;
  const uint64_t magnitude = code & ones(width), mantissa = code & ones(format.mantissa_bits);
  const int exponent = static_cast<int>(magnitude >> format.mantissa_bits);
  if (format.specials == Specials::power_of_two)
    return magnitude == ones(width) ? Value{Value::nan} : Value{Value::finite, false, exponent - format.bias, 1};
  const bool negative = (code >> width) & 1;
  if (magnitude > largest_code(format))
    return {mantissa == 0 ? Value::infinite : Value::nan, negative};
  if (format.specials == Specials::unsigned_zero && negative && magnitude == 0)
    return {Value::nan};
  return {Value::finite, negative, (exponent ? exponent : 1) - format.bias - format.mantissa_bits,
          exponent ? mantissa | uint64_t{1} << format.mantissa_bits : mantissa};
}

DLF_PORTABLE Value decode_integer(uint64_t code, int bits, bool is_signed) {
  const bool negative = is_signed && ((code >> (bits - 1)) & 1);
  return {Value::integer, negative, 0, (negative ? 0 - code : code) & ones(bits)};
}

// A unorm or snorm is its code divided by the largest code. The GPU's texture unit divides in float32, so this does
// too.
DLF_PORTABLE Value decode_normalised(uint64_t code, const Format &format) {
  const bool is_signed = format.family == Family::snorm;
  const Value stored = decode_integer(code, format.bits, is_signed);
  const float ratio = static_cast<float>(stored.significand) / static_cast<float>(ones(format.bits - is_signed));
  constexpr Format float32 = format_of(Type::float32);
  Value value = decode_float(bits_of(ratio > 1 ? 1 : ratio), float32);
  value.negative = stored.negative;
  return value;
}

// For a complex format it decodes the real part. Bits above the format's are ignored.
DLF_PORTABLE Value decode(uint64_t code, const Format &format) {
  switch (format.family) {
  case Family::floating:
  case Family::complex:
    return decode_float(code, format);
  case Family::boolean:
    return {Value::integer, false, 0, (code & 0xff) != 0};
  case Family::unorm:
  case Family::snorm:
    return decode_normalised(code, format);
  default:
    return decode_integer(code, format.bits, format.family == Family::signed_integer);
  }
}

DLF_PORTABLE uint64_t encode_power_of_two(const Value &value, const Format &format, bool saturate) {
  if (value.kind == Value::nan || value.negative || value.is_zero())
    return nan_code(format);
  if (value.kind != Value::infinite) {
    const int top = highest_bit(value.significand);
    const bool up = top > 0 && ((value.significand >> (top - 1)) & 1);
    const int code = value.exponent + top + up + format.bias;
    if (code <= static_cast<int>(largest_code(format)))
      return code < 0 ? 0 : code;
  }
  return saturate ? largest_code(format) : nan_code(format);
}

DLF_PORTABLE uint64_t encode_float(const Value &value, const Format &format, bool saturate) {
  if (format.specials == Specials::power_of_two)
    return encode_power_of_two(value, format, saturate);
  if (value.kind == Value::nan)
    return nan_code(format);
  const uint64_t largest = largest_code(format);
  uint64_t magnitude = 0;
  if (value.kind == Value::infinite) {
    magnitude = largest + 1;
  } else if (value.significand != 0) {
    const int lowest = 1 - format.bias, leading = value.exponent + highest_bit(value.significand);
    // The power of two that the result's exponent field stands for. Subnormals share the lowest normal one.
    const int binade = leading < lowest ? lowest : leading;
    // The implicit bit, and a carry out of the mantissa, add themselves to the exponent field.
    magnitude = (static_cast<uint64_t>(binade - lowest) << format.mantissa_bits) +
                shift_rounding(value.significand, binade - format.mantissa_bits - value.exponent);
  }
  if (magnitude == 0 && format.specials == Specials::unsigned_zero)
    return 0;
  // The code after the largest is infinity where there is one, and else NaN.
  if (magnitude > largest)
    magnitude = largest + (!saturate && format.specials != Specials::none);
  return magnitude | static_cast<uint64_t>(value.negative) << (format.exponent_bits + format.mantissa_bits);
}

DLF_PORTABLE uint64_t encode_integer(const Value &value, const Format &format, bool saturate, bool round) {
  if (value.kind == Value::nan || value.is_zero())
    return 0;
  uint64_t magnitude = ones(64);
  if (value.kind != Value::infinite && value.exponent + highest_bit(value.significand) < 64) {
    if (round || value.exponent >= 0)
      magnitude = shift_rounding(value.significand, -value.exponent);
    else
      magnitude = value.exponent <= -64 ? 0 : value.significand >> -value.exponent;
  }
  if (saturate || value.kind != Value::integer) {
    const uint64_t limit = format.family == Family::signed_integer ? ones(format.bits - 1) + value.negative
                           : value.negative                        ? 0
                                                                   : ones(format.bits);
    magnitude = magnitude > limit ? limit : magnitude;
  }
  return (value.negative ? 0 - magnitude : magnitude) & ones(format.bits);
}

DLF_PORTABLE uint64_t encode_normalised(const Value &value, const Format &format) {
  const bool is_signed = format.family == Family::snorm;
  if (value.kind == Value::nan || value.is_zero() || (value.negative && !is_signed))
    return 0;
  const uint64_t one = ones(format.bits - is_signed);
  uint64_t magnitude = one;
  if (value.kind != Value::infinite && value.exponent + highest_bit(value.significand) < 0) {
    // A float64 times 65535 has 69 bits. Its lowest 8 lie far below the rounding point, so one sticky bit serves.
    const int cut = value.significand >> 32 ? 8 : 0;
    const uint64_t low = (value.significand & ones(cut)) * one;
    const uint64_t product = ((value.significand >> cut) * one + (low >> cut)) | ((low & ones(cut)) != 0);
    magnitude = shift_rounding(product, -value.exponent - cut);
  }
  return (value.negative ? 0 - magnitude : magnitude) & ones(format.bits);
}

// For a complex format it encodes one of the two parts.
DLF_PORTABLE uint64_t encode(const Value &value, const Format &format, bool saturate, bool round) {
  switch (format.family) {
  case Family::floating:
  case Family::complex:
    return encode_float(value, format, saturate);
  case Family::boolean:
    return !value.is_zero();
  case Family::unorm:
  case Family::snorm:
    return encode_normalised(value, format);
  default:
    return encode_integer(value, format, saturate, round);
  }
}

} // namespace rules

// A conversion with its formats looked up, to apply to many elements. It is a plain value, so a kernel can take it as a
// parameter. On the host, normalised types and factors need the default floating-point environment.
struct Converter {
  Format from, to;
  bool same_type, saturate, round;

  static constexpr Converter of(const Conversion &conversion) {
    return {format_of(conversion.from.type), format_of(conversion.to.type), conversion.from.type == conversion.to.type,
            conversion.saturate, conversion.round};
  }

  // A planned job never converts one complex type to another: it converts their parts as real numbers.
  DLF_PORTABLE Bits operator()(Bits in) const {
    if (same_type)
      return {in.low & rules::ones(to.bits), in.high};
    const rules::Value value = rules::decode(in.low, from);
    if (from.family == Family::complex) {
      const uint64_t imaginary = from.bits == 128 ? in.high : in.low >> (from.bits / 2);
      return {!value.is_zero() || !rules::decode(imaginary, from).is_zero()};
    }
    return {rules::encode(value, to, saturate, round)};
  }

  // A missing scale is 1, and a missing bias -0.
  DLF_PORTABLE Bits operator()(Bits in, float scale, float bias) const {
    constexpr Format float32 = format_of(Type::float32);
    const auto narrowed = static_cast<uint32_t>(rules::encode_float(rules::decode(in.low, from), float32, false));
    const float result = fmaf(rules::float_of(narrowed), scale, bias);
    return {rules::encode(rules::decode_float(rules::bits_of(result), float32), to, saturate, round)};
  }
};

} // namespace dlf
