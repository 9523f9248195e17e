// The one executor: it moves a stage's chunks through their hops, on several threads, and returns when they are done.
#pragma once
#include "transfer/plan.hpp"

namespace dlf {

// Where one run's hops go.
struct Queues {
  Runners runners;
  // The caller's first stream, which has been waited for, and its queue. A transfer of one chunk uses that, since
  // taking a stream of our own would cost a small copy more than the copy does.
  Device *callers_device = nullptr;
  Queue *callers = nullptr;
};

void run_in_chunks(const Jobs &jobs, const Queues &queues);

} // namespace dlf
