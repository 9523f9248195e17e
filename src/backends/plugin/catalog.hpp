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
  std::string skipped; // why the file was not loaded, or empty if it was
  dlf_plugin table{};
  // Held in count_devices, open, adopt and close.
  std::shared_ptr<std::mutex> opening = std::make_shared<std::mutex>();
};

// Finds a plugin by its own name or that of its device type, loading files until one matches. Throws if none does.
const Plugin &find(std::string_view name);

// Loads one file, whose plugins `find` then prefers. Returns the index of the file's first table.
size_t load(const char *path);
// Loads every file in the folders that `find` searches. Returns the number of entries.
size_t load_all();
const Plugin &at(size_t index);

} // namespace dlf::plugin
