// A copy of a tensor's struct that owns its shape and strides, and can be narrowed to a part of the tensor.
#pragma once
#include "wire.hpp"

#include <dlferry/dlferry.h>

#include <memory>

namespace dlf::ucx {

struct Release {
  void operator()(dlf_tensor *tensor) const { dlf_tensor_release(tensor); }
  void operator()(dlf_context *context) const { dlf_context_release(context); }
  void operator()(dlf_event *event) const { dlf_event_release(event); }
};
using Tensor = std::unique_ptr<dlf_tensor, Release>;
using Context = std::unique_ptr<dlf_context, Release>;
using Event = std::unique_ptr<dlf_event, Release>;

inline bool is_host(DLDeviceType memory) { return memory == kDLCPU || memory == kDLCUDAHost; }
inline bool is_cuda(DLDeviceType memory) {
  return memory == kDLCUDA || memory == kDLCUDAHost || memory == kDLCUDAManaged;
}
// Bytes of host memory.
Tensor allocate_slot(int64_t bytes);

// All that differs between two tensors of one layout.
struct Address {
  explicit Address(const dlf_tensor &tensor)
      : data(tensor.dl_tensor.data), byte_offset(tensor.dl_tensor.byte_offset), manager_ctx(tensor.manager_ctx),
        deleter(tensor.deleter) {}

  // Of the first element, unless `data` is a plugin's handle.
  char *first() const { return reinterpret_cast<char *>(reinterpret_cast<uintptr_t>(data) + byte_offset); }

  void *data;
  uint64_t byte_offset;
  // These tell libdlferry whose memory it is.
  void *manager_ctx;
  void (*deleter)(dlf_tensor *);
};

class View {
public:
  // Checks a caller's tensor on its own. `name` is for the errors.
  View(const dlf_tensor *tensor, std::string_view name);
  // A dense tensor in host memory. With NULL `data` it stands for the tensor on the wire, in dlf_copy_await.
  View(void *data, DLDataType dtype, Shape shape, const Order &order = {});

  DLDataType dtype() const { return tensor_.dl_tensor.dtype; }
  DLDeviceType device_type() const { return tensor_.dl_tensor.device.device_type; }
  const Shape &shape() const { return shape_; }
  const Shape &strides() const { return strides_; }
  // In memory, where a padded type has more than on the wire.
  int64_t element_bits() const;
  // A part of the tensor starts on a byte if its origin along this axis is a multiple of the result.
  int64_t alignment(size_t axis) const;

  // The bytes that it spans, as offsets from its first element: the lowest, and one past the highest.
  std::pair<int64_t, int64_t> reach() const;

  // `origin` must be a multiple of the axis's alignment.
  void narrow(size_t axis, int64_t origin, int64_t extent);
  // The struct, which is valid until this view is changed or moved.
  dlf_tensor get() const { return at(Address(tensor_)); }
  // The same for another tensor of this layout.
  dlf_tensor at(const Address &address) const;

private:
  void make_dense(const Order &order);

  dlf_tensor tensor_;
  Shape shape_, strides_;
  int64_t offset_ = 0; // in bytes, of the part that this has been narrowed to
};

// Whether a tensor differs from one that has been checked only in its Address, and that is plausible.
bool has_same_layout(const dlf_tensor *tensor, const dlf_tensor &checked);

} // namespace dlf::ucx
