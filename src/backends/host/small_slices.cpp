#include "backends/host/small_slices.hpp"

#include "backends/host/loops.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <cstring>

namespace dlf::host {
namespace {

// A longer cell is a run of cache lines, which a tile's prefetcher serves better.
constexpr int64_t max_cell_bytes = cache_line - 1;
// If a slice's cells lie closer together than its neighbours, it may have this many. They are visited in separate
// passes over a block of entries, so the block must be short enough for its lines to stay in the first-level cache.
constexpr int64_t few_cells = 16, short_block = 128;
// Otherwise only the block's entries must stay there.
constexpr int64_t long_block = 1024;

bool starts_with_cell(const Job &job) { return job.nest.size() > 1 && job.nest[0].dst == 1 && job.nest[0].src == 1; }

int64_t cell_elements(const Job &job) { return starts_with_cell(job) ? job.nest[0].extent : 1; }

int64_t cells_in_slice(const Job &job) { return job.count() / job.nest.back().extent / cell_elements(job); }

// Whether neighbouring slices lie closer together than a slice's own cells, as columns do.
bool slices_interleave(const Job &job) {
  const Axis &slices = job.nest.back(), &within = job.nest[starts_with_cell(job)];
  return std::abs(slices.dst) < within.dst || std::abs(slices.src) < std::abs(within.src);
}

// The slices that one side's entries name, as distances in bytes from its first slice. Entries are read as they are
// needed, since writing them to a table first would take as long as moving the cells.
struct InOrder {
  int64_t stride;

  bool operator==(const InOrder &) const = default;
  static InOrder as_dense(int64_t cell_bytes) { return {cell_bytes}; }
  bool find(int64_t i, int64_t &distance) const {
    distance = i * stride;
    return true;
  }
};

template <class Entry> struct Listed {
  const std::byte *entries;
  int64_t entry_stride, stride;
  uint64_t limit;

  bool operator==(const Listed &) const = default;
  Listed as_dense(int64_t cell_bytes) const { return {entries, sizeof(Entry), cell_bytes, limit}; }
  // False if the entry is out of range.
  bool find(int64_t i, int64_t &distance) const {
    Entry entry;
    std::memcpy(&entry, entries + i * entry_stride, sizeof entry);
    if (static_cast<uint64_t>(int64_t{entry}) >= limit) [[unlikely]]
      return false;
    distance = entry * stride;
    return true;
  }
};

template <class Use> void with_slices(const std::optional<Index> &index, int64_t stride, const Use &use) {
  if (!index)
    use(InOrder{stride});
  else if (index->wide)
    use(Listed<int64_t>{index->place.pointer(), index->stride * 8, stride, static_cast<uint64_t>(index->limit)});
  else
    use(Listed<int32_t>{index->place.pointer(), index->stride * 4, stride, static_cast<uint64_t>(index->limit)});
}

// Moves one cell for each entry from `first` up to `last`. A cell has `Bytes` up to twice that, and so takes one move,
// or two that overlap.
template <int64_t Bytes, class To, class From>
void move_cells(std::byte *to, To to_slices, const std::byte *from, From from_slices, int64_t first, int64_t last,
                int64_t cell_bytes) {
  const auto each_cell = [=](To written, From read, auto move) {
#pragma GCC unroll 4
    for (int64_t i = first; i < last; i++)
      if (int64_t out = 0, in = 0; written.find(i, out) && read.find(i, in))
        move(to + out, from + in);
  };
  const int64_t rest = cell_bytes - Bytes;
  if (rest == 0) {
    const auto move = [](std::byte *cell, const std::byte *source) { std::memcpy(cell, source, Bytes); };
    // Strides that the compiler knows save half the instructions.
    if (to_slices == to_slices.as_dense(Bytes) && from_slices == from_slices.as_dense(Bytes))
      return each_cell(to_slices.as_dense(Bytes), from_slices.as_dense(Bytes), move);
    return each_cell(to_slices, from_slices, move);
  }
  each_cell(to_slices, from_slices, [rest](std::byte *cell, const std::byte *source) {
    std::memcpy(cell, source, Bytes);
    std::memcpy(cell + rest, source + rest, Bytes);
  });
}

} // namespace

bool has_small_slices(const Job &job) {
  return job.indexed() && job.is_copy() && !job.conversion.to.packed() &&
         cell_elements(job) * job.conversion.to.bytes() <= max_cell_bytes &&
         (cells_in_slice(job) <= few_cells || (slices_interleave(job) && job.nest.back().extent >= few_cells));
}

SmallSlices::SmallSlices(const Job &job)
    : job_(job), cell_bytes_(cell_elements(job) * job.conversion.to.bytes()),
      block_entries_(cells_in_slice(job) == 1 || slices_interleave(job) ? long_block : short_block) {
  const int64_t bytes = job.conversion.to.bytes();
  for (size_t i = starts_with_cell(job); i + 1 < job.nest.size(); i++)
    outer_.push_back({job.nest[i].extent, job.nest[i].dst * bytes, job.nest[i].src * bytes});
  steps_ = steps_of(outer_);
}

void SmallSlices::run(int64_t first, int64_t last) const {
  const Axis &slices = job_.nest.back();
  const int64_t bytes = job_.conversion.to.bytes();
  with_slices(job_.dst_index, slices.dst * bytes, [&]<class To>(To to) {
    with_slices(job_.src_index, slices.src * bytes, [&]<class From>(From from) {
      constexpr std::array by_size{move_cells<1, To, From>, move_cells<2, To, From>,  move_cells<4, To, From>,
                                   move_cells<8, To, From>, move_cells<16, To, From>, move_cells<32, To, From>};
      const auto move = by_size[std::bit_width<uint64_t>(cell_bytes_) - 1];
      for (int64_t piece = first; piece < last; piece++) {
        const Offset at = offset_of(outer_, piece % steps_);
        const int64_t entry = piece / steps_ * block_entries_;
        move(job_.dst.pointer() + at.to, to, job_.src.pointer() + at.from, from, entry,
             std::min(entry + block_entries_, slices.extent), cell_bytes_);
      }
    });
  });
}

} // namespace dlf::host
