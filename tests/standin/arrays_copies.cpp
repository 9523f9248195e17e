// Copies between an array and linear memory.
#include "arrays.hpp"

#include <cstring>

using namespace standin;

namespace {

// The source or the destination of a CUDA_MEMCPY3D.
struct End {
  size_t x_bytes, y, z, level;
  CUmemorytype type;
  const void *host;
  CUdeviceptr device;
  CUarray array;
  size_t pitch, height;
};

void check_box(const Array &array, const End &end, const CUDA_MEMCPY3D &copy, const Context &context) {
  const auto fits = [](size_t first, size_t count, size_t size) { return first <= size && count <= size - first; };
  require(array.cell_bytes() != 0 && end.x_bytes % array.cell_bytes() == 0 && end.level == 0);
  require(fits(end.x_bytes, copy.WidthInBytes, array.row_bytes()) && fits(end.y, copy.Height, array.rows()) &&
          fits(end.z, copy.Depth, array.slices()));
  if (copy.WidthInBytes % array.cell_bytes() != 0)
    misuse(CUDA_ERROR_INVALID_VALUE, "a row ends inside a texel");
  if (array.context->ordinal != context.ordinal)
    misuse(CUDA_ERROR_INVALID_VALUE, "an array is copied on another GPU's stream");
}

// The linear end, checked when the copy is queued and again when it runs.
struct Rows {
  Rows(const End &end, const CUDA_MEMCPY3D &copy, const Context &context) : pitch(end.pitch), height(end.height) {
    require(pitch >= end.x_bytes + copy.WidthInBytes && pitch <= INT32_MAX && end.level == 0);
    require(copy.Depth == 1 || height >= end.y + copy.Height);
    const bool says_host = end.type == CU_MEMORYTYPE_HOST;
    address = (says_host ? reinterpret_cast<uint64_t>(end.host) : end.device) + offset_of(end.y, end.z) + end.x_bytes;
    const uint64_t span = offset_of(copy.Height - 1, copy.Depth - 1) + copy.WidthInBytes;
    allocation = allocation_at(address);
    if (!allocation) {
      require(says_host && address != 0 && !is_device_address(address) && !overlaps_allocation(address, span));
      return;
    }
    require(one_copy_covers(*allocation, address, span));
    if (allocation->kind == Allocation::Kind::device && (says_host || allocation->ordinal != context.ordinal))
      misuse(CUDA_ERROR_INVALID_VALUE, "an array's copy takes device memory for the host's, or for its own GPU's");
  }

  uint64_t offset_of(size_t row, size_t slice) const { return (slice * height + row) * pitch; }

  std::byte *bytes(size_t row, size_t slice) const {
    if (!allocation)
      return reinterpret_cast<std::byte *>(address) + offset_of(row, slice);
    if (allocation->freed)
      throw Fault(CUDA_ERROR_ILLEGAL_ADDRESS, "queued work touches memory that was freed or unregistered");
    return allocation->region.bytes + (address - allocation->region.address) + offset_of(row, slice);
  }

  size_t pitch, height;
  uint64_t address;
  std::shared_ptr<Allocation> allocation; // NULL for pageable memory
};

void copy_box(const CUDA_MEMCPY3D &copy, Stream &stream) {
  const End src{copy.srcXInBytes, copy.srcY,      copy.srcZ,     copy.srcLOD,   copy.srcMemoryType,
                copy.srcHost,     copy.srcDevice, copy.srcArray, copy.srcPitch, copy.srcHeight};
  const End dst{copy.dstXInBytes, copy.dstY,      copy.dstZ,     copy.dstLOD,   copy.dstMemoryType,
                copy.dstHost,     copy.dstDevice, copy.dstArray, copy.dstPitch, copy.dstHeight};
  const bool writes = dst.type == CU_MEMORYTYPE_ARRAY;
  if (writes == (src.type == CU_MEMORYTYPE_ARRAY))
    misuse(CUDA_ERROR_NOT_SUPPORTED, "only copies between an array and linear memory are modelled");
  if (copy.WidthInBytes == 0 || copy.Height == 0 || copy.Depth == 0)
    return;
  const End box = writes ? dst : src;
  const Array array = find_array(box.array);
  check_box(array, box, copy, *stream.context);
  const Rows rows(writes ? src : dst, copy, *stream.context);

  const auto run = [=] {
    for (size_t slice = 0; slice < copy.Depth; slice++) {
      for (size_t row = 0; row < copy.Height; row++) {
        std::byte *cells = array.memory->region.bytes + array.offset_of(box.x_bytes, box.y + row, box.z + slice);
        std::byte *linear = rows.bytes(row, slice);
        std::memcpy(writes ? cells : linear, writes ? linear : cells, copy.WidthInBytes);
      }
    }
    return true;
  };
  enqueue(stream, {stream.context, run});
  if (!rows.allocation)
    synchronize(stream);
}

} // namespace

CUresult cuMemcpy3DAsync(const CUDA_MEMCPY3D *copy, CUstream stream) {
  return enter(__func__, [&] { copy_box(out(copy), *find_stream(stream)); });
}
