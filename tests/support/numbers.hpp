// The element types and the conversion rules, stated a second time and in another way than in src/convert: every value
// is a long double, which holds them all exactly, and a narrow float is found by searching its type's values.
#pragma once
#include <dlpack/dlpack.h>

#include <cstdint>
#include <span>
#include <string_view>

namespace suite {

// One element's bits. A complex number's real part is the lower half.
__extension__ using Code = unsigned __int128;

struct Type {
  // Which codes of a float are no numbers.
  enum Specials : uint8_t { ieee, all_ones, negative_zero, none };

  const char *name;
  uint8_t code, bits;
  // Of a float, or of one part of a complex number.
  int exponent_bits = 0, bias = 0;
  Specials specials = none;

  bool is_integer() const { return code == kDLInt || code == kDLUInt; }
  bool is_complex() const { return code == kDLComplex; }
  bool is_float() const { return exponent_bits > 0 && !is_complex(); }
  DLDataType dtype(uint16_t lanes = 1) const { return {code, bits, lanes}; }
  // The float of a complex type's parts; any other type itself.
  const Type &part() const;
};

// Every type of dlpack.h but the opaque handle.
std::span<const Type> types();
// "opaque" is a handle of 64 bits.
const Type &type_named(std::string_view name);
const Type &type_of(const DLDataType &dtype);
bool converts(const Type &from, const Type &to);

constexpr Code low_bits(int count) { return count >= 128 ? ~Code{0} : (Code{1} << count) - 1; }

// `type` is real in both. `flags` are those of dlf_options.
long double value_of(const Type &type, Code code);
Code code_of(const Type &type, long double value, uint32_t flags = 0);

Code convert(const Type &from, const Type &to, Code code, uint32_t flags);
Code convert(const Type &from, const Type &to, Code code, uint32_t flags, float scale, float bias);
// Whether two codes are equal but for the sign and payload of a NaN.
bool equivalent(const Type &type, Code a, Code b);

} // namespace suite
