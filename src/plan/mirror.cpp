#include "plan/mirror.hpp"

#include "plan/chunks.hpp"

#include <cstdlib>

namespace dlf {
namespace {

// Reading a gap of up to 1 KiB costs less than starting another run. A gap of less than a byte cannot be avoided.
constexpr int64_t widest_read_gap_bits = 8 * 1024, widest_written_gap_bits = 7;
// With fewer rows than this to a call, it pays to take the rows along a longer axis instead.
constexpr int64_t few_rows = 64;

// A side's axes, divided into the fastest ones, which make up a run, and those that step from run to run.
struct Division {
  int64_t run = 1;   // in elements, with its gaps
  int64_t below = 0; // how many of those lie before the run's element 0, along negative strides
  bool has_gaps = false;
  AxisOrder steps;
};

Division divide(const Job &job, Side side, int64_t widest_gap_bits) {
  Division division;
  for (const uint8_t i : order_of(job, side)) {
    const Axis &axis = job.nest[i];
    if (axis.extent == 1 || axis.*side == 0)
      continue;
    const int64_t stride = std::abs(axis.*side), gap_bits = (stride - division.run) * element_of(job, side).bits;
    if (!division.steps.empty() || gap_bits > widest_gap_bits) {
      division.steps.push_back(i);
      continue;
    }
    division.has_gaps |= gap_bits > 0;
    division.run += stride * (axis.extent - 1);
    division.below += axis.*side < 0 ? stride * (axis.extent - 1) : 0;
  }
  return division;
}

// Whether every run starts and ends on a byte.
bool has_whole_bytes(const Job &job, Side side, const Division &division) {
  const int bits = element_of(job, side).bits;
  int64_t edges = extent_of(job, side).begin | division.run * bits;
  for (const uint8_t i : division.steps)
    edges |= job.nest[i].*side * bits;
  return edges % 8 == 0;
}

} // namespace

Mirrored mirror(Job &job, Side side) {
  const bool writing = side == &Axis::dst;
  const Element element = element_of(job, side);
  const int64_t first_bit = extent_of(job, side).begin;
  Division division = divide(job, side, writing ? widest_written_gap_bits : widest_read_gap_bits);
  const bool whole_bytes = has_whole_bytes(job, side, division);
  const auto extent = [&](uint8_t i) { return job.nest[i].extent; };
  if (AxisOrder &steps = division.steps; !steps.empty() && extent(steps[0]) < few_rows) {
    uint8_t *longest = std::ranges::max_element(steps, {}, extent);
    std::rotate(steps.begin(), longest, longest + 1);
  }

  // The hop goes up through both memories from their lowest bits, whichever way the job's own axes point.
  Job hop{.conversion = copying(element)};
  place_of(hop, side) = place_of(job, side);
  place_of(hop, side).offset_bits = first_bit;
  place_of(hop, opposite(side)) = {.offset_bits = first_bit & 7};
  if (!writing)
    hop.nest.push_back({division.run, 1, 1, 0, 0});
  else // only the elements themselves
    for (size_t i = 0; i < job.nest.size(); i++)
      if (std::ranges::find(division.steps, i) == division.steps.end())
        hop.nest.push_back({job.nest[i].extent, job.nest[i].dst, job.nest[i].dst, 0, 0});

  int64_t span = division.run, below = division.below;
  for (const uint8_t i : division.steps) {
    Axis &axis = job.nest[i];
    const int64_t stride = std::abs(axis.*side);
    // Eight elements fill whole bytes, so this gives a run the same first bit as in the original, in bytes of its own.
    const int64_t own = whole_bytes ? span : (span + 15) / 8 * 8 + stride % 8;
    hop.nest.push_back({axis.extent, writing ? stride : own, writing ? own : stride, 0, 0});
    span += own * (axis.extent - 1);
    below += axis.*side < 0 ? own * (axis.extent - 1) : 0;
    axis.*side = axis.*side < 0 ? -own : own;
  }
  place_of(job, side) = {.offset_bits = (first_bit & 7) + below * element.bits};
  job.in_place = InPlace::no;
  normalise(job);
  normalise(hop);
  return {hop, ((first_bit & 7) + span * element.bits + 7) / 8};
}

Runs::Runs(const Job &hop, Side original)
    : original_bit_(place_of(hop, original).offset_bits), mirror_bit_(place_of(hop, opposite(original)).offset_bits) {
  const int bits = element_of(hop, original).bits;
  const Division division = divide(hop, original, widest_written_gap_bits);
  run_bits_ = division.run * bits;
  has_spare_bits_ = division.has_gaps || !has_whole_bytes(hop, original, division);
  for (const uint8_t i : division.steps)
    steps_.push_back({hop.nest[i].extent, hop.nest[i].*original * bits, hop.nest[i].*opposite(original) * bits});
  std::ranges::sort(steps_, {}, &Step::mirror);
}

void Runs::for_each(FunctionRef<void(const Rows &)> visit) const {
  visit_from(steps_.size(), original_bit_, mirror_bit_, visit);
}

void Runs::visit_from(size_t steps, int64_t original, int64_t mirror, FunctionRef<void(const Rows &)> visit) const {
  const int64_t bytes = ((original & 7) + run_bits_ + 7) / 8;
  if (steps == 0)
    return visit({original >> 3, mirror >> 3, bytes, 1, 0});
  const Step &step = steps_[steps - 1];
  if (steps == 1 && step.mirror == bytes * 8 && step.original % 8 == 0)
    return visit({original >> 3, mirror >> 3, bytes, step.extent, step.original / 8});
  for (int64_t i = 0; i < step.extent; i++)
    visit_from(steps - 1, original + i * step.original, mirror + i * step.mirror, visit);
}

} // namespace dlf
