// dlferry.Array and dlferry.to_array.
#pragma once
#include "call.hpp"

namespace dlf::python {

void bind_array(nb::module_ &module);

} // namespace dlf::python
