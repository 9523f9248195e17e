// dlferry.ArrayFormat.
#pragma once
#include "call.hpp"

#include <dlferry/cuda.h>

namespace dlf::python {

struct ArrayFormat {
  explicit ArrayFormat(uint32_t number);
  // From an ArrayFormat, a CUarray_format's number or its name.
  static ArrayFormat of(nb::handle format);
  static ArrayFormat storing(DLDataType dtype, uint32_t channels, bool normalized);

  uint32_t number;
  dlf_cuda_format_info info{.struct_size = sizeof(info)};
};

void bind_array_format(nb::module_ &module);

} // namespace dlf::python
