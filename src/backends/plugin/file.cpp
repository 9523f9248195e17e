#include "backends/plugin/file.hpp"

#include "core/device_names.hpp"
#include "core/immortal.hpp"
#include "core/owned_error.hpp"
#include "version.hpp"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <dlfcn.h>
#include <filesystem>
#include <map>

namespace dlf::plugin {
namespace {

// The size of dlf_plugin in the first release, and a bound on its size in any later one.
constexpr size_t min_table_size = 184, max_table_size = 4096;
// Bounds the chain of tables in one file, which could be a loop.
constexpr size_t max_tables = 16;
constexpr size_t max_name_length = 64;
// A file without dlf_plugin_v1 is searched for the entry points of this many versions, to give a better error.
constexpr int versions_searched = 100;

dlf_error *error_create(int32_t code, int32_t native_code, const char *message) {
  const bool known = code >= DLF_ERROR_INVALID_ARGUMENT && code <= DLF_ERROR_INTERNAL;
  return make_error(known ? static_cast<Code>(code) : Code::device, native_code,
                    message ? message : "the plugin failed");
}

constexpr dlf_plugin_host services{sizeof services, version, error_create, dlf_error_release};

void require_slots(const dlf_plugin &table) {
  const std::initializer_list<std::pair<const char *, bool>> slots = {
      {"count_devices", table.count_devices},
      {"open", table.open},
      {"close", table.close},
      {"allocate", table.allocate},
      {"free", table.free},
      {"read", table.read},
      {"write", table.write},
      {"map, which unmap needs", table.map || !table.unmap},
      {"unmap, which map needs", table.unmap || !table.map},
      {"accepts_job, which run_job needs", table.accepts_job || !table.run_job},
      {"run_job, which accepts_job needs", table.run_job || !table.accepts_job},
  };
  for (const auto &[name, present] : slots)
    if (!present)
      invalid("its table lacks the slot {}", name);
  if ((table.record || table.wait || table.order || table.release_event) &&
      !(table.record && table.wait && table.order && table.release_event && table.synchronize))
    invalid("its table has only some of the slots record, wait, order, release_event and synchronize");
}

void require_identity(const dlf_plugin &table) {
  if (!device_type_name(table.device_type) || is_built_in(table.device_type))
    fail(Code::unsupported, "its device type is {}, which is unknown or built in", table.device_type);
  required(table.name, "its name");
  const std::string_view name(table.name, strnlen(table.name, max_name_length + 1));
  const auto plain = [](char c) {
    return c == '_' || (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
  };
  if (name.find_first_not_of('_') == std::string_view::npos || name.size() > max_name_length ||
      !std::ranges::all_of(name, plain))
    invalid("its name is {}; it must be 1 to {} letters, digits and underscores", quote(name), max_name_length);
  if (const auto type = find_device_type(name); type && *type != table.device_type)
    invalid("its name is {}, but its device type is {}", quote(name), device_type_name(table.device_type));
  if ((table.flags & DLF_PLUGIN_HOST_MEMORY) && !(table.flags & DLF_PLUGIN_POINTERS))
    invalid("its flags have DLF_PLUGIN_HOST_MEMORY without DLF_PLUGIN_POINTERS");
}

// Copies a table into one of this release's size. A shorter table is padded with NULL slots, and a longer one loses the
// slots that this release does not know.
dlf_plugin checked(const dlf_plugin &theirs) {
  if (theirs.struct_size < min_table_size || theirs.struct_size > max_table_size)
    invalid("its table's struct_size is {}; it must be sizeof(dlf_plugin), which is from {} to {}", theirs.struct_size,
            min_table_size, max_table_size);
  dlf_plugin table{};
  std::memcpy(&table, &theirs, std::min<size_t>(theirs.struct_size, sizeof table));
  table.struct_size = sizeof table;
  require_identity(table);
  require_slots(table);
  return table;
}

using EntryPoint = decltype(&dlf_plugin_v1);

EntryPoint entry_point_of(const std::string &path) {
  // The loader would wait for ever on a pipe.
  if (std::error_code ignored; !std::filesystem::is_regular_file(path, ignored))
    fail(Code::unavailable, "it is no regular file");
  errno = 0;
  void *library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  if (!library && errno == ENOMEM)
    throw std::bad_alloc();
  if (!library)
    fail(Code::unavailable, "it cannot be loaded: {}", quote(dlerror()));
  const auto entry = reinterpret_cast<EntryPoint>(dlsym(library, "dlf_plugin_v1"));
  if (!entry) {
    for (int major = 0; major < versions_searched; major++)
      if (dlsym(library, text("dlf_plugin_v{}", major).c_str()))
        fail(Code::unsupported, "it is for major version {} of the plugin interface, and this library has version 1",
             major);
    invalid("it is no dlferry plugin, since it does not export dlf_plugin_v1");
  }
  return entry;
}

// plugin.h promises that the entry point is called once, so its answer is kept for a file that is tried again.
const dlf_plugin *first_table(EntryPoint entry) {
  static Immortal<std::map<EntryPoint, const dlf_plugin *>> answers;
  const auto [answer, is_new] = answers.value.try_emplace(entry);
  if (is_new)
    answer->second = entry(&services);
  return answer->second;
}

} // namespace

std::vector<dlf_plugin> read_tables(const std::string &path) {
  const dlf_plugin &first = required(first_table(entry_point_of(path)), "its table");
  std::vector<dlf_plugin> tables;
  for (const dlf_plugin *table = &first; table; table = tables.back().next) {
    if (tables.size() == max_tables)
      invalid("it chains more than {} tables", max_tables);
    tables.push_back(checked(*table));
  }
  return tables;
}

} // namespace dlf::plugin
