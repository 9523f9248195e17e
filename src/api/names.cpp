#include "api/boundary.hpp"
#include "backends/plugin/catalog.hpp"
#include "core/device_names.hpp"
#include "core/dtype.hpp"
#include "version.hpp"

using namespace dlf;

uint32_t dlf_version() { return version; }

dlf_error *dlf_device_type_parse(const char *name, int32_t *device_type) {
  return guarded([&] {
    const std::optional<DLDeviceType> type = find_device_type(&required(name, "name"));
    required(device_type, "device_type") = type ? *type : plugin::find(name).table.device_type;
  });
}

const char *dlf_device_type_name(int32_t device_type) { return device_type_name(device_type); }

dlf_error *dlf_dtype_parse(const char *name, DLDataType *dtype) {
  return guarded([&] { required(dtype, "dtype") = parse_dtype(&required(name, "name")); });
}

dlf_error *dlf_dtype_name(const DLDataType *dtype, char *text, size_t capacity) {
  return guarded([&] {
    const std::string name = dtype_name(required(dtype, "dtype"));
    if (name.size() >= capacity)
      invalid("capacity is {}, but the name {} needs {} bytes", capacity, name, name.size() + 1);
    std::memcpy(&required(text, "text"), name.c_str(), name.size() + 1);
  });
}

dlf_error *dlf_dtype_from_cudnn(int32_t cudnn_type, DLDataType *dtype) {
  return guarded([&] { required(dtype, "dtype") = dtype_from_cudnn(cudnn_type); });
}

dlf_error *dlf_dtype_to_cudnn(const DLDataType *dtype, int32_t *cudnn_type) {
  return guarded([&] { required(cudnn_type, "cudnn_type") = dtype_to_cudnn(required(dtype, "dtype")); });
}
