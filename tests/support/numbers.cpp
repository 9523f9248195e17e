#include "support/numbers.hpp"

#include <dlferry/dlferry.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <stdexcept>
#include <string>
#include <vector>

namespace suite {
namespace {

static_assert(std::numeric_limits<long double>::digits >= 64, "a long double must hold every int64");

constexpr auto table = std::to_array<Type>({
    {"int1", kDLInt, 1},
    {"int2", kDLInt, 2},
    {"int4", kDLInt, 4},
    {"int8", kDLInt, 8},
    {"int16", kDLInt, 16},
    {"int32", kDLInt, 32},
    {"int64", kDLInt, 64},
    {"uint1", kDLUInt, 1},
    {"uint2", kDLUInt, 2},
    {"uint4", kDLUInt, 4},
    {"uint8", kDLUInt, 8},
    {"uint16", kDLUInt, 16},
    {"uint32", kDLUInt, 32},
    {"uint64", kDLUInt, 64},
    {"bool", kDLBool, 8},
    {"float16", kDLFloat, 16, 5, 15, Type::ieee},
    {"float32", kDLFloat, 32, 8, 127, Type::ieee},
    {"float64", kDLFloat, 64, 11, 1023, Type::ieee},
    {"bfloat16", kDLBfloat, 16, 8, 127, Type::ieee},
    {"float8_e3m4", kDLFloat8_e3m4, 8, 3, 3, Type::ieee},
    {"float8_e4m3", kDLFloat8_e4m3, 8, 4, 7, Type::ieee},
    {"float8_e4m3b11fnuz", kDLFloat8_e4m3b11fnuz, 8, 4, 11, Type::negative_zero},
    {"float8_e4m3fn", kDLFloat8_e4m3fn, 8, 4, 7, Type::all_ones},
    {"float8_e4m3fnuz", kDLFloat8_e4m3fnuz, 8, 4, 8, Type::negative_zero},
    {"float8_e5m2", kDLFloat8_e5m2, 8, 5, 15, Type::ieee},
    {"float8_e5m2fnuz", kDLFloat8_e5m2fnuz, 8, 5, 16, Type::negative_zero},
    {"float8_e8m0fnu", kDLFloat8_e8m0fnu, 8, 8, 127, Type::all_ones},
    {"float6_e2m3fn", kDLFloat6_e2m3fn, 6, 2, 1},
    {"float6_e3m2fn", kDLFloat6_e3m2fn, 6, 3, 3},
    {"float4_e2m1fn", kDLFloat4_e2m1fn, 4, 2, 1},
    {"complex32", kDLComplex, 32, 5, 15, Type::ieee},
    {"complex64", kDLComplex, 64, 8, 127, Type::ieee},
    {"complex128", kDLComplex, 128, 11, 1023, Type::ieee},
    {"opaque", kDLOpaqueHandle, 64},
});

constexpr long double infinity = std::numeric_limits<long double>::infinity();
constexpr long double nan = std::numeric_limits<long double>::quiet_NaN();

// A float of at most 16 bits, as the list of its values.
struct Ladder {
  // What each code without a sign would mean if none were special, up to the one after the largest finite value.
  // Rounding to that last rung is an overflow.
  std::vector<long double> rungs;
  unsigned sign = 0, nan = 0;

