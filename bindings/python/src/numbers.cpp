#include "numbers.hpp"

#include <array>
#include <complex>

namespace dlf::python {
namespace {

template <class T> MemoryRef host_tensor(std::vector<T> values, std::vector<int64_t> shape, DLDataTypeCode code) {
  auto kept = std::make_shared<std::vector<T>>(std::move(values));
  MemoryRef memory = share(alias({.data = kept->data(),
                                  .device = {kDLCPU, 0},
                                  .ndim = static_cast<int32_t>(shape.size()),
                                  .dtype = {static_cast<uint8_t>(code), 8 * sizeof(T), 1},
                                  .shape = shape.data()},
                                 0));
  memory->kept.push_back(std::move(kept));
  return memory;
}

bool is_nested(nb::handle numbers) { return nb::isinstance<nb::list>(numbers) || nb::isinstance<nb::tuple>(numbers); }

bool has_host_interface(nb::handle object) {
  return PyObject_CheckBuffer(object.ptr()) != 0 || nb::hasattr(object, "__array_interface__");
}

bool has_device_interface(nb::handle object) {
  return nb::hasattr(object, "__dlpack__") || nb::hasattr(object, "__cuda_array_interface__");
}

} // namespace

bool is_number(nb::handle object) {
  // The first test spares nearly every tensor the others.
  return PySequence_Check(object.ptr()) == 0 && PyNumber_Check(object.ptr()) != 0 && !has_device_interface(object);
}

bool is_factor_tensor(nb::handle object) {
  if (nb::isinstance<nb::float_>(object) || nb::isinstance<nb::int_>(object) || is_nested(object))
    return false;
  // NumPy's numbers are buffers too.
  return has_device_interface(object) || (PyNumber_Check(object.ptr()) == 0 && has_host_interface(object));
}

bool is_index_tensor(nb::handle object) {
  // A buffer that can be iterated may then hold integers of any size.
  return !is_nested(object) &&
         (has_device_interface(object) || (!nb::isinstance<nb::iterable>(object) && has_host_interface(object)));
}

MemoryRef floats_of(nb::handle numbers, const char *name) {
  constexpr size_t max_axes = 64; // also stops at a list that holds itself
  std::vector<int64_t> shape;
  std::vector<nb::object> level{nb::borrow(numbers)};
  while (!level.empty() && is_nested(level.front()) && shape.size() < max_axes) {
    size_t extent = nb::len(level.front());
    std::vector<nb::object> next;
    for (const nb::object &row : level) {
      if (!is_nested(row) || nb::len(row) != extent)
        invalid("{} is ragged: its rows on axis {} differ in length", name, shape.size());
      for (nb::handle item : row)
        next.push_back(nb::borrow(item));
    }
    shape.push_back(static_cast<int64_t>(extent));
    level = std::move(next);
  }
  std::vector<float> values;
  for (const nb::object &number : level) {
    if (PyNumber_Check(number.ptr()) == 0)
      wrong_type(name, "a tensor, a number, or evenly nested lists of numbers", number);
    values.push_back(static_cast<float>(PyFloat_AsDouble(checked(PyNumber_Float(number.ptr())).ptr())));
  }
  return host_tensor(std::move(values), std::move(shape), kDLFloat);
}

MemoryRef indexes_of(nb::handle integers, const char *name) {
  std::vector<int64_t> values = integers_of(integers, name);
  std::vector<int64_t> shape{static_cast<int64_t>(values.size())};
  return host_tensor(std::move(values), std::move(shape), kDLInt);
}

MemoryRef scalar_of(nb::handle number) {
  const auto tensor_of = [](auto value, DLDataTypeCode code) {
    return host_tensor(std::vector<decltype(value)>(1, value), {}, code);
  };
  const nb::object plain = nb::hasattr(number, "item") ? number.attr("item")() : nb::borrow(number);
  if (PyComplex_Check(plain.ptr()))
    return tensor_of(std::complex(PyComplex_RealAsDouble(plain.ptr()), PyComplex_ImagAsDouble(plain.ptr())),
                     kDLComplex);
  if (!PyLong_Check(plain.ptr()))
    return tensor_of(PyFloat_AsDouble(checked(PyNumber_Float(plain.ptr())).ptr()), kDLFloat);
  if (int64_t value = 0; nb::try_cast(plain, value))
    return tensor_of(value, kDLInt);
  if (uint64_t value = 0; nb::try_cast(plain, value))
    return tensor_of(value, kDLUInt);
  invalid("the source is an integer of more than 64 bits; give it as a float");
}

MemoryRef scalar_of(nb::handle number, DLDataType dtype, uint32_t flags) {
  auto bytes = std::make_shared<std::array<std::byte, 32>>(); // a lane has fewer than 256 bits
  MemoryRef scalar =
      share(alias({.data = bytes->data(), .device = {kDLCPU, 0}, .dtype = {dtype.code, dtype.bits, 1}}, 0));
  scalar->kept.push_back(std::move(bytes));
  const dlf_options options{.struct_size = sizeof(options), .flags = flags & (DLF_SATURATE | DLF_ROUND)};
  check(dlf_copy(scalar->tensor, scalar_of(number)->tensor, &options, nullptr));
  return scalar;
}

MemoryRef repeated(const MemoryRef &scalar, std::vector<int64_t> shape) {
  std::vector<int64_t> strides(shape.size());
  DLTensor view = scalar->view();
  view.ndim = static_cast<int32_t>(shape.size());
  view.shape = shape.data();
  view.strides = strides.data();
  return share(alias(view, 0), scalar);
}

} // namespace dlf::python
