#include "texture.hpp"

#include "array_format.hpp"
#include "request.hpp"

#include <dlferry/texture.h>

namespace dlf::python {
namespace {

using namespace nb::literals;

ArrayFormat compressed_format(nb::handle format) {
  const ArrayFormat chosen = ArrayFormat::of(format);
  if (chosen.info.block_edge == 1)
    invalid("format is {}, which is not compressed; name one of BC1 to BC7, such as 'BC7_UNORM'", chosen.info.name);
  return chosen;
}

std::vector<int64_t> block_shape(const DLTensor &texels, const dlf_options &options, const ArrayFormat &format) {
  std::vector<int64_t> shape = shape_after_axes(texels, options);
  if (texels.dtype.lanes > 1 || shape.size() == 2)
    shape.push_back(texels.dtype.lanes);
  if (shape.size() != 3 && shape.size() != 4)
    invalid("texels has {} axes; it must be [height, width, channels], and may have one more axis in front",
            texels.ndim);
  shape.back() = format.info.values;
  for (int64_t &extent : std::span(shape).last(3).first(2))
    extent = extent / format.info.block_edge + (extent % format.info.block_edge != 0 ? 1 : 0);
  return shape;
}

Tensor compress(nb::handle texels, nb::handle format, nb::handle device, bool non_blocking, bool background,
                const nb::kwargs &keywords) {
  const ArrayFormat chosen = compressed_format(format);
  Request request(keywords, mode_of(non_blocking, background));
  ContextRef context = device.is_none() ? nullptr : context_of(device);
  if (context)
    request.destination(context.get());
  const dlf_tensor *from = request.source(texels, "texels");
  if (!context)
    context = context_of(name_of(from->dl_tensor.device));
  const dlf_options &options = request.options(from->dl_tensor.ndim);
  const MemoryRef blocks =
      request.allocate(context.get(), chosen.info.dtype, block_shape(from->dl_tensor, options, chosen));
  request.check(
      without_gil([&] { return dlf_compress(blocks->tensor, from, chosen.number, &options, request.done()); }));
  request.finish();
  return Tensor(blocks);
}

nb::object compress_into(nb::handle blocks, nb::handle texels, nb::handle format, bool non_blocking, bool background,
                         const nb::kwargs &keywords) {
  const uint32_t number = compressed_format(format).number;
  Request request(keywords, mode_of(non_blocking, background));
  const dlf_tensor *to = request.destination(blocks, "blocks");
  const dlf_tensor *from = request.source(texels, "texels");
  const dlf_options &options = request.options(from->dl_tensor.ndim);
  request.check(without_gil([&] { return dlf_compress(to, from, number, &options, request.done()); }));
  return request.finish();
}

nb::object decompress_into(nb::handle texels, nb::handle blocks, nb::handle format, bool non_blocking, bool background,
                           const nb::kwargs &keywords) {
  const uint32_t number = compressed_format(format).number;
  Request request(keywords, mode_of(non_blocking, background));
  const dlf_tensor *to = request.destination(texels, "texels");
  const dlf_tensor *from = request.source(blocks, "blocks");
  const dlf_options &options = request.options(to->dl_tensor.ndim);
  request.check(without_gil([&] { return dlf_decompress(to, from, number, &options, request.done()); }));
  return request.finish();
}

} // namespace

void bind_texture(nb::module_ &module) {
  module.def("compress", compress, "texels"_a.none(), "format"_a, "device"_a = nb::none(), nb::kw_only(),
             "non_blocking"_a = false, "background"_a = false, "options"_a,
             "Encodes texels [height, width, channels] in one of the formats BC1 to BC7, which needs no GPU.\n\n"
             "It gives uint8 [height / 4, width / 4, 8 or 16], rounded up, on `device`, or by default where the texels "
             "lie. Both may have one more axis in front. It takes `axes`, the streams and `run_on` as copy() does.");
  module.def("compress_into", compress_into, "blocks"_a.none(), "texels"_a.none(), "format"_a, nb::kw_only(),
             "non_blocking"_a = false, "background"_a = false, "options"_a,
             "As compress(), into a tensor that exists.");
  module.def("decompress_into", decompress_into, "texels"_a.none(), "blocks"_a.none(), "format"_a, nb::kw_only(),
             "non_blocking"_a = false, "background"_a = false, "options"_a,
             "Decodes blocks into `texels`, whose shape gives the image's size. Floats get what a texture reads.");
}

} // namespace dlf::python
