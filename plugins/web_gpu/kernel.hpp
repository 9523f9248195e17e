// Runs jobs as compute shaders, each of which is compiled on first use.
#pragma once
#include "jobs/launches.hpp"
#include "web_gpu/gpu.hpp"

namespace dlf::plugins::web_gpu {

class Kernel {
public:
  explicit Kernel(Gpu &gpu) : gpu_(gpu) {}

  // Whether a shader can use it. NULL stands for a buffer of ours.
  static bool can_bind(WGPUBuffer buffer);
  // The two buffers differ. Calls `submitted` after each submission.
  void run(const dlf_plugin_job &job, const std::function<void(WGPUSubmissionIndex)> &submitted);

private:
  using Pipeline = Owned<WGPUComputePipeline, wgpuComputePipelineRelease>;

  WGPUComputePipeline pipeline_for(Variant variant);

  Gpu &gpu_;
  std::array<Pipeline, Variant::count> pipelines_;
  Buffer parameters_, table_;
};

} // namespace dlf::plugins::web_gpu
