#pragma once
#include "backends/host/video_rows.hpp"
#include "plan/transform.hpp"

namespace dlf::host {

// As run_rule, with the kernels of any instruction set.
void run_video(const VideoKernels &kernels, const Video &rule, const Transform &transform, int threads);

} // namespace dlf::host
