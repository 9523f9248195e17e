// The kernels that move bytes. Highway compiles this file once for each target.
#define DLF_WITH_AVX512
#include "backends/host/layouts.hpp"

#include "backends/host/highway.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <span>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/host/layouts.cpp"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace dlf::host::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using OneBlock = hn::Full128<uint8_t>;
// For most shuffles. Wider vectors would need longer runs on both sides, and memory is the limit already.
using Widest = hn::CappedTag<uint8_t, 2 * block_bytes>;
// A cache line, or as much of one as a vector holds.
using Line = hn::CappedTag<uint8_t, cache_line>;
constexpr int64_t widest_bytes = hn::MaxLanes(Widest());

template <class D> HWY_INLINE hn::Vec<D> load(D d, const std::byte *from) {
  return hn::LoadU(d, reinterpret_cast<const uint8_t *>(from));
}

template <class V> HWY_INLINE void store(V vector, std::byte *to) {
  hn::StoreU(vector, hn::DFromV<V>(), reinterpret_cast<uint8_t *>(to));
}

// Fills the halves of a vector from two addresses. A vector of one block ignores the second.
template <class D> HWY_INLINE hn::Vec<D> load_blocks(D d, const std::byte *first, const std::byte *second) {
  if constexpr (hn::MaxLanes(d) == block_bytes)
    return load(d, first);
  else
    return hn::Combine(d, load(hn::Half<D>(), second), load(hn::Half<D>(), first));
}

template <class V> HWY_INLINE void store_blocks(V vector, std::byte *first, std::byte *second) {
  if constexpr (hn::MaxLanes(hn::DFromV<V>()) == block_bytes) {
    store(vector, first);
  } else {
    store(hn::LowerHalf(vector), first);
    store(hn::UpperHalf(hn::Half<hn::DFromV<V>>(), vector), second);
  }
}

template <int64_t Bytes> HWY_INLINE void move(std::byte *to, const std::byte *from) {
  if constexpr (Bytes <= block_bytes) {
    std::memcpy(to, from, Bytes);
  } else {
    const hn::CappedTag<uint8_t, Bytes> d;
    for (size_t i = 0; i < Bytes; i += hn::Lanes(d))
      store(load(d, from + i), to + i);
  }
}

template <class Move> HWY_INLINE void each_cell(std::byte *to, const std::byte *from, const Cells &cells, Move move) {
  const Loop repeat = cells.repeat;
  const Offset *const first = cells.pattern.begin(), *const last = cells.pattern.end();
  if (last - first == 1) {
    HWY_UNROLL(4)
    for (int64_t i = 0; i < repeat.extent; i++)
      move(to + i * repeat.to, from + i * repeat.from);
    return;
  }
  for (int64_t i = 0; i < repeat.extent; i++)
    for (const Offset *cell = first; cell != last; cell++)
      move(to + i * repeat.to + cell->to, from + i * repeat.from + cell->from);
}

// Copies each cell of `Bytes` up to twice that with two moves of `Bytes`, which may overlap.
template <int64_t Bytes> void copy_short_cells(std::byte *to, const std::byte *from, const Cells &cells) {
  const int64_t rest = cells.bytes - Bytes;
  if (rest == 0)
    return each_cell(to, from, cells,
                     [](std::byte *cell, const std::byte *source) HWY_ATTR { move<Bytes>(cell, source); });
  each_cell(to, from, cells, [rest](std::byte *cell, const std::byte *source) HWY_ATTR {
    move<Bytes>(cell, source);
    move<Bytes>(cell + rest, source + rest);
  });
}

void copy_cells(std::byte *to, const std::byte *from, const Cells &cells) {
  constexpr std::array by_size{copy_short_cells<1>,  copy_short_cells<2>,  copy_short_cells<4>, copy_short_cells<8>,
                               copy_short_cells<16>, copy_short_cells<32>, copy_short_cells<64>};
  const size_t bytes = cells.bytes, size_class = std::bit_width(bytes) - 1;
  if (size_class < by_size.size())
    return by_size[size_class](to, from, cells);
  // Up to this length, calling memcpy and its choice of a method cost more than that method gains.
  constexpr size_t most_inlined_bytes = 1024;
  if (bytes <= most_inlined_bytes)
    return each_cell(to, from, cells, [bytes](std::byte *cell, const std::byte *source) HWY_ATTR {
      for (size_t done = 0; done + cache_line < bytes; done += cache_line)
        move<cache_line>(cell + done, source + done);
      move<cache_line>(cell + bytes - cache_line, source + bytes - cache_line);
    });
  each_cell(to, from, cells, [bytes](std::byte *cell, const std::byte *source) { std::memcpy(cell, source, bytes); });
}

