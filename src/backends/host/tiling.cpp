#include "backends/host/tiling.hpp"

#include "backends/host/caches.hpp"
#include "backends/host/loops.hpp"
#include "backends/host/pass_chain.hpp"
#include "plan/shared_bytes.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <numeric>

namespace dlf::host {
namespace {

// Sizes here are bytes. They were tuned on the benchmark's 57 permutations and its odd shapes, with two cores of an
// EPYC 7003, each of which has 32 KiB of first-level cache and 512 KiB of second-level cache.

// A tile of this size is enough work to hide the cost of finding and starting it.
constexpr int64_t min_tile_bytes = 16 << 10;
// From memory, one that has several axes and is converted is up to a tenth faster at this size, on a Zen 5.
constexpr int64_t min_converted_tile_bytes = 64 << 10;
// A thread has a few buffers of one tile each. This keeps those of `max_threads` within their 64 MiB. A smaller
// second-level cache makes it smaller.
constexpr int64_t max_tile_bytes = 512 << 10;

// How long a tile's runs of adjacent bytes should be on each side. Longer runs use memory better, but their product is
// the tile's size, and the second-level cache must hold this tile and the prefetched next one.
struct RunLengths {
  int64_t source, destination;
};

// Reads reach the memory's full speed only in runs of about a page, while non-temporal stores reach it from four lines.
constexpr RunLengths for_transposes{4096, 256};
// A row of the destination that does not start on a line shares its first and last line with other tiles. Those lines
// cannot be written non-temporally, so the rows must be longer.
constexpr RunLengths for_unaligned_rows{2048, 512};
// Rows of the destination that lie within a page of each other may be shorter, which leaves fewer runs to read at once.
constexpr RunLengths for_close_rows{8192, 128};
// Converting, or moving cells one by one, is slower than memory, and gains more from a small tile than from long runs.
constexpr RunLengths for_slow_kernels{1024, 512};

// Within the cache, short runs cost little, and small tiles share out evenly among threads.
constexpr RunLengths for_cached_transposes{512, 512};
// For a tile that `converts_before_transposing`, whose destination is counted in its own, narrow type. Each run of the
// source is one call of the conversion, so within the cache those matter most.
constexpr RunLengths for_narrowing{2048, 512}, for_cached_narrowing{4096, 128};

// `element_bytes` is the size of the wider of the job's two types.
RunLengths run_lengths_for(const Job &job, const Nest &nest, int64_t element_bytes, bool from_memory) {
  if (converts_before_transposing(job.conversion, nest)) {
    const auto [source, destination] = from_memory ? for_narrowing : for_cached_narrowing;
    return {source, destination * element_bytes / job.conversion.to.bytes()};
  }
  // If both sides are contiguous along the first axis, all of that axis moves as one cell.
  const SmallVector<size_t, 8> order = source_order(nest);
  const bool shares_first_axis = nest[0].src == 1 && nest.size() > 1 && order.size() > 1;
  const int64_t cell = shares_first_axis ? nest[0].extent : 1, cell_bytes = cell * element_bytes;
  const size_t next = shares_first_axis ? 1 : 0; // in `order`: the axis along which cells should adjoin in the source
  const bool has_fast_cells =
      cell_bytes >= cache_line || (cell_bytes < block_bytes && std::has_single_bit<uint64_t>(cell_bytes));

  // The same bytes are more elements of a small type, and would make too large a tile. So its runs are halved.
  const int64_t source_divisor = element_bytes <= 2 ? 2 : 1, destination_divisor = element_bytes == 1 ? 2 : 1;
  if (!job.is_copy() || order.size() <= next || std::abs(nest[order[next]].src) != cell || !has_fast_cells)
    return {for_slow_kernels.source / source_divisor, for_slow_kernels.destination / destination_divisor};
  if (!from_memory && !shares_first_axis)
    return {for_cached_transposes.source / source_divisor, for_cached_transposes.destination / destination_divisor};
  const int64_t row_bits = nest[order[next]].dst * job.conversion.to.bits;
  if (row_bits % (8 * cache_line) != 0)
    return {for_unaligned_rows.source / source_divisor, for_unaligned_rows.destination};
  if (!shares_first_axis && order[0] == 1 && source_divisor == 1 && row_bits < 8 * page_bytes)
    return for_close_rows;
  return {for_transposes.source / source_divisor, for_transposes.destination / destination_divisor};
}

int64_t volume_of(const Nest &tile) {
  int64_t volume = 1;
  for (const Axis &axis : tile)
    volume *= axis.extent;
  return volume;
}

// Lengthens the tile along the axes in `order` until they hold about `wanted` elements, and at most half as many again.
// The axis at which it stops is cut into equal parts, which are rounded up to a multiple of `unit` elements if that
// stays within the limit, so the last may be much shorter. With an extent of 600, `wanted` 256 and `unit` 16, three
// parts of 200 become 208, 208 and 184.
void grow(Nest &tile, const Nest &nest, const SmallVector<size_t, 8> &order, int64_t wanted, int64_t unit) {
  int64_t inner = 1;
  for (const size_t i : order) {
    const int64_t extent = nest[i].extent, limit = std::max<int64_t>((wanted + wanted / 2) / inner, 1);
    int64_t part = extent;
    if (extent > limit) {
      const int64_t multiple = unit / std::gcd(unit, inner);
      const int64_t even = std::min(divide_up(extent, divide_up(extent, divide_up(wanted, inner))), limit);
      const int64_t rounded = divide_up(even, multiple) * multiple;
      part = rounded <= limit ? rounded : even;
    }
    tile[i].extent = std::max(tile[i].extent, part);
    inner *= tile[i].extent;
    if (tile[i].extent < extent || inner >= wanted)
      return;
  }
}

// Returns the job's axes, without that of slices, with the extents of a full tile.
Nest choose_tile(const Job &job, bool from_memory) {
  Nest nest = job.nest;
  nest.truncate(nest.size() - job.indexed());
  const int64_t from = unpacked_bytes(job.conversion.from.bits), to = unpacked_bytes(job.conversion.to.bits);
  const int64_t element_bytes = std::max({from, to, job.scaled() ? int64_t{2} : 1});
  if (volume_of(nest) * element_bytes <= min_tile_bytes)
    return nest;
  Nest tile = nest;
  SmallVector<size_t, 8> dst_order;
  for (Axis &axis : tile) {
    dst_order.push_back(dst_order.size());
    axis.extent = 1;
  }
  const int64_t dst_unit = std::max<int64_t>(cache_line / to, 8);
  const auto [src_run, dst_run] = run_lengths_for(job, nest, element_bytes, from_memory);
  // First along the source, unless each row of the destination repeats one element, and so reads next to nothing.
  if (nest[0].src != 0 || nest[0].extent * to < dst_run)
    grow(tile, nest, source_order(nest), std::max(src_run / element_bytes, 2 * cache_line / from), cache_line / from);
  // Then along the destination. The limit allows for `grow` to overshoot by half.
  const int64_t room = std::min(max_tile_bytes, caches().second_level) * 2 / 3 / (volume_of(tile) * element_bytes);
  grow(tile, nest, dst_order, std::min(dst_run / element_bytes, room), dst_unit);
  // If both sides are contiguous along the same axes, the tile is still small. It grows further along the destination.
  const bool has_steps = from_memory && nest.size() > 1 && !job.is_copy();
  const int64_t wanted = (has_steps ? min_converted_tile_bytes : min_tile_bytes) / element_bytes;
  for (const size_t i : dst_order) {
    const int64_t others = volume_of(tile) / tile[i].extent;
    if (2 * volume_of(tile) > wanted)
      break;
    int64_t inner = 1;
    for (size_t j = 0; j < i; j++)
      inner *= tile[j].extent;
    grow(tile, nest, {i}, wanted / others, dst_unit / std::gcd(dst_unit, inner));
    if (tile[i].extent < nest[i].extent)
      break;
  }
  return tile;
}

// By how many elements the first tile of each row must be shortened for the others to start on a cache line. They then
// consist of whole lines, which non-temporal stores need. `part` is a full tile's length.
int64_t first_shortfall_of(const Job &job, int64_t part) {
  const int64_t bytes = job.conversion.to.bytes(), past_line = static_cast<int64_t>(job.dst.address() % cache_line);
  if (bytes == 0 || job.nest[0].dst != 1 || past_line % bytes != 0 || part * bytes % cache_line != 0)
    return 0;
  return past_line / bytes;
}

// Replaces `slice` by the one that the index names. Returns false if that is out of range.
bool look_up(const std::optional<Index> &index, int64_t &slice) {
  if (!index)
    return true;
  const auto read = [&](auto entry) {
    std::memcpy(&entry, index->place.pointer() + slice * index->stride * static_cast<int64_t>(sizeof entry),
                sizeof entry);
    return static_cast<int64_t>(entry);
  };
  slice = index->wide ? read(int64_t{}) : read(int32_t{});
  return slice >= 0 && slice < index->limit;
}

} // namespace

SmallVector<size_t, 8> source_order(const Nest &nest) {
  SmallVector<size_t, 8> order;
  for (size_t i = 0; i < nest.size(); i++) {
    if (nest[i].src == 0)
      continue;
    order.push_back(i);
    for (size_t at = order.size() - 1; at > 0 && std::abs(nest[order[at - 1]].src) > std::abs(nest[i].src); at--)
      std::swap(order[at - 1], order[at]);
  }
  return order;
}

bool converts_before_transposing(const Conversion &conversion, const Nest &nest) {
  if (conversion.to.bits >= conversion.from.bits || conversion.to.packed() || nest[0].dst != 1 || nest[0].src == 1 ||
      nest[0].extent * conversion.to.bytes() < block_bytes)
    return false;
  const SmallVector<size_t, 8> order = source_order(nest);
  int64_t run = 1;
  for (size_t i = 0; i < order.size() && order[i] != 0 && nest[order[i]].src == run; i++)
    run *= nest[order[i]].extent;
  return order.size() == nest.size() && run >= min_run;
}

bool reads_from_memory(const Job &job, bool non_temporal) {
  const auto [begin, end] = extent_of(job, &Axis::src);
  return non_temporal || ((end - begin) / 8 > least_last_level && (end - begin) / 8 > caches().last_level);
}

Tiling::Tiling(const Job &job, bool non_temporal)
    : job_(job), full_tile_(choose_tile(job, reads_from_memory(job, non_temporal))) {
  for (size_t axis = 0; axis < full_tile_.size(); axis++)
    if (full_tile_[axis].extent < job.nest[axis].extent)
      add_cut(axis, axis == 0 && non_temporal ? first_shortfall_of(job, full_tile_[0].extent) : 0);
  if (job.indexed())
    tile_count_ *= job.nest.back().extent;
  if (job.conversion.to.packed())
    grain_ = packed_grain();
  // From memory, visiting tiles in the source's order is up to twice as fast. In the cache, the destination's order
  // gives each thread a part of its own to write, and groups of tiles need that order too.
  if (grain_ == 1 && reads_from_memory(job, non_temporal))
    std::ranges::sort(cuts_, {}, [&](const Cut &cut) { return std::abs(job.nest[cut.axis].src); });
}

void Tiling::add_cut(size_t axis, int64_t first_shortfall) {
  const int64_t part = full_tile_[axis].extent, length = job_.nest[axis].extent + first_shortfall;
  const size_t short_first = first_shortfall != 0, short_last = length % part != 0;
  cuts_.push_back({axis, divide_up(length, part), first_shortfall, short_first * shape_count_,
                   short_last * (1 + short_first) * shape_count_});
  shape_count_ *= 1 + short_first + short_last;
  tile_count_ *= cuts_.back().count;
}

int64_t Tiling::packed_grain() const {
  SmallVector<int64_t, 8> extents;
  for (const Axis &axis : full_tile_)
    extents.push_back(axis.extent);
  if (job_.indexed())
    extents.push_back(1);
  if (!may_share_bytes(job_, SharedWith::other_pieces, extents))
    return 1;
  if (job_.indexed())
    return tile_count_;
  // Try groups of tiles that span all axes but the slowest cut one. Eight steps of it are a whole number of bytes.
  const Cut &slowest = cuts_.back();
  for (size_t axis = 0; axis < slowest.axis; axis++)
    extents[axis] = job_.nest[axis].extent;
  extents[slowest.axis] *= 8;
  const bool groups_are_apart =
      slowest.axis + 1 == full_tile_.size() && !may_share_bytes(job_, SharedWith::other_pieces, extents);
  return groups_are_apart ? tile_count_ / slowest.count * 8 : tile_count_;
}

Nest Tiling::shape(size_t number) const {
  Nest nest = full_tile_;
  for (const Cut &cut : cuts_) {
    // The number has one digit for each cut, whose place value is `unit`. `term` is what this cut added to it.
    const size_t unit = cut.first_shape ? cut.first_shape : cut.last_shape;
    const size_t term = unit ? number % (unit + std::max(cut.first_shape, cut.last_shape)) / unit * unit : 0;
    int64_t &extent = nest[cut.axis].extent;
    if (term != 0)
      extent = term == cut.first_shape ? extent - cut.first_shortfall
                                       : (job_.nest[cut.axis].extent + cut.first_shortfall) % extent;
  }
  return nest;
}

std::optional<Tile> Tiling::tile(int64_t number) const {
  Tile tile{};
  const auto advance = [&](const Axis &axis, int64_t dst, int64_t src, int64_t factors) {
    tile = {tile.dst + dst * axis.dst, tile.src + src * axis.src, tile.scale + factors * axis.scale,
            tile.bias + factors * axis.bias, tile.shape};
  };
  for (const Cut &cut : cuts_) {
    const int64_t part = number % cut.count,
                  first = part ? part * full_tile_[cut.axis].extent - cut.first_shortfall : 0;
    number /= cut.count;
    advance(full_tile_[cut.axis], first, first, first);
    tile.shape += part == 0 ? cut.first_shape : part == cut.count - 1 ? cut.last_shape : 0;
  }
  if (job_.indexed()) {
    int64_t dst = number, src = number;
    if (!look_up(job_.dst_index, dst) || !look_up(job_.src_index, src))
      return std::nullopt;
    advance(job_.nest.back(), dst, src, number);
  }
  return tile;
}

} // namespace dlf::host
