#pragma once
#include "application.hpp"

#include <bitset>

namespace suite {

using Sms = std::bitset<512>;

// The SMs on which an application's kernel runs when it is launched on the context's own stream. On a real GPU, each
// block of a kernel reports its %smid.
Sms sms_behind(dlf_context *context);

// Like in_fresh_process, for a process under MPS. On a real GPU it starts a private daemon, and stops it afterwards.
bool under_mps();

} // namespace suite
