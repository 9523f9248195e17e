// Highway compiles this file once for each target.
#define DLF_WITH_AVX512
#include "backends/host/video_rows.hpp"
#include "backends/host/highway.hpp"
#include "backends/host/pass_chain.hpp"

#include <algorithm>
#include <cstring>
#include <limits>
#include <type_traits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/host/video_rows.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace dlf::host::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

#include "backends/host/integer_passes-inl.hpp"

#include "backends/host/float_passes-inl.hpp"

#include "backends/host/encoders-inl.hpp"

using FloatVector = hn::Vec<Floats>;
constexpr Floats floats;
constexpr Lanes<int32_t> integers;
static_assert(video_step % float_lanes == 0);

// a * b + c with one rounding, for a whole vector.
HWY_INLINE FloatVector multiply_add(FloatVector a, FloatVector b, FloatVector c) {
#if HWY_NATIVE_FMA
  return fused(a, b, c);
#else
  const FusedLanes half;
  return hn::Combine(floats, fused(hn::UpperHalf(half, a), hn::UpperHalf(half, b), hn::UpperHalf(half, c)),
                     fused(hn::LowerHalf(a), hn::LowerHalf(b), hn::LowerHalf(c)));
#endif
}

// Exact for chroma, and so the same whether or not it is fused.
HWY_INLINE FloatVector blend(FloatVector from, FloatVector to, FloatVector weight) {
  return hn::MulAdd(hn::Sub(to, from), weight, from);
}

HWY_INLINE FloatVector clamped(FloatVector value, float highest) {
  return hn::IfThenElseZero(hn::Gt(value, hn::Zero(floats)), hn::Min(value, hn::Set(floats, highest)));
}

// For values that an int32 holds. Only x86 gains from knowing that.
HWY_INLINE auto nearest_integer(FloatVector value) {
#if HWY_ARCH_X86
  return hn::NearestIntInRange(integers, value);
#else
  return hn::NearestInt(value);
#endif
}

// ---- To RGB ----

template <class Value> HWY_INLINE uint32_t value_at(SampleRun run, int64_t i) {
  Value value = 0;
  std::memcpy(&value, run.first + i * run.stride, sizeof value);
  return value;
}

// Reads whole strides as Words, and returns how many. The last sample's stride may reach beyond the tensor.
template <class Word>
HWY_INLINE int64_t read_words(float *out, SampleRun run, int64_t count, int first_bit, uint32_t mask, float zero) {
  const int64_t whole = run.bytes == sizeof(Word) ? count : count - 1;
  if (whole < float_lanes)
    return 0;
  const auto read = [&](auto field_of) HWY_ATTR {
    const auto step = [&](int64_t i) HWY_ATTR {
      const auto words = cast<int32_t>(load(Lanes<Word, float>(), run.first, i));
      hn::StoreU(hn::Sub(hn::ConvertTo(floats, field_of(words)), hn::Set(floats, zero)), floats, out + i);
    };
    HWY_UNROLL(4)
    for (int64_t i = 0; i < whole - float_lanes; i += float_lanes)
      step(i);
    step(whole - float_lanes);
  };
  const auto kept = hn::Set(integers, static_cast<int32_t>(mask));
  if (sizeof(Word) == 1)
    read([](auto words) HWY_ATTR { return words; });
  else if (first_bit == 0)
    read([&](auto words) HWY_ATTR { return hn::And(words, kept); });
  else
    read([&](auto words) HWY_ATTR { return hn::And(hn::ShiftRightSame(words, first_bit), kept); });
  return whole;
}

HWY_FLATTEN void read_samples(float *out, SampleRun run, int64_t count, int first_bit, uint32_t mask, float zero) {
  int64_t i = run.stride == 1   ? read_words<uint8_t>(out, run, count, first_bit, mask, zero)
              : run.stride == 2 ? read_words<uint16_t>(out, run, count, first_bit, mask, zero)
              : run.stride == 4 ? read_words<uint32_t>(out, run, count, first_bit, mask, zero)
                                : 0;
  for (; i < count; i++) {
    const uint32_t value = run.bytes == 1   ? value_at<uint8_t>(run, i)
                           : run.bytes == 2 ? value_at<uint16_t>(run, i)
                                            : value_at<uint32_t>(run, i);
    out[i] = static_cast<float>(value >> first_bit & mask) - zero;
  }
}

