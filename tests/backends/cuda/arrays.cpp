#include "arrays.hpp"

namespace suite {
namespace {

dlf_cuda_format_info info_of(const Desc &desc) {
  dlf_cuda_format_info info{.struct_size = sizeof info};
  must(dlf_cuda_format_get_info(desc.format, &info));
  return info;
}

void copy_cells(const Array &array, uint8_t *host, bool into_array) {
  dlf_cuda_array_desc desc{.struct_size = sizeof desc};
  void *native = nullptr;
  must(dlf_cuda_array_get_desc(array.get(), &desc, &native));
  const Layout layout = layout_of(array);
  const Shape &shape = layout.shape;
  CUDA_MEMCPY3D copy{.srcMemoryType = into_array ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_ARRAY,
                     .dstMemoryType = into_array ? CU_MEMORYTYPE_ARRAY : CU_MEMORYTYPE_HOST};
  copy.srcArray = copy.dstArray = static_cast<CUarray>(native);
  copy.srcHost = copy.dstHost = host;
  copy.srcPitch = copy.dstPitch = copy.WidthInBytes = shape[shape.size() - 2] * shape.back() * layout.dtype.bits / 8;
  copy.srcHeight = copy.dstHeight = copy.Height = desc.height ? shape[shape.size() - 3] : 1;
  copy.Depth = desc.depth ? shape[0] : 1;
  const Current current(primary_context());
  must(cu().cuMemcpy3DAsync(&copy, nullptr));
  must(cu().cuStreamSynchronize(nullptr));
}

// A tensor on the host that holds noise, as the array does from now on, and covers the transfer's box.
Operand twin_of(const ArrayTransfer &transfer) {
  const Desc desc = desc_of(transfer.array);
  const uint64_t edge = info_of(desc).block_edge;
  Layout box = layout_of(transfer.array);
  const Operand whole(Memory::pageable, box);
  set_bytes(transfer.array, whole.bytes());
  const auto [x, y, z] = transfer.origin;
  const size_t rank = box.shape.size();
  box.origin =
      (x / edge * box.strides[rank - 2] + (desc.height ? y / edge * box.strides[rank - 3] : 0) + z * box.strides[0]) *
      box.dtype.bits / 8;
  box.shape = transfer.extents;
  box.strides.resize(box.shape.size());
  return whole.view(box);
}

dlf_options options_of(const ArrayTransfer &transfer) {
  dlf_options options = transfer.options;
  options.axis_count = static_cast<int32_t>(transfer.axes.size());
  options.axes = transfer.axes.data();
  return options;
}

} // namespace

std::ostream &operator<<(std::ostream &stream, const Desc &desc) {
  const recorded::Format *format = recorded::find_format(desc.format);
  return stream << (format ? format->name : "unknown") << ' ' << desc.width << 'x' << desc.height << 'x' << desc.depth
                << ", channels " << desc.channels << ", flags " << desc.flags << ", levels " << desc.levels;
}

Outcome try_create(dlf_context *context, const Desc &desc, Array &array) {
  const dlf_cuda_array_desc wanted{sizeof wanted, desc.format,   desc.width, desc.height,
                                   desc.depth,    desc.channels, desc.flags, desc.levels};
  return outcome(dlf_cuda_array_create(context, &wanted, Into(array)));
}

Array create(dlf_context *context, const Desc &desc) {
  Array array;
  if (const Outcome result = try_create(context, desc, array); result != success)
    throw std::runtime_error(result.message);
  return array;
}

Array part_of(const Array &array, uint32_t level, uint32_t plane) {
  Array part;
  must(dlf_cuda_array_part(array.get(), level, plane, Into(part)));
  return part;
}

Desc desc_of(const Array &array) {
  dlf_cuda_array_desc desc{.struct_size = sizeof desc};
  must(dlf_cuda_array_get_desc(array.get(), &desc, nullptr));
  return {desc.format, desc.width, desc.height, desc.depth, desc.channels, desc.cu_flags, desc.levels};
}

Outcome write(const Array &dst, const Operand &src, const Origin &origin, const dlf_options &options) {
  return outcome(dlf_cuda_array_write(dst.get(), origin.data(), src.get(), &options, nullptr));
}

Outcome read(const Operand &dst, const Array &src, const Origin &origin, const dlf_options &options) {
  return outcome(dlf_cuda_array_read(dst.get(), src.get(), origin.data(), &options, nullptr));
}

Layout layout_of(const Array &array) {
  const Desc desc = desc_of(array);
  const dlf_cuda_format_info info = info_of(desc);
  const auto cells = [&](uint64_t texels) { return (texels + info.block_edge - 1) / info.block_edge; };
  Shape shape;
  for (const uint64_t extent : {desc.depth, cells(desc.height), cells(desc.width)})
    if (extent)
      shape.push_back(static_cast<int64_t>(extent));
  shape.push_back(info.values ? info.values : desc.channels);
  return dense(info.dtype, shape).with_guards(0, 0);
}

Bytes bytes_of(const Array &array) {
  Bytes bytes(layout_of(array).size);
  copy_cells(array, bytes.data(), false);
  return bytes;
}

void set_bytes(const Array &array, const Bytes &bytes) { copy_cells(array, const_cast<uint8_t *>(bytes.data()), true); }

Values values_of(const Array &array) {
  const Operand cells(Memory::pageable, layout_of(array));
  cells.set_bytes(bytes_of(array));
  return cells.values();
}

std::string ArrayTransfer::write_and_compare(const Operand &src) const {
  const Operand twin = twin_of(*this);
  const Expected expected({twin, src, axes, options.flags});
  if (const Outcome result = write(array, src, origin, options_of(*this)); result != success)
    return result.message;
  twin.set_bytes(bytes_of(array));
  return expected.mismatch();
}

std::string ArrayTransfer::read_and_compare(const Operand &dst) const {
  const Operand twin = twin_of(*this);
  const Expected expected({dst, twin, axes, options.flags});
  if (const Outcome result = read(dst, array, origin, options_of(*this)); result != success)
    return result.message;
  twin.set_bytes(bytes_of(array));
  return expected.mismatch();
}

} // namespace suite
