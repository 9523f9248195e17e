#pragma once
#include "support/numbers.hpp"

#include <vector>

namespace suite {

// The codes of `from` that put a conversion to `to` to the test: all of them up to 16 bits, and otherwise those at and
// beside each point where the answer changes. Not for several threads at once.
std::vector<Code> boundary_codes(const Type &from, const Type &to);

} // namespace suite
