#include "plan/mirror.hpp"

#include <cstdlib>

namespace dlf {
namespace {

// Reading a gap of this size costs less than starting another run, while the mirror stays within its bound.
constexpr int64_t widest_gap_bits = 8 * 1024, most_mirror_bits = int64_t{8} * (16 << 20);

} // namespace

Extent extent_of(const Job &job, Side side) {
  const bool is_dst = side == &Axis::dst;
  const std::optional<Index> &index = is_dst ? job.dst_index : job.src_index;
  const int bits = (is_dst ? job.conversion.to : job.conversion.from).bits;
  const int64_t start = (is_dst ? job.dst : job.src).offset_bits;
  Extent extent{start, start + bits};
  for (const Axis &axis : job.nest) {
    const int64_t reach = axis.*side * ((index && &axis == &job.nest.back() ? index->limit : axis.extent) - 1) * bits;
    (reach < 0 ? extent.begin : extent.end) += reach;
  }
  return extent;
}

Mirror::Mirror(Job &job, Side side) : first_bit_(extent_of(job, side).begin) {
  const bool writing = side == &Axis::dst;
  const int bits = (writing ? job.conversion.to : job.conversion.from).bits;
  const AxisOrder order = order_of(job, side);
  const auto moves = [&](uint8_t i) { return job.nest[i].extent > 1 && job.nest[i].*side != 0; };

  // The fastest axes make a run, and keep their strides.
  int64_t run = 1, runs = job.count(), below = 0;
  const uint8_t *next = order.begin();
  for (; next != order.end(); next++) {
    if (!moves(*next))
      continue;
    const Axis &axis = job.nest[*next];
    const int64_t stride = std::abs(axis.*side), gap = (stride - run) * bits, longer = run + stride * (axis.extent - 1);
    runs /= axis.extent;
    if (gap > 0 && (writing ? gap >= 8 : gap > widest_gap_bits || longer * bits > most_mirror_bits / runs))
      break;
    has_gaps_ |= gap > 0;
    below += axis.*side < 0 ? longer - run : 0;
    run = longer;
  }
  run_bits_ = run * bits;

  int64_t edges = first_bit_ | run_bits_;
  for (const uint8_t *i = next; i != order.end(); i++)
    edges |= moves(*i) ? job.nest[*i].*side * bits : 0;
  whole_bytes_ = edges % 8 == 0;
  has_gaps_ |= !whole_bytes_;

  int64_t span = run;
  for (; next != order.end(); next++) {
    if (!moves(*next))
      continue;
    Axis &axis = job.nest[*next];
    const int64_t stride = std::abs(axis.*side);
    // Eight elements fill whole bytes, so this gives a run the same first bit as in the original, in bytes of its own.
    const int64_t own = whole_bytes_ ? span : (span + 15) / 8 * 8 + stride % 8;
    steps_.push_back({axis.extent, stride * bits, own * bits});
    span += own * (axis.extent - 1);
    below += axis.*side < 0 ? own * (axis.extent - 1) : 0;
    axis.*side = axis.*side < 0 ? -own : own;
  }
  bytes_ = ((first_bit_ & 7) + span * bits + 7) / 8;
  (writing ? job.dst : job.src) = {.offset_bits = (first_bit_ & 7) + below * bits};
  normalise(job);
}

void Mirror::for_each(FunctionRef<void(const Rows &)> visit) const {
  visit_from(steps_.size(), first_bit_, first_bit_ & 7, visit);
}

void Mirror::visit_from(size_t steps, int64_t original, int64_t mirror, FunctionRef<void(const Rows &)> visit) const {
  const int64_t bytes = ((original & 7) + run_bits_ + 7) / 8;
  if (steps == 0)
    return visit({original >> 3, mirror >> 3, bytes, 1, 0});
  const Step &step = steps_[steps - 1];
  if (steps == 1 && whole_bytes_)
    return visit({original >> 3, mirror >> 3, bytes, step.extent, step.original / 8});
  for (int64_t i = 0; i < step.extent; i++)
    visit_from(steps - 1, original + i * step.original, mirror + i * step.mirror, visit);
}

} // namespace dlf
