#include "support/layout.hpp"

#include <algorithm>
#include <cstring>

namespace suite {
namespace {

std::ostream &print(std::ostream &stream, const Shape &values) {
  stream << '[';
  for (size_t i = 0; i < values.size(); i++)
    stream << (i ? "," : "") << values[i];
  return stream << ']';
}

} // namespace

Layout &Layout::with_guards(size_t before, size_t after) {
  const int64_t element_bits = stored_bits() * dtype.lanes;
  int64_t bits_below = 0, bits_from_origin = element_bits;
  for (size_t i = 0; i < shape.size() && count_of(shape) > 0; i++)
    (strides[i] < 0 ? bits_below : bits_from_origin) += std::abs((shape[i] - 1) * strides[i]) * element_bits;
  origin = before + (bits_below + 7) / 8;
  size = origin + (bits_from_origin + 7) / 8 + after;
  return *this;
}

std::ostream &operator<<(std::ostream &stream, const Layout &layout) {
  stream << (layout.padded ? "padded " : "") << layout.type().name << 'x' << layout.dtype.lanes << ' ';
  print(print(stream, layout.shape) << " strides ", layout.strides);
  return stream << " at byte " << layout.origin << " of " << layout.size << ", byte_offset " << layout.byte_offset;
}

int64_t count_of(const Shape &shape) {
  int64_t count = 1;
  for (const int64_t extent : shape)
    count *= extent;
  return count;
}

Shape dense_strides(const Shape &shape) {
  Shape strides(shape.size(), 1);
  for (size_t i = shape.size(); i > 1; i--)
    strides[i - 2] = strides[i - 1] * shape[i - 1];
  return strides;
}

Layout strided(DLDataType dtype, const Shape &shape, const Shape &strides, bool padded) {
  return Layout{dtype, shape, strides, padded}.with_guards(256, 256);
}

Layout dense(DLDataType dtype, const Shape &shape) { return strided(dtype, shape, dense_strides(shape)); }

Grid Grid::of(const Layout &layout) {
  Grid grid{layout.shape, layout.strides, static_cast<int64_t>(layout.origin) * 8};
  for (size_t i = 0; i < grid.shape.size(); i++)
    grid.strides[i] = grid.shape[i] > 1 ? grid.strides[i] * layout.dtype.lanes * layout.stored_bits() : 0;
  if (layout.dtype.lanes > 1) {
    grid.shape.push_back(layout.dtype.lanes);
    grid.strides.push_back(layout.stored_bits());
  }
  return grid;
}

Grid Grid::transposed(const std::vector<int32_t> &axes) const {
  Grid grid = *this;
  for (size_t i = 0; i < axes.size(); i++) {
    grid.shape[i] = shape[axes[i]];
    grid.strides[i] = strides[axes[i]];
  }
  return grid;
}

Grid Grid::broadcast(const Shape &to) const {
  Grid grid{to, Shape(to.size()), origin};
  // An axis of length 1 has the stride 0 already.
  std::ranges::copy_backward(strides, grid.strides.end());
  return grid;
}

Grid Grid::slice(int64_t index) const {
  return {{shape.begin() + 1, shape.end()}, {strides.begin() + 1, strides.end()}, origin + index * strides[0]};
}

std::vector<int64_t> Grid::positions() const {
  std::vector<int64_t> all{origin};
  for (size_t axis = 0; axis < shape.size(); axis++) {
    std::vector<int64_t> finer;
    finer.reserve(all.size() * shape[axis]);
    for (const int64_t position : all)
      for (int64_t i = 0; i < shape[axis]; i++)
        finer.push_back(position + i * strides[axis]);
    all = std::move(finer);
  }
  return all;
}

Code load_bits(const uint8_t *buffer, int64_t position, int count) {
  Code code = 0;
  if (count >= 8)
    std::memcpy(&code, buffer + position / 8, count / 8);
  else
    for (int i = 0; i < count; i++, position++)
      code |= ((buffer[position / 8] >> (position % 8)) & 1U) << i;
  return code;
}

void store_bits(uint8_t *buffer, int64_t position, int count, Code code) {
  if (count >= 8)
    std::memcpy(buffer + position / 8, &code, count / 8);
  else
    for (int i = 0; i < count; i++, position++) {
      const unsigned bit = 1U << (position % 8);
      buffer[position / 8] = (code >> i) & 1 ? buffer[position / 8] | bit : buffer[position / 8] & ~bit;
    }
}

} // namespace suite
