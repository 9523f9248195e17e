// Picks a tuned kernel and fills its parameter.
#pragma once
#include "backends/cuda/kernels/launch.hpp"

namespace dlf::cuda {

// What a job takes in a payload when it shares a launch.
inline constexpr size_t address_pair_bytes = 2 * sizeof(uint64_t);

// Runs one job, or several that differ only in their addresses, in one launch; false if no tuned kernel takes them.
// Together they have at most `most_elements`, in bytes if they are copies, and their payload fits.
bool launch_tuned(std::span<const Job *const> jobs, Launcher launch);

} // namespace dlf::cuda
