#include "core/array_format.hpp"

#include "core/dtype.hpp"
#include "core/error.hpp"

#include <algorithm>

namespace dlf {
namespace {

using enum ArrayFormat::Kind;
constexpr bool video = true, srgb = true;

// Every format of CUDA 13.0. Channel counts and sizes are those that driver 580 takes, which cuda.h does not always
// say.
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
    {0xa5, "YUY2", packed, Type::uint8, 4, 4, 1, video},
    {0xa6, "Y210", packed, Type::uint16, 2, 2, 1, video},
    {0xa7, "Y216", packed, Type::uint16, 2, 2, 1, video},
    {0xa8, "AYUV", packed, Type::uint8, 4, 4, 1, video},
    {0xa9, "Y410", packed, Type::uint32, 1, 1, 1, video},
    {0xb1, "Y416", packed, Type::uint16, 4, 4, 1, video},
    {0x50, "UNORM_INT_101010_2", packed, Type::uint32, 4, 1},
    {0xb0, "NV12", planar, Type::uint8, 3, 0, 2, video},
    {0x9f, "P010", planar, Type::uint16, 3, 0, 2, video},
    {0xa1, "P016", planar, Type::uint16, 3, 0, 2, video},
    {0xa2, "NV16", planar, Type::uint8, 3, 0, 2, video},
    {0xa3, "P210", planar, Type::uint16, 3, 0, 2, video},
    {0xa4, "P216", planar, Type::uint16, 3, 0, 2, video},
    {0xb2, "Y444_PLANAR8", planar, Type::uint8, 3, 0, 3, video},
    {0xb3, "Y444_PLANAR10", planar, Type::uint16, 3, 0, 3, video},
    {0xb4, "YUV444_8bit_SemiPlanar", planar, Type::uint8, 3, 0, 2, video},
    {0xb5, "YUV444_16bit_SemiPlanar", planar, Type::uint16, 3, 0, 2, video},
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
