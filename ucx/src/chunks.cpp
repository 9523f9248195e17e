#include "chunks.hpp"

#include <algorithm>
#include <numeric>

namespace dlf::ucx {
namespace {

// The other extents of an empty shape may be of any size, so their product could overflow.
bool is_empty(const Shape &shape) { return std::ranges::find(shape, 0) != shape.end(); }

int64_t count_of(const Shape &shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

int64_t divide_up(int64_t extent, int64_t step) { return (extent + step - 1) / step; }

} // namespace

int64_t Region::bits(int scalar_bits) const { return count_of(shape) * scalar_bits; }

Shape chunk_shape(const Shape &shape, const Shape &alignments, int scalar_bits, int64_t target_bytes) {
  Shape chunk(shape.size(), 1);
  if (is_empty(shape))
    return chunk;
  for (size_t i = 0; i < shape.size(); i++)
    chunk[i] = std::min(shape[i], alignments[i]);
  for (size_t i = shape.size(); i-- > 0;) {
    const int64_t fitting = target_bytes * 8 / (count_of(chunk) / chunk[i] * scalar_bits);
    chunk[i] = fitting >= shape[i] ? shape[i] : std::max(chunk[i], fitting / alignments[i] * alignments[i]);
    if (chunk[i] < shape[i])
      break;
  }
  return chunk;
}

bool is_valid_chunk(const Shape &shape, const Shape &alignments, int scalar_bits, const Shape &chunk) {
  if (chunk.size() != shape.size())
    return false;
  if (is_empty(shape))
    return true;
  for (size_t i = 0; i < shape.size(); i++)
    if (chunk[i] > shape[i] || (chunk[i] < shape[i] && chunk[i] % alignments[i] != 0))
      return false;
  return count_of(chunk) * scalar_bits <= max_chunk_bytes * 8;
}

Chunks::Chunks(Shape shape, Shape chunk) : shape_(std::move(shape)), chunk_(std::move(chunk)) {
  if (is_empty(shape_))
    count_ = 0;
  for (size_t i = 0; count_ && i < shape_.size(); i++)
    count_ *= divide_up(shape_[i], chunk_[i]);
}

Region Chunks::operator[](int64_t index) const {
  Region region{shape_, shape_};
  for (size_t i = shape_.size(); i-- > 0;) {
    const int64_t across = divide_up(shape_[i], chunk_[i]);
    region.origin[i] = index % across * chunk_[i];
    region.shape[i] = std::min(chunk_[i], shape_[i] - region.origin[i]);
    index /= across;
  }
  return region;
}

} // namespace dlf::ucx
