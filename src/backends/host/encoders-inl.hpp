// Encoders turn float32 into the common narrower types. Each takes as many vectors as fill one vector of its result, so
// that narrowing costs a few packing instructions, and every store is a whole vector. Included once for each target,
// inside its namespace.
//
// An encoder is made from the conversion's rule. It is called with a function that gives vector 0, 1, and so on.

using Floats = Lanes<float>;
constexpr int64_t float_lanes = hn::MaxLanes(Floats());

template <class From> HWY_INLINE auto load_as_float32(const std::byte *in, int64_t i) {
  const Floats d;
  if constexpr (std::is_same_v<From, float>) {
    return load(d, in, i);
  } else if constexpr (std::is_same_v<From, double>) {
    const hn::Half<Floats> half;
    return hn::Combine(d, hn::DemoteTo(half, load(Lanes<double>(), in, i + float_lanes / 2)),
                       hn::DemoteTo(half, load(Lanes<double>(), in, i)));
  } else if constexpr (std::is_integral_v<From>) {
    return hn::ConvertTo(d, cast<int32_t>(load(Lanes<From, float>(), in, i)));
  } else {
    return hn::PromoteTo(d, load(Lanes<From, float>(), in, i));
  }
}

constexpr bool packs_by_blocks = HWY_ARCH_X86 && float_lanes > 4;

// Two int32 vectors as int16, in the order that `to_bytes` needs. x86 packs within each block of a vector, and it is
// quicker to put the order right once, at the end. Values saturate.
template <class V> HWY_INLINE auto to_halfway(V first, V second) {
  if constexpr (packs_by_blocks)
    return hn::ReorderDemote2To(Lanes<int16_t>(), first, second);
  else
    return hn::OrderedDemote2To(Lanes<int16_t>(), first, second);
}

template <class Code, class V> HWY_INLINE auto to_bytes(V first, V second) {
  const Lanes<Code> d;
  if constexpr (packs_by_blocks) {
    // Word k of each block comes from vector k.
    constexpr int blocks = float_lanes / 4;
    static constexpr auto order = [] {
      std::array<int32_t, float_lanes> words{};
      for (int i = 0; i < float_lanes; i++)
        words[i] = i % blocks * 4 + i / blocks;
      return words;
    }();
    const Lanes<int32_t> words;
    const auto mixed = hn::BitCast(words, hn::ReorderDemote2To(d, first, second));
    return hn::BitCast(d, hn::TableLookupLanes(mixed, hn::SetTableIndices(words, order.data())));
  } else {
    return hn::OrderedDemote2To(d, first, second);
  }
}

// Packs the int32 vectors that `get` gives into one vector of Code. Values saturate.
template <class Code, class Get> HWY_INLINE auto packed(Get get) {
  if constexpr (sizeof(Code) == 2)
    return hn::OrderedDemote2To(Lanes<Code>(), get(0), get(1));
  else
    return to_bytes<Code>(to_halfway(get(0), get(1)), to_halfway(get(2), get(3)));
}

template <class V> HWY_INLINE bool any_nan(V one, V other) {
  return !hn::AllFalse(Floats(), hn::IsEitherNaN(one, other));
}

struct Float32Encoder {
  using Result = float;
  explicit Float32Encoder(const Converter & /*rule*/) {}
  template <class Get> HWY_INLINE auto operator()(Get get) const { return get(0); }
};

// Only for processors that have float16.
struct Float16Encoder {
  using Result = hwy::float16_t;
  explicit Float16Encoder(const Converter & /*rule*/) {}
  template <class Get> HWY_INLINE auto operator()(Get get) const {
    const Lanes<Result, float> half;
    return hn::Combine(Lanes<Result>(), hn::DemoteTo(half, get(1)), hn::DemoteTo(half, get(0)));
  }
};

// Rounds in integer arithmetic, since the processors' own bfloat16 instructions flush subnormals to zero.
struct Bfloat16Encoder {
  using Result = int16_t;
  explicit Bfloat16Encoder(const Converter & /*rule*/) {}
  template <class Get> HWY_INLINE auto operator()(Get get) const {
    const Lanes<int32_t> d;
    auto first = get(0), second = get(1);
    // Rounding could carry a NaN's payload into infinity, or into the sign.
    if (any_nan(first, second)) [[unlikely]] {
      first = hn::IfThenElse(hn::IsNaN(first), float_of(hn::Set(d, float32_nan)), first);
      second = hn::IfThenElse(hn::IsNaN(second), float_of(hn::Set(d, float32_nan)), second);
    }
    const auto rounded = [&](auto bits) HWY_ATTR {
      return hn::Add(hn::Add(bits, hn::Set(d, 0x7fff)), hn::And(hn::ShiftRight<16>(bits), hn::Set(d, 1)));
    };
    const auto low = rounded(bits_of(first)), high = rounded(bits_of(second));
    const Lanes<Result> halves;
    if constexpr (HWY_TARGET == HWY_AVX3_DL) // one permute
      return hn::ConcatOdd(halves, hn::BitCast(halves, high), hn::BitCast(halves, low));
    else
      return hn::OrderedDemote2To(halves, hn::ShiftRight<16>(low), hn::ShiftRight<16>(high));
  }
};

