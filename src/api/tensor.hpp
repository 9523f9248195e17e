// The tensors that we hand out.
#pragma once
#include "backends/device.hpp"
#include "core/view.hpp"

#include <dlferry/dlferry.h>

struct dlf_context;

namespace dlf {

// It never moves, since its DLPack structs point into it. It is handed out as one of the two, whose deleter destroys
// it.
class Tensor {
public:
  // Copies a checked view's shape and strides, filling in strides that are NULL.
  Tensor(const DLTensor &view, uint64_t flags);
  // Dense and row-major in a context, and without memory until it is given some. Throws if there can be no such tensor.
  Tensor(const dlf_context &context, DLDataType dtype, int32_t ndim, const int64_t *shape, uint64_t flags);
  ~Tensor();
  Tensor(const Tensor &) = delete;
  Tensor &operator=(const Tensor &) = delete;

  // The view of one that has no memory yet: its place has an owner, but no address.
  View blank_view(const dlf_context &context, std::string_view name) const;
  // Gives it memory for that view, which is not empty, and returns the address or handle.
  uintptr_t allocate(const View &blank, std::optional<Stream> maker);

  // Each makes this the owner of what holds its memory.
  void own(void (*release)(void *), void *user);
  void own(dlf_tensor *inner);
  void own(DLManagedTensor *inner);

  static dlf_tensor *hand_out(std::unique_ptr<Tensor> tensor);
  static DLManagedTensor *hand_out_legacy(std::unique_ptr<Tensor> tensor);
  // The memory behind any producer's tensor, if it is we who allocated it.
  static Block *block_of(const dlf_tensor *tensor);
  static Block *block_of(const DLManagedTensor *tensor);

private:
  template <class Managed> static void destroy(Managed *managed);
  template <class Managed> static void run_deleter(void *managed);
  template <class Managed> static Block *block_behind(const Managed *managed);

  dlf_tensor versioned_;
  DLManagedTensor legacy_{};
  SmallVector<int64_t, 16> shape_and_strides_;
  std::unique_ptr<Block> block_;
  Block *memory_ = nullptr; // block_, or that of the tensor which this one owns
  void (*release_)(void *) = nullptr;
  void *user_ = nullptr;
};

} // namespace dlf
