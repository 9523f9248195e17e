#include "backends/plugin/plugin_memory.hpp"

#include <catch2/catch_test_macros.hpp>
#include <dlfcn.h>

namespace suite {
namespace {

constexpr size_t largest_move = 64 << 20;

} // namespace

dlf_plugin_info plugin_at(size_t index) {
  dlf_plugin_info info{.struct_size = sizeof info};
  must(dlf_plugin_get_info(index, &info));
  return info;
}

const dlf_plugin &load_plugin(const std::filesystem::path &file) {
  size_t index = 0;
  must(dlf_plugin_load(file.c_str(), &index));
  return *plugin_at(index).table;
}

PluginMemory::PluginMemory(const dlf_plugin &table, int32_t index) : table(table) {
  int32_t count = 0;
  must(table.count_devices(&count));
  if (index >= count)
    throw std::runtime_error(std::string(table.name) + " has too few devices");
  dlf_plugin_device *device = nullptr;
  info_.index = index;
  must(table.open(index, &device, &info_));
  take(device);
}

PluginMemory::PluginMemory(const dlf_plugin &table, void *native) : table(table) {
  dlf_plugin_device *device = nullptr;
  must(table.adopt(native, &device, &info_));
  take(device);
}

void PluginMemory::take(dlf_plugin_device *device) {
  device_.reset(device);
  must(table.adopt ? dlf_context_adopt(table.name, info_.native, Into(context_))
                   : dlf_context_open(PluginMemory::name().c_str(), Into(context_)));
}

std::shared_ptr<uint8_t> PluginMemory::allocate(size_t size) const {
  void *data = nullptr;
  must(table.allocate(device(), std::max<size_t>(size, 1), &data));
  return {static_cast<uint8_t *>(data), [this](uint8_t *freed) { table.free(device(), freed); }};
}

void PluginMemory::read(void *data, Bytes &bytes) const {
  for (size_t at = 0; at < bytes.size(); at += largest_move)
    must(table.read(device(), data, at, std::min(largest_move, bytes.size() - at), &bytes[at]));
}

void PluginMemory::write(void *data, const Bytes &bytes) const {
  for (size_t at = 0; at < bytes.size(); at += largest_move)
    must(table.write(device(), data, at, std::min(largest_move, bytes.size() - at), &bytes[at]));
}

TemporaryFolder::TemporaryFolder() {
  std::string name = std::filesystem::temp_directory_path() / "dlferry XXXXXX";
  if (!mkdtemp(name.data()))
    throw std::system_error(errno, std::generic_category(), name);
  path = std::filesystem::canonical(name);
}

std::filesystem::path TemporaryFolder::add_mock(std::string_view words) const {
  std::filesystem::path file = path / (std::string(words) + ".so");
  copy_file(MOCK_PLUGIN, file);
  return file;
}

mock::State *state_of(const std::filesystem::path &file) {
  void *library = dlopen(file.c_str(), RTLD_NOW | RTLD_NOLOAD);
  return library ? reinterpret_cast<mock::State *(*)()>(dlsym(library, "mock_state"))() : nullptr;
}

Mock::Mock(std::string_view words) {
  const TemporaryFolder folder;
  const std::filesystem::path file = folder.add_mock(words);
  table_ = &load_plugin(file);
  state_ = state_of(file);
}

Mock::~Mock() {
  CHECK(state_->misuses == 0);
  CHECK(state_->devices == 0);
  CHECK(state_->buffers == 0);
  CHECK(state_->events == 0);
  CHECK(state_->mappings == 0);
}

void Mock::fail_after(int64_t calls, int32_t code) const {
  state_->failure_code = code;
  state_->failing_call = state_->calls + calls + 1;
}

} // namespace suite