// For a factor of 2 or 4. Each of the pixels that share a sample has its own place between two samples.
void upsample(float *out, const float *in, int64_t samples, Subsampling across) {
  const auto pixel = [&](int number) HWY_ATTR {
    const auto [first, weight] = across.samples_around(number);
    return [from = in + first, weights = hn::Set(floats, weight)](int64_t i)
               HWY_ATTR { return blend(hn::LoadU(floats, from + i), hn::LoadU(floats, from + i + 1), weights); };
  };
  const auto first = pixel(0), second = pixel(1);
  if (across.factor() == 4) {
    const auto third = pixel(2), fourth = pixel(3);
    for (int64_t i = 0; i < samples; i += float_lanes)
      hn::StoreInterleaved4(first(i), second(i), third(i), fourth(i), floats, out + 4 * i);
  } else if (across.nearest) {
    for (int64_t i = 0; i < samples; i += float_lanes)
      hn::StoreInterleaved2(hn::LoadU(floats, in + i), hn::LoadU(floats, in + i), floats, out + 2 * i);
  } else {
    for (int64_t i = 0; i < samples; i += float_lanes)
      hn::StoreInterleaved2(first(i), second(i), floats, out + 2 * i);
  }
}

using Channels = std::array<FloatVector, 3>;

// Calls `use` with a function that gives the colours of the pixels from i on, not yet clamped.
template <class Use> HWY_INLINE void with_colors(const YuvRow &given, const Video &rule, Use use) {
  const YuvRow row = given; // a copy, which the stores cannot alias
  const auto gain = hn::Set(floats, rule.matrix[0].first), weight = hn::Set(floats, row.weight);
  const auto red_cr = hn::Set(floats, rule.matrix[0].third), blue_cb = hn::Set(floats, rule.matrix[2].second);
  const auto green_cb = hn::Set(floats, rule.matrix[1].second), green_cr = hn::Set(floats, rule.matrix[1].third);
  const auto black = hn::Set(integers, static_cast<int32_t>(rule.black));
  const auto with = [&](auto luma_at, auto chroma_at) HWY_ATTR {
    use([=](int64_t i) HWY_ATTR {
      const auto light = luma_at(i), cb = chroma_at(row.blue, i), cr = chroma_at(row.red, i);
      return Channels{multiply_add(light, gain, hn::Mul(cr, red_cr)),
                      multiply_add(light, gain, multiply_add(cb, green_cb, hn::Mul(cr, green_cr))),
                      multiply_add(light, gain, hn::Mul(cb, blue_cb))};
    });
  };
  const auto with_luma = [&](auto luma_at) HWY_ATTR {
    if (row.weight == 0)
      return with(luma_at, [](const auto &rows, int64_t i) HWY_ATTR { return hn::LoadU(floats, rows[0] + i); });
    with(luma_at, [=](const auto &rows, int64_t i) HWY_ATTR {
      return blend(hn::LoadU(floats, rows[0] + i), hn::LoadU(floats, rows[1] + i), weight);
    });
  };
  if (row.luma)
    return with_luma([=](int64_t i) HWY_ATTR { return hn::LoadU(floats, row.luma + i); });
  with_luma([=](int64_t i) HWY_ATTR {
    return hn::ConvertTo(floats, hn::Sub(cast<int32_t>(load(Lanes<uint8_t, float>(), row.luma_bytes, i)), black));
  });
}

