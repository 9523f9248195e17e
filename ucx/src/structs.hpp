#pragma once
#include "error.hpp"

#include <algorithm>
#include <cstring>

namespace dlf::ucx {

// Reads a struct from a caller that was built against any version. Fields that it lacks are zero.
template <class T> T read_struct(const T *caller, size_t first_size, std::string_view name) {
  constexpr size_t largest = 4096;
  T ours{};
  if (caller) {
    const size_t size = caller->struct_size, known = std::min(size, sizeof ours);
    if (size < first_size || size > largest)
      invalid(name, ".struct_size is ", size, "; set it to the struct's sizeof, which is from ", first_size, " to ",
              largest);
    const auto *bytes = reinterpret_cast<const char *>(caller);
    if (std::any_of(bytes + known, bytes + size, [](char byte) { return byte != 0; }))
      throw Error(DLF_ERROR_UNSUPPORTED, text(name, " sets a field beyond the ", known,
                                              " bytes that this version knows; use a newer dlferry"));
    std::memcpy(&ours, caller, known);
  }
  ours.struct_size = sizeof ours;
  return ours;
}

} // namespace dlf::ucx
