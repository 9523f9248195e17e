// Errors inside the library are exceptions; src/api turns them into dlf_error at the boundary.
#pragma once
#include <dlferry/dlferry.h>

#include <format>
#include <stdexcept>
#include <string>
#include <string_view>

namespace dlf {

enum class Code : uint8_t {
  invalid_argument = DLF_ERROR_INVALID_ARGUMENT,
  unsupported = DLF_ERROR_UNSUPPORTED,
  unavailable = DLF_ERROR_UNAVAILABLE,
  out_of_memory = DLF_ERROR_OUT_OF_MEMORY,
  device = DLF_ERROR_DEVICE,
  device_lost = DLF_ERROR_DEVICE_LOST,
  internal = DLF_ERROR_INTERNAL,
};

class Error : public std::runtime_error {
public:
  Error(Code code, const std::string &message, int32_t native = 0)
      : std::runtime_error(message), code(code), native(native) {}

  Code code;
  int32_t native;
};

// Out of line, so that a check costs its caller only a branch.
[[noreturn, gnu::cold]] void throw_error(Code code, std::string_view format, std::format_args arguments);
std::string format_text(std::string_view format, std::format_args arguments);

template <class... Args> [[noreturn]] void fail(Code code, std::format_string<Args...> format, Args &&...arguments) {
  throw_error(code, format.get(), std::make_format_args(arguments...));
}

template <class... Args> [[noreturn]] void invalid(std::format_string<Args...> format, Args &&...arguments) {
  throw_error(Code::invalid_argument, format.get(), std::make_format_args(arguments...));
}

// std::format, with its machinery compiled once for the whole library.
template <class... Args> std::string text(std::format_string<Args...> format, Args &&...arguments) {
  return format_text(format.get(), std::make_format_args(arguments...));
}

// A user's text as it may stand in a message: in quotes, cut short, and with all but printable ASCII escaped.
std::string quote(std::string_view user_text);

template <class T> T &required(T *pointer, std::string_view name) {
  if (!pointer)
    invalid("{} is NULL", name);
  return *pointer;
}

} // namespace dlf
