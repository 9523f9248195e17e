#include "core/error.hpp"

namespace dlf {

std::string format_text(std::string_view format, std::format_args arguments) { return std::vformat(format, arguments); }

void throw_error(Code code, std::string_view format, std::format_args arguments) {
  throw Error(code, format_text(format, arguments));
}

std::string quote(std::string_view user_text) {
  constexpr size_t longest = 200;
  std::string quoted = "\"";
  for (const char c : user_text.substr(0, longest)) {
    if (c < ' ' || c > '~' || c == '"' || c == '\\')
      quoted += text("\\x{:02x}", static_cast<unsigned char>(c));
    else
      quoted += c;
  }
  return quoted + (user_text.size() > longest ? "\"..." : "\"");
}

} // namespace dlf
