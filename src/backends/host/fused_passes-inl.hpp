// The most common conversions as a single pass, which can use non-temporal stores, so that computing overlaps writing.
// Included once for each target, inside its namespace, by conversions.cpp.

// Calls `step(i, put)` to convert the `Step` elements from i on. That gives `put` each vector of its result, and the
// number of the vector's first element. `count` is at least `Step`. With `non_temporal`, whole cache lines get such
// stores.
template <class To, int64_t Step, class Convert>
HWY_INLINE void write_run(std::byte *out, int64_t count, const PassArguments &arguments, Convert step) {
  constexpr int64_t line = cache_line / sizeof(To);
  static_assert(line % Step == 0);
  const auto put = [out](auto vector, int64_t i) HWY_ATTR { store(vector, out + i * sizeof(To), 0); };
  // The ends of the run. They must not overlap a line that gets non-temporal stores, which is several times slower.
  const auto write = [&](int64_t first, int64_t end) HWY_ATTR {
    for (int64_t i = first; i < end; i += Step) {
      const int64_t start = std::min(i, count - Step);
      std::array<std::byte, Step * sizeof(To)> aside;
      std::byte *const result = arguments.non_temporal ? aside.data() : out + start * sizeof(To);
      step(start, [=](auto vector, int64_t at) HWY_ATTR { store(vector, result + (at - start) * sizeof(To), 0); });
      if (arguments.non_temporal)
        std::memcpy(out + i * sizeof(To), result + (i - start) * sizeof(To), std::min(Step, end - i) * sizeof(To));
    }
  };
  // A store that straddles two lines takes twice as long, so those of a long run are aligned too.
  const int64_t to_line = bytes_to_line(out);
  const bool aligns = to_line % sizeof(To) == 0 && (arguments.non_temporal || count >= 16 * line);
  int64_t done = aligns ? to_line / sizeof(To) : 0;
  write(0, done);
  if (const int64_t stride = line * arguments.prefetch_bits / 8; arguments.non_temporal || stride != 0) {
    const bool non_temporal = arguments.non_temporal && aligns;
    if (non_temporal && (count - done) % line != 0)
      __builtin_prefetch(out + (count - 1) * sizeof(To), 1);
    const auto put_as_asked = [=](auto vector, int64_t i) HWY_ATTR {
      const hn::Repartition<uint8_t, hn::DFromV<decltype(vector)>> bytes;
      if (non_temporal)
        hn::Stream(hn::BitCast(bytes, vector), bytes, reinterpret_cast<uint8_t *>(out + i * sizeof(To)));
      else
        put(vector, i);
    };
    for (uintptr_t prefetch = arguments.prefetch_address; done + line <= count; done += line, prefetch += stride) {
      for (int64_t offset = 0; offset < stride; offset += cache_line)
        __builtin_prefetch(reinterpret_cast<const void *>(prefetch + offset), 0, 2);
      for (int64_t i = 0; i < line; i += Step)
        step(done + i, put_as_asked);
    }
  } else {
    HWY_UNROLL(2)
    for (; done + line <= count; done += line)
      for (int64_t i = 0; i < line; i += Step)
        step(done + i, put);
  }
  write(done, count);
}

// ---- Through float32, with factors ----

