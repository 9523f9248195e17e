// Lays a tensor over a box of an array. This throws where the two do not fit each other.
#pragma once
#include "core/array_format.hpp"
#include "core/view.hpp"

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

struct ArrayBox {
  // The tensor has its axes in the array's order, and `origin` counts texels.
  ArrayBox(const ArrayDesc &array, View whole, std::span<const uint64_t, 3> origin, Direction direction);

  View tensor;          // as [depth, height, width, values], without lanes
  Box box{};            // in cells, or in texels if it is decoded
  bool decoded = false; // the texture unit turns each texel into four float32
  Type type;            // of what the tensor is converted to or from
  int64_t values;       // of that type in a step of the box; the tensor may lack the last ones

  int64_t step_bytes() const { return values * element_of(type).bytes(); }
  // The tensor's memory, if it holds the array's cells as they are, in rows that follow one another.
  std::optional<Pitched> pitched() const;

  // The size of the bands that cut the box into whole slices, or whole rows, of at most `bytes`.
  Box largest_band(int64_t bytes) const;
  // The two sides of the copy between the tensor and a dense buffer that holds one band.
  View tensor_in(const Box &band) const;
  View buffer_for(const Box &band, const Place &buffer) const;
};

// The compressed blocks that hold these texels.
Box cells_of(const Box &texels, const ArrayFormat &format);

// The stored value that a texture reads as 1, repeated to fill 32 bits.
uint32_t opaque_alpha(const ArrayFormat &format);

} // namespace dlf
