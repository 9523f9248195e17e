/* The CUDA part of dlferry. It needs no CUDA header, and every function exists in a build without CUDA, where it
 * answers UNAVAILABLE. Every function here is in version 0.1 unless its comment names a later one. */
#pragma once
#include <dlferry/dlferry.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Contexts and SM partitions ---- */

/* A new CUcontext of its own (cuCtxCreate), where dlf_context_open gives the device's primary context. It is destroyed
 * once the context and everything made from it are released. */
DLF_API dlf_error *dlf_cuda_context_create(int32_t ordinal, uint32_t cu_ctx_flags, dlf_context **context);

#define DLF_CUDA_PARTITION_NONE 0          /* a context that has the whole device; an invalid request */
#define DLF_CUDA_PARTITION_GREEN 1         /* SMs of its own; shares the primary context's memory */
#define DLF_CUDA_PARTITION_EXEC_AFFINITY 2 /* CU_EXEC_AFFINITY_TYPE_SM_COUNT: a cap on SMs; needs MPS */

/* Makes `count` contexts, or none. Counts are rounded up. One entry may be 0: all the SMs that are left.
 * Live green partitions share no SM, across all calls, and give their SMs back on their last release.
 * dlf_context_get_info gives each one's CUcontext and stream, for the caller's own kernels. */
DLF_API dlf_error *dlf_cuda_partition(int32_t ordinal, int32_t mechanism, size_t count, const uint32_t *sm_counts,
                                      dlf_context **contexts);
/* The SMs granted, and the mechanism that limits them. Either pointer may be NULL. */
DLF_API dlf_error *dlf_cuda_context_get_sms(dlf_context *context, uint32_t *sm_count, int32_t *mechanism);

#ifdef __cplusplus
}
#endif
