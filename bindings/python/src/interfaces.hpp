// Taking a tensor by other means than DLPack.
#pragma once
#include "borrow.hpp"

namespace dlf::python {

// Whether NumPy's __dlpack__ would refuse this array for its type, or for being read-only.
bool needs_array_struct(nb::handle array, bool exports_read_only);
TensorPtr from_array_struct(nb::handle array, Name name);

// By __cuda_array_interface__, __array_interface__ or the buffer protocol, which _interfaces.py reads.
Borrowed from_interfaces(nb::handle object, Name name);

} // namespace dlf::python
