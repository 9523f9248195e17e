// Chooses the brick that a block of the bricks kernel moves.
//
// For example, a dense float16 source [1048576, 5, 7] goes to [1048576, 7, 5]. The two short axes soon become whole,
// which makes 35 elements that are contiguous on both sides. The long axis then doubles up to 256: the brick is one
// source row of 17,920 bytes, and twice that would exceed the 20,480 that a block's threads load. So 4096 blocks run.
// The period is those 35 elements.
#include "backends/cuda/kernels/layout.hpp"

#include <algorithm>
#include <array>

namespace dlf::cuda {
namespace {

constexpr size_t most_axes = 8;
// Bounds a brick whose source is broadcast, and so takes no room.
constexpr int64_t most_brick_elements = 1 << 15;
// In shared memory, a source row may be padded twice to keep its strides equal to the source's modulo a vector's size.
constexpr int64_t row_padding = 2 * (most_vector_bytes - 1);

// Grows from one element, doubling along whichever side has the shorter rows, until shared memory is full. Only the
// first axis that is not whole, in each side's order, ever grows. So at most two axes end up cut.
class Brick {
public:
  explicit Brick(const Layout &layout) : axes_(layout.axes), element_bytes_(layout.mode.from / 8) {
    extents.fill(1);
    order_source();
    // The product of a row's axes, but for the last, must fit the table of offsets.
    while (dst_chain_ < axes_.size() && axes_[dst_chain_].dst == axes_[dst_chain_].linear &&
           axes_[dst_chain_].linear <= BricksShape::longest_period)
      dst_chain_++;
    grow(layout.mode.to / 8);
    even_out(dst_last());
    if (src_cut() < by_source.size())
      even_out(by_source[src_cut()]);
  }

  bool is_whole(size_t k) const { return extents[k] == axes_[k].extent; }
  // The slowest axis of a destination row.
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
      span += std::abs(axes_[k].src) * (extents[k] - 1);
    return span * element_bytes_;
  }
  int64_t src_row_vectors() const {
    return divide_up(src_row_bytes() + most_vector_bytes - element_bytes_, most_vector_bytes);
  }

  std::array<int64_t, most_axes> extents;   // the brick's own, along each axis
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
      const SliceAxis &axis = axes_[by_source[src_chain_]];
      if ((std::abs(axis.src) - span) * element_bytes_ > most_vector_bytes)
        break;
      span += std::abs(axis.src) * (axis.extent - 1);
    }
  }

  bool fits() const {
    if (elements_ <= block_threads) // even if each is a row of its own
      return true;
    int64_t rows = 1;
    for (const size_t k : std::span(by_source).subspan(src_row_axes()))
      rows *= extents[k];
    const int64_t vectors = src_row_vectors();
    return elements_ <= most_brick_elements && rows * vectors <= BricksShape::loads_per_thread * block_threads &&
           rows * (vectors * most_vector_bytes + row_padding) <= BricksShape::buffer_bytes;
  }

  bool try_doubling(size_t k) {
    const int64_t old_extent = extents[k], old_elements = elements_;
    extents[k] = std::min(2 * old_extent, axes_[k].extent);
    elements_ = (old_elements >> std::countr_zero(static_cast<uint64_t>(old_extent))) * extents[k];
    if (extents[k] > old_extent && fits())
      return true;
    extents[k] = old_extent;
    elements_ = old_elements;
    return false;
  }

  void grow(int64_t dst_bytes) {
    for (bool dst_open = true, src_open = true; dst_open || src_open;) {
      const size_t last = dst_last(), cut = src_cut();
      if (dst_open &&
          (!src_open || cut >= src_chain_ || axes_[last].linear * extents[last] * dst_bytes <= src_row_bytes()))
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
    const int64_t even = divide_up(axes_[k].extent, divide_up(axes_[k].extent, extents[k]));
    extents[k] = extents[k] < alignment ? even : divide_up(even, alignment) * alignment;
  }

  std::span<const SliceAxis> axes_;
  int64_t element_bytes_, elements_ = 1;
  size_t src_chain_ = 0, dst_chain_ = 0; // how many of each side's axes, from its fastest, may be part of a row
};

