// cuGetProcAddress, and the names of results. None of this needs cuInit or takes the lock.
#include "machine.hpp"

#include <algorithm>
#include <cudaTypedefs.h>
#include <span>

using namespace standin;

namespace {

struct Entry {
  std::string_view name;
  int since;
  void *function;
};

// The cast checks each function against the signature that cudaTypedefs.h gives its version.
#define ENTRY(name, since) {#name, since, reinterpret_cast<void *>(static_cast<PFN_##name##_v##since>(name))}
#define LATER_ENTRY(name, since, symbol)                                                                               \
  {#name, since, reinterpret_cast<void *>(static_cast<PFN_##name##_v##since>(symbol))}

// The versions of one name stand oldest first.
std::span<const Entry> entries() {
  static const Entry table[] = {
      ENTRY(cuGetProcAddress, 12000),
      ENTRY(cuGetErrorName, 6000),
      ENTRY(cuGetErrorString, 6000),
      ENTRY(cuInit, 2000),
      ENTRY(cuDriverGetVersion, 2020),
      ENTRY(cuDeviceGetCount, 2000),
      ENTRY(cuDeviceGet, 2000),
      ENTRY(cuDeviceGetName, 2000),
      ENTRY(cuDeviceGetAttribute, 2000),
      ENTRY(cuDeviceTotalMem, 3020),
      ENTRY(cuDeviceCanAccessPeer, 4000),
      ENTRY(cuDeviceGetExecAffinitySupport, 11040),
      ENTRY(cuDevicePrimaryCtxRetain, 7000),
      ENTRY(cuDevicePrimaryCtxRelease, 11000),
      ENTRY(cuDevicePrimaryCtxReset, 11000),
      ENTRY(cuDevicePrimaryCtxGetState, 7000),
      ENTRY(cuCtxCreate, 3020),
      LATER_ENTRY(cuCtxCreate, 11040, cuCtxCreate_v3),
      ENTRY(cuCtxDestroy, 4000),
      ENTRY(cuCtxPushCurrent, 4000),
      ENTRY(cuCtxPopCurrent, 4000),
      ENTRY(cuCtxSetCurrent, 4000),
      ENTRY(cuCtxGetCurrent, 4000),
      ENTRY(cuCtxGetDevice, 2000),
      ENTRY(cuCtxGetId, 12000),
      ENTRY(cuCtxGetExecAffinity, 11040),
      ENTRY(cuCtxGetStreamPriorityRange, 5050),
      ENTRY(cuCtxSynchronize, 2000),
      ENTRY(cuDeviceGetDevResource, 12040),
      ENTRY(cuCtxGetDevResource, 12040),
      ENTRY(cuGreenCtxGetDevResource, 12040),
      ENTRY(cuDevSmResourceSplitByCount, 12040),
      ENTRY(cuDevResourceGenerateDesc, 12040),
      ENTRY(cuGreenCtxCreate, 12040),
      ENTRY(cuGreenCtxDestroy, 12040),
      ENTRY(cuCtxFromGreenCtx, 12040),
      ENTRY(cuGreenCtxStreamCreate, 12050),
      ENTRY(cuStreamGetGreenCtx, 12040),
      ENTRY(cuStreamGetCtx, 9020),
      LATER_ENTRY(cuStreamGetCtx, 12050, cuStreamGetCtx_v2),
      ENTRY(cuMemAlloc, 3020),
      ENTRY(cuMemAllocManaged, 6000),
      ENTRY(cuMemFree, 3020),
      ENTRY(cuMemHostAlloc, 2020),
      ENTRY(cuMemFreeHost, 2000),
      ENTRY(cuMemHostRegister, 6050),
      ENTRY(cuMemHostUnregister, 4000),
      ENTRY(cuMemHostGetDevicePointer, 3020),
      ENTRY(cuMemAllocAsync, 11020),
      ENTRY(cuMemFreeAsync, 11020),
      ENTRY(cuMemGetInfo, 3020),
      ENTRY(cuPointerGetAttribute, 4000),
      ENTRY(cuPointerGetAttributes, 7000),
      ENTRY(cuMemcpyAsync, 4000),
      ENTRY(cuMemcpyHtoDAsync, 3020),
      ENTRY(cuMemcpyDtoHAsync, 3020),
      ENTRY(cuMemcpyPeerAsync, 4000),
      ENTRY(cuMemcpy, 4000),
      ENTRY(cuMemcpyHtoD, 3020),
      ENTRY(cuMemcpyDtoH, 3020),
      ENTRY(cuMemsetD8, 3020),
      ENTRY(cuMemsetD32, 3020),
      ENTRY(cuMemsetD8Async, 3020),
      ENTRY(cuMemsetD32Async, 3020),
      ENTRY(cuMemcpy3DAsync, 3020),
      ENTRY(cuArray3DCreate, 3020),
      ENTRY(cuArray3DGetDescriptor, 3020),
      ENTRY(cuArrayGetPlane, 11020),
      ENTRY(cuArrayDestroy, 2000),
      ENTRY(cuMipmappedArrayCreate, 5000),
      ENTRY(cuMipmappedArrayGetLevel, 5000),
      ENTRY(cuMipmappedArrayDestroy, 5000),
      ENTRY(cuTexObjectCreate, 5000),
      ENTRY(cuTexObjectDestroy, 5000),
      ENTRY(cuSurfObjectCreate, 5000),
      ENTRY(cuSurfObjectDestroy, 5000),
      ENTRY(cuTexObjectGetTextureDesc, 5000),
      ENTRY(cuStreamWaitValue32, 11070),
      ENTRY(cuLaunchHostFunc, 10000),
      ENTRY(cuStreamCreate, 2000),
      ENTRY(cuStreamCreateWithPriority, 5050),
      ENTRY(cuStreamDestroy, 4000),
      ENTRY(cuStreamGetFlags, 5050),
      ENTRY(cuStreamGetId, 12000),
      ENTRY(cuStreamQuery, 2000),
      ENTRY(cuStreamSynchronize, 2000),
      ENTRY(cuStreamWaitEvent, 3020),
      ENTRY(cuEventCreate, 2000),
      ENTRY(cuEventDestroy, 4000),
      ENTRY(cuEventRecord, 2000),
      ENTRY(cuEventQuery, 2000),
      ENTRY(cuEventSynchronize, 2000),
      ENTRY(cuThreadExchangeStreamCaptureMode, 10010),
      ENTRY(cuStreamBeginCapture, 10010),
      ENTRY(cuStreamEndCapture, 10000),
      ENTRY(cuStreamIsCapturing, 10000),
      ENTRY(cuStreamGetCaptureInfo, 11030),
      ENTRY(cuGraphInstantiateWithFlags, 11040),
      ENTRY(cuGraphLaunch, 10000),
      ENTRY(cuGraphDestroy, 10000),
      ENTRY(cuGraphExecDestroy, 10000),
      ENTRY(cuLibraryLoadData, 12000),
      ENTRY(cuLibraryUnload, 12000),
      ENTRY(cuLibraryGetKernel, 12000),
      ENTRY(cuKernelGetFunction, 12000),
      ENTRY(cuLaunchKernel, 4000),
      // A real driver gives other signatures from these versions on.
      {"cuStreamGetCaptureInfo", 12030, nullptr},
      {"cuCtxCreate", 12050, nullptr},
      {"cuCtxGetDevice", 13000, nullptr},
      {"cuCtxSynchronize", 13000, nullptr},
  };
  return table;
}

#define RESULT(name) {CUDA_ERROR_##name, "CUDA_ERROR_" #name}

constexpr std::pair<CUresult, const char *> result_names[] = {
    {CUDA_SUCCESS, "CUDA_SUCCESS"},
    RESULT(INVALID_VALUE),
    RESULT(OUT_OF_MEMORY),
    RESULT(NOT_INITIALIZED),
    RESULT(DEINITIALIZED),
    RESULT(STUB_LIBRARY),
    RESULT(DEVICE_UNAVAILABLE),
    RESULT(NO_DEVICE),
    RESULT(INVALID_DEVICE),
    RESULT(INVALID_IMAGE),
    RESULT(INVALID_CONTEXT),
    RESULT(NO_BINARY_FOR_GPU),
    RESULT(ECC_UNCORRECTABLE),
    RESULT(PEER_ACCESS_NOT_ENABLED),
    RESULT(UNSUPPORTED_PTX_VERSION),
    RESULT(UNSUPPORTED_EXEC_AFFINITY),
    RESULT(OPERATING_SYSTEM),
    RESULT(INVALID_HANDLE),
    RESULT(ILLEGAL_STATE),
    RESULT(NOT_FOUND),
    RESULT(NOT_READY),
    RESULT(ILLEGAL_ADDRESS),
    RESULT(LAUNCH_OUT_OF_RESOURCES),
    RESULT(LAUNCH_TIMEOUT),
    RESULT(CONTEXT_IS_DESTROYED),
    RESULT(ASSERT),
    RESULT(HOST_MEMORY_ALREADY_REGISTERED),
    RESULT(HOST_MEMORY_NOT_REGISTERED),
    RESULT(MISALIGNED_ADDRESS),
    RESULT(LAUNCH_FAILED),
    RESULT(NOT_PERMITTED),
    RESULT(NOT_SUPPORTED),
    RESULT(SYSTEM_DRIVER_MISMATCH),
    RESULT(COMPAT_NOT_SUPPORTED_ON_DEVICE),
    RESULT(STREAM_CAPTURE_UNSUPPORTED),
    RESULT(STREAM_CAPTURE_INVALIDATED),
    RESULT(STREAM_CAPTURE_MERGE),
    RESULT(STREAM_CAPTURE_UNMATCHED),
    RESULT(STREAM_CAPTURE_UNJOINED),
    RESULT(STREAM_CAPTURE_ISOLATION),
    RESULT(STREAM_CAPTURE_IMPLICIT),
    RESULT(CAPTURED_EVENT),
    RESULT(STREAM_CAPTURE_WRONG_THREAD),
    RESULT(INVALID_RESOURCE_TYPE),
    RESULT(INVALID_RESOURCE_CONFIGURATION),
    RESULT(UNKNOWN),
};

} // namespace

bool standin::is_driver_function(std::string_view name) {
  return std::ranges::count(entries(), name, &Entry::name) != 0;
}

CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult *status) {
  if (!name || !function)
    return CUDA_ERROR_INVALID_VALUE;
  if (flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM)
    return CUDA_ERROR_NOT_SUPPORTED;
  const int driver_version = machine().settings.driver_version;
  bool in_driver = false;
  *function = nullptr;
  for (const Entry &entry : entries()) {
    if (entry.name != name || entry.since > driver_version)
      continue;
    in_driver = true;
    if (version > driver_version)
      return CUDA_ERROR_INVALID_VALUE;
    if (entry.since <= version)
      *function = entry.function;
  }
  if (status)
    *status = *function   ? CU_GET_PROC_ADDRESS_SUCCESS
              : in_driver ? CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT
                          : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult result, const char **name) {
  if (!name)
    return CUDA_ERROR_INVALID_VALUE;
  const auto *found = std::ranges::find(result_names, result, &std::pair<CUresult, const char *>::first);
  *name = found == std::end(result_names) ? nullptr : found->second;
  return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult result, const char **text) { return cuGetErrorName(result, text); }
