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
  // At most two axes are cut with a remainder, so boxes have at most four shapes.
  static constexpr size_t most_shapes = 4;

  // `job` must outlive the grid.
  explicit Grid(const Job &job);

  int64_t box_count() const { return box_count_; }
  // Boxes that may run on different threads start at a multiple of this: others share bytes of a packed destination.
  int64_t grain() const { return grain_; }

  size_t shape_count() const { return size_t{1} << ragged_.size(); }
  // The nest of one box, which may have axes of extent 1. Shape 0 is the largest.
  Nest shape(size_t number) const;

  // Nothing where an index is out of range.
  std::optional<Box> box(int64_t number) const;

private:
  // A loop over boxes. `last_shape` is the bit that its last step sets in a box's shape.
  struct Step {
    Axis axis;
    size_t last_shape;
  };

  const Job &job_;
  Nest whole_;
  SmallVector<size_t, 2> ragged_;
  SmallVector<Step, 8> steps_;
  int64_t box_count_ = 1, grain_ = 1;
};

// Whether every byte that the job writes holds only its own elements.
bool owns_its_bytes(const Job &job);

} // namespace dlf::host
