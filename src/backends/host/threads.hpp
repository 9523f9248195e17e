// The worker threads that all callers share. They start on first use, and sleep when idle.
#pragma once
#include "backends/device.hpp"
#include "backends/host/affinity.hpp"
#include "core/function_ref.hpp"

#include <cstddef>
#include <span>

namespace dlf::host {

// Those of the transfer that this thread is running for a caller.
inline constinit thread_local Hints this_threads_hints;

// This thread's affinity as it was at most 0.1 ms ago. Asking takes 0.2 us, which is too long for a short transfer.
// This thread's next call may overwrite the result, so no worker may still be reading it then.
const Affinity &recent_affinity();

// How many threads may work on one transfer, the caller's included: DLFERRY_NUM_THREADS if it is set, within the
// affinity mask and the cgroup's CPU quota, unless the hints ask for one.
int thread_count(const Affinity &affinity = Affinity::of_this_thread());

// Calls `work` on this thread, and on up to `threads - 1` workers that become free before that call returns. There
// may be none, so `work` must take its pieces from a shared counter, and be able to finish alone. Returns once every
// call has, and then rethrows the first exception. The workers adopt `affinity`; passing it saves a system call.
void share(int threads, FunctionRef<void()> work, const Affinity &affinity = Affinity::of_this_thread());

// For brief work, where `share` would spend microseconds on passing cache lines between cores. Calls `work` once for
// each number below `parts`: 0 on this thread, and each other on a worker that is still spinning after its last work,
// or here if that is slow to start. Returns false, having done nothing, unless there are enough such workers.
// They prefetch `input`.
bool share_with_spinning(int parts, FunctionRef<void(int part)> work, const Affinity &affinity,
                         std::span<const std::byte> input);

// Starts a detached thread that is named "dlferry" and has asynchronous signals blocked. Throws if it cannot.
void start_thread(void (*body)());

} // namespace dlf::host
