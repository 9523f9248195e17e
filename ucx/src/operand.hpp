// This side's tensor, seen in the order of the wire's axes. All checks and copies are dlferry's own.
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
  // Throws what dlf_clone would, and waits for the streams.
  static Operand source(const dlf_tensor *src, const dlf_options &options);
  // Throws what dlf_copy would for the tensor that was sent. `dst` has passed await_destination, or is from allocate.
  static Operand destination(const dlf_tensor &dst, const dlf_options &options, const Description &sent);

  const Description &wire() const { return wire_; }
  // With the lanes as one more axis.
  const Shape &shape() const { return shape_; }
  Shape alignments() const;
  DLDeviceType device_type() const { return tensor_.dl_tensor.device.device_type; }

  // The region's address if its bytes there are just those on the wire, and otherwise NULL.
  void *dense_address(const Region &region) const;
  // To and from host memory that holds the region as it is on the wire.
  void pack(const Region &region, void *slot) const;
  void unpack(const Region &region, void *slot) const;

private:
  Operand(const dlf_tensor &tensor, const dlf_options &options);
  friend void await_destination(const dlf_tensor *dst, const dlf_options &options);
  int64_t offset_of(const Region &region) const;
  void copy(const Region &region, void *slot, bool to_slot) const;
  void await_streams() const;

  dlf_tensor tensor_;
  dlf_options options_; // for one chunk
  Description wire_;
  Shape shape_, strides_;
  int stored_bits_; // of a scalar
};

// Checks what can be checked before a tensor is offered, and waits for the streams.
void await_destination(const dlf_tensor *dst, const dlf_options &options);
// What dlf_clone would make of the tensor that was sent, with undefined contents.
Tensor allocate(dlf_context *to, const dlf_options &options, const Description &sent, uint64_t max_bytes);
Tensor allocate_slot(int64_t bytes);

} // namespace dlf::ucx
