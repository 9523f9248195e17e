// A vector of any real type to float32.
#pragma once
#include "backends/cuda/kernels/cast.hpp"
#include "backends/cuda/kernels/instructions.hpp"

namespace dlf::cuda {

template <class Float, class T> DLF_DEVICE Float from_wide_integer(const Cast &cast, T code) {
  const bool negative = code & static_cast<T>(cast.from.sign);
  T magnitude = negative ? 0 - code : code;
  if constexpr (sizeof(Float) == 4) {
    const int kept_bits = cast.to_odd ? float_mantissa_bits : 64;
    const T lost = (T{1} << larger(rules::highest_bit(magnitude | 1) - kept_bits, 0)) - 1;
    magnitude = (magnitude | ((magnitude & lost) + lost)) & ~lost;
  }
  const auto value = static_cast<Float>(magnitude);
  return negative ? -value : value;
}

DLF_DEVICE float from_float64(const Cast &cast, double value) {
  const auto nearest = static_cast<float>(value);
  const double kept = fabs(double{nearest}), wanted = fabs(value);
  if (cast.to_odd && (kept < wanted || kept > wanted))
    return same_bits<float>((same_bits<uint32_t>(nearest) - (kept > wanted)) | 1);
  return nearest;
}

DLF_DEVICE float from_small_float(const Cast &cast, uint32_t code) {
  const Cast::Side &side = cast.from;
  const auto sign = static_cast<uint32_t>(side.sign);
  const uint32_t magnitude = code & (sign - 1), moved = magnitude << (float_mantissa_bits - side.mantissa_bits);
  const bool special = magnitude > side.largest || (side.unsigned_zero && code == sign);
  const float value = special ? same_bits<float>(moved | float_exponent | side.unsigned_zero)
                              : same_bits<float>(moved) * cast.from_unit;
  return same_bits<float>(same_bits<uint32_t>(value) | (code & sign ? float_sign : 0));
}

DLF_DEVICE float from_power_of_two(uint32_t code) {
  constexpr uint32_t half = 1 << (float_mantissa_bits - 1); // 2^-127, and a mantissa that makes a NaN
  return same_bits<float>(code << float_mantissa_bits | (code == 0 || code == 255 ? half : 0));
}

// From 2^23 on, consecutive float32 differ by 1. So an integer that is placed in the mantissa of 2^23 needs only a
// subtraction to become a float, which has four times the throughput of the conversion instruction.
template <int bits, int count>
DLF_DEVICE void decode_narrow_integers(const Cast &cast, const Vector<bits * count / 8> &in, float (&out)[count]) {
  constexpr uint32_t counting = (127 + float_mantissa_bits) << float_mantissa_bits;
  constexpr uint32_t each_element = ~0U / ((1U << bits) - 1);
  const auto mask = static_cast<uint32_t>(cast.from.mask), sign = static_cast<uint32_t>(cast.from.sign);
  Vector<bits * count / 8> flipped;
  DLF_EACH (k, flipped.size)
    flipped.words[k] = (in.words[k] & mask * each_element) ^ sign * each_element;
  DLF_EACH (i, count) {
    const uint32_t placed = bits == 8 ? permuted(flipped.words[i * bits / 32], counting, 0x7650 + i % 4)
                                      : flipped.template get<bits>(i) | counting;
    out[i] = same_bits<float>(placed) - same_bits<float>(counting | sign);
  }
  if (bits == 8 && cast.from.kind == Cast::Kind::boolean) {
    DLF_EACH (i, count)
      out[i] = fminf(out[i], 1);
  } else if (bits >= 8 && cast.from.one != 1) {
    // One step of Newton's method gives every code's rounded quotient.
    DLF_EACH (i, count) {
      const float guess = out[i] * cast.from_unit;
      out[i] = fmaxf(fmaf(fmaf(-guess, cast.from.one, out[i]), cast.from_unit, guess), -1);
    }
  }
}

template <int bits, int count>
DLF_DEVICE void decode_small_floats(const Cast &cast, const Vector<bits * count / 8> &in, float (&out)[count]) {
  if constexpr (bits == 8 && has_float8_instructions) {
    if (cast.from.kind == Cast::Kind::e4m3fn) {
      DLF_EACH (i, count / 2) {
        const uint32_t pair = from_float8_pair<Type::float8_e4m3fn>(in.template get<16>(i));
        out[2 * i] = from_float16(pair & 0xffff);
        out[2 * i + 1] = from_float16(pair >> 16);
      }
      return;
    }
  }
  if (bits == 8 && cast.from.kind == Cast::Kind::e5m2) { // the upper half of a float16
    DLF_EACH (i, count)
      out[i] = from_float16(in.template get<bits>(i) << 8);
  } else if (bits == 8 && cast.from.kind == Cast::Kind::power_of_two) {
    DLF_EACH (i, count)
      out[i] = from_power_of_two(in.template get<bits>(i));
  } else {
    DLF_EACH (i, count)
      out[i] = from_small_float(cast, in.template get<bits>(i));
  }
}

template <int bits, int count>
DLF_DEVICE void decode(const Cast &cast, const Vector<bits * count / 8> &in, float (&out)[count]) {
  using enum Cast::Kind;
  const Cast::Kind kind = cast.from.kind;
  const auto code = [&](int i) { return in.template get<bits>(i); };
  if (bits == 1 || kind <= boolean) {
    if constexpr (bits >= 32) {
      DLF_EACH (i, count)
        out[i] = from_wide_integer<float>(cast, code(i));
    } else {
      decode_narrow_integers<bits>(cast, in, out);
    }
  } else if constexpr (bits == 64) {
    DLF_EACH (i, count)
      out[i] = from_float64(cast, same_bits<double>(code(i)));
  } else if constexpr (bits == 32) {
    DLF_EACH (i, count)
      out[i] = same_bits<float>(code(i));
  } else if (bits == 16 && kind == bfloat16) {
    DLF_EACH (i, count)
      out[i] = same_bits<float>(code(i) << 16);
  } else if (bits == 16) {
    DLF_EACH (i, count)
      out[i] = from_float16(code(i));
  } else {
    decode_small_floats<bits>(cast, in, out);
  }
}

} // namespace dlf::cuda
