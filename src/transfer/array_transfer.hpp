// Moves a tensor into a box of a CUDA array, or out of one. It is always staged, so it has finished on return.
#pragma once
#include "backends/cuda/array.hpp"
#include "transfer/transfer.hpp"

namespace dlf {

// The tensor has its axes in the array's order, and is not located yet.
void transfer_array(cuda::Array &array, std::span<const uint64_t, 3> origin, const View &tensor, Direction direction,
                    const Options &options);

} // namespace dlf
