#pragma once
#include <dlpack/dlpack.h>

#include <optional>
#include <string_view>

namespace dlf {

// NULL if DLPack has no such type.
const char *device_type_name(int32_t type);
DLDeviceType parse_device_type(std::string_view name);

struct ContextName {
  DLDeviceType type;
  std::optional<int32_t> index;
};

// "cuda", "cuda:1" or "cuda(1)".
ContextName parse_context_name(std::string_view name);

} // namespace dlf
