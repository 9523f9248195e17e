// The most common conversions as a single pass, which can use non-temporal stores, so that computing overlaps writing.
// Included once for each target, inside its namespace, by conversions.cpp.

template <class V> HWY_INLINE auto to_float32(V value) {
  if constexpr (std::is_same_v<hn::TFromV<V>, float>)
    return value;
  else if constexpr (std::is_same_v<hn::TFromV<V>, uint8_t>)
    return hn::ConvertTo(Lanes<float>(), cast<int32_t>(value));
  else
    return hn::PromoteTo(Lanes<float>(), value);
}

template <class To, class V> HWY_INLINE auto from_float32(V value) {
  if constexpr (std::is_same_v<To, float>)
    return value;
  else if constexpr (std::is_same_v<To, hwy::bfloat16_t>)
    return to_bfloat16(value);
  else
    return hn::DemoteTo(Lanes<To, float>(), value);
}

// `convert` gives the bytes of the vector at an index. With `non_temporal`, whole cache lines get such stores.
template <class To, class Convert>
HWY_INLINE void write_run(std::byte *out, int64_t count, const PassArguments &arguments, Convert convert) {
  constexpr int64_t lanes = hn::MaxLanes(Lanes<float>()), line = cache_line / sizeof(To);
  const auto write = [&](int64_t first, int64_t end) HWY_ATTR {
    for (int64_t i = first; i < end; i += lanes)
      store(convert(std::min(i, count - lanes)), out, std::min(i, count - lanes) * sizeof(To));
  };
  const int64_t to_line = bytes_to_line(out);
  const bool non_temporal = arguments.non_temporal && to_line % sizeof(To) == 0;
  int64_t done = non_temporal ? to_line / sizeof(To) : 0;
  if (non_temporal && (count - done) % line != 0)
    __builtin_prefetch(out + (count - 1) * sizeof(To), 1);
  write(0, done);
  const int64_t stride = line * arguments.prefetch_bits / 8;
  for (uintptr_t prefetch = arguments.prefetch_address; done + line <= count; done += line, prefetch += stride) {
    __builtin_prefetch(reinterpret_cast<const void *>(prefetch), 0, 2);
    if (stride > cache_line)
      __builtin_prefetch(reinterpret_cast<const void *>(prefetch + cache_line), 0, 2);
    for (int64_t i = 0; i < line; i += lanes) {
      const auto bytes = convert(done + i);
      std::byte *const to = out + (done + i) * sizeof(To);
      if (non_temporal)
        hn::Stream(bytes, hn::DFromV<decltype(bytes)>(), reinterpret_cast<uint8_t *>(to));
      else
        store(bytes, to, 0);
    }
  }
  write(done, count);
}

template <class From, class To>
void convert_in_one_pass(std::byte *out, const std::byte *in, int64_t count, const PassArguments &arguments) {
  const Lanes<float> d;
  static_assert(hn::MaxLanes(d) <= min_single_pass_run);
  const auto convert = [=](int64_t i, auto scale, auto bias) HWY_ATTR {
    const auto result = from_float32<To>(fused(to_float32(load(Lanes<From, float>(), in, i)), scale, bias));
    return hn::BitCast(hn::Repartition<uint8_t, Lanes<To, float>>(), result);
  };
  const Factor scale = arguments.scale, bias = arguments.bias;
  // Data in the cache is limited by instructions and not by memory, so this loop has no prefetches and no factors.
  if (!arguments.scaled() && !arguments.non_temporal && arguments.prefetch_bits == 0) {
    const auto at = [=](int64_t i) HWY_ATTR { return from_float32<To>(to_float32(load(Lanes<From, float>(), in, i))); };
    constexpr int64_t lanes = hn::MaxLanes(d);
    int64_t i = 0;
    if constexpr (sizeof(To) == 2) {
      HWY_UNROLL(2)
      for (; i + 2 * lanes <= count; i += 2 * lanes)
        store(hn::Combine(hn::Twice<hn::DFromV<decltype(at(i))>>(), at(i + lanes), at(i)), out, i);
    }
    HWY_UNROLL(4)
    for (; i < count - lanes; i += lanes)
      store(at(i), out, i);
    return store(at(count - lanes), out, count - lanes);
  }
  const auto one_scale = hn::Set(d, first_of(scale)), one_bias = hn::Set(d, first_of(bias));
  if (!scale.varies && !bias.varies)
    return write_run<To>(out, count, arguments, [=](int64_t i) HWY_ATTR { return convert(i, one_scale, one_bias); });
  write_run<To>(out, count, arguments, [=](int64_t i) HWY_ATTR {
    return convert(i, scale.varies ? load(d, scale.values, i) : one_scale,
                   bias.varies ? load(d, bias.values, i) : one_bias);
  });
}

// NULL for the other pairs, and where the processor lacks float16 or a fused multiply-add.
template <bool Native = has_float16> Pass single_pass(Type from, Type to) {
  const auto by_float = [](Type type, auto pick) -> Pass {
    return type == Type::float32    ? pick(float{})
           : type == Type::float16  ? pick(hwy::float16_t{})
           : type == Type::bfloat16 ? pick(hwy::bfloat16_t{})
                                    : nullptr;
  };
  if constexpr (Native) {
    const auto from_type = [&]<class From>(From) {
      return by_float(to, []<class To>(To) -> Pass { return convert_in_one_pass<From, To>; });
    };
    return from == Type::uint8 ? from_type(uint8_t{}) : by_float(from, from_type);
  }
  return nullptr;
}
