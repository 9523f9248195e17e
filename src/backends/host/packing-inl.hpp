// Packs and unpacks groups of 8 elements, one group in each 64-bit lane. Included once for each target, inside its
// namespace, by layouts.cpp.

using GroupLanes = hn::Repartition<uint64_t, Widest>;
constexpr int64_t vector_groups = hn::MaxLanes(GroupLanes());

// The lowest `count` bits of every second field.
HWY_INLINE auto in_even_fields(int count, int field) {
  const uint64_t each_pair = field == 32 ? 1 : ~uint64_t{0} / ((uint64_t{1} << 2 * field) - 1);
  return hn::Set(GroupLanes(), each_pair * ((uint64_t{1} << count) - 1));
}

// One step of unpacking. A lane is divided into fields of `Field` bits, and each pair of fields holds packed elements
// at its low end. This moves the upper half of those elements into the upper field. Steps of 32, 16 and 8 give each a
// byte.
template <int Field, class V> HWY_INLINE V spread(V groups, int bits) {
  const int half = bits * Field / 8;
  const V mask = in_even_fields(half, Field);
  return hn::Or(hn::And(groups, mask), hn::ShiftLeft<Field>(hn::And(hn::ShiftRightSame(groups, half), mask)));
}

// The inverse of `spread`.
template <int Field, class V> HWY_INLINE V squeeze(V groups, int bits) {
  const int half = bits * Field / 8;
  const V mask = in_even_fields(half, Field);
  return hn::Or(hn::And(groups, mask), hn::ShiftLeftSame(hn::And(hn::ShiftRight<Field>(groups), mask), half));
}

// The packed side is read and written in whole blocks, so the last groups go through a copy with room to spare.
template <class Step>
HWY_INLINE void each_group(std::byte *to, int64_t to_bytes, const std::byte *from, int64_t from_bytes, int64_t groups,
                           Step step) {
  const int64_t whole = std::max<int64_t>(groups - block_bytes / std::min(to_bytes, from_bytes), 0) & -vector_groups;
  for (int64_t i = 0; i < whole; i += vector_groups)
    step(to + i * to_bytes, from + i * from_bytes);
  std::array<std::byte, 8 * (block_bytes + vector_groups)> in{}, out;
  std::memcpy(in.data(), from + whole * from_bytes, (groups - whole) * from_bytes);
  for (int64_t i = 0; i < groups - whole; i += vector_groups)
    step(out.data() + i * to_bytes, in.data() + i * from_bytes);
  std::memcpy(to + whole * to_bytes, out.data(), (groups - whole) * to_bytes);
}

// The indexes of a block's bytes, with `offset` added from `first` on.
HWY_INLINE auto picks_with_jump(int first, int offset) {
  const Widest d;
  const auto index = hn::And(hn::Iota(d, 0), hn::Set(d, block_bytes - 1));
  const auto jumped = hn::And(hn::Add(index, hn::Set(d, static_cast<uint8_t>(offset))), hn::Set(d, block_bytes - 1));
  return hn::IfThenElse(hn::Lt(index, hn::Set(d, static_cast<uint8_t>(first))), index, jumped);
}

// The commonest size takes a third of the instructions: each byte widens to 16 bits, or 16 bits narrow to a byte.
using Pairs = hn::Repartition<uint16_t, Widest>;

inline void unpack(std::byte *to, const std::byte *from, int64_t groups, int bits) {
  if (bits == 4)
    return each_group(to, 8, from, 4, groups, [](std::byte *out, const std::byte *in) HWY_ATTR {
      const auto pairs = hn::PromoteTo(Pairs(), load(hn::Half<Widest>(), in));
      store(hn::BitCast(Widest(), hn::And(hn::Or(pairs, hn::ShiftLeft<4>(pairs)), hn::Set(Pairs(), 0x0f0f))), out);
    });
  const auto to_lanes = picks_with_jump(8, bits - 8);
  each_group(to, 8, from, bits, groups, [&](std::byte *out, const std::byte *in) HWY_ATTR {
    const auto bytes = hn::TableLookupBytes(load_blocks(Widest(), in, in + ptrdiff_t{2} * bits), to_lanes);
    store(hn::BitCast(Widest(), spread<8>(spread<16>(spread<32>(hn::BitCast(GroupLanes(), bytes), bits), bits), bits)),
          out);
  });
}

inline void pack(std::byte *to, const std::byte *from, int64_t groups, int bits) {
  if (bits == 4)
    return each_group(to, 4, from, 8, groups, [](std::byte *out, const std::byte *in) HWY_ATTR {
      const auto pairs = hn::BitCast(Pairs(), load(Widest(), in));
      store(hn::TruncateTo(hn::Half<Widest>(), hn::Or(pairs, hn::ShiftRight<4>(pairs))), out);
    });
  const auto from_lanes = picks_with_jump(bits, 8 - bits);
  each_group(to, bits, from, 8, groups, [&](std::byte *out, const std::byte *in) HWY_ATTR {
    const auto lanes =
        squeeze<32>(squeeze<16>(squeeze<8>(hn::BitCast(GroupLanes(), load(Widest(), in)), bits), bits), bits);
    store_blocks(hn::TableLookupBytes(hn::BitCast(Widest(), lanes), from_lanes), out, out + ptrdiff_t{2} * bits);
  });
}
