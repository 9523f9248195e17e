// Where a tensor's elements lie in a buffer.
#pragma once
#include "support/numbers.hpp"

#include <ostream>
#include <vector>

namespace suite {

using Shape = std::vector<int64_t>;

struct Layout {
  DLDataType dtype{};
  Shape shape{}, strides{};
  bool padded = false;
  // In bytes from the buffer's start: the element whose indexes are all 0, and the buffer's end.
  size_t origin = 0, size = 0;
  // How much of `origin` the tensor gives as byte_offset, and not in its data pointer.
  size_t byte_offset = 0;

  const Type &type() const { return type_of(dtype); }
  // Of one lane.
  int stored_bits() const { return padded && dtype.bits < 8 ? 8 : dtype.bits; }
  // Sets `origin` and `size`, so that the buffer has `before` and `after` guard bytes around the elements.
  Layout &with_guards(size_t before, size_t after);
};
std::ostream &operator<<(std::ostream &stream, const Layout &layout);

int64_t count_of(const Shape &shape);
Shape dense_strides(const Shape &shape);
// Both leave 256 guard bytes at either end.
Layout strided(DLDataType dtype, const Shape &shape, const Shape &strides, bool padded = false);
Layout dense(DLDataType dtype, const Shape &shape);
// The type of that name in NumPy or ml_dtypes.
inline DLDataType dtype(std::string_view name, uint16_t lanes = 1) { return type_named(name).dtype(lanes); }

// A layout's scalars, with the lanes as one more axis. Positions count bits from the buffer's start.
struct Grid {
  Shape shape, strides;
  int64_t origin;

  static Grid of(const Layout &layout);
  // Axis i of the result is axis axes[i]. Axes beyond that list stay in place.
  Grid transposed(const std::vector<int32_t> &axes) const;
  // By NumPy's rule.
  Grid broadcast(const Shape &to) const;
  Grid slice(int64_t index) const;
  // In row-major order.
  std::vector<int64_t> positions() const;
};

Code load_bits(const uint8_t *buffer, int64_t position, int count);
void store_bits(uint8_t *buffer, int64_t position, int count, Code code);

} // namespace suite
