#define DLF_WITH_AVX512
#include "backends/host/simd.hpp"

#include "backends/host/highway.hpp"

#include <hwy/highway.h>

#include <array>

namespace dlf::host {

#define DLF_DECLARE_KERNELS(target, space)                                                                             \
  namespace space {                                                                                                    \
  extern const LayoutKernels layout_kernels;                                                                           \
  extern const VideoKernels video_kernels;                                                                             \
  BlockEncoder encode_blocks;                                                                                          \
  BlockPassesMaker make_block_passes;                                                                                  \
  PassChainMaker make_pass_chain;                                                                                      \
  }
HWY_VISIT_TARGETS(DLF_DECLARE_KERNELS)

namespace {

#if HWY_TARGETS & HWY_AVX3_DL
bool has_avx512() {
  return __builtin_cpu_supports("x86-64-v4") && __builtin_cpu_supports("avx512vbmi") &&
         __builtin_cpu_supports("avx512vbmi2") && __builtin_cpu_supports("avx512vnni") &&
         __builtin_cpu_supports("avx512bitalg") && __builtin_cpu_supports("avx512vpopcntdq") &&
         __builtin_cpu_supports("gfni");
}
#endif

struct Supported {
  std::array<Simd, 3> sets{
      {{hwy::TargetName(HWY_STATIC_TARGET), &HWY_NAMESPACE::layout_kernels, HWY_NAMESPACE::make_pass_chain,
        HWY_NAMESPACE::make_block_passes, HWY_NAMESPACE::encode_blocks, &HWY_NAMESPACE::video_kernels}}};
  size_t count = 1;

  Supported() noexcept {
#if HWY_TARGETS & HWY_AVX2
    __builtin_cpu_init();
    if (__builtin_cpu_supports("x86-64-v3"))
      sets[count++] = {"AVX2",
                       &N_AVX2::layout_kernels,
                       N_AVX2::make_pass_chain,
                       N_AVX2::make_block_passes,
                       N_AVX2::encode_blocks,
                       &N_AVX2::video_kernels};
#endif
#if HWY_TARGETS & HWY_AVX3_DL
    if (has_avx512())
      sets[count++] = {"AVX-512",
                       &N_AVX3_DL::layout_kernels,
                       N_AVX3_DL::make_pass_chain,
                       N_AVX3_DL::make_block_passes,
                       N_AVX2::encode_blocks,
                       &N_AVX3_DL::video_kernels,
                       true};
#endif
  }
};

// Initialised on loading. A function-local static would deadlock a child that was forked during its initialisation.
const Supported supported;

} // namespace

std::span<const Simd> supported_simd() { return {supported.sets.data(), supported.count}; }

} // namespace dlf::host
