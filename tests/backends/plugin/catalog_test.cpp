// Finding and loading. What a process has loaded stays loaded, so each case has its own.
#include "backends/plugin/plugin_memory.hpp"
#include "support/fresh_process.hpp"
#include "support/reference.hpp"

#include <catch2/catch_test_macros.hpp>
#include <dlfcn.h>
#include <sys/stat.h>

#include <fstream>
#include <map>

using namespace suite;
namespace fs = std::filesystem;

namespace {

void search(const std::string &folders) { setenv("DLFERRY_PLUGIN_PATH", folders.c_str(), 1); }

Outcome opening(const char *name) {
  Context context;
  return outcome(dlf_context_open(name, Into(context)));
}

// The mock describes a device by its file's name.
std::string file_of(const char *name) { return info_of(open_context(name).get()).description; }

// Why each was, by its name.
std::map<std::string, std::string> skipped_files() {
  size_t count = 0;
  must(dlf_plugin_count(&count));
  std::map<std::string, std::string> reasons;
  for (size_t i = 0; i < count; i++)
    if (const dlf_plugin_info info = plugin_at(i); info.skipped) {
      CHECK((!info.table && !info.name && info.device_type == 0));
      CHECK(reasons.emplace(fs::path(info.path).filename(), info.skipped).second);
    }
  return reasons;
}

} // namespace

TEST_CASE("plugins are found by the latest explicit call, and then by the path in its order", "[plugin]") {
  if (!in_fresh_process())
    return;
  const TemporaryFolder first, second, unlisted;
  second.add_mock("npu-second");
  second.add_mock("other-second");
  first.add_mock("npu-first");
  search(":" + first.path.string() + "::" + second.path.string() + "/");
  CHECK(file_of("npu") == "npu-first");
  CHECK(file_of("other") == "other-second");

  const fs::path early = unlisted.add_mock("npu-early"), late = unlisted.add_mock("npu-late");
  const dlf_plugin &table = load_plugin(early);
  load_plugin(late);
  CHECK(file_of("npu") == "npu-late");
  CHECK(&load_plugin(unlisted.path / "." / early.filename()) == &table);
  CHECK(file_of(" N_P_U(0) ") == "npu-early");
  CHECK(file_of("ext_dev") == "npu-early");
  CHECK(skipped_files().empty());
}

TEST_CASE("the folder beside the library comes last", "[plugin]") {
  if (!in_fresh_process())
    return;
  const TemporaryFolder installed, listed;
  Dl_info ours{};
  dladdr(dlf_device_type_name(kDLCPU), &ours);
  fs::copy_file(ours.dli_fname, installed.path / "library");
  create_directory(installed.path / "dlferry-plugins");
  installed.add_mock("dlferry-plugins/npu-beside");
  listed.add_mock("npu-listed");

  void *library = dlopen((installed.path / "library").c_str(), RTLD_NOW);
  const auto open = reinterpret_cast<decltype(&dlf_context_open)>(dlsym(library, "dlf_context_open"));
  for (const auto &[path, found] : {std::pair{fs::path(), "npu-beside"}, {listed.path, "npu-listed"}}) {
    search(path);
    Context context;
    must(open("npu", Into(context)));
    CHECK(info_of(context.get()).description == std::string(found));
  }
}

TEST_CASE("the working directory is never searched", "[plugin]") {
  if (!in_fresh_process())
    return;
  const TemporaryFolder folder;
  const fs::path file = folder.add_mock("npu");
  create_directory(folder.path / "dlferry-plugins");
  folder.add_mock("dlferry-plugins/npu");
  current_path(folder.path);
  for (const char *path : {"", ":", ".", "dlferry-plugins"}) {
    search(path);
    CHECK(opening("npu") == invalid_argument("no plugin"));
  }
  CHECK(!state_of(file));
  CHECK(skipped_files().at(".").find("absolute") != std::string::npos);
  CHECK(load_plugin("npu.so").name == std::string("npu"));
}

TEST_CASE("a plugin is loaded when it is needed, and its driver starts when a device is opened", "[plugin]") {
  if (!in_fresh_process())
    return;
  const TemporaryFolder folder;
  const fs::path other = folder.add_mock("another"), wanted = folder.add_mock("npu");
  search(folder.path);
  const Layout layout = dense(dtype("int8"), {4});
  CHECK(run_and_compare({{Memory::pageable, layout}, {Memory::pageable, layout}}) == "");
  CHECK(opening("cpu") == success);
  CHECK(!state_of(wanted));

  CHECK(opening("npu") == success);
  CHECK(!state_of(other));
  CHECK(skipped_files().empty());
  REQUIRE(state_of(other));
  CHECK(state_of(other)->calls == 0);
  CHECK(state_of(wanted)->starts == 1);
}

