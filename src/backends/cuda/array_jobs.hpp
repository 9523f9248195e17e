// Jobs that have a CUDA array as one side.
#pragma once
#include "backends/device.hpp"

namespace dlf::cuda {

// Whether one copy moves the job's cells as they are.
bool copies_cells(const Job &job);
// The array's side goes through a dense slot in device memory.
Detached detach_array(Job &job, Side side);
// Queues a job for which `copies_cells` holds, or the hop that `detach_array` has made.
void run_array_job(const Stream &stream, const Job &job);

} // namespace dlf::cuda
