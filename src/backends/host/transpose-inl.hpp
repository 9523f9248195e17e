// The kernels that transpose. Included once for each target, inside its namespace, by layouts.cpp.

// Transposes one square of cells in each block of a vector. Each round interleaves vector i with vector i + side / 2,
// and log2(side) rounds transpose the square. For cells of 4 bytes:
//
//     a0 a1 a2 a3      a0 c0 a1 c1      a0 b0 c0 d0
//     b0 b1 b2 b3  ->  a2 c2 a3 c3  ->  a1 b1 c1 d1
//     c0 c1 c2 c3      b0 d0 b1 d1      a2 b2 c2 d2
//     d0 d1 d2 d3      b2 d2 b3 d3      a3 b3 c3 d3
template <class V, size_t Side> HWY_INLINE void transpose_in_blocks(std::array<V, Side> &square) {
  const hn::DFromV<V> cells;
  std::array<V, Side> next;
  HWY_UNROLL(4)
  for (size_t bit = 1; bit < Side; bit *= 2) {
    HWY_UNROLL(8)
    for (size_t i = 0; i < Side / 2; i++) {
      next[2 * i] = hn::InterleaveLower(cells, square[i], square[i + Side / 2]);
      next[2 * i + 1] = hn::InterleaveUpper(cells, square[i], square[i + Side / 2]);
    }
    HWY_UNROLL(16)
    for (size_t i = 0; i < Side; i++)
      square[i] = next[i];
  }
}

// The bytes that `transpose_squares` reads of each column.
template <class D> constexpr size_t column_bytes = hn::MaxLanes(D()) == cache_line ? 2 * block_bytes : block_bytes;

// Writes a vector of each row. `column_at(i)` is where column i is read, and `row_at(i)` where row i is written.
template <class T, class D, class ColumnAt, class RowAt>
HWY_INLINE void transpose_squares(D d, ColumnAt column_at, RowAt row_at) {
  constexpr size_t side = block_bytes / sizeof(T), second = (hn::MaxLanes(d) - column_bytes<D>) / sizeof(T);
  const hn::Repartition<T, D> cells;
  const auto squares_from = [&](size_t first) HWY_ATTR {
    std::array<hn::Vec<decltype(cells)>, side> square;
    HWY_UNROLL(16)
    for (size_t i = 0; i < side; i++)
      square[i] = hn::BitCast(cells, load_blocks(d, column_at(first + i), column_at(first + second + i)));
    transpose_in_blocks(square);
    return square;
  };
  const auto left = squares_from(0);
  if constexpr (column_bytes<D> == block_bytes) {
    HWY_UNROLL(16)
    for (size_t i = 0; i < side; i++)
      store(hn::BitCast(d, left[i]), row_at(i));
  } else {
    // The even blocks hold the upper rows, and the odd blocks the lower.
    const auto right = squares_from(side);
    HWY_UNROLL(16)
    for (size_t i = 0; i < side; i++) {
      store(hn::BitCast(d, hn::InterleaveEvenBlocks(cells, left[i], right[i])), row_at(i));
      store(hn::BitCast(d, hn::InterleaveOddBlocks(cells, left[i], right[i])), row_at(side + i));
    }
  }
}

HWY_INLINE auto listed(const std::byte *from, const Offset *columns) {
  return [=](size_t i) { return from + columns[i].from; };
}

// Calls `body` with a zero of the cells' type, and the tag of the widest vector that a row fills.
template <class Body> HWY_INLINE void with_squares(int64_t cell_bytes, size_t column_count, Body body) {
  const auto with_cell = [&](auto cell) HWY_ATTR {
    return column_count * sizeof cell >= widest_bytes ? body(cell, Widest()) : body(cell, OneBlock());
  };
  return cell_bytes == 1   ? with_cell(uint8_t{})
         : cell_bytes == 2 ? with_cell(uint16_t{})
         : cell_bytes == 4 ? with_cell(uint32_t{})
                           : with_cell(uint64_t{});
}

// If the squares do not divide a side, the last ones overlap their neighbours, and move some cells twice.
template <class T, class D>
HWY_NOINLINE void transpose_with(std::byte *to, const std::byte *from, const Transpose &transpose) {
  constexpr size_t height = block_bytes / sizeof(T), width = hn::MaxLanes(D()) / sizeof(T);
  const Offset *const rows = transpose.rows.begin(), *const columns = transpose.columns.begin();
  const size_t row_count = transpose.rows.size(), column_count = transpose.columns.size();
  for (size_t j = 0; j < column_count; j += width) {
    const size_t column = std::min(j, column_count - width);
    for (size_t i = 0; i < row_count; i += height) {
      const size_t row = std::min(i, row_count - height);
      transpose_squares<T>(D(), listed(from + row * sizeof(T), columns + column),
                           [=](size_t k) { return to + rows[row + k].to + column * sizeof(T); });
    }
  }
}

