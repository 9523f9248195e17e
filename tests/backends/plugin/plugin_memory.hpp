// A plugin's device as a kind of memory, and the mock as a plugin.
#pragma once
#include "backends/plugin/mock.hpp"
#include "support/added_memory.hpp"

#include <dlferry/plugin.h>

#include <filesystem>

namespace suite {

dlf_plugin_info plugin_at(size_t index);
// The file's first table.
const dlf_plugin &load_plugin(const std::filesystem::path &file);

// Its buffers are allocated, filled and read through the plugin's required slots, as an application would use the
// runtime. The library has one context on the same device: an adopted one, if the plugin can do that.
class PluginMemory : public AddedMemory {
public:
  explicit PluginMemory(const dlf_plugin &table, int32_t index = 0);
  PluginMemory(const dlf_plugin &table, void *native);

  std::string name() const override { return table.name + (':' + std::to_string(info_.index)); }
  DLDevice label() const override { return {static_cast<DLDeviceType>(table.device_type), info_.index}; }
  dlf_context *context() const override { return context_.get(); }
  bool has_handles() const override { return !(table.flags & DLF_PLUGIN_POINTERS); }
  std::shared_ptr<uint8_t> allocate(size_t size) const override;
  void read(void *data, Bytes &bytes) const override;
  void write(void *data, const Bytes &bytes) const override;

  dlf_plugin_device *device() const { return device_.get(); }
  void release_context() { context_.reset(); }

  const dlf_plugin &table;

private:
  void take(dlf_plugin_device *device);

  dlf_plugin_device_info info_{.struct_size = sizeof info_};
  std::unique_ptr<dlf_plugin_device, void (*)(dlf_plugin_device *)> device_{nullptr, table.close};
  Context context_;
};

// It is removed, with all that it holds.
class TemporaryFolder {
public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder &) = delete;
  ~TemporaryFolder() { remove_all(path); }

  // Copies the mock here, under a name that mock.hpp explains.
  std::filesystem::path add_mock(std::string_view words) const;

  std::filesystem::path path;
};

// NULL unless that copy of the mock has been loaded.
mock::State *state_of(const std::filesystem::path &file);

// A copy of the mock of its own, which is loaded. In the end it must not have been misused, and hold nothing.
class Mock {
public:
  explicit Mock(std::string_view words);
  Mock(const Mock &) = delete;
  ~Mock();

  const dlf_plugin &table() const { return *table_; }
  mock::State *operator->() const { return state_; }
  // Makes the slot call that comes after this many more fail.
  void fail_after(int64_t calls, int32_t code = DLF_ERROR_DEVICE) const;

private:
  mock::State *state_;
  const dlf_plugin *table_;
};

} // namespace suite
