// A tensor whose memory is shared among Tensors, exported capsules and transfers in flight.
#pragma once
#include "call.hpp"

#include <memory>

namespace dlf::python {

struct ReleaseTensor {
  void operator()(dlf_tensor *tensor) const { dlf_tensor_release(tensor); }
};
using TensorPtr = std::unique_ptr<dlf_tensor, ReleaseTensor>;

class Event;

// The last owner may be a consumer's deleter, so this is destroyed on any thread, with or without the GIL.
struct Memory {
  // Whatever must outlive the tensor: the streams given to record_stream, the numbers of a list, or a view's struct.
  std::vector<std::shared_ptr<void>> kept;
  // Set if `tensor` is only another view of this one, which is then no view itself.
  std::shared_ptr<Memory> base;
  TensorPtr owned;
  // That one, or for a view a changed copy of the root's struct, whose deleter is not the view's to run.
  dlf_tensor *tensor = nullptr;

  // These two are set only in the root, so that all views share them. The GIL guards them.
  std::shared_ptr<Event> written; // the last non-blocking write
  std::shared_ptr<void> origin;   // the other library's object, if that library has to hear of each transfer

  Memory &root() { return base ? *base : *this; }
  const DLTensor &view() const { return tensor->dl_tensor; }
  uintptr_t address() const { return reinterpret_cast<uintptr_t>(view().data) + view().byte_offset; }
};
using MemoryRef = std::shared_ptr<Memory>;

inline MemoryRef share(TensorPtr tensor, const MemoryRef &base = nullptr) {
  auto memory = std::make_shared<Memory>();
  memory->base = base && base->base ? base->base : base;
  memory->tensor = tensor.get();
  memory->owned = std::move(tensor);
  return memory;
}

// Whether dropping this share frees memory of a device, which may wait for that device's work.
inline bool release_may_wait(const MemoryRef &memory) {
  return memory.use_count() == 1 && memory->base.use_count() <= 1 && memory->root().view().device.device_type != kDLCPU;
}

// A tensor that owns nothing.
inline TensorPtr alias(const DLTensor &view, uint64_t flags) {
  dlf_tensor *tensor = nullptr;
  check(dlf_tensor_wrap(&view, flags, nullptr, nullptr, &tensor));
  return TensorPtr(tensor);
}

} // namespace dlf::python
