#include "plan/texture.hpp"

#include "core/dtype.hpp"
#include "core/error.hpp"

namespace dlf {
namespace {

int64_t blocks_for(int64_t texels) { return (texels + bc::block_edge - 1) / bc::block_edge; }

// An operand of a tensor with four axes. Along x and y, each of its elements stands for `edge` points of the grid.
Operand operand_of(const View &view, bool written, int64_t edge = 1) {
  Operand operand{
      .place = view.place, .element = view.element, .channels = view.dims[3], .written = written, .name = view.name};
  for (size_t i = 0; i < 3; i++)
    operand.axes.push_back({view.dims[2 - i].extent, view.dims[2 - i].stride, 1, i < 2 ? edge : 1, 0});
  return operand;
}

Region grid_of(const View &texels) {
  return {{0, texels.dims[2].extent}, {0, texels.dims[1].extent}, {0, texels.dims[0].extent}};
}

void require_real(const View &texels) {
  if (const Family family = format_of(texels.element.type).family;
      family == Family::complex || family == Family::opaque)
    fail(Code::unsupported, "{} is {}, but texels are integers or real floats", texels.name, dtype_name(texels.dtype));
}

Type code_type(const ArrayFormat &format) {
  if (format.kind != ArrayFormat::compressed)
    return format.stored;
  return bc::BlockFormat::of(format.number).is_signed ? Type::int8 : Type::uint8;
}

// How level 1 reads the caller's tensor, so that it sees the values that level 0 is written from.
Halving first_halving(const ArrayFormat &format, const View &texels, const Arithmetic &how) {
  Halving rule{.read_as = code_type(format), .saturate = how.saturate, .round = how.round};
  const Format code = format_of(rule.read_as);
  const bool is_signed = code.family == Family::signed_integer;
  const auto largest_code = static_cast<float>(rules::ones(code.bits - is_signed));
  if (format.kind == ArrayFormat::plain) {
    rule.opaque = format.sampled_as_fractions() ? largest_code : 1;
    return rule;
  }
  constexpr float largest_float16 = 65504;
  const bool is_bc6h =
      format.kind == ArrayFormat::compressed && bc::BlockFormat::of(format.number).codec == bc::Codec::bc6h;
  rule.clamps = true;
  rule.highest = is_bc6h ? largest_float16 : 1;
  rule.lowest = is_signed ? -rule.highest : 0;
  if (holds_fractions(texels)) {
    rule.read_as = Type::float32;
  } else {
    rule.largest_code = largest_code;
    rule.srgb_codes = format.srgb;
  }
  return rule;
}

// A dense float32 tensor of a level's size, with the channels of `like`. It has no place yet.
View floats_for(const ArrayDesc &level, View like) {
  like.element = element_of(Type::float32);
  like.dtype = dtype_of(Type::float32);
  like.count = 1;
  const std::array extents{level.depth, level.height, level.width, static_cast<uint64_t>(like.dims[3].extent)};
  for (size_t i = extents.size(); i-- > 0; like.count *= like.dims[i].extent)
    like.dims[i] = {std::max<int64_t>(static_cast<int64_t>(extents[i]), 1), like.count};
  return like;
}

void require_whole_image(const ArrayDesc &array, const ArrayBox &box) {
  constexpr const char *way_out = "write its levels one by one, which are parts of the array";
  const ArrayFormat &format = *array.format;
  if (format.kind == ArrayFormat::packed || format.stored == Type::int32 || format.stored == Type::uint32)
    fail(Code::unsupported, "mipmaps of {} are not generated; {}", format.name, way_out);
  if (format.kind == ArrayFormat::compressed && !box.coded)
    invalid("{} holds blocks, but mipmaps are generated from texels; {}", box.tensor.name, way_out);
  if (floats_for(array, box.tensor).count != box.tensor.count)
    invalid("the array is mipmapped, so {} must cover all of it; to change a part, {}", box.tensor.name, way_out);
  require_real(box.tensor);
}

} // namespace

void match_blocks(View &blocks, View &texels, const ArrayFormat &format) {
  if (format.kind != ArrayFormat::compressed)
    invalid("format is {}, which is not compressed; name one of BC1 to BC7", format.name);
  const size_t axes = blocks.dims.size();
  if (blocks.element.type != Type::uint8 || (axes != 3 && axes != 4) || blocks.dims.back().extent != format.values)
    invalid("blocks is {} {}, but the blocks of {} are uint8 [rows, columns, {}], with at most one more axis in front",
            dtype_name(blocks.dtype), blocks.shape_text(), format.name, format.values);
  if (texels.dims.size() != axes && (texels.dims.size() != axes - 1 || format.channels != 1))
    invalid("texels has the shape {}, but for these blocks it is [{}height, width, channels]; only a single channel's "
            "axis may be left out",
            texels.shape_text(), axes == 4 ? "slices, " : "");
  const int64_t channels = texels.dims.size() == axes ? texels.dims.back().extent : 1;
  if (!fits_channels(channels, format.channels))
    invalid("texels has {} channels, but {} has {}; they must be equal, or 3 for a format of 4", channels, format.name,
            format.channels);
  for (size_t i = 0; i + 1 < axes; i++) {
    const int64_t extent = texels.dims[i].extent, needed = i + 3 < axes ? extent : blocks_for(extent);
    if (blocks.dims[i].extent != needed)
      invalid(
          "blocks has the shape {}, but texels of the shape {} need {} along its axis {}: a block holds 4x4 texels, "
          "and sizes are rounded up",
          blocks.shape_text(), texels.shape_text(), needed, i);
  }
  for (View *view : {&blocks, &texels}) {
    SmallVector<Dim, 8> dims;
    for (size_t i = 0, next = 0; i < 4; i++)
      dims.push_back((i == 0 && axes == 3) || next == view->dims.size() ? Dim{1, 0} : view->dims[next++]);
    view->dims = dims;
    view->dtype.lanes = 1;
  }
}

void plan_compression(std::vector<Transform> &transforms, const View &blocks, const View &texels,
                      const ArrayFormat &format, Direction direction, const Arithmetic &how) {
  Compression rule{bc::BlockFormat::of(format.number), direction == Direction::out_of_array, code_type(format),
                   how.saturate, how.round};
  const bool is_bc6h = rule.format.codec == bc::Codec::bc6h;
  require_real(texels);
  if (holds_fractions(texels))
    rule.texel = is_bc6h && !rule.decodes ? Type::float16 : Type::float32;
  else if (is_bc6h)
    invalid("{} is {}, but {} holds floats and has no integer codes; use a float tensor", texels.name,
            dtype_name(texels.dtype), format.name);
  if (rule.decodes && texels.element.packed())
    fail(Code::unsupported, "{} is {}, but texels are decoded into types of 8 bits or more", texels.name,
         dtype_name(texels.dtype));
  if (texels.empty())
    return;
  transforms.push_back(
      {.rule = rule,
       .region = grid_of(texels),
       .grains = {bc::block_edge, bc::block_edge, 1},
       .operands = {operand_of(texels, rule.decodes), operand_of(blocks, !rule.decodes, bc::block_edge)},
       .home = Compression::texels});
}

void plan_mipmaps(std::vector<Transform> &transforms, std::span<const Level> levels, const ArrayBox &first,
                  const Arithmetic &how, Scratch scratch) {
  const ArrayFormat &format = *levels[0].desc.format;
  const bool compressed = format.kind == ArrayFormat::compressed;
  const View &texels = first.tensor;
  require_whole_image(levels[0].desc, first);

  Halving rule = first_halving(format, texels, how);
  View above = texels;
  for (const Level &level : levels.subspan(1)) {
    View floats = floats_for(level.desc, above);
    View cells = ArrayBox::whole(level.desc, level.place, floats).cells;
    Transform step{rule, grid_of(floats), {1, 1, 1}, {operand_of(above, false), {}, {}}, Halving::above};
    for (size_t i = 0; i < 3; i++) {
      Operand::Axis &axis = step.operands[Halving::above].axes[i];
      axis.times = axis.extent > step.region[i].size() ? 2 : 1;
      axis.margin = axis.times == 2 ? axis.extent % 2 : 0;
    }
    if (compressed || &level != &levels.back()) {
      floats.place = scratch(texels.place, floats.count * floats.element.bytes());
      step.operands[Halving::kept] = operand_of(floats, true);
    }
    if (!compressed) {
      cells.dims[3].extent = level.desc.channels; // with alpha, even if the tensor has none
      step.operands[Halving::stored] = operand_of(cells, true);
    }
    transforms.push_back(step);
    if (compressed)
      plan_compression(transforms, cells, floats, format, Direction::into_array, {});
    above = floats;
    rule = {.saturate = rule.saturate, .opaque = rule.opaque};
  }
}

} // namespace dlf
