// Errors inside the library are exceptions; api.cpp turns them into dlf_error at the boundary.
#pragma once
#include <dlferry/dlferry.h>

#include <stdexcept>
#include <string>
#include <string_view>

namespace dlf::ucx {

class Error : public std::runtime_error {
public:
  Error(int32_t code, const std::string &message, int32_t native = 0)
      : std::runtime_error(message), code(code), native(native) {}

  int32_t code, native;
};

// An error after which the connection can still be used.
struct Recoverable : Error {
  using Error::Error;
};

template <class... Parts> std::string text(const Parts &...parts) {
  std::string joined;
  const auto add = [&]<class Part>(const Part &part) {
    if constexpr (std::is_integral_v<Part>)
      joined += std::to_string(part);
    else
      joined += part;
  };
  (add(parts), ...);
  return joined;
}

template <class... Parts> [[noreturn]] void invalid(const Parts &...parts) {
  throw Error(DLF_ERROR_INVALID_ARGUMENT, text(parts...));
}

template <class T> T &required(T *pointer, std::string_view name) {
  if (!pointer)
    invalid(name, " is NULL");
  return *pointer;
}

// Adds the text of `number`, an errno. A lack of memory is DLF_ERROR_OUT_OF_MEMORY, whatever `code` says.
[[noreturn]] void fail_with_errno(int32_t code, int number, std::string_view what);
// The peer has broken the protocol.
[[noreturn]] void fail_protocol(std::string_view what_it_sent);
// Throws and releases an error of dlferry's, if there is one.
void must(dlf_error *error, std::string_view prefix = "");
// The exception that is being handled, for a caller in C.
dlf_error *current_error() noexcept;
template <class Body> dlf_error *guarded(const Body &body) noexcept {
  try {
    body();
    return nullptr;
  } catch (...) {
    return current_error();
  }
}
// Makes untrusted text safe for a message: truncates it, and replaces all but printable ASCII with '?'.
std::string printable(std::string_view foreign);

} // namespace dlf::ucx
