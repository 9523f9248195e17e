#include "backends/host/line_transpose.hpp"

#include "backends/host/default_floats.hpp"
#include "backends/host/loops.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <memory>

namespace dlf::host {
namespace {

// Sizes are bytes, and were tuned on the benchmark's odd shapes and permutations with two cores of a Zen 5.
// How much of each column a panel has. Longer runs use memory no better, and take more cache for the rows' unfinished
// lines.
constexpr int64_t most_panel_bytes = 1536, most_panel_rows = 768;
// Tiles are faster for anything smaller, which leaves vectors half empty, or has more ends of rows than whole lines.
constexpr int64_t least_row = 160, least_column = 40, least_matrix = 64 << 10;
// Once rows and columns are that long, an axis that could lengthen a row or a column goes to the column until that is
// this long.
constexpr int64_t long_column = 256;
// Tiles join short rows that follow each other into long runs.
constexpr int64_t most_joined_row = 512;
// Columns that lie a multiple of this apart evict each other from the second-level cache. Only for cells of one byte is
// this method faster all the same.
constexpr int64_t conflicting_stride = 16 << 10;

// Moves loops from `rest` to `run` while one continues it on that side, and it is shorter there than `enough`.
void lengthen(Loops &run, Loops &rest, int64_t Loop::*side, int64_t cell_bytes, int64_t enough) {
  for (int64_t bytes = cell_bytes * steps_of(run); bytes < enough; bytes *= run.back().extent) {
    const Loop *const next = std::ranges::find(rest, bytes, side);
    if (next == rest.end())
      return;
    run.push_back(*next);
    rest.erase(next);
  }
}

// Lists the addresses on one side of the loops' steps, from `first` on.
template <class Byte>
void list(std::span<Byte *> addresses, Byte *base, std::span<const Loop> loops, int64_t Loop::*side, int64_t first) {
  SmallVector<int64_t, 8> counters;
  for (const Loop &loop : loops) {
    counters.push_back(first % loop.extent);
    first /= loop.extent;
    base += counters.back() * loop.*side;
  }
  const int64_t stride = loops[0].*side;
  for (;;) {
    const int64_t count = std::min(loops[0].extent - counters[0], std::ssize(addresses));
    for (int64_t i = 0; i < count; i++)
      addresses[i] = base + i * stride;
    addresses = addresses.subspan(count);
    if (addresses.empty())
      return;
    size_t i = 0;
    for (; i == 0 || counters[i] + 1 == loops[i].extent; i++)
      base -= std::exchange(counters[i], 0) * loops[i].*side;
    counters[i]++;
    base += loops[i].*side;
  }
}

// Converts the columns of a step into a buffer, from which they are then transposed.
class ColumnConverter {
public:
  ColumnConverter(const Conversion &conversion, const Simd &simd, int64_t most_rows)
      : chain_(simd.make_pass_chain(conversion, false)), from_(conversion.from.bytes()), to_(conversion.to.bytes()),
        pitch_(most_rows * to_ / cache_line | 1),
        buffer_(std::make_unique_for_overwrite<Lines::Line[]>(pitch_ * Lines::step_bytes(to_) / to_)) {}

