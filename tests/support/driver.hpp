// The CUDA driver for the tests' own calls. It is opened on first use, so that one program runs on the stand-in, on a
// real driver and with none. Only builds with CUDA have this file's functions.
#pragma once
#include <cuda.h>
#include <cudaTypedefs.h>

#include <source_location>

namespace suite {

// X(function, the version whose signature we take). One that the driver lacks is NULL.
#define SUITE_DRIVER_FUNCTIONS(X)                                                                                      \
  X(cuArray3DCreate, 3020)                                                                                             \
  X(cuArrayDestroy, 2000)                                                                                              \
  X(cuCtxCreate, 11040)                                                                                                \
  X(cuCtxDestroy, 4000)                                                                                                \
  X(cuCtxGetCurrent, 4000)                                                                                             \
  X(cuCtxPopCurrent, 4000)                                                                                             \
  X(cuCtxPushCurrent, 4000)                                                                                            \
  X(cuDeviceGet, 2000)                                                                                                 \
  X(cuDeviceGetCount, 2000)                                                                                            \
  X(cuDeviceGetExecAffinitySupport, 11040)                                                                             \
  X(cuDevicePrimaryCtxReset, 11000)                                                                                    \
  X(cuDevicePrimaryCtxRetain, 7000)                                                                                    \
  X(cuGetErrorName, 6000)                                                                                              \
  X(cuGraphDestroy, 10000)                                                                                             \
  X(cuGraphExecDestroy, 10000)                                                                                         \
  X(cuGraphInstantiateWithFlags, 11040)                                                                                \
  X(cuGraphLaunch, 10000)                                                                                              \
  X(cuInit, 2000)                                                                                                      \
  X(cuLaunchHostFunc, 10000)                                                                                           \
  X(cuLaunchKernel, 4000)                                                                                              \
  X(cuLibraryGetKernel, 12000)                                                                                         \
  X(cuLibraryLoadData, 12000)                                                                                          \
  X(cuMemAlloc, 3020)                                                                                                  \
  X(cuMemAllocAsync, 11020)                                                                                            \
  X(cuMemAllocManaged, 6000)                                                                                           \
  X(cuMemFree, 3020)                                                                                                   \
  X(cuMemFreeAsync, 11020)                                                                                             \
  X(cuMemFreeHost, 2000)                                                                                               \
  X(cuMemHostAlloc, 2020)                                                                                              \
  X(cuMemHostRegister, 6050)                                                                                           \
  X(cuMemHostUnregister, 4000)                                                                                         \
  X(cuMemcpy3DAsync, 3020)                                                                                             \
  X(cuMemcpyAsync, 4000)                                                                                               \
  X(cuPointerGetAttributes, 7000)                                                                                      \
  X(cuStreamBeginCapture, 10010)                                                                                       \
  X(cuStreamCreate, 2000)                                                                                              \
  X(cuStreamDestroy, 4000)                                                                                             \
  X(cuStreamEndCapture, 10000)                                                                                         \
  X(cuStreamSynchronize, 2000)                                                                                         \
  X(cuStreamWaitValue32, 11070)                                                                                        \
  X(cuTexObjectGetTextureDesc, 5000)                                                                                   \
  X(cuThreadExchangeStreamCaptureMode, 10010)

struct Driver {
#define SUITE_DECLARE(name, version) PFN_##name##_v##version name = nullptr;
  SUITE_DRIVER_FUNCTIONS(SUITE_DECLARE)
#undef SUITE_DECLARE
  // 0 if there is no driver, or it finds no GPU. Nothing above may then be called.
  int gpus = 0;
};

// Loads and initialises the driver on the first call: must(cu().cuMemAlloc(&address, size)).
const Driver &cu();
// Throws unless the call succeeded.
void must(CUresult result, std::source_location where = std::source_location::current());

// A symbol of libcuda.so.1, or NULL. It does not initialise the driver.
void *driver_symbol(const char *name);
// A function of standin/control.h, which is NULL on a real driver: STANDIN(standin_fail)("cuMemAlloc", 1, 2, 0).
#define STANDIN(name) reinterpret_cast<decltype(&name)>(suite::driver_symbol(#name))
bool on_standin();

// Retained for the rest of the process.
CUcontext primary_context(int ordinal = 0);
CUcontext current_context();
// The context that owns an allocation.
CUcontext owner_of(const void *address);

class Current {
public:
  explicit Current(CUcontext context) { must(cu().cuCtxPushCurrent(context)); }
  Current(const Current &) = delete;
  ~Current() {
    CUcontext popped = nullptr;
    cu().cuCtxPopCurrent(&popped);
  }
};

} // namespace suite