template <class From, class Encoder>
HWY_FLATTEN void convert_fused(std::byte *out, const std::byte *in, int64_t count, const PassArguments &arguments) {
  using To = Encoder::Result;
  const Floats d;
  const Encoder encoder(arguments.rule);
  const auto write = [&](auto value_at) HWY_ATTR {
    constexpr int64_t step = hn::MaxLanes(Lanes<To>());
    if constexpr (step > min_fused_run)
      if (count < step) {
        // The two halves of one vector overlap.
        const auto both =
            encoder([=](int k) HWY_ATTR { return value_at(k * float_lanes + (k < 2 ? 0 : count - step)); });
        store(hn::LowerHalf(both), out, 0);
        return store(hn::UpperHalf(hn::Half<Lanes<To>>(), both), out, count - step / 2);
      }
    write_run<To, step>(out, count, arguments, [=](int64_t i, auto put) HWY_ATTR {
      put(encoder([=](int k) HWY_ATTR { return value_at(i + k * float_lanes); }), i);
    });
  };
  const auto source = [in](int64_t i) HWY_ATTR { return load_as_float32<From>(in, i); };
  if (!arguments.scaled())
    return write(source);
  const Factor scale = arguments.scale, bias = arguments.bias;
  const auto one_scale = hn::Set(d, first_of(scale)), one_bias = hn::Set(d, first_of(bias));
  if (!scale.varies && !bias.varies)
    return write([=](int64_t i) HWY_ATTR { return fused(source(i), one_scale, one_bias); });
  write([=](int64_t i) HWY_ATTR {
    return fused(source(i), scale.varies ? load(d, scale.values, i) : one_scale,
                 bias.varies ? load(d, bias.values, i) : one_bias);
  });
}

template <class From> Pass fused_pass_from(const Conversion &conversion) {
  const Type to = conversion.to.type;
  if (const Format format = format_of(to); has_sign_and_fits_a_byte(format))
    return convert_fused<From, SmallFloatEncoder<int8_t>>;
  if (to == Type::int8 || to == Type::uint8)
    return to == Type::int8 ? convert_fused<From, ByteEncoder<int8_t>> : convert_fused<From, ByteEncoder<uint8_t>>;
  if (conversion.saturate)
    return nullptr;
  return to == Type::float32    ? convert_fused<From, Float32Encoder>
         : to == Type::float16  ? convert_fused<From, Float16Encoder>
         : to == Type::bfloat16 ? convert_fused<From, Bfloat16Encoder>
                                : nullptr;
}

// NULL for the other pairs, and where the processor lacks float16 or a fused multiply-add.
inline Pass fused_pass([[maybe_unused]] const Conversion &conversion, [[maybe_unused]] bool scaled) {
#if DLF_NATIVE_FLOAT16
  switch (conversion.from.type) {
  case Type::float32:
    return fused_pass_from<float>(conversion);
  case Type::float16:
    return fused_pass_from<hwy::float16_t>(conversion);
  case Type::bfloat16:
    return fused_pass_from<hwy::bfloat16_t>(conversion);
  case Type::uint8: // between integers, a value wraps
    return scaled || !is_integer(format_of(conversion.to.type)) ? fused_pass_from<uint8_t>(conversion) : nullptr;
  case Type::float64: // on the way to a narrower type than float32, it would round twice
    return conversion.to.type == Type::float32 && !conversion.saturate ? convert_fused<double, Float32Encoder>
                                                                       : nullptr;
  default:
    break;
  }
#endif
  return nullptr;
}

// ---- By table, from a byte or less to float16 or bfloat16 ----
//
// A byte shuffle looks up 16 codes. Four such ranges cover a type of 6 bits. In a float8 they cover the lowest and the
// highest codes of each sign, where the subnormals, infinities and NaNs are. Its other codes are normal, and need only
// a shift and a new exponent bias.

// The first code of each range.
constexpr int range_start(int bits, int range) { return bits == 8 ? std::array{0, 112, 128, 240}[range] : 16 * range; }

// What a float8's codes become if they are normal. `codes` are extended by their sign.
template <class V> HWY_INLINE V as_if_normal(V codes, int shift, int rebias) {
  const hn::DFromV<V> d;
  const auto sign_and_magnitude = hn::Set(d, static_cast<int16_t>(0x8000 | 0x7f << shift));
  return hn::Add(hn::And(hn::ShiftLeftSame(codes, shift), sign_and_magnitude),
                 hn::Set(d, static_cast<int16_t>(rebias)));
}

