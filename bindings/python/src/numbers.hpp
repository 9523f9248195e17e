// Factors, indexes and sources, which may be plain numbers as well as tensors.
#pragma once
#include "memory.hpp"

namespace dlf::python {

// One of Python's or NumPy's, and no tensor without axes.
bool is_number(nb::handle object);
bool is_factor_tensor(nb::handle object);
bool is_index_tensor(nb::handle object);

// A float32 tensor on the host, from a number or nested sequences of them.
MemoryRef floats_of(nb::handle numbers, const char *name);
// An int64 tensor on the host, from a sequence.
MemoryRef indexes_of(nb::handle integers, const char *name);
// A tensor without axes on the host, in a type that holds the number exactly.
MemoryRef scalar_of(nb::handle number);
// The same, converted to one lane of `dtype` with the flags DLF_SATURATE and DLF_ROUND.
MemoryRef scalar_of(nb::handle number, DLDataType dtype, uint32_t flags);
// A view of that one element in any shape.
MemoryRef repeated(const MemoryRef &scalar, std::vector<int64_t> shape);

} // namespace dlf::python
