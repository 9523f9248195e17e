// Two checked tensors in, one job out. These throw where the tensors do not fit each other.
#pragma once
#include "core/view.hpp"
#include "plan/job.hpp"

namespace dlf {

// What happens to each element, beyond the change of type.
struct Arithmetic {
  bool saturate = false, round = false;
  const View *scale = nullptr, *bias = nullptr;
};

// Each fills in a new job, and returns false if there is nothing to move.
bool plan_copy(Job &job, const View &dst, const View &src, const Arithmetic &arithmetic);
// It reads no index. A job with nothing to move still has its indexes, and counts them in its last axis.
bool plan_indexed(Job &job, const View &dst, const View *dst_index, const View &src, const View *src_index,
                  const Arithmetic &arithmetic);

} // namespace dlf
