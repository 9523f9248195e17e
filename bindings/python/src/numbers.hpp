// Factors and indexes, which may be plain numbers as well as tensors.
#pragma once
#include "memory.hpp"

namespace dlf::python {

bool is_factor_tensor(nb::handle object);
bool is_index_tensor(nb::handle object);

// A float32 tensor on the host, from a number or nested sequences of them.
MemoryRef floats_of(nb::handle numbers, const char *name);
// An int64 tensor on the host, from a sequence.
MemoryRef indexes_of(nb::handle integers, const char *name);

} // namespace dlf::python
