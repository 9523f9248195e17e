// Finds which jobs of a batch overlap, in n log n steps however they interleave.
#pragma once
#include "plan/batch.hpp"

#include <vector>

namespace dlf {

// What a job's source may overlap.
enum class Overlap : uint8_t { nothing, own_destination, other_destination };

// Throws if two destinations have a bit in common. The result has an entry for each job, or none if nothing overlaps.
std::vector<Overlap> find_overlaps(const Batch &batch);

} // namespace dlf
