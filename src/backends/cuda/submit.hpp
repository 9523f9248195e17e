// Hands jobs to the driver. These need a current context.
#pragma once
#include "backends/cuda/driver.hpp"
#include "backends/cuda/kernels/launch.hpp"

namespace dlf::cuda {

class Context;

void load_kernels_into_current_context();
// The kernels are loaded.
void launch(CUstream stream, const Launch &launch);

// Large flat jobs go to the copy engines, and all others to our kernels.
void submit(Context &context, CUstream stream, std::span<const Job> jobs);

} // namespace dlf::cuda
