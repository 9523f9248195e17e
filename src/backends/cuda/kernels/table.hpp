// Every kernel. The fatbin, the planner and the executor all read this table, so a new kernel needs only a line here.
#pragma once
#include "backends/cuda/kernels/array.hpp"
#include "backends/cuda/kernels/general.hpp"

// X(name, struct)
#define DLF_KERNELS(X) X(general, General) DLF_ARRAY_KERNELS(X)

namespace dlf::cuda {

enum class KernelId : uint8_t {
#define DLF_KERNEL(name, ...) name,
  DLF_KERNELS(DLF_KERNEL)
#undef DLF_KERNEL
};

} // namespace dlf::cuda
