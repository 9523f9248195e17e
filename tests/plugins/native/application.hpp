// A program that has a device of its own, and uses it through the runtime's API. Each plugin's test defines one, and
// application_test.cpp tests what must hold for all of them.
#pragma once
#include "support/handles.hpp"

#include <catch2/catch_test_macros.hpp>
#include <dlfcn.h>
#include <dlferry/plugin.h>

#include <atomic>
#include <vector>

namespace suite {

using Bytes = std::vector<uint8_t>;

class Application {
public:
  virtual ~Application() = default;

  // A buffer that lives as long as the application. Its size is a multiple of 256.
  virtual void *make_buffer(const Bytes &contents) = 0;
  virtual Bytes contents_of(void *data, size_t bytes) = 0;
  // The application's device, as dlferry knows it.
  virtual dlf_context *context() = 0;

  // A tensor of bytes in one of its buffers. No strides mean a dense one.
  Tensor view(void *data, uint64_t offset, std::vector<int64_t> shape, std::vector<int64_t> strides = {});
};

extern const char *const device_name;
std::unique_ptr<Application> start_application(int32_t index);

// The indexes that dlferry can open; skips the test if there are none.
std::vector<int32_t> device_indexes();
// The library's own copy of the plugin's table.
const dlf_plugin &plugin_table();
Context adopt_context(void *native);
Tensor host_view(Bytes &bytes, std::vector<int64_t> shape = {});
// Differs for each seed, and does not repeat at any power of two.
Bytes pattern(size_t size, uint32_t seed);
dlf_options on_stream(void *stream);
// Skips the test if the plugin was built without its kernels, which ./dev's own build never is.
void require_kernels(dlf_context *context);
std::string route_of(const Tensor &dst, const Tensor &src);
bool has_finished(const Event &event);

// A plugin's test hides the runtime's functions that queue a copy or a kernel, and counts their calls here.
inline std::atomic<int64_t> commands_queued;

// Counts a command, and gives the runtime's function that the test's own one hides.
template <auto &ours> auto *counted(const char *name) {
  static auto *const runtimes = reinterpret_cast<decltype(&ours)>(dlsym(RTLD_NEXT, name));
  commands_queued++;
  return runtimes;
}

struct CommandCounts {
  int64_t write, read;
};
// Writes rows of a buffer with the plugin's `write_rows`, and reads them back with `read_rows`. It checks every byte of
// the buffer, which holds `before`, and counts the commands of each call.
CommandCounts write_and_read_rows(Application &application, void *data, const Bytes &before, uint64_t offset,
                                  uint64_t bytes, uint64_t pitch, uint64_t rows);
// The same for every other word of a new buffer.
CommandCounts write_and_read_alternate_words(Application &application, uint64_t words);

} // namespace suite
