// Making and destroying arrays, by the rules of recorded/arrays.tsv and of cuda.h.
#include "arrays.hpp"
#include "recorded/assumed_arrays.hpp"

#include <bit>

using namespace standin;

namespace {

// Both kinds of handle. Like all the stand-in's state it is never destroyed, since callers may come at exit.
std::map<void *, Array> &arrays() {
  static auto &table = *std::make_unique<std::map<void *, Array>>().release();
  return table;
}

const Array &find(void *handle, bool mipmapped) {
  const Array &array = look_up(arrays(), handle, "array");
  require(array.mipmapped == mipmapped, CUDA_ERROR_INVALID_HANDLE);
  require_usable(*array.context);
  return array;
}

bool has_layers(const CUDA_ARRAY3D_DESCRIPTOR &desc) {
  return desc.Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP);
}

// The largest width, height and depth, of those that array_limit() gives.
std::array<size_t, 3> largest(const CUDA_ARRAY3D_DESCRIPTOR &desc, bool mipmapped) {
  const bool surface = desc.Flags & CUDA_ARRAY3D_SURFACE_LDST;
  if (has_layers(desc))
    return {32768, 32768, 2048};
  if (desc.Depth > 16384 && !surface)
    return {8192, 8192, 32768};
  if (desc.Depth > 0)
    return {16384, 16384, 16384};
  if (mipmapped || (desc.Flags & CUDA_ARRAY3D_TEXTURE_GATHER) || (surface && desc.Height == 0))
    return {32768, 32768, 0};
  return {131072, 65536, 0};
}

const recorded::Format &checked_format(const CUDA_ARRAY3D_DESCRIPTOR &desc, bool mipmapped) {
  const recorded::Format *format = recorded::find_format(desc.Format, machine().settings.driver_version);
  require(format && format->takes_channels(desc.NumChannels) && (desc.Flags & format->flags) == format->flags);
  const bool layered = desc.Flags & CUDA_ARRAY3D_LAYERED, cubemap = desc.Flags & CUDA_ARRAY3D_CUBEMAP;
  const std::pair<bool, const char *> shapes[] = {{desc.Height == 0, "1d"},
                                                  {desc.Depth > 0 && !has_layers(desc), "3d"},
                                                  {layered, "layered"},
                                                  {cubemap, "cubemap"},
                                                  {desc.Flags & CUDA_ARRAY3D_SURFACE_LDST, "surface"},
                                                  {(desc.Width | desc.Height) % 2, "31x17"},
                                                  {mipmapped, "mipmap"}};
  for (const auto &[asked, shape] : shapes)
    require(!asked || format->takes_shape(shape));

  require(desc.Width > 0 && (layered ? desc.Depth > 0 : desc.Height > 0 || desc.Depth == 0));
  require(!cubemap || (desc.Width == desc.Height && (layered ? desc.Depth % 6 == 0 : desc.Depth == 6)));
  require(!(desc.Flags & CUDA_ARRAY3D_TEXTURE_GATHER) || (desc.Height > 0 && desc.Depth == 0));
  const auto [width, height, depth] = largest(desc, mipmapped);
  require(desc.Width <= width && desc.Height <= height && desc.Depth <= depth);
  return *format;
}

std::vector<Array> parts_of(const Array &whole, unsigned levels) {
  std::vector<Array> parts;
  for (unsigned level = 0; level < levels; level++) {
    const auto halved = [&](size_t extent) { return extent ? std::max<size_t>(extent >> level, 1) : 0; };
    CUDA_ARRAY3D_DESCRIPTOR &desc = parts.emplace_back(whole).desc;
    desc.Width = halved(desc.Width);
    desc.Height = halved(desc.Height);
    desc.Depth = has_layers(desc) ? desc.Depth : halved(desc.Depth);
  }
  for (const recorded::Plane &plane : whole.format->planes) {
    Array &part = parts.emplace_back(whole);
    part.format = recorded::find_format(plane.format);
    part.desc.Width /= plane.x_step;
    part.desc.Height /= plane.y_step;
    part.desc.Format = static_cast<CUarray_format>(plane.format);
    part.desc.NumChannels = plane.channels;
  }
  return parts;
}

// With no levels it is a plain array.
void *create(const CUDA_ARRAY3D_DESCRIPTOR &desc, unsigned levels) {
  const std::shared_ptr<Context> context = current_context()->root().shared_from_this();
  refuse_during_capture();
  Array whole{desc, &checked_format(desc, levels > 0), context};
  std::vector<Array> parts = parts_of(whole, levels);

  const auto size_of = [](const Array &array) { return array.pitch() * array.rows() * array.slices(); };
  uint64_t size = parts.empty() ? size_of(whole) : 0;
  for (Array &part : parts)
    part.offset = std::exchange(size, size + size_of(part));
  whole.memory = allocate_for_array(size, *context);
  whole.mipmapped = levels > 0;

  for (Array &part : parts) {
    part.memory = whole.memory;
    part.is_part = true;
    arrays().emplace(whole.parts.emplace_back(machine().new_handle<CUarray>()), part);
  }
  return arrays().emplace(machine().new_handle<void *>(), whole).first->first;
}

