// The plain reference for block scaling and for indexes along any axis, stated in another way than in src/.
#pragma once
#include "support/reference.hpp"

namespace suite {

// A copy with dlf_options' blocks. With `quantizes`, `scales` is written, and else read. No type has lanes.
struct BlockTransfer {
  Operand dst, src;
  std::optional<Operand> scales{}; // without them, it is a plain copy
  Shape block{};
  bool quantizes = false;
  uint32_t flags = 0;
  std::vector<int32_t> axes{};
  std::optional<Operand> bias{}, tensor_scale{}, dst_index{}, src_index{};
  bool derives_tensor_scale = false;
  int32_t axis = 0;

  // They point into this object.
  dlf_options options() const;
};
std::ostream &operator<<(std::ostream &stream, const BlockTransfer &transfer);

// Reads the operands as they are now, so make it before the call.
class ExpectedBlocks {
public:
  explicit ExpectedBlocks(const BlockTransfer &transfer);
  // Empty if every tensor that is written holds the right elements, and no other bit of its buffer has changed.
  std::string mismatch() const;

private:
  struct Written {
    Operand operand;
    Bytes before;
    std::vector<std::pair<int64_t, Code>> writes{}; // positions and codes
  };
  std::vector<Written> written_;
};

// Makes the call of dlf_copy, and returns its error or its mismatch.
std::string run_and_compare_blocks(const BlockTransfer &transfer);

} // namespace suite
