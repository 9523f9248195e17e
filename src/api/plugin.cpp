#include "api/boundary.hpp"
#include "backends/plugin/catalog.hpp"

using namespace dlf;

dlf_error *dlf_plugin_load(const char *path, size_t *index) {
  return guarded([&] {
    const size_t first = plugin::load(&required(path, "path"));
    if (index)
      *index = first;
  });
}

dlf_error *dlf_plugin_count(size_t *count) {
  return guarded([&] { required(count, "count") = plugin::load_all(); });
}

dlf_error *dlf_plugin_get_info(size_t index, dlf_plugin_info *info) {
  return guarded([&] {
    constexpr size_t first_size = 40;
    const plugin::Plugin &entry = plugin::at(index);
    const bool used = entry.skipped.empty();
    write_struct(info,
                 {.device_type = used ? entry.table.device_type : 0,
                  .path = entry.path.c_str(),
                  .name = used ? entry.table.name : nullptr,
                  .skipped = used ? nullptr : entry.skipped.c_str(),
                  .table = used ? &entry.table : nullptr},
                 first_size, "info");
  });
}
