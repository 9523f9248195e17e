#include "jobs/launches.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>

namespace dlf::plugins {
namespace {

// The kernels have this too: each thread takes four items of rows.
constexpr int64_t items_per_group = 4 * group_threads;
// Every device can bind a buffer from a multiple of this.
constexpr int64_t binding_alignment = 256, shader_word_bytes = 4;
// With these, nothing in a kernel overflows 32 bits.
constexpr int64_t most_window_bytes = int64_t{1} << 31, most_groups = 1 << 21;
// A tile with a shorter side would leave most of its threads idle.
constexpr int64_t least_tiled_extent = 8;

int64_t divide_up(int64_t count, int64_t each) { return (count + each - 1) / each; }

// Some of a job, in units.
struct Part {
  std::vector<Loop> loops;
  std::span<Offsets> slices;
  Offsets shift; // is added to each slice
};

// A member of both Offsets and Loop.
struct Side {
  int64_t Offsets::*offset;
  int64_t Loop::*stride;
};
constexpr Side dst_side{&Offsets::dst, &Loop::dst}, src_side{&Offsets::src, &Loop::src};

// Moves the loop that a tile would be read along to position 1. False if there is none.
bool arrange_for_tiles(std::vector<Loop> &loops) {
  if (loops.size() < 2 || loops[0].extent < least_tiled_extent)
    return false;
  const auto source_step = [](const Loop &loop) {
    return loop.src == 0 || loop.extent < least_tiled_extent ? INT64_MAX : std::abs(loop.src);
  };
  const auto fastest = std::ranges::min_element(loops.begin() + 1, loops.end(), {}, source_step);
  if (source_step(*fastest) >= std::abs(loops[0].src))
    return false;
  std::rotate(loops.begin() + 1, fastest, fastest + 1);
  return true;
}

class Planner {
public:
  Planner(int64_t unit, const KernelLimits &limits, const std::function<void(const Launch &)> &visit)
      : unit_(unit), units_per_piece_(limits.is_shader ? divide_up(shader_word_bytes, unit) : 1),
        window_alignment_(limits.is_shader ? binding_alignment : 1),
        window_bytes_(std::min<uint64_t>(limits.window_bytes, most_window_bytes)),
        groups_(std::min<int64_t>(limits.groups, most_groups)), visit_(visit) {}

  // A part that exceeds a limit is halved until it fits.
  void plan(Part part) const {
    std::vector<Loop> &loops = part.loops;
    std::erase_if(loops, [](const Loop &loop) { return loop.extent == 1; });
    // A word is put together from units that are adjacent in the destination.
    if (loops.empty() || (units_per_piece_ > 1 && loops[0].dst != 1))
      loops.insert(loops.begin(), {1, 1, 0});

    Launch launch{.variant{static_cast<uint32_t>(unit_), arrange_for_tiles(loops)},
                  .dst = window_of(part, dst_side),
                  .src = window_of(part, src_side)};
    if (launch.dst.bytes > window_bytes_ || launch.src.bytes > window_bytes_)
      return halve_span(part, launch.dst.bytes > window_bytes_ ? dst_side : src_side);
    const bool has_table = part.slices.size() > 1;
    if (loops.size() + has_table > launch.parameters.axes.size())
      return fold(part, std::ranges::min_element(loops.begin() + 1, loops.end(), {}, &Loop::extent) - loops.begin());

    int64_t items = std::ssize(part.slices);
    for (size_t i = 0; i < loops.size(); i++) {
      const int64_t pieces = pieces_along(part, i, launch.variant);
      launch.parameters.axes[i] = {static_cast<uint32_t>(loops[i].extent), static_cast<uint32_t>(loops[i].dst),
                                   static_cast<uint32_t>(loops[i].src), static_cast<uint32_t>(pieces)};
      items *= pieces;
    }
    const int64_t groups = launch.variant.tiled ? items : divide_up(items, items_per_group);
    if (groups > groups_)
      return has_table ? halve_slices(part, part.slices.size() / 2) : halve(part, loops.size() - 1);
    launch.groups = static_cast<uint32_t>(groups);
    launch.parameters.items = static_cast<uint32_t>(items);
    launch.parameters.axis_count = static_cast<uint32_t>(loops.size() + has_table);
    place_slices(part, launch);
    visit_(launch);
  }

private:
  Window window_of(const Part &part, Side side) const {
    const auto [lowest, highest] = std::ranges::minmax(part.slices, {}, side.offset);
    int64_t begin = part.shift.*side.offset + lowest.*side.offset;
    int64_t end = part.shift.*side.offset + highest.*side.offset + 1;
    for (const Loop &loop : part.loops)
      (loop.*side.stride < 0 ? begin : end) += loop.*side.stride * (loop.extent - 1);
    begin = begin * unit_ / window_alignment_ * window_alignment_;
    end = divide_up(end, units_per_piece_) * units_per_piece_ * unit_;
    return {static_cast<uint64_t>(begin), static_cast<uint64_t>(end - begin)};
  }

