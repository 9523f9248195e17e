// Block compression between plain tensors: dlferry.compress, compress_into and decompress_into.
#pragma once
#include "call.hpp"

namespace dlf::python {

void bind_texture(nb::module_ &module);

} // namespace dlf::python
