// Owners and exceptions over the C API.
#pragma once
#include <dlferry/cuda.h>

#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

namespace dlf::tool {

struct Release {
  void operator()(dlf_context *context) const { dlf_context_release(context); }
  void operator()(dlf_tensor *tensor) const { dlf_tensor_release(tensor); }
  void operator()(dlf_cuda_array *array) const { dlf_cuda_array_release(array); }
  void operator()(dlf_error *error) const { dlf_error_release(error); }
};
using Context = std::unique_ptr<dlf_context, Release>;
using Tensor = std::unique_ptr<dlf_tensor, Release>;

// This machine lacks what was asked for, which is no fault.
struct Missing : std::runtime_error {
  using std::runtime_error::runtime_error;
};

inline void check(dlf_error *error) {
  if (!error)
    return;
  std::unique_ptr<dlf_error, Release> owner(error);
  if (dlf_error_code(error) == DLF_ERROR_UNAVAILABLE)
    throw Missing(dlf_error_message(error));
  throw std::runtime_error(dlf_error_message(error));
}

inline Context open_context(const std::string &name) {
  dlf_context *context = nullptr;
  check(dlf_context_open(name.c_str(), &context));
  return Context(context);
}

inline std::vector<Context> partition(int32_t ordinal, int32_t mechanism, const std::vector<uint32_t> &sm_counts) {
  std::vector<dlf_context *> made(sm_counts.size());
  check(dlf_cuda_partition(ordinal, mechanism, sm_counts.size(), sm_counts.data(), made.data()));
  return {made.begin(), made.end()};
}

inline dlf_context_info info_of(dlf_context *context) {
  dlf_context_info info{.struct_size = sizeof(info), .device = {kDLCPU, 0}};
  check(dlf_context_get_info(context, &info));
  return info;
}

inline uint32_t sm_count_of(dlf_context *context) {
  uint32_t count = 0;
  check(dlf_cuda_context_get_sms(context, &count, nullptr));
  return count;
}

inline DLDataType dtype_named(const std::string &name) {
  DLDataType dtype{};
  check(dlf_dtype_parse(name.c_str(), &dtype));
  return dtype;
}

inline Tensor allocate(dlf_context *context, DLDataType dtype, std::span<const int64_t> shape) {
  dlf_tensor *tensor = nullptr;
  check(dlf_tensor_alloc(context, &dtype, static_cast<int32_t>(shape.size()), shape.data(), &tensor));
  return Tensor(tensor);
}

inline std::string library_version() {
  uint32_t version = dlf_version();
  return std::to_string(version >> 16) + '.' + std::to_string(version >> 8 & 255) + '.' + std::to_string(version & 255);
}

} // namespace dlf::tool
