// Block compression, as the rule of a Transform. Its grid is the texels: x, y, and slices. The codecs are in bc/.
#pragma once
#include "convert/bc/block.hpp"

namespace dlf {

struct Compression {
  enum OperandNumber : uint8_t { texels, blocks };

  bc::BlockFormat format;
  bool decodes;
  // What the codec takes or gives. It is uint8 or int8 for a tensor of integers, and else float32, except that BC6H is
  // encoded from float16.
  Type texel;
  bool saturate, round; // between that and the tensor's type

  bool operator==(const Compression &) const = default;
  const char *name() const { return decodes ? "decode blocks" : "encode blocks"; }
};

} // namespace dlf
