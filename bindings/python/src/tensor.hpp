// dlferry.Tensor: a dense row-major tensor, whose use is to be handed to another library.
#pragma once
#include "event.hpp"
#include "memory.hpp"

namespace dlf::python {

struct Tensor {
  explicit Tensor(MemoryRef memory, nb::object written = nb::none())
      : memory(std::move(memory)), written(std::move(written)) {}
  Tensor(Tensor &&) = default;
  ~Tensor();

  // Orders the last non-blocking write before later work on `stream`, or without one, waits for it.
  void settle(std::optional<Stream> stream) const;

  MemoryRef memory;
  nb::object written; // the Event of the last non-blocking write, or None
};

// Both have finished on return, unless `done` is given. The first shares `source` where it needs no change.
MemoryRef move_to(const MemoryRef &source, dlf_context *to, const dlf_options &options);
MemoryRef clone_to(const MemoryRef &source, dlf_context *to, const dlf_options &options, dlf_event **done = nullptr);

// Tensor.__dlpack__.
nb::object export_capsule(const Tensor &tensor, nb::handle stream, nb::handle max_version, nb::handle dl_device,
                          std::optional<bool> copy);

void bind_tensor(nb::module_ &module);

} // namespace dlf::python
