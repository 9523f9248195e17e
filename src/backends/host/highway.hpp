// Sets Highway up, and so must be included before Highway's own headers. Its library would bring libstdc++ with it, so
// we use the headers alone, and simd.cpp picks the target.
#pragma once

#define HWY_HEADER_ONLY
// Each target costs compile time and size, so a file gets AVX-512 only if it defines DLF_WITH_AVX512. That target needs
// the extensions of Ice Lake and Zen 4: on earlier processors, vectors of 512 bits lower the clock.
#ifdef DLF_WITH_AVX512
#define DLF_UNWANTED_TARGETS 0
#else
#define DLF_UNWANTED_TARGETS HWY_AVX3_DL
#endif
#define HWY_DISABLED_TARGETS                                                                                           \
  (DLF_UNWANTED_TARGETS | HWY_SSSE3 | HWY_SSE4 | HWY_AVX3 | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | HWY_AVX10_2 | HWY_NEON |    \
   HWY_NEON_BF16 | HWY_ALL_SVE | HWY_RVV)
// Every file must have the lower targets, whatever -march says.
#ifdef __x86_64__
#define HWY_BASELINE_TARGETS HWY_SSE2
#endif
// Hypervisors hide these features on processors that have AVX2.
#define HWY_DISABLE_PCLMUL_AES

#include <hwy/detect_targets.h>
