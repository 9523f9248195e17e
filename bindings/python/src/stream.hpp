// dlferry.Stream.
#pragma once
#include "call.hpp"

namespace dlf::python {

void bind_stream(nb::module_ &module);

} // namespace dlf::python
