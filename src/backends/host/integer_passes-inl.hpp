// The loop that every pass shares, and the passes between integers. Included once for each target, inside its
// namespace.

// As many lanes of T as a vector holds of the widest type that the pass works in.
template <class T, class... Others>
using Lanes = hn::Rebind<T, hn::ScalableTag<hwy::UnsignedFromSize<std::max({sizeof(T), sizeof(Others)...})>>>;

// Through bytes, since elements may be misaligned.
template <class D> HWY_INLINE hn::Vec<D> load(D d, const std::byte *values, int64_t index) {
  const auto *bytes = reinterpret_cast<const uint8_t *>(values) + index * sizeof(hn::TFromD<D>);
  return hn::BitCast(d, hn::LoadU(hn::Repartition<uint8_t, D>(), bytes));
}

template <class V> HWY_INLINE void store(V vector, std::byte *values, int64_t index) {
  const hn::Repartition<uint8_t, hn::DFromV<V>> d;
  hn::StoreU(hn::BitCast(d, vector), d, reinterpret_cast<uint8_t *>(values) + index * sizeof(hn::TFromV<V>));
}

// Calls `step` with the index of each vector. The last one overlaps its neighbour, so there is no remainder.
template <class D, class Step>
HWY_INLINE void each_vector(D d, int64_t count, const PassArguments &arguments, Step step) {
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  const int64_t stride = lanes * arguments.prefetch_bits / 8;
  uintptr_t prefetch = arguments.prefetch_address;
  HWY_UNROLL(2)
  for (int64_t i = 0; i < count - lanes; i += lanes, prefetch += stride) {
    __builtin_prefetch(reinterpret_cast<const void *>(prefetch), 0, 2);
    for (int64_t offset = cache_line; hn::MaxLanes(d) > 16 && offset < stride; offset += cache_line)
      __builtin_prefetch(reinterpret_cast<const void *>(prefetch + offset), 0, 2);
    step(i);
  }
  step(count - lanes);
}

template <class D, class Convert>
HWY_INLINE void map(D d, std::byte *out, const std::byte *in, int64_t count, const PassArguments &arguments,
                    Convert convert) {
  each_vector(d, count, arguments, [&](int64_t i) HWY_ATTR { store(convert(load(d, in, i)), out, i); });
}

// C's cast between integers: extends by the source's sign, or drops the high bits.
template <class To, class V> HWY_INLINE auto cast(V value) {
  using From = hn::TFromV<V>;
  const hn::DFromV<V> from;
  const hn::Rebind<To, decltype(from)> to;
  if constexpr (sizeof(To) == sizeof(From))
    return hn::BitCast(to, value);
  else if constexpr (sizeof(To) < sizeof(From))
    return hn::BitCast(to, hn::TruncateTo(hn::RebindToUnsigned<decltype(to)>(),
                                          hn::BitCast(hn::RebindToUnsigned<decltype(from)>(), value)));
  else if constexpr (std::is_signed_v<From>)
    return hn::BitCast(to, hn::PromoteTo(hn::RebindToSigned<decltype(to)>(), value));
  else
    return hn::BitCast(to, hn::PromoteTo(hn::RebindToUnsigned<decltype(to)>(), value));
}

// Clears the lowest bits, and sets the one above them if any was set. A later rounding to at least two bits fewer then
// gives what one rounding would.
template <int Dropped, class V> HWY_INLINE V round_to_odd(V bits) {
  const V low = hn::Set(hn::DFromV<V>(), (hn::TFromV<V>{1} << Dropped) - 1);
  return hn::AndNot(low, hn::Or(bits, hn::Add(hn::And(bits, low), low)));
}

constexpr bool is_signed(const Format &format) {
  return format.family == Family::signed_integer || format.family == Family::snorm;
}
constexpr bool is_integer(const Format &format) {
  return format.family == Family::signed_integer || format.family == Family::unsigned_integer;
}
// Every float8, float6 and float4 but float8_e8m0fnu.
constexpr bool has_sign_and_fits_a_byte(const Format &format) {
  return format.family == Family::floating && format.bits <= 8 && format.specials != Specials::power_of_two;
}
inline uint64_t highest(const Format &integer) { return rules::ones(integer.bits - is_signed(integer)); }
inline int64_t lowest(const Format &integer) {
  return is_signed(integer) ? static_cast<int64_t>(~highest(integer)) : 0;
}

