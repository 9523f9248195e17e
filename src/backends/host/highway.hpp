// Sets Highway up, and so must be included before Highway's own headers. Its library would bring libstdc++ with it, so
// we use the headers alone, and simd.cpp picks the target.
#pragma once

#define HWY_HEADER_ONLY
// Each target costs compile time and size, and these add nothing to a kernel that waits for memory.
#define HWY_DISABLED_TARGETS                                                                                           \
  (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3 | HWY_AVX3_DL | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | HWY_AVX10_2 | HWY_NEON |             \
   HWY_NEON_BF16 | HWY_ALL_SVE | HWY_RVV)
// Hypervisors hide these features on processors that have AVX2.
#define HWY_DISABLE_PCLMUL_AES

#include <hwy/detect_targets.h>
