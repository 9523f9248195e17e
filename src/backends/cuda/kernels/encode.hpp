// Floats to a vector of any real type.
#pragma once
#include "backends/cuda/kernels/cast.hpp"
#include "backends/cuda/kernels/instructions.hpp"

namespace dlf::cuda {

template <class Float> DLF_DEVICE bool is_nan(Float value) {
  return value != value; // NOLINT(misc-redundant-expression)
}

DLF_DEVICE float saturated(const Cast &cast, float value) {
  return fabsf(value) > cast.to_largest ? copysignf(cast.to_largest, value) : value;
}

// Adding a power of two whose last place is the result's leaves the rounded significand in the sum's low bits.
DLF_DEVICE uint32_t to_small_float(const Cast &cast, float value) {
  const Cast::Side &side = cast.to;
  const int spare_bits = float_mantissa_bits - side.mantissa_bits;
  const float size = fminf(fabsf(value), 2 * cast.to_largest);
  const uint32_t binade = same_bits<uint32_t>(fmaxf(size, cast.to_least)) & float_exponent;
  const uint32_t anchor = binade + (spare_bits << float_mantissa_bits);
  const uint32_t magnitude = smaller(same_bits<uint32_t>(size + same_bits<float>(anchor)) - anchor +
                                         ((binade - same_bits<uint32_t>(cast.to_least)) >> spare_bits),
                                     cast.overflow_code);
  const bool negative = same_bits<int32_t>(value) < 0 && (magnitude != 0 || !side.unsigned_zero);
  return is_nan(value) ? side.nan : magnitude | (negative ? static_cast<uint32_t>(side.sign) : 0);
}

DLF_DEVICE uint32_t to_power_of_two(const Cast &cast, float value) {
  constexpr uint32_t half = 1 << (float_mantissa_bits - 1), first_tie = half + half / 2;
  const auto bits = same_bits<uint32_t>(value);
  const uint32_t code = bits < first_tie ? 0 : smaller((bits + half) >> float_mantissa_bits, cast.overflow_code);
  return value > 0 ? code : cast.to.nan;
}

template <int bits, class Float, int count>
DLF_DEVICE void encode_integers(const Cast &cast, Float (&in)[count], Vector<bits * count / 8> &out) {
  DLF_EACH (i, count)
    in[i] = is_nan(in[i]) ? 0 : in[i];
  if (cast.round) {
    // Around 1.5 * 2^23, consecutive float32 differ by 1, so one fmaf scales a value and rounds it to an integer. What
    // is too large for that is clamped below.
    constexpr float counting = 3 << (float_mantissa_bits - 1);
    DLF_EACH (i, count) {
      if constexpr (bits < 32)
        in[i] = fmaf(fmaxf(in[i], cast.to_least), cast.to.one, counting) - counting;
      else
        in[i] = std::rint(in[i]);
    }
  }
  if constexpr (bits < 32) {
    const auto mask = static_cast<int32_t>(cast.to.mask), lowest = -static_cast<int32_t>(cast.to.sign);
    DLF_EACH (i, count)
      out.template set<bits>(i, smaller(larger(truncated<int32_t>(in[i]), lowest), lowest + mask) & mask);
  } else if (cast.to.sign) {
    DLF_EACH (i, count)
      out.template set<bits>(i, truncated<std::make_signed_t<Unsigned<bits>>>(in[i]));
  } else {
    DLF_EACH (i, count)
      out.template set<bits>(i, truncated<Unsigned<bits>>(in[i]));
  }
}

// The instruction always saturates, and the code after the largest is the one for overflow.
template <Type type, int count>
DLF_DEVICE void encode_float8(const Cast &cast, float (&in)[count], Vector<count> &out) {
  DLF_EACH (i, count / 2)
    out.template set<16>(i, to_float8_pair<type>(in[2 * i], in[2 * i + 1]));
  bool overflows = false;
  DLF_EACH (i, count)
    overflows |= fabsf(in[i]) > cast.overflow_above;
  if (overflows) [[unlikely]] {
    DLF_EACH (i, count)
      out.words[i / 4] += fabsf(in[i]) > cast.overflow_above ? 1U << i % 4 * 8 : 0;
  }
}

template <int bits, int count> DLF_DEVICE Vector<bits * count / 8> encode(const Cast &cast, float (&in)[count]) {
  using enum Cast::Kind;
  const Cast::Kind kind = cast.to.kind;
  Vector<bits * count / 8> out{};
  if (bits == 1 || kind == integer) {
    encode_integers<bits>(cast, in, out);
  } else if (bits == 64 && kind == complex64) {
    DLF_EACH (i, count)
      out.template set<bits>(i, same_bits<uint32_t>(cast.saturate ? saturated(cast, in[i]) : in[i]));
  } else if constexpr (bits == 64) {
    constexpr double largest = std::numeric_limits<double>::max();
    DLF_EACH (i, count) {
      const bool clamped = cast.saturate && fabsf(in[i]) > std::numeric_limits<float>::max();
      out.template set<64>(i, same_bits<uint64_t>(clamped ? (in[i] < 0 ? -largest : largest) : double{in[i]}));
    }
  } else if constexpr (bits >= 16) {
    if (cast.saturate) {
      DLF_EACH (i, count)
        in[i] = saturated(cast, in[i]);
    }
    if constexpr (bits == 32) {
      DLF_EACH (i, count)
        out.words[i] = same_bits<uint32_t>(in[i]);
    } else if (kind == bfloat16) {
      DLF_EACH (i, count / 2)
        out.words[i] = to_bfloat16_pair(in[2 * i], in[2 * i + 1]);
    } else {
      DLF_EACH (i, count / 2)
        out.words[i] = to_float16_pair(in[2 * i], in[2 * i + 1]);
    }
  } else if (bits == 8 && kind == boolean) {
    DLF_EACH (i, count)
      out.template set<bits>(i, in[i] != 0);
  } else if (bits == 8 && kind == power_of_two) {
    DLF_EACH (i, count)
      out.template set<bits>(i, to_power_of_two(cast, in[i]));
  } else {
    if constexpr (bits == 8 && has_float8_instructions) {
      if (kind == e4m3fn)
        encode_float8<Type::float8_e4m3fn>(cast, in, out);
      else if (kind == e5m2)
        encode_float8<Type::float8_e5m2>(cast, in, out);
      if (kind != small_float)
        return out;
    }
    DLF_EACH (i, count)
      out.template set<bits>(i, to_small_float(cast, in[i]));
  }
  return out;
}

} // namespace dlf::cuda
