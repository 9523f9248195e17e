#include "backends/plugin/catalog.hpp"

#include "backends/plugin/file.hpp"
#include "core/cleanup.hpp"
#include "core/device_names.hpp"
#include "core/error.hpp"
#include "core/immortal.hpp"
#include "core/spelling.hpp"

#include <algorithm>
#include <climits>
#include <deque>
#include <dirent.h>
#include <dlfcn.h>
#include <filesystem>
#include <map>
#include <mutex>
#include <pthread.h>
#include <ranges>

namespace dlf::plugin {
namespace {

namespace fs = std::filesystem;

std::mutex mutex;
// The library's own file. It is resolved on loading, since the loader may know only a relative path, and the working
// directory may change.
char library_path[PATH_MAX];

[[gnu::constructor]] void on_library_load() {
  if (Dl_info info{}; !dladdr(library_path, &info) || !realpath(info.dli_fname, library_path))
    library_path[0] = '\0';
  pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, [] { mutex.unlock(); });
}

// Running out of memory fails the call. Any other error concerns only one file, which is then listed as skipped.
void throw_if_out_of_memory(const std::error_code &error) {
  if (error == std::errc::not_enough_memory)
    throw std::bad_alloc();
}

class Catalog {
public:
  const Plugin *find(std::string_view name) {
    const std::optional<DLDeviceType> type = find_device_type(name);
    const std::string spelling = folded(name);
    const auto matches = [&](const Plugin &plugin) {
      return plugin.skipped.empty() &&
             (type ? plugin.table.device_type == *type : folded(plugin.table.name) == spelling);
    };
    for (const size_t index : std::views::reverse(explicit_))
      if (matches(entries[index]))
        return &entries[index];
    for (const fs::path &folder : folders()) {
      // A file that is named after the device goes first, which spares loading the others and their runtimes.
      std::vector<fs::path> files = files_in(folder);
      const std::string hint = type ? folded(device_type_name(*type)) : spelling;
      std::ranges::stable_partition(files,
                                    [&](const fs::path &file) { return folded(file.stem().native()).ends_with(hint); });
      for (const fs::path &file : files)
        for (const size_t index : load_or_skip(file))
          if (matches(entries[index]))
            return &entries[index];
    }
    return nullptr;
  }

  size_t load(const char *path) {
    std::error_code error;
    const fs::path file = fs::canonical(path, error);
    throw_if_out_of_memory(error);
    if (error)
      fail(Code::unavailable, "cannot load the plugin {}: {}", quote(path), error.message());
    std::span<const size_t> indexes;
    try {
      indexes = tables_of(file);
    } catch (const Error &reason) {
      fail(reason.code, "cannot load the plugin {}: {}", quote(path), reason.what());
    }
    explicit_.reserve(explicit_.size() + indexes.size());
    for (const size_t index : std::views::reverse(indexes)) {
      std::erase(explicit_, index);
      explicit_.push_back(index);
    }
    return indexes.front();
  }

  void load_all() {
    for (const fs::path &folder : folders())
      for (const fs::path &file : files_in(folder))
        load_or_skip(file);
  }

  std::string skipped_text() const {
    std::string list;
    for (const Plugin &entry : entries)
      if (!entry.skipped.empty())
        list += text("; {} was skipped: {}", quote(entry.path), entry.skipped);
    return list;
  }

  std::deque<Plugin> entries;

private:
  std::vector<fs::path> folders() {
    std::vector<fs::path> folders;
    const char *variable = secure_getenv("DLFERRY_PLUGIN_PATH");
    for (const auto part : std::views::split(std::string_view(variable ? variable : ""), ':')) {
      if (const fs::path folder(part.begin(), part.end()); folder.is_absolute())
        folders.push_back(folder);
      else if (!folder.empty())
        skip(folder, "the folders of DLFERRY_PLUGIN_PATH must be absolute");
    }
    const fs::path beside = fs::path(library_path).parent_path() / "dlferry-plugins";
    if (std::error_code ignored; beside.is_absolute() && fs::exists(beside, ignored))
      folders.push_back(beside);
    return folders;
  }

  // libstdc++'s directory_iterator ends the process if memory runs out.
  std::vector<fs::path> files_in(const fs::path &folder) {
    const std::unique_ptr<DIR, int (*)(DIR *)> listing(opendir(folder.c_str()), closedir);
    if (!listing) {
      const std::error_code error(errno, std::generic_category());
      throw_if_out_of_memory(error);
      skip(folder, error.message());
      return {};
    }
    std::vector<fs::path> files;
    while (const dirent *file = readdir(listing.get()))
      if (fs::path(file->d_name).extension() == ".so")
        files.push_back(folder / file->d_name);
    std::ranges::sort(files);
    return files;
  }

  // The indexes of the file's entries, or none if it is skipped. A skipped file is tried again on each search, since
  // the loader may only have been short of memory or file descriptors.
  std::span<const size_t> load_or_skip(const fs::path &found) {
    std::error_code error;
    const fs::path file = fs::canonical(found, error);
    throw_if_out_of_memory(error);
    if (error) {
      skip(found, error.message());
      return {};
    }
    try {
      return tables_of(file);
    } catch (const Error &reason) {
      skip(file, reason.what());
      return {};
    }
  }

  // Loads the file on first use, and adds an entry for each of its tables. On failure it adds none.
  std::span<const size_t> tables_of(const fs::path &file) {
    std::vector<size_t> &indexes = loaded_[file];
    if (!indexes.empty())
      return indexes;
    const size_t first = entries.size();
    on_failure(
        [&] {
          for (const dlf_plugin &table : read_tables(file)) {
            indexes.push_back(entries.size());
            entries.push_back({file, "", table});
          }
        },
        [&] {
          indexes.clear();
          entries.resize(first);
        });
    return indexes;
  }

  void skip(const fs::path &path, const std::string &reason) {
    if (std::ranges::none_of(entries,
                             [&](const Plugin &entry) { return !entry.skipped.empty() && entry.path == path; }))
      entries.push_back({path, reason});
  }

  std::map<fs::path, std::vector<size_t>> loaded_; // the indexes of each file's entries
  std::vector<size_t> explicit_;                   // the entries that dlf_plugin_load gave, the latest last
};

// The caller holds `mutex`.
Catalog &catalog() {
  static Immortal<Catalog> catalog;
  return catalog.value;
}

} // namespace

const Plugin &find(std::string_view name) {
  const std::scoped_lock lock(mutex);
  if (const Plugin *plugin = catalog().find(name))
    return *plugin;
  const std::optional<DLDeviceType> type = find_device_type(name);
  if (!type)
    invalid("{} names no device type and no plugin; use one such as cpu, cuda, cuda_host or cuda_managed{}",
            quote(name), catalog().skipped_text());
  fail(
      Code::unavailable,
      "no plugin for {} was found in DLFERRY_PLUGIN_PATH or beside the library; docs/plugins.md says how to install or "
      "write one{}",
      device_type_name(*type), catalog().skipped_text());
}

size_t load(const char *path) {
  const std::scoped_lock lock(mutex);
  return catalog().load(path);
}

size_t load_all() {
  const std::scoped_lock lock(mutex);
  catalog().load_all();
  return catalog().entries.size();
}

const Plugin &at(size_t index) {
  const std::scoped_lock lock(mutex);
  if (index >= catalog().entries.size())
    invalid("index is {}, but only {} plugins are known; dlf_plugin_count finds them all", index,
            catalog().entries.size());
  return catalog().entries[index];
}

} // namespace dlf::plugin
