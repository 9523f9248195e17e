// Decides whether UCX can move CUDA memory without copying it. UCX takes such memory whenever it was built for CUDA,
// but without a zero-copy lane it moves it by synchronous copies of 8 KiB. dlferry's own chunks are far faster than
// that.
//
// A lane must join the two peers, and must suit the memory of both. The results here are bits: `lane_*` of wire.hpp.
#pragma once
#include <cstdint>
#include <string_view>

namespace dlf::ucx {

// Whether the kernel lets RDMA devices read GPU memory.
bool has_gpu_peer_memory();
// For the name of one of an endpoint's transports, such as "cuda_ipc" or "rc_mlx5".
uint8_t cuda_lane_of_transport(std::string_view name, bool has_peer_memory);
// For an address in a GPU's memory. That of a stream-ordered pool, for one, cannot be shared by CUDA IPC.
uint8_t cuda_lanes_of_memory(const void *address);

} // namespace dlf::ucx
