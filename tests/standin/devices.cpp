// What an H100 says of itself.
#include "arrays.hpp"

#include <cstdio>

using namespace standin;

namespace {

int attribute(CUdevice_attribute which, CUdevice ordinal) {
  switch (which) {
  case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
    return sms_per_gpu;
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
    return 9;
  case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
    return 1024;
  case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR:
    return 2048;
  case CU_DEVICE_ATTRIBUTE_WARP_SIZE:
    return 32;
  case CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT:
    return 3;
  case CU_DEVICE_ATTRIBUTE_MAX_PITCH:
    return INT32_MAX;
  case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID:
    return ordinal;
  case CU_DEVICE_ATTRIBUTE_MPS_ENABLED:
    require(machine().settings.driver_version >= 12030);
    return machine().settings.mps;
  case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
  case CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY:
  case CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS:
  case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY:
  case CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED:
  case CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED:
  case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED:
    return 1;
  case CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM:
    return !machine().settings.other_pointers;
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
  case CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS:
  case CU_DEVICE_ATTRIBUTE_COMPUTE_MODE:
  case CU_DEVICE_ATTRIBUTE_INTEGRATED:
    return 0;
  default:
    if (const int limit = array_limit(which))
      return limit;
    misuse(CUDA_ERROR_INVALID_VALUE, "device attribute " + std::to_string(which) + " is not modelled");
  }
}

} // namespace

CUresult cuDriverGetVersion(int *version) {
  return enter(__func__, [&] { out(version) = machine().settings.driver_version; }, Call::before_init);
}

CUresult cuDeviceGetCount(int *count) {
  return enter(__func__, [&] { out(count) = machine().settings.gpus; });
}

CUresult cuDeviceGet(CUdevice *result, int ordinal) {
  return enter(__func__, [&] {
    device(ordinal);
    out(result) = ordinal;
  });
}

CUresult cuDeviceGetName(char *name, int capacity, CUdevice ordinal) {
  return enter(__func__, [&] {
    device(ordinal);
    require(name && capacity > 0);
    std::snprintf(name, capacity, "Stand-in H100");
  });
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute which, CUdevice ordinal) {
  return enter(__func__, [&] {
    device(ordinal);
    out(value) = attribute(which, ordinal);
  });
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice ordinal) {
  return enter(__func__, [&] {
    device(ordinal);
    out(bytes) = machine().settings.memory;
  });
}

CUresult cuDeviceCanAccessPeer(int *can, CUdevice ordinal, CUdevice peer) {
  return enter(__func__, [&] { out(can) = &device(ordinal) != &device(peer) && machine().settings.peer_access; });
}

CUresult cuDeviceGetExecAffinitySupport(int *supported, CUexecAffinityType type, CUdevice ordinal) {
  return enter(__func__, [&] {
    device(ordinal);
    out(supported) = type == CU_EXEC_AFFINITY_TYPE_SM_COUNT && machine().settings.mps;
  });
}
