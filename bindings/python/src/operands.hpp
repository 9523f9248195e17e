// The tensors of one transfer, which are held until it has ended.
#pragma once
#include "memory.hpp"

namespace dlf::python {

// From a tensor's lowest byte to the one after its highest, gaps included.
struct ByteRange {
  uintptr_t begin = 0, end = 0;

  bool empty() const { return begin == end; }
};
ByteRange bytes_of(const DLTensor &view);

enum class Role : uint8_t { destination, source, input }; // an input is an index or a factor

struct Operand {
  Role role;
  // One of the two is set. Sharing costs an allocation, which a batch would pay for each tensor.
  MemoryRef shared;
  TensorPtr borrowed;

  const dlf_tensor *tensor() const { return (shared ? shared->tensor : borrowed).get(); }
};

// It may be destroyed without the GIL.
struct Operands {
  std::vector<Operand> all;

  // Whether these bytes meet the range of a destination, or of any other operand. The GIL guards them.
  bool writes(ByteRange bytes) { return meets(written_, true, bytes); }
  bool reads(ByteRange bytes) { return meets(read_, false, bytes); }

private:
  bool meets(std::vector<ByteRange> &merged, bool are_destinations, ByteRange bytes) const;

  std::vector<ByteRange> written_, read_; // sorted and disjoint; made on first use
};

} // namespace dlf::python
