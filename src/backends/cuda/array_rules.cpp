#include "backends/cuda/array_rules.hpp"

#include "backends/cuda/driver.hpp"
#include "core/error.hpp"

#include <bit>

namespace dlf::cuda {
namespace {

constexpr uint32_t unmapped_flags = CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING;
constexpr uint32_t known_flags = CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_SURFACE_LDST | CUDA_ARRAY3D_CUBEMAP |
                                 CUDA_ARRAY3D_TEXTURE_GATHER | CUDA_ARRAY3D_DEPTH_TEXTURE |
                                 CUDA_ARRAY3D_COLOR_ATTACHMENT | CUDA_ARRAY3D_VIDEO_ENCODE_DECODE | unmapped_flags;
constexpr uint32_t known_texture_flags = CU_TRSF_READ_AS_INTEGER | CU_TRSF_NORMALIZED_COORDINATES | CU_TRSF_SRGB |
                                         CU_TRSF_DISABLE_TRILINEAR_OPTIMIZATION | CU_TRSF_SEAMLESS_CUBEMAP;

bool has_layers(const ArrayDesc &desc) { return desc.flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP); }

void check_flags(uint32_t flags) {
  if (flags & ~known_flags)
    fail(Code::unsupported, "the array's flags have the bits {:#x}, which this version does not know",
         flags & ~known_flags);
  if (flags & unmapped_flags)
    fail(Code::unsupported, "the flags ask for an array without memory, sparse or mapped later; make and map it "
                            "with the driver, and adopt it");
}

uint32_t checked_channels(const ArrayDesc &desc) {
  const uint32_t own = desc.format->channels;
  if (desc.channels == 0)
    return std::max(own, 1U);
  if (own && desc.channels != own)
    invalid("channels is {}, but {} has {} channels; leave it zero", desc.channels, desc.format->name, own);
  if (!own && (desc.channels > 4 || desc.channels == 3))
    invalid("channels is {}, but {} takes 1, 2 or 4 channels; a tensor of 3 fits an array of 4", desc.channels,
            desc.format->name);
  return desc.channels;
}

void check_shape(const ArrayDesc &desc) {
  const bool layered = desc.flags & CUDA_ARRAY3D_LAYERED;
  if (desc.width == 0)
    invalid("the width is 0; every array has a width");
  if (layered && desc.depth == 0)
    invalid("the depth is 0, but a layered array has at least one layer");
  if (!layered && desc.height == 0 && desc.depth > 0)
    invalid("the height is 0 and the depth is {}; only a layered array has a depth without a height", desc.depth);
  if ((desc.flags & CUDA_ARRAY3D_CUBEMAP) &&
      (desc.width != desc.height || (layered ? desc.depth % 6 : desc.depth != 6)))
    invalid(
        "the array is {} x {} x {}, but a cubemap is square, with a depth of 6, or a multiple of 6 if it is layered",
        desc.width, desc.height, desc.depth);
  if ((desc.flags & CUDA_ARRAY3D_TEXTURE_GATHER) && !desc.two_dimensional())
    invalid("the flags have CUDA_ARRAY3D_TEXTURE_GATHER, which only a two-dimensional array takes");
  const auto most_levels =
      static_cast<uint32_t>(std::bit_width(std::max({desc.width, desc.height, has_layers(desc) ? 0 : desc.depth})));
  if (desc.levels > most_levels)
    invalid("levels is {}, but halving reaches a single texel after {} levels", desc.levels, most_levels);
}

void check_format(const ArrayDesc &desc) {
  const ArrayFormat &format = *desc.format;
  if (const int version = driver().version; version < format.since)
    fail(Code::unsupported, "{} needs a driver for CUDA {}.{}, but this one is for CUDA {}.{}", format.name,
         format.since / 1000, format.since % 1000 / 10, version / 1000, version % 1000 / 10);
  if ((format.video || format.kind == ArrayFormat::compressed) && desc.height == 0)
    invalid("the height is 0, but an array of {} cannot be one-dimensional", format.name);
  if (format.kind == ArrayFormat::compressed && (desc.flags & CUDA_ARRAY3D_SURFACE_LDST))
    invalid("{} is compressed, and cannot be a surface (CUDA_ARRAY3D_SURFACE_LDST)", format.name);
  if (!format.video)
    return;
  if (desc.width % 2 != 0 || desc.height % 2 != 0)
    invalid("the array is {} x {}, but {} is a video format, whose width and height must be even", desc.width,
            desc.height, format.name);
  if (desc.levels > 0 || (desc.flags & CUDA_ARRAY3D_CUBEMAP) || (desc.depth > 0 && !has_layers(desc)))
    invalid("{} is a video format, so its array is two-dimensional or layered, and has no mipmap levels", format.name);
}

// The attributes that bound a width, a height and a depth. Zero bounds nothing.
struct Limits {
  const char *of;
  std::array<int, 3> attributes;
};

#define MOST(name) CU_DEVICE_ATTRIBUTE_MAXIMUM_##name
// Textures and surfaces have limits for the same shapes, under the same names.
#define LIMITS_BY_SHAPE(KIND, kind)                                                                                    \
  {                                                                                                                    \
      {"a 1D " kind, {MOST(KIND##1D_WIDTH)}},                                                                          \
      {"a layered 1D " kind, {MOST(KIND##1D_LAYERED_WIDTH), 0, MOST(KIND##1D_LAYERED_LAYERS)}},                        \
      {"a 2D " kind, {MOST(KIND##2D_WIDTH), MOST(KIND##2D_HEIGHT)}},                                                   \
      {"a layered 2D " kind,                                                                                           \
       {MOST(KIND##2D_LAYERED_WIDTH), MOST(KIND##2D_LAYERED_HEIGHT), MOST(KIND##2D_LAYERED_LAYERS)}},                  \
      {"a cubemap " kind, {MOST(KIND##CUBEMAP_WIDTH)}},                                                                \
      {"a layered cubemap " kind, {MOST(KIND##CUBEMAP_LAYERED_WIDTH), 0, MOST(KIND##CUBEMAP_LAYERED_LAYERS)}},         \
      {"a 3D " kind, {MOST(KIND##3D_WIDTH), MOST(KIND##3D_HEIGHT), MOST(KIND##3D_DEPTH)}},                             \
  }
enum Shape : uint8_t { line, layered_line, image, layered_image, cubemap, layered_cubemap, volume };
constexpr Limits array_limits[] = LIMITS_BY_SHAPE(TEXTURE, "array");
constexpr Limits surface_limits[] = LIMITS_BY_SHAPE(SURFACE, "surface");
constexpr Limits mipmapped_line{"a mipmapped 1D array", {MOST(TEXTURE1D_MIPMAPPED_WIDTH)}};
constexpr Limits mipmapped_image{"a mipmapped 2D array",
                                 {MOST(TEXTURE2D_MIPMAPPED_WIDTH), MOST(TEXTURE2D_MIPMAPPED_HEIGHT)}};
constexpr Limits gathered_image{"texture gather", {MOST(TEXTURE2D_GATHER_WIDTH), MOST(TEXTURE2D_GATHER_HEIGHT)}};
constexpr Limits deep_volume{
    "a 3D array", {MOST(TEXTURE3D_WIDTH_ALTERNATE), MOST(TEXTURE3D_HEIGHT_ALTERNATE), MOST(TEXTURE3D_DEPTH_ALTERNATE)}};
#undef LIMITS_BY_SHAPE
#undef MOST

Shape shape_of(const ArrayDesc &desc) {
  const bool layered = desc.flags & CUDA_ARRAY3D_LAYERED;
  if (desc.flags & CUDA_ARRAY3D_CUBEMAP)
    return layered ? layered_cubemap : cubemap;
  if (layered)
    return desc.height ? layered_image : layered_line;
  return desc.depth ? volume : desc.height ? image : line;
}

// What is too large, for a person; empty if nothing is.
std::string excess(const ArrayDesc &desc, const Limits &limits, int32_t ordinal) {
  const std::array sizes{desc.width, desc.height, desc.depth};
  constexpr std::array names{"width", "height", "depth"};
  for (size_t i = 0; i < sizes.size(); i++) {
    if (!limits.attributes[i])
      continue;
    const int limit = device_attribute(ordinal, static_cast<CUdevice_attribute>(limits.attributes[i]));
    if (std::cmp_greater(sizes[i], limit))
      return text("the {} is {}, but the limit of cuda:{} for {} is {}", names[i], sizes[i], ordinal, limits.of, limit);
  }
  return {};
}

// As the tables under cuArray3DCreate and cuMipmappedArrayCreate in cuda.h.
void check_limits(const ArrayDesc &desc, int32_t ordinal) {
  const auto require = [&](const Limits &limits) {
    if (const std::string message = excess(desc, limits, ordinal); !message.empty())
      invalid("{}", message);
  };
  const Shape shape = shape_of(desc);
  if (desc.levels > 0 && (shape == line || shape == image))
    require(shape == line ? mipmapped_line : mipmapped_image);
  else if (shape != volume || !excess(desc, deep_volume, ordinal).empty())
    require(array_limits[shape]);
  if (desc.flags & CUDA_ARRAY3D_SURFACE_LDST)
    require(surface_limits[shape]);
  if (desc.flags & CUDA_ARRAY3D_TEXTURE_GATHER)
    require(gathered_image);
}

} // namespace

ArrayDesc checked_desc(ArrayDesc desc, int32_t ordinal) {
  check_flags(desc.flags);
  desc.flags |= desc.format->needed_flags();
  desc.channels = checked_channels(desc);
  check_shape(desc);
  check_format(desc);
  check_limits(desc, ordinal);
  return desc;
}

Sampling checked_sampling(Sampling sampling, const ArrayDesc &array) {
  const ArrayFormat &format = *array.format;
  if (format.video && format.kind == ArrayFormat::packed)
    invalid("{} is a packed video format, and those have no texture; read its stored words instead", format.name);
  if (const uint32_t unknown = sampling.flags & ~known_texture_flags)
    fail(Code::unsupported, "the texture's flags have the bits {:#x}, which this version does not know", unknown);
  if (sampling.filter > CU_TR_FILTER_MODE_LINEAR)
    invalid("the filter is {}, which is no CUfilter_mode", sampling.filter);
  for (const uint32_t mode : sampling.address_modes)
    if (mode > CU_TR_ADDRESS_MODE_BORDER)
      invalid("an address mode is {}, which is no CUaddress_mode", mode);
  if ((sampling.flags & CU_TRSF_SEAMLESS_CUBEMAP) && !(array.flags & CUDA_ARRAY3D_CUBEMAP))
    invalid("the flags have CU_TRSF_SEAMLESS_CUBEMAP, but the array is no cubemap");

  const Format stored = format_of(format.stored);
  const bool integers = format.kind == ArrayFormat::plain && stored.family != Family::floating;
  if (integers && stored.bits == 32)
    sampling.flags |= CU_TRSF_READ_AS_INTEGER;
  if (format.srgb)
    sampling.flags |= CU_TRSF_SRGB;
  if (array.levels > 0)
    sampling.flags |= CU_TRSF_NORMALIZED_COORDINATES;
  // The driver would clamp instead. So it does for wrap, which must pass since it is zero.
  if (!(sampling.flags & CU_TRSF_NORMALIZED_COORDINATES) &&
      std::ranges::count(sampling.address_modes, CU_TR_ADDRESS_MODE_MIRROR) > 0)
    invalid("mirror addressing needs normalized coordinates (CU_TRSF_NORMALIZED_COORDINATES)");
  if (integers && (sampling.flags & CU_TRSF_READ_AS_INTEGER) && sampling.filter == CU_TR_FILTER_MODE_LINEAR)
    invalid("the filter is linear, but this texture of {} gives integers, and only floats are filtered", format.name);
  return sampling;
}

} // namespace dlf::cuda
