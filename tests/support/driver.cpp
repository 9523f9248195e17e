#include "support/driver.hpp"

#include <dlfcn.h>

#include <map>
#include <mutex>
#include <stdexcept>
#include <string>

namespace suite {
namespace {

Driver load() {
  Driver driver;
  const auto find = reinterpret_cast<PFN_cuGetProcAddress_v12000>(driver_symbol("cuGetProcAddress_v2"));
  if (!find)
    return driver;
#define SUITE_FIND(name, version)                                                                                      \
  find(#name, reinterpret_cast<void **>(&driver.name), version, CU_GET_PROC_ADDRESS_LEGACY_STREAM, nullptr);
  SUITE_DRIVER_FUNCTIONS(SUITE_FIND)
#undef SUITE_FIND
  if (driver.cuInit(0) == CUDA_SUCCESS)
    must(driver.cuDeviceGetCount(&driver.gpus));
  return driver;
}

} // namespace

const Driver &cu() {
  static const Driver driver = load();
  return driver;
}

void must(CUresult result, std::source_location where) {
  if (result != CUDA_SUCCESS)
    throw std::runtime_error("CUresult " + std::to_string(result) + " at " + where.file_name() + ':' +
                             std::to_string(where.line()));
}

void *driver_symbol(const char *name) {
  static void *const library = dlopen("libcuda.so.1", RTLD_NOW);
  return library ? dlsym(library, name) : nullptr;
}

bool on_standin() { return driver_symbol("standin_take_census") != nullptr; }

CUcontext primary_context(int ordinal) {
  static std::mutex mutex;
  static std::map<int, CUcontext> retained;
  const std::scoped_lock lock(mutex);
  CUcontext &context = retained[ordinal];
  if (!context) {
    CUdevice device = 0;
    must(cu().cuDeviceGet(&device, ordinal));
    must(cu().cuDevicePrimaryCtxRetain(&context, device));
  }
  return context;
}

CUcontext current_context() {
  CUcontext context = nullptr;
  must(cu().cuCtxGetCurrent(&context));
  return context;
}

CUcontext owner_of(const void *address) {
  CUcontext context = nullptr;
  CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_CONTEXT;
  void *value = &context;
  must(cu().cuPointerGetAttributes(1, &attribute, &value, reinterpret_cast<CUdeviceptr>(address)));
  return context;
}

} // namespace suite
