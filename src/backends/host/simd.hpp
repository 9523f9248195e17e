// The instruction sets that the kernels are compiled for.
#pragma once
#include "backends/host/layouts.hpp"
#include "backends/host/pipeline.hpp"

#include <span>

namespace dlf::host {

struct Simd {
  const char *name;
  const LayoutKernels *layouts;
  PipelineMaker *make_pipeline;
};

// Those that this processor runs, the best last. Tests pass each one to `Kernel`.
std::span<const Simd> supported_simd();

} // namespace dlf::host