template <class Encoder>
HWY_FLATTEN void to_rgb_planes(const PlanarRow &given, const YuvRow &row, int64_t count, const Video &rule) {
  constexpr Lanes<typename Encoder::Result, float> results;
  constexpr size_t bytes = sizeof(typename Encoder::Result);
  with_colors(row, rule, [out = given, count, results](auto colors_at) HWY_ATTR {
    const Encoder encoder({});
    const auto put = [&](const std::array<std::byte *, 3> &to, int64_t at, int64_t i) HWY_ATTR {
      const Channels colors = colors_at(i);
      HWY_UNROLL(3)
      for (size_t channel = 0; channel < colors.size(); channel++) {
        const auto value = multiply_add(hn::Clamp(colors[channel], hn::Zero(floats), hn::Set(floats, Video::white)),
                                        hn::Set(floats, out.scales[channel]), hn::Set(floats, out.biases[channel]));
        store(hn::ResizeBitCast(results, encoder([=](int) HWY_ATTR { return value; })), to[channel], at);
      }
    };
    int64_t i = 0;
    for (; i + float_lanes <= count; i += float_lanes)
      put(out.channels, i, i);
    if (i == count)
      return;
    std::array<std::array<std::byte, float_lanes * bytes>, 3> last;
    put({last[0].data(), last[1].data(), last[2].data()}, 0, i);
    for (size_t channel = 0; channel < last.size(); channel++)
      std::memcpy(out.channels[channel] + i * bytes, last[channel].data(), (count - i) * bytes);
  });
}

PlanarKernel planar_kernel(Type type) {
#if DLF_NATIVE_FLOAT16
  if (type == Type::float16 || type == Type::bfloat16)
    return type == Type::float16 ? to_rgb_planes<Float16Encoder> : to_rgb_planes<Bfloat16Encoder>;
#endif
  return type == Type::float32 ? to_rgb_planes<Float32Encoder> : nullptr;
}

// Each 16 bytes of the result hold four values of each argument. Packing saturates, and so clamps.
HWY_INLINE auto packed_bytes(FloatVector a, FloatVector b, FloatVector c, FloatVector d) {
  const auto first = to_halfway(nearest_integer(a), nearest_integer(b));
  const auto second = to_halfway(nearest_integer(c), nearest_integer(d));
  if constexpr (packs_by_blocks)
    return hn::ReorderDemote2To(Lanes<uint8_t>(), first, second);
  else
    return hn::OrderedDemote2To(Lanes<uint8_t>(), first, second);
}

using Block = std::array<uint8_t, 16>;

// Stores each block of a vector `stride` bytes after the one before. With `Halves`, only its first 8 bytes.
template <bool Halves = false, int Number = 0, class V>
HWY_INLINE void store_blocks(V vector, std::byte *out, int64_t stride) {
  if constexpr (Halves)
    store(hn::LowerHalf(hn::ExtractBlock<Number>(vector)), out, Number * stride);
  else
    store(hn::ExtractBlock<Number>(vector), out, Number * stride);
  if constexpr (4 * (Number + 1) < float_lanes)
    store_blocks<Halves, Number + 1>(vector, out, stride);
}

// Interleaves the pixels of two `packed_bytes`: of their even and odd red and green, and of their even and odd blue.
template <class V> HWY_INLINE void store_pairs(V red_green, V blue, std::byte *out) {
  const Lanes<uint8_t> bytes;
#if HWY_TARGET == HWY_AVX3_DL
  static constexpr auto order = [] {
    std::array<uint8_t, 128> picks{};
    for (int pixel = 0; pixel < 32; pixel++)
      for (int channel = 0; channel < 3; channel++)
        picks[3 * pixel + channel] = pixel / 8 * 16 + pixel % 2 * 4 + pixel / 2 % 4 + std::array{0, 8, 64}[channel];
    return picks;
  }();
  store(hn::TwoTablesLookupLanes(red_green, blue, hn::SetTableIndices(bytes, order.data())), out, 0);
  store(hn::LowerHalf(hn::TwoTablesLookupLanes(red_green, blue, hn::SetTableIndices(bytes, &order[64]))), out, 64);
#else
  // A block has eight pixels. 128 picks zero.
  alignas(16) static constexpr std::array<Block, 4> picks{{
      {0, 8, 128, 4, 12, 128, 1, 9, 128, 5, 13, 128, 2, 10, 128, 6},
      {128, 128, 0, 128, 128, 4, 128, 128, 1, 128, 128, 5, 128, 128, 2, 128},
      {14, 128, 3, 11, 128, 7, 15, 128},
      {128, 6, 128, 128, 3, 128, 128, 7},
  }};
  const auto pick = [&](size_t first) HWY_ATTR {
    return hn::Or(hn::TableLookupBytesOr0(red_green, hn::LoadDup128(bytes, picks[first].data())),
                  hn::TableLookupBytesOr0(blue, hn::LoadDup128(bytes, picks[first + 1].data())));
  };
  store_blocks(pick(0), out, 24);
  store_blocks<true>(pick(2), out + 16, 24);
#endif
}

