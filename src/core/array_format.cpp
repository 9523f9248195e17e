#include "core/array_format.hpp"

#include "core/dtype.hpp"
#include "core/error.hpp"

#include <algorithm>

namespace dlf {
namespace {

using enum ArrayFormat::Kind;
using enum VideoSamples::Order;
constexpr bool video = true, srgb = true;
constexpr int cuda_13_1 = 13010;

constexpr ArrayFormat packed_video(uint32_t number, const char *name, Type stored, uint8_t values, VideoSamples samples,
                                   int since = 0) {
  return {number, name, packed, stored, values, values, 1, video, !srgb, samples, since};
}

constexpr ArrayFormat planar_video(uint32_t number, const char *name, Type stored, uint8_t plane_count,
                                   VideoSamples samples, int since = 0) {
  return {number, name, planar, stored, 3, 0, plane_count, video, !srgb, samples, since};
}

// Every format of CUDA 13.2. Channel counts and sizes are those that driver 580 takes, which cuda.h does not always
// say. That driver lacks the formats of CUDA 13.1, so what cuda.h leaves open is taken from their older twins.
constexpr ArrayFormat formats[] = {
    {0x01, "UNSIGNED_INT8", plain, Type::uint8},
    {0x02, "UNSIGNED_INT16", plain, Type::uint16},
    {0x03, "UNSIGNED_INT32", plain, Type::uint32},
    {0x08, "SIGNED_INT8", plain, Type::int8},
    {0x09, "SIGNED_INT16", plain, Type::int16},
    {0x0a, "SIGNED_INT32", plain, Type::int32},
    {0x10, "HALF", plain, Type::float16},
    {0x20, "FLOAT", plain, Type::float32},
    {0xc0, "UNORM_INT8X1", normalised, Type::uint8, 1, 1},
    {0xc1, "UNORM_INT8X2", normalised, Type::uint8, 2, 2},
    {0xc2, "UNORM_INT8X4", normalised, Type::uint8, 4, 4},
    {0xc3, "UNORM_INT16X1", normalised, Type::uint16, 1, 1},
    {0xc4, "UNORM_INT16X2", normalised, Type::uint16, 2, 2},
    {0xc5, "UNORM_INT16X4", normalised, Type::uint16, 4, 4},
    {0xc6, "SNORM_INT8X1", normalised, Type::int8, 1, 1},
    {0xc7, "SNORM_INT8X2", normalised, Type::int8, 2, 2},
    {0xc8, "SNORM_INT8X4", normalised, Type::int8, 4, 4},
    {0xc9, "SNORM_INT16X1", normalised, Type::int16, 1, 1},
    {0xca, "SNORM_INT16X2", normalised, Type::int16, 2, 2},
    {0xcb, "SNORM_INT16X4", normalised, Type::int16, 4, 4},
    {0x91, "BC1_UNORM", compressed, Type::uint8, 4, 8},
    {0x92, "BC1_UNORM_SRGB", compressed, Type::uint8, 4, 8, 1, !video, srgb},
    {0x93, "BC2_UNORM", compressed, Type::uint8, 4, 16},
    {0x94, "BC2_UNORM_SRGB", compressed, Type::uint8, 4, 16, 1, !video, srgb},
    {0x95, "BC3_UNORM", compressed, Type::uint8, 4, 16},
    {0x96, "BC3_UNORM_SRGB", compressed, Type::uint8, 4, 16, 1, !video, srgb},
    {0x97, "BC4_UNORM", compressed, Type::uint8, 1, 8},
    {0x98, "BC4_SNORM", compressed, Type::uint8, 1, 8},
    {0x99, "BC5_UNORM", compressed, Type::uint8, 2, 16},
    {0x9a, "BC5_SNORM", compressed, Type::uint8, 2, 16},
    {0x9b, "BC6H_UF16", compressed, Type::uint8, 3, 16},
    {0x9c, "BC6H_SF16", compressed, Type::uint8, 3, 16},
    {0x9d, "BC7_UNORM", compressed, Type::uint8, 4, 16},
    {0x9e, "BC7_UNORM_SRGB", compressed, Type::uint8, 4, 16, 1, !video, srgb},
    packed_video(0xa5, "YUY2", Type::uint8, 4, {yuyv, 2, 1}),
    packed_video(0xa6, "Y210", Type::uint16, 2, {yuyv, 2, 1, 10}),
    packed_video(0xa7, "Y216", Type::uint16, 2, {yuyv, 2, 1}),
    packed_video(0xa8, "AYUV", Type::uint8, 4, {vuya}),
    packed_video(0xa9, "Y410", Type::uint32, 1, {uyva_word, 1, 1, 10}),
    packed_video(0xb1, "Y416", Type::uint16, 4, {uyva}),
    {0x50, "UNORM_INT_101010_2", packed, Type::uint32, 4, 1},
    planar_video(0xb0, "NV12", Type::uint8, 2, {planes, 2, 2}),
    planar_video(0x9f, "P010", Type::uint16, 2, {planes, 2, 2, 10}),
    planar_video(0xa1, "P016", Type::uint16, 2, {planes, 2, 2}),
    planar_video(0xa2, "NV16", Type::uint8, 2, {planes, 2, 1}),
    planar_video(0xa3, "P210", Type::uint16, 2, {planes, 2, 1, 10}),
    planar_video(0xa4, "P216", Type::uint16, 2, {planes, 2, 1}),
    planar_video(0xb2, "Y444_PLANAR8", Type::uint8, 3, {planes, 1, 1}),
    planar_video(0xb3, "Y444_PLANAR10", Type::uint16, 3, {planes, 1, 1, 10}),
    planar_video(0xb4, "YUV444_8bit_SemiPlanar", Type::uint8, 2, {planes, 1, 1}),
    planar_video(0xb5, "YUV444_16bit_SemiPlanar", Type::uint16, 2, {planes, 1, 1}),
    packed_video(0x51, "UINT8_PACKED_422", Type::uint8, 4, {yuyv, 2, 1}, cuda_13_1),
    packed_video(0x52, "UINT8_PACKED_444", Type::uint8, 4, {vuya}, cuda_13_1),
    planar_video(0x53, "UINT8_SEMIPLANAR_420", Type::uint8, 2, {planes, 2, 2}, cuda_13_1),
    planar_video(0x54, "UINT16_SEMIPLANAR_420", Type::uint16, 2, {planes, 2, 2}, cuda_13_1),
    planar_video(0x55, "UINT8_SEMIPLANAR_422", Type::uint8, 2, {planes, 2, 1}, cuda_13_1),
    planar_video(0x56, "UINT16_SEMIPLANAR_422", Type::uint16, 2, {planes, 2, 1}, cuda_13_1),
    planar_video(0x57, "UINT8_SEMIPLANAR_444", Type::uint8, 2, {planes, 1, 1}, cuda_13_1),
    planar_video(0x58, "UINT16_SEMIPLANAR_444", Type::uint16, 2, {planes, 1, 1}, cuda_13_1),
    planar_video(0x59, "UINT8_PLANAR_420", Type::uint8, 3, {planes, 2, 2}, cuda_13_1),
    planar_video(0x5a, "UINT16_PLANAR_420", Type::uint16, 3, {planes, 2, 2}, cuda_13_1),
    planar_video(0x5b, "UINT8_PLANAR_422", Type::uint8, 3, {planes, 2, 1}, cuda_13_1),
    planar_video(0x5c, "UINT16_PLANAR_422", Type::uint16, 3, {planes, 2, 1}, cuda_13_1),
    planar_video(0x5d, "UINT8_PLANAR_444", Type::uint8, 3, {planes, 1, 1}, cuda_13_1),
    planar_video(0x5e, "UINT16_PLANAR_444", Type::uint16, 3, {planes, 1, 1}, cuda_13_1),
};

} // namespace

bool ArrayFormat::sampled_as_fractions() const {
  const Format format = format_of(stored);
  return kind == normalised || (kind == plain && format.family != Family::floating && format.bits < 32);
}

Type ArrayFormat::scaled() const {
  const Format format = format_of(stored);
  if (format.family == Family::signed_integer)
    return format.bits == 8 ? Type::snorm8 : Type::snorm16;
  return format.bits == 8 ? Type::unorm8 : Type::unorm16;
}

std::span<const ArrayFormat> array_formats() { return formats; }

const ArrayFormat &array_format(uint32_t number) {
  const ArrayFormat *found = std::ranges::find(formats, number, &ArrayFormat::number);
  if (found == std::end(formats))
    fail(Code::unsupported, "{:#x} is no CUarray_format that this version knows", number);
  return *found;
}

const ArrayFormat &array_format_for(DLDataType dtype, uint32_t channels, bool is_normalised) {
  const Type type = type_of(dtype, "dtype");
  if (channels == 0)
    channels = dtype.lanes;
  if (dtype.lanes > 1 && channels != dtype.lanes)
    invalid("channels is {}, but dtype is {}, whose lanes are the channels", channels, dtype_name(dtype));
  if (channels > 4)
    invalid("{} channels are too many: a texel has 1 to 4", channels);
  const ArrayFormat *found = std::ranges::find_if(formats, [&](const ArrayFormat &format) {
    return format.stored == type &&
           (is_normalised ? format.kind == normalised && format.channels >= channels : format.kind == plain);
  });
  if (found == std::end(formats))
    fail(Code::unsupported, "no {}array format stores {}; choose {}, and the transfer converts",
         is_normalised ? "normalised " : "", type_name(type),
         is_normalised ? "an integer of 8 or 16 bits" : "float16, float32 or an integer of 8, 16 or 32 bits");
  return *found;
}

} // namespace dlf