inline void transpose_cells(std::byte *to, const std::byte *from, const Transpose &transpose) {
  with_squares(transpose.cell_bytes, transpose.columns.size(),
               [&]<class T, class D>(T, D) HWY_ATTR { transpose_with<T, D>(to, from, transpose); });
}

template <class T, class D>
HWY_NOINLINE HWY_FLATTEN void transpose_matrix_with(std::byte *to, const std::byte *from,
                                                    const MatrixTranspose &transpose, Prefetcher &prefetcher) {
  constexpr int64_t height = column_bytes<D> / sizeof(T), width = hn::MaxLanes(D()) / sizeof(T), bytes = sizeof(T);
  const Loop rows = transpose.rows, columns = transpose.columns;
  const int64_t strips = (rows.extent + height - 1) / height, half = strips / 2;
  const bool prefetches = !prefetcher.is_done();
  for (int64_t j = 0; j < columns.extent; j += width) {
    const int64_t column = std::min(j, columns.extent - width);
    for (int64_t i = 0; i < strips; i++) {
      // From both ends to the middle, or the hardware prefetcher would run on into rows that another thread is writing.
      const int64_t row = std::min((i < half ? i : strips - 1 - (i - half)) * height, rows.extent - height);
      const std::byte *const source = from + column * columns.from + row * bytes;
      std::byte *const corner = to + row * rows.to + column * bytes;
      if (prefetches)
        prefetcher.prefetch_lines(height * width * bytes / cache_line);
      transpose_squares<T>(
          D(), [=](int64_t k) { return source + k * columns.from; }, [=](int64_t k) { return corner + k * rows.to; });
    }
  }
}

inline void transpose_matrix(std::byte *to, const std::byte *from, const MatrixTranspose &transpose,
                             Prefetcher &prefetcher) {
  with_squares(transpose.cell_bytes, transpose.columns.extent, [&]<class T, class D>(T, D) HWY_ATTR {
    // Within the cache, it pays to write a line with one store.
    if constexpr (hn::MaxLanes(Line()) > widest_bytes)
      if (transpose.columns.extent * sizeof(T) >= cache_line && transpose.rows.extent * sizeof(T) >= column_bytes<Line>)
        return transpose_matrix_with<T, Line>(to, from, transpose, prefetcher);
    transpose_matrix_with<T, D>(to, from, transpose, prefetcher);
  });
}

// Writes a transposed band from its buffer to the destination, a few cache lines at a time. Whole lines get
// non-temporal stores, and the ends of each run get ordinary ones.
class BandWriter {
public:
  BandWriter() = default;
  // The runs of later bands follow `runs`, up to `end`. They are needed only for prefetching.
  BandWriter(std::byte *base, const std::byte *buffer, std::span<const Bands::Run> runs, const Bands::Run *end)
      : base_(base), from_(buffer), run_(runs.data()), last_(runs.data() + runs.size()), end_(end) {}

  // Writes this many more lines, or what is left, and prefetches one line of the next tile with each.
  HWY_INLINE void write(int64_t lines, Prefetcher &prefetcher) {
    for (;;) {
      const int64_t bytes = std::min(lines, left_ / cache_line) * cache_line;
      for (int64_t i = 0; i < bytes; i += cache_line) {
        prefetcher.prefetch_line();
        store_line_non_temporal(to_ + i, from_ + i);
      }
      advance(bytes);
      lines -= bytes / cache_line;
      if (lines == 0)
        return;
      write_cached(left_);
      if (run_ == last_)
        return;
      if (end_ - run_ > prefetch_distance)
        prefetch_partial_lines(base_ + run_[prefetch_distance].to, run_[prefetch_distance].bytes);
      to_ = base_ + run_->to;
      left_ = run_++->bytes;
      write_cached(std::min(bytes_to_line(to_), left_));
    }
  }
  HWY_INLINE void finish(Prefetcher &prefetcher) { write(INT64_MAX, prefetcher); }

private:
  HWY_INLINE void write_cached(int64_t bytes) {
    if (bytes == 0)
      return;
    std::memcpy(to_, from_, bytes);
    advance(bytes);
  }
  HWY_INLINE void advance(int64_t bytes) {
    to_ += bytes;
    from_ += bytes;
    left_ -= bytes;
  }

