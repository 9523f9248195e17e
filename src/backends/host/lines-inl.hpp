// The kernel of `Lines`. Included once for each target, inside its namespace, by layouts.cpp.
#if HWY_TARGET == HWY_AVX3_DL

using LineVector = hn::Vec<Line>;
constexpr int64_t blocks_per_line = cache_line / block_bytes;

HWY_INLINE int64_t past_line(const std::byte *at) {
  return static_cast<int64_t>(reinterpret_cast<uintptr_t>(at) % cache_line);
}

HWY_INLINE void stream(LineVector line, std::byte *to) { hn::Stream(line, Line(), reinterpret_cast<uint8_t *>(to)); }

// Loads `bytes` of some columns, and transposes a square in each block. Vector i of each `side` then has in its block b
// a part of row b * side + i.
template <class T>
HWY_INLINE void load_squares(LineVector *squares, std::span<const std::byte *const> columns, int64_t offset,
                             int64_t bytes) {
  constexpr size_t side = block_bytes / sizeof(T);
  const hn::Repartition<std::conditional_t<side == 1, uint64_t, T>, Line> cells;
  const auto wanted = hn::FirstN(Line(), bytes);
  for (size_t first = 0; first < columns.size(); first += side) {
    std::array<hn::Vec<decltype(cells)>, side> square;
    HWY_UNROLL(16)
    for (size_t i = 0; i < side; i++)
      square[i] = hn::BitCast(
          cells, hn::MaskedLoad(wanted, Line(), reinterpret_cast<const uint8_t *>(columns[first + i] + offset)));
    transpose_in_blocks(square);
    HWY_UNROLL(16)
    for (size_t i = 0; i < side; i++)
      squares[first + i] = hn::BitCast(Line(), square[i]);
  }
}

// Transposes the blocks of four vectors that lie `stride` apart.
HWY_INLINE std::array<LineVector, blocks_per_line> transpose_blocks(const LineVector *vectors, int64_t stride) {
  const hn::Repartition<uint64_t, Line> d;
  const auto at = [&](int64_t i) HWY_ATTR { return hn::BitCast(d, vectors[i * stride]); };
  const auto even_low = hn::InterleaveEvenBlocks(d, at(0), at(1)), odd_low = hn::InterleaveOddBlocks(d, at(0), at(1));
  const auto even_high = hn::InterleaveEvenBlocks(d, at(2), at(3)), odd_high = hn::InterleaveOddBlocks(d, at(2), at(3));
  return {hn::BitCast(Line(), hn::ConcatLowerLower(d, even_high, even_low)),
          hn::BitCast(Line(), hn::ConcatLowerLower(d, odd_high, odd_low)),
          hn::BitCast(Line(), hn::ConcatUpperUpper(d, even_high, even_low)),
          hn::BitCast(Line(), hn::ConcatUpperUpper(d, odd_high, odd_low))};
}

// Writes the next `bytes` of a row, which are in `values`, and follow those in `tail`. Unless the step `IsInner`, it
// may have the row's first or last line. If that is partial, it is left in `head` or `tail`, each byte at its place in
// it.
template <bool IsInner, size_t Count>
HWY_INLINE void write_row(std::byte *to, const std::array<LineVector, Count> &values, int64_t bytes, const Lines &step,
                          Lines::Line &head, Lines::Line &tail) {
  constexpr int64_t lines_per_step = Count;
  const Line d;
  const int64_t past = past_line(to);
  const auto shift = hn::IndicesFromVec(d, hn::Sub(hn::Iota(d, cache_line), hn::Set(d, static_cast<uint8_t>(past))));
  auto before = load(d, tail.bytes.data());
  HWY_UNROLL(5)
  for (int64_t i = 0; i < lines_per_step + !IsInner; i++) {
    const LineVector next = values[std::min(i, lines_per_step - 1)];
    const auto line = hn::TwoTablesLookupLanes(before, next, shift);
    const int64_t start = i * cache_line - past;
    if (!IsInner && start + step.done_bytes < 0) {
      store(line, head.bytes.data());
    } else if (IsInner || start + cache_line <= bytes) {
      stream(line, to + start);
    } else {
      before = step.is_last ? line : before;
      break;
    }
    before = next;
  }
  store(before, tail.bytes.data());
}

