#include "commands.hpp"

#include "../rows.hpp"
#include "checks.hpp"

#include <cstdio>
#include <optional>

namespace dlf::tool {
namespace {

struct Check {
  const char *name;
  void (*run)(const PluginDevice &);
  bool applies = true;
  const char *needs = "";
};

std::vector<Check> checks_for(const dlf_plugin &table) {
  const bool one_thread = table.flags & DLF_PLUGIN_CALLING_THREAD;
  return {
      {"allocation", check_allocation},
      {"64 MiB in one call", check_largest_move},
      {"odd offsets and guard bytes", check_odd_ranges},
      {"inner pointers", check_inner_pointers, (table.flags & DLF_PLUGIN_POINTERS) != 0, "DLF_PLUGIN_POINTERS"},
      {"host memory", check_host_memory, (table.flags & DLF_PLUGIN_HOST_MEMORY) != 0, "DLF_PLUGIN_HOST_MEMORY"},
      {"mapping", check_mapping, table.map != nullptr, "map"},
      {"reading rows", check_read_rows, table.read_rows != nullptr, "read_rows"},
      {"writing rows", check_write_rows, table.write_rows != nullptr, "write_rows"},
      {"copies", check_copies, table.copy != nullptr, "copy"},
      {"stream order", check_stream_order, table.copy && table.synchronize, "copy and synchronize"},
      {"events", check_events, table.record != nullptr, "record"},
      {"strided jobs", check_jobs, table.run_job != nullptr, "run_job"},
      {"indexed jobs", check_indexed_jobs, table.run_job != nullptr, "run_job"},
      {"order of jobs", check_job_order, table.run_job && table.synchronize, "run_job and synchronize"},
      {"threads", check_threads, !one_thread, "slots that any thread may call"},
      {"ownership", check_ownership, table.check != nullptr, "check"},
      {"adoption", check_adoption, table.adopt != nullptr, "adopt"},
      {"failure", check_failure},
      {"empty tensors", check_empty_tensors},
      {"strided tensors", check_strided_tensors},
      {"calling thread", check_calling_thread, one_thread, "DLF_PLUGIN_CALLING_THREAD"},
  };
}

struct Tally {
  int passed = 0, failed = 0;

  // The name comes first, so that a crash or a hang shows where it happened.
  void run(const char *name, const std::function<void()> &work) {
    std::printf("  %-28s ", name);
    std::fflush(stdout);
    try {
      work();
      std::puts("ok");
      ++passed;
    } catch (const std::exception &error) {
      std::printf("FAILED: %s\n", error.what());
      ++failed;
    }
  }
};

void check_table(const dlf_plugin &table, int32_t index, Tally &tally) {
  std::printf("%s:%d, of type %s\n", table.name, index, dlf_device_type_name(table.device_type));
  std::fflush(stdout);
  std::optional<PluginDevice> device;
  try {
    std::printf("  %s\n", PluginDevice(table, index).description.c_str());
  } catch (const Missing &error) {
    std::printf("  not checked: %s\n", error.what());
    return;
  } catch (const std::exception &error) {
    return tally.run("opening", [&] { throw std::runtime_error(error.what()); });
  }
  tally.run("opening again", [&] {
    if (device.emplace(table, index).info.index != index)
      throw std::runtime_error("open changed the index");
  });
  if (!device)
    return;
  for (const Check &one : checks_for(table)) {
    if (one.applies)
      tally.run(one.name, [&] { one.run(*device); });
    else
      std::printf("  %-28s skipped: it needs %s\n", one.name, one.needs);
  }
}

void print_devices(const dlf_plugin &table) {
  for (int32_t index = 0, count = count_devices(table); index < count; ++index)
    probe(table.name + (':' + std::to_string(index)), [&] { return PluginDevice(table, index).description; });
}

} // namespace

int check_plugin(const std::string &path, int32_t device) {
  size_t index = 0;
  check(dlf_plugin_load(path.c_str(), &index));
  Tally tally;
  for (bool more = true; more; ++index) {
    const dlf_plugin &table = *plugin_at(index).table;
    check_table(table, device, tally);
    more = table.next != nullptr;
  }
  std::printf("%d passed, %d failed\n", tally.passed, tally.failed);
  constexpr int nothing_checked = 77; // which Automake and Meson take for a skipped test
  return tally.failed > 0 ? 1 : tally.passed > 0 ? 0 : nothing_checked;
}

void print_plugins() {
  const auto plugins = find_plugins();
  if (plugins.empty())
    print_row("plugins", "none is installed with the library, or in a folder of DLFERRY_PLUGIN_PATH");
  for (const dlf_plugin_info &plugin : plugins) {
    if (plugin.skipped) {
      print_row("skipped", std::string(plugin.path) + ": " + plugin.skipped);
      continue;
    }
    print_apart(plugin.name, [&] { print_devices(*plugin.table); });
    print_row("  plugin", std::string(plugin.path) + ", for " + dlf_device_type_name(plugin.device_type));
  }
}

} // namespace dlf::tool
