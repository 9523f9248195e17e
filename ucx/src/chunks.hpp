// Cuts a tensor into chunks. Does no I/O. Shapes here count scalars: the lanes of a vector type are one more axis.
//
// A DLPack tensor must start on a byte, so with a type smaller than a byte a chunk cannot start at every index. Each
// side therefore has an alignment for each axis, and chunks start at multiples of it. For example, int4 with strides
// [3, 1] has the alignments [2, 2], and with strides [4, 1] it has [1, 2].
#pragma once
#include "wire.hpp"

namespace dlf::ucx {

// The part of a tensor that one chunk holds.
struct Region {
  Shape origin, shape;

  // Its size when stored densely.
  int64_t bits(int scalar_bits) const;
  int64_t bytes(int scalar_bits) const { return (bits(scalar_bits) + 7) / 8; }
};

// Takes as much of the last axes as fits `target_bytes`, so that a chunk of a row-major tensor is contiguous. The
// alignments may force a larger chunk, so check the result with is_valid_chunk.
Shape chunk_shape(const Shape &shape, const Shape &alignments, int scalar_bits, int64_t target_bytes);
bool is_valid_chunk(const Shape &shape, const Shape &alignments, int scalar_bits, const Shape &chunk);

// The regions that cover a shape, in row-major order. The last one along each axis may be smaller.
class Chunks {
public:
  Chunks(Shape shape, Shape chunk);

  int64_t count() const { return count_; }
  Region operator[](int64_t index) const;

private:
  Shape shape_, chunk_;
  int64_t count_ = 1;
};

} // namespace dlf::ucx
