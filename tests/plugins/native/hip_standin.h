/* A HIP runtime with two devices, for tests only. The CPU cannot touch its device memory, and queued work runs only
 * once something waits for it. */
#pragma once
#include "rocm/hip.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The next call of the function of that name fails. */
void standin_hip_fail(const char *function, hipError_t error);
/* Plays another thread that captures a graph in the global mode, which calls that allocate or wait would break. */
void standin_hip_set_capturing(int capturing);
/* Makes `count` ranges of device memory that follow one another, as pieces from hipMemMap or as if from hipMalloc.
 * No copy may span two, as in the older releases of HIP. hipFree frees each. */
void *standin_hip_adjacent(size_t count, size_t bytes, int mapped);
/* Allocations, streams and events. */
size_t standin_hip_live_objects(void);
/* The device that was current when `data` was allocated. */
int standin_hip_device_of(const void *data);

#ifdef __cplusplus
}
#endif
