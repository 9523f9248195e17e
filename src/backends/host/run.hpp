// Runs jobs on the CPU. Every place in them is host memory.
#pragma once
#include "plan/job.hpp"

#include <span>
#include <string>

namespace dlf::host {

// Runs the jobs in any order, on as many threads as their size repays, and returns when all are done.
void run(std::span<const Job> jobs);

// Runs one job on the calling thread. `non_temporal` asks for stores that bypass the cache, which suits a chunk of a
// transfer that is too large to stay there. They are visible to other threads and to devices on return.
void run_here(const Job &job, bool non_temporal);

// Names the kernel that `run` would use, for a person: "tiles (AVX2)".
std::string describe(const Job &job);

} // namespace dlf::host
