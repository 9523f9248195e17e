// Chooses the box that a block of the bricks kernel moves.
#include "backends/cuda/kernels/layout.hpp"

#include <algorithm>
#include <array>

namespace dlf::cuda {
namespace {

constexpr size_t most_axes = 8;
// Bounds a brick whose source is broadcast, and so takes no room.
constexpr int64_t most_brick_elements = 1 << 15;
// A source row may be padded twice to keep its stride's remainder.
constexpr int64_t row_padding = 2 * 15;

// Grows from one element, doubling along whichever side has the shorter rows, until shared memory is full. Only the
// first axis that is not whole, in each side's order, ever grows. So at most two axes end up cut.
class Brick {
public:
  explicit Brick(const Layout &layout) : axes_(layout.axes), element_bytes_(layout.mode.from / 8) {
    steps.fill(1);
    order_source();
    // The product of a row's axes, but for the last, must fit the table of offsets.
    while (dst_chain_ < axes_.size() && axes_[dst_chain_].dst == axes_[dst_chain_].order &&
           axes_[dst_chain_].order <= BricksShape::longest_period)
      dst_chain_++;
    grow(layout.mode.to / 8);
    even_out(dst_last());
    if (src_cut() < by_source.size())
      even_out(by_source[src_cut()]);
  }

  bool is_whole(size_t k) const { return steps[k] == axes_[k].extent; }
  // The last axis of a destination row.
  size_t dst_last() const {
    size_t k = 0;
    while (k + 1 < dst_chain_ && is_whole(k))
      k++;
    return k;
  }
  // In `by_source`: the first axis that is not whole, and how many make up a source row.
  size_t src_cut() const {
    size_t i = 0;
    while (i < by_source.size() && is_whole(by_source[i]))
      i++;
    return i;
  }
  size_t src_row_axes() const { return std::min(src_cut() + 1, src_chain_); }

  int64_t src_row_bytes() const {
    int64_t span = 1;
    for (const size_t k : std::span(by_source).first(src_row_axes()))
      span += std::abs(axes_[k].src) * (steps[k] - 1);
    return span * element_bytes_;
  }
  int64_t src_slots() const { return divide_up(src_row_bytes() + 16 - element_bytes_, 16); }

  std::array<int64_t, most_axes> steps;
  SmallVector<size_t, most_axes> by_source; // the axes that are not broadcast, the fastest first

private:
  // A source row goes on over small gaps, which cost nothing more to read than to skip.
  void order_source() {
    for (size_t k = 0; k < axes_.size(); k++) {
      if (axes_[k].src == 0)
        continue;
      by_source.push_back(k);
      for (size_t i = by_source.size() - 1; i > 0 && std::abs(axes_[by_source[i - 1]].src) > std::abs(axes_[k].src);
           i--)
        std::swap(by_source[i - 1], by_source[i]);
    }
    for (int64_t span = 1; src_chain_ < by_source.size(); src_chain_++) {
      const Step &axis = axes_[by_source[src_chain_]];
      if ((std::abs(axis.src) - span) * element_bytes_ > 16)
        break;
      span += std::abs(axis.src) * (axis.extent - 1);
    }
  }

  bool fits() const {
    if (elements_ <= block_threads) // even if each is a row of its own
      return true;
    int64_t rows = 1;
    for (const size_t k : std::span(by_source).subspan(src_row_axes()))
      rows *= steps[k];
    const int64_t slots = src_slots();
    return elements_ <= most_brick_elements && rows * slots <= BricksShape::loads_per_thread * block_threads &&
           rows * (slots * 16 + row_padding) <= BricksShape::buffer_bytes;
  }

  bool try_doubling(size_t k) {
    const int64_t old_steps = steps[k], old_elements = elements_;
    steps[k] = std::min(2 * old_steps, axes_[k].extent);
    elements_ = (old_elements >> std::countr_zero(static_cast<uint64_t>(old_steps))) * steps[k];
    if (steps[k] > old_steps && fits())
      return true;
    steps[k] = old_steps;
    elements_ = old_elements;
    return false;
  }

  void grow(int64_t dst_bytes) {
    for (bool dst_open = true, src_open = true; dst_open || src_open;) {
      const size_t last = dst_last(), cut = src_cut();
      if (dst_open &&
          (!src_open || cut >= src_chain_ || axes_[last].order * steps[last] * dst_bytes <= src_row_bytes()))
        dst_open = try_doubling(last);
      else
        src_open = cut < by_source.size() && try_doubling(by_source[cut]);
    }
  }

