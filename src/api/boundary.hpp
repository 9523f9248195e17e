// What every exported function does on the way in and out.
#pragma once
#include "core/owned_error.hpp"

#include <cstring>

namespace dlf {

template <class Body> dlf_error *guarded(const Body &body) noexcept {
  try {
    body();
    return nullptr;
  } catch (...) {
    return current_error();
  }
}

// A result pointer that is needed. It reads NULL if the call fails.
template <class T> T *&cleared(T **result, std::string_view name) { return required(result, name) = nullptr; }

// The `struct_size` that a struct starts with, once checked against the size of its first version.
size_t checked_struct_size(const void *caller, size_t first_size, std::string_view name);
// Throws unless the bytes from `known` to `size` are zero.
void require_zero_tail(const void *caller, size_t known, size_t size, std::string_view name);

// A caller's struct of any version, as one of ours: fields that it lacks are zero.
template <class T> T read_struct(const T *caller, size_t first_size, std::string_view name) {
  const size_t size = checked_struct_size(caller, first_size, name);
  require_zero_tail(caller, sizeof(T), size, name);
  if (size >= sizeof(T)) [[likely]]
    return *caller;
  T ours{};
  std::memcpy(&ours, caller, size);
  return ours;
}

// Fills a caller's struct of any version: fields that we lack are zero.
template <class T> void write_struct(T *caller, T ours, size_t first_size, std::string_view name) {
  const size_t size = checked_struct_size(caller, first_size, name);
  ours.struct_size = static_cast<uint32_t>(size);
  std::memset(static_cast<void *>(caller), 0, size);
  std::memcpy(caller, &ours, std::min(size, sizeof ours));
}

} // namespace dlf
