#include "bench/bench.hpp"
#include "info.hpp"
#include "library.hpp"
#include "plugin/commands.hpp"

#include <CLI/CLI.hpp>

#include <cstdio>

int main(int argc, char **argv) {
  using namespace dlf::tool;

  CLI::App app("Shows what dlferry can reach on this machine, and how fast.", "dlferry");
  app.set_version_flag("--version", library_version());
  app.require_subcommand(1);
  CLI::App *info = app.add_subcommand("info", "List the devices and plugins, and how each GPU can be partitioned");

  Settings settings;
  CLI::App *bench = app.add_subcommand("bench", "Time and verify workloads beside the hardware's limit");
  bench->add_option("workloads", settings.patterns,
                    "Names, groups (host, link, gpu, plugin) or patterns such as '*/images*'");
  bench->add_flag("--list", settings.list, "List the workloads instead; with --json, every case in full");
  bench->add_flag("--json", settings.json, "Print JSON");
  bench->add_flag("-v,--verbose", settings.verbose, "Print each case of a workload that has many");
  bench->add_option("--shrink", settings.shrink, "Divide the sizes by this, for a quick check that judges no target")
      ->check(CLI::Range(1, 1 << 30));
  bench->add_option("--repeats", settings.repeats, "Timings of each case, whose median counts")
      ->check(CLI::Range(1, 10'000))
      ->capture_default_str();
  bench->add_option("--sample", settings.sample, "Keep at most this many cases of each workload, evenly spaced")
      ->check(CLI::Range(2, 10'000));
  bench->add_option("--seed", settings.seed, "Chooses the odd shapes and scattered rows")->capture_default_str();
  bench->footer("DLFERRY_NUM_THREADS sets the threads of both the library and the memcpy beside it.\n"
                "The exit status is 1 if a result is wrong or a call fails, but not if a target is missed.");

  std::string path;
  int32_t device = 0;
  CLI::App *conformance = app.add_subcommand("check-plugin", "Test a plugin against the promises of plugin.h");
  conformance->add_option("path", path, "The plugin's file")->required();
  conformance->add_option("--device", device, "The index of the device to test it on")
      ->check(CLI::Range(0, INT32_MAX))
      ->capture_default_str();
  conformance->footer("The exit status is 1 if the file does not load or a check fails, and 77 if there is no device.");

  CLI11_PARSE(app, argc, argv);
  try {
    if (conformance->parsed())
      return check_plugin(path, device);
    if (!info->parsed())
      return run_bench(settings) ? 0 : 1;
    setlinebuf(stdout);
    print_info();
    print_plugins();
    return 0;
  } catch (const std::exception &error) {
    std::fprintf(stderr, "dlferry: %s\n", error.what());
    return 1;
  }
}
