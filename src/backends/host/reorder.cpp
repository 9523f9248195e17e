#include "backends/host/reorder.hpp"

#include "backends/host/bands.hpp"
#include "backends/host/loops.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <numeric>

namespace dlf::host {
namespace {

// None of these constants is tuned.
// Loops shorter than this go into a table, so that the kernel's own loop is long.
constexpr int64_t short_loop = 16;
constexpr int64_t max_pattern_cells = 128, max_pattern_blocks = 16;
// Planning a shuffle costs about as much as moving this many cells one by one.
constexpr int64_t min_shuffled_cells = 256;
// A job repays planning one wide block for so many elements.
constexpr int64_t elements_per_wide_block = 64 << 10;
// A narrow block never needs more, and a wide one that does is no faster.
constexpr int64_t max_windows = block_bytes;
// About as many cache misses as a core can have outstanding.
constexpr int64_t max_prefetch_lines = 16;

bool divides_block(int64_t bytes) { return bytes <= block_bytes && std::has_single_bit<uint64_t>(bytes); }

// Adds one block of the destination, whose byte i comes from the offset `sources[i]`. It covers those with the fewest
// windows, from the lowest up. No window reads at or beyond `end`. Returns false if that takes too many.
template <size_t Width>
bool add_block(Shuffle &shuffle, int64_t to, std::span<const int64_t, Width> sources, int64_t end) {
  constexpr int64_t width = Width;
  shuffle.blocks.push_back({to, 0});
  for (int64_t covered = INT64_MIN;; shuffle.blocks.back().windows++) {
    int64_t lowest = end;
    for (const int64_t source : sources)
      lowest = source >= covered ? std::min(lowest, source) : lowest;
    if (lowest == end || shuffle.blocks.back().windows == max_windows)
      return lowest == end;
    Shuffle::Window window{std::min(lowest, end - width)};
    covered = window.from + width;
    for (size_t i = 0; i < Width; i++)
      window.picks[i] = sources[i] >= lowest && sources[i] < covered ? sources[i] - window.from : Shuffle::not_picked;
    shuffle.windows.push_back(window);
  }
}

} // namespace

int64_t wide_blocks_for(const LayoutKernels &kernels, int64_t elements) {
  return kernels.lines ? std::min(elements / elements_per_wide_block, max_pattern_blocks) : 0;
}

Reorder::Reorder(const Loops &loops, int64_t element_bytes, bool non_temporal, int64_t wide_blocks)
    : outer_(merged(loops)) {
  int64_t cell_bytes = element_bytes;
  if (!outer_.empty() && outer_[0].to == cell_bytes && outer_[0].from == cell_bytes)
    cell_bytes *= take_first(outer_).extent;
  const bool dense = !outer_.empty() && outer_[0].to == cell_bytes;
  if (!(non_temporal && plan_non_temporal(cell_bytes)) &&
      !(dense && (plan_fill(cell_bytes) || plan_transpose(cell_bytes, non_temporal) ||
                  (wide_blocks > 0 && plan_shuffle(cell_bytes, cache_line, wide_blocks)) ||
                  plan_shuffle(cell_bytes, block_bytes, max_pattern_blocks))))
    plan_cells(cell_bytes);
  if (!is_non_temporal())
    prefetch_lines_ = std::min(steps_of(loops) * element_bytes / steps_of(outer_) / cache_line, max_prefetch_lines);
}

bool Reorder::plan_non_temporal(int64_t cell_bytes) {
  const bool adjacent = !outer_.empty() && outer_[0].to == cell_bytes;
  if (cell_bytes < cache_line || cell_bytes * (adjacent ? outer_[0].extent : 1) < min_non_temporal_bytes)
    return false;
  NonTemporalRuns &table = inner_.emplace<NonTemporalRuns>();
  table.cell_bytes = cell_bytes;
  table.cells.push_back({0, 0});
  while (!outer_.empty() && outer_[0].to == cell_bytes * std::ssize(table.cells))
    extend(table.cells, take_first(outer_));
  table.runs.push_back({0, 0});
  while (!outer_.empty())
    extend(table.runs, take_first(outer_));
  return true;
}

bool Reorder::plan_fill(int64_t cell_bytes) {
  if (outer_[0].from != 0 || !divides_block(cell_bytes) || cell_bytes * outer_[0].extent < block_bytes)
    return false;
  const int64_t row_bytes = cell_bytes * take_first(outer_).extent;
  inner_ = Fill{cell_bytes, row_bytes, take_first(outer_)};
  return true;
}

bool Reorder::plan_transpose(int64_t cell_bytes, bool non_temporal) {
  if (cell_bytes >= block_bytes || !divides_block(cell_bytes))
    return false;
  // A loop joins the columns if it continues the run of the destination, and the rows if it continues that of the
  // source. One loop may do both, and then goes to the side whose run is shorter. With non-temporal stores it goes to
  // the columns as soon as the source's runs fill a cache line, since those stores gain from every further byte.
  Loops rest = outer_, columns{take_first(rest)}, rows;
  for (;;) {
    const int64_t width = cell_bytes * steps_of(columns), height = cell_bytes * steps_of(rows);
    const Loop *wider = std::ranges::find(rest, width, &Loop::to);
    const Loop *taller = std::ranges::find(rest, height, [](const Loop &loop) { return std::abs(loop.from); });
    const bool prefer_width = (width < height && !rows.empty()) || (non_temporal && height >= cache_line);
    const bool widen = wider != rest.end() && (taller == rest.end() || prefer_width);
    const Loop *next = widen ? wider : taller;
    if (next == rest.end()) {
      if (std::min(width, height) < block_bytes)
        return false;
      break;
    }
    (widen ? columns : rows).push_back(*next);
    rest.erase(next);
  }

  // The kernels read upwards, so a reversed loop is run from its other end.
  for (Loop &loop : rows)
    if (loop.from < 0) {
      start_ = {start_.to + (loop.extent - 1) * loop.to, start_.from + (loop.extent - 1) * loop.from};
      loop = {loop.extent, -loop.to, -loop.from};
    }
  outer_ = rest;
  if (!non_temporal && columns.size() == 1 && rows.size() == 1) {
    inner_ = MatrixTranspose{cell_bytes, columns[0], rows[0]};
    return true;
  }

  Transpose &transpose = inner_.emplace<Transpose>();
  transpose.cell_bytes = cell_bytes;
  transpose.columns.push_back({0, 0});
  transpose.rows.push_back({0, 0});
  for (const Loop &loop : columns)
    extend(transpose.columns, loop);
  for (const Loop &loop : rows)
    extend(transpose.rows, loop);
  if (const std::optional<Bands> bands = non_temporal ? bands_of(transpose, rest) : std::nullopt) {
    inner_ = *bands;
    outer_.truncate(0);
  }
  return true;
}

bool Reorder::plan_shuffle(int64_t cell_bytes, int64_t width, int64_t max_blocks) {
  if (cell_bytes >= block_bytes || steps_of(outer_) < min_shuffled_cells)
    return false;
  const int64_t max_pattern_bytes = max_blocks * width;
  // The pattern is a dense run of the destination. It takes the short loops whole, and then enough steps of the next
  // loop to make a whole number of blocks.
  Loops rest = outer_;
  Offsets pattern{{0, 0}};
  const auto bytes = [&] { return cell_bytes * std::ssize(pattern); };
  while (rest.size() > 1 && rest[0].to == bytes() && bytes() * rest[0].extent <= max_pattern_bytes)
    extend(pattern, take_first(rest));
  const Loop loop = bytes() < width ? take_first(rest) : take_long(rest, short_loop);
  const int64_t steps =
      loop.to != bytes() ? 1 : std::min({width / std::gcd(bytes(), width), max_pattern_bytes / bytes(), loop.extent});
  extend(pattern, {steps, loop.to, loop.from});

  const auto [lowest, highest] = std::ranges::minmax(pattern, {}, &Offset::from);
  const int64_t end = highest.from + cell_bytes;
  if (bytes() < width || end - lowest.from < width)
    return false;
  std::array<int64_t, max_pattern_blocks * cache_line> sources;
  for (const Offset &offset : pattern)
    std::iota(sources.begin() + offset.to, sources.begin() + offset.to + cell_bytes, offset.from);
  Shuffle &shuffle = inner_.emplace<Shuffle>();
  shuffle.width = width;
  for (int64_t done = 0; done < bytes(); done += width) {
    const int64_t to = std::min(done, bytes() - width);
    const auto own = std::span<const int64_t>(sources).subspan(to);
    if (!(width == block_bytes ? add_block(shuffle, to, own.first<block_bytes>(), end)
                               : add_block(shuffle, to, own.first<cache_line>(), end)))
      return false;
  }
  // Cells of 4 bytes and more that lie far apart are quicker one by one.
  if (cell_bytes >= 4 && shuffle.windows.size() >= pattern.size())
    return false;
  shuffle.repeat = {(loop.extent - 1) / steps, steps * loop.to, steps * loop.from};
  shuffle.last = {(loop.extent - steps) * loop.to, (loop.extent - steps) * loop.from};
  outer_ = rest;
  return true;
}

void Reorder::plan_cells(int64_t cell_bytes) {
  Cells &cells = inner_.emplace<Cells>();
  cells.bytes = cell_bytes;
  cells.pattern.push_back({0, 0});
  while (outer_.size() > 1 && outer_[0].extent < short_loop &&
         std::ssize(cells.pattern) * outer_[0].extent <= max_pattern_cells)
    extend(cells.pattern, take_first(outer_));
  cells.repeat = take_long(outer_, short_loop);
}

void Reorder::operator()(const LayoutKernels &kernels, std::byte *to, const std::byte *from, Prefetcher &prefetcher,
                         std::byte *scratch) const {
  walk(outer_, start_, [&](Offset at) {
    std::byte *const out = to + at.to;
    const std::byte *const in = from + at.from;
    prefetcher.prefetch_lines(prefetch_lines_);
    if (const auto *cells = std::get_if<Cells>(&inner_))
      kernels.cells(out, in, *cells);
    else if (const auto *fill = std::get_if<Fill>(&inner_))
      kernels.fill(out, in, *fill);
    else if (const auto *transpose = std::get_if<Transpose>(&inner_))
      kernels.transpose(out, in, *transpose);
    else if (const auto *matrix = std::get_if<MatrixTranspose>(&inner_))
      kernels.matrix_transpose(out, in, *matrix, prefetcher);
    else if (const auto *shuffle = std::get_if<Shuffle>(&inner_))
      kernels.shuffle(out, in, *shuffle);
    else if (const auto *bands = std::get_if<Bands>(&inner_))
      kernels.bands(out, in, *bands, scratch, prefetcher);
    else
      kernels.non_temporal_runs(out, in, std::get<NonTemporalRuns>(inner_), prefetcher);
  });
}

int64_t Reorder::scratch_bytes() const {
  const auto *bands = std::get_if<Bands>(&inner_);
  return bands ? 2 * bands->buffer_bytes : 0;
}

std::string_view Reorder::name() const {
  if (const auto *cells = std::get_if<Cells>(&inner_))
    return cells->bytes > block_bytes ? "rows" : "gather";
  return transposes() || std::holds_alternative<Bands>(inner_) ? "tiles"
         : std::holds_alternative<Shuffle>(inner_)             ? "shuffles"
                                                               : "rows";
}

} // namespace dlf::host
