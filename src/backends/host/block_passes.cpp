// Highway compiles this file once for each target.
#define DLF_WITH_AVX512
#include "backends/host/block_passes.hpp"
#include "backends/host/highway.hpp"
#include "backends/host/pass_chain.hpp"

#include <algorithm>
#include <cstring>
#include <limits>
#include <type_traits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/host/block_passes.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace dlf::host::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

#include "backends/host/integer_passes-inl.hpp"

#include "backends/host/float_passes-inl.hpp"

#include "backends/host/encoders-inl.hpp"

// A block this short is a vector or two, so its loops cost as much as its work unless the compiler knows its length.
constexpr int64_t mx_block = 32;

HWY_INLINE void prefetch_for_later(uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void *>(address), 0, 2);
}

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

template <class From, class Words> HWY_INLINE void measure_row(Words words, float *magnitudes, const BlockRow &row) {
  using Bits = hwy::MakeSigned<From>;
  const hn::Repartition<Bits, Words> d;
  constexpr int64_t lanes = hn::MaxLanes(d), group = hn::MaxLanes(words);
  constexpr Bits no_sign = std::numeric_limits<Bits>::max();
  const auto [values, count, block, next] = row;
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
    for (size_t at = number * block * sizeof(From); at < (number + group) * block * sizeof(From); at += 4 * cache_line)
      prefetch_for_later(next + at / 4);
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

template <class From> HWY_FLATTEN void measure_blocks(float *magnitudes, const BlockRow &row) {
  const auto with = [&](auto words) HWY_ATTR {
    if (row.block == mx_block)
      measure_row<From>(words, magnitudes, {row.values, row.count, mx_block, row.next});
    else
      measure_row<From>(words, magnitudes, row);
  };
  // The widest vectors need blocks that fill one, and a block for each lane.
  if constexpr (float_lanes > 8)
    if (row.block * sizeof(From) < cache_line || row.count < float_lanes * row.block)
      return with(hn::Half<Lanes<int32_t>>());
  with(Lanes<int32_t>());
}

// The compiler vectorises these loops.
inline bool derive_scales(float *scales, float *multipliers, int64_t count, const Scaling &given, float tensor_level) {
  const Scaling rule = given;
  for (int64_t i = 0; i < count; i++)
    scales[i] = rule.scale_for(rules::bits_of(scales[i]), tensor_level);
  uint32_t largest = 0;
  for (int64_t i = 0; i < count; i++) {
    multipliers[i] = Scaling::multiplier_for(scales[i], tensor_level);
    largest = std::max(largest, Scaling::magnitude_of(multipliers[i]));
  }
  return largest < float32_infinity;
}

// ---- Dividing ----

// Calls `step(i, length)` for each vector of a row's codes. `length` is a constant: a whole vector's lanes, or half of
// them at the end of a row.
template <class Step> HWY_INLINE void each_step(int64_t count, Step step) {
  constexpr int64_t lanes = hn::MaxLanes(Lanes<uint8_t>());
  int64_t i = 0;
  for (; i + lanes <= count; i += lanes)
    step(i, std::integral_constant<int64_t, lanes>());
  if constexpr (lanes > BlockPasses::divided_row)
    if (i < count)
      step(i, std::integral_constant<int64_t, lanes / 2>());
}

template <int64_t Count, class V> HWY_INLINE void store_first(V vector, std::byte *out, int64_t index) {
  store(hn::ResizeBitCast(hn::CappedTag<uint8_t, Count>(), vector), out, index);
}

// SmallFloatEncoder in half the instructions, for values that saturate and are never NaN. Adding a power of two whose
// last place is the result's rounds a value. The sum then has the significand in its low 16 bits and the exponent in
// its high 16, and one multiply-add of the two halves gives the code, shifted and offset.
struct SaturatingEncoder {
  explicit SaturatingEncoder(const Converter &rule)
      : shift(7 - rule.to.mantissa_bits), least_normal(float32_exponent(1 - rule.to.bias)),
        last_place(float32_exponent(23 - rule.to.mantissa_bits)),
        offset(static_cast<int16_t>((least_normal - float32_exponent(0) + last_place) >> 16)),
        largest(static_cast<uint8_t>(rules::largest_code(rule.to))),
        sign(static_cast<uint8_t>(1 << (rule.to.bits - 1))),
        unsigned_code(rule.to.specials == Specials::unsigned_zero ? 0 : 255) {}

  template <class Get> HWY_INLINE auto operator()(Get get) const {
    const Lanes<int32_t> words;
    const Lanes<int16_t> halves;
    const Lanes<uint8_t> bytes;
    const auto shifted_code = [&](auto value) HWY_ATTR {
      const auto binade =
          hn::Max(hn::And(bits_of(value), hn::Set(words, float32_infinity)), hn::Set(words, least_normal));
      const auto sum = hn::MulAdd(float_of(binade), float_of(hn::Set(words, last_place)), hn::Abs(value));
      return hn::WidenMulPairwiseAdd(words, hn::BitCast(halves, sum),
                                     hn::BitCast(halves, hn::Set(words, 1 << 16 | 1 << shift)));
    };
    const auto codes_of = [&](auto first, auto second) HWY_ATTR {
      return hn::ShiftRightSame(hn::Sub(to_halfway(shifted_code(first), shifted_code(second)), hn::Set(halves, offset)),
                                shift);
    };
    const std::array values{get(0), get(1), get(2), get(3)};
    const auto code = hn::Min(to_bytes<uint8_t>(codes_of(values[0], values[1]), codes_of(values[2], values[3])),
                              hn::Set(bytes, largest));
    // Packing saturates, and so keeps each sign.
    const auto negative =
        hn::RebindMask(bytes, hn::IsNegative(packed<int8_t>([&](int k) HWY_ATTR { return bits_of(values[k]); })));
    return hn::Or(code, hn::IfThenElseZero(hn::AndNot(hn::Eq(code, hn::Set(bytes, unsigned_code)), negative),
                                           hn::Set(bytes, sign)));
  }

  int shift;
  int32_t least_normal, last_place; // as float32; the second is relative to a value's binade
  int16_t offset;
  uint8_t largest, sign, unsigned_code;
};

template <class From, class Encoder, bool IsMx>
HWY_INLINE void divide_row(std::byte *out, const BlockRow &row, const float *multipliers, const Converter &to) {
  const Lanes<uint8_t> bytes;
  const Lanes<uint16_t> pairs;
  constexpr int64_t unit = BlockPasses::divided_block;
  const Encoder encoder(to);
  const bool packs = to.to.bits == 4;
  const auto [values, count, block, next] = row;
  int64_t left = block;
  each_step(count, [&]<int64_t step>(int64_t i, std::integral_constant<int64_t, step>) HWY_ATTR {
    for (size_t line = 0; line < step * sizeof(From); line += cache_line)
      prefetch_for_later(next + (count * sizeof(From) + 3 * (i * sizeof(From) + line)) / 4);
    std::array<hn::Vec<Floats>, step / unit> factors;
    for (size_t k = 0; k < factors.size(); k++) {
      factors[k] = hn::Set(Floats(), multipliers[IsMx ? static_cast<uint64_t>(i) / mx_block + k * unit / mx_block : 0]);
      if (IsMx)
        continue;
      left -= unit;
      multipliers += left == 0;
      left = left == 0 ? block : left;
    }
    const auto codes = hn::BitCast(bytes, encoder([&](int k) HWY_ATTR {
                                     const int64_t first = k * float_lanes % step;
                                     return hn::Mul(load_as_float32<From>(values, i + first), factors[first / unit]);
                                   }));
    if (packs) {
      const auto nibbles = hn::And(hn::BitCast(pairs, codes), hn::Set(pairs, 0x0f0f));
      store_first<step / 2>(cast<uint8_t>(hn::Or(nibbles, hn::ShiftRight<4>(nibbles))), out, i / 2);
    } else {
      store_first<step>(codes, out, i);
    }
  });
}

template <class From, class Encoder>
HWY_FLATTEN void divide_blocks(std::byte *out, const BlockRow &row, const float *multipliers, const Converter &to) {
  if (row.block == mx_block)
    divide_row<From, Encoder, true>(out, row, multipliers, to);
  else
    divide_row<From, Encoder, false>(out, row, multipliers, to);
}

// MXFP4 from bfloat16, without widening. Dividing by a power of two subtracts from the exponent, and each value at
// which the code steps up starts a quarter of a binade. So tables count the steps below a value's quarter.
HWY_FLATTEN inline void divide_bfloat16_to_float4(std::byte *out, const BlockRow &row, const float *multipliers,
                                                  const Converter &to) {
  const Lanes<int16_t> halves;
  const Lanes<int8_t> bytes;
  const auto [values, count, block, next] = row;
  // A quarter of the scale must be a normal number.
  uint32_t mantissas = 0, largest = 0;
  for (int64_t i = 0; block == mx_block && i < count / mx_block; i++) {
    mantissas |= rules::bits_of(multipliers[i]) << 9;
    largest = std::max(largest, rules::bits_of(multipliers[i]));
  }
  if (block != mx_block || mantissas != 0 || largest > float32_exponent(124))
    return divide_blocks<hwy::bfloat16_t, SaturatingEncoder>(out, row, multipliers, to);

  // Quarter 0 starts at 0.5. Ties go to the even code: up at 0.75, 1.75 and 3.5, and down at 0.25, 1.25, 2.5 and 5.
  const auto steps_at = hn::Dup128VecFromValues(bytes, 0, 0, 1, 1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3, 3);
  const auto steps_past = hn::Dup128VecFromValues(bytes, 0, 0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3);
  // x86 packs each block of a vector by itself, which is put right once, at the end.
  const auto narrowed = [=](auto low, auto high) HWY_ATTR {
    if constexpr (packs_by_blocks)
      return hn::ReorderDemote2To(bytes, low, high);
    else
      return hn::OrderedDemote2To(bytes, low, high);
  };
  const auto *upper_halves = reinterpret_cast<const std::byte *>(multipliers) + 2;
  const auto half_of_scale = [=](uint64_t number) HWY_ATTR {
    int16_t multiplier = 0;
    std::memcpy(&multiplier, upper_halves + number * sizeof(float), sizeof multiplier);
    return hn::Sub(hn::Set(halves, (2 * 127 - 1) << 7), hn::Set(halves, multiplier));
  };
  each_step(count, [&]<int64_t step>(int64_t i, std::integral_constant<int64_t, step>) HWY_ATTR {
    for (int64_t line = 0; line < step; line += mx_block)
      prefetch_for_later(next + static_cast<uintptr_t>(count + 3 * (i + line)) / 2);
    constexpr int64_t second = hn::MaxLanes(halves) % step;
    const uint64_t number = static_cast<uint64_t>(i) / mx_block;
    const auto low = load(halves, values, i), high = load(halves, values, i + second);
    const auto quarters = [&](int16_t start) HWY_ATTR {
      const auto of = [&](auto bits, auto half) HWY_ATTR {
        return hn::ShiftRight<5>(
            hn::Sub(hn::And(bits, hn::Set(halves, 0x7fff)), hn::Add(half, hn::Set(halves, start))));
      };
      return hn::Min(narrowed(of(low, half_of_scale(number)), of(high, half_of_scale(number + second / mx_block))),
                     hn::Set(bytes, 15));
    };
    const auto at = quarters(0), past = quarters(1);
    const auto steps = hn::Add(hn::TableLookupBytesOr0(steps_at, at), hn::TableLookupBytesOr0(steps_past, past));
    const auto magnitude = hn::Sub(steps, hn::VecFromMask(bytes, hn::Gt(past, hn::Set(bytes, -5))));
    auto codes = hn::Or(magnitude, hn::IfThenElseZero(hn::IsNegative(narrowed(low, high)), hn::Set(bytes, 8)));
#if HWY_TARGET == HWY_AVX2
    codes = hn::BitCast(bytes, hn::Per4LaneBlockShuffle<3, 1, 2, 0>(hn::BitCast(Lanes<uint64_t>(), codes)));
#elif HWY_TARGET == HWY_AVX3_DL
    const Lanes<uint64_t> eights;
    static constexpr std::array<uint64_t, 8> order{0, 2, 4, 6, 1, 3, 5, 7};
    codes = hn::BitCast(bytes, hn::TableLookupLanes(hn::BitCast(eights, codes), hn::SetTableIndices(eights, order.data())));
#endif
    const auto pairs = hn::SatWidenMulPairwiseAdd(halves, hn::BitCast(Lanes<uint8_t>(), codes),
                                                  hn::BitCast(bytes, hn::Set(halves, 16 << 8 | 1)));
    store_first<step / 2>(hn::DemoteTo(hn::Rebind<uint8_t, decltype(halves)>(), pairs), out, i / 2);
  });
}

template <class From> BlockPasses block_passes_from([[maybe_unused]] Element to) {
  BlockPasses passes{measure_blocks<From>, derive_scales, nullptr};
#if DLF_NATIVE_FLOAT16
  const Format format = format_of(to.type);
  if (std::is_same_v<From, hwy::bfloat16_t> && to == element_of(Type::float4_e2m1fn))
    passes.divide = divide_bfloat16_to_float4;
  else if (has_sign_and_fits_a_byte(format) && (to.bits == 4 || (to.bits == 8 && format.bits != 4)))
    passes.divide = divide_blocks<From, SaturatingEncoder>;
  else if (to == element_of(Type::int8) || to == element_of(Type::int4))
    passes.divide = divide_blocks<From, ByteEncoder<int8_t>>;
#endif
  return passes;
}

} // namespace

BlockPasses make_block_passes(const Conversion &conversion) {
  const Type from = conversion.from.type;
  return from == Type::bfloat16  ? block_passes_from<hwy::bfloat16_t>(conversion.to)
         : from == Type::float16 ? block_passes_from<hwy::float16_t>(conversion.to)
                                 : block_passes_from<float>(conversion.to);
}

} // namespace dlf::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
