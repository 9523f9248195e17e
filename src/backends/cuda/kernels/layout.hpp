// A job's layout alone, as the tuned kernels see it, and the functions that fit each kernel's shape to one.
#pragma once
#include "backends/cuda/kernels/table.hpp"
#include "plan/job.hpp"

#include <span>

namespace dlf::cuda {

// An axis of one slice. Strides count elements; `linear` is the product of the extents before it.
struct SliceAxis {
  int64_t extent, dst, src, linear;
};
using SliceAxes = SmallVector<SliceAxis, 8>;

// Where one side's slices start, in bits.
struct Starts {
  uint64_t first = 0;
  uint64_t distances = 0; // the bitwise or of their distances from the first, which shows the alignment that all have

  uint64_t all() const { return first | distances; }
};

struct Layout {
  // A copy's elements are the widest words that it can move, whatever its type: aligned rows of 64 float16 are rows of
  // 8 elements of 128 bits.
  Mode mode;
  // A packed source whose elements all start at one bit of their bytes is read as padded bytes, shifted down by that.
  Conversion conversion;
  int src_shift = 0;
  bool factors_vary = false; // within a slice
  SliceAxes axes;            // of one slice, as in a normalised nest
  int64_t slices;
  Starts dst_starts, src_starts;
  Bases bases;

  // Of jobs that differ only in their addresses, each of which becomes a slice. A misaligned copy is restated in
  // narrower words. Nothing if a conversion's destination is misaligned, or a packed source cannot be read in bytes.
  static std::optional<Layout> of(std::span<const Job *const> jobs);

  Loop loop_of(const SliceAxis &axis) const {
    return {Divisor::of(axis.extent), static_cast<int32_t>(axis.linear), axis.dst * mode.to / 8,
            axis.src * mode.from / 8};
  }
  // False if the loops cannot hold so many.
  template <int capacity> bool fill(Loops<capacity> &loops, std::span<const SliceAxis> along) const {
    if (along.size() > capacity)
      return false;
    loops.count = 0;
    loops.size = 1;
    for (const SliceAxis &axis : along) {
      loops.loop[loops.count++] = loop_of(axis);
      loops.size *= axis.extent;
    }
    return true;
  }

  // Whether every slice, and every step along these axes, starts on a vector of `vector_width` elements.
  bool dst_aligned(std::span<const SliceAxis> along, int vector_width) const;
  bool src_aligned(std::span<const SliceAxis> along, int vector_width) const {
    return src_aligned(along, vector_width, bases);
  }
  // For a source whose start has moved, because `fit` has reversed an axis.
  bool src_aligned(std::span<const SliceAxis> along, int vector_width, const Bases &moved) const;
};

constexpr int64_t divide_up(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }

struct Grid {
  Form form;
  int64_t blocks;
};

// Each gives nothing if the layout does not suit the kernel. `bases` starts as the layout's, and is moved to the
// far end of any axis that is reversed.
std::optional<Grid> fit(const Layout &layout, Bases &bases, RowsShape &shape);
std::optional<Grid> fit(const Layout &layout, Bases &bases, GatherShape &shape);
std::optional<Grid> fit(const Layout &layout, Bases &bases, ChannelsShape &shape);
std::optional<Grid> fit(const Layout &layout, Bases &bases, TilesShape &shape);
std::optional<Grid> fit(const Layout &layout, Bases &bases, BricksShape &shape);

} // namespace dlf::cuda
