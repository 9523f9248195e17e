// dlferry.load_plugin and dlferry.plugins.
#pragma once
#include "call.hpp"

namespace dlf::python {

void bind_plugins(nb::module_ &module);

} // namespace dlf::python
