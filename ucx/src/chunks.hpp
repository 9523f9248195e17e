// Cuts tensors into pieces, and groups the pieces into chunks. Does no I/O.
//
// A piece cannot start at every index: a DLPack tensor must start on a byte, and a block that shares a scale must stay
// whole. Each side therefore has an alignment for each axis, and pieces start at multiples of it. For example, int4
// with strides [3, 1] has the alignments [2, 2], and with strides [4, 1] it has [1, 2].
#pragma once
#include "wire.hpp"

namespace dlf::ucx {

// Not tuned. It takes a millisecond to copy, against microseconds for each message, and is small enough for a cache.
constexpr int64_t target_chunk_bytes = int64_t{2} << 20;

inline int64_t bits_of(DLDataType dtype) { return int64_t{dtype.bits} * dtype.lanes; }
bool is_empty(const Shape &shape);
// The least alignment that keeps both, on an axis of this extent.
int64_t common_alignment(int64_t first, int64_t second, int64_t extent);

// The part of a tensor that one piece holds.
struct Region {
  Shape origin, shape;

  // Its size when stored densely.
  int64_t bits(DLDataType dtype) const;
  int64_t bytes(DLDataType dtype) const { return (bits(dtype) + 7) / 8; }
};

// A piece of up to `target_bytes` that is long runs in the memory of both sides. It first takes enough of the sender's
// fastest axes to read whole cache lines, and then as much as fits of the receiver's. So for uint8 [64, 4000000] that
// is column-major in the sender and row-major in the receiver, it is [64, 32704]. Where both have one order, a piece is
// contiguous in both. The alignments may force a larger piece, so check the result with is_valid_piece.
Shape choose_piece(const Description &sent, const Order &receivers_order, int64_t target_bytes = target_chunk_bytes);
bool is_valid_piece(const Description &sent, const Shape &piece);

// Neighbouring tensors of a batch that are cut in the same way.
struct Run {
  size_t first; // in the batch
  DLDataType dtype;
  Shape shape;
  Cut cut;

  // For each tensor. They follow the cut's order, and the last along each axis may be smaller.
  int64_t region_count() const;
  Region region(int64_t index) const;
  // Whether the first of them is large enough for a chunk of its own.
  bool has_lone_pieces() const;
};

// The same region of some neighbouring tensors, which all belong to one run.
struct Pieces {
  size_t run, first, count;
  Region region;
  int64_t bytes_each;
};

// Its pieces follow each other with no gaps.
struct Chunk {
  std::vector<Pieces> pieces;
  int64_t bytes = 0;
};

// Gives the chunks of a batch in order. Both peers must group the pieces alike, so its rule is part of the protocol.
class Chunks {
public:
  // The runs must outlive this.
  explicit Chunks(std::span<const Run> runs) : runs_(runs) {}

  std::optional<Chunk> next();

private:
  std::span<const Run> runs_;
  // The next piece.
  size_t run_ = 0, tensor_ = 0;
  int64_t region_ = 0;
};

} // namespace dlf::ucx