// To int8 or uint8, which `Code` names. A narrower integer is left extended to that.
template <class Code> struct ByteEncoder {
  using Result = Code;
  explicit ByteEncoder(const Converter &rule)
      : low(static_cast<Code>(lowest(rule.to))), high(static_cast<Code>(highest(rule.to))), round(rule.round) {}

  template <class Get> HWY_INLINE auto truncated(Get get) const {
    const Lanes<int32_t> d;
#if HWY_ARCH_X86
    // The processor makes the lowest integer of NaN and of whatever is out of range, so one test finds them all.
    const auto whole = [&](int k) HWY_ATTR { return hn::ConvertInRangeTo(d, get(k)); };
    const auto first = to_halfway(whole(0), whole(1)), second = to_halfway(whole(2), whole(3));
    const Lanes<int16_t> halfway;
    if (hn::AllFalse(halfway, hn::Eq(hn::Min(first, second), hn::Set(halfway, INT16_MIN)))) [[likely]]
      return to_bytes<Code>(first, second);
#endif
    return packed<Code>([&](int k) HWY_ATTR { return hn::ConvertTo(d, nan_to_zero(get(k))); });
  }

  template <class Get> HWY_INLINE auto operator()(Get get) const {
    const Lanes<Code> d;
    const auto codes = round ? truncated([&](int k) HWY_ATTR { return hn::Round(get(k)); }) : truncated(get);
    return hn::Clamp(codes, hn::Set(d, low), hn::Set(d, high));
  }

  Code low, high;
  bool round;
};

// To any float that has a sign and a narrower range, and whose code fits the signed type `Code`.
template <class Code> struct SmallFloatEncoder {
  using Result = Code;
  explicit SmallFloatEncoder(const Converter &rule)
      : dropped(23 - rule.to.mantissa_bits), least_normal(float32_exponent(1 - rule.to.bias)),
        sign(static_cast<Code>(1 << (rule.to.exponent_bits + rule.to.mantissa_bits))),
        nan(static_cast<Code>(rules::nan_code(rule.to))),
        unsigned_code(rule.to.specials == Specials::unsigned_zero ? 0 : -1) {
    const bool clamps = rule.saturate || rule.to.specials == Specials::none;
    overflow =
        float32_exponent(-rule.to.bias) + ((static_cast<int>(rules::largest_code(rule.to)) + !clamps) << dropped);
  }

  // The code without its sign. Adding a float whose last place is the result's rounds the value, and leaves its
  // significand in the sum's low bits. That float's own low bits hold the exponent's part of the code.
  template <class V> HWY_INLINE auto magnitude_of(V value) const {
    const Lanes<int32_t> d;
    const auto size = hn::Min(bits_of(hn::Abs(value)), hn::Set(d, overflow));
    const auto binade = hn::Max(hn::And(size, hn::Set(d, float32_infinity)), hn::Set(d, least_normal));
    const auto rounder = hn::Add(hn::Add(binade, hn::Set(d, (dropped << 23) - (least_normal >> dropped))),
                                 hn::ShiftRightSame(binade, dropped));
    return hn::And(bits_of(hn::Add(float_of(size), float_of(rounder))), hn::Set(d, 0xffff));
  }

  template <class Get> HWY_INLINE auto operator()(Get get) const {
    const Lanes<Code> d;
    constexpr int last = 4 / sizeof(Code) - 1;
    const std::array values{get(0), get(1), get(last - 1), get(last)};
    const auto code =
        hn::BitCast(d, packed<hwy::MakeUnsigned<Code>>([&](int k) HWY_ATTR { return magnitude_of(values[k]); }));
    // Packing saturates, and so keeps each sign.
    const auto negative = hn::IsNegative(packed<Code>([&](int k) HWY_ATTR { return bits_of(values[k]); }));
    const auto has_sign = hn::AndNot(hn::Eq(code, hn::Set(d, unsigned_code)), negative);
    const auto number = hn::Or(code, hn::IfThenElseZero(has_sign, hn::Set(d, sign)));
    if (hn::AllFalse(Floats(), hn::Or(hn::IsEitherNaN(values[0], values[1]), hn::IsEitherNaN(values[2], values[3]))))
        [[likely]]
      return number;
    const auto nans =
        packed<Code>([&](int k) HWY_ATTR { return bits_of(hn::VecFromMask(Floats(), hn::IsNaN(values[k]))); });
    return hn::IfThenElse(hn::IsNegative(nans), hn::Set(d, nan), number);
  }

  int dropped;
  int32_t least_normal, overflow = 0; // as float32: the latter is the value whose code an overflow gets
  Code sign, nan, unsigned_code;
};

// The pass that only encodes.
template <class Encoder>
HWY_FLATTEN void encode_with(std::byte *out, const std::byte *in, int64_t count, const PassArguments &arguments) {
  const Encoder encoder(arguments.rule);
  each_vector(Lanes<typename Encoder::Result>(), count, arguments, [&](int64_t i) HWY_ATTR {
    store(encoder([&](int k) HWY_ATTR { return load(Floats(), in, i + k * float_lanes); }), out, i);
  });
}

// Where the processor has no float16, Highway's emulation loses NaNs and infinities.
#undef DLF_NATIVE_FLOAT16
#define DLF_NATIVE_FLOAT16 (HWY_NATIVE_FMA && (HWY_ARCH_X86 || HWY_ARCH_ARM_A64))
#if DLF_NATIVE_FLOAT16
constexpr Pass decode_float16 = widen<hwy::float16_t, float>, encode_float16 = encode_with<Float16Encoder>;
#else
constexpr Pass decode_float16 = decode_small_float<uint16_t>, encode_float16 = encode_with<SmallFloatEncoder<int16_t>>;
#endif
