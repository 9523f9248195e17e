// The passes into, within and out of float32 and float64. Included once for each target, inside its namespace.

template <class V> HWY_INLINE auto bits_of(V value) { return hn::BitCast(hn::RebindToSigned<hn::DFromV<V>>(), value); }
template <class V> HWY_INLINE auto float_of(V bits) { return hn::BitCast(hn::RebindToFloat<hn::DFromV<V>>(), bits); }
template <class V> HWY_INLINE V nan_to_zero(V value) { return hn::IfThenZeroElse(hn::IsNaN(value), value); }

constexpr int32_t float32_infinity = 0x7f800000, float32_nan = 0x7fc00000;
constexpr int32_t float32_exponent(int power) { return (power + 127) << 23; }

// a + b, rounded to odd: an inexact sum is truncated and gets its lowest bit set. Knuth's two-sum finds the rounding
// error.
template <class V> HWY_INLINE V add_to_odd(V a, V b) {
  const hn::DFromV<V> d;
  const V sum = hn::Add(a, b), b_part = hn::Sub(sum, a);
  const V lost = hn::Add(hn::Sub(a, hn::Sub(sum, b_part)), hn::Sub(b, b_part));
  const auto towards_zero = hn::Add(bits_of(sum), hn::BroadcastSignBit(bits_of(hn::Xor(sum, lost))));
  const V odd = float_of(hn::Or(towards_zero, hn::Set(hn::RebindToSigned<decltype(d)>(), 1)));
  return hn::IfThenElse(hn::Gt(hn::Abs(lost), hn::Zero(d)), odd, sum);
}

// a * b + c in float32 with one rounding, which Highway's MulAdd promises only where the processor has it.
#if HWY_NATIVE_FMA
using FusedLanes = Lanes<float>;
template <class V> HWY_INLINE V fused(V a, V b, V c) { return hn::MulAdd(a, b, c); }
#else
using FusedLanes = Lanes<float, double>;
template <class V> HWY_INLINE V fused(V a, V b, V c) {
  const Lanes<double> wide;
  const auto product = hn::Mul(hn::PromoteTo(wide, a), hn::PromoteTo(wide, b));
  return hn::DemoteTo(FusedLanes(), add_to_odd(product, hn::PromoteTo(wide, c)));
}
#endif

inline float first_of(Factor factor) {
  float value = 0;
  std::memcpy(&value, factor.values, sizeof value);
  return value;
}

inline void apply_factors(std::byte *out, const std::byte *in, int64_t count, const PassArguments &arguments) {
  const FusedLanes d;
  const auto with = [&](Factor factor, auto next) HWY_ATTR {
    if (factor.varies)
      return next([=](int64_t i) HWY_ATTR { return load(d, factor.values, i); });
    const float value = first_of(factor);
    return next([=](int64_t) HWY_ATTR { return hn::Set(d, value); });
  };
  with(arguments.scale, [&](auto scale) HWY_ATTR {
    with(arguments.bias, [&](auto bias) HWY_ATTR {
      each_vector(d, count, arguments,
                  [&](int64_t i) HWY_ATTR { store(fused(load(d, in, i), scale(i), bias(i)), out, i); });
    });
  });
}

template <class From, class F>
void integer_to_float(std::byte *out, const std::byte *in, int64_t count, const PassArguments &arguments) {
  const Lanes<F> d;
  map(Lanes<From, F>(), out, in, count, arguments, [&](auto value) HWY_ATTR {
    if constexpr (sizeof(From) == sizeof(F))
      return hn::ConvertTo(d, value);
    else if constexpr (sizeof(F) == 8)
      return hn::PromoteTo(d, value);
    else
      return hn::ConvertTo(d, cast<int32_t>(value));
  });
}

// Rounds a 64-bit integer to odd if float64 cannot hold it exactly. A narrower float then gets the correctly rounded
// value.
template <class V> HWY_INLINE V shortened(V value) {
  using T = hn::TFromV<V>;
  const hn::DFromV<V> d;
  const auto half_range = hn::Set(d, std::is_signed_v<T> ? T{1} << 52 : 0);
  const auto beyond = hn::ShiftRight<53>(cast<uint64_t>(hn::Add(value, half_range)));
  return hn::IfThenElse(hn::Eq(cast<T>(beyond), hn::Zero(d)), value, round_to_odd<11>(value));
}

template <class T>
void shorten_integer(std::byte *out, const std::byte *in, int64_t count, const PassArguments &arguments) {
  map(Lanes<T>(), out, in, count, arguments, [](auto value) HWY_ATTR { return shortened(value); });
}

