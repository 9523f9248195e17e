// Each kind of random transfer, between two memories.
#pragma once
#include "support/generator.hpp"

namespace suite {

struct Ends {
  Memory to, from;
};

using Make = Transfer (*)(Generator &, Ends, const Shape &);

Transfer plain(Generator &random, Ends ends, const Shape &shape);
Transfer scaled(Generator &random, Ends ends, const Shape &shape);
Transfer indexed(Generator &random, Ends ends, const Shape &any_shape);
// Both sides in one buffer of `ends.to`, at a random distance.
Transfer overlapping(Generator &random, Ends ends, const Shape &shape);
// The same, with equal strides and types of equal size, so that it can be moved in place.
Transfer shifted(Generator &random, Ends ends, const Shape &shape);

} // namespace suite
