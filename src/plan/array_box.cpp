#include "plan/array_box.hpp"

#include "convert/rules.hpp"
#include "core/dtype.hpp"
#include "core/error.hpp"

#include <utility>

namespace dlf {
namespace {

constexpr size_t values_axis = 3;

// A tensor's axes run z, y, x.
constexpr size_t tensor_axis(size_t box_axis) { return 2 - box_axis; }

void require_one_piece(const ArrayDesc &array) {
  if (array.levels > 0)
    invalid("the array is mipmapped, so it is read level by level; use its levels, which are parts of the array");
  if (array.format->kind == ArrayFormat::planar)
    invalid("the array is {}, which goes plane by plane; use its {} planes, which are parts of the array, or give a "
            "colour for RGB",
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

// For the formats whose stored values are not their channels.
void require_stored_values(const ArrayDesc &array, const View &tensor, int64_t given) {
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
  } else if (tensor.element.type != Type::uint8 || given != format.values) {
    invalid("{} is {} with a last axis of {}, but the blocks of {} are uint8 with a last axis of {}, and its "
            "texels have {} channels",
            tensor.name, dtype_name(tensor.dtype), given, format.name, format.values, array.channels);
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

// A write that covered part of a block would have to encode the rest of it again.
void require_whole_blocks(const ArrayDesc &array, const View &tensor, const Box &texels, Direction direction) {
  const int64_t edge = array.format->block_edge();
  for (size_t i = 0; i < 2; i++) {
    const int64_t end = texels.origin[i] + texels.extent[i];
    if (texels.origin[i] % edge != 0)
      invalid("origin[{}] is {}, which is off the block grid; it must be a multiple of {}", i, texels.origin[i], edge);
    if (direction == Direction::into_array && end % edge != 0 &&
        std::cmp_not_equal(end, i ? array.height : array.width))
      invalid(
          "{} ends at {} = {}, which is off the block grid; it must end at a multiple of {}, or at the array's edge",
          tensor.name, i ? "y" : "x", end, edge);
  }
}

} // namespace

bool holds_fractions(const View &tensor) {
  const Family family = format_of(tensor.element.type).family;
  return family == Family::floating || family == Family::complex;
}

bool fits_channels(int64_t given, int64_t channels) { return given == channels || (given == 3 && channels == 4); }

ArrayGrid::ArrayGrid(const ArrayDesc &array, bool decoded) : values(decoded ? 4 : array.cell_values()) {
  row = (static_cast<int64_t>(array.width) + 1) * values;
  slice = (std::max<int64_t>(static_cast<int64_t>(array.height), 1) + 1) * row;
}

Box ArrayGrid::box_of(const Job &job, Side side) const {
  const auto cell_at = [&](int64_t bit) {
    const int64_t value = bit / element_of(job, side).bits;
    return std::array{value % row / values, value % slice / row, value / slice};
  };
  const auto [begin, end] = extent_of(job, side);
  Box box{cell_at(begin), cell_at(end - 1)};
  for (size_t i = 0; i < 3; i++)
    box.extent[i] += 1 - box.origin[i];
  return box;
}

std::optional<Pitched> ArrayGrid::pitched(const Job &job, Side side) const {
  const Box box = box_of(job, side);
  if (!job.is_copy() || job.count() != box.count() * values)
    return std::nullopt;
  int64_t row_pitch = 0, slice_pitch = 0;
  for (const Axis &axis : job.nest) {
    const int64_t in_array = axis.*side, linear = axis.*opposite(side);
    if (linear <= 0 || (in_array != row && in_array != slice && in_array != linear))
      return std::nullopt;
    row_pitch = in_array == row ? linear : row_pitch;
    slice_pitch = in_array == slice ? linear : slice_pitch;
  }
  const int64_t width = box.extent[0] * values, pitch = row_pitch ? row_pitch : slice_pitch ? slice_pitch : width;
  if (pitch < width || slice_pitch % pitch != 0 || (slice_pitch != 0 && slice_pitch / pitch < box.extent[1]))
    return std::nullopt;
  return Pitched{place_of(job, opposite(side)), pitch * job.conversion.to.bytes(),
                 slice_pitch ? slice_pitch / pitch : box.extent[1]};
}

Job ArrayGrid::through_buffer(Job &job, Side side) const {
  const Box box = box_of(job, side);
  const Element element = element_of(job, side);
  const int64_t dense_row = box.extent[0] * values, dense_slice = box.extent[1] * dense_row;
  const int64_t corner = box.origin[0] * values + box.origin[1] * row + box.origin[2] * slice;
  // It takes a distance from the box's corner, or a stride.
  const auto in_buffer = [&](int64_t distance) {
    const int64_t size = std::abs(distance);
    const int64_t dense = size / slice * dense_slice + size % slice / row * dense_row + size % row;
    return distance < 0 ? -dense : dense;
  };

  Job hop{.conversion = copying(element)};
  place_of(hop, side) = place_of(job, side);
  place_of(hop, side).offset_bits = corner * element.bits;
  for (const auto &[extent, stride] :
       {std::pair{dense_row, int64_t{1}}, {box.extent[1], row}, {box.extent[2], slice}}) {
    hop.nest.push_back({extent, 0, 0, 0, 0});
    hop.nest.back().*side = stride;
    hop.nest.back().*opposite(side) = in_buffer(stride);
  }

  Place &place = place_of(job, side);
  place = {.offset_bits = in_buffer(place.offset_bits / element.bits - corner) * element.bits};
  for (Axis &axis : job.nest)
    axis.*side = in_buffer(axis.*side);
  normalise(job);
  normalise(hop);
  return hop;
}

ArrayBox::ArrayBox(const ArrayDesc &array, const Place &place, View whole, std::span<const uint64_t, 3> origin,
                   Direction direction)
    : tensor(std::move(whole)), cells(tensor) {
  const ArrayFormat &format = *array.format;
  require_one_piece(array);
  tensor.dims = four_axes(array, tensor);
  const int64_t given = tensor.dims[values_axis].extent;

  const bool decoded = format.decoded() && direction == Direction::out_of_array && holds_fractions(tensor);
  coded = format.kind == ArrayFormat::compressed && !decoded &&
          (holds_fractions(tensor) || fits_channels(given, array.channels));
  if (!decoded && !coded && (format.kind == ArrayFormat::compressed || format.kind == ArrayFormat::packed))
    require_stored_values(array, tensor, given);
  else if (!fits_channels(given, array.channels))
    invalid("{} has {} channels, but the array has {}; they must be equal, or 3 for an array of 4", tensor.name, given,
            array.channels);
  Type type = format.stored;
  if (decoded)
    type = Type::float32;
  else if (format.kind == ArrayFormat::normalised && holds_fractions(tensor))
    type = format.scaled();
  else if (format.kind == ArrayFormat::packed)
    type = tensor.element.type; // a signed word keeps its bits, even with saturation
  tensor.dtype.lanes = 1;
  Box box = box_of(array, tensor, origin, decoded || coded ? 1 : format.block_edge());
  if (coded) {
    require_whole_blocks(array, tensor, box, direction);
    box = cells_of(box, format);
  }

  const ArrayGrid grid(array, decoded);
  cells.name = direction == Direction::into_array ? "dst" : "src";
  cells.label = {kDLCUDA, 0};
  cells.element = element_of(type);
  // The scaled types have no DLPack code, so errors name the codes that they store.
  cells.dtype = dtype_of(format.kind == ArrayFormat::normalised ? format.stored : type);
  cells.dims = {{box.extent[2], grid.slice},
                {box.extent[1], grid.row},
                {box.extent[0], grid.values},
                {coded ? grid.values : given, 1}};
  cells.place = place;
  cells.place.memory = decoded ? Memory::texture : Memory::array;
  cells.place.offset_bits =
      (box.origin[0] * grid.values + box.origin[1] * grid.row + box.origin[2] * grid.slice) * cells.element.bits;
}

ArrayBox ArrayBox::whole(const ArrayDesc &array, const Place &place, View tensor) {
  const SmallVector<Dim, 8> four = std::exchange(tensor.dims, {});
  for (size_t i = 0; i < four.size(); i++)
    if (i > 1 || (i == 0 ? array.depth : array.height) > 0)
      tensor.dims.push_back(four[i]);
  return {array, place, std::move(tensor), std::array<uint64_t, 3>{}, Direction::into_array};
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
