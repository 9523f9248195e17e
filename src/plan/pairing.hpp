// Two checked tensors in, one job out. These throw where the tensors do not fit each other.
#pragma once
#include "core/view.hpp"
#include "plan/job.hpp"

namespace dlf {

// Lanes that lengthen an axis. Both views then have them as their last axis, and that axis shorter.
struct Lanes {
  size_t axis = 0;
  int64_t count = 1;
};

// The slices of an indexed copy. Either index may be NULL.
struct Selection {
  const View *dst_index, *src_index;
  size_t axis;
};

// How two views pair up, and what happens to each element beyond the change of type.
struct Arithmetic {
  bool saturate = false, round = false;
  const View *scale = nullptr, *bias = nullptr;
  Lanes lanes;
  const Selection *selection = nullptr;
};

// If only one side has lanes, and the other has no axis for them, this cuts them off the matching axis of that other
// side: float4 x 2 [8, 16] pairs with [8, 32], which becomes [8, 16, 2]. The source has been permuted by `axes`.
Lanes match_lanes(View &dst, View &src, std::span<const int32_t> axes, const Selection *selection);

// Starts a job, with one axis for each of the views', the last first. It reads no index.
void pair_views(Job &job, const View &dst, const View &src, const Selection *selection);
// Sets a factor's strides in such a nest, by NumPy's rule.
void broadcast(Nest &nest, int64_t Axis::*stride, const View &factor, Lanes lanes);

// Fills in a new job whose factors are float32, and returns false if there is nothing to move.
bool plan_copy(Job &job, const View &dst, const View &src, const Arithmetic &arithmetic);

} // namespace dlf
