// The pieces kernel: it copies many flat jobs of a batch, of any size and alignment, in one launch.
#pragma once
#include "backends/cuda/kernels/unaligned.hpp"

namespace dlf::cuda {

struct Pieces {
  static constexpr int phases = 1;
  using Shared = NoShared;

  static constexpr int vectors_per_thread = 2, block_bytes = vectors_per_thread * block_threads * 16;

  struct Piece {
    uint64_t dst, src;
    int32_t bytes;
    uint32_t first_block;
  };

  static constexpr uint32_t most_pieces = parameter_limit / sizeof(Piece);
  struct Parameter {
    Piece piece[most_pieces];
    uint32_t count;
  };

  // Blocks start on the destination's cache lines, so that no line crosses PCIe in two parts.
  static constexpr uint32_t blocks_of(const Piece &piece) {
    return (piece.dst % cache_line_bytes + piece.bytes + block_bytes - 1) / block_bytes;
  }

  template <int phase> static DLF_DEVICE void run(const Parameter &p, Shared & /*shared*/, Thread thread) {
    // A binary search for the piece that this block belongs to.
    uint32_t found = 0;
    DLF_UNROLL
    for (uint32_t step = 128; step > 0; step /= 2)
      if (found + step < p.count && p.piece[found + step].first_block <= thread.block)
        found += step;
    static_assert(most_pieces <= 256);
    const Piece &piece = p.piece[found];

    const auto position = [&](int u) {
      return static_cast<int32_t>((thread.block - piece.first_block) * block_bytes +
                                  (u * block_threads + thread.index) * 16 - piece.dst % cache_line_bytes);
    };
    const auto inside = [&](int u) { return position(u) > -16 && position(u) < piece.bytes; };
    UnalignedLoad<16> loads[vectors_per_thread] = {};
    DLF_EACH (u, vectors_per_thread)
      if (inside(u))
        loads[u] = UnalignedLoad<16>::fetch(piece.src + position(u), {piece.src, piece.bytes});
    DLF_EACH (u, vectors_per_thread)
      if (inside(u))
        store_valid<8>(piece.dst + position(u), loads[u].shifted(), ValidElements<16>::of(position(u), piece.bytes));
  }
};

} // namespace dlf::cuda
