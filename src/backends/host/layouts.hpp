// The SIMD kernels that move bytes without converting them, and the table that drives each. All offsets and strides
// here count bytes. A kernel writes only its own elements, and reads nothing below the lowest or above the highest of
// them.
//
// Kernels move cells. A cell is a run of bytes that is contiguous on both sides: one element, or several, such as the
// three channels of a pixel when an image is transposed.
#pragma once
#include "core/small_vector.hpp"

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

namespace dlf::host {

inline constexpr int64_t cache_line = 64, page_bytes = 4096;
// The distance to the next start of a cache line, or 0 at one.
inline int64_t bytes_to_line(const std::byte *at) {
  return static_cast<int64_t>(-reinterpret_cast<uintptr_t>(at) % cache_line);
}

// A block is Highway's word for 128 bits of a vector. Every instruction set can shuffle bytes within a block.
inline constexpr int64_t block_bytes = 16;

// `to` and `from` are the strides of the side that is written and of the side that is read.
struct Loop {
  int64_t extent, to, from;
};
using Loops = SmallVector<Loop, 8>;

struct Offset {
  int64_t to, from;
};
using Offsets = SmallVector<Offset, 32>;

// Moves cells one at a time, and so suits any layout: those at the offsets of `pattern`, for each step of `repeat`.
struct Cells {
  int64_t bytes;
  Offsets pattern;
  Loop repeat;
};

// A broadcast: fills each row with copies of one cell. A row is at least a block long, and the cell's size divides 16.
struct Fill {
  int64_t cell_bytes, row_bytes;
  Loop rows;
};

// Transposes a matrix of cells of 1, 2, 4 or 8 bytes, in squares that are one block wide. The cell in row r and column
// c is read at `columns[c].from + r * cell_bytes`, and written at `rows[r].to + c * cell_bytes`. The tables let rows
// and columns each span several axes. A row and a column are each at least a block long.
struct Transpose {
  int64_t cell_bytes;
  Offsets columns; // consecutive ones are adjacent in the destination
  Offsets rows;    // consecutive ones are adjacent in the source
};

// A Transpose whose rows and columns are one loop each, and which so needs no tables.
struct MatrixTranspose {
  int64_t cell_bytes;
  Loop columns, rows;
};

// A Transpose whose result is written with non-temporal stores. Those must fill whole cache lines one after another,
// while a transpose produces a little of many rows at once. So the rows are grouped into bands that fit the cache. One
// band is transposed into a buffer while the band before it is written out from a second buffer.
//
// A strip is as many rows as one square has, and a band is a number of strips.
struct Bands {
  struct Run {
    int64_t to, bytes;
  };
  struct Band {
    int64_t strips, runs; // how many entries of each table below belong to this band
  };
  int64_t cell_bytes;
  Offsets columns;
  SmallVector<Band, 16> bands;
  Offsets strips;            // where each strip starts in the source, and in its band's buffer
  SmallVector<Run, 32> runs; // where the bytes of each band's buffer go in the destination, in their order
  int64_t buffer_bytes = 0;
  // If not 0, each row is a whole number of cache lines, rows lie this far apart in the destination, and `starts` has
  // the first row of each strip. A destination that starts on a line is then written without the buffers.
  int64_t row_step = 0;
  SmallVector<int64_t, 32> starts;
};

// One step of a LineTranspose: it writes a few more cache lines of each row, with non-temporal stores. Cells have 1,
// 2, 4, 8 or 16 bytes. A row may start anywhere within a line, so its last bytes wait in `tails` for the next step.
struct Lines {
  // How much a step writes of each row. Longer runs use memory better, but reading more than 64 or 128 columns at once
  // uses it worse.
  static constexpr int64_t step_bytes(int64_t cell_bytes) { return (cell_bytes < 4 ? 2 : 4) * cache_line; }

