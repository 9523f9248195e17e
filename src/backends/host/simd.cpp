#include "backends/host/simd.hpp"

#include "backends/host/highway.hpp"

#include <hwy/highway.h>

#include <array>

namespace dlf::host {

#define DLF_DECLARE_KERNELS(target, space)                                                                             \
  namespace space {                                                                                                    \
  extern const LayoutKernels layout_kernels;                                                                           \
  PipelineMaker make_pipeline;                                                                                         \
  }
HWY_VISIT_TARGETS(DLF_DECLARE_KERNELS)

namespace {

#define DLF_SIMD(target, space)                                                                                        \
  Simd { (target) == HWY_AVX3 ? "AVX-512" : hwy::TargetName(target), &space::layout_kernels, space::make_pipeline }

struct Supported {
  std::array<Simd, 3> sets{DLF_SIMD(HWY_STATIC_TARGET, HWY_NAMESPACE)};
  size_t count = 1;

  Supported() noexcept {
#if HWY_TARGETS & ~HWY_STATIC_TARGET & (HWY_AVX2 | HWY_AVX3)
    __builtin_cpu_init();
#endif
#if HWY_TARGETS & ~HWY_STATIC_TARGET & HWY_AVX2
    if (__builtin_cpu_supports("x86-64-v3"))
      sets[count++] = DLF_SIMD(HWY_AVX2, N_AVX2);
#endif
#if HWY_TARGETS & ~HWY_STATIC_TARGET & HWY_AVX3
    if (__builtin_cpu_supports("x86-64-v4"))
      sets[count++] = DLF_SIMD(HWY_AVX3, N_AVX3);
#endif
  }
};

// Made on loading, since a guarded static could be forked half made.
const Supported supported;

} // namespace

std::span<const Simd> supported_simd() { return {supported.sets.data(), supported.count}; }

} // namespace dlf::host