  unsigned overflow() const { return rungs.size() - 1; }
};

Ladder make_ladder(const Type &type) {
  Ladder ladder;
  if (type.code == kDLFloat8_e8m0fnu) {
    for (int code = 0; code < 256; code++)
      ladder.rungs.push_back(std::ldexp(1.0L, code - type.bias));
    ladder.nan = 255;
    return ladder;
  }
  ladder.sign = 1U << (type.bits - 1);
  ladder.nan = type.specials == Type::negative_zero ? ladder.sign : ladder.sign - 1;
  const int steps = static_cast<int>(ladder.sign >> type.exponent_bits);
  const int special = type.specials == Type::ieee ? steps : type.specials == Type::all_ones;
  for (int code = 0; code <= static_cast<int>(ladder.sign) - special; code++) {
    const int exponent = code / steps;
    const long double fraction = static_cast<long double>(code % steps) / steps;
    ladder.rungs.push_back(exponent ? std::ldexp(1 + fraction, exponent - type.bias)
                                    : std::ldexp(fraction, 1 - type.bias));
  }
  return ladder;
}

const Ladder &ladder_of(const Type &type) {
  static const auto ladders = [] {
    std::array<Ladder, table.size()> all;
    for (size_t i = 0; i < table.size(); i++)
      if (table[i].is_float() && table[i].bits <= 16)
        all[i] = make_ladder(table[i]);
    return all;
  }();
  return ladders[&type - table.data()];
}

long double narrow_float_value(const Type &type, unsigned code) {
  const Ladder &ladder = ladder_of(type);
  const unsigned rung = code & ~ladder.sign;
  if (type.specials == Type::negative_zero && code == ladder.sign)
    return nan;
  const long double magnitude = rung < ladder.overflow()                                   ? ladder.rungs[rung]
                                : rung == ladder.overflow() && type.specials == Type::ieee ? infinity
                                                                                           : nan;
  return code & ladder.sign ? -magnitude : magnitude;
}

unsigned nearest_rung(const Ladder &ladder, long double magnitude, bool ties_up) {
  const unsigned above = std::ranges::lower_bound(ladder.rungs, magnitude) - ladder.rungs.begin();
  if (above == 0 || above > ladder.overflow())
    return std::min(above, ladder.overflow());
  const long double middle = (ladder.rungs[above - 1] + ladder.rungs[above]) / 2;
  return magnitude > middle || (magnitude == middle && (ties_up || above % 2 == 0)) ? above : above - 1;
}

unsigned narrow_float_code(const Type &type, long double value, bool saturate) {
  const Ladder &ladder = ladder_of(type);
  const bool exponent_only = type.code == kDLFloat8_e8m0fnu;
  if (std::isnan(value) || (exponent_only && value <= 0))
    return ladder.nan;
  unsigned rung = nearest_rung(ladder, std::abs(value), exponent_only);
  if (rung == ladder.overflow()) {
    if (saturate || type.specials == Type::none)
      rung--;
    else if (type.specials != Type::ieee)
      return ladder.nan;
  }
  if (rung == 0 && type.specials == Type::negative_zero)
    return 0;
  return std::signbit(value) ? rung | ladder.sign : rung;
}

// The processor rounds a long double once.
template <class Float> Float wide_float(long double value, bool saturate) {
  const auto rounded = static_cast<Float>(value);
  return saturate && std::isinf(rounded) ? std::copysign(std::numeric_limits<Float>::max(), rounded) : rounded;
}

Code wrapped(const Type &type, long double whole) {
  const auto magnitude = static_cast<uint64_t>(std::abs(whole));
  return (whole < 0 ? 0 - magnitude : magnitude) & low_bits(type.bits);
}

Code clamped(const Type &type, long double whole) {
  const bool is_signed = type.code == kDLInt;
  const long double highest = static_cast<uint64_t>(low_bits(type.bits - is_signed));
  return wrapped(type, std::clamp(whole, is_signed ? -highest - 1 : 0, highest));
}

} // namespace

const Type &Type::part() const { return is_complex() ? type_of({kDLFloat, static_cast<uint8_t>(bits / 2), 1}) : *this; }

std::span<const Type> types() { return std::span(table).first(table.size() - 1); }

const Type &type_named(std::string_view name) {
  for (const Type &type : table)
    if (type.name == name)
      return type;
  throw std::invalid_argument("no type is named " + std::string(name));
}

const Type &type_of(const DLDataType &dtype) {
  for (const Type &type : table)
    if (type.code == dtype.code && type.bits == dtype.bits)
      return type;
  throw std::invalid_argument("no type has code " + std::to_string(dtype.code) + " and " + std::to_string(dtype.bits));
}

bool converts(const Type &from, const Type &to) {
  if (from.code == kDLOpaqueHandle || to.code == kDLOpaqueHandle)
    return &from == &to;
  return !from.is_complex() || to.is_complex() || to.code == kDLBool;
}

long double value_of(const Type &type, Code code) {
  const auto bits = static_cast<uint64_t>(code & low_bits(type.bits));
  if (type.code == kDLBool)
    return bits != 0;
  if (type.code == kDLUInt)
    return bits;
  if (type.code == kDLInt)
    return static_cast<int64_t>(bits << (64 - type.bits)) >> (64 - type.bits);
  if (type.bits == 64)
    return std::bit_cast<double>(bits);
  if (type.bits == 32)
    return std::bit_cast<float>(static_cast<uint32_t>(bits));
  return narrow_float_value(type, bits);
}

Code code_of(const Type &type, long double value, uint32_t flags) {
  if (type.code == kDLBool)
    return value != 0;
  if (type.is_integer())
    return std::isnan(value) ? 0 : clamped(type, flags & DLF_ROUND ? std::rint(value) : std::trunc(value));
  if (type.bits == 64)
    return std::bit_cast<uint64_t>(wide_float<double>(value, flags & DLF_SATURATE));
  if (type.bits == 32)
    return std::bit_cast<uint32_t>(wide_float<float>(value, flags & DLF_SATURATE));
  return narrow_float_code(type, value, flags & DLF_SATURATE);
}

Code convert(const Type &from, const Type &to, Code code, uint32_t flags) {
  if (&from == &to)
    return code & low_bits(from.bits);
  const long double real = value_of(from.part(), code);
  const long double imaginary = from.is_complex() ? value_of(from.part(), code >> (from.bits / 2)) : 0;
  if (to.code == kDLBool)
    return real != 0 || imaginary != 0;
  if (to.is_complex())
    return code_of(to.part(), real, flags) | code_of(to.part(), imaginary, flags) << (to.bits / 2);
  if (!from.is_float() && to.is_integer() && !(flags & DLF_SATURATE))
    return wrapped(to, real);
  return code_of(to, real, flags);
}

Code convert(const Type &from, const Type &to, Code code, uint32_t flags, float scale, float bias) {
  return code_of(to, std::fma(static_cast<float>(value_of(from, code)), scale, bias), flags);
}

bool equivalent(const Type &type, Code a, Code b) {
  if (a == b)
    return true;
  if (!type.is_complex())
    return type.is_float() && std::isnan(value_of(type, a)) && std::isnan(value_of(type, b));
  const int half = type.bits / 2;
  return equivalent(type.part(), a & low_bits(half), b & low_bits(half)) &&
         equivalent(type.part(), a >> half, b >> half);
}

} // namespace suite
