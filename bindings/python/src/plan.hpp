// dlferry.prepare and dlferry.Plan.
#pragma once
#include "call.hpp"

namespace dlf::python {

void bind_plan(nb::module_ &module);

} // namespace dlf::python
