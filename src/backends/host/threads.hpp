// The worker threads that all callers share. They start on first use, and sleep when idle.
#pragma once
#include "backends/host/affinity.hpp"
#include "core/function_ref.hpp"

namespace dlf::host {

// How many threads may work on one transfer, the caller's included: DLFERRY_NUM_THREADS if it is set, within the
// affinity mask and the cgroup's CPU quota.
int thread_count(const Affinity &affinity = Affinity::of_this_thread());

// Calls `work` on this thread, and on up to `threads - 1` workers that become free before that call returns. There
// may be none, so `work` must take its pieces from a shared counter, and be able to finish alone. Returns once every
// call has, and then rethrows the first exception. The workers adopt `affinity`; passing it saves a system call.
void share(int threads, FunctionRef<void()> work, const Affinity &affinity = Affinity::of_this_thread());

// Starts a detached thread that is named "dlferry" and has asynchronous signals blocked. Throws if it cannot.
void start_thread(void (*body)());

} // namespace dlf::host