// Each lane has an even pixel and an odd one, which share the work on their chroma.
HWY_INLINE void pairs_to_rgb_bytes(std::byte *out, const YuvRow &given, int64_t count, const Video &rule) {
  const YuvRow row = given; // a copy, which the stores cannot alias
  const auto gain = hn::Set(floats, rule.matrix[0].first);
  const auto red_cr = hn::Set(floats, rule.matrix[0].third), blue_cb = hn::Set(floats, rule.matrix[2].second);
  const auto green_cb = hn::Set(floats, rule.matrix[1].second), green_cr = hn::Set(floats, rule.matrix[1].third);
  const Lanes<int16_t> halves;
  const auto black = hn::Set(halves, static_cast<int16_t>(rule.black));
  for (int64_t next = 0; next < count; next += 2 * float_lanes) {
    const int64_t i = std::min(next, count - 2 * float_lanes);
    const auto lights = hn::Sub(hn::PromoteTo(halves, load(Lanes<uint8_t, int16_t>(), row.luma_bytes, i)), black);
    const auto even = hn::ConvertTo(floats, hn::PromoteEvenTo(integers, lights));
    const auto odd = hn::ConvertTo(floats, hn::PromoteOddTo(integers, lights));
    const auto cb = hn::LoadU(floats, row.blue[0] + i / 2), cr = hn::LoadU(floats, row.red[0] + i / 2);
    const auto red = hn::Mul(cr, red_cr), green = multiply_add(cb, green_cb, hn::Mul(cr, green_cr)),
               blue = hn::Mul(cb, blue_cb);
    const auto red_green = packed_bytes(multiply_add(even, gain, red), multiply_add(odd, gain, red),
                                        multiply_add(even, gain, green), multiply_add(odd, gain, green));
    const auto even_blue = multiply_add(even, gain, blue), odd_blue = multiply_add(odd, gain, blue);
    store_pairs(red_green, packed_bytes(even_blue, odd_blue, even_blue, odd_blue), out + 3 * i);
  }
}

