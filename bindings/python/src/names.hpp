// The ways in which Python libraries name a type, a device and a stream.
#pragma once
#include "call.hpp"

#include <bit>

namespace dlf::python {

DLDataType dtype_of(nb::handle dtype);
nb::str name_of(DLDataType dtype);

// The name that dlf_context_open takes.
std::string device_name_of(nb::handle device);
nb::str name_of(DLDevice device);

// A CUstream, numbered as in the array API.
struct Stream {
  intptr_t number = 0;

  bool is_legacy() const { return number == 0 || number == 1; }
  // The tensors are ready, and nothing is to be ordered.
  bool is_none() const { return number == -1; }
  void *handle() const { return std::bit_cast<void *>(number); }
  bool operator==(Stream other) const { return number == other.number || (is_legacy() && other.is_legacy()); }
};
// None is the legacy default stream.
Stream stream_of(nb::handle stream, const char *name);

void bind_names(nb::module_ &module);

} // namespace dlf::python
