// What the rest of the CUDA back end asks of the locator. The Locator itself is in backend.hpp.
#pragma once
#include "core/place.hpp"

namespace dlf::cuda {

// How many of the `bytes` that start `offset` bytes after the place lie in one range, and so suit one call to a copy
// engine. It asks the driver only if the place spans ranges.
int64_t bytes_in_one_range(const Place &place, int64_t offset, int64_t bytes);

} // namespace dlf::cuda
