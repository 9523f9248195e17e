// The calls that copy tensors.
#pragma once
#include "request.hpp"

namespace dlf::python {

// The pairs of a batch, which the request holds.
struct Batch {
  Batch(Request &request, nb::handle dsts, nb::handle srcs, nb::handle pairs);
  int32_t ndim() const { return from.empty() ? 0 : from.front()->dl_tensor.ndim; }

  std::vector<const dlf_tensor *> to, from;
};

nb::object copy(nb::handle dst, nb::handle src, bool non_blocking, bool background, const nb::kwargs &keywords);

void bind_transfers(nb::module_ &module);

} // namespace dlf::python
