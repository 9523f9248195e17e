// The entry points of the fatbin.
#include "backends/cuda/kernels/table.hpp"

namespace dlf::cuda {

template <class Kernel, int phase = 0>
DLF_DEVICE void run_phases(const typename Kernel::Parameter &parameter, typename Kernel::Shared &shared) {
  Kernel::template run<phase>(parameter, shared, {blockIdx.x, threadIdx.x});
  if constexpr (phase + 1 < Kernel::phases) {
    __syncthreads();
    run_phases<Kernel, phase + 1>(parameter, shared);
  }
}

// Blocks that an SM must be able to hold, which limits registers. With 0 the compiler chooses.
template <class Kernel> constexpr int least_blocks_per_sm() {
  if constexpr (requires { Kernel::least_blocks_per_sm; })
    return __CUDA_ARCH__ == 750 ? 0 : Kernel::least_blocks_per_sm; // an sm_75 holds only four
  else
    return 0;
}

#define DLF_KERNEL(name, ...)                                                                                          \
  static_assert(sizeof(__VA_ARGS__::Parameter) <= parameter_limit);                                                    \
  extern "C" __global__ void __launch_bounds__(block_threads, least_blocks_per_sm<__VA_ARGS__>())                      \
      dlf_##name(const __grid_constant__ __VA_ARGS__::Parameter parameter) {                                           \
    __shared__ __VA_ARGS__::Shared shared;                                                                             \
    run_phases<__VA_ARGS__>(parameter, shared);                                                                        \
  }
DLF_KERNELS(DLF_KERNEL)

} // namespace dlf::cuda
