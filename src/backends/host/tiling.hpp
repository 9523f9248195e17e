// Cuts a job into tiles. A tile is a range of each axis. It fits the cache, and consists of long runs of adjacent
// elements in both the source and the destination. tiled_job.hpp follows an example through it.
#pragma once
#include "plan/job.hpp"

#include <cstdint>
#include <optional>

namespace dlf::host {

// Where a tile starts in each operand, in elements, and the number of its shape.
struct Tile {
  int64_t dst, src, scale, bias;
  size_t shape;
};

// The axes of a nest along which the source moves, those with the shortest stride first.
SmallVector<size_t, 8> source_order(const Nest &nest);

// Whether the nest is a transpose that narrows its elements, and has runs in the source that are long enough to convert
// where they lie. It then moves the narrow elements, which is less work.
bool converts_before_transposing(const Conversion &conversion, const Nest &nest);

// Whether the source is unlikely to be in the cache: the job is too large for it, or reads a part of a tensor that is.
bool reads_from_memory(const Job &job, bool non_temporal);

// The tiles of one job, numbered from 0. An indexed job has the tiles of one slice, repeated for each slice.
class Tiling {
public:
  // `job` must outlive the tiling.
  Tiling(const Job &job, bool non_temporal);

  int64_t tile_count() const { return tile_count_; }
  // A thread must take tiles in groups of this many, starting at a multiple of it. It is 1 unless tiles share bytes of
  // a packed destination; the groups never do.
  int64_t grain() const { return grain_; }

  // Only the first and last part of an axis can be short, and at most two axes have such a part, so there are few
  // shapes.
  size_t shape_count() const { return shape_count_; }
  // The nest of one tile, which may have axes of extent 1. Shape 0 is the largest.
  Nest shape(size_t number) const;

  // Returns nothing if the tile belongs to a slice whose index is out of range.
  std::optional<Tile> tile(int64_t number) const;

private:
  // An axis that is cut into `count` parts. The first is `first_shortfall` steps shorter than a full tile, and the last
  // has what is left.
  struct Cut {
    size_t axis;
    int64_t count, first_shortfall;
    // A shape's number is a sum with one term for each cut. These are the terms of its first and its last part; a part
    // of full length adds 0.
    size_t first_shape, last_shape;
  };

  void add_cut(size_t axis, int64_t first_shortfall);
  int64_t packed_grain() const;

  const Job &job_;
  Nest full_tile_;
  SmallVector<Cut, 8> cuts_; // tile numbers step through the parts of the first cut fastest
  size_t shape_count_ = 1;
  int64_t tile_count_ = 1, grain_ = 1;
};

} // namespace dlf::host
