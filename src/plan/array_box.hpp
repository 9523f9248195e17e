// Lays a tensor over a box of an array. This throws where the two do not fit each other.
#pragma once
#include "core/array_format.hpp"
#include "core/view.hpp"
#include "plan/job.hpp"

#include <array>
#include <optional>

namespace dlf {

enum class Direction : uint8_t { into_array, out_of_array };

// Both are x, y and z. An axis that the array lacks has the origin 0 and the extent 1.
struct Box {
  std::array<int64_t, 3> origin, extent;

  int64_t count() const { return extent[0] * extent[1] * extent[2]; }
};

// Rows of cells in linear memory.
struct Pitched {
  Place place;
  int64_t row_bytes;  // from one row to the next
  int64_t slice_rows; // from one slice to the next

  static Pitched dense(const Place &place, const Box &box, int64_t cell_bytes) {
    return {place, box.extent[0] * cell_bytes, box.extent[1]};
  }
};

// An array has no addresses, so jobs count its values as if it were dense [depth, height, width, values], but with a
// spare cell after each row and a spare row after each slice. Those keep a job's axes from being merged, so that the
// box which any chunk of it covers can be worked out again.
struct ArrayGrid {
  // With `decoded`, its cells are texels of four float32.
  ArrayGrid(const ArrayDesc &array, bool decoded);

  // Each takes a job that has the array as one side.
  Box box_of(const Job &job, Side side) const;
  // The job's other side, if that holds the box's cells as they are, in rows that follow one another.
  std::optional<Pitched> pitched(const Job &job, Side side) const;
  // Makes the job use a buffer that holds its box densely, and returns the job between that and the array. In both the
  // buffer's place is only an offset.
  Job through_buffer(Job &job, Side side) const;

  int64_t values, row, slice; // the strides of x, y and z
};

// The two sides of a copy between a tensor and a box of an array.
struct ArrayBox {
  // The tensor has its axes in the array's order, and `origin` counts texels. `place` names the array.
  ArrayBox(const ArrayDesc &array, const Place &place, View whole, std::span<const uint64_t, 3> origin,
           Direction direction);

  // The same for a tensor that already has four axes, and covers the whole array.
  static ArrayBox whole(const ArrayDesc &array, const Place &place, View tensor);

  // Both are [depth, height, width, values], without lanes. They may lack the last of the array's values.
  View tensor, cells;
  // Whether the tensor holds texels and the cells are their blocks, so that a codec goes between them, and no copy.
  bool coded = false;
};

bool holds_fractions(const View &tensor);
// Whether a tensor with `given` channels fits texels of `channels`.
bool fits_channels(int64_t given, int64_t channels);

// The compressed blocks that hold these texels.
Box cells_of(const Box &texels, const ArrayFormat &format);

// The stored value that a texture reads as 1, repeated to fill 32 bits.
uint32_t opaque_alpha(const ArrayFormat &format);

} // namespace dlf
