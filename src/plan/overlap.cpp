#include "plan/overlap.hpp"

#include <cstdlib>
#include <numeric>

namespace dlf {
namespace {

// A bounded search gives up after this many steps, which take some tens of milliseconds.
constexpr int64_t bounded_steps = 1 << 20;

// Any multiple of `step` bits, from none to `most` of them.
struct Term {
  int64_t step, most;
};

// Asks whether one multiple of each term can add up to a number within a range.
class Sums {
public:
  explicit Sums(Search search) : steps_left_(search == Search::exact ? INT64_MAX : bounded_steps) {}

  void add(const Footprint &footprint) {
    for (const auto &[extent, stride] : footprint.steps) {
      if (Term *same = std::ranges::find(terms_, stride, &Term::step); same != terms_.end())
        same->most += extent - 1;
      else
        terms_.push_back({stride, extent - 1});
    }
  }

  bool reach(int64_t low, int64_t high) {
    std::ranges::sort(terms_, {}, &Term::step);
    return reach(terms_.size(), low, high);
  }

private:
  // With the first `count` terms.
  bool reach(size_t count, int64_t low, int64_t high) {
    if (count == 0)
      return low <= 0 && high >= 0;
    const Term &term = terms_[count - 1];
    // The terms from any one on add up to a multiple of their divisor, and those before it to at most their span.
    int64_t span = 0;
    for (size_t i = 0; i < count; i++)
      span += terms_[i].step * terms_[i].most;
    const int64_t rest = span - term.step * term.most;
    int64_t divisor = 0;
    for (size_t i = count; i-- > 0;) {
      divisor = std::gcd(divisor, terms_[i].step);
      span -= terms_[i].step * terms_[i].most;
      if (high < 0 || high / divisor * divisor < low - span)
        return false;
    }
    const int64_t first = low > rest ? (low - rest + term.step - 1) / term.step : 0;
    for (int64_t n = first; n <= std::min(term.most, high / term.step); n++)
      if (--steps_left_ < 0 || reach(count - 1, low - n * term.step, high - n * term.step))
        return true;
    return false;
  }

  SmallVector<Term, 16> terms_;
  int64_t steps_left_;
};

[[gnu::noinline]] bool sides_overlap(const Job &job) {
  const Footprint dst(job, &Axis::dst), src(job, &Axis::src);
  return overlap(dst, position_of(job.dst) + dst.low, src, position_of(job.src) + src.low, Search::bounded);
}

} // namespace

Footprint::Footprint(const View &view) : run(std::max(view.element.bits, view.dtype.bits)) {
  for (const Dim &dim : view.dims)
    add_axis(dim.extent, dim.stride * run);
  finish();
}

Footprint::Footprint(const Job &job, Side side) : run(element_of(job, side).bits) {
  const std::optional<Index> &index = side == &Axis::dst ? job.dst_index : job.src_index;
  for (const Axis &axis : job.nest)
    add_axis(index && &axis == &job.nest.back() ? index->limit : axis.extent, axis.*side * run);
  finish();
  int64_t edges = (place_of(job, side).offset_bits + low) | run;
  for (const Step &step : steps)
    edges |= step.stride;
  if (side == &Axis::src && edges % 8 != 0) {
    low -= 7;
    run += 14;
    span += 14;
  }
}

void Footprint::add_axis(int64_t extent, int64_t stride_bits) {
  if (extent > 1 && stride_bits != 0)
    steps.push_back({extent, std::abs(stride_bits)});
  low += std::min<int64_t>(stride_bits * (extent - 1), 0);
}

void Footprint::finish() {
  std::ranges::sort(steps, {}, &Step::stride);
  while (!steps.empty() && steps[0].stride <= run) {
    run += steps[0].stride * (steps[0].extent - 1);
    steps.erase(steps.begin());
  }
  span = run;
  for (const Step &step : steps)
    span += step.stride * (step.extent - 1);
}

bool overlap(const Footprint &a, uint64_t a_position, const Footprint &b, uint64_t b_position, Search search) {
  if (a_position >= b_position + b.span || b_position >= a_position + a.span)
    return false;
  // Count up from a's first bit and down from b's last: they meet if the two distances add up to the gap.
  const auto gap = static_cast<int64_t>(b_position + b.span - 1 - a_position);
  Sums sums(search);
  sums.add(a);
  sums.add(b);
  return sums.reach(gap - (a.run - 1) - (b.run - 1), gap);
}

bool overlap(const View &a, const View &b) {
  // One that is empty, or is yet to be allocated, has no address.
  if (!a.place.base || !b.place.base || !in_one_space(a.place, b.place))
    return false;
  const Footprint first(a), second(b);
  return overlap(first, position_of(a.place) + first.low, second, position_of(b.place) + second.low, Search::exact);
}

bool may_overlap(const Job &job) {
  if (!in_one_space(job.dst, job.src))
    return false;
  // Most jobs' sides lie far apart, which is quicker to see from their extents.
  const auto [dst_begin, dst_end] = extent_of(job, &Axis::dst);
  const auto [src_begin, src_end] = extent_of(job, &Axis::src);
  const uint64_t dst = position_of(job.dst) - job.dst.offset_bits, src = position_of(job.src) - job.src.offset_bits;
  return dst + dst_begin < src + src_end + 7 && src + src_begin < dst + dst_end + 7 && sides_overlap(job);
}

InPlace in_place_order(const Job &job) {
  const auto alike = [](const Axis &axis) { return axis.dst == axis.src; };
  if (job.conversion.to.bits != job.conversion.from.bits || !std::ranges::all_of(job.nest, alike) ||
      !in_one_space(job.dst, job.src))
    return InPlace::no;
  // A normalised nest ascends through the destination, and so through this source too.
  const uint64_t dst = position_of(job.dst), src = position_of(job.src);
  return dst == src ? InPlace::any_order : dst < src ? InPlace::ascending : InPlace::descending;
}

} // namespace dlf
