// Indexed copies whose slices are made of small cells: a look-up table, rows of a few bytes, or a matrix's columns. A
// tile for each slice would cost far more than moving it. So the innermost loop runs through the index, and moves one
// cell for each entry, and the slice's other axes are loops around that.
#pragma once
#include "backends/host/layouts.hpp"
#include "plan/job.hpp"

namespace dlf::host {

bool has_small_slices(const Job &job);

// Such a job as pieces, each of which is a block of entries at one step of the slice's other axes.
class SmallSlices {
public:
  // `job` must outlive this object.
  explicit SmallSlices(const Job &job);

  int64_t piece_count() const { return steps_ * ((job_.nest.back().extent + block_entries_ - 1) / block_entries_); }
  // Runs the pieces from `first` up to `last`.
  void run(int64_t first, int64_t last) const;

private:
  const Job &job_;
  int64_t cell_bytes_, block_entries_;
  Loops outer_;
  int64_t steps_ = 1; // of `outer_`
};

} // namespace dlf::host
