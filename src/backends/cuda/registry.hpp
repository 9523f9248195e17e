// Finds the one Context that stands for each CUcontext.
#pragma once
#include "backends/cuda/context.hpp"

namespace dlf::cuda {

// Retained for the life of the process: starting it again would take a third of a second.
std::shared_ptr<Context> primary_context(int32_t ordinal);
// The application's, or one of ours that it hands back.
std::shared_ptr<Context> context_of(CUcontext handle);
// With a count, it is capped by exec affinity.
std::shared_ptr<Context> create_context(int32_t ordinal, uint32_t cu_flags, std::optional<uint32_t> sm_count);
std::shared_ptr<Context> enrol_green_context(CUgreenCtx green, int32_t ordinal);

// Keeps a context whose work has not finished until a call that may wait: creating one, a trim, or running out of
// memory.
void destroy_later(const std::shared_ptr<Context> &context);
void destroy_postponed();

// Those that may be entered at any time: see Context::held.
std::vector<std::shared_ptr<Context>> held_contexts();

// Makes room after an allocation has failed.
void empty_all_caches();

} // namespace dlf::cuda
