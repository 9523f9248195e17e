// Errors as they cross the C boundary, to the application or from a plugin.
#pragma once
#include "core/error.hpp"

namespace dlf {

// Never NULL: where not even an error can be allocated, it is one that says so.
dlf_error *make_error(Code code, int32_t native, const char *message) noexcept;

// The exception that is being handled.
dlf_error *current_error() noexcept;

} // namespace dlf
