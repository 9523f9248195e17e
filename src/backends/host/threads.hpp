// The worker threads that all callers share. They start on first use, and sleep when idle.
#pragma once
#include "core/function_ref.hpp"

namespace dlf::host {

// How many threads may work on one transfer, the caller's included: DLFERRY_NUM_THREADS if it is set, within the
// affinity mask and the cgroup's CPU quota.
int thread_count();

// Calls `work` on this thread, and on up to `threads - 1` workers that are free before that call returns. So `work`
// takes its pieces from a shared counter, and must be able to finish alone. Returns once every call has, and then
// rethrows the first exception.
void share(int threads, FunctionRef<void()> work);

} // namespace dlf::host
