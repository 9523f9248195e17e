#include "array.hpp"

#include "array_format.hpp"
#include "request.hpp"
#include "video.hpp"

#include <nanobind/stl/shared_ptr.h>

#include <algorithm>
#include <array>

namespace dlf::python {
namespace {

using namespace nb::literals;
using ArrayRef = std::shared_ptr<dlf_cuda_array>;

// As cuda.h numbers them.
constexpr uint32_t layered_flag = 1, surface_flag = 2, cubemap_flag = 4;
constexpr uint32_t read_as_integer_flag = 1, normalized_coordinates_flag = 2;
constexpr std::array filter_modes{"point", "linear"};
constexpr std::array address_modes{"wrap", "clamp", "mirror", "border"};

class Array {
public:
  template <class Make> static Array made_by(const Make &make) {
    dlf_cuda_array *made = nullptr;
    check(without_gil([&] { return make(&made); }));
    Array array;
    array.array_ = {made, [](dlf_cuda_array *released) {
                      WithoutGil unlocked; // freeing may wait
                      dlf_cuda_array_release(released);
                    }};
    check(dlf_cuda_array_get_desc(made, &array.desc, &array.native_));
    return array;
  }

  // A reference of the caller's own, so that another thread's close() cannot pull it away. No stream orders an array,
  // so this first waits for its background transfer.
  ArrayRef retain() const {
    settle();
    if (!array_)
      invalid("the array is closed");
    return array_;
  }
  uintptr_t native() const {
    retain();
    return std::bit_cast<uintptr_t>(native_);
  }
  void close() {
    settle();
    array_.reset();
  }
  // Takes what Request::finish gives.
  void follow(nb::handle event) const { *background_ = event.is_none() ? nullptr : nb::cast<EventRef>(event); }
  void share_order_with(const Array &whole) { background_ = whole.background_; }

  dlf_cuda_array_desc desc{.struct_size = sizeof(desc)};

private:
  void settle() const {
    if (const EventRef last = *background_; last && !last->has_reported_failure())
      last->precede(std::nullopt);
  }

