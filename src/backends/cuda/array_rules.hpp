// What the driver takes for an array or a texture. It says only INVALID_VALUE, so we check first and name the rule.
#pragma once
#include "backends/cuda/array.hpp"

namespace dlf::cuda {

// Each returns its argument with all that the format needs added.
ArrayDesc checked_desc(ArrayDesc desc, int32_t ordinal);
Sampling checked_sampling(Sampling sampling, const ArrayDesc &array);

} // namespace dlf::cuda