HWY_FLATTEN void to_rgb_bytes(std::byte *out, int channels, const YuvRow &row, int64_t count, const Video &rule) {
  if (row.in_pairs)
    return pairs_to_rgb_bytes(out, row, count, rule);
  alignas(16) static constexpr Block rgb{0, 4, 8, 1, 5, 9, 2, 6, 10, 3, 7, 11};
  alignas(16) static constexpr Block rgba{0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
  const auto order = hn::LoadDup128(Lanes<uint8_t>(), (channels == 3 ? rgb : rgba).data());
  with_colors(row, rule, [=](auto colors_at) HWY_ATTR {
    // Four pixels of three channels are stored as 16 bytes, of which the next store replaces the last 4.
    const auto put = [=](std::byte *to, int64_t i) HWY_ATTR {
      const auto [red, green, blue] = colors_at(i);
      const auto pixels = hn::TableLookupBytes(packed_bytes(red, green, blue, hn::Set(floats, Video::white)), order);
      store_blocks(pixels, to, int64_t{4} * channels);
    };
    int64_t i = 0;
    HWY_UNROLL(2)
    for (; i + float_lanes + 2 <= count; i += float_lanes)
      put(out + i * channels, i);
    std::array<std::byte, 4 * float_lanes * 2> last;
    for (int64_t k = 0; i + k < count; k += float_lanes)
      put(last.data() + k * channels, i + k);
    std::memcpy(out + i * channels, last.data(), (count - i) * channels);
  });
}

// ---- From RGB ----

void clamp(float *values, int64_t count) {
  for (int64_t i = 0; i < count; i += float_lanes)
    hn::StoreU(clamped(hn::LoadU(floats, values + i), Video::white), floats, values + i);
}

// The weights are powers of two, so each product is exact, and fusing changes nothing.
template <int Count> void filter_with(float *out, const float *const *given, int64_t count, Subsampling::Taps taps) {
  std::array<const float *, Count> rows;
  std::copy_n(given, Count, rows.begin());
  const auto inner = hn::Set(floats, taps.inner), outer = hn::Set(floats, taps.outer);
  for (int64_t i = 0; i < count; i += float_lanes) {
    auto sum = hn::Mul(hn::LoadU(floats, rows[0] + i), outer);
    for (int tap = 1; tap < Count; tap++)
      sum = hn::MulAdd(hn::LoadU(floats, rows[tap] + i), tap == Count - 1 ? outer : inner, sum);
    hn::StoreU(sum, floats, out + i);
  }
}

void filter(float *out, const float *const *rows, int64_t count, Subsampling::Taps taps) {
  constexpr std::array by_count{filter_with<1>, filter_with<2>, filter_with<3>, filter_with<4>, filter_with<5>};
  by_count[taps.count - 1](out, rows, count, taps);
}

void halve(float *out, const float *in, int64_t count) {
  for (int64_t i = 0; i < count; i += float_lanes)
    hn::StoreU(hn::ConcatEven(floats, hn::LoadU(floats, in + 2 * i + float_lanes), hn::LoadU(floats, in + 2 * i)),
               floats, out + i);
}

void to_codes(uint32_t *out, const std::array<float *, 3> &rgb, int64_t count, const Video &rule, int component) {
  const auto [red, green, blue] = rgb;
  const auto [of_red, of_green, of_blue] = rule.matrix[component];
  const float zero = component == Video::luma ? rule.black : rule.grey, top = static_cast<float>(rule.top_code);
  const int first_bit = rule.fields[component].first_bit;
  for (int64_t i = 0; i < count; i += float_lanes) {
    auto value = multiply_add(hn::LoadU(floats, blue + i), hn::Set(floats, of_blue), hn::Set(floats, zero));
    value = multiply_add(hn::LoadU(floats, green + i), hn::Set(floats, of_green), value);
    value = multiply_add(hn::LoadU(floats, red + i), hn::Set(floats, of_red), value);
    const auto code = cast<uint32_t>(nearest_integer(clamped(value, top)));
    hn::StoreU(hn::ShiftLeftSame(code, first_bit), Lanes<uint32_t>(), out + i);
  }
}

template <class Value> HWY_INLINE void write_values(SampleRun run, const uint32_t *codes, int64_t count) {
  int64_t i = 0;
  if (run.stride == sizeof(Value))
    for (; i + float_lanes <= count; i += float_lanes)
      store(cast<Value>(hn::LoadU(Lanes<uint32_t>(), codes + i)), run.first, i);
  HWY_UNROLL(4)
  for (; i < count; i++) {
    const auto value = static_cast<Value>(codes[i]);
    std::memcpy(run.first + i * run.stride, &value, sizeof value);
  }
}

void write_samples(SampleRun run, const uint32_t *codes, int64_t count) {
  run.bytes == 1   ? write_values<uint8_t>(run, codes, count)
  : run.bytes == 2 ? write_values<uint16_t>(run, codes, count)
                   : write_values<uint32_t>(run, codes, count);
}

} // namespace

extern const VideoKernels video_kernels;
const VideoKernels video_kernels{float_lanes, read_samples, upsample, planar_kernel, to_rgb_bytes,
                                 clamp,       filter,       halve,    to_codes,      write_samples};

} // namespace dlf::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
