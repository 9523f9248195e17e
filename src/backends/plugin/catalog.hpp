// Every plugin that has been loaded or skipped. Entries never change or move.
#pragma once
#include <dlferry/plugin.h>

#include <memory>
#include <mutex>
#include <string>
#include <string_view>

namespace dlf::plugin {

struct Plugin {
  std::string path;
  std::string skipped; // why, or else empty
  dlf_plugin table{};
  // Held in count_devices, open, adopt and close.
  std::shared_ptr<std::mutex> opening = std::make_shared<std::mutex>();
};

// By its own name or that of its device type, loading files until one serves. Throws if none does.
const Plugin &find(std::string_view name);

// Returns the index of the file's first table.
size_t load(const char *path);
// Returns the number of entries.
size_t load_all();
const Plugin &at(size_t index);

} // namespace dlf::plugin
