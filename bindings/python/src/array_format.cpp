#include "array_format.hpp"

#include "names.hpp"

namespace dlf::python {
namespace {

using namespace nb::literals;

nb::list all_formats() {
  nb::list formats;
  for (size_t i = 0; dlf_cuda_format_at(i) != 0; ++i)
    formats.append(ArrayFormat(dlf_cuda_format_at(i)));
  return formats;
}

nb::object folded(nb::handle name) {
  return name.attr("strip")().attr("upper")().attr("removeprefix")("CU_AD_FORMAT_");
}

template <auto field> auto read(const ArrayFormat &self) { return self.info.*field; }

} // namespace

ArrayFormat::ArrayFormat(uint32_t number) : number(number) { check(dlf_cuda_format_get_info(number, &info)); }

ArrayFormat ArrayFormat::of(nb::handle format) {
  if (nb::isinstance<ArrayFormat>(format))
    return nb::cast<ArrayFormat>(format);
  if (PyIndex_Check(format.ptr()))
    return ArrayFormat(integer_of(format, "format", 0, UINT32_MAX));
  if (!nb::isinstance<nb::str>(format))
    wrong_type("format", "an ArrayFormat, its name or its number", format);
  nb::object wanted = folded(format);
  for (nb::handle known : all_formats())
    if (wanted.equal(folded(known.attr("name"))))
      return nb::cast<ArrayFormat>(known);
  invalid("{!r:.80} names no array format; ArrayFormat.all() lists them", format);
}

ArrayFormat ArrayFormat::storing(DLDataType dtype, uint32_t channels, bool normalized) {
  uint32_t number = 0;
  check(dlf_cuda_format_for(&dtype, channels, normalized, &number));
  return ArrayFormat(number);
}

void bind_array_format(nb::module_ &module) {
  using Info = dlf_cuda_format_info;
  nb::class_<ArrayFormat>(module, "ArrayFormat", nb::is_final(), "A CUarray_format. It needs no GPU.")
      .def(
          "__init__", [](ArrayFormat *self, nb::handle format) { std::construct_at(self, ArrayFormat::of(format)); },
          "format"_a, "From a number, or a name such as 'UNORM_INT8X4' in any case.")
      .def_static("all", all_formats)
      .def_static(
          "storing",
          [](nb::handle dtype, nb::handle channels, bool normalized) {
            return ArrayFormat::storing(dtype_of(dtype), integer_of(channels, "channels", 0, UINT32_MAX), normalized);
          },
          "dtype"_a, "channels"_a = 0, nb::kw_only(), "normalized"_a = false,
          "The plain format that stores a type, or its UNORM or SNORM one. 0 channels means the type's lanes.")
      .def_ro("number", &ArrayFormat::number)
      .def_prop_ro("name", read<&Info::name>)
      .def_prop_ro(
          "dtype", [](const ArrayFormat &self) { return name_of(self.info.dtype); }, "The type of one stored value.")
      .def_prop_ro("values", read<&Info::values>,
                   "Stored values in a texel or block; 0 where the array's channels, or its planes, decide.")
      .def_prop_ro("channels", read<&Info::channels>, "0 where the array chooses 1, 2 or 4.")
      .def_prop_ro("block_edge", read<&Info::block_edge>, "In texels: 4 for BC1 to BC7, and else 1.")
      .def_prop_ro("planes", read<&Info::planes>)
      .def_prop_ro("flags", read<&Info::cu_flags>, "The CUDA_ARRAY3D_* flags that it needs.")
      .def_prop_ro(
          "normalized", [](const ArrayFormat &self) { return self.info.normalized != 0; },
          "Whether it stores UNORM or SNORM codes, so that float tensors are scaled.")
      .def(
          "__eq__", [](const ArrayFormat &self, const ArrayFormat &other) { return self.number == other.number; },
          nb::is_operator())
      .def("__hash__", [](const ArrayFormat &self) { return self.number; })
      .def("__repr__",
           [](const ArrayFormat &self) { return nb::str("dlferry.ArrayFormat({!r})").format(self.info.name); });
}

} // namespace dlf::python