// Writes the partial lines at both ends of each row. Where the next row continues one, the two make a whole line.
inline void write_ends(const Lines &step, int64_t row_bytes) {
  const Line d;
  const std::span<std::byte *const> rows = step.rows;
  const int64_t count = std::ssize(rows), apart = step.rows_to_neighbour;
  const auto is_continued = [&](int64_t row) {
    return row >= 0 && row + apart < count && rows[row] + row_bytes == rows[row + apart] && row_bytes >= cache_line;
  };
  const auto store_part = [&](const Lines::Line &line, std::byte *start, int64_t first, int64_t last) HWY_ATTR {
    hn::BlendedStore(load(d, line.bytes.data()), hn::AndNot(hn::FirstN(d, first), hn::FirstN(d, last)), d,
                     reinterpret_cast<uint8_t *>(start));
  };
  for (int64_t row = 0; row < count; row++) {
    if (const int64_t ahead = row + prefetch_distance; ahead < count && !is_continued(ahead))
      prefetch_partial_lines(rows[ahead], row_bytes);
    const int64_t head = past_line(rows[row]), tail = (head + row_bytes) % cache_line;
    if (head > 0 && !is_continued(row - apart))
      store_part(step.heads[row], rows[row] - head, head, std::min(head + row_bytes, cache_line));
    if (tail == 0 || tail > row_bytes)
      continue;
    if (is_continued(row))
      stream(hn::IfThenElse(hn::FirstN(d, tail), load(d, step.tails[row].bytes.data()),
                            load(d, step.heads[row + apart].bytes.data())),
             rows[row] + row_bytes - tail);
    else
      store_part(step.tails[row], rows[row] + row_bytes - tail, 0, tail);
  }
}

template <class T, bool IsInner> HWY_NOINLINE HWY_FLATTEN void transpose_lines_of(const Lines &given) {
  constexpr int64_t cell = sizeof(T), side = block_bytes / cell, line = cache_line / cell;
  constexpr int64_t lines_per_step = Lines::step_bytes(cell) / cache_line;
  const Lines step = given;
  const int64_t row_count = std::ssize(step.rows), bytes = std::ssize(step.columns) * cell;
  // The last column stands in for those that are missing.
  std::array<const std::byte *, lines_per_step * line> padded;
  std::span<const std::byte *const> columns = step.columns;
  if (columns.size() < padded.size()) {
    std::fill(std::ranges::copy(columns, padded.begin()).out, padded.end(), columns.back());
    columns = std::span(padded).first((columns.size() + side - 1) / side * side);
  }
  std::array<LineVector, lines_per_step * line> squares;
  std::fill(squares.begin() + columns.size(), squares.end(), hn::Zero(Line()));

  // The next step's columns are prefetched evenly over the rounds of this one.
  const int64_t rounds = (row_count + line - 1) / line * side;
  const std::byte *const *ahead = step.next_columns.data();
  int64_t owed = 0;
  for (int64_t first = 0; first < row_count; first += line) {
    load_squares<T>(squares.data(), columns, first * cell, std::min(line, row_count - first) * cell);
    for (int64_t i = 0; i < side; i++) {
      for (owed += std::ssize(step.next_columns); owed >= rounds; owed -= rounds, ahead++) {
        for (int64_t at = 0; at < step.next_column_bytes; at += cache_line)
          __builtin_prefetch(*ahead + at, 0, 2);
        __builtin_prefetch(*ahead + step.next_column_bytes - 1, 0, 2);
      }
      std::array<std::array<LineVector, lines_per_step>, blocks_per_line> rows;
      HWY_UNROLL(4)
      for (int64_t j = 0; j < lines_per_step; j++) {
        const auto transposed = transpose_blocks(&squares[j * line + i], side);
        HWY_UNROLL(4)
        for (int64_t block = 0; block < blocks_per_line; block++)
          rows[block][j] = transposed[block];
      }
      HWY_UNROLL(4)
      for (int64_t block = 0; block < blocks_per_line; block++)
        if (const int64_t row = first + block * side + i; row < row_count)
          write_row<IsInner>(step.rows[row] + step.done_bytes, rows[block], bytes, step, step.heads[row],
                             step.tails[row]);
    }
  }
  if (step.is_last)
    write_ends(step, step.done_bytes + bytes);
}

template <class T> void transpose_lines_of(const Lines &step) {
  step.done_bytes > 0 && !step.is_last ? transpose_lines_of<T, true>(step) : transpose_lines_of<T, false>(step);
}

inline void transpose_lines(const Lines &step) {
  constexpr std::array<void (*)(const Lines &), 5> by_size{transpose_lines_of<uint8_t>, transpose_lines_of<uint16_t>,
                                                           transpose_lines_of<uint32_t>, transpose_lines_of<uint64_t>,
                                                           transpose_lines_of<hwy::uint128_t>};
  by_size[std::countr_zero<uint64_t>(step.cell_bytes)](step);
}

#else
constexpr std::nullptr_t transpose_lines{};
#endif
