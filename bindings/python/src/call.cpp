#include "call.hpp"

#include <array>
#include <memory>

namespace dlf::python {
namespace {

const char *exception_name(int32_t code) {
  switch (code) {
  case DLF_ERROR_INVALID_ARGUMENT:
    return "InvalidArgumentError";
  case DLF_ERROR_UNSUPPORTED:
    return "UnsupportedError";
  case DLF_ERROR_UNAVAILABLE:
    return "UnavailableError";
  case DLF_ERROR_OUT_OF_MEMORY:
    return "OutOfMemoryError";
  case DLF_ERROR_DEVICE:
    return "DeviceError";
  case DLF_ERROR_DEVICE_LOST:
    return "DeviceLostError";
  case DLF_ERROR_TIMEOUT:
    return "TimedOutError";
  case DLF_ERROR_DISCONNECTED:
    return "DisconnectedError";
  default:
    return "Error";
  }
}

// True would pass for 1, which hides a mask given as an index, or a flag given as a stream. So would an element of a
// boolean tensor.
bool is_boolean(nb::handle value) {
  if (PyLong_Check(value.ptr()))
    return PyBool_Check(value.ptr());
  // The types of NumPy's numbers have a kind, which is much quicker to ask for than their name.
  nb::object dtype = nb::getattr(value, "dtype", nb::none()), kind = nb::getattr(dtype, "kind", nb::none());
  return kind.is_none() ? nb::str(dtype).attr("endswith")("bool").is(Py_True) : kind.equal(nb::str("b"));
}

// The library's names for what are keywords here. One that starts another comes after it.
constexpr auto respellings = std::to_array<Respelling>({
    {"options.color.matrix", "color"},
    {"options.color.", ""},
    {"options.color", "color"},
    {"options.dtype", "dtype"},
    {"options.axes", "axes"},
    {"options.axis", "axis"},
    {"options.scale", "scale"},
    {"options.bias", "bias"},
    {"options.block", "block"},
    {"options.tensor_scale", "tensor_scale"},
    {"options.dst_index", "dst_index"},
    {"options.src_index", "src_index"},
    {"options.run_on", "run_on"},
    {"options.stream", "stream"},
    {"options.source_stream", "source_stream"},
    {"rounding the scales up", "scale_rounding='up'"},
});

} // namespace

void fail(int32_t code, const nb::str &message, int32_t native_code) {
  nb::object exception = nb::module_::import_("dlferry._errors").attr(exception_name(code))(message);
  exception.attr("native_code") = native_code;
  PyErr_SetObject(exception.type().ptr(), exception.ptr());
  throw nb::python_error();
}

void check(dlf_error *error, std::span<const Respelling> own) {
  if (!error)
    return;
  std::unique_ptr<dlf_error, decltype(&dlf_error_release)> owner(error, dlf_error_release);
  nb::str message(dlf_error_message(error));
  for (const std::span<const Respelling> table : {own, {respellings}})
    for (const auto &[in_c, in_python] : table)
      message = nb::str(message.attr("replace")(in_c, in_python));
  fail(dlf_error_code(error), message, dlf_error_native_code(error));
}

void wrong_type(const char *name, const char *expected, nb::handle value) {
  nb::raise_type_error("%s must be %s, not %s", name, expected, nb::inst_name(value).c_str());
}

nb::object checked(PyObject *result) {
  if (!result)
    throw nb::python_error();
  return nb::steal(result);
}

PyObject *intern(const char *text) { return checked(PyUnicode_InternFromString(text)).release().ptr(); }

void release_reference(void *object) noexcept {
  if (Py_IsInitialized() == 0)
    return;
  nb::gil_scoped_acquire gil;
  nb::handle(static_cast<PyObject *>(object)).dec_ref();
}

std::string_view characters_of(nb::handle text) {
  Py_ssize_t size = 0;
  const char *bytes = PyUnicode_AsUTF8AndSize(text.ptr(), &size);
  if (!bytes)
    throw nb::python_error();
  return {bytes, static_cast<size_t>(size)};
}

std::string text_of(nb::handle text, const char *name) {
  const std::string_view characters = characters_of(text);
  if (characters.find('\0') != std::string_view::npos)
    invalid("{} holds a NUL character: {!r:.80}", name, text);
  return std::string(characters);
}

int64_t integer_of(nb::handle value, const char *name, int64_t lowest, int64_t highest) {
  if (is_boolean(value))
    nb::raise_type_error("%s must be an integer, not bool", name);
  if (!PyIndex_Check(value.ptr()))
    wrong_type(name, "an integer", value);
  int overflow = 0;
  int64_t integer = PyLong_AsLongLongAndOverflow(checked(PyNumber_Index(value.ptr())).ptr(), &overflow);
  if (overflow != 0 || integer < lowest || integer > highest)
    invalid("{} is {}; it must be from {} to {}", name, value, lowest, highest);
  return integer;
}

nb::handle in_order(nb::handle values, const char *name, const char *expected) {
  if (!nb::isinstance<nb::iterable>(values) || PyAnySet_Check(values.ptr()))
    wrong_type(name, expected, values);
  return values;
}

std::vector<int64_t> integers_of(nb::handle values, const char *name, int64_t lowest, int64_t highest) {
  std::string item_name = std::string("an item of ") + name;
  std::vector<int64_t> integers;
  for (nb::handle value : in_order(values, name, "a sequence of integers"))
    integers.push_back(integer_of(value, item_name.c_str(), lowest, highest));
  return integers;
}

uint32_t choice_of(nb::handle value, const char *name, std::span<const char *const> choices) {
  nb::list known;
  for (const char *choice : choices) {
    if (nb::isinstance<nb::str>(value) && value.equal(nb::str(choice)))
      return known.size();
    known.append(choice);
  }
  invalid("{} is {!r:.80}; it must be one of {}", name, value, known);
}

} // namespace dlf::python
