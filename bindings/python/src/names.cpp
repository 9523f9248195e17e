#include "names.hpp"

#include <array>

namespace dlf::python {
namespace {

using namespace nb::literals;

nb::object name_of_type(nb::handle dtype) {
  if (nb::hasattr(dtype, "isnative")) { // numpy.dtype
    if (!nb::bool_(dtype.attr("isnative")))
      fail(DLF_ERROR_UNSUPPORTED, nb::str("dtype {} is not in this machine's byte order").format(dtype));
    return dtype.attr("name");
  }
  if (nb::hasattr(dtype, "is_floating_point") && !nb::hasattr(dtype, "shape")) // torch.dtype
    return nb::str(dtype).attr("removeprefix")("torch.").attr("replace")("_x", "x");
  // NumPy, ml_dtypes and JAX name their scalar classes after the type, but for aliases such as longlong. Only NumPy
  // can resolve those, and whoever holds one has loaded it.
  if (dtype.is_type()) {
    for (auto [builtin, name] : {std::pair{&PyBool_Type, "bool"}, std::pair{&PyLong_Type, "int64"},
                                 std::pair{&PyFloat_Type, "float64"}, std::pair{&PyComplex_Type, "complex128"}})
      if (dtype.is(nb::handle(builtin)))
        return nb::str(name);
    if (nb::hasattr(dtype, "dtype"))
      return nb::module_::import_("numpy").attr("dtype")(dtype).attr("name");
  }
  wrong_type("dtype", "a name, or a type of NumPy, ml_dtypes, PyTorch or JAX", dtype);
}

nb::object name_of_device(nb::handle device) {
  if (nb::isinstance<nb::str>(device))
    return nb::borrow(device);
  if (nb::isinstance<nb::tuple>(device) && nb::len(device) == 2) {
    auto type = static_cast<int32_t>(integer_of(device[0], "the device's type", 0, INT32_MAX));
    const char *name = dlf_device_type_name(type);
    if (!name)
      fail(DLF_ERROR_UNSUPPORTED, nb::str("DLPack device type {} is unknown").format(type));
    return nb::str("{}:{}").format(name, integer_of(device[1], "the device's index"));
  }
  if (nb::hasattr(device, "type") && nb::hasattr(device, "index")) // torch.device
    return nb::str(device);
  if (nb::hasattr(device, "local_hardware_id")) { // jax.Device, of which a host may have several
    nb::object platform = device.attr("platform");
    return platform.equal(nb::str("cpu")) ? platform
                                          : nb::str("{}:{}").format(platform, device.attr("local_hardware_id"));
  }
  if (nb::hasattr(device, "id") && nb::hasattr(device, "synchronize")) // cupy.cuda.Device
    return nb::str("cuda:{}").format(device.attr("id"));
  wrong_type("device", "a name, a Context, or a device of PyTorch, CuPy or JAX", device);
}

nb::object number_of_stream(nb::handle stream, const char *name) {
  if (PyIndex_Check(stream.ptr()))
    return nb::borrow(stream);
  if (nb::hasattr(stream, "__cuda_stream__")) {
    // The protocol's first drafts made this a property.
    nb::object answer = stream.attr("__cuda_stream__");
    if (PyCallable_Check(answer.ptr()) != 0)
      answer = answer();
    if (!nb::object(answer[0]).equal(nb::int_(0)))
      fail(DLF_ERROR_UNSUPPORTED, nb::str("{}.__cuda_stream__ has version {}, not 0").format(name, answer[0]));
    return answer[1];
  }
  for (const char *attribute : {"cuda_stream", "ptr"}) // PyTorch, CuPy
    if (nb::hasattr(stream, attribute))
      return stream.attr(attribute);
  wrong_type(name, "an integer, a PyTorch or CuPy stream, or an object with __cuda_stream__", stream);
}

} // namespace

DLDataType dtype_of(nb::handle dtype) {
  DLDataType parsed{};
  if (nb::isinstance<nb::str>(dtype)) {
    check(dlf_dtype_parse(text_of(dtype, "dtype").c_str(), &parsed));
    return parsed;
  }
  // NumPy takes microseconds to name a type. There are few types, and the table is never freed.
  static PyObject *known = nb::dict().release().ptr();
  if (nb::handle bits = PyDict_GetItem(known, dtype.ptr()); bits.is_valid())
    return std::bit_cast<DLDataType>(nb::cast<uint32_t>(bits));
  parsed = dtype_of(name_of_type(dtype));
  nb::handle{known}[dtype] = std::bit_cast<uint32_t>(parsed);
  return parsed;
}

nb::str name_of(DLDataType dtype) {
  std::array<char, 32> name{};
  check(dlf_dtype_name(&dtype, name.data(), name.size()));
  return nb::str(name.data());
}

std::string device_name_of(nb::handle device) { return text_of(name_of_device(device), "device"); }

nb::str name_of(DLDevice device) {
  nb::str type(dlf_device_type_name(device.device_type));
  return device.device_type == kDLCPU ? type : nb::str("{}:{}").format(type, device.device_id);
}

Stream stream_of(nb::handle stream, const char *name) {
  return {stream.is_none() ? 0 : integer_of(number_of_stream(stream, name), name, -1)};
}

bool is_capturing(Stream stream) {
  return stream.is_side_stream() &&
         nb::module_::import_("dlferry._driver").attr("is_capturing")(stream.number).is(Py_True);
}

void bind_names(nb::module_ &module) {
  module.def(
      "dtype_from_cudnn",
      [](int32_t cudnn_type) {
        DLDataType dtype{};
        check(dlf_dtype_from_cudnn(cudnn_type, &dtype));
        return name_of(dtype);
      },
      "cudnn_type"_a, "The name of the type that a cudnnDataType_t stands for.");
  module.def(
      "dtype_to_cudnn",
      [](nb::handle dtype) {
        DLDataType parsed = dtype_of(dtype);
        int32_t cudnn_type = 0;
        check(dlf_dtype_to_cudnn(&parsed, &cudnn_type));
        return cudnn_type;
      },
      "dtype"_a, "The cudnnDataType_t of a type.");
}

} // namespace dlf::python
