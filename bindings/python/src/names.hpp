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

inline bool is_plugin(int64_t device_type) {
  return device_type != kDLCPU && device_type != kDLCUDA && device_type != kDLCUDAHost && device_type != kDLCUDAManaged;
}

// The array API says what a stream is for these alone.
inline bool has_streams(int64_t device_type) {
  return device_type == kDLCUDA || device_type == kDLCUDAManaged || device_type == kDLROCM;
}

inline bool same_device(DLDevice a, DLDevice b) { return a.device_type == b.device_type && a.device_id == b.device_id; }

// A CUstream, numbered as in the array API, or a plugin's stream.
struct Stream {
  intptr_t number = 0;
  int64_t owner = 0; // the type of the device that it belongs to, once that is known

  bool is_legacy() const { return number == 0 || number == 1; }
  // The tensors are ready, and nothing is to be ordered.
  bool is_none() const { return number == -1; }
  // Neither of those two.
  bool is_side_stream() const { return !is_legacy() && !is_none(); }
  void *handle() const { return std::bit_cast<void *>(number); }
  // The first device that is not host memory owns it.
  void offer_to(int64_t type) {
    if (owner == 0 && type != kDLCPU && type != kDLCUDAHost && type != kDLROCMHost)
      owner = type;
  }
  // What orders a tensor on such a device: to one of another kind this handle means nothing, so its default stream.
  Stream on(int64_t type) const {
    return is_none() || owner == 0 || owner == type || !(is_plugin(owner) || is_plugin(type)) ? *this : Stream{};
  }
  bool operator==(Stream other) const { return number == other.number || (is_legacy() && other.is_legacy()); }
};
// None is the legacy default stream.
Stream stream_of(nb::handle stream, const char *name);
// Whether a graph is being captured on a CUDA stream.
bool is_capturing(Stream stream);

void bind_names(nb::module_ &module);

} // namespace dlf::python
