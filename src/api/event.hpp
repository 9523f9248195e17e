#pragma once
#include "core/function_ref.hpp"
#include "transfer/ordering.hpp"

#include <dlferry/dlferry.h>

namespace dlf {

// Starts a transfer, asynchronously if `done` is there to receive its event. Nothing fails after `start` has returned.
void track(dlf_event **done, FunctionRef<Completion(bool asynchronous)> start);

// A transfer's first step, so that the event reads NULL whatever fails.
inline void clear(dlf_event **done) {
  if (done)
    *done = nullptr;
}

} // namespace dlf
