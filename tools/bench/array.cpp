#include "array.hpp"

namespace dlf::tool {
namespace {

// As cuda.h numbers them.
constexpr uint32_t unorm_int8x4 = 0xc2, surface_flag = 2;
constexpr int host_memory = 1, device_memory = 2, array_memory = 3;

// CUDA_MEMCPY3D.
struct Copy {
  struct End {
    size_t x_bytes, y, z, level;
    int memory;
    void *host, *device, *array, *reserved;
    size_t pitch, height;
  } from, to;
  size_t row_bytes, height, depth;
};
static_assert(sizeof(Copy) == 200);

} // namespace

Array::Array(dlf_context *context, const Shape &shape) {
  dlf_cuda_array_desc desc{.struct_size = sizeof(desc),
                           .format = unorm_int8x4,
                           .width = static_cast<uint64_t>(shape[1]),
                           .height = static_cast<uint64_t>(shape[0]),
                           .cu_flags = surface_flag};
  dlf_cuda_array *array = nullptr;
  check(dlf_cuda_array_create(context, &desc, &array));
  array_.reset(array);
}

void Array::copy(const Driver &driver, const dlf_tensor &tensor, bool into_array) const {
  dlf_cuda_array_desc desc{.struct_size = sizeof(desc)};
  Copy::End array{.memory = array_memory};
  check(dlf_cuda_array_get_desc(get(), &desc, &array.array));
  const DLTensor &view = tensor.dl_tensor;
  Copy::End rows{.memory = view.device.device_type == kDLCUDA ? device_memory : host_memory,
                 .host = view.data,
                 .device = view.data,
                 .pitch = desc.width * desc.channels,
                 .height = desc.height};
  Copy copy{into_array ? rows : array, into_array ? array : rows, rows.pitch, desc.height, 1};
  driver.call("cuMemcpy3DAsync", 3020, &copy, driver.stream());
  driver.wait();
}

} // namespace dlf::tool