void destroy(const Array &array) {
  if (array.is_part)
    misuse(CUDA_ERROR_INVALID_VALUE, "a level or plane is destroyed by itself");
  if (has_objects(*array.memory))
    note_misuse("an array is destroyed before its textures and surfaces");
  const std::shared_ptr<Allocation> memory = array.memory;
  free_for_array(*memory);
  std::erase_if(arrays(), [&](const auto &entry) { return entry.second.memory == memory; });
}

CUarray part_of(const Array &whole, unsigned index) {
  require(index < whole.parts.size());
  return whole.parts[index];
}

} // namespace

namespace standin {

uint64_t Array::offset_of(size_t x_bytes, size_t row, size_t slice) const {
  if (memory->freed)
    throw Fault(CUDA_ERROR_ILLEGAL_ADDRESS, "queued work touches an array that was destroyed");
  return offset + (slice * rows() + row) * pitch() + x_bytes;
}

const Array &find_array(CUarray handle) { return find(handle, false); }
const Array &find_array(CUmipmappedArray handle) { return find(handle, true); }

// Those that were not recorded are assumed.
int array_limit(CUdevice_attribute which) {
#define MOST(name) case CU_DEVICE_ATTRIBUTE_MAXIMUM_##name:
  // clang-format off
  switch (which) {
  MOST(TEXTURE1D_WIDTH) MOST(TEXTURE2D_WIDTH) MOST(SURFACE2D_WIDTH)
    return 131072;
  MOST(TEXTURE2D_HEIGHT) MOST(SURFACE2D_HEIGHT)
    return 65536;
  MOST(TEXTURE1D_MIPMAPPED_WIDTH) MOST(TEXTURE2D_MIPMAPPED_WIDTH) MOST(TEXTURE2D_MIPMAPPED_HEIGHT)
  MOST(TEXTURE2D_GATHER_WIDTH) MOST(TEXTURE2D_GATHER_HEIGHT) MOST(TEXTURE3D_DEPTH_ALTERNATE) MOST(SURFACE1D_WIDTH)
  MOST(TEXTURE1D_LAYERED_WIDTH) MOST(TEXTURE2D_LAYERED_WIDTH) MOST(TEXTURE2D_LAYERED_HEIGHT)
  MOST(SURFACE1D_LAYERED_WIDTH) MOST(SURFACE2D_LAYERED_WIDTH) MOST(SURFACE2D_LAYERED_HEIGHT)
  MOST(TEXTURECUBEMAP_WIDTH) MOST(TEXTURECUBEMAP_LAYERED_WIDTH)
  MOST(SURFACECUBEMAP_WIDTH) MOST(SURFACECUBEMAP_LAYERED_WIDTH)
    return 32768;
  MOST(TEXTURE3D_WIDTH) MOST(TEXTURE3D_HEIGHT) MOST(TEXTURE3D_DEPTH)
  MOST(SURFACE3D_WIDTH) MOST(SURFACE3D_HEIGHT) MOST(SURFACE3D_DEPTH)
    return 16384;
  MOST(TEXTURE3D_WIDTH_ALTERNATE) MOST(TEXTURE3D_HEIGHT_ALTERNATE)
    return 8192;
  MOST(TEXTURE1D_LAYERED_LAYERS) MOST(TEXTURE2D_LAYERED_LAYERS)
  MOST(SURFACE1D_LAYERED_LAYERS) MOST(SURFACE2D_LAYERED_LAYERS)
    return 2048;
  MOST(TEXTURECUBEMAP_LAYERED_LAYERS) MOST(SURFACECUBEMAP_LAYERED_LAYERS)
    return 2046;
  default:
    return 0;
  }
  // clang-format on
#undef MOST
}

void forget_arrays_of(const Context &context) {
  forget_objects_of(context);
  std::erase_if(arrays(), [&](const auto &entry) { return entry.second.context.get() == &context; });
}

} // namespace standin

CUresult cuArray3DCreate(CUarray *result, const CUDA_ARRAY3D_DESCRIPTOR *desc) {
  return enter(__func__, [&] {
    require(result && desc);
    *result = static_cast<CUarray>(create(*desc, 0));
  });
}

CUresult cuMipmappedArrayCreate(CUmipmappedArray *result, const CUDA_ARRAY3D_DESCRIPTOR *desc, unsigned levels) {
  return enter(__func__, [&] {
    require(result && desc);
    const auto most = static_cast<unsigned>(std::bit_width(std::max({desc->Width, desc->Height, desc->Depth})));
    *result = static_cast<CUmipmappedArray>(create(*desc, std::max(std::min(levels, most), 1U)));
  });
}

CUresult cuArray3DGetDescriptor(CUDA_ARRAY3D_DESCRIPTOR *desc, CUarray array) {
  return enter(__func__, [&] {
    current_context();
    out(desc) = find_array(array).desc;
  });
}

CUresult cuArrayGetPlane(CUarray *plane, CUarray array, unsigned index) {
  return enter(__func__, [&] { out(plane) = part_of(find_array(array), index); });
}

CUresult cuMipmappedArrayGetLevel(CUarray *level, CUmipmappedArray array, unsigned index) {
  return enter(__func__, [&] { out(level) = part_of(find_array(array), index); });
}

CUresult cuArrayDestroy(CUarray array) {
  return enter(__func__, [&] { destroy(find_array(array)); }, Call::completes);
}

CUresult cuMipmappedArrayDestroy(CUmipmappedArray array) {
  return enter(__func__, [&] { destroy(find_array(array)); }, Call::completes);
}
