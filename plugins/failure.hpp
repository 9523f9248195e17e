// Errors inside a plugin are exceptions; table.hpp turns them into dlf_error.
#pragma once
#include <dlferry/plugin.h>

#include <stdexcept>
#include <string>

namespace dlf::plugins {

struct Failure : std::runtime_error {
  // `code` is one of DLF_ERROR_*.
  Failure(int32_t code, const std::string &message, int32_t native = 0)
      : std::runtime_error(message), code(code), native(native) {}

  int32_t code, native;
};

inline void require_within(uint64_t offset, uint64_t bytes, uint64_t size) {
  if (offset > size || bytes > size - offset)
    throw Failure(DLF_ERROR_INVALID_ARGUMENT, "the tensor ends at byte " + std::to_string(offset + bytes) +
                                                  " of a buffer of " + std::to_string(size) +
                                                  "; check its shape, strides and byte_offset");
}

inline void require_allocatable(uint64_t bytes, uint64_t most) {
  if (bytes > most)
    throw Failure(DLF_ERROR_OUT_OF_MEMORY, "cannot allocate " + std::to_string(bytes) +
                                               " bytes, since a buffer of this device holds at most " +
                                               std::to_string(most));
}

} // namespace dlf::plugins
