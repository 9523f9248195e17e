// The kernels of block_passes.hpp. Included once for each target, inside its namespace, by conversions.cpp.

// ---- Measuring. Magnitudes are compared as the source's own bits, and only each block's largest is converted. ----

template <class From> HWY_INLINE uint32_t widened(hwy::MakeSigned<From> magnitude) {
  if constexpr (!std::is_same_v<From, hwy::float16_t>)
    return static_cast<uint32_t>(magnitude) << (32 - 8 * sizeof(From));
  constexpr int16_t infinity = 0x7c00;
  const uint32_t moved = static_cast<uint32_t>(magnitude) << 13;
  return magnitude >= infinity ? moved | float32_infinity : rules::bits_of(rules::float_of(moved) * 0x1p112F);
}

// Each lane of the result is the larger of two neighbouring lanes, first of `low` and then of `high`.
template <class V> HWY_INLINE V larger_of_pairs(V low, V high) {
  const hn::DFromV<V> d;
  return hn::Max(hn::ConcatEven(d, high, low), hn::ConcatOdd(d, high, low));
}

// Lane i is the largest of all lanes of get(first + i), if `Count` is the number of lanes.
template <int Count, class Get> HWY_INLINE auto largest_of_each(int64_t first, const Get &get) {
  if constexpr (Count == 1)
    return get(first);
  else
    return larger_of_pairs(largest_of_each<Count / 2>(first, get), largest_of_each<Count / 2>(first + Count / 2, get));
}

template <class From> HWY_FLATTEN void measure_blocks(float *magnitudes, const BlockRow &row) {
  using Bits = hwy::MakeSigned<From>;
  const Lanes<Bits> d;
  const Lanes<int32_t> words;
  constexpr int64_t lanes = hn::MaxLanes(d), group = hn::MaxLanes(words);
  constexpr Bits no_sign = std::numeric_limits<Bits>::max();
  const auto [values, count, block] = row;
  const auto one = [=](int64_t i) {
    Bits bits = 0;
    std::memcpy(&bits, values + i * sizeof bits, sizeof bits);
    return static_cast<Bits>(bits & no_sign);
  };
  const auto raise = [=](int64_t number, Bits magnitude) {
    magnitudes[number] = rules::float_of(std::max(rules::bits_of(magnitudes[number]), widened<From>(magnitude)));
  };
  if (block == 1) {
    for (int64_t i = 0; i < count; i++)
      raise(i, one(i));
    return;
  }
  // The last vector overlaps its neighbour.
  const auto in_lanes = [=](int64_t first, int64_t length) HWY_ATTR {
    const auto at = [=](int64_t i) HWY_ATTR { return hn::And(load(d, values, first + i), hn::Set(d, no_sign)); };
    auto largest = at(length - lanes);
    for (int64_t i = 0; i < length - lanes; i += lanes)
      largest = hn::Max(largest, at(i));
    return largest;
  };

  // Reducing across lanes is slow, so several blocks share the shuffles.
  int64_t number = 0;
  for (; block >= lanes && (number + group) * block <= count; number += group) {
    const auto largest = largest_of_each<group>(number, [=](int64_t k) HWY_ATTR {
      const auto pairs = hn::BitCast(words, in_lanes(k * block, block));
      if constexpr (sizeof(From) == 2) // a word's order is that of its upper half
        return hn::Max(pairs, hn::ShiftLeft<16>(pairs));
      else
        return pairs;
    });
    std::array<int32_t, group> found;
    hn::StoreU(largest, words, found.data());
    for (int64_t k = 0; k < group; k++)
      raise(number + k, static_cast<Bits>(found[k] >> (32 - 8 * sizeof(From))));
  }
  for (int64_t first = number * block; first < count; first += block, number++) {
    const int64_t length = std::min(block, count - first);
    Bits largest = length >= lanes ? hn::ReduceMax(d, in_lanes(first, length)) : 0;
    for (int64_t i = 0; length < lanes && i < length; i++)
      largest = std::max(largest, one(first + i));
    raise(number, largest);
  }
}

// The compiler vectorises these loops.
inline void derive_scales(float *scales, float *multipliers, int64_t count, const Scaling &given, float tensor_level) {
  const Scaling rule = given;
  for (int64_t i = 0; i < count; i++)
    scales[i] = rule.scale_for(rules::bits_of(scales[i]), tensor_level);
  for (int64_t i = 0; i < count; i++)
    multipliers[i] = Scaling::multiplier_for(scales[i], tensor_level);
}

// ---- Dividing ----

template <class From, class Encoder>
HWY_FLATTEN void divide_blocks(std::byte *out, const BlockRow &row, const float *multipliers, const Converter &to,
                               uintptr_t next) {
  const Lanes<uint8_t> bytes;
  const Lanes<uint16_t> pairs;
  constexpr int64_t step = hn::MaxLanes(bytes), unit = BlockPasses::divided_block;
  const Encoder encoder(to);
  const bool packs = to.to.bits == 4;
  const auto [values, count, block] = row;
  int64_t left = block;
  for (int64_t i = 0; i < count; i += step) {
    for (size_t line = 0; line < step * sizeof(From); line += cache_line)
      __builtin_prefetch(reinterpret_cast<const void *>(next + i * sizeof(From) + line), 0, 2);
    std::array<hn::Vec<Floats>, step / unit> factors;
    for (auto &factor : factors) {
      factor = hn::Set(Floats(), *multipliers);
      left -= unit;
      multipliers += left == 0;
      left = left == 0 ? block : left;
    }
    const auto codes = hn::BitCast(bytes, encoder([&](int k) HWY_ATTR {
                                     return hn::Mul(load_as_float32<From>(values, i + k * float_lanes),
                                                    factors[k * float_lanes / unit]);
                                   }));
    if (packs) {
      const auto nibbles = hn::And(hn::BitCast(pairs, codes), hn::Set(pairs, 0x0f0f));
      store(cast<uint8_t>(hn::Or(nibbles, hn::ShiftRight<4>(nibbles))), out, i / 2);
    } else {
      store(codes, out, i);
    }
  }
}

template <class From> BlockPasses block_passes_from([[maybe_unused]] Element to) {
  BlockPasses passes{measure_blocks<From>, derive_scales, nullptr};
#if DLF_NATIVE_FLOAT16
  const Format format = format_of(to.type);
  if (has_sign_and_fits_a_byte(format) && (to.bits == 4 || (to.bits == 8 && format.bits != 4)))
    passes.divide = divide_blocks<From, SmallFloatEncoder<int8_t>>;
  else if (to == element_of(Type::int8) || to == element_of(Type::int4))
    passes.divide = divide_blocks<From, ByteEncoder<int8_t>>;
#endif
  return passes;
}