  // Makes the last brick along a cut nearly as full as the others, keeping the cut's alignment.
  void even_out(size_t k) {
    constexpr int64_t alignment = 32;
    if (is_whole(k))
      return;
    const int64_t even = divide_up(axes_[k].extent, divide_up(axes_[k].extent, steps[k]));
    steps[k] = steps[k] < alignment ? even : divide_up(even, alignment) * alignment;
  }

  std::span<const Step> axes_;
  int64_t element_bytes_, elements_ = 1;
  size_t src_chain_ = 0, dst_chain_ = 0;
};

using Strides = std::array<int64_t, most_axes>;

// Returns each axis's stride in shared memory, in elements.
Strides lay_out_source(const Layout &layout, const Brick &brick, Steps &rows, BricksShape &shape) {
  const int64_t bytes = layout.mode.from / 8, per_vector = 16 / bytes;
  Strides shared{};
  shape.src_row_begin = 0;
  shape.src_row_bytes = brick.src_row_bytes();
  shape.src_slots = Divisor::of(brick.src_slots());
  for (const size_t k : std::span(brick.by_source).first(brick.src_row_axes())) {
    shared[k] = layout.axes[k].src;
    shape.src_row_begin += std::min<int64_t>(shared[k], 0) * (brick.steps[k] - 1) * bytes;
  }
  int64_t used = shape.src_slots.value * per_vector;
  for (const size_t k : std::span(brick.by_source).subspan(brick.src_row_axes())) {
    if (brick.steps[k] == 1)
      continue;
    shared[k] = used + ((layout.axes[k].src - used) & (per_vector - 1));
    used = shared[k] * brick.steps[k];
    rows.push_back({brick.steps[k], shared[k], layout.axes[k].src, 0});
  }
  return shared;
}

} // namespace

std::optional<Grid> fit(const Layout &layout, Sides & /*sides*/, BricksShape &shape) {
  const Steps &axes = layout.axes;
  if (axes.size() > most_axes || axes[0].dst != 1 || layout.mode.from < 8)
    return {};
  const Brick brick(layout);
  Steps src_rows, dst_rows, period, bricks;
  const Strides shared = lay_out_source(layout, brick, src_rows, shape);

  const size_t last = brick.dst_last();
  const size_t cut = brick.src_cut() < brick.by_source.size() ? brick.by_source[brick.src_cut()] : last;
  const auto within = [&](size_t k) { return Step{brick.steps[k], axes[k].dst, shared[k], axes[k].order}; };
  const auto across = [&](size_t k) {
    const int64_t steps = brick.steps[k], count = divide_up(axes[k].extent, steps);
    return count == 1 ? Step{1} : Step{count, axes[k].dst * steps, axes[k].src * steps, axes[k].order * steps};
  };
  const auto cut_of = [&](size_t k) {
    return BricksShape::Cut{static_cast<uint32_t>(brick.steps[k]), static_cast<uint32_t>(axes[k].extent)};
  };

  bricks.push_back(across(last));
  bricks.push_back(cut == last ? Step{1} : across(cut));
  shape.length_cut = cut_of(last);
  shape.rows_cut = cut == last ? BricksShape::Cut{1, 1} : cut_of(cut);
  shape.rows_per_step = 1;
  for (size_t k = 0; k < axes.size(); k++) {
    if (k == last || k == cut)
      continue;
    (k < last ? period : brick.is_whole(k) ? dst_rows : bricks).push_back(brick.is_whole(k) ? within(k) : across(k));
    shape.rows_per_step *= k > last ? brick.steps[k] : 1;
  }
  if (cut != last)
    dst_rows.push_back(within(cut));

  Layout to_shared; // whose elements are the source's on both sides
  to_shared.mode = copying(layout.mode.from);
  if (!layout.fill(shape.bricks, bricks) || !to_shared.fill(shape.src_rows, src_rows) ||
      !layout.fill(shape.dst_rows, dst_rows) || !layout.fill(shape.period, period))
    return {};
  shape.period_size = Divisor::of(shape.period.size);
  shape.period_step = shared[last] * layout.mode.from / 8;
  const int lanes = brick_lanes(layout.mode);
  const int most_skew = layout.dst_aligned(bricks, lanes) && layout.dst_aligned(dst_rows, lanes) ? 0 : lanes - 1;
  shape.dst_slots = Divisor::of(divide_up(shape.period.size * brick.steps[last] + most_skew, lanes));
  return Grid{Form::bricks, shape.bricks.size * layout.slices};
}

} // namespace dlf::cuda