// Before AVX-512 only 32-bit integers convert in one instruction, and most 64-bit ones are as small.
inline void int64_to_float32(std::byte *out, const std::byte *in, int64_t count, const PassArguments &arguments) {
  const Lanes<int64_t> d;
  const Lanes<float, int64_t> to;
  map(d, out, in, count, arguments, [&](auto value) HWY_ATTR {
    const auto beyond = hn::ShiftRight<32>(cast<uint64_t>(hn::Add(value, hn::Set(d, int64_t{1} << 31))));
    if (hn::AllTrue(d, hn::Eq(cast<int64_t>(beyond), hn::Zero(d)))) [[likely]]
      return hn::ConvertTo(to, cast<int32_t>(value));
    return hn::DemoteTo(to, hn::ConvertTo(Lanes<double>(), shortened(value)));
  });
}

inline void float32_to_int64(std::byte *out, const std::byte *in, int64_t count, const PassArguments &arguments) {
  const Lanes<float, int64_t> d;
  const bool round = arguments.rule.round;
  map(d, out, in, count, arguments, [&](auto value) HWY_ATTR {
    const auto number = round ? hn::Round(value) : value;
    if (hn::AllTrue(d, hn::Lt(hn::Abs(number), hn::Set(d, 0x1p31F)))) [[likely]]
      return cast<int64_t>(hn::ConvertInRangeTo(Lanes<int32_t, int64_t>(), number));
    return hn::ConvertTo(Lanes<int64_t>(), hn::PromoteTo(Lanes<double>(), nan_to_zero(number)));
  });
}

template <class From, class To>
void widen(std::byte *out, const std::byte *in, int64_t count, const PassArguments &arguments) {
  map(Lanes<From, To>(), out, in, count, arguments,
      [](auto value) HWY_ATTR { return hn::PromoteTo(Lanes<To>(), value); });
}

template <class From, class To>
void narrow(std::byte *out, const std::byte *in, int64_t count, const PassArguments &arguments) {
  map(Lanes<From>(), out, in, count, arguments,
      [](auto value) HWY_ATTR { return hn::DemoteTo(Lanes<To, From>(), value); });
}

// Narrows float64 to float32 on the way to a smaller float, without rounding twice. It rounds to odd at 14 significant
// bits: at least two more than float16 has, and few enough for float32 to hold exactly where bfloat16 is subnormal.
inline void narrow_to_odd(std::byte *out, const std::byte *in, int64_t count, const PassArguments &arguments) {
  map(Lanes<uint64_t>(), out, in, count, arguments,
      [](auto bits) HWY_ATTR { return hn::DemoteTo(Lanes<float, double>(), float_of(round_to_odd<39>(bits))); });
}

// Clamps to the largest finite value of the result's type, which is one that has infinities. NaN stays NaN.
template <class F>
void clamp_float(std::byte *out, const std::byte *in, int64_t count, const PassArguments &arguments) {
  const Format &to = arguments.rule.to;
  constexpr Format own = format_of(sizeof(F) == 4 ? Type::float32 : Type::float64);
  const uint64_t largest = rules::encode_float(rules::decode_float(rules::largest_code(to), to), own, false);
  const auto limit = float_of(hn::Set(Lanes<hwy::MakeUnsigned<F>>(), largest));
  map(Lanes<F>(), out, in, count, arguments, [&](auto value) HWY_ATTR {
    return hn::IfThenElse(hn::Gt(hn::Abs(value), limit), hn::CopySignToAbs(limit, value), value);
  });
}

// To float32, from a float that has a sign and a narrower range.
template <class Code>
void decode_small_float(std::byte *out, const std::byte *in, int64_t count, const PassArguments &arguments) {
  const Format from = arguments.rule.from;
  const Lanes<int32_t> d;
  const int sign = 1 << (from.bits - 1), largest = static_cast<int>(rules::largest_code(from));
  const auto only_if = [&](Specials specials, int code)
                           HWY_ATTR { return hn::Set(d, from.specials == specials ? code : -1); };
  const auto infinity = only_if(Specials::ieee, largest + 1), lone_nan = only_if(Specials::unsigned_zero, sign);
  const auto unit = float_of(hn::Set(d, float32_exponent(1 - from.bias - from.mantissa_bits)));
  map(Lanes<Code, float>(), out, in, count, arguments, [&](auto stored) HWY_ATTR {
    const auto code = cast<int32_t>(stored), magnitude = hn::And(code, hn::Set(d, sign - 1));
    const auto normal =
        hn::Add(hn::ShiftLeftSame(magnitude, 23 - from.mantissa_bits), hn::Set(d, float32_exponent(-from.bias)));
    const auto subnormal = bits_of(hn::Mul(hn::ConvertTo(Lanes<float>(), magnitude), unit));
    auto bits = hn::IfThenElse(hn::Lt(magnitude, hn::Set(d, 1 << from.mantissa_bits)), subnormal, normal);
    bits = hn::IfThenElse(hn::Or(hn::Gt(magnitude, hn::Set(d, largest)), hn::Eq(code, lone_nan)),
                          hn::Set(d, float32_nan), bits);
    bits = hn::IfThenElse(hn::Eq(magnitude, infinity), hn::Set(d, float32_infinity), bits);
    return hn::Or(bits, hn::ShiftLeftSame(hn::Xor(code, magnitude), 32 - from.bits));
  });
}

