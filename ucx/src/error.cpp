#include "error.hpp"

#include <algorithm>
#include <memory>
#include <system_error>

namespace dlf::ucx {

void fail_with_errno(int32_t code, int number, std::string_view what) {
  throw Error(number == ENOMEM || number == ENOBUFS ? DLF_ERROR_OUT_OF_MEMORY : code,
              text(what, ": ", std::generic_category().message(number)), number);
}

void fail_protocol(std::string_view what_it_sent) {
  throw Error(DLF_ERROR_DISCONNECTED, text("the peer sent ", what_it_sent), EPROTO);
}

void must(dlf_error *error, std::string_view prefix) {
  if (!error)
    return;
  const std::unique_ptr<dlf_error, decltype(&dlf_error_release)> owned(error, dlf_error_release);
  throw Error(dlf_error_code(error), text(prefix, dlf_error_message(error)), dlf_error_native_code(error));
}

dlf_error *current_error() noexcept {
  try {
    throw;
  } catch (const Error &error) {
    return dlf_error_create(error.code, error.native, error.what());
  } catch (const std::bad_alloc &) {
    return dlf_error_create(DLF_ERROR_OUT_OF_MEMORY, 0, "out of host memory");
  } catch (const std::exception &error) {
    return dlf_error_create(DLF_ERROR_INTERNAL, 0, error.what());
  }
}

std::string printable(std::string_view foreign) {
  constexpr size_t longest = 400;
  std::string shown(foreign.substr(0, longest));
  std::ranges::replace_if(shown, [](char c) { return c < ' ' || c > '~'; }, '?');
  return shown;
}

} // namespace dlf::ucx
