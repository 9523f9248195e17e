// Runs jobs on the CPU. Every place in them is host memory.
#pragma once
#include "plan/job.hpp"

#include <span>
#include <string>

namespace dlf::host {

// Runs the jobs in any order, on as many threads as pay, and returns when all are done.
void run(std::span<const Job> jobs);

// Runs one job on the calling thread. `streaming` asks for stores that bypass the cache, where the job is a piece of
// something too large to stay there; they are visible to other threads and to devices on return.
void run_here(const Job &job, bool streaming);

// Names the kernel that `run` would use, for a person: "tiles (AVX2)".
std::string describe(const Job &job);

} // namespace dlf::host
