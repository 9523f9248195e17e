// The table of element types. GPU kernels include this file too.
#pragma once
#include <dlpack/dlpack.h>

#include <cstddef>
#include <cstdint>

namespace dlf {

enum class Family : uint8_t { signed_integer, unsigned_integer, boolean, floating, complex, unorm, snorm, opaque };

// Which codes of a float are not numbers.
enum class Specials : uint8_t {
  ieee,          // the top exponent holds the infinities and NaNs
  nan_only,      // all ones, of either sign, is NaN
  unsigned_zero, // the code of negative zero is NaN
  none,
  power_of_two, // no sign, mantissa or zero; all ones is NaN
};

// How a value is stored. For a complex type the float fields describe one of its two parts.
struct Format {
  Family family;
  uint8_t bits;
  uint8_t exponent_bits = 0, mantissa_bits = 0;
  int16_t bias = 0;
  Specials specials = Specials::none;
};

// The normalised types are the texels of CUDA arrays, and have no DLPack code.
inline constexpr uint8_t no_dlpack_code = 255;

// X(name, DLPack's code, Format's fields). Opaque handles of any size are moved as bytes.
// clang-format off
#define DLF_TYPES(X)                                                                          \
  X(int1,               kDLInt,                Family::signed_integer, 1)                     \
  X(int2,               kDLInt,                Family::signed_integer, 2)                     \
  X(int4,               kDLInt,                Family::signed_integer, 4)                     \
  X(int8,               kDLInt,                Family::signed_integer, 8)                     \
  X(int16,              kDLInt,                Family::signed_integer, 16)                    \
  X(int32,              kDLInt,                Family::signed_integer, 32)                    \
  X(int64,              kDLInt,                Family::signed_integer, 64)                    \
  X(uint1,              kDLUInt,               Family::unsigned_integer, 1)                   \
  X(uint2,              kDLUInt,               Family::unsigned_integer, 2)                   \
  X(uint4,              kDLUInt,               Family::unsigned_integer, 4)                   \
  X(uint8,              kDLUInt,               Family::unsigned_integer, 8)                   \
  X(uint16,             kDLUInt,               Family::unsigned_integer, 16)                  \
  X(uint32,             kDLUInt,               Family::unsigned_integer, 32)                  \
  X(uint64,             kDLUInt,               Family::unsigned_integer, 64)                  \
  X(bool8,              kDLBool,               Family::boolean, 8)                            \
  X(float16,            kDLFloat,              Family::floating, 16, 5, 10, 15, Specials::ieee)        \
  X(float32,            kDLFloat,              Family::floating, 32, 8, 23, 127, Specials::ieee)       \
  X(float64,            kDLFloat,              Family::floating, 64, 11, 52, 1023, Specials::ieee)     \
  X(bfloat16,           kDLBfloat,             Family::floating, 16, 8, 7, 127, Specials::ieee)        \
  X(float8_e3m4,        kDLFloat8_e3m4,        Family::floating, 8, 3, 4, 3, Specials::ieee)           \
  X(float8_e4m3,        kDLFloat8_e4m3,        Family::floating, 8, 4, 3, 7, Specials::ieee)           \
  X(float8_e4m3b11fnuz, kDLFloat8_e4m3b11fnuz, Family::floating, 8, 4, 3, 11, Specials::unsigned_zero) \
  X(float8_e4m3fn,      kDLFloat8_e4m3fn,      Family::floating, 8, 4, 3, 7, Specials::nan_only)       \
  X(float8_e4m3fnuz,    kDLFloat8_e4m3fnuz,    Family::floating, 8, 4, 3, 8, Specials::unsigned_zero)  \
  X(float8_e5m2,        kDLFloat8_e5m2,        Family::floating, 8, 5, 2, 15, Specials::ieee)          \
  X(float8_e5m2fnuz,    kDLFloat8_e5m2fnuz,    Family::floating, 8, 5, 2, 16, Specials::unsigned_zero) \
  X(float8_e8m0fnu,     kDLFloat8_e8m0fnu,     Family::floating, 8, 8, 0, 127, Specials::power_of_two) \
  X(float6_e2m3fn,      kDLFloat6_e2m3fn,      Family::floating, 6, 2, 3, 1, Specials::none)           \
  X(float6_e3m2fn,      kDLFloat6_e3m2fn,      Family::floating, 6, 3, 2, 3, Specials::none)           \
  X(float4_e2m1fn,      kDLFloat4_e2m1fn,      Family::floating, 4, 2, 1, 1, Specials::none)           \
  X(complex32,          kDLComplex,            Family::complex, 32, 5, 10, 15, Specials::ieee)         \
  X(complex64,          kDLComplex,            Family::complex, 64, 8, 23, 127, Specials::ieee)        \
  X(complex128,         kDLComplex,            Family::complex, 128, 11, 52, 1023, Specials::ieee)     \
  X(unorm8,             no_dlpack_code,        Family::unorm, 8)                              \
  X(unorm16,            no_dlpack_code,        Family::unorm, 16)                             \
  X(snorm8,             no_dlpack_code,        Family::snorm, 8)                              \
  X(snorm16,            no_dlpack_code,        Family::snorm, 16)                             \
  X(opaque,             kDLOpaqueHandle,       Family::opaque, 8)
// clang-format on

enum class Type : uint8_t {
#define DLF_TYPE(name, code, ...) name,
  DLF_TYPES(DLF_TYPE)
#undef DLF_TYPE
};
inline constexpr size_t type_count = static_cast<size_t>(Type::opaque) + 1;

constexpr Format format_of(Type type) {
  switch (type) {
#define DLF_TYPE(name, code, ...)                                                                                      \
  case Type::name:                                                                                                     \
    return {__VA_ARGS__};
    DLF_TYPES(DLF_TYPE)
#undef DLF_TYPE
  }
  return {};
}

// A type as it lies in memory. `bits` is its stride of 1: the type's own size, or 8 where a smaller one is padded.
struct Element {
  Type type;
  uint8_t bits;

  constexpr bool packed() const { return bits < 8; }
  constexpr bool padded() const { return bits == 8 && format_of(type).bits < 8; }
  // 0 if packed.
  constexpr int bytes() const { return bits / 8; }
  constexpr bool operator==(const Element &) const = default;
};

constexpr Element element_of(Type type) { return {type, format_of(type).bits}; }

} // namespace dlf