  ArrayRef array_;
  void *native_ = nullptr;
  std::shared_ptr<EventRef> background_ = std::make_shared<EventRef>(); // the last one of the array and all its parts
};

uint32_t count_of(nb::handle value, const char *name) { return integer_of(value, name, 0, UINT32_MAX); }

uint32_t flags_of(bool layered, bool cubemap, bool surface) {
  return (layered ? layered_flag : 0) | (cubemap ? cubemap_flag : 0) | (surface ? surface_flag : 0);
}

Array create(nb::handle device, const dlf_cuda_array_desc &desc) {
  ContextRef context = context_of(device);
  return Array::made_by([&](dlf_cuda_array **made) { return dlf_cuda_array_create(context.get(), &desc, made); });
}

void construct(Array *self, nb::handle format, nb::handle width, nb::handle height, nb::handle depth,
               nb::handle channels, nb::handle levels, bool layered, bool cubemap, bool surface, nb::handle flags,
               nb::handle device) {
  auto extent = [](nb::handle value, const char *name) { return static_cast<uint64_t>(integer_of(value, name, 0)); };
  std::construct_at(
      self,
      create(device, {sizeof(dlf_cuda_array_desc), ArrayFormat::of(format).number, extent(width, "width"),
                      extent(height, "height"), extent(depth, "depth"), count_of(channels, "channels"),
                      count_of(flags, "flags") | flags_of(layered, cubemap, surface), count_of(levels, "levels")}));
}

Array adopt(uintptr_t native, nb::handle device) {
  ContextRef context = context_of(device);
  return Array::made_by(
      [&](dlf_cuda_array **made) { return dlf_cuda_array_adopt(context.get(), std::bit_cast<void *>(native), made); });
}

Array part(const Array &self, nb::handle level, nb::handle plane) {
  ArrayRef whole = self.retain();
  uint32_t which_level = count_of(level, "level"), which_plane = count_of(plane, "plane");
  Array part = Array::made_by(
      [&](dlf_cuda_array **made) { return dlf_cuda_array_part(whole.get(), which_level, which_plane, made); });
  part.share_order_with(self);
  return part;
}

nb::tuple stored_shape(const Array &self) {
  const dlf_cuda_array_desc &desc = self.desc;
  dlf_cuda_format_info info = ArrayFormat(desc.format).info;
  auto cells = [&](uint64_t texels) { return (texels + info.block_edge - 1) / info.block_edge; };
  nb::list shape;
  for (uint64_t extent : {desc.depth, cells(desc.height), cells(desc.width)})
    if (extent != 0)
      shape.append(extent);
  shape.append(info.values ? info.values : desc.channels);
  return nb::tuple(shape);
}

std::array<uint64_t, 3> origin_of(nb::handle origin) {
  std::vector<int64_t> given = integers_of(origin, "origin", 0);
  std::array<uint64_t, 3> corner{};
  if (given.size() > corner.size())
    invalid("origin has {} numbers; it is (x, y, z), and those left out are 0", given.size());
  std::ranges::copy(given, corner.begin());
  return corner;
}

nb::object write(nb::handle_t<Array> object, nb::handle src, nb::handle origin, bool background,
                 const nb::kwargs &keywords) {
  const auto &self = nb::cast<const Array &>(object);
  ArrayRef array = self.retain();
  std::array<uint64_t, 3> corner = origin_of(origin);
  const std::optional<dlf_color> color = take_color(keywords);
  Request request(keywords, mode_of(false, background));
  request.hold(object);
  const dlf_tensor *from = request.source(src, "src");
  dlf_options &options = request.options(from->dl_tensor.ndim);
  options.color = color ? &*color : nullptr;
  check(without_gil([&] { return dlf_cuda_array_write(array.get(), corner.data(), from, &options, request.done()); }));
  nb::object event = request.finish();
  self.follow(event);
  return event;
}

nb::object read(nb::handle_t<Array> object, nb::handle dst, nb::handle origin, bool background,
                const nb::kwargs &keywords) {
  const auto &self = nb::cast<const Array &>(object);
  ArrayRef array = self.retain();
  std::array<uint64_t, 3> corner = origin_of(origin);
  const std::optional<dlf_color> color = take_color(keywords);
  Request request(keywords, mode_of(false, background));
  request.hold(object);
  const dlf_tensor *to = request.destination(dst, "dst");
  dlf_options &options = request.options(to->dl_tensor.ndim);
  options.color = color ? &*color : nullptr;
  request.check(
      without_gil([&] { return dlf_cuda_array_read(to, array.get(), corner.data(), &options, request.done()); }));
  nb::object event = request.finish();
  self.follow(event);
  return background ? event : nb::borrow(dst);
}

// [depth, height, width, channels], with 0 for an axis that is absent. The number of axes says which is which.
std::array<uint64_t, 4> extents_of(const DLTensor &view, const dlf_options &options, bool has_layers) {
  std::vector<int64_t> shape = shape_after_axes(view, options);
  if (std::ranges::any_of(shape, [](int64_t extent) { return extent <= 0; }))
    invalid("x is empty, and an array cannot be");
  if (view.dtype.lanes > 1 || shape.size() < (has_layers ? 4U : 3U))
    shape.push_back(view.dtype.lanes);
  if (shape.size() < 2 || shape.size() > 4)
    invalid("x has {} axes; it must be [width], [height, width], [height, width, channels] or [depth, height, width, "
            "channels]",
            view.ndim);
  std::array<uint64_t, 4> extents{};
  std::ranges::copy_backward(shape, extents.end());
  return extents;
}

Array to_array(nb::handle x, nb::handle device, nb::handle format, nb::handle levels, bool normalized, bool layered,
               bool cubemap, bool surface, const nb::kwargs &keywords) {
  if (normalized && !format.is_none())
    invalid("normalized chooses a format, and so does format; give one of them");
  const std::optional<dlf_color> color = take_color(keywords);
  Request request(keywords);
  const dlf_tensor *from = request.source(x, "x");
  dlf_options &options = request.options(from->dl_tensor.ndim);
  options.color = color ? &*color : nullptr;
  auto [depth, height, width, values] = extents_of(from->dl_tensor, options, layered || cubemap);
  if (uint8_t code = from->dl_tensor.dtype.code; normalized && code != kDLInt && code != kDLUInt)
    invalid("normalized takes the 8-bit or 16-bit integer codes in x; to scale floats into codes, name their format, "
            "as in format='UNORM_INT8X4'");
  auto channels = static_cast<uint32_t>(std::min<uint64_t>(values, UINT32_MAX));
  ArrayFormat chosen =
      format.is_none() ? ArrayFormat::storing(from->dl_tensor.dtype, channels, normalized) : ArrayFormat::of(format);
  const DLDataType dtype = from->dl_tensor.dtype;
  const bool holds_blocks = dtype.code == kDLUInt && dtype.bits == 8 && values == chosen.info.values;
  uint32_t edge = holds_blocks ? chosen.info.block_edge : 1, own_channels = channels == 3 ? 4 : channels;
  // A texel of these formats is two pixels, and a video array's width is even.
  if (const std::string_view name = chosen.info.name; color && (name == "YUY2" || name == "UINT8_PACKED_422")) {
    if (width % 4 != 0)
      invalid("x is {} pixels wide, but a {} array holds a multiple of 4", width, chosen.info.name);
    width /= 2;
  }
  Array array = create(device, {sizeof(dlf_cuda_array_desc), chosen.number, width * edge, height * edge, depth,
                                chosen.info.channels ? 0 : own_channels, flags_of(layered, cubemap, surface),
                                count_of(levels, "levels")});
  ArrayRef made = array.retain();
  check(without_gil([&] { return dlf_cuda_array_write(made.get(), nullptr, from, &options, nullptr); }));
  return array;
}

uint64_t texture(const Array &self, nb::handle filter, nb::handle address, bool normalized_coordinates,
                 bool read_as_integer, nb::handle flags) {
  ArrayRef array = self.retain();
  dlf_cuda_texture_desc desc{sizeof(desc), count_of(flags, "flags"), choice_of(filter, "filter", filter_modes)};
  desc.cu_flags |=
      (normalized_coordinates ? normalized_coordinates_flag : 0) | (read_as_integer ? read_as_integer_flag : 0);
  nb::list modes = address.is_none()                  ? nb::list()
                   : nb::isinstance<nb::str>(address) ? nb::list(nb::make_tuple(address, address, address))
                                                      : nb::list(address);
  if (modes.size() > std::size(desc.address_modes))
    invalid("address has {} modes; it has one for each of x, y and z", modes.size());
  const bool is_normalized = (desc.cu_flags & normalized_coordinates_flag) != 0 || self.desc.levels > 0;
  for (size_t i = 0; i < modes.size(); ++i) {
    desc.address_modes[i] = choice_of(modes[i], "address", address_modes);
    // The GPU would clamp instead, and the library cannot tell this mode, which is 0, from none.
    if (desc.address_modes[i] == 0 && !is_normalized)
      invalid("address is 'wrap', which needs normalized_coordinates=True");
  }
  uint64_t object = 0;
  check(without_gil([&] { return dlf_cuda_array_get_texture(array.get(), &desc, &object); }));
  return object;
}

uint64_t surface(const Array &self) {
  ArrayRef array = self.retain();
  uint64_t object = 0;
  check(without_gil([&] { return dlf_cuda_array_get_surface(array.get(), &object); }));
  return object;
}

template <auto field> auto described(const Array &self) { return self.desc.*field; }

} // namespace

void bind_array(nb::module_ &module) {
  using Desc = dlf_cuda_array_desc;
  nb::class_<Array>(module, "Array", nb::is_final(), "A CUDA array, or one level or plane of one.")
      .def("__init__", construct, "format"_a, "width"_a, "height"_a = 0, "depth"_a = 0, nb::kw_only(), "channels"_a = 0,
           "levels"_a = 0, "layered"_a = false, "cubemap"_a = false, "surface"_a = false, "flags"_a = 0,
           "device"_a = "cuda",
           "A new array with undefined contents. Sizes count texels, and are 0 for an axis that is absent. `flags` are "
           "further CUDA_ARRAY3D_* ones.")
      .def_static("adopt", adopt, "native"_a, "device"_a = "cuda", "Borrows a CUarray, which must outlive the result.")
      .def_prop_ro("format", [](const Array &self) { return ArrayFormat(self.desc.format); })
      .def_prop_ro("width", described<&Desc::width>)
      .def_prop_ro("height", described<&Desc::height>)
      .def_prop_ro("depth", described<&Desc::depth>)
      .def_prop_ro("channels", described<&Desc::channels>)
      .def_prop_ro("levels", described<&Desc::levels>)
      .def_prop_ro("flags", described<&Desc::cu_flags>)
      .def_prop_ro("shape", stored_shape, "That of a tensor of all its stored values: blocks, where it is compressed.")
      .def_prop_ro("native", &Array::native, "The CUarray, or the CUmipmappedArray where there are levels.")
      .def("part", part, nb::kw_only(), "level"_a = 0, "plane"_a = 0,
           "One mipmap level or plane, which keeps this array alive. Its textures and surface live as long as this "
           "array.")
      .def("write", write, "src"_a.none(), "origin"_a = nb::tuple(), nb::kw_only(), "background"_a = false, "options"_a,
           "Copies a tensor [depth, height, width, channels], without the axes that the array lacks, into the box at "
           "`origin`, which is (x, y, z). Texels are encoded for a compressed format, and fill every level of a whole "
           "mipmapped array. It takes the options of copy(), and has finished on return. With `color` and the other "
           "options "
           "of rgb_to_yuv(), a video array takes RGB; only then do scale and bias apply. With `background` it returns "
           "an Event, which the array's other methods wait for.")
      .def("read", read, "dst"_a.none(), "origin"_a = nb::tuple(), nb::kw_only(), "background"_a = false, "options"_a,
           "Copies the box at `origin` into `dst`, and returns `dst`, or with `background` an Event. A float tensor "
           "gets scaled or decoded texels. With `color`, a video array is read as RGB, as by yuv_to_rgb().")
      .def("texture", texture, nb::kw_only(), "filter"_a = "point", "address"_a = nb::none(),
           "normalized_coordinates"_a = false, "read_as_integer"_a = false, "flags"_a = 0,
           "A CUtexObject, which lives as long as the array. `address` is one mode, or one for each of x, y and z; by "
           "default normalized coordinates wrap, and others clamp. "
           "`flags` are further CU_TRSF_* ones; those that the format needs are added.")
      .def("surface", surface, "A CUsurfObject, which lives as long as the array. It needs surface=True.")
      .def("close", &Array::close, "Releases the array. It and its objects last until its parts are closed too.")
      .def("__enter__", [](nb::handle_t<Array> self) { return nb::borrow(self); })
      .def("__exit__", [](Array &self, const nb::args &) { self.close(); })
      .def("__repr__", [](const Array &self) {
        return nb::str("<dlferry.Array: {} {}>").format(ArrayFormat(self.desc.format).info.name, stored_shape(self));
      });

  module.def(
      "to_array", to_array, "x"_a.none(), "device"_a = "cuda", nb::kw_only(), "format"_a = nb::none(), "levels"_a = 0,
      "normalized"_a = false, "layered"_a = false, "cubemap"_a = false, "surface"_a = false, "options"_a,
      "A new Array that holds `x`, with the options of Array.write().\n\n"
      "After `axes`, `x` is [width], [height, width], [height, width, channels] or [depth, height, width, "
      "channels]; with `layered` or `cubemap`, three axes are [depth, height, width]. Without `format` the "
      "array stores the type of `x`, as UNORM or SNORM codes if `normalized`. A compressed format takes texels or its "
      "own blocks. `levels` makes that many mipmap levels, and fills them with a box filter.");
}

} // namespace dlf::python
