// A transpose of a job too large for the cache, where a vector holds a cache line. It needs no tiles: each line of the
// destination is put together in a register and written with one non-temporal store, wherever its row starts.
//
// The job is seen as a stack of matrices. A row is a run of the destination, and a column a run of the source; each may
// span several axes. The rows are cut into panels, and a panel is moved in steps of a few lines of each row.
#pragma once
#include "backends/host/simd.hpp"
#include "plan/job.hpp"

#include <optional>

namespace dlf::host {

class LineTranspose {
public:
  // Returns nothing unless the kernels have `lines`, the job has no factors, index or packed type, and this is faster
  // for it than tiles. `job` must outlive the result.
  static std::optional<LineTranspose> of(const Job &job, const Simd &simd);

  int64_t step_count() const { return step_count_; }
  // Runs the steps from `first` up to `last`. The caller fences the non-temporal stores.
  void run(int64_t first, int64_t last) const;

private:
  struct Step;

  LineTranspose(const Job &job, const Simd &simd) : job_(&job), simd_(&simd) {}
  void locate(Step &step, int64_t number) const;

  const Job *job_;
  const Simd *simd_;
  int64_t cell_bytes_ = 0, source_cell_bytes_ = 0;
  Loops columns_, rows_, matrices_; // the loops that step from one to the next
  int64_t column_count_ = 0, row_count_ = 0, rows_per_panel_ = 0, panels_ = 0, steps_per_panel_ = 0, step_count_ = 0;
  int64_t rows_to_neighbour_ = 0;
};

} // namespace dlf::host
