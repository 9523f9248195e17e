#include "chunks.hpp"

#include <algorithm>
#include <numeric>
#include <ranges>

namespace dlf::ucx {
namespace {

// A piece of this size has a chunk to itself, so that it may cross without a copy.
constexpr int64_t min_lone_piece_bytes = 256 << 10;
// Smaller ones share a chunk, up to both of these limits.
constexpr int64_t max_shared_chunk_bytes = 2 << 20, max_pieces_in_chunk = 4096;
// Four cache lines. With more, a piece could less often be whole rows of the receiver's.
constexpr int64_t min_sender_run_bytes = 256;
constexpr int64_t cache_line_bits = 64 * 8, page_bits = 4096 * 8;

int64_t count_of(const Shape &shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

int64_t divide_up(int64_t extent, int64_t step) { return (extent + step - 1) / step; }

} // namespace

// The other extents of an empty shape may be of any size, so their product could overflow.
bool is_empty(const Shape &shape) { return std::ranges::find(shape, 0) != shape.end(); }

int64_t common_alignment(int64_t first, int64_t second, int64_t extent) {
  const int64_t whole = std::max<int64_t>(extent, 1);
  int64_t multiple = 0;
  return __builtin_mul_overflow(first / std::gcd(first, second), second, &multiple) ? whole : std::min(multiple, whole);
}

int64_t Region::bits(DLDataType dtype) const { return count_of(shape) * bits_of(dtype); }

Shape choose_piece(const Description &sent, const Order &receivers_order, int64_t target_bytes) {
  const Shape &shape = sent.shape;
  Shape piece(shape.size(), 1);
  if (is_empty(shape))
    return piece;
  for (size_t i = 0; i < shape.size(); i++)
    piece[i] = std::min(shape[i], sent.alignments[i]);
  // Lengthens the fastest axes, until they hold `run_bytes` or the piece is full.
  const auto grow = [&](const Order &order, int64_t run_bytes) {
    int64_t run_bits = bits_of(sent.dtype);
    for (const size_t i : std::views::reverse(order)) {
      const int64_t others_bits = count_of(piece) / piece[i] * bits_of(sent.dtype);
      const int64_t fitting = std::min(target_bytes * 8 / others_bits, run_bytes * 8 / run_bits);
      piece[i] = fitting >= shape[i] ? shape[i] : std::max(piece[i], fitting / sent.alignments[i] * sent.alignments[i]);
      if (piece[i] < shape[i])
        return;
      run_bits *= shape[i];
    }
  };
  grow(sent.order, min_sender_run_bytes);
  grow(receivers_order, target_bytes);
  // Rows that are whole pages apart compete for the same cache sets. One line less makes a transpose a fifth faster.
  if (const size_t last = shape.empty() ? 0 : receivers_order.back(); sent.order != receivers_order) {
    const int64_t line = std::max<int64_t>(cache_line_bits / bits_of(sent.dtype), 1);
    if (piece[last] < std::min(shape[last], count_of(piece)) && piece[last] > line &&
        piece[last] * bits_of(sent.dtype) % page_bits == 0 && line % sent.alignments[last] == 0)
      piece[last] -= line;
  }
  return piece;
}

bool is_valid_piece(const Description &sent, const Shape &piece) {
  const Shape &shape = sent.shape;
  if (piece.size() != shape.size())
    return false;
  if (is_empty(shape))
    return true;
  for (size_t i = 0; i < shape.size(); i++)
    if (piece[i] > shape[i] || (piece[i] < shape[i] && piece[i] % sent.alignments[i] != 0))
      return false;
  return count_of(piece) * bits_of(sent.dtype) <= max_chunk_bytes * 8;
}

int64_t Run::region_count() const {
  int64_t count = is_empty(shape) ? 0 : 1;
  for (size_t i = 0; count && i < shape.size(); i++)
    count *= divide_up(shape[i], cut.piece[i]);
  return count;
}

Region Run::region(int64_t index) const {
  Region region{shape, shape};
  for (const size_t i : std::views::reverse(cut.order)) {
    const int64_t across = divide_up(shape[i], cut.piece[i]);
    region.origin[i] = index % across * cut.piece[i];
    region.shape[i] = std::min(cut.piece[i], shape[i] - region.origin[i]);
    index /= across;
  }
  return region;
}

bool Run::has_lone_pieces() const { return !is_empty(shape) && region(0).bytes(dtype) >= min_lone_piece_bytes; }

std::optional<Chunk> Chunks::next() {
  Chunk chunk;
  for (int64_t taken = 0; run_ < runs_.size();) {
    const Run &run = runs_[run_];
    const int64_t regions = run.region_count();
    if (regions == 0 || tensor_ == run.cut.count) {
      run_++;
      tensor_ = 0;
      continue;
    }
    Region region = run.region(region_);
    const int64_t bytes = region.bytes(run.dtype);
    const bool is_alone = bytes >= min_lone_piece_bytes;
    const int64_t room =
        is_alone ? taken == 0 : std::min((max_shared_chunk_bytes - chunk.bytes) / bytes, max_pieces_in_chunk - taken);
    if (room == 0)
      break;
    // Tensors that are one piece each go in together.
    const int64_t count = regions == 1 ? std::min<int64_t>(room, run.cut.count - tensor_) : 1;
    chunk.pieces.push_back({run_, run.first + tensor_, static_cast<size_t>(count), std::move(region), bytes});
    chunk.bytes += count * bytes;
    taken += count;
    region_ = (region_ + 1) % regions;
    if (region_ == 0)
      tensor_ += count;
    if (is_alone)
      break;
  }
  return chunk.pieces.empty() ? std::nullopt : std::optional(std::move(chunk));
}

} // namespace dlf::ucx
