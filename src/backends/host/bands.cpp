#include "backends/host/bands.hpp"

#include "backends/host/caches.hpp"
#include "backends/host/loops.hpp"

#include <algorithm>

namespace dlf::host {
namespace {

// Two bands fill three quarters of the first-level cache. Bands of a third that size are up to a third slower on an
// EPYC 7003.
int64_t band_size() { return caches().first_level * 3 / 8; }

// Returns Bands::row_step: the distance between rows if they can be written without buffers, and otherwise 0. That pays
// only for rows less than a page apart. On an EPYC 7003 those gain a seventh, while rows with a page each lose up to
// half.
int64_t step_of_close_rows(const Transpose &transpose, const Loops &outer) {
  const int64_t step = transpose.rows[1].to;
  const auto uneven = [&](const Offset &row, const Offset &next) { return next.to - row.to != step; };
  const bool whole_lines = step % cache_line == 0 &&
                           transpose.cell_bytes * std::ssize(transpose.columns) % cache_line == 0 &&
                           std::ranges::all_of(outer, [](const Loop &loop) { return loop.to % cache_line == 0; });
  return whole_lines && std::abs(step) < page_bytes &&
                 std::ranges::adjacent_find(transpose.rows, uneven) == transpose.rows.end()
             ? step
             : 0;
}

} // namespace

std::optional<Bands> bands_of(const Transpose &transpose, const Loops &outer) {
  const int64_t height = block_bytes / transpose.cell_bytes, row_count = std::ssize(transpose.rows);
  const int64_t row_bytes = transpose.cell_bytes * std::ssize(transpose.columns);
  Bands bands{.cell_bytes = transpose.cell_bytes, .columns = transpose.columns};
  bands.row_step = step_of_close_rows(transpose, outer);
  // `filled` counts the bytes of the latest band. It starts full, so that the first strip opens a band.
  const int64_t band_bytes = band_size();
  int64_t filled = band_bytes, total = 0;
  walk(outer, {0, 0}, [&](Offset at) {
    for (int64_t first = 0; first < row_count; first += height) {
      // The last strip may overlap the one before, and then stays in the same band.
      const int64_t row = std::min(first, row_count - height);
      if (filled >= band_bytes && row == first) {
        bands.bands.push_back({0, 0});
        filled = 0;
      }
      Bands::Band &band = bands.bands.back();
      bands.strips.push_back({filled - (first - row) * row_bytes, at.from + row * transpose.cell_bytes});
      if (bands.row_step != 0)
        bands.starts.push_back(at.to + transpose.rows[row].to);
      band.strips++;
      for (int64_t i = first; i < row + height; i++, filled += row_bytes, total += row_bytes) {
        const int64_t to = at.to + transpose.rows[i].to;
        if (band.runs == 0 || bands.runs.back().to + bands.runs.back().bytes != to) {
          bands.runs.push_back({to, 0});
          band.runs++;
        }
        bands.runs.back().bytes += row_bytes;
      }
      bands.buffer_bytes = std::max(bands.buffer_bytes, (filled + cache_line - 1) & -cache_line);
    }
  });
  // A run of less than two cache lines need not contain a whole one, and one of less than four gains nothing if it ends
  // within a line.
  if (total < std::ssize(bands.runs) * (row_bytes % cache_line == 0 ? 2 : 4) * cache_line)
    return std::nullopt;
  return bands;
}

} // namespace dlf::host
