// The tiles kernel: the sides differ in their fastest axis, so a block transposes a square tile through shared memory.
//
//   phase 0  fills two tables with the addresses of the tile's rows, in the source and in the destination;
//   phase 1  loads each source row as vectors, which are swizzled so that a column spreads over the memory banks;
//   phase 2  reads each column, converts it, and stores it as a row of the destination.
//
// Converting on the way out needs fewer registers than on the way in. Ragged tiles are for rows that are not aligned.
#pragma once
#include "backends/cuda/kernels/tuned.hpp"

namespace dlf::cuda {

struct TilesShape {
  // Axes that together are contiguous in the source, and in the destination. Tables in shared memory hold where a
  // tile's rows lie, so several short axes serve as well as a long one.
  Loops<4> src_run, dst_run;
  Loops<6> rest;
  Divisor across, down; // tiles along the source's run, and along the destination's
  // Where the destination's rows are unaligned, a tile also loads this many elements before its own. Each row can then
  // move its ends back to a vector's boundary, and only the ends of a whole run are stored by element.
  int32_t halo;
};

// In elements. With these large tiles, a prototype reached 0.91 to 0.97 of a flat copy's speed on an H100, for elements
// of 1, 2 and 4 bytes.
constexpr int tile_edge(Form form, Mode mode) {
  const int large = mode.vector_width() > 4 ? 128 : mode.vector_width() == 4 ? 64 : 32;
  return form == Form::small_tiles ? large / 2 : large;
}

template <Form form, Mode mode> struct Tiles {
  using Base = Tuned<form, TilesShape, mode>;
  using Parameter = Base::Parameter;
  static constexpr int phases = 3;
  static constexpr bool ragged = form == Form::ragged_tiles;
  static constexpr int vector_width = Base::vector_width, from_bytes = Base::from / 8;
  // Left to itself, the compiler spills on sm_80 to fit one block more.
  static constexpr int least_blocks_per_sm = ragged && vector_width > 4 ? 5 : 0;
  static constexpr int edge = tile_edge(form, mode), row_vectors = edge / vector_width;
  static constexpr int rows_at_once = block_threads / row_vectors, rows_per_thread = edge / rows_at_once;

  struct alignas(16) Shared {
    Base::In tile[edge][row_vectors];
    Vector<16> dst_row[edge]; // a Target
    Vector<8> src_row[edge];  // an address, or null
  };

  // The position of the tile's first element along each run, and its number among the other axes and the slices.
  struct Corner {
    int32_t src, dst;
    uint32_t rest;
  };

  static DLF_DEVICE Corner corner_of(const TilesShape &shape, uint32_t block) {
    const uint32_t down = shape.down.split(block), across = shape.across.split(block);
    return {static_cast<int32_t>(across * edge), static_cast<int32_t>(down * (edge - halo_of(shape))), block};
  }
  static DLF_DEVICE int32_t halo_of(const TilesShape &shape) { return ragged ? shape.halo : 0; }

  static DLF_DEVICE void fill_tables(const Parameter &p, Shared &shared, const Corner &corner, uint32_t thread) {
    const TilesShape &shape = p.shape;
    if (thread >= 2 * edge)
      return;
    const ItemStart origin = Base::find(p, shape.rest, corner.rest);
    if (thread < edge) {
      const uint32_t row = corner.dst - halo_of(shape) + thread;
      Vector<8> address{};
      if (row < shape.dst_run.size && !origin.skipped())
        address.set<64>(0, origin.src + shape.dst_run.locate(row).src + int64_t{corner.src} * from_bytes);
      store_shared(&shared.src_row[thread], address);
    } else {
      const uint32_t row = corner.src + thread - edge;
      Target target{};
      if (row < shape.src_run.size && !origin.skipped()) {
        const Offsets at = shape.src_run.locate(row);
        target = origin.dst.advanced(at.dst + int64_t{corner.dst} * Base::to / 8, at.linear + corner.dst);
      }
      store_shared_target(&shared.dst_row[thread - edge], target);
    }
  }

  static DLF_DEVICE void load_tile(const Parameter &p, Shared &shared, const Corner &corner, uint32_t thread) {
    const uint32_t vector = thread % row_vectors, first_row = thread / row_vectors;
    if (corner.src + vector * vector_width >= p.shape.src_run.size)
      return;
    const auto row_address = [&](uint32_t row) { return load_shared<8>(&shared.src_row[row]).template get<64>(0); };
    const auto keep = [&](uint32_t row, const Base::In &in) {
      store_shared(&shared.tile[row][vector ^ row / vector_width % row_vectors], in);
    };
    if constexpr (ragged) {
      static_assert(Base::plain, "the span is that of slice 0");
      const SourceSpan span{p.bases.src + p.bases.span.begin, p.bases.span.size};
      constexpr int batch = rows_per_thread < 4 ? rows_per_thread : 4;
      DLF_NO_UNROLL
      for (uint32_t row = first_row; row < edge; row += batch * rows_at_once) {
        UnalignedLoad<Base::in_bytes> loads[batch] = {};
        DLF_EACH (u, batch)
          if (const uint64_t address = row_address(row + u * rows_at_once))
            loads[u] = UnalignedLoad<Base::in_bytes>::fetch(address + vector * Base::in_bytes, span);
        DLF_EACH (u, batch)
          keep(row + u * rows_at_once, loads[u].shifted());
      }
    } else {
      typename Base::In in[rows_per_thread] = {};
      DLF_EACH (u, rows_per_thread)
        if (const uint64_t address = row_address(first_row + u * rows_at_once))
          in[u] = load<Base::in_bytes>(address + vector * Base::in_bytes);
      DLF_EACH (u, rows_per_thread)
        keep(first_row + u * rows_at_once, in[u]);
    }
  }

  // The vector that starts `first` rows down a column of the tile.
  static DLF_DEVICE Base::In read_column(const Shared &shared, uint32_t column, uint32_t first) {
    const auto *tile = reinterpret_cast<const std::byte *>(shared.tile);
    const auto start = [&](uint32_t swizzle) {
      return (first * row_vectors + (column / vector_width ^ swizzle)) * Base::in_bytes +
             column % vector_width * from_bytes;
    };
    const uint32_t upper = start(first / vector_width), lower = start((first / vector_width + 1) % row_vectors);
    typename Base::In in{};
    DLF_EACH (i, vector_width) {
      const uint32_t at = ragged && first % vector_width >= static_cast<uint32_t>(vector_width - i) ? lower : upper;
      in.set_element(i, load_shared<from_bytes>(tile + at + i * row_vectors * Base::in_bytes));
    }
    return in;
  }

  static DLF_DEVICE void store_column(const Parameter &p, const Shared &shared, const Corner &corner, uint32_t vector,
                                      uint32_t column) {
    if constexpr (ragged && from_bytes < 4) {
      // A warp's columns read different rows, so they must lie in different words to keep to different banks.
      constexpr uint32_t per_word = 4 / from_bytes;
      column = column / (4 * per_word) * (4 * per_word) + column % 4 * per_word + column / 4 % per_word;
    }
    const Target row = load_shared_target(&shared.dst_row[column]);
    const int32_t misalignment = ragged ? row.address % Base::out_bytes * 8 / Base::to : 0,
                  first = vector * vector_width - misalignment;
    const auto length = static_cast<int32_t>(p.shape.dst_run.size);
    if (!row.address || corner.dst + first >= length)
      return;
    const Target target = row.advanced(first * Base::to / 8, first);
    const auto out = Base::convert(p, read_column(shared, column, first + halo_of(p.shape)), target);
    if constexpr (ragged)
      store_valid<Base::to>(target.address, out, ValidElements<vector_width>::of(corner.dst + first, length));
    else
      store(target.address, out);
  }

  template <int phase> static DLF_DEVICE void run(const Parameter &p, Shared &shared, Thread thread) {
    const Corner corner = corner_of(p.shape, thread.block);
    const uint32_t vector = thread.index % row_vectors, column = thread.index / row_vectors;
    if constexpr (phase == 0) {
      fill_tables(p, shared, corner, thread.index);
    } else if constexpr (phase == 1) {
      load_tile(p, shared, corner, thread.index);
    } else if constexpr (Base::plain && !ragged) {
      DLF_EACH (u, rows_per_thread)
        store_column(p, shared, corner, vector, column + u * rows_at_once);
    } else if (static_cast<int32_t>(vector * vector_width) < edge - halo_of(p.shape)) {
      DLF_NO_UNROLL
      for (int u = 0; u < rows_per_thread; u++)
        store_column(p, shared, corner, vector, column + u * rows_at_once);
    }
  }
};

} // namespace dlf::cuda
