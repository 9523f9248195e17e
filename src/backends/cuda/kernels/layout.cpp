#include "backends/cuda/kernels/layout.hpp"

#include "plan/merge.hpp"

#include <algorithm>

namespace dlf::cuda {
namespace {

uint64_t bit_address(const Place &place) { return place.base * 8 + place.offset_bits; }

bool is_contiguous(const SliceAxis &axis) { return axis.dst == 1 && axis.src == 1; }

// Axes that only a factor kept apart are merged.
SliceAxes axes_of(const Job &job) {
  SliceAxes axes;
  for (const Axis &axis : std::span(job.nest).first(job.nest.size() - job.indexed()))
    axes.push_back({axis.extent, axis.dst, axis.src, 0});
  merge_axes<&SliceAxis::dst, &SliceAxis::src>(axes);
  return axes;
}

// Restates a copy in the widest words that divide all its addresses and strides. Pixels of 4 uint8 that stay together
// become elements of 32 bits, and a float32 at an odd address becomes an axis of 4 bytes. False if that word is under a
// byte.
bool restate_in_words(Layout &layout) {
  const int bits = layout.mode.from, widest = layout.mode.plain ? most_vector_bits : most_vector_bits / 2;
  const bool has_run = is_contiguous(layout.axes[0]);
  const int64_t run_bits = has_run ? layout.axes[0].extent * bits : bits;
  const std::span<const SliceAxis> outer = std::span(layout.axes).subspan(has_run);

  uint64_t offsets = widest | run_bits | layout.dst_starts.all() | layout.src_starts.all();
  for (const SliceAxis &axis : outer)
    offsets |= axis.dst * bits | axis.src * bits;
  const int shift = std::countr_zero(offsets), word = 1 << shift;
  if (word < 8)
    return false;

  SliceAxes words;
  if (run_bits > word || outer.empty())
    words.push_back({run_bits >> shift, 1, 1, 0});
  for (const SliceAxis &axis : outer)
    words.push_back({axis.extent, axis.dst * bits >> shift, axis.src * bits >> shift, 0});
  layout.axes = words;
  layout.mode.from = layout.mode.to = word;
  return true;
}

// Restates a packed source as a padded one, if its strides are whole bytes.
bool read_packed_as_bytes(Layout &layout) {
  const int bits = layout.mode.from;
  if (bits >= 8 || 8 % bits != 0 || layout.src_starts.distances % 8 != 0 || layout.src_starts.first % bits != 0 ||
      std::ranges::any_of(layout.axes, [&](const SliceAxis &axis) { return axis.src * bits % 8 != 0; }))
    return false;
  for (SliceAxis &axis : layout.axes)
    axis.src = axis.src * bits / 8;
  layout.src_shift = static_cast<int>(layout.src_starts.first % 8);
  layout.src_starts.first -= layout.src_shift;
  layout.conversion.from.bits = 8;
  layout.mode = converting(8, layout.mode.to);
  return true;
}

bool aligned(uint64_t starts, std::span<const SliceAxis> along, int64_t SliceAxis::*stride, int bits,
             int vector_width) {
  for (const SliceAxis &axis : along)
    starts |= axis.*stride * bits;
  return (starts & (bits * vector_width - 1)) == 0;
}

} // namespace

std::optional<Layout> Layout::of(std::span<const Job *const> jobs) {
  const Job &job = *jobs[0];
  const bool batched = jobs.size() > 1;
  std::optional<Layout> result(std::in_place);
  Layout &layout = *result;
  layout.mode = {job.conversion.from.bits, job.conversion.to.bits, job.is_copy() && !job.indexed() && !batched};
  layout.conversion = job.conversion;
  layout.factors_vary = std::any_of(job.nest.begin(), job.nest.end() - job.indexed(),
                                    [](const Axis &axis) { return axis.scale != 0 || axis.bias != 0; });
  layout.axes = axes_of(job);
  layout.slices = (job.indexed() ? job.nest.back().extent : 1) * std::ssize(jobs);
  layout.dst_starts.first = bit_address(job.dst);
  layout.src_starts.first = bit_address(job.src);
  for (const Job *each : jobs) {
    layout.dst_starts.distances |= bit_address(each->dst) - layout.dst_starts.first;
    layout.src_starts.distances |= bit_address(each->src) - layout.src_starts.first;
  }
  if (job.indexed()) {
    layout.dst_starts.distances |= job.nest.back().dst * layout.mode.to;
    layout.src_starts.distances |= job.nest.back().src * layout.mode.from;
  }
  if (!job.is_copy() || !restate_in_words(layout)) {
    const bool readable = read_packed_as_bytes(layout) || (!job.is_copy() && layout.src_starts.all() % 8 == 0);
    if (!readable || !layout.dst_aligned({}, 1))
      return {};
  }

  int64_t linear = 1, lowest = 0, highest = 0;
  for (SliceAxis &axis : layout.axes) {
    axis.linear = std::exchange(linear, linear * axis.extent);
    (axis.src < 0 ? lowest : highest) += axis.src * (axis.extent - 1);
  }
  const int bits = layout.mode.from;
  layout.bases = {batched ? 0 : job.dst.address(),
                  batched ? 0 : job.src.address(),
                  {static_cast<uint64_t>(lowest * bits / 8), (highest - lowest + 1) * bits / 8}};
  return result;
}

bool Layout::dst_aligned(std::span<const SliceAxis> along, int vector_width) const {
  return aligned(dst_starts.all(), along, &SliceAxis::dst, mode.to, vector_width);
}

bool Layout::src_aligned(std::span<const SliceAxis> along, int vector_width, const Bases &moved) const {
  return aligned((src_starts.first + (moved.src - bases.src) * 8) | src_starts.distances, along, &SliceAxis::src,
                 mode.from, vector_width);
}

} // namespace dlf::cuda
