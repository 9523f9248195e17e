// The methods of Tensor that give another view of its memory: indexing, reshape, transpose and view.
#pragma once
#include "tensor.hpp"

namespace dlf::python {

void bind_views(nb::class_<Tensor> &tensor);

} // namespace dlf::python
