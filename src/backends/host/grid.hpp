// Cuts a job into boxes that fit the cache, and that are long runs on both sides.
#pragma once
#include "plan/job.hpp"

#include <cstdint>
#include <optional>

namespace dlf::host {

// Where a box starts in each operand, in elements.
struct Box {
  int64_t dst, src, scale, bias;
  size_t shape;
};

// The axes of a nest along which the source moves, those with the shortest stride first.
SmallVector<size_t, 8> source_order(const Nest &nest);

class Grid {
public:
  // `job` must outlive the grid.
  Grid(const Job &job, bool streaming);

  int64_t box_count() const { return box_count_; }
  // Boxes that may run on different threads start at a multiple of this: others share bytes of a packed destination.
  int64_t grain() const { return grain_; }

  // At most two axes are cut, and only the first and last part of each can be short, so there are few shapes.
  size_t shape_count() const { return shape_count_; }
  // The nest of one box, which may have axes of extent 1. Shape 0 is the largest.
  Nest shape(size_t number) const;

  // Nothing where an index is out of range.
  std::optional<Box> box(int64_t number) const;

private:
  // An axis in `count` parts. The first lacks `skew` elements, and the last has what is left.
  struct Cut {
    size_t axis;
    int64_t count, skew;
    // What the first and the last part add to a box's shape, if they are short.
    size_t first_shape, last_shape;
  };

  void add_cut(size_t axis, int64_t skew);
  int64_t packed_grain() const;

  const Job &job_;
  Nest whole_;
  SmallVector<Cut, 8> cuts_; // in the order of the boxes
  size_t shape_count_ = 1;
  int64_t box_count_ = 1, grain_ = 1;
};

} // namespace dlf::host