  struct alignas(cache_line) Line {
    std::array<std::byte, cache_line> bytes;
  };
  int64_t cell_bytes;
  std::span<const std::byte *const> columns; // where each is read; they make `step_bytes`, or less in the last step
  std::span<std::byte *const> rows;          // where the first step wrote each
  int64_t done_bytes;                        // of each row, by the steps before
  bool is_last;                              // of the row, or of this thread's share of it
  int64_t rows_to_neighbour;                 // the row this much later may start where a row ends
  Line *heads, *tails;                       // one of each for each row
  // To be prefetched.
  std::span<const std::byte *const> next_columns;
  int64_t next_column_bytes;
};

// Moves any short pattern that repeats, with byte shuffles: interleaving or separating channels, steps, reversals and
// small transposes. Each block of the destination takes its bytes from a few windows, which are loads of as many bytes
// of the source. For example, a block of x[::2] in uint8 takes the even bytes of two windows.
struct Shuffle {
  static constexpr uint8_t not_picked = 0x80; // the shuffle gives 0 for it
  struct Window {
    int64_t from;
    std::array<uint8_t, cache_line> picks; // for each byte of the block: its index here, or `not_picked`
  };
  struct Block {
    int64_t to, windows; // its offset in the pattern, and how many windows it has
  };
  int64_t width; // of a block and a window: `block_bytes`, or `cache_line` for a wide one
  SmallVector<Block, 16> blocks;
  SmallVector<Window, 8> windows; // those of the first block, then those of the second, and so on
  Loop repeat;
  Offset last; // a final repeat, which overlaps the one before if the pattern does not divide the axis
};

// Writes runs of the destination with non-temporal stores. A run joins cells that are each at least a cache line long.
struct NonTemporalRuns {
  int64_t cell_bytes;
  Offsets cells; // of one run
  Offsets runs;
};

// Prefetches the source of the next tile, a cache line at a time. The kernels call it between their stores, so that
// reading the next tile overlaps writing this one. A default-constructed one has nothing to prefetch.
class Prefetcher {
public:
  Prefetcher() = default;
  Prefetcher(const std::byte *base, const Offsets &runs, int64_t run_bytes)
      : base_(reinterpret_cast<uintptr_t>(base)), run_(runs.begin()), last_(runs.end()), run_bytes_(run_bytes) {}

  bool is_done() const { return line_ >= end_ && run_ == last_; }

  // Returns false if no line was left.
  bool prefetch_line() {
    if (line_ >= end_) {
      if (run_ == last_)
        return false;
      line_ = base_ + run_++->from;
      end_ = line_ + run_bytes_;
      line_ -= line_ % cache_line;
    }
    __builtin_prefetch(reinterpret_cast<const void *>(line_), 0, 2);
    line_ += cache_line;
    return true;
  }

  void prefetch_lines(int64_t lines) {
    if (const uintptr_t stop = line_ + lines * cache_line; stop < end_ + cache_line) {
      for (; line_ < stop; line_ += cache_line)
        __builtin_prefetch(reinterpret_cast<const void *>(line_), 0, 2);
      return;
    }
    for (; lines > 0 && prefetch_line(); lines--) {
    }
  }

  void prefetch_rest() {
    while (prefetch_line()) {
    }
  }

  // Returns the address of the next `bytes`, which the caller then prefetches in its own loop. Returns 0 if they are
  // not within one run.
  uintptr_t hand_over(int64_t bytes) {
    if (line_ >= end_ && !prefetch_line())
      return 0;
    return line_ + bytes > end_ + 2 * cache_line ? 0 : std::exchange(line_, line_ + bytes);
  }

private:
  uintptr_t base_ = 0, line_ = 0, end_ = 0;
  const Offset *run_ = nullptr, *last_ = nullptr;
  int64_t run_bytes_ = 0;
};

// The kernels of one instruction set.
struct LayoutKernels {
  void (*cells)(std::byte *to, const std::byte *from, const Cells &cells);
  void (*fill)(std::byte *to, const std::byte *from, const Fill &fill);
  void (*transpose)(std::byte *to, const std::byte *from, const Transpose &transpose);
  void (*matrix_transpose)(std::byte *to, const std::byte *from, const MatrixTranspose &transpose,
                           Prefetcher &prefetcher);
  void (*shuffle)(std::byte *to, const std::byte *from, const Shuffle &shuffle);
  void (*non_temporal_runs)(std::byte *to, const std::byte *from, const NonTemporalRuns &table, Prefetcher &prefetcher);
  // `scratch` holds both buffers.
  void (*bands)(std::byte *to, const std::byte *from, const Bands &bands, std::byte *scratch, Prefetcher &prefetcher);
  void (*lines)(const Lines &step); // NULL unless a vector holds a cache line, as a wide Shuffle needs too
  // Orders this thread's non-temporal stores before its later ones.
  void (*fence)();
  // Convert between packed elements and elements that have a byte each, whose unused high bits are zero. A group is 8
  // elements, and so takes `bits` bytes when it is packed.
  void (*unpack)(std::byte *to, const std::byte *from, int64_t groups, int bits);
  void (*pack)(std::byte *to, const std::byte *from, int64_t groups, int bits);
};

} // namespace dlf::host
