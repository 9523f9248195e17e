// A plugin's device, used through its own slots and not through the library.
#pragma once
#include "../library.hpp"

#include <dlferry/plugin.h>

#include <functional>

namespace dlf::tool {

using Bytes = std::vector<uint8_t>;

inline dlf_plugin_info plugin_at(size_t index) {
  dlf_plugin_info info{.struct_size = sizeof(info)};
  check(dlf_plugin_get_info(index, &info));
  return info;
}

// Those that were skipped too.
inline std::vector<dlf_plugin_info> find_plugins() {
  size_t count = 0;
  check(dlf_plugin_count(&count));
  std::vector<dlf_plugin_info> plugins(count);
  for (size_t i = 0; i < count; ++i)
    plugins[i] = plugin_at(i);
  return plugins;
}

// Throws Missing if there is none.
inline int32_t count_devices(const dlf_plugin &table) {
  int32_t count = 0;
  check(table.count_devices(&count));
  if (count <= 0)
    throw Missing("its driver sees no device");
  return count;
}

class PluginDevice {
public:
  // Its `data`, which is freed with this.
  using Buffer = std::unique_ptr<void, std::function<void(void *)>>;

  PluginDevice(const dlf_plugin &table, int32_t index) : table(table) {
    if (index >= count_devices(table))
      throw Missing("it has no device " + std::to_string(index));
    info.index = index;
    check(table.open(index, &device_, &info));
    description = info.description ? info.description : table.name;
  }
  PluginDevice(const dlf_plugin &table, void *native) : table(table) { check(table.adopt(native, &device_, &info)); }
  PluginDevice(const PluginDevice &) = delete;
  ~PluginDevice() { table.close(device_); }

  dlf_plugin_device *get() const { return device_; }
  template <class Slot, class... Args> void call(Slot dlf_plugin::*slot, Args... arguments) const {
    check((table.*slot)(device_, arguments...));
  }

  Buffer allocate(uint64_t bytes) const {
    void *data = nullptr;
    call(&dlf_plugin::allocate, bytes, &data);
    if (!data)
      throw std::runtime_error("allocate succeeded, but left the data NULL");
    return {data, [this](void *freed) { table.free(device_, freed); }};
  }

  const dlf_plugin &table;
  dlf_plugin_device_info info{.struct_size = sizeof(info)};
  std::string description;

private:
  dlf_plugin_device *device_ = nullptr;
};

} // namespace dlf::tool
