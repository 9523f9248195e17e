// Whole video arrays as RGB, and floats in UNORM_INT_101010_2.
#include "api/video.hpp"
#include "core/dtype.hpp"
#include "core/error.hpp"

namespace dlf {
namespace {

// YUY2 stores Y, U, Y and V in one texel, where Y210 takes two.
int64_t pixels_per_texel(const ArrayFormat &format) {
  return format.samples.order == VideoSamples::yuyv && format.values == 4 ? 2 : 1;
}

// In pixels.
Box box_of(const ArrayDesc &array, const uint64_t *origin, const RgbSide &rgb) {
  const ArrayFormat &format = *array.format;
  rgb.require_image(array.depth > 0);
  const std::array sizes{array.width, array.height, array.depth};
  const std::array<int64_t, 3> each{pixels_per_texel(format), 1, 1},
      grid{format.samples.across, format.samples.down, 1};
  constexpr std::array names{"width", "height", "depth"};
  Box box{};
  for (size_t i = 0; i < 3; i++) {
    const uint64_t start = origin ? origin[i] : 0, size = std::max<uint64_t>(sizes[i], 1);
    box.extent[i] = i + 1 < rgb.nest.size() ? rgb.nest[i + 1].extent : 1;
    if (start > size || std::cmp_greater(box.extent[i], (size - start) * each[i]))
      invalid("the box lies outside the array: {} covers {} texels from origin[{}] = {}, but the array's {} is {}",
              rgb.tensor.name, (box.extent[i] + each[i] - 1) / each[i], i, start, names[i], sizes[i]);
    box.origin[i] = static_cast<int64_t>(start) * each[i];
    if (box.origin[i] % grid[i] != 0)
      invalid("origin[{}] is {}, which is off the chroma grid of {}; it must be even", i, start, format.name);
    if (!rgb.written && box.extent[i] % grid[i] != 0)
      invalid("the {} of {} is {}, which ends off the chroma grid of {}; it must be even", names[i], rgb.tensor.name,
              box.extent[i], format.name);
  }
  return box;
}

// The stored values of one plane that a box of pixels has.
View values_of(cuda::Array &plane, const ArrayFormat &format, bool has_chroma, const Box &box, const RgbSide &rgb) {
  const ArrayGrid grid(plane.desc(), false);
  const int64_t across = has_chroma ? format.samples.across : 1, down = has_chroma ? format.samples.down : 1;
  const int64_t values = format.samples.order == VideoSamples::yuyv ? 4 : grid.values;
  View view = rgb.tensor;
  view.name = rgb.written ? "src" : "dst";
  view.label = {kDLCUDA, 0};
  view.element = element_of(format.stored);
  view.dtype = dtype_of(format.stored);
  view.dims = {{box.extent[2], grid.slice},
               {(box.extent[1] + down - 1) / down, grid.row},
               {(box.extent[0] + across - 1) / across, values},
               {values, 1}};
  view.place = plane.place();
  view.place.offset_bits =
      (box.origin[0] / across * values + box.origin[1] / down * grid.row + box.origin[2] * grid.slice) *
      view.element.bits;
  return view;
}

} // namespace

void transfer_rgb(const std::shared_ptr<cuda::Array> &array, const uint64_t *origin, const dlf_tensor *tensor,
                  Direction direction, const Options &options, dlf_event **done) {
  const ArrayFormat &format = *array->desc().format;
  if (!format.video)
    invalid("options.color is for a whole video array, and {} is no video format; leave it out", format.name);
  VideoCall call(tensor, direction == Direction::out_of_array, options);
  if (format.samples.bits && call.color().bits)
    invalid("the colour has {} bits, but {} says where its samples' bits lie; leave them out", call.color().bits,
            format.name);
  const Box box = box_of(array->desc(), origin, call.rgb());

  Transfer transfer;
  transfer.plan.kept.push_back(array); // and so its planes
  std::vector<View> planes;
  planes.reserve(format.planes);
  for (uint32_t i = 0; i < format.planes; i++)
    planes.push_back(values_of(*array->part(0, i), format, i > 0 || format.planes == 1, box, call.rgb()));
  call.plan(transfer, planes, format.samples);
  const Ordering ordering = transfer.streams.ordering(options.run);
  ordering.refuse_capture("a transfer to or from an array");
  std::move(transfer).run_once(options, ordering, done);
}

bool packs_texels(const ArrayDesc &array, const View &tensor) {
  return array.format->kind == ArrayFormat::packed && !array.format->video &&
         format_of(tensor.element.type).family == Family::floating;
}

void add_packing(Request &request, Plan &plan, cuda::Array &array, std::span<const uint64_t, 3> origin, View texels) {
  const ArrayDesc &desc = array.desc();
  if (desc.levels > 0)
    fail(Code::unsupported,
         "mipmaps of {} are not generated; write its levels one by one, which are parts of the array",
         desc.format->name);
  const size_t spatial = 1 + (desc.height > 0) + (desc.depth > 0);
  const Dim channels = texels.dims.size() == spatial + 1 ? texels.dims.back() : Dim{};
  if (channels.extent != 3 && channels.extent != 4)
    invalid("{} has the shape {}, but the texels of this array are [{}{}width, 3 or 4 channels]", texels.name,
            texels.shape_text(), desc.depth ? "depth, " : "", desc.height ? "height, " : "");
  // The box is that of a tensor with a word in place of each texel.
  View words = texels;
  words.element = element_of(desc.format->stored);
  words.dtype = dtype_of(desc.format->stored);
  words.dims.back() = {1, 0};
  ArrayBox box(desc, array.place(), words, origin, Direction::into_array);
  texels.dims = box.tensor.dims;
  texels.dims.back() = channels;
  request.add_streams(box.cells, texels);
  if (!texels.empty())
    plan.transforms.push_back(plan_packing(box.cells, texels));
}

} // namespace dlf
