// A small copy on the host has 0.2 us for all its checks, and making and running a Plan takes longer than that.
#pragma once
#include "api/options.hpp"
#include "backends/host/run.hpp"
#include "core/dtype.hpp"
#include "plan/overlap.hpp"
#include "plan/pairing.hpp"

#include <algorithm>
#include <cstring>

namespace dlf {

// Whether both are the same dense run of whole bytes, and too short to be worth a second thread.
inline bool is_one_short_run(const View &dst, const View &src) {
  constexpr int64_t most_bytes = 64 << 10;
  const auto is_plain = [](const View &view) {
    return !view.empty() && view.end <= most_bytes && view.dtype.bits >= 8 && view.dense();
  };
  return is_plain(dst) && is_plain(src) && dst.dtype == src.dtype &&
         std::ranges::equal(dst.dims, src.dims, {}, &Dim::extent, &Dim::extent);
}

// Makes a copy whose plan could only be one hop on the host, with no stream to wait for. False for any other.
inline bool copy_on_host_at_once(const View &dst, const View &src, const Options &options) {
  if (dst.label.device_type != kDLCPU || src.label.device_type != kDLCPU || options.scale || options.bias ||
      options.groups || dst.dtype.lanes != src.dtype.lanes || options.run_on || options.run.stream ||
      options.run.source_stream || options.run.background || options.hints)
    return false;
  if (is_one_short_run(dst, src)) {
    std::memmove(dst.place.pointer(), src.place.pointer(), dst.end);
    return true;
  }
  Job job;
  if (!plan_copy(job, dst, src, {options.saturate, options.round}) || may_overlap(job))
    return false;
  host::run({&job, 1});
  return true;
}

} // namespace dlf
