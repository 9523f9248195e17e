// Pickling and copying a Tensor.
#pragma once
#include "tensor.hpp"

namespace dlf::python {

void bind_pickling(nb::class_<Tensor> &tensor);

} // namespace dlf::python
