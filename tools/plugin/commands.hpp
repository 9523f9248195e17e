// dlferry check-plugin, and the plugins' part of dlferry info.
#pragma once
#include <cstdint>
#include <string>

namespace dlf::tool {

// The exit status: 0 if every table that has the device passes, 1 if one fails, and 77 if none has the device.
int check_plugin(const std::string &path, int32_t device);

// Lists every plugin's devices, and why any file was skipped.
void print_plugins();

} // namespace dlf::tool
