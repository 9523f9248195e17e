/* The part of HIP that the plugin calls, as hip_runtime_api.h declares it. With these the plugin builds without ROCm.
 */
#pragma once
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef int hipError_t;
typedef int hipMemcpyKind;
typedef int hipStreamCaptureMode;
typedef struct ihipStream_t *hipStream_t;
typedef struct ihipEvent_t *hipEvent_t;
typedef struct hipMemLocation {
  int type, id;
} hipMemLocation;

enum {
  hipSuccess = 0,
  hipErrorInvalidValue = 1,
  hipErrorOutOfMemory = 2,
  hipErrorInvalidPitchValue = 12,
  hipErrorInsufficientDriver = 35,
  hipErrorNoDevice = 100,
  hipErrorInvalidDevice = 101,
  hipErrorECCNotCorrectable = 214,
  hipErrorInvalidHandle = 400,
  hipErrorNotFound = 500,
  hipErrorNotReady = 600,
  hipErrorIllegalAddress = 700,
  hipErrorLaunchTimeOut = 702,
  hipErrorContextIsDestroyed = 709,
  hipErrorAssert = 710,
  hipErrorLaunchFailure = 719,
  hipErrorStreamCaptureUnsupported = 900
};
enum { hipMemcpyDefault = 4, hipStreamNonBlocking = 1, hipEventDisableTiming = 2, hipHostMallocPortable = 1 };
enum { hipStreamCaptureModeGlobal = 0, hipStreamCaptureModeRelaxed = 2 };
enum { hipMemLocationTypeDevice = 1, hipMemAccessFlagsProtReadWrite = 3 };

const char *hipGetErrorName(hipError_t error);
hipError_t hipGetLastError(void);
hipError_t hipGetDeviceCount(int *count);
hipError_t hipGetDevice(int *device);
hipError_t hipSetDevice(int device);
hipError_t hipDeviceGetName(char *name, int capacity, int device);
hipError_t hipThreadExchangeStreamCaptureMode(hipStreamCaptureMode *mode);
hipError_t hipMalloc(void **data, size_t bytes);
hipError_t hipFree(void *data);
hipError_t hipHostMalloc(void **data, size_t bytes, unsigned flags);
hipError_t hipHostFree(void *data);
hipError_t hipMemGetAddressRange(void **base, size_t *bytes, void *data);
hipError_t hipMemGetAccess(unsigned long long *flags, const hipMemLocation *location, void *data);
hipError_t hipMemcpyAsync(void *dst, const void *src, size_t bytes, hipMemcpyKind kind, hipStream_t stream);
hipError_t hipMemcpy2DAsync(void *dst, size_t dst_pitch, const void *src, size_t src_pitch, size_t bytes, size_t rows,
                            hipMemcpyKind kind, hipStream_t stream);
hipError_t hipStreamCreateWithFlags(hipStream_t *stream, unsigned flags);
hipError_t hipStreamDestroy(hipStream_t stream);
hipError_t hipStreamSynchronize(hipStream_t stream);
hipError_t hipStreamWaitEvent(hipStream_t stream, hipEvent_t event, unsigned flags);
hipError_t hipEventCreateWithFlags(hipEvent_t *event, unsigned flags);
hipError_t hipEventDestroy(hipEvent_t event);
hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream);
hipError_t hipEventQuery(hipEvent_t event);
hipError_t hipEventSynchronize(hipEvent_t event);

#ifdef __cplusplus
}
#endif
