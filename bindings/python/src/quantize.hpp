// dlferry.quantize.
#pragma once
#include "call.hpp"

namespace dlf::python {

void bind_quantize(nb::module_ &module);

} // namespace dlf::python
