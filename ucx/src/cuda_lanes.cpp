#include "cuda_lanes.hpp"

#include "wire.hpp"

#include <dlfcn.h>
#include <unistd.h>

namespace dlf::ucx {

bool has_gpu_peer_memory() {
  return access("/sys/module/nvidia_peermem", F_OK) == 0 || access("/sys/module/nv_peer_mem", F_OK) == 0;
}

uint8_t cuda_lane_of_transport(std::string_view name, bool has_peer_memory) {
  if (name == "cuda_ipc")
    return lane_cuda_ipc;
  // The datagram transports, "ud_*", cannot read a peer's memory.
  return has_peer_memory && (name.starts_with("rc_") || name.starts_with("dc_")) ? lane_gpu_rdma : 0;
}

uint8_t cuda_lanes_of_memory(const void *address) {
  // CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE and CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE.
  constexpr int ipc_capable = 10, rdma_capable = 15;
  // libdlferry has loaded the driver to check the tensor, and never unloads it.
  void *const driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  if (!driver)
    return 0;
  const auto get = reinterpret_cast<int (*)(void *, int, const void *)>(dlsym(driver, "cuPointerGetAttribute"));
  const auto has = [&](int attribute) {
    uint64_t value = 0;
    return get && get(&value, attribute, address) == 0 && value != 0;
  };
  const uint8_t lanes = (has(ipc_capable) ? lane_cuda_ipc : 0) | (has(rdma_capable) ? lane_gpu_rdma : 0);
  dlclose(driver);
  return lanes;
}

} // namespace dlf::ucx