using Strides = std::array<int64_t, most_axes>;

// Returns each axis's stride in shared memory, in elements.
Strides lay_out_source(const Layout &layout, const Brick &brick, SliceAxes &rows, BricksShape &shape) {
  const int64_t bytes = layout.mode.from / 8, per_vector = most_vector_bytes / bytes;
  Strides shared{};
  shape.src_row_begin = 0;
  shape.src_row_bytes = brick.src_row_bytes();
  shape.src_row_vectors = Divisor::of(brick.src_row_vectors());
  for (const size_t k : std::span(brick.by_source).first(brick.src_row_axes())) {
    shared[k] = layout.axes[k].src;
    shape.src_row_begin += std::min<int64_t>(shared[k], 0) * (brick.extents[k] - 1) * bytes;
  }
  int64_t used = shape.src_row_vectors.value * per_vector;
  for (const size_t k : std::span(brick.by_source).subspan(brick.src_row_axes())) {
    if (brick.extents[k] == 1)
      continue;
    shared[k] = used + ((layout.axes[k].src - used) & (per_vector - 1));
    used = shared[k] * brick.extents[k];
    rows.push_back({brick.extents[k], shared[k], layout.axes[k].src, 0});
  }
  return shared;
}

} // namespace

std::optional<Grid> fit(const Layout &layout, Bases & /*bases*/, BricksShape &shape) {
  const SliceAxes &axes = layout.axes;
  if (axes.size() > most_axes || axes[0].dst != 1 || layout.mode.from < 8)
    return {};
  const Brick brick(layout);
  SliceAxes src_rows, dst_rows, period, bricks;
  const Strides shared = lay_out_source(layout, brick, src_rows, shape);

  const size_t last = brick.dst_last();
  const size_t cut = brick.src_cut() < brick.by_source.size() ? brick.by_source[brick.src_cut()] : last;
  const auto within = [&](size_t k) { return SliceAxis{brick.extents[k], axes[k].dst, shared[k], axes[k].linear}; };
  const auto across = [&](size_t k) {
    const int64_t extent = brick.extents[k], count = divide_up(axes[k].extent, extent);
    return count == 1 ? SliceAxis{1}
                      : SliceAxis{count, axes[k].dst * extent, axes[k].src * extent, axes[k].linear * extent};
  };
  const auto cut_of = [&](size_t k) {
    return BricksShape::Cut{static_cast<uint32_t>(brick.extents[k]), static_cast<uint32_t>(axes[k].extent)};
  };

  bricks.push_back(across(last));
  bricks.push_back(cut == last ? SliceAxis{1} : across(cut));
  shape.length_cut = cut_of(last);
  shape.rows_cut = cut == last ? BricksShape::Cut{1, 1} : cut_of(cut);
  shape.rows_per_step = 1;
  for (size_t k = 0; k < axes.size(); k++) {
    if (k == last || k == cut)
      continue;
    (k < last ? period : brick.is_whole(k) ? dst_rows : bricks).push_back(brick.is_whole(k) ? within(k) : across(k));
    shape.rows_per_step *= k > last ? brick.extents[k] : 1;
  }
  if (cut != last)
    dst_rows.push_back(within(cut));

  Layout to_shared; // whose elements are the source's on both sides
  to_shared.mode = copying(layout.mode.from);
  if (!layout.fill(shape.bricks, bricks) || !to_shared.fill(shape.src_rows, src_rows) ||
      !layout.fill(shape.dst_rows, dst_rows) || !layout.fill(shape.period, period))
    return {};
  shape.period_size = Divisor::of(shape.period.size);
  shape.period_stride = shared[last] * layout.mode.from / 8;
  const int vector_width = brick_vector_width(layout.mode);
  const int most_misalignment =
      layout.dst_aligned(bricks, vector_width) && layout.dst_aligned(dst_rows, vector_width) ? 0 : vector_width - 1;
  shape.dst_row_vectors =
      Divisor::of(divide_up(shape.period.size * brick.extents[last] + most_misalignment, vector_width));
  return Grid{Form::bricks, shape.bricks.size * layout.slices};
}

} // namespace dlf::cuda