  int64_t pieces_along(const Part &part, size_t axis, Variant variant) const {
    const int64_t extent = part.loops[axis].extent;
    if (variant.tiled && axis < 2)
      return divide_up(extent, variant.tile_side());
    if (axis > 0 || units_per_piece_ == 1)
      return extent;
    // A row that starts inside a word may touch one word more.
    int64_t starts = 0;
    for (const Offsets &slice : part.slices)
      starts |= slice.dst + part.shift.dst;
    for (size_t i = 1; i < part.loops.size(); i++)
      starts |= part.loops[i].dst;
    return divide_up(extent + (starts % units_per_piece_ != 0 ? units_per_piece_ - 1 : 0), units_per_piece_);
  }

  void place_slices(const Part &part, Launch &launch) const {
    const auto entry_of = [&](const Offsets &slice) {
      return Launch::Entry{static_cast<uint32_t>(part.shift.dst + slice.dst - launch.dst.offset / unit_),
                           static_cast<uint32_t>(part.shift.src + slice.src - launch.src.offset / unit_)};
    };
    if (part.slices.size() == 1) {
      launch.parameters.dst = entry_of(part.slices[0])[0];
      launch.parameters.src = entry_of(part.slices[0])[1];
      return;
    }
    const auto count = static_cast<uint32_t>(part.slices.size());
    launch.parameters.axes[part.loops.size()] = {count, 0, 0, count};
    launch.table.resize(count);
    std::ranges::transform(part.slices, launch.table.begin(), entry_of);
  }

  void halve(const Part &part, size_t axis) const {
    const Loop loop = part.loops[axis];
    // A round number keeps rows and tiles aligned.
    const auto half = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(loop.extent - 1)));
    Part first = part, second = part;
    first.loops[axis].extent = half;
    second.loops[axis].extent -= half;
    second.shift = {part.shift.dst + half * loop.dst, part.shift.src + half * loop.src};
    plan(std::move(first));
    plan(std::move(second));
  }

  // Turns the steps of a loop into slices, if the table has room for them.
  void fold(Part part, size_t axis) const {
    const Loop loop = part.loops[axis];
    if (part.slices.size() * loop.extent * sizeof(Launch::Entry) > most_table_bytes)
      return halve(part, axis);
    std::vector<Offsets> slices;
    for (const Offsets &slice : part.slices)
      for (int64_t i = 0; i < loop.extent; i++)
        slices.push_back({slice.dst + i * loop.dst, slice.src + i * loop.src});
    part.loops.erase(part.loops.begin() + static_cast<ptrdiff_t>(axis));
    plan({part.loops, slices, part.shift});
  }

  void halve_slices(const Part &part, size_t half) const {
    plan({part.loops, part.slices.first(half), part.shift});
    plan({part.loops, part.slices.subspan(half), part.shift});
  }

  // Halves whatever reaches furthest on one side: a loop, or the slices, which are then sorted by where they lie.
  void halve_span(const Part &part, Side side) const {
    const auto reach = [&](const Loop &loop) { return std::abs(loop.*side.stride) * (loop.extent - 1); };
    const auto furthest = std::ranges::max_element(part.loops, {}, reach);
    const auto [lowest, highest] = std::ranges::minmax(part.slices, {}, side.offset);
    const int64_t low = lowest.*side.offset, high = highest.*side.offset;
    if (high - low <= reach(*furthest))
      return halve(part, furthest - part.loops.begin());
    const auto is_low = [&](const Offsets &slice) { return slice.*side.offset <= low + (high - low) / 2; };
    halve_slices(part, std::ranges::partition(part.slices, is_low).begin() - part.slices.begin());
  }

  int64_t unit_, units_per_piece_, window_alignment_;
  uint64_t window_bytes_;
  int64_t groups_;
  const std::function<void(const Launch &)> &visit_;
};

} // namespace

size_t Variant::number() const { return 2 * std::countr_zero(unit_bytes) + tiled; }

void for_each_launch(Nest nest, const KernelLimits &limits, const std::function<void(const Launch &)> &visit) {
  const std::span<Loop> outer = std::span(nest.loops).subspan(1);
  int64_t edges = limits.unit_bytes | nest.loops[0].extent;
  for (const Loop &loop : outer)
    edges |= loop.dst | loop.src;
  for (const Offsets &slice : nest.slices)
    edges |= slice.dst | slice.src;
  const int64_t unit = edges & -edges;

  nest.loops[0].extent /= unit;
  for (Loop &loop : outer)
    loop = {loop.extent, loop.dst / unit, loop.src / unit};
  for (Offsets &slice : nest.slices)
    slice = {slice.dst / unit, slice.src / unit};
  Planner(unit, limits, visit).plan({nest.loops, nest.slices, {}});
}

} // namespace dlf::plugins
