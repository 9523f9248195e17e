#include "driver.hpp"

#include <dlfcn.h>

#include <stdexcept>
#include <string>

namespace dlf::tool {
namespace {

// CUmemcpyAttributes, with CU_MEMCPY_SRC_ACCESS_ORDER_STREAM and no hints.
struct BatchAttributes {
  int source_access_order = 1;
  int source_type = 0, source_id = 0, destination_type = 0, destination_id = 0;
  unsigned flags = 0;
};

template <class Function> void assign(Function &function, void *address) {
  function = reinterpret_cast<Function>(address);
}

} // namespace

Driver::Driver(void *context, void *stream) : stream_(stream) {
  // The library has opened it already, or there would be no context.
  assign(get_address_, dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuGetProcAddress_v2"));
  if (!get_address_)
    throw std::runtime_error("libcuda.so.1 has no cuGetProcAddress_v2");
  assign(copy_, require("cuMemcpyAsync", 4000));
  assign(wait_, require("cuStreamSynchronize", 2000));
  int version = 0;
  call("cuDriverGetVersion", 2020, &version);
  if (version >= 13000)
    assign(batch_, find("cuMemcpyBatchAsync", 13000));
  else if (version >= 12080)
    assign(batch_12_8_, find("cuMemcpyBatchAsync", 12080));
  call("cuCtxPushCurrent", 4000, context);
}

Driver::~Driver() {
  void *popped = nullptr;
  reinterpret_cast<int (*)(void **)>(find("cuCtxPopCurrent", 4000))(&popped);
}

void Driver::copy(void *to, const void *from, size_t bytes) const {
  check(copy_(to, from, bytes, stream_), "cuMemcpyAsync");
}

void Driver::copy_batch(std::span<void *> to, std::span<void *> from, std::span<size_t> bytes) const {
  BatchAttributes attributes;
  size_t first = 0, failed = 0;
  check(batch_ ? batch_(to.data(), from.data(), bytes.data(), to.size(), &attributes, &first, 1, stream_)
               : batch_12_8_(to.data(), from.data(), bytes.data(), to.size(), &attributes, &first, 1, &failed, stream_),
        "cuMemcpyBatchAsync");
}

void Driver::wait(void *stream) const { check(wait_(stream), "cuStreamSynchronize"); }

void *Driver::find(const char *name, int version) const {
  constexpr unsigned long long legacy_stream = 1;
  void *address = nullptr;
  return get_address_(name, &address, version, legacy_stream, nullptr) == 0 ? address : nullptr;
}

void *Driver::require(const char *name, int version) const {
  void *address = find(name, version);
  if (!address)
    throw std::runtime_error(std::string("the driver has no ") + name);
  return address;
}

void Driver::check(int result, const char *name) {
  if (result != 0)
    throw std::runtime_error(std::string(name) + " failed with CUresult " + std::to_string(result));
}

} // namespace dlf::tool
