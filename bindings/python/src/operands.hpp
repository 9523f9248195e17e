// The tensors of one transfer, which are held until it has ended.
#pragma once
#include "memory.hpp"

#include <atomic>
#include <forward_list>
#include <optional>

namespace dlf::python {

// From a tensor's lowest byte to the one after its highest, gaps included. A plugin's buffer counts as one byte, at its
// handle.
struct ByteRange {
  uintptr_t begin = 0, end = 0;
  // Unless they are 0, the tensor has only the first `width` bytes of each `period`, as some columns of a matrix do.
  uint64_t period = 0, width = 0;

  bool empty() const { return begin == end; }
};
ByteRange bytes_of(const DLTensor &view);

enum class Role : uint8_t { destination, source, input }; // an input is an index or a factor

struct Operand {
  Role role;
  // One of the two is set. Sharing costs an allocation, which a batch would pay for each tensor.
  MemoryRef shared;
  TensorPtr borrowed;

  const dlf_tensor *tensor() const { return shared ? shared->tensor : borrowed.get(); }
};

// The descriptors of a large batch's NumPy arrays. Each export is an allocation of its own, and a hundred thousand of
// them, alive at once, cost more than the batch saves. A reference to the array keeps its memory just as well.
class Descriptors {
public:
  Descriptors() = default;
  Descriptors(Descriptors &&) = default;
  ~Descriptors();

  // The GIL is needed for both.
  void reserve(size_t count);
  // Gives a copy of `tensor` that lives as long as this object and has no deleter, or `tensor` if no room is reserved.
  TensorPtr replace(TensorPtr tensor, nb::handle array);

private:
  using Storage = std::vector<dlf_tensor>;
  // Touching new pages takes a quarter of such a batch's time, so one batch leaves its storage to the next.
  static std::atomic<Storage *> spare_;

  std::unique_ptr<Storage> tensors_;
  std::forward_list<std::vector<int64_t>> layouts_; // a shape and its strides, which neighbours share; the latest first
  std::shared_ptr<void> arrays_;                    // a list
};

// It may be destroyed without the GIL.
struct Operands {
  // These two outlive `all`.
  Descriptors descriptors;
  std::vector<std::shared_ptr<void>> storages; // see `storage` in _producers.py
  std::vector<Operand> all;

  // Whether these bytes meet the range of a destination, or of any other operand. The GIL guards them.
  bool writes(ByteRange bytes) { return meets(written_, true, bytes); }
  bool reads(ByteRange bytes) { return meets(read_, false, bytes); }

private:
  using Ranges = std::optional<std::vector<ByteRange>>;
  bool meets(Ranges &known, bool are_destinations, ByteRange bytes) const;

  Ranges written_, read_; // sorted and disjoint; made on first use
};

} // namespace dlf::python