void fill_rows(std::byte *to, const std::byte *from, const Fill &fill) {
  const Loop rows = fill.rows;
  const int64_t cell_bytes = fill.cell_bytes, last = fill.row_bytes - block_bytes;
  const auto repeated = [](auto cell, const std::byte *source) HWY_ATTR {
    std::memcpy(&cell, source, sizeof cell);
    return hn::BitCast(OneBlock(), hn::Set(hn::Full128<decltype(cell)>(), cell));
  };
  for (int64_t row = 0; row < rows.extent; row++) {
    const std::byte *cell = from + row * rows.from;
    const auto block = cell_bytes == 1   ? repeated(uint8_t{}, cell)
                       : cell_bytes == 2 ? repeated(uint16_t{}, cell)
                       : cell_bytes == 4 ? repeated(uint32_t{}, cell)
                       : cell_bytes == 8 ? repeated(uint64_t{}, cell)
                                         : load(OneBlock(), cell);
    HWY_UNROLL(4)
    for (int64_t i = 0; i < last; i += block_bytes)
      store(block, to + row * rows.to + i);
    store(block, to + row * rows.to + last);
  }
}

// Writes one block of the pattern in every repeat. A `Fixed` count of windows keeps them in registers; 0 takes any
// count.
template <int64_t Fixed>
void shuffle_block(std::byte *to, const std::byte *from, const Shuffle &shuffle, const Shuffle::Window *first,
                   int64_t count) {
  const Widest d;
  std::array<Shuffle::Window, Fixed> own;
  std::copy_n(first, Fixed, own.begin());
  const Shuffle::Window *const windows = Fixed ? own.data() : first;
  const auto pick = [&](Offset one, Offset other) HWY_ATTR {
    auto picked = hn::Zero(d);
    for (int64_t i = 0; i < (Fixed ? Fixed : count); i++) {
      const auto bytes = load_blocks(d, from + one.from + windows[i].from, from + other.from + windows[i].from);
      picked = hn::Or(picked, hn::TableLookupBytesOr0(bytes, hn::LoadDup128(d, windows[i].picks.data())));
    }
    store_blocks(picked, to + one.to, to + other.to);
  };
  constexpr int64_t together = widest_bytes / block_bytes;
  const Loop repeat = shuffle.repeat;
  Offset at{0, 0};
  for (int64_t left = repeat.extent; left >= together; left -= together) {
    pick(at, {at.to + repeat.to, at.from + repeat.from});
    at = {at.to + together * repeat.to, at.from + together * repeat.from};
  }
  pick(shuffle.last, repeat.extent % together ? at : shuffle.last);
}

// The same for a block of a cache line. It writes four repeats at a time, which share the loads of their picks.
template <int64_t Fixed>
void shuffle_line([[maybe_unused]] std::byte *to, [[maybe_unused]] const std::byte *from,
                  [[maybe_unused]] const Shuffle &shuffle, [[maybe_unused]] const Shuffle::Window *first,
                  [[maybe_unused]] int64_t count) {
#if HWY_TARGET == HWY_AVX3_DL
  const Line d;
  std::array<Shuffle::Window, Fixed> own;
  std::copy_n(first, Fixed, own.begin());
  const Shuffle::Window *const windows = Fixed ? own.data() : first;
  const auto pick = [&]<size_t Together>(const std::array<Offset, Together> &repeats) HWY_ATTR {
    std::array<hn::Vec<Line>, Together> picked;
    picked.fill(hn::Zero(d));
    HWY_UNROLL(4)
    for (int64_t i = 0; i < (Fixed ? Fixed : count); i++) {
      const auto picks = hn::LoadU(d, windows[i].picks.data());
      const auto is_picked = hn::Lt(picks, hn::Set(d, Shuffle::not_picked));
      const auto indices = hn::IndicesFromVec(d, hn::And(picks, hn::Set(d, cache_line - 1)));
      HWY_UNROLL(4)
      for (size_t k = 0; k < Together; k++)
        picked[k] = hn::IfThenElse(
            is_picked, hn::TableLookupLanes(load(d, from + repeats[k].from + windows[i].from), indices), picked[k]);
    }
    HWY_UNROLL(4)
    for (size_t k = 0; k < Together; k++)
      store(picked[k], to + repeats[k].to);
  };
  const Loop repeat = shuffle.repeat;
  const auto at = [=](int64_t i) { return Offset{i * repeat.to, i * repeat.from}; };
  int64_t done = 0;
  for (; done + 4 <= repeat.extent; done += 4)
    pick(std::array{at(done), at(done + 1), at(done + 2), at(done + 3)});
  for (; done < repeat.extent; done++)
    pick(std::array{at(done)});
  pick(std::array{shuffle.last});
#endif
}

