#include "backends/host/grid.hpp"

#include "backends/host/layouts.hpp"
#include "backends/host/pipeline.hpp"
#include "plan/shared_bytes.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <numeric>

namespace dlf::host {
namespace {

// Sizes here are bytes, tuned on the 57 permutations and on odd shapes with two cores of an EPYC 7003 (32 KiB and
// 512 KiB of cache each).
// Enough work to hide the cost of finding and starting a box.
constexpr int64_t least_box = 16 << 10;
// With its few buffers of this size, `most_threads` stay within their memory.
constexpr int64_t largest_box = 512 << 10;

// How long a box's runs should be. Their product must leave room for the next box in the second-level cache.
struct Runs {
  int64_t source, destination;
};

// Memory gives its full speed to reads only in runs of about a page, while streamed stores get it from four lines. But
// a run that shares its first and last line with its neighbours must be longer, and cells that are converted or moved
// one by one need a smaller box.
Runs runs_for(const Job &job, const Nest &nest, int64_t widest) {
  const SmallVector<size_t, 8> order = source_order(nest);
  const size_t shared = nest[0].src == 1 && nest.size() > 1 && order.size() > 1;
  const int64_t cell = shared ? nest[0].extent : 1, cell_bytes = cell * widest;
  if (!job.is_copy() || order.size() <= shared || std::abs(nest[order[shared]].src) != cell ||
      (cell_bytes < cache_line && (cell_bytes >= block_bytes || !std::has_single_bit<uint64_t>(cell_bytes))))
    return {widest <= 2 ? 512 : 1024, widest == 1 ? 256 : 512};
  const int64_t narrow = widest <= 2 ? 2 : 1;
  const int64_t row_bits = nest[order[shared]].dst * job.conversion.to.bits;
  if (row_bits % (8 * cache_line) != 0)
    return {2048 / narrow, 512};
  // Rows that follow one another within a page may be shorter still, which leaves fewer runs to read at once.
  if (!shared && order[0] == 1 && narrow == 1 && row_bits < 8 * page_bytes)
    return {8192, 128};
  return {4096 / narrow, widest == 1 ? 128 : 256};
}

int64_t divide_up(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }

int64_t volume_of(const Nest &box) {
  int64_t volume = 1;
  for (const Axis &axis : box)
    volume *= axis.extent;
  return volume;
}

// Lengthens the box along the axes in `order` until they hold about `wanted` elements. An axis is cut into even parts,
// at a multiple of `unit` elements where that costs little.
void grow(Nest &box, const Nest &nest, const SmallVector<size_t, 8> &order, int64_t wanted, int64_t unit) {
  int64_t inner = 1;
  for (const size_t i : order) {
    const int64_t extent = nest[i].extent, most = std::max<int64_t>((wanted + wanted / 2) / inner, 1);
    int64_t part = extent;
    if (extent > most) {
      const int64_t multiple = unit / std::gcd(unit, inner);
      const int64_t even = std::min(divide_up(extent, divide_up(extent, divide_up(wanted, inner))), most);
      const int64_t rounded = divide_up(even, multiple) * multiple;
      part = rounded <= most ? rounded : even;
    }
    box[i].extent = std::max(box[i].extent, part);
    inner *= box[i].extent;
    if (box[i].extent < extent || inner >= wanted)
      return;
  }
}

Nest choose_box(const Job &job) {
  Nest nest = job.nest;
  nest.truncate(nest.size() - job.indexed());
  const int64_t from = unpacked_bytes(job.conversion.from.bits), to = unpacked_bytes(job.conversion.to.bits);
  const int64_t widest = std::max({from, to, job.scaled() ? int64_t{2} : 1});
  if (volume_of(nest) * widest <= least_box)
    return nest;
  Nest box = nest;
  SmallVector<size_t, 8> dst_order;
  for (Axis &axis : box) {
    dst_order.push_back(dst_order.size());
    axis.extent = 1;
  }
  const int64_t dst_unit = std::max<int64_t>(cache_line / to, 8);
  const auto [src_run, dst_run] = runs_for(job, nest, widest);
  // A row that repeats one element reads next to nothing.
  if (nest[0].src != 0 || nest[0].extent * to < dst_run)
    grow(box, nest, source_order(nest), std::max(src_run / widest, 2 * cache_line / from), cache_line / from);
  // Growing can overshoot by half.
  const int64_t room = largest_box * 2 / 3 / (volume_of(box) * widest);
  grow(box, nest, dst_order, std::min(dst_run / widest, room), dst_unit);
  // Where both sides run along the same axes the box is still small, and grows along the destination.
  for (const size_t i : dst_order) {
    const int64_t others = volume_of(box) / box[i].extent, wanted = least_box / widest;
    if (2 * volume_of(box) > wanted)
      break;
    int64_t inner = 1;
    for (size_t j = 0; j < i; j++)
      inner *= box[j].extent;
    grow(box, nest, {i}, wanted / others, dst_unit / std::gcd(dst_unit, inner));
    if (box[i].extent < nest[i].extent)
      break;
  }
  return box;
}

// How much shorter the first box of each row must be for the others to start on a line, and so stream all of theirs.
int64_t skew_of(const Job &job, int64_t part) {
  const int64_t bytes = job.conversion.to.bytes(), past_line = static_cast<int64_t>(job.dst.address() % cache_line);
  if (bytes == 0 || job.nest[0].dst != 1 || past_line % bytes != 0 || part * bytes % cache_line != 0)
    return 0;
  return past_line / bytes;
}

// Replaces `slice` by the one that the index names.
bool pick(const std::optional<Index> &index, int64_t &slice) {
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

Grid::Grid(const Job &job, bool streaming) : job_(job), whole_(choose_box(job)) {
  for (size_t axis = 0; axis < whole_.size(); axis++)
    if (whole_[axis].extent < job.nest[axis].extent)
      add_cut(axis, axis == 0 && streaming ? skew_of(job, whole_[0].extent) : 0);
  if (job.indexed())
    box_count_ *= job.nest.back().extent;
  if (job.conversion.to.packed())
    grain_ = packed_grain();
  // Boxes in the source's order were up to twice as fast as in the destination's.
  if (grain_ == 1)
    std::ranges::sort(cuts_, {}, [&](const Cut &cut) { return std::abs(job.nest[cut.axis].src); });
}

void Grid::add_cut(size_t axis, int64_t skew) {
  const int64_t part = whole_[axis].extent, length = job_.nest[axis].extent + skew;
  const size_t short_first = skew != 0, short_last = length % part != 0;
  cuts_.push_back(
      {axis, divide_up(length, part), skew, short_first * shape_count_, short_last * (1 + short_first) * shape_count_});
  shape_count_ *= 1 + short_first + short_last;
  box_count_ *= cuts_.back().count;
}

int64_t Grid::packed_grain() const {
  SmallVector<int64_t, 8> extents;
  for (const Axis &axis : whole_)
    extents.push_back(axis.extent);
  if (job_.indexed())
    extents.push_back(1);
  if (!may_share_bytes(job_, SharedWith::other_pieces, extents))
    return 1;
  if (job_.indexed())
    return box_count_;
  // Try groups of boxes that span all axes but the slowest cut one. Eight steps of it are a whole number of bytes.
  const Cut &slowest = cuts_.back();
  for (size_t axis = 0; axis < slowest.axis; axis++)
    extents[axis] = job_.nest[axis].extent;
  extents[slowest.axis] *= 8;
  const bool groups_are_apart =
      slowest.axis + 1 == whole_.size() && !may_share_bytes(job_, SharedWith::other_pieces, extents);
  return groups_are_apart ? box_count_ / slowest.count * 8 : box_count_;
}

Nest Grid::shape(size_t number) const {
  Nest nest = whole_;
  for (const Cut &cut : cuts_) {
    const size_t unit = cut.first_shape ? cut.first_shape : cut.last_shape;
    const size_t own = unit ? number % (unit + std::max(cut.first_shape, cut.last_shape)) / unit * unit : 0;
    int64_t &extent = nest[cut.axis].extent;
    if (own != 0)
      extent = own == cut.first_shape ? extent - cut.skew : (job_.nest[cut.axis].extent + cut.skew) % extent;
  }
  return nest;
}

std::optional<Box> Grid::box(int64_t number) const {
  Box box{};
  const auto advance = [&](const Axis &axis, int64_t dst, int64_t src, int64_t factors) {
    box = {box.dst + dst * axis.dst, box.src + src * axis.src, box.scale + factors * axis.scale,
           box.bias + factors * axis.bias, box.shape};
  };
  for (const Cut &cut : cuts_) {
    const int64_t part = number % cut.count, first = part ? part * whole_[cut.axis].extent - cut.skew : 0;
    number /= cut.count;
    advance(whole_[cut.axis], first, first, first);
    box.shape += part == 0 ? cut.first_shape : part == cut.count - 1 ? cut.last_shape : 0;
  }
  if (job_.indexed()) {
    int64_t dst = number, src = number;
    if (!pick(job_.dst_index, dst) || !pick(job_.src_index, src))
      return std::nullopt;
    advance(job_.nest.back(), dst, src, number);
  }
  return box;
}

} // namespace dlf::host