inline void decode_power_of_two(std::byte *out, const std::byte *in, int64_t count, const PassArguments &arguments) {
  const Lanes<int32_t> d;
  map(Lanes<uint8_t, float>(), out, in, count, arguments, [&](auto byte) HWY_ATTR {
    // The top bit of the mantissa makes the lowest code a subnormal, and the highest a NaN.
    const auto code = cast<int32_t>(byte);
    const auto at_an_end = hn::Or(hn::Eq(code, hn::Zero(d)), hn::Eq(code, hn::Set(d, 255)));
    return hn::Or(hn::ShiftLeft<23>(code), hn::IfThenElseZero(at_an_end, hn::Set(d, 1 << 22)));
  });
}

template <class F>
void encode_power_of_two(std::byte *out, const std::byte *in, int64_t count, const PassArguments &arguments) {
  constexpr Format own = format_of(sizeof(F) == 4 ? Type::float32 : Type::float64);
  using Integer = hwy::MakeSigned<F>;
  const Lanes<F> d;
  const Lanes<Integer> di;
  const auto overflow = hn::Set(di, arguments.rule.saturate ? 254 : 255);
  map(d, out, in, count, arguments, [&](auto value) HWY_ATTR {
    const auto rounded = hn::Add(bits_of(value), hn::Set(di, Integer{1} << (own.mantissa_bits - 1)));
    auto code = hn::Min(hn::Sub(hn::ShiftRight<own.mantissa_bits>(rounded), hn::Set(di, own.bias - 127)), overflow);
    code = hn::IfThenZeroElse(hn::RebindMask(di, hn::Lt(value, hn::Set(d, F{0x1.8p-127}))), code);
    return cast<uint8_t>(hn::IfThenElse(hn::RebindMask(di, hn::Gt(value, hn::Zero(d))), code, hn::Set(di, 255)));
  });
}

// Divides the integer code of a unorm or snorm, which an earlier pass has converted to float32, by the code of 1.
inline void decode_normalised(std::byte *out, const std::byte *in, int64_t count, const PassArguments &arguments) {
  const Lanes<float> d;
  const auto one = hn::Set(d, static_cast<float>(highest(arguments.rule.from)));
  map(d, out, in, count, arguments, [&](auto code) HWY_ATTR { return hn::Max(hn::Div(code, one), hn::Set(d, -1)); });
}

// Gives the integer code of a unorm or snorm, as an int32.
template <class F>
void encode_normalised(std::byte *out, const std::byte *in, int64_t count, const PassArguments &arguments) {
  const std::conditional_t<sizeof(F) == 4, FusedLanes, Lanes<F>> d;
  const auto one = static_cast<F>(highest(arguments.rule.to));
  const auto low = hn::Set(d, is_signed(arguments.rule.to) ? -1 : 0);
  // Floats near this one are 1 apart, so adding it rounds to an integer, which then stands in the low bits.
  const auto rounder = hn::Set(d, F{1.5} / std::numeric_limits<F>::epsilon());
  map(d, out, in, count, arguments, [&](auto value) HWY_ATTR {
    auto sum = hn::Clamp(nan_to_zero(value), low, hn::Set(d, 1));
    if constexpr (sizeof(F) == 4)
      sum = fused(sum, hn::Set(d, one), rounder);
    else
      sum = hn::Add(add_to_odd(hn::Mul(sum, hn::Set(d, one + 1)), hn::Neg(sum)), rounder);
    return cast<int32_t>(hn::Sub(bits_of(sum), bits_of(rounder)));
  });
}

// `To` is the result's own type from 32 bits up, and uint16 for either type of 16 bits.
template <class F, class To>
void float_to_integer(std::byte *out, const std::byte *in, int64_t count, const PassArguments &arguments) {
  const Lanes<F> d;
  const Lanes<To, F> to;
  const auto low = hn::Set(d, static_cast<F>(lowest(arguments.rule.to)));
  const auto high = hn::Set(d, static_cast<F>(highest(arguments.rule.to)));
  const bool round = arguments.rule.round;
  map(d, out, in, count, arguments, [&](auto value) HWY_ATTR {
    const auto number = nan_to_zero(round ? hn::Round(value) : value);
    if constexpr (sizeof(To) == sizeof(F))
      return hn::ConvertTo(to, number);
    else if constexpr (sizeof(F) == 8)
      return hn::DemoteInRangeTo(to, hn::Clamp(number, low, high));
    else
      return cast<To>(hn::ConvertInRangeTo(Lanes<int32_t>(), hn::Clamp(number, low, high)));
  });
}
