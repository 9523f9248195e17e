// A dlf_plugin_job as loops over bytes, from which the plugins plan their kernels and rectangle copies.
#pragma once
#include <dlferry/plugin.h>

#include <vector>

namespace dlf::plugins {

// The same position on both sides of a job.
struct Offsets {
  int64_t dst, src;
};

struct Loop {
  int64_t extent, dst, src;
};

// Whether the job has no flag from a later release.
inline bool is_understood(const dlf_plugin_job &job) { return (job.flags & ~DLF_PLUGIN_JOB_INDEXED) == 0; }

// For example, float32 x[:3, :2] of a matrix with 10 columns, copied to a dense one, has the loops {8, 1, 1} and
// {3, 8, 40}.
struct Nest {
  // `start` is added to the job's offsets. It is the addresses, where `data` is a pointer.
  explicit Nest(const dlf_plugin_job &job, Offsets start = {}) : loops{{job.element_bytes, 1, 1}} {
    const bool indexed = job.flags & DLF_PLUGIN_JOB_INDEXED;
    for (uint32_t i = 0; i < job.axis_count - indexed; i++) {
      const dlf_plugin_axis &axis = job.axes[i];
      if (loops.size() == 1 && axis.dst_stride == loops[0].extent && axis.src_stride == loops[0].extent)
        loops[0].extent *= axis.extent;
      else if (axis.extent > 1)
        loops.push_back({axis.extent, axis.dst_stride, axis.src_stride});
    }
    start = {start.dst + static_cast<int64_t>(job.dst_offset), start.src + static_cast<int64_t>(job.src_offset)};
    const dlf_plugin_axis &last = job.axes[job.axis_count - 1];
    if (!indexed)
      slices.push_back(start);
    for (int64_t i = 0; indexed && job.dst_index && i < last.extent; i++)
      slices.push_back(
          {start.dst + job.dst_index[i] * last.dst_stride, start.src + job.src_index[i] * last.src_stride});
  }

  // Calls `visit` with the offsets of each step of the loops from `first` on, in every slice.
  template <class Visit> void for_each_step(size_t first, Visit visit) const {
    for (const Offsets &slice : slices)
      visit_steps(first, loops.size(), slice, visit);
  }

  // The fastest first. The first is the run of bytes that are adjacent on both sides.
  std::vector<Loop> loops;
  // Where the loops start: once, or for each pair of an indexed job. It is empty while the indexes are not known.
  std::vector<Offsets> slices;

private:
  template <class Visit> void visit_steps(size_t first, size_t end, Offsets at, Visit &visit) const {
    if (end == first)
      return visit(at);
    const Loop &loop = loops[end - 1];
    for (int64_t i = 0; i < loop.extent; i++)
      visit_steps(first, end - 1, {at.dst + i * loop.dst, at.src + i * loop.src}, visit);
  }
};

// For a plugin whose `data` is a pointer.
inline Offsets addresses_of(const dlf_plugin_job &job) {
  return {reinterpret_cast<intptr_t>(job.dst), reinterpret_cast<intptr_t>(job.src)};
}

} // namespace dlf::plugins
