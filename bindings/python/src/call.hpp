// Calling the library from Python: the GIL, errors and arguments.
#pragma once
#include <dlferry/dlferry.h>
#include <nanobind/nanobind.h>

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace dlf::python {

namespace nb = nanobind;

using WithoutGil = nb::gil_scoped_release;

// An argument's name, such as "dst" or "dsts[3]". The text is made only for a message.
struct Name {
  const char *argument;
  ptrdiff_t item = -1;

  std::string text() const { return item < 0 ? argument : argument + ('[' + std::to_string(item) + ']'); }
  nb::str str() const { return nb::str(text().c_str()); }
};

// Raises the exception that stands for one of DLF_ERROR_*.
[[noreturn]] void fail(int32_t code, const nb::str &message, int32_t native_code = 0);
// Words of the library's messages, and what Python calls that.
struct Respelling {
  const char *in_c, *in_python;
};
// Releases the error, if there is one, and raises it. A call's `own` respellings come before those of every call.
void check(dlf_error *error, std::span<const Respelling> own = {});

template <class... Args> [[noreturn]] void invalid(const char *format, const Args &...arguments) {
  fail(DLF_ERROR_INVALID_ARGUMENT, nb::str(format).format(arguments...));
}
// Raises TypeError: "`name` must be `expected`, not <the type of `value`>".
[[noreturn]] void wrong_type(const char *name, const char *expected, nb::handle value);

// For library calls that can wait.
template <class Call> dlf_error *without_gil(const Call &call) {
  WithoutGil released;
  return call();
}

// Takes the result of a C API call that returns a new reference, or NULL with an exception set.
nb::object checked(PyObject *result);
// A string that is never freed, for a name that every call looks up.
PyObject *intern(const char *text);
// Drops a reference on any thread, with or without the GIL. After the interpreter has gone it does nothing.
void release_reference(void *object) noexcept;
// A reference that is dropped in that way.
inline std::shared_ptr<void> keep(nb::handle object) { return {object.inc_ref().ptr(), release_reference}; }
// The UTF-8 of a str, which lives as long as that does.
std::string_view characters_of(nb::handle text);
// A str as a C string, which therefore must hold no NUL.
std::string text_of(nb::handle text, const char *name);
// Anything with __index__, from `lowest` to `highest`.
int64_t integer_of(nb::handle value, const char *name, int64_t lowest = INT64_MIN, int64_t highest = INT64_MAX);
// `values`, if they can be iterated and are no set, which has an order of its own.
nb::handle in_order(nb::handle values, const char *name, const char *expected);
std::vector<int64_t> integers_of(nb::handle values, const char *name, int64_t lowest = INT64_MIN,
                                 int64_t highest = INT64_MAX);
// The position of a str among `choices`.
uint32_t choice_of(nb::handle value, const char *name, std::span<const char *const> choices);

} // namespace dlf::python