  // Points `columns` into the buffer. To keep memory busy, it takes over its share of the step's prefetching.
  void convert(std::span<const std::byte *> columns, int64_t rows, Lines &step) {
    const Offsets one_run{{0, 0}};
    Prefetcher no_prefetch;
    for (int64_t i = 0, owed = 0; i < std::ssize(columns); i++) {
      if (owed += from_; owed >= from_ + to_ && !step.next_columns.empty()) {
        owed -= from_ + to_;
        Prefetcher(step.next_columns.front(), one_run, step.next_column_bytes).prefetch_rest();
        step.next_columns = step.next_columns.subspan(1);
      }
      auto *const converted = reinterpret_cast<std::byte *>(&buffer_[i * pitch_]);
      chain_(converted, std::exchange(columns[i], converted), rows, {chain_.rule}, no_prefetch);
    }
  }

private:
  DefaultFloats floats_;
  PassChain chain_;
  int64_t from_, to_; // the bytes of an element
  int64_t pitch_;     // in lines; an odd one spreads the columns over the cache
  std::unique_ptr<Lines::Line[]> buffer_;
};

} // namespace

std::optional<LineTranspose> LineTranspose::of(const Job &job, const Simd &simd) {
  if (!simd.layouts->lines || job.scaled() || job.conversion.from.packed() || job.conversion.to.packed() ||
      job.indexed())
    return std::nullopt;
  LineTranspose made(job, simd);
  int64_t &cell = made.cell_bytes_ = job.conversion.to.bytes();
  int64_t &source_cell = made.source_cell_bytes_ = job.conversion.from.bytes();
  Loops &rest = made.matrices_, &columns = made.columns_, &rows = made.rows_;
  for (const Axis &axis : job.nest)
    rest.push_back({axis.extent, axis.dst * cell, axis.src * source_cell});
  if (job.is_copy() && rest[0].to == cell && rest[0].from == cell)
    source_cell = cell *= take_first(rest).extent;
  if (cell > block_bytes || !std::has_single_bit<uint64_t>(cell))
    return std::nullopt;

  lengthen(rows, rest, &Loop::from, source_cell, least_column);
  lengthen(columns, rest, &Loop::to, cell, least_row);
  lengthen(rows, rest, &Loop::from, source_cell, long_column);
  lengthen(columns, rest, &Loop::to, cell, INT64_MAX);
  lengthen(rows, rest, &Loop::from, source_cell, INT64_MAX);
  made.column_count_ = steps_of(columns);
  made.row_count_ = steps_of(rows);
  const int64_t row_bytes = cell * made.column_count_;
  // A conversion is slow on fewer than `min_run` elements.
  if (row_bytes < least_row || cell * made.row_count_ < least_column || (!job.is_copy() && made.row_count_ < min_run) ||
      row_bytes * made.row_count_ < least_matrix)
    return std::nullopt;
  if (const Loop *const next = std::ranges::find(rows, row_bytes, &Loop::to); next != rows.end())
    made.rows_to_neighbour_ = next->from / source_cell;
  if ((made.rows_to_neighbour_ == 1 && row_bytes <= most_joined_row) ||
      (cell > 1 && columns[0].from % conflicting_stride == 0))
    return std::nullopt;
  std::ranges::sort(rest, {}, [](const Loop &loop) { return std::abs(loop.from); });

  const int64_t line = cache_line / cell;
  const int64_t most_rows = std::min(most_panel_bytes / std::max(cell, source_cell), most_panel_rows);
  made.rows_per_panel_ = line * divide_up(made.row_count_, line * divide_up(made.row_count_, most_rows));
  made.panels_ = divide_up(made.row_count_, made.rows_per_panel_);
  made.steps_per_panel_ = divide_up(row_bytes, Lines::step_bytes(cell));
  made.step_count_ = made.steps_per_panel_ * made.panels_ * steps_of(rest);
  return made;
}

struct LineTranspose::Step {
  std::array<const std::byte *, Lines::step_bytes(1)> addresses;
  std::span<const std::byte *> columns;
  std::byte *matrix; // in the destination
  int64_t first_column, first_row, rows;
};

void LineTranspose::locate(Step &step, int64_t number) const {
  const int64_t panel = number / steps_per_panel_, width = Lines::step_bytes(cell_bytes_) / cell_bytes_;
  const Offset matrix = offset_of(matrices_, panel / panels_);
  step.matrix = job_->dst.pointer() + matrix.to;
  step.first_column = number % steps_per_panel_ * width;
  step.first_row = panel % panels_ * rows_per_panel_;
  step.rows = std::min(rows_per_panel_, row_count_ - step.first_row);
  step.columns = std::span(step.addresses).first(std::min(width, column_count_ - step.first_column));
  list<const std::byte>(step.columns, job_->src.pointer() + matrix.from + step.first_row * source_cell_bytes_, columns_,
                        &Loop::from, step.first_column);
}

void LineTranspose::run(int64_t first, int64_t last) const {
  const auto rows = std::make_unique_for_overwrite<std::byte *[]>(rows_per_panel_);
  const auto ends = std::make_unique_for_overwrite<Lines::Line[]>(2 * rows_per_panel_);
  Lines lines{.cell_bytes = cell_bytes_,
              .rows_to_neighbour = rows_to_neighbour_,
              .heads = ends.get(),
              .tails = ends.get() + rows_per_panel_};
  std::optional<ColumnConverter> converter;
  if (!job_->is_copy())
    converter.emplace(job_->conversion, *simd_, rows_per_panel_);
  std::array<Step, 2> steps;
  locate(steps[first % 2], first);
  for (int64_t number = first; number < last; number++) {
    const Step &step = steps[number % 2];
    Step &next = steps[1 - number % 2];
    locate(next, std::min(number + 1, step_count_ - 1));
    if (number == first || step.first_column == 0) {
      list<std::byte>({rows.get(), rows.get() + step.rows}, step.matrix + step.first_column * cell_bytes_, rows_,
                      &Loop::to, step.first_row);
      lines.rows = {rows.get(), rows.get() + step.rows};
      lines.done_bytes = 0;
    }
    lines.columns = step.columns;
    lines.is_last = number + 1 == last || next.first_column == 0;
    lines.next_columns = next.columns;
    lines.next_column_bytes = next.rows * source_cell_bytes_;
    if (converter)
      converter->convert(step.columns, step.rows, lines);
    simd_->layouts->lines(lines);
    lines.done_bytes += Lines::step_bytes(cell_bytes_);
  }
}

} // namespace dlf::host
