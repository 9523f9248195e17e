#include "api/boundary.hpp"

#include <algorithm>
#include <memory>
#include <span>

struct dlf_error {
  dlf::Code code;
  int32_t native;
  const char *message;
  std::unique_ptr<std::string> storage;
};

namespace dlf {
namespace {

// For when not even an error can be allocated. It is never freed.
constinit union Fallback {
  ~Fallback() {} // NOLINT(modernize-use-equals-default): it must outlive static destructors
  dlf_error error;
} no_memory{{Code::out_of_memory, 0, "out of host memory", nullptr}};

dlf_error *make_error(Code code, int32_t native, const char *message) {
  auto storage = std::make_unique<std::string>(message);
  const char *kept = storage->c_str();
  return std::make_unique<dlf_error>(code, native, kept, std::move(storage)).release();
}

} // namespace

dlf_error *current_error() noexcept {
  try {
    try {
      throw;
    } catch (const Error &error) {
      return make_error(error.code, error.native, error.what());
    } catch (const std::bad_alloc &) {
      return &no_memory.error;
    } catch (const std::length_error &) {
      return &no_memory.error;
    } catch (const std::exception &error) {
      return make_error(Code::internal, 0, error.what());
    } catch (...) {
      return make_error(Code::internal, 0, "a deleter threw an exception");
    }
  } catch (const std::bad_alloc &) {
    return &no_memory.error;
  }
}

size_t checked_struct_size(const void *caller, size_t first_size, std::string_view name) {
  constexpr size_t largest = 4096;
  const uint32_t size = required(static_cast<const uint32_t *>(caller), name);
  if (size < first_size || size > largest)
    invalid("{}.struct_size is {}; set it to the struct's sizeof, which is from {} to {}", name, size, first_size,
            largest);
  return size;
}

void require_zero_tail(const void *caller, size_t known, size_t size, std::string_view name) {
  const auto tail = std::span(static_cast<const char *>(caller), size).subspan(std::min(known, size));
  if (std::ranges::any_of(tail, [](char byte) { return byte != 0; }))
    fail(Code::unsupported, "{} sets a field beyond the {} bytes that this version knows; use a newer dlferry", name,
         known);
}

} // namespace dlf

int32_t dlf_error_code(const dlf_error *error) { return error ? static_cast<int32_t>(error->code) : 0; }

int32_t dlf_error_native_code(const dlf_error *error) { return error ? error->native : 0; }

const char *dlf_error_message(const dlf_error *error) { return error ? error->message : ""; }

void dlf_error_release(dlf_error *error) {
  if (error != &dlf::no_memory.error)
    std::default_delete<dlf_error>()(error);
}