  std::byte *base_ = nullptr, *to_ = nullptr;
  const std::byte *from_ = nullptr;
  const Bands::Run *run_ = nullptr, *last_ = nullptr, *end_ = nullptr;
  int64_t left_ = 0;
};

// Interleaves three kinds of work, so that neither the core nor the memory waits for the other: it transposes a few
// lines of this band, writes as many lines of the band before, and prefetches as many of the next tile.
template <class T, class D>
HWY_NOINLINE void transpose_through_buffers(std::byte *to, const std::byte *from, const Bands &bands,
                                            std::byte *scratch, Prefetcher &callers_prefetcher) {
  constexpr size_t width = hn::MaxLanes(D()) / sizeof(T);
  constexpr int64_t lines_per_round = 8;
  constexpr int64_t strips_per_round = lines_per_round * cache_line / (width * block_bytes);
  const Offset *const columns = bands.columns.begin(), *first = bands.strips.begin();
  const Bands::Run *runs = bands.runs.begin();
  const size_t column_count = bands.columns.size(), row_bytes = column_count * sizeof(T);
  // Overlapping squares produce fewer new lines in a round.
  const int64_t column_steps = (column_count + width - 1) / width,
                lines = (lines_per_round * column_count + column_steps * width - 1) / (column_steps * width);
  std::byte *buffer = scratch, *other = scratch + bands.buffer_bytes;
  Prefetcher prefetcher = callers_prefetcher;
  BandWriter previous;
  for (int64_t i = 0; i < std::min(prefetch_distance, std::ssize(bands.runs)); i++)
    prefetch_partial_lines(to + runs[i].to, runs[i].bytes);
  for (const Bands::Band band : bands.bands) {
    const std::span own_runs(runs, band.runs);
    const Offset *const last = first + band.strips;
    for (size_t j = 0; j < column_count; j += width) {
      const size_t column = std::min(j, column_count - width);
      for (const Offset *strip = first; strip != last;) {
        for (const Offset *const end = strip + std::min(strips_per_round, last - strip); strip != end; strip++) {
          std::byte *const corner = buffer + strip->to + column * sizeof(T);
          transpose_squares<T>(D(), listed(from + strip->from, columns + column),
                               [=](size_t k) { return corner + k * row_bytes; });
        }
        previous.write(lines, prefetcher);
      }
    }
    previous.finish(prefetcher);
    previous = BandWriter(to, buffer, own_runs, bands.runs.end());
    std::swap(buffer, other);
    first = last;
    runs += band.runs;
  }
  previous.finish(prefetcher);
  callers_prefetcher = prefetcher;
}

// Needs no band buffers: it transposes one cache line of each row of a strip, and writes those lines at once.
template <class T>
HWY_NOINLINE void transpose_into_lines(std::byte *to, const std::byte *from, const Bands &bands,
                                       Prefetcher &callers_prefetcher) {
  constexpr size_t height = block_bytes / sizeof(T), width = widest_bytes / sizeof(T), line = cache_line / sizeof(T);
  const Offset *const columns = bands.columns.begin();
  const size_t column_count = bands.columns.size();
  const int64_t row_step = bands.row_step;
  Prefetcher prefetcher = callers_prefetcher;
  for (size_t i = 0; i < bands.strips.size(); i++) {
    const std::byte *const source = from + bands.strips[i].from;
    std::byte *const start = to + bands.starts[i];
    for (size_t column = 0; column < column_count; column += line) {
      alignas(cache_line) std::array<std::byte, height * cache_line> transposed;
      for (size_t j = 0; j < line; j += width)
        transpose_squares<T>(Widest(), listed(source, columns + column + j),
                             [&](size_t k) { return transposed.data() + k * cache_line + j * sizeof(T); });
      for (size_t k = 0; k < height; k++) {
        prefetcher.prefetch_line();
        store_line_non_temporal(start + static_cast<int64_t>(k) * row_step + column * sizeof(T),
                                transposed.data() + k * cache_line);
      }
    }
  }
  callers_prefetcher = prefetcher;
}

inline void transpose_bands(std::byte *to, const std::byte *from, const Bands &bands, std::byte *scratch,
                            Prefetcher &prefetcher) {
  with_squares(bands.cell_bytes, bands.columns.size(), [&]<class T, class D>(T, D) HWY_ATTR {
    if (bands.row_step != 0 && bytes_to_line(to) == 0)
      return transpose_into_lines<T>(to, from, bands, prefetcher);
    transpose_through_buffers<T, D>(to, from, bands, scratch, prefetcher);
  });
}
