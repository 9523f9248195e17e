// What sources hold and results must hold, worked out without the library. Each source element is a hash of its
// position, so checking a result needs no second copy of anything.
#pragma once
#include "crew.hpp"
#include "workloads.hpp"

#include <cstddef>
#include <span>

namespace dlf::tool {

float scale_at(int64_t index);
float bias_at(int64_t index);

void fill_source(Crew &crew, const Workload &workload, const Case &one, std::byte *data);
void fill_guard(Crew &crew, std::byte *data, int64_t bytes);
// Throws if an element of the result is wrong, or if a byte around them is no longer the guard. It wipes `data`.
void verify(Crew &crew, const Workload &workload, const Case &one, std::byte *data);

// The same for the scales of a workload that has `mx_block`.
void verify_scales(Crew &crew, const Workload &workload, std::span<const std::byte> scales);

} // namespace dlf::tool
