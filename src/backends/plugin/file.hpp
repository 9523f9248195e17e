#pragma once
#include <dlferry/plugin.h>

#include <string>
#include <vector>

namespace dlf::plugin {

// Loads a plugin's file for the life of the process, and returns its tables, checked and padded to this release's size.
// The path is absolute. The caller must not let two calls run at once.
std::vector<dlf_plugin> read_tables(const std::string &path);

} // namespace dlf::plugin
