// dlferry.Tensor: a tensor or a view of one, which any library can take. Its strides are never NULL.
#pragma once
#include "event.hpp"
#include "memory.hpp"

namespace dlf::python {

struct Tensor {
  explicit Tensor(MemoryRef memory) : memory(std::move(memory)) {}
  Tensor(Tensor &&) = default;
  ~Tensor();

  // Orders the non-blocking writes to its memory before later work on `stream`, or without one, waits for them.
  void settle(std::optional<Stream> stream) const;

  MemoryRef memory;
};

// NULL for any other object.
Tensor *as_tensor(nb::handle object);
nb::tuple shape_of(const Tensor &self);
// These three take a tensor that the library has checked, and its DLPack flags.
int64_t element_count(const DLTensor &view);
int64_t element_bits(DLDataType dtype, uint64_t flags);
int64_t byte_count(const DLTensor &view, uint64_t flags);

// Both have finished on return, unless `done` is given. The first shares `source` where it needs no change.
MemoryRef move_to(const MemoryRef &source, dlf_context *to, const dlf_options &options);
MemoryRef clone_to(const dlf_tensor *source, dlf_context *to, const dlf_options &options, dlf_event **done = nullptr);

// Before another library gets the memory. That library may use it on any stream, drop it with that work still queued,
// and destroy the stream first, and it tells us of none of these.
void lend_to_any_stream(Memory &memory);
// Tensor.__dlpack__.
nb::object export_capsule(const Tensor &tensor, nb::handle stream, nb::handle max_version, nb::handle dl_device,
                          std::optional<bool> copy);

void bind_tensor(nb::module_ &module);

} // namespace dlf::python