void shuffle_blocks(std::byte *to, const std::byte *from, const Shuffle &shuffle) {
  constexpr std::array blocks{shuffle_block<0>, shuffle_block<1>, shuffle_block<2>, shuffle_block<3>, shuffle_block<4>};
  constexpr std::array lines{shuffle_line<0>, shuffle_line<1>, shuffle_line<2>, shuffle_line<3>, shuffle_line<4>};
  const auto &by_count = shuffle.width == block_bytes ? blocks : lines;
  const Shuffle::Window *windows = shuffle.windows.begin();
  for (const Shuffle::Block &block : shuffle.blocks) {
    by_count[block.windows < std::ssize(by_count) ? block.windows : 0](to + block.to, from, shuffle, windows,
                                                                       block.windows);
    windows += block.windows;
  }
}

HWY_INLINE void store_line_non_temporal(std::byte *to, const std::byte *from) {
  const Line d;
  for (size_t i = 0; i < cache_line; i += hn::Lanes(d))
    hn::Stream(load(d, from + i), d, reinterpret_cast<uint8_t *>(to + i));
}

// A run's first and last cache line may be partial, and those take ordinary stores. One that misses the cache holds up
// all stores behind it, so these lines are prefetched this many runs early. A longer distance gains nothing on an EPYC
// 7003, which drops the prefetches that find its queue full.
constexpr int64_t prefetch_distance = 5;

HWY_INLINE void prefetch_partial_lines(const std::byte *start, int64_t bytes) {
  if (bytes_to_line(start) > 0)
    __builtin_prefetch(start, 1);
  if (bytes_to_line(start + bytes) > 0)
    __builtin_prefetch(start + bytes, 1);
}

// Only whole cache lines get non-temporal stores, since memory would have to read a partial one to merge it. A line
// that spans two cells is first put together in `seam`.
HWY_INLINE void store_run_non_temporal(std::byte *to, const std::byte *base, const NonTemporalRuns &table,
                                       Prefetcher &prefetcher) {
  const int64_t bytes = table.cell_bytes;
  const Offset *cell = table.cells.begin(), *const last = table.cells.end();
  const std::byte *from = base;
  int64_t done = bytes_to_line(to);
  if (done > 0)
    std::memcpy(to, from, done);
  for (;; to += bytes, from = base + cell->from, done -= bytes) {
    for (; done + cache_line <= bytes; done += cache_line) {
      prefetcher.prefetch_line();
      store_line_non_temporal(to + done, from + done);
    }
    if (++cell == last)
      break;
    if (done < bytes) {
      std::array<std::byte, 2 * cache_line> seam;
      move<cache_line>(seam.data(), from + bytes - cache_line);
      move<cache_line>(seam.data() + cache_line, base + cell->from);
      prefetcher.prefetch_line();
      store_line_non_temporal(to + done, seam.data() + cache_line - (bytes - done));
      done += cache_line;
    }
  }
  if (done < bytes)
    std::memcpy(to + done, from + done, bytes - done);
}

void store_runs_non_temporal(std::byte *to, const std::byte *from, const NonTemporalRuns &table,
                             Prefetcher &callers_prefetcher) {
  const int64_t count = std::ssize(table.runs), run_bytes = table.cell_bytes * std::ssize(table.cells);
  Prefetcher prefetcher = callers_prefetcher;
  for (int64_t i = 0; i < count + prefetch_distance; i++) {
    if (i < count)
      prefetch_partial_lines(to + table.runs[i].to, run_bytes);
    if (i >= prefetch_distance) {
      const Offset run = table.runs[i - prefetch_distance];
      store_run_non_temporal(to + run.to, from + run.from, table, prefetcher);
    }
  }
  callers_prefetcher = prefetcher;
}

void fence() { hwy::FlushStream(); }

#include "backends/host/packing-inl.hpp"
#include "backends/host/transpose-inl.hpp"

#include "backends/host/lines-inl.hpp"

} // namespace

extern const LayoutKernels layout_kernels{copy_cells,
                                          fill_rows,
                                          transpose_cells,
                                          transpose_matrix,
                                          shuffle_blocks,
                                          store_runs_non_temporal,
                                          transpose_bands,
                                          transpose_lines,
                                          fence,
                                          unpack,
                                          pack};

} // namespace dlf::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
