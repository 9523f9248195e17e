// A job in the form that a plugin's `accepts_job` and `run_job` take.
#pragma once
#include "core/function_ref.hpp"
#include "plan/job.hpp"

#include <dlferry/plugin.h>

namespace dlf::plugin {

class StridedJob {
public:
  // Whether the job has that form: it converts nothing, moves whole bytes, and has its indexes checked on the host.
  static bool can_express(const Job &job);

  // The job outlives this.
  explicit StridedJob(const Job &job);
  StridedJob(const StridedJob &) = delete;
  StridedJob &operator=(const StridedJob &) = delete;

  // Without its indexes, which are not read.
  const dlf_plugin_job &outline() const { return outline_; }
  // Reads the indexes, leaves out the pairs to skip, and calls `run` with a bounded number of slices at a time.
  void for_each_part(FunctionRef<void(const dlf_plugin_job &)> run);

private:
  const Job &job_;
  SmallVector<dlf_plugin_axis, 8> axes_;
  dlf_plugin_job outline_;
};

} // namespace dlf::plugin
