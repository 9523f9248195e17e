#include "plan/job.hpp"

#include "plan/merge.hpp"

namespace dlf {
namespace {

constexpr int factor_bits = 32;

void advance_factors(Job &job, const Axis &axis, int64_t steps) {
  if (job.scale)
    job.scale->offset_bits += steps * axis.scale * factor_bits;
  if (job.bias)
    job.bias->offset_bits += steps * axis.bias * factor_bits;
}

void advance(Place &place, const Element &element, int64_t stride, Index *index, int64_t steps) {
  if (index)
    index->place.offset_bits += steps * index->stride * (index->wide ? 64 : 32);
  else
    place.offset_bits += steps * stride * element.bits;
}

void reverse(Job &job, Axis &axis) {
  const int64_t last = axis.extent - 1;
  advance(job.dst, job.conversion.to, axis.dst, nullptr, last);
  advance(job.src, job.conversion.from, axis.src, nullptr, last);
  advance_factors(job, axis, last);
  axis = {axis.extent, -axis.dst, -axis.src, -axis.scale, -axis.bias};
}

} // namespace

void normalise(Job &job) {
  Nest &nest = job.nest;
  std::optional<Axis> slices;
  if (job.indexed()) {
    slices = nest.back();
    nest.pop_back();
  }

  size_t sorted = 0;
  for (Axis axis : nest) {
    if (axis.extent == 1)
      continue;
    if (axis.dst < 0)
      reverse(job, axis);
    size_t at = sorted++;
    for (; at > 0 && nest[at - 1].dst > axis.dst; at--)
      nest[at] = nest[at - 1];
    nest[at] = axis;
  }
  nest.truncate(sorted);
  merge_axes<&Axis::dst, &Axis::src, &Axis::scale, &Axis::bias>(nest);

  if (nest.empty())
    nest.push_back({1, 1, 1, 0, 0});
  if (slices)
    nest.push_back(*slices);
}

void narrow(Job &job, size_t axis, int64_t first, int64_t count) {
  Axis &loop = job.nest[axis];
  const auto picking = [&](std::optional<Index> &index) {
    return index && axis + 1 == job.nest.size() ? &*index : nullptr;
  };
  advance(job.dst, job.conversion.to, loop.dst, picking(job.dst_index), first);
  advance(job.src, job.conversion.from, loop.src, picking(job.src_index), first);
  advance_factors(job, loop, first);
  loop.extent = count;
}

} // namespace dlf
