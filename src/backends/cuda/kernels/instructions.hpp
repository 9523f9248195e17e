// The GPU instructions that C++ cannot name, each with the meaning that the PTX ISA gives it, which is what the CPU
// runs.
#pragma once
#include "backends/cuda/kernels/machine.hpp"
#include "convert/rules.hpp"

#include <limits>

namespace dlf::cuda {

#ifndef __CUDACC__
// To nearest even, keeping subnormals. The instructions make every NaN the positive one with all bits set.
template <Type from, Type to> [[gnu::noinline, gnu::flatten]] uint32_t recoded(uint32_t code, bool saturate = false) {
  constexpr Format source = format_of(from), result = format_of(to);
  return rules::encode_float(rules::decode_float(code, source), result, saturate);
}

template <Type type> uint32_t rounded_to(float value, bool saturate) {
  return recoded<Type::float32, type>(rules::bits_of(value), saturate);
}
#endif

// prmt: each hex digit of `selector` picks a byte of the result, 0 to 3 from `low` and 4 to 7 from `high`.
DLF_DEVICE uint32_t permuted(uint32_t low, uint32_t high, uint32_t selector) {
#ifdef __CUDACC__
  return __byte_perm(low, high, selector);
#else
  uint32_t word = 0;
  for (int i = 0; i < 4; i++)
    word |= ((uint64_t{high} << 32 | low) >> (selector >> 4 * i & 7) * 8 & 0xff) << 8 * i;
  return word;
#endif
}

DLF_DEVICE float from_float16(uint32_t code) {
#ifdef __CUDACC__
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(static_cast<uint16_t>(code)));
  return value;
#else
  return rules::float_of(recoded<Type::float16, Type::float32>(code));
#endif
}

// In each pair, the instruction's first operand goes to the upper half.
DLF_DEVICE uint32_t to_float16_pair(float low, float high) {
#if __CUDA_ARCH__ >= 800
  uint32_t pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
#elif defined(__CUDACC__)
  uint16_t lower, upper;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(lower) : "f"(low));
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(upper) : "f"(high));
  return lower | uint32_t{upper} << 16;
#else
  return rounded_to<Type::float16>(low, false) | rounded_to<Type::float16>(high, false) << 16;
#endif
}

DLF_DEVICE uint32_t to_bfloat16_pair(float low, float high) {
#if __CUDA_ARCH__ >= 800
  uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
#else
  const auto rounded = [](float value) {
    const auto bits = same_bits<uint32_t>(value);
    return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16; // NOLINT(misc-redundant-expression)
  };
  return rounded(low) | rounded(high) << 16;
#endif
}

// Older GPUs convert float8_e4m3fn and float8_e5m2 as they do any small float.
#if defined(__CUDACC__) && __CUDA_ARCH__ < 890
inline constexpr bool has_float8_instructions = false;
#else
inline constexpr bool has_float8_instructions = true;
#endif

// Two float8_e4m3fn codes, in the low 16 bits, to a pair of float16.
template <Type type> DLF_DEVICE uint32_t from_float8_pair(uint32_t codes) {
  static_assert(type == Type::float8_e4m3fn);
#ifdef __CUDACC__
  uint32_t pair;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(static_cast<uint16_t>(codes)));
  return pair;
#else
  return recoded<type, Type::float16>(codes & 0xff) | recoded<type, Type::float16>(codes >> 8 & 0xff) << 16;
#endif
}

// Overflow and infinity give the largest finite value.
template <Type type> DLF_DEVICE uint32_t to_float8_pair(float low, float high) {
#ifdef __CUDACC__
  uint16_t pair;
  if constexpr (type == Type::float8_e4m3fn)
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  else
    asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  return pair;
#else
  return rounded_to<type>(low, true) | rounded_to<type>(high, true) << 8;
#endif
}

// cvt.rzi, which clamps to the integer's range. What it makes of NaN depends on the types, so `value` is never one.
template <class Integer, class Float> DLF_DEVICE Integer truncated(Float value) {
#ifdef __CUDACC__
  constexpr bool is_signed = std::is_signed_v<Integer>, wide = sizeof(Integer) == 8;
  if constexpr (sizeof(Float) == 4)
    return wide ? (is_signed ? __float2ll_rz(value) : __float2ull_rz(value))
                : (is_signed ? __float2int_rz(value) : __float2uint_rz(value));
  else
    return wide ? (is_signed ? __double2ll_rz(value) : __double2ull_rz(value))
                : (is_signed ? __double2int_rz(value) : __double2uint_rz(value));
#else
  constexpr Integer lowest = std::numeric_limits<Integer>::min(), highest = std::numeric_limits<Integer>::max();
  return value <= static_cast<Float>(lowest)    ? lowest
         : value >= static_cast<Float>(highest) ? highest
                                                : static_cast<Integer>(value);
#endif
}

} // namespace dlf::cuda
