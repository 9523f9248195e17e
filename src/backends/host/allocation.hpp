#pragma once
#include "backends/device.hpp"

namespace dlf::host {

// Pageable memory, aligned to 256 bytes and in huge pages if it is large. Spare bits in its last byte are zero.
std::unique_ptr<Block> allocate(int64_t bits);

} // namespace dlf::host
