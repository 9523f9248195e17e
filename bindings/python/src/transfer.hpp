// dlferry.to, the copies and explain.
#pragma once
#include "call.hpp"

namespace dlf::python {

void bind_transfers(nb::module_ &module);

} // namespace dlf::python
