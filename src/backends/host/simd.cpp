#include "backends/host/simd.hpp"

#include "backends/host/highway.hpp"

#include <hwy/highway.h>

#include <array>

namespace dlf::host {

#define DLF_DECLARE_KERNELS(target, space)                                                                             \
  namespace space {                                                                                                    \
  extern const LayoutKernels layout_kernels;                                                                           \
  BlockPassesMaker make_block_passes;                                                                                  \
  PassChainMaker make_pass_chain;                                                                                      \
  }
HWY_VISIT_TARGETS(DLF_DECLARE_KERNELS)

namespace {

struct Supported {
  std::array<Simd, 2> sets{{{hwy::TargetName(HWY_STATIC_TARGET), &HWY_NAMESPACE::layout_kernels,
                             HWY_NAMESPACE::make_pass_chain, HWY_NAMESPACE::make_block_passes}}};
  size_t count = 1;

  Supported() noexcept {
#if HWY_TARGETS & ~HWY_STATIC_TARGET & HWY_AVX2
    __builtin_cpu_init();
    if (__builtin_cpu_supports("x86-64-v3"))
      sets[count++] = {"AVX2", &N_AVX2::layout_kernels, N_AVX2::make_pass_chain, N_AVX2::make_block_passes};
#endif
  }
};

// Initialised on loading. A function-local static would deadlock a child that was forked during its initialisation.
const Supported supported;

} // namespace

std::span<const Simd> supported_simd() { return {supported.sets.data(), supported.count}; }

} // namespace dlf::host
