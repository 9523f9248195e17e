#pragma once
#include <dlpack/dlpack.h>

#include <optional>
#include <string_view>

namespace dlf {

// NULL if DLPack has no such type.
const char *device_type_name(int32_t type);
std::optional<DLDeviceType> find_device_type(std::string_view name);

// The types that need no plugin.
constexpr bool is_built_in(int32_t type) {
  return type == kDLCPU || type == kDLCUDA || type == kDLCUDAHost || type == kDLCUDAManaged;
}

struct ContextName {
  std::string_view device; // the name of a device type, or of a plugin
  std::optional<int32_t> index;
};

// "cuda", "cuda:1" or "cuda(1)".
ContextName parse_context_name(std::string_view name);

} // namespace dlf