// `general` converts the table's codes, so the table gives the very same bits.
inline void fill_table(CodeTable &table, const PassChain &general) {
  const Format &from = general.rule.from, &to = general.rule.to;
  std::array<int8_t, CodeTable::size> codes;
  std::array<int16_t, CodeTable::size> results;
  for (int i = 0; i < CodeTable::size; i++)
    codes[i] = static_cast<int8_t>(range_start(from.bits, i / 16) + i % 16);
  Prefetcher no_prefetch;
  general(reinterpret_cast<std::byte *>(results.data()), reinterpret_cast<const std::byte *>(codes.data()),
          CodeTable::size, {general.rule}, no_prefetch);

  table.shift = to.mantissa_bits - from.mantissa_bits;
  table.rebias = (to.bias - from.bias) * (1 << to.mantissa_bits);
  const Lanes<int16_t> d;
  const Lanes<uint8_t, int16_t> bytes;
  for (size_t i = 0; i < CodeTable::size; i += hn::Lanes(d)) {
    auto result = hn::LoadU(d, &results[i]);
    if (from.bits == 8) {
      const auto code = hn::PromoteTo(d, hn::LoadU(Lanes<int8_t, int16_t>(), &codes[i]));
      result = hn::Xor(result, as_if_normal(code, table.shift, table.rebias));
    }
    hn::StoreU(cast<uint8_t>(result), bytes, &table.low[i]);
    hn::StoreU(cast<uint8_t>(hn::ShiftRight<8>(result)), bytes, &table.high[i]);
  }
}

// `Bits` is 8, 6, or 4 for that many or fewer.
template <int Bits>
HWY_FLATTEN void look_up(std::byte *out, const std::byte *in, int64_t count, const PassArguments &arguments) {
  const hn::CappedTag<uint8_t, min_fused_run> d;
  const hn::Repartition<int16_t, decltype(d)> wide;
  constexpr int64_t lanes = hn::MaxLanes(d);
  const CodeTable table = *arguments.table;
  write_run<int16_t, lanes>(out, count, arguments, [=](int64_t i, auto put) HWY_ATTR {
    const auto code = hn::And(load(d, in, i), hn::Set(d, rules::ones(Bits)));
    auto low = hn::Zero(d), high = hn::Zero(d);
    HWY_UNROLL(4)
    for (int range = 0; range < (Bits == 4 ? 1 : 4); range++) {
      // The sum's top bit is set for a code outside the range, which makes the shuffle give zero.
      const auto sum = hn::SaturatedAdd(hn::Xor(code, hn::Set(d, range_start(Bits, range))), hn::Set(d, 0x70));
      const auto index = Bits == 4 ? code : hn::And(sum, hn::Set(d, HWY_ARCH_X86 ? 0xff : 0x8f));
      low = hn::Or(low, hn::TableLookupBytesOr0(hn::LoadDup128(d, &table.low[16 * range]), index));
      high = hn::Or(high, hn::TableLookupBytesOr0(hn::LoadDup128(d, &table.high[16 * range]), index));
    }
    const auto finish = [&](auto looked_up, int64_t at) HWY_ATTR {
      auto result = hn::BitCast(wide, looked_up);
      if constexpr (Bits == 8) {
        const auto codes = hn::PromoteTo(wide, load(hn::Rebind<int8_t, decltype(wide)>(), in, at));
        result = hn::Xor(result, as_if_normal(codes, table.shift, table.rebias));
      }
      put(result, at);
    };
    finish(hn::InterleaveWholeLower(d, low, high), i);
    finish(hn::InterleaveWholeUpper(d, low, high), i + lanes / 2);
  });
}

// NULL for other types, and for SSE2, which has no byte shuffle.
inline Pass table_pass(const Format &from) {
  if (!DLF_NATIVE_FLOAT16 || !(has_sign_and_fits_a_byte(from) || (is_integer(from) && from.bits <= 4)))
    return nullptr;
  return from.bits == 8 ? look_up<8> : from.bits == 6 ? look_up<6> : look_up<4>;
}
