// The inside of the mock plugin.
#pragma once
#include "backends/plugin/mock.hpp"

#include <dlferry/plugin.h>

#include <string>

namespace mock {

// A table's name and words, with a dash between them.
struct Form {
  bool has(std::string_view word) const {
    for (size_t at = text.find('-'); at != text.npos; at = text.find('-', at + 1))
      if (const auto rest = std::string_view(text).substr(at + 1); rest.substr(0, rest.find('-')) == word)
        return true;
    return false;
  }

  std::string text;
};

extern const dlf_plugin_host *library;
extern State state;

dlf_error *count_devices(const Form &form, int32_t *count);
dlf_error *open(const Form &form, void *own, dlf_plugin_device **device, dlf_plugin_device_info *info);
// Fills in the slots that take a device.
void add_slots(const Form &form, dlf_plugin &table);

} // namespace mock