template <class From, class To>
void resize(std::byte *out, const std::byte *in, int64_t count, const PassArguments &arguments) {
  map(Lanes<From, To>(), out, in, count, arguments, [](auto value) HWY_ATTR { return cast<To>(value); });
}

// Clamps to the range of the result's type.
template <class T>
void clamp_integer(std::byte *out, const std::byte *in, int64_t count, const PassArguments &arguments) {
  using Limits = std::numeric_limits<T>;
  const Lanes<T> d;
  const auto low = hn::Set(d, static_cast<T>(std::max<int64_t>(lowest(arguments.rule.to), Limits::min())));
  const auto high = hn::Set(d, static_cast<T>(std::min<uint64_t>(highest(arguments.rule.to), Limits::max())));
  map(d, out, in, count, arguments, [&](auto value) HWY_ATTR { return hn::Clamp(value, low, high); });
}

// Extends an integer smaller than a byte to a whole byte.
inline void extend_to_byte(std::byte *out, const std::byte *in, int64_t count, const PassArguments &arguments) {
  const Format &from = arguments.rule.from;
  const Lanes<uint8_t> d;
  const auto mask = hn::Set(d, rules::ones(from.bits)), sign = hn::Set(d, -lowest(from));
  map(d, out, in, count, arguments,
      [&](auto code) HWY_ATTR { return hn::Sub(hn::Xor(hn::And(code, mask), sign), sign); });
}

inline void clear_high_bits(std::byte *out, const std::byte *in, int64_t count, const PassArguments &arguments) {
  const Lanes<uint8_t> d;
  const auto mask = hn::Set(d, rules::ones(arguments.rule.to.bits));
  map(d, out, in, count, arguments, [&](auto code) HWY_ATTR { return hn::And(code, mask); });
}

// A value is true if any of these bits is set. They are all its bits but a float's sign. In a type that uses the code
// of negative zero for NaN, the sign counts too.
inline uint64_t truth_bits(const Format &format) {
  if (format.exponent_bits == 0 || format.specials == Specials::unsigned_zero)
    return rules::ones(format.bits);
  const uint64_t part = rules::ones(format.exponent_bits + format.mantissa_bits);
  return format.family == Family::complex && format.bits <= 64 ? part | part << (format.bits / 2) : part;
}

template <class T>
HWY_INLINE void test_bits(std::byte *out, const std::byte *in, int64_t count, const PassArguments &arguments,
                          uint64_t bits) {
  const Lanes<T> d;
  const auto mask = hn::Set(d, static_cast<T>(bits)), one = hn::Set(d, 1);
  map(d, out, in, count, arguments, [&](auto code) HWY_ATTR {
    return cast<uint8_t>(hn::IfThenZeroElse(hn::Eq(hn::And(code, mask), hn::Zero(d)), one));
  });
}

template <class T>
void source_to_bool(std::byte *out, const std::byte *in, int64_t count, const PassArguments &arguments) {
  test_bits<T>(out, in, count, arguments, truth_bits(arguments.rule.from));
}

inline void float32_to_bool(std::byte *out, const std::byte *in, int64_t count, const PassArguments &arguments) {
  test_bits<uint32_t>(out, in, count, arguments, rules::ones(31));
}

// The bitwise or of the two halves of a complex128, which is a zero exactly if both are.
inline void or_complex_parts(std::byte *out, const std::byte *in, int64_t count, const PassArguments &arguments) {
  const Lanes<uint64_t> d;
  each_vector(d, count, arguments, [&](int64_t i) HWY_ATTR {
    const auto first = load(d, in, 2 * i), second = load(d, in, 2 * i + hn::Lanes(d));
    store(hn::Or(hn::ConcatEven(d, second, first), hn::ConcatOdd(d, second, first)), out, i);
  });
}

inline void float64_to_complex128(std::byte *out, const std::byte *in, int64_t count, const PassArguments &arguments) {
  const Lanes<uint64_t> d;
  each_vector(d, count, arguments, [&](int64_t i) HWY_ATTR {
    const auto real = load(d, in, i);
    store(hn::InterleaveWholeLower(d, real, hn::Zero(d)), out, 2 * i);
    store(hn::InterleaveWholeUpper(d, real, hn::Zero(d)), out, 2 * i + hn::Lanes(d));
  });
}