TEST_CASE("each bad file gets a clear error, and the others keep working", "[plugin]") {
  if (!in_fresh_process())
    return;
  const TemporaryFolder folder;
  const auto copy_of = [&](const char *file, const char *name) {
    fs::copy_file(file, folder.path / name);
    return folder.path / name;
  };
  std::ofstream(folder.path / "text.so") << std::string(100, 'x');
  std::ofstream(folder.path / "notes.txt") << "not looked at";
  mkfifo((folder.path / "pipe.so").c_str(), 0600);
  create_symlink(folder.path / "nowhere", folder.path / "dangling.so");
  const std::vector<std::pair<fs::path, Outcome>> files{
      {folder.add_mock("a-short"), invalid_argument("struct_size is 80")},
      {folder.add_mock("b-no_write"), invalid_argument("lacks the slot write")},
      {folder.add_mock("c-map-no_unmap"), invalid_argument("lacks the slot unmap")},
      {folder.add_mock("d-events"), invalid_argument("synchronize")},
      {folder.add_mock("e-no_table"), invalid_argument("table is NULL")},
      {folder.add_mock("f-no_name"), invalid_argument("name is NULL")},
      {folder.add_mock("g-loop"), invalid_argument("chains more than")},
      {folder.add_mock("h-host"), invalid_argument("without DLF_PLUGIN_POINTERS")},
      {folder.add_mock("i-cuda"), unsupported("built in")},
      {folder.add_mock("j{}%s"), invalid_argument("j{}%s")},
      {folder.add_mock("cpu"), invalid_argument("its device type is ext_dev")},
      {copy_of(OTHER_MAJOR_PLUGIN, "major.so"), unsupported("major version 2")},
      {copy_of(NO_PLUGIN, "library.so"), invalid_argument("does not export dlf_plugin_v1")},
      {folder.path / "text.so", unavailable("invalid ELF header")},
      {folder.path / "pipe.so", unavailable("no regular file")},
      {folder.path / "dangling.so", unavailable("No such file")},
  };
  folder.add_mock("working-last");
  search(folder.path.string() + ":" + (folder.path / "missing").string());
  CHECK(opening("working") == success);

  const std::map<std::string, std::string> skipped = skipped_files();
  CHECK(skipped.size() == files.size() + 1);
  CHECK(skipped.contains("missing"));
  for (const auto &[file, expected] : files) {
    CAPTURE(file);
    const Outcome result = outcome(dlf_plugin_load(file.c_str(), nullptr));
    CHECK(result == expected);
    CHECK(result == Outcome{expected.code, file});
    CHECK(Outcome{expected.code, skipped.at(file.filename())} == expected);
  }
  CHECK(skipped_files() == skipped);
  CHECK(opening("b") == invalid_argument("lacks the slot write"));
  CHECK(opening("metal") == unavailable("was skipped"));
  CHECK(opening("working") == success);
}

TEST_CASE("a device type without a plugin points to the page on writing one", "[plugin]") {
  if (!in_fresh_process({"DLFERRY_PLUGIN_PATH="}))
    return;
  for (const char *name : {"metal", "vpi", "hexagon", "maia", "trn"})
    CHECK(opening(name) == unavailable("docs/plugins.md"));
  const Operand host(Memory::pageable, dense(dtype("int8"), {4})), elsewhere(Memory::pageable, host.layout());
  elsewhere->device = {kDLMetal, 0};
  CHECK(refusal_of({host, elsewhere}) == unavailable("docs/plugins.md"));

  const Mock mock("apple-metal");
  CHECK(info_of(open_context("metal:3").get()).device == DLDevice{kDLMetal, 3});
}

TEST_CASE("a device that does not open gives the plugin's own error", "[plugin]") {
  const Mock broken("broken-no_open"), absent("absent-no_driver"), working("working");
  CHECK(opening("broken") == Outcome{DLF_ERROR_DEVICE, "broken: the card does not answer"});
  CHECK(opening("broken").native == mock::native_code);
  CHECK(opening("absent") == unavailable("its driver is not installed"));
  CHECK(opening("working:8") == unavailable("sees 8 devices"));
  CHECK(opening("working:7") == success);
  Context context;
  CHECK(outcome(dlf_context_adopt("working", mock::native(0), Into(context))) == unsupported("cannot adopt"));
}

TEST_CASE("a longer table with unknown flags loads and works", "[plugin]") {
  const Mock mock("npu-future");
  CHECK(mock.table().struct_size == sizeof(dlf_plugin));
  const PluginMemory npu(mock.table());
  const Layout layout = dense(dtype("int8"), {4});
  CHECK(run_and_compare({{npu, layout}, {Memory::pageable, layout}}) == "");
}

TEST_CASE("chained tables follow one another in the list", "[plugin]") {
  size_t first = 0, count = 0;
  must(dlf_plugin_load(MOCK_PLUGIN, &first));
  for (size_t i = 0; i < mock::forms.size(); i++) {
    const dlf_plugin_info info = plugin_at(first + i);
    CHECK(fs::equivalent(info.path, MOCK_PLUGIN));
    CHECK(file_of(info.name) == std::string(mock::forms[i]));
    CHECK(info.device_type == info_of(open_context(info.name).get()).device.device_type);
  }
  must(dlf_plugin_count(&count));
  dlf_plugin_info info{.struct_size = sizeof info}, unsized{};
  CHECK(outcome(dlf_plugin_get_info(count, &info)) == invalid_argument("index"));
  CHECK(outcome(dlf_plugin_get_info(first, &unsized)) == invalid_argument("struct_size"));
  CHECK(outcome(dlf_plugin_load(nullptr, nullptr)) == invalid_argument("path"));
  CHECK(outcome(dlf_plugin_count(nullptr)) == invalid_argument("count"));
}
