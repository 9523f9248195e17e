#include "api/boundary.hpp"

#include <algorithm>
#include <span>

namespace dlf {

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
