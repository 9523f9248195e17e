// A pickle names the class dlferry.Tensor, and holds (1, dtype, shape, device, data). The first item is the version of
// this format, the type and the device are names, and the data are the elements as bytes: dense, row-major,
// little-endian, and packed from the lowest bit where they are smaller than a byte. Every later release reads it.
#include "pickling.hpp"

#include "context.hpp"

#include <span>

namespace dlf::python {
namespace {

constexpr int format_version = 1;
static_assert(std::endian::native == std::endian::little);

TensorPtr on_host(const void *data, DLDataType dtype, std::span<int64_t> shape) {
  return alias({const_cast<void *>(data), {kDLCPU, 0}, static_cast<int32_t>(shape.size()), dtype, shape.data()}, 0);
}

nb::object package() { return nb::module_::import_("dlferry._native"); }

nb::tuple reduce(nb::handle_t<Tensor> self) {
  const auto &tensor = nb::cast<const Tensor &>(self);
  const DLTensor &view = tensor.memory->view();
  const size_t size = byte_count(view, 0);
  nb::object data = checked(PyBytes_FromStringAndSize(nullptr, static_cast<Py_ssize_t>(size)));
  if (size > 0) {
    char *bytes = PyBytes_AsString(data.ptr());
    bytes[size - 1] = 0; // packed elements may leave some of its bits alone
    package().attr("copy")(Tensor(share(on_host(bytes, view.dtype, std::span(view.shape, view.ndim)))), self);
  }
  return nb::make_tuple(
      nb::module_::import_("copyreg").attr("__newobj__"), nb::make_tuple(self.type()),
      nb::make_tuple(format_version, name_of(view.dtype), shape_of(tensor), name_of(view.device), data));
}

void restore(Tensor *self, const nb::tuple &state) {
  if (!state.empty() && !nb::object(state[0]).equal(nb::int_(format_version)))
    fail(DLF_ERROR_UNSUPPORTED, nb::str("the pickled tensor has format {!r:.20}, and this dlferry reads {}; upgrade it")
                                    .format(state[0], format_version));
  if (state.size() != 5 || !nb::isinstance<nb::bytes>(state[4]))
    invalid("the pickled tensor is damaged: it must hold a version, a type, a shape, a device and bytes");
  const auto data = nb::borrow<nb::bytes>(state[4]);
  std::vector<int64_t> shape = integers_of(state[2], "the pickled shape");
  const TensorPtr stored = on_host(data.data(), dtype_of(state[1]), shape);
  if (const size_t size = byte_count(stored->dl_tensor, 0); size != data.size())
    invalid("the pickled tensor is damaged: it has {} bytes, but its shape and type need {}", data.size(), size);
  const ContextRef context = context_of(state[3]);
  std::construct_at(self, clone_to(stored.get(), context.get(), {.struct_size = sizeof(dlf_options)}));
}

nb::object duplicate(nb::handle_t<Tensor> self) {
  return package().attr("to")(self, self.attr("device"), nb::arg("copy") = true);
}

} // namespace

void bind_pickling(nb::class_<Tensor> &tensor) {
  tensor.def("__reduce__", reduce)
      .def("__setstate__", restore)
      .def("__copy__", duplicate)
      .def("__deepcopy__", [](nb::handle_t<Tensor> self, nb::handle) { return duplicate(self); });
}

} // namespace dlf::python
