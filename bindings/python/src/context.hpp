// dlferry.Context.
#pragma once
#include "call.hpp"

#include <memory>

namespace dlf::python {

struct ReleaseContext {
  void operator()(dlf_context *context) const;
};
using ContextRef = std::unique_ptr<dlf_context, ReleaseContext>;

// A reference of the caller's own, so that another thread's close() cannot pull it away.
ContextRef context_of(nb::handle device);

void bind_context(nb::module_ &module);

} // namespace dlf::python
