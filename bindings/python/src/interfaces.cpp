#include "interfaces.hpp"

#include <array>
#include <span>
#include <utility>

namespace dlf::python {
namespace {

// NumPy's PyArrayInterface, which is the same in versions 1 and 2.
struct ArrayStruct {
  int two, ndim;
  char kind;
  int item_size, flags;
  int64_t *shape, *strides;
  void *data;
};
constexpr int writeable_flag = 0x400;

struct Layout {
  void *data;
  DLDevice device;
  DLDataType dtype;
  std::span<int64_t> shape, byte_strides; // no strides: dense and row-major
  bool read_only;
};

// An element below a byte has a byte to itself in all of these interfaces.
TensorPtr wrap(const Layout &layout, nb::object owner, Name name) {
  const int64_t element_bytes = (layout.dtype.bits + 7) / 8;
  std::array<int64_t, 64> strides;
  if (layout.shape.size() > strides.size())
    invalid("{} has {} axes; it may have 0 to {}", name.str(), layout.shape.size(), strides.size());
  for (size_t axis = 0; axis < layout.byte_strides.size(); ++axis) {
    const int64_t stride = layout.byte_strides[axis];
    if (stride % element_bytes != 0 && layout.shape[axis] > 1)
      fail(DLF_ERROR_UNSUPPORTED,
           nb::str("{} has a stride of {} bytes, which is no whole number of elements; copy it first")
               .format(name.str(), stride));
    strides.at(axis) = stride / element_bytes;
  }
  const DLTensor view{.data = layout.data,
                      .device = layout.device,
                      .ndim = static_cast<int32_t>(layout.shape.size()),
                      .dtype = layout.dtype,
                      .shape = layout.shape.data(),
                      .strides = layout.byte_strides.empty() ? nullptr : strides.data()};
  const uint64_t flags = (layout.read_only ? DLPACK_FLAG_BITMASK_READ_ONLY : 0) |
                         (layout.dtype.bits < 8 ? DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED : 0);
  dlf_tensor *tensor = nullptr;
  check(dlf_tensor_wrap(&view, flags, release_reference, owner.ptr(), &tensor));
  owner.release();
  return TensorPtr(tensor);
}

// The address stays valid for as long as the memoryview lives.
uintptr_t address_of(nb::handle data) {
  if (!PyMemoryView_Check(data.ptr()))
    return integer_of(data, "the address in an array interface", 0);
  Py_buffer buffer;
  if (PyObject_GetBuffer(data.ptr(), &buffer, PyBUF_FULL_RO) != 0)
    throw nb::python_error();
  const auto address = reinterpret_cast<uintptr_t>(buffer.buf);
  PyBuffer_Release(&buffer);
  return address;
}

nb::object dtype_attribute(nb::handle array) {
  static PyObject *const dtype = intern("dtype");
  return nb::getattr(array, dtype);
}

// NumPy marks the types that other packages add with isbuiltin 2. The last answer is remembered, with a strong
// reference that the GIL guards.
bool is_added_type(nb::handle dtype) {
  static PyObject *const isbuiltin = intern("isbuiltin");
  static nb::handle last;
  static bool was_added = false;
  if (dtype.is(last))
    return was_added;
  const bool is_added = was_added = nb::cast<int>(nb::getattr(dtype, isbuiltin)) == 2;
  std::exchange(last, dtype.inc_ref()).dec_ref();
  return is_added;
}

} // namespace

bool needs_array_struct(nb::handle array, bool exports_read_only) {
  return is_added_type(dtype_attribute(array)) ||
         (!exports_read_only && array.attr("flags").attr("writeable").is(Py_False));
}

TensorPtr from_array_struct(nb::handle array, Name name) {
  static PyObject *const array_struct = intern("__array_struct__");
  const DLDataType dtype = dtype_of(dtype_attribute(array));
  nb::object capsule = nb::getattr(array, array_struct);
  const auto *described = static_cast<const ArrayStruct *>(PyCapsule_GetPointer(capsule.ptr(), nullptr));
  if (!described)
    throw nb::python_error();
  const auto ndim = static_cast<size_t>(described->ndim);
  return wrap({.data = described->data,
               .device = {kDLCPU, 0},
               .dtype = dtype,
               .shape = {described->shape, ndim},
               .byte_strides = {described->strides, ndim},
               .read_only = (described->flags & writeable_flag) == 0},
              nb::borrow(array), name);
}

Borrowed from_interfaces(nb::handle object, Name name) {
  nb::object described = nb::module_::import_("dlferry._interfaces").attr("describe")(object, name.str());
  if (described.is_none())
    wrong_type(name.text().c_str(),
               "a buffer, or an object with __dlpack__, __array_interface__ or __cuda_array_interface__", object);
  nb::object device = described.attr("device"), strides = described.attr("strides"), stream = described.attr("stream");
  std::vector<int64_t> shape = integers_of(described.attr("shape"), "shape");
  std::vector<int64_t> byte_strides = strides.is_none() ? std::vector<int64_t>() : integers_of(strides, "strides");
  const uintptr_t address = address_of(described.attr("data")) + integer_of(described.attr("offset"), "offset");
  return {wrap({.data = std::bit_cast<void *>(address),
                .device = {static_cast<DLDeviceType>(nb::cast<int32_t>(device[0])), nb::cast<int32_t>(device[1])},
                .dtype = dtype_of(described.attr("dtype")),
                .shape = shape,
                .byte_strides = byte_strides,
                .read_only = nb::cast<bool>(described.attr("read_only"))},
               described.attr("owner"), name),
          stream.is_none() ? std::nullopt : std::optional(stream_of(stream, "the stream in an array interface"))};
}

} // namespace dlf::python
