// This side's tensor, with its axes in the order that they have on the wire. libdlferry makes all checks and copies.
#pragma once
#include "chunks.hpp"

#include <dlferry/dlferry.h>

#include <memory>

namespace dlf::ucx {

struct Release {
  void operator()(dlf_tensor *tensor) const { dlf_tensor_release(tensor); }
  void operator()(dlf_context *context) const { dlf_context_release(context); }
};
using Tensor = std::unique_ptr<dlf_tensor, Release>;

// What an offer says of a tensor.
struct Description {
  DLDataType dtype;
  Shape shape;
};

class Operand {
public:
  // Both wait for the streams, which a transport knows nothing of. This one throws what dlf_clone would.
  static Operand source(const dlf_tensor *src, const dlf_options &options);
  // This one throws what dlf_copy would for the tensor that was sent. `dst` has passed await_destination, or is from
  // allocate.
  static Operand destination(const dlf_tensor &dst, const dlf_options &options, const Description &sent);

  const Description &wire() const { return wire_; }
  // The lanes of a vector type are one more axis.
  const Shape &shape() const { return shape_; }
  Shape alignments() const;
  DLDeviceType device_type() const { return tensor_.dl_tensor.device.device_type; }

  // The region's address if it lies in memory exactly as on the wire, and otherwise NULL.
  void *dense_address(const Region &region) const;
  // Copy the region to or from host memory, where it lies as on the wire.
  void pack(const Region &region, void *slot) const;
  void unpack(const Region &region, void *slot) const;

private:
  Operand(const dlf_tensor &tensor, const dlf_options &options);
  int64_t offset_of(const Region &region) const;
  void copy(const Region &region, void *slot, bool to_slot) const;

  dlf_tensor tensor_;
  dlf_options options_; // for copying one chunk
  Description wire_;
  Shape shape_, strides_;
  int stored_bits_; // of a scalar
};

// Checks what can be checked before a tensor is offered, and waits for the streams.
void await_destination(const dlf_tensor *dst, const dlf_options &options);
// Allocates the result that dlf_clone would for the tensor that was sent.
Tensor allocate(dlf_context *to, const dlf_options &options, const Description &sent, uint64_t max_bytes);
Tensor allocate_slot(int64_t bytes);

} // namespace dlf::ucx
