// A program that has a device of its own, and uses it through the runtime's API. Each plugin's test defines one, and
// application_test.cpp tests what must hold for all of them.
#pragma once
#include "support/handles.hpp"

#include <catch2/catch_test_macros.hpp>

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
Context adopt_context(void *native);
Tensor host_view(Bytes &bytes, std::vector<int64_t> shape = {});
// Differs for each seed, and does not repeat at any power of two.
Bytes pattern(size_t size, uint32_t seed);
dlf_options on_stream(void *stream);
bool has_finished(const Event &event);

} // namespace suite
