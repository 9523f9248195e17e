// dlferry.Context.
#pragma once
#include "call.hpp"

#include <memory>

namespace dlf::python {

// Dropped only with the GIL held.
using ContextRef = std::shared_ptr<dlf_context>;

// A reference of the caller's own, so that another thread's close() cannot pull it away.
ContextRef context_of(nb::handle device);
// Whether it is the one that the name "cpu" gives.
bool is_cpu(const dlf_context *context);

void bind_context(nb::module_ &module);

} // namespace dlf::python
