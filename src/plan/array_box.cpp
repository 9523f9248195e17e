#include "plan/array_box.hpp"

#include "convert/rules.hpp"
#include "core/dtype.hpp"
#include "core/error.hpp"

namespace dlf {
namespace {

constexpr size_t values_axis = 3;

// A tensor's axes run z, y, x.
constexpr size_t tensor_axis(size_t box_axis) { return 2 - box_axis; }

bool holds_fractions(const View &tensor) {
  const Family family = format_of(tensor.element.type).family;
  return family == Family::floating || family == Family::complex;
}

void require_one_piece(const ArrayDesc &array) {
  if (array.levels > 0)
    invalid("the array is mipmapped, so it goes level by level; use its levels, from dlf_cuda_array_part");
  if (array.format->kind == ArrayFormat::planar)
    invalid("the array is {}, which goes plane by plane; use its {} planes, from dlf_cuda_array_part",
            array.format->name, array.format->planes);
}

// The tensor's axes, with an extent of 1 for each that it leaves out.
SmallVector<Dim, 8> four_axes(const ArrayDesc &array, const View &tensor) {
  const size_t spatial = 1 + (array.height > 0) + (array.depth > 0);
  if (tensor.dims.size() != spatial && tensor.dims.size() != spatial + 1)
    invalid(
        "{} has the shape {}, but this array's tensor is [{}{}width, channels]; only a single channel's axis may be "
        "left out",
        tensor.name, tensor.shape_text(), array.depth ? "depth, " : "", array.height ? "height, " : "");
  SmallVector<Dim, 8> dims;
  size_t next = 0;
  for (const bool present : {array.depth > 0, array.height > 0, true, tensor.dims.size() > spatial})
    dims.push_back(present ? tensor.dims[next++] : Dim{1, 0});
  return dims;
}

bool fits_channels(int64_t given, int64_t channels) { return given == channels || (given == 3 && channels == 4); }

// For the formats whose stored values are not their channels.
void require_stored_values(const ArrayDesc &array, const View &tensor, int64_t given, Direction direction) {
  const ArrayFormat &format = *array.format;
  if (format.kind == ArrayFormat::packed) {
    if (holds_fractions(tensor))
      fail(Code::unsupported, "{} is {}, but {} is packed and moves its stored words; use a tensor of {}", tensor.name,
           dtype_name(tensor.dtype), format.name, type_name(format.stored));
    if (given != format.values)
      invalid("{} has {} channels, but {} is packed and moves its stored words, {} of {} in each texel", tensor.name,
              given, format.name, format.values, type_name(format.stored));
    if ((tensor.dtype.code != kDLInt && tensor.dtype.code != kDLUInt) ||
        tensor.dtype.bits != element_of(format.stored).bits)
      invalid("{} is {}, but {} is packed and moves its stored words unconverted; use a tensor of {}", tensor.name,
              dtype_name(tensor.dtype), format.name, type_name(format.stored));
  } else if (direction == Direction::into_array && (holds_fractions(tensor) || fits_channels(given, array.channels))) {
    fail(Code::unsupported,
         "{} holds texels, and writing those to {} needs an encoder; write its blocks, as uint8 with "
         "a last axis of {}",
         tensor.name, format.name, format.values);
  } else if (tensor.element.type != Type::uint8 || given != format.values) {
    invalid("{} is {} with a last axis of {}, but the blocks of {} are uint8 with a last axis of {}; only a float "
            "tensor is read as texels",
            tensor.name, dtype_name(tensor.dtype), given, format.name, format.values);
  }
}

Box box_of(const ArrayDesc &array, const View &tensor, std::span<const uint64_t, 3> origin, uint64_t block_edge) {
  const std::array sizes{array.width, array.height, array.depth};
  constexpr std::array names{"width", "height", "depth"};
  Box box{};
  for (size_t i = 0; i < 3; i++) {
    const uint64_t edge = i < 2 ? block_edge : 1, size = (std::max<uint64_t>(sizes[i], 1) + edge - 1) / edge;
    const auto extent = static_cast<uint64_t>(tensor.dims[tensor_axis(i)].extent);
    if (origin[i] % edge != 0)
      invalid("origin[{}] is {}, which is off the block grid; it must be a multiple of {}", i, origin[i], edge);
    if (origin[i] / edge > size || extent > size - origin[i] / edge)
      invalid("the box lies outside the array: {} covers {} {} from origin[{}] = {}, but the array's {} is {}",
              tensor.name, extent, edge > 1 ? "blocks" : "texels", i, origin[i], names[i], sizes[i]);
    box.origin[i] = static_cast<int64_t>(origin[i] / edge);
    box.extent[i] = static_cast<int64_t>(extent);
  }
  return box;
}

} // namespace

ArrayBox::ArrayBox(const ArrayDesc &array, View whole, std::span<const uint64_t, 3> origin, Direction direction)
    : tensor(std::move(whole)), type(array.format->stored), values(array.cell_values()) {
  const ArrayFormat &format = *array.format;
  require_one_piece(array);
  tensor.dims = four_axes(array, tensor);
  const int64_t given = tensor.dims[values_axis].extent;

  decoded = format.decoded() && direction == Direction::out_of_array && holds_fractions(tensor);
  if (!decoded && (format.kind == ArrayFormat::compressed || format.kind == ArrayFormat::packed))
    require_stored_values(array, tensor, given, direction);
  else if (!fits_channels(given, array.channels))
    invalid("{} has {} channels, but the array has {}; they must be equal, or 3 for an array of 4", tensor.name, given,
            array.channels);
  if (decoded) {
    type = Type::float32;
    values = 4;
  } else if (format.kind == ArrayFormat::normalised && holds_fractions(tensor)) {
    type = format.scaled();
  } else if (format.kind == ArrayFormat::packed) {
    type = tensor.element.type; // a signed word keeps its bits, even with saturation
  }
  tensor.dtype.lanes = 1;
  box = box_of(array, tensor, origin, decoded ? 1 : format.block_edge());
}

std::optional<Pitched> ArrayBox::pitched() const {
  const Dim &slices = tensor.dims[0], &rows = tensor.dims[1], &cells = tensor.dims[2], &inner = tensor.dims[3];
  if (decoded || tensor.element.type != type || inner.extent != values || (values > 1 && inner.stride != 1) ||
      (cells.extent > 1 && cells.stride != values))
    return std::nullopt;
  const int64_t row = cells.extent * values;
  const int64_t pitch = rows.extent > 1 ? rows.stride : slices.extent > 1 ? slices.stride : row;
  if (pitch < row || (slices.extent > 1 && (slices.stride % pitch != 0 || slices.stride / pitch < rows.extent)))
    return std::nullopt;
  return Pitched{tensor.place, pitch * tensor.element.bytes(), slices.extent > 1 ? slices.stride / pitch : rows.extent};
}

Box ArrayBox::largest_band(int64_t bytes) const {
  const auto [width, height, depth] = box.extent;
  const int64_t rows = std::max<int64_t>(bytes / (width * step_bytes()), 1);
  return {box.origin, {width, std::min(rows, height), std::clamp<int64_t>(rows / height, 1, depth)}};
}

View ArrayBox::tensor_in(const Box &band) const {
  View part = tensor;
  for (size_t i = 0; i < 3; i++) {
    Dim &dim = part.dims[tensor_axis(i)];
    part.place.offset_bits += (band.origin[i] - box.origin[i]) * dim.stride * part.element.bits;
    dim.extent = band.extent[i];
  }
  part.count = band.count() * part.dims[values_axis].extent;
  return part;
}

View ArrayBox::buffer_for(const Box &band, const Place &buffer) const {
  View dense = tensor_in(band);
  dense.name = "the array";
  dense.element = element_of(type);
  // The scaled types have no DLPack code, so errors name the codes that they store.
  const Family family = format_of(type).family;
  const auto code = static_cast<uint8_t>(family == Family::snorm ? kDLInt : kDLUInt);
  dense.dtype =
      family == Family::unorm || family == Family::snorm ? DLDataType{code, dense.element.bits, 1} : dtype_of(type);
  dense.place = buffer;
  dense.dims[values_axis].stride = 1;
  int64_t stride = values;
  for (size_t i = 0; i < 3; stride *= band.extent[i++])
    dense.dims[tensor_axis(i)].stride = stride;
  return dense;
}

Box cells_of(const Box &texels, const ArrayFormat &format) {
  const int64_t edge = format.block_edge();
  Box cells = texels;
  for (size_t i = 0; i < 2; i++) {
    cells.origin[i] = texels.origin[i] / edge;
    cells.extent[i] = (texels.origin[i] + texels.extent[i] + edge - 1) / edge - cells.origin[i];
  }
  return cells;
}

uint32_t opaque_alpha(const ArrayFormat &format) {
  const Format target = format_of(format.sampled_as_fractions() ? format.scaled() : format.stored);
  auto word = static_cast<uint32_t>(rules::encode(rules::decode(1, format_of(Type::uint8)), target, false, false));
  for (int bits = target.bits; bits < 32; bits *= 2)
    word |= word << bits;
  return word;
}

} // namespace dlf
