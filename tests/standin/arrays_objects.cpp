// Surfaces and textures. The texture unit decodes BC1 to BC7 with the library's decoder, which the tests hold to what
// an H100 read. For other formats it replays the cells of recorded/texels.tsv.
#include "arrays.hpp"
#include "convert/bc/decode.hpp"

#include <cstring>

using namespace standin;

namespace {

struct Object {
  Array array;
  std::optional<CUDA_TEXTURE_DESC> sampling; // none for a surface
};

std::map<uint64_t, Object> &objects() {
  static auto &table = *std::make_unique<std::map<uint64_t, Object>>().release();
  return table;
}

void count_objects() { machine().census.array_objects = std::ssize(objects()); }

const Array &source_of(const CUDA_RESOURCE_DESC &resource) {
  const bool mipmapped = resource.resType == CU_RESOURCE_TYPE_MIPMAPPED_ARRAY;
  if (!mipmapped && resource.resType != CU_RESOURCE_TYPE_ARRAY)
    misuse(CUDA_ERROR_NOT_SUPPORTED, "only objects on arrays are modelled");
  const Array &array =
      mipmapped ? find_array(resource.res.mipmap.hMipmappedArray) : find_array(resource.res.array.hArray);
  require(array.context.get() == &current_context()->root(), CUDA_ERROR_PEER_ACCESS_NOT_ENABLED);
  return array;
}

uint64_t publish(const Object &object) {
  const uint64_t handle = ++machine().serial;
  objects().emplace(handle, object);
  count_objects();
  return handle;
}

const Object &find_object(uint64_t handle, bool texture) {
  const Object &object = look_up(objects(), handle, "texture or surface");
  if (object.sampling.has_value() != texture || object.array.context.get() != &current_context()->root())
    misuse(CUDA_ERROR_INVALID_VALUE, "a texture or surface is of the other kind, or of another context");
  return object;
}

void destroy(uint64_t handle, bool texture) {
  find_object(handle, texture);
  objects().erase(handle);
  count_objects();
}

// What a kernel's two-dimensional access finds.
const Object &object_in(Context &context, uint64_t handle, bool texture) {
  const auto found = objects().find(handle);
  if (found == objects().end() || found->second.sampling.has_value() != texture ||
      found->second.array.context.get() != &context.root() || !found->second.array.two_dimensional())
    throw Fault(CUDA_ERROR_ILLEGAL_ADDRESS, "a kernel names no two-dimensional texture or surface of its context");
  return found->second;
}

// Channels that the format lacks are 0, and alpha 1.
std::array<float, 4> decode_texel(const Array &array, const std::byte *cell, size_t texel) {
  const auto format = dlf::bc::BlockFormat::of(array.format->number);
  std::array<uint64_t, 2> halves{};
  std::memcpy(halves.data(), cell, format.bytes());
  const dlf::bc::Decoded decoded = dlf::bc::decode({halves[0], halves[1]}, format);
  std::array<float, 4> sampled{0, 0, 0, 1};
  for (int channel = 0; channel < static_cast<int>(array.desc.NumChannels); channel++)
    sampled[channel] = dlf::bc::as_sampled(decoded.texels[texel][channel], format, channel);
  return sampled;
}

} // namespace

namespace standin {

void forget_objects_of(const Context &context) {
  std::erase_if(objects(), [&](const auto &entry) { return entry.second.array.context.get() == &context; });
  count_objects();
}

bool has_objects(const Allocation &memory) {
  return std::ranges::any_of(objects(), [&](const auto &entry) { return entry.second.array.memory.get() == &memory; });
}

uint64_t address_in_surface(Context &context, uint64_t surface, uint32_t x_bytes, uint32_t y) {
  const Array &array = object_in(context, surface, false).array;
  if (x_bytes + size_t{16} > array.row_bytes() || y >= array.rows())
    throw Fault(CUDA_ERROR_ILLEGAL_ADDRESS, "a kernel reaches outside a surface");
  return array.memory->region.address + array.offset_of(x_bytes, y, 0);
}

std::array<float, 4> sample_texel(Context &context, uint64_t texture, uint32_t x, uint32_t y) {
  const auto &[array, sampling] = object_in(context, texture, true);
  if (x >= array.desc.Width || y >= array.desc.Height)
    throw Fault(CUDA_ERROR_ILLEGAL_ADDRESS, "a kernel reaches outside a texture");
  const unsigned recorded_flags = array.format->takes_texture_flag("0") ? 0 : CU_TRSF_SRGB;
  if (!sampling || sampling->flags != recorded_flags || sampling->filterMode != CU_TR_FILTER_MODE_POINT)
    throw Fault(CUDA_ERROR_LAUNCH_FAILED, "a texture is not sampled as it was for the record");

  const size_t edge = array.format->block_edge;
  const std::byte *cell = array.memory->region.bytes + array.offset_of(x / edge * array.cell_bytes(), y / edge, 0);
  if (edge > 1)
    return decode_texel(array, cell, y % edge * edge + x % edge);
  for (const recorded::Cell &sample : array.format->samples) {
    if (std::memcmp(sample.stored.data(), cell, sample.stored.size()) != 0)
      continue;
    std::array<float, 4> texel{};
    std::ranges::copy(sample.texels, texel.begin());
    return texel;
  }
  throw Fault(CUDA_ERROR_LAUNCH_FAILED, "a texture reads a cell that was never recorded");
}

} // namespace standin

CUresult cuSurfObjectCreate(CUsurfObject *surface, const CUDA_RESOURCE_DESC *resource) {
  return enter(__func__, [&] {
    const Array &array = source_of(out(resource));
    require(surface && !array.mipmapped && (array.desc.Flags & CUDA_ARRAY3D_SURFACE_LDST));
    *surface = publish({array, std::nullopt});
  });
}

CUresult cuTexObjectCreate(CUtexObject *texture, const CUDA_RESOURCE_DESC *resource, const CUDA_TEXTURE_DESC *sampling,
                           const CUDA_RESOURCE_VIEW_DESC *view) {
  return enter(__func__, [&] {
    const Array &array = source_of(out(resource));
    const unsigned flags = out(sampling).flags;
    require(texture && !view && (!array.mipmapped || (flags & CU_TRSF_NORMALIZED_COORDINATES)));
    require(array.format->takes_texture_flag(flags & CU_TRSF_SRGB              ? "SRGB"
                                             : flags & CU_TRSF_READ_AS_INTEGER ? "READ_AS_INTEGER"
                                                                               : "0"));
    *texture = publish({array, *sampling});
  });
}

CUresult cuTexObjectGetTextureDesc(CUDA_TEXTURE_DESC *sampling, CUtexObject texture) {
  return enter(__func__, [&] { out(sampling) = find_object(texture, true).sampling.value_or(CUDA_TEXTURE_DESC{}); });
}

CUresult cuSurfObjectDestroy(CUsurfObject surface) {
  return enter(__func__, [&] { destroy(surface, false); }, Call::completes);
}

CUresult cuTexObjectDestroy(CUtexObject texture) {
  return enter(__func__, [&] { destroy(texture, true); }, Call::completes);
}
