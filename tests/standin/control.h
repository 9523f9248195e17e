/* What a test can ask of the stand-in CUDA driver. Take these functions from libcuda.so.1 with dlsym: a real driver has
 * none of them, so one test binary runs on both.
 *
 * The machine that it plays is read from the environment at the first call into it:
 *
 *   STANDIN_DRIVER_VERSION  13000; 12000 has no green contexts, and 12040 no cuGreenCtxStreamCreate
 *   STANDIN_GPUS            1; each is an H100 with 132 SMs
 *   STANDIN_PEER_ACCESS     0; what cuDeviceCanAccessPeer says of two GPUs
 *   STANDIN_MPS             0; with 1, exec affinity works
 *   STANDIN_OTHER_POINTERS  0; with 1, as on WSL, kernels reach registered memory only at its device pointer, which is
 *                           not the host's address
 *   STANDIN_COPY_ON_FORK    1; with 0, as before Linux 5.9, a fork parts the parent from its registered private pages,
 *                           and the GPU goes on with the old ones
 *   STANDIN_INIT_RESULT     0; what cuInit returns, such as 100 for no device
 *   STANDIN_MEMORY_MIB      4096; of each GPU
 *
 * Functions are named as for cuGetProcAddress: "cuMemAlloc", never "cuMemAlloc_v2". */
#pragma once
#include <stdint.h>

#define STANDIN_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Failures ---- */

/* Fails the `nth` call from now (1 is the next) to `function`, or to any if that is NULL, with the CUresult `result`;
 * with `for_good`, every later one too, but if that is 2, not cuCtxGetId and cuCtxPushCurrent. A result that ends a
 * context on a real driver, such as 700, does so here.
 * A call that releases something or waits for something does so before it fails, since its caller could do nothing
 * else about it. These never fail and are not counted: cuGetProcAddress, cuGetErrorName, cuGetErrorString,
 * cuCtxPopCurrent and cuThreadExchangeStreamCaptureMode. */
STANDIN_API void standin_fail(const char *function, int64_t nth, int32_t result, int32_t for_good);
/* Cancels that, and returns how many calls it failed. */
STANDIN_API int64_t standin_stop_failing(void);
/* The next copy or kernel that runs, not the call that queues it, ends its context with `result`. */
STANDIN_API void standin_fault_next_work(int32_t result);
/* Leaves each GPU `bytes` beyond what is allocated now. A negative number restores its whole memory. */
STANDIN_API void standin_limit_memory(int64_t bytes);

/* ---- Counts ---- */

typedef struct standin_census {
  /* What is alive now, on all GPUs. */
  int64_t contexts; /* active primary contexts and created ones */
  int64_t green_contexts;
  int64_t streams; /* created ones */
  int64_t events;
  int64_t array_objects; /* textures and surfaces */
  int64_t device_bytes;  /* arrays included */
  int64_t managed_bytes;
  int64_t pinned_bytes;    /* allocated or registered */
  int64_t queued;          /* copies, kernels and gates that have not run yet */
  int64_t blocked_threads; /* inside a call that waits behind a closed gate */

  /* Since the process began. */
  int64_t green_contexts_made; /* each leaks 4 MiB of its GPU, as in the real driver */
  /* What a real driver may forgive by luck: a stale handle, work on freed memory, a green context current on two
   * threads, a kernel's bad access. Each is also described on stderr. */
  int64_t misuses;

  /* Since standin_reset_counts. */
  int64_t peak_device_bytes;
  int64_t peak_pinned_bytes;
  int64_t waits; /* calls that may wait for the GPU, whether or not it had work */
} standin_census;

STANDIN_API void standin_take_census(standin_census *census);
/* Calls to `function` since standin_reset_counts, or to all if it is NULL; -1 if the stand-in has no such function. */
STANDIN_API int64_t standin_calls(const char *function);

typedef struct standin_launch {
  const char *kernel;
  void *context; /* the CUcontext of its stream; for a green context, the one from cuCtxFromGreenCtx */
  int32_t ordinal;
  uint32_t sm_count;
  uint64_t sms[3]; /* bit i % 64 of word i / 64: it may run on SM i */
} standin_launch;

/* Returns how many kernels have run since standin_reset_counts, and writes the first `capacity` of them. Only the first
 * 4096 are kept. */
STANDIN_API int64_t standin_launches(standin_launch *launches, int64_t capacity);
/* Zeroes calls, waits and launches, and brings the peaks down to what is alive. */
STANDIN_API void standin_reset_counts(void);

#ifdef __cplusplus
}
#endif
