// CUDA arrays and their formats.
#include "backends/cuda/array.hpp"
#include "api/boundary.hpp"
#include "api/context.hpp"
#include "api/event.hpp"
#include "api/request.hpp"
#include "core/dtype.hpp"

#include <dlferry/cuda.h>

using namespace dlf;

struct dlf_cuda_array {
  std::shared_ptr<cuda::Array> array;
};

namespace {

constexpr size_t first_format_info_size = 40, first_desc_size = 48, first_texture_desc_size = 24;

dlf_cuda_array *handle_of(std::shared_ptr<cuda::Array> array) {
  return std::make_unique<dlf_cuda_array>(std::move(array)).release();
}

Device &gpu_of(dlf_context *context) {
  if (required(context, "context").label.device_type != kDLCUDA)
    invalid("context is {}, but an array lives in a GPU's own memory; open \"cuda\"", context->description);
  return *context->device;
}

void transfer(const std::shared_ptr<cuda::Array> &array, const uint64_t *origin, const View &tensor,
              Direction direction, const Options &options, dlf_event **done) {
  if (options.scale || options.bias)
    fail(Code::unsupported, "options.{} cannot apply to an array; scale the tensor in a copy of its own",
         options.scale ? "scale" : "bias");
  static constexpr std::array<uint64_t, 3> corner{};
  ArrayBox box(array->desc(), array->place(), tensor, std::span<const uint64_t, 3>(origin ? origin : corner.data(), 3),
               direction);
  Transfer transfer;
  Request request(options, transfer);
  direction == Direction::into_array ? request.add(box.cells, box.tensor) : request.add(box.tensor, box.cells);
  request.finish();
  transfer.plan.kept.push_back(array);
  const Ordering ordering = transfer.streams.ordering(options.run);
  ordering.refuse_capture("a transfer to or from an array");
  std::move(transfer).run_once(options, ordering, done);
}

// `axes` permutes the source. An array cannot be permuted, so the destination takes the inverse instead.
void unpermute(View &dst, const Options &options) {
  View checked = dst;
  permute(checked, options);
  const SmallVector<Dim, 8> before = dst.dims;
  for (size_t i = 0; i < options.axes.size(); i++)
    dst.dims[options.axes[i]] = before[i];
}

} // namespace

uint32_t dlf_cuda_format_at(size_t index) { return index < array_formats().size() ? array_formats()[index].number : 0; }

dlf_error *dlf_cuda_format_get_info(uint32_t format, dlf_cuda_format_info *info) {
  return guarded([&] {
    const ArrayFormat &found = array_format(format);
    write_struct(info,
                 {.cu_flags = found.needed_flags(),
                  .name = found.name,
                  .dtype = dtype_of(found.stored),
                  .values = found.values,
                  .channels = found.channels,
                  .block_edge = static_cast<uint32_t>(found.block_edge()),
                  .planes = found.planes,
                  .normalized = found.kind == ArrayFormat::normalised},
                 first_format_info_size, "info");
  });
}

dlf_error *dlf_cuda_format_for(const DLDataType *dtype, uint32_t channels, int32_t normalized, uint32_t *format) {
  return guarded([&] {
    uint32_t &result = required(format, "format") = 0;
    result = array_format_for(required(dtype, "dtype"), channels, normalized != 0).number;
  });
}

dlf_error *dlf_cuda_array_create(dlf_context *context, const dlf_cuda_array_desc *desc, dlf_cuda_array **array) {
  return guarded([&] {
    dlf_cuda_array *&result = cleared(array, "array");
    const dlf_cuda_array_desc given = read_struct(desc, first_desc_size, "desc");
    if (given.reserved)
      fail(Code::unsupported, "desc.reserved is {}, which this version does not know; set it to 0", given.reserved);
    const ArrayDesc wanted{&array_format(given.format),
                           given.width,
                           given.height,
                           given.depth,
                           given.channels,
                           given.cu_flags,
                           given.levels};
    result = handle_of(cuda::create_array(gpu_of(context), wanted));
  });
}

dlf_error *dlf_cuda_array_adopt(dlf_context *context, void *cu_array, dlf_cuda_array **array) {
  return guarded([&] {
    dlf_cuda_array *&result = cleared(array, "array");
    if (!cu_array)
      invalid("cu_array is NULL");
    result = handle_of(cuda::adopt_array(gpu_of(context), cu_array));
  });
}

dlf_error *dlf_cuda_array_part(dlf_cuda_array *array, uint32_t level, uint32_t plane, dlf_cuda_array **part) {
  return guarded([&] {
    dlf_cuda_array *&result = cleared(part, "part");
    result = handle_of(required(array, "array").array->part(level, plane));
  });
}

dlf_error *dlf_cuda_array_get_desc(dlf_cuda_array *array, dlf_cuda_array_desc *desc, void **native) {
  return guarded([&] {
    if (native)
      *native = nullptr;
    const ArrayDesc &own = required(array, "array").array->desc();
    write_struct(desc, {0, own.format->number, own.width, own.height, own.depth, own.channels, own.flags, own.levels},
                 first_desc_size, "desc");
    if (native)
      *native = array->array->native();
  });
}

dlf_error *dlf_cuda_array_write(dlf_cuda_array *dst, const uint64_t *origin, const dlf_tensor *src,
                                const dlf_options *options, dlf_event **done) {
  return guarded([&] {
    clear(done);
    const std::shared_ptr<cuda::Array> &array = required(dst, "dst").array;
    const Options checked = read_options(options);
    if (const Type stored = array->desc().format->stored;
        checked.dtype && (type_of(*checked.dtype, "options.dtype") != stored ||
                          (checked.dtype->lanes > 1 && checked.dtype->lanes != array->desc().cell_values())))
      invalid("options.dtype is {}, but dst stores {}; leave it out of a copy", dtype_name(*checked.dtype),
              type_name(stored));
    transfer(array, origin, source_of(src, checked), Direction::into_array, checked, done);
  });
}

dlf_error *dlf_cuda_array_read(const dlf_tensor *dst, dlf_cuda_array *src, const uint64_t *origin,
                               const dlf_options *options, dlf_event **done) {
  return guarded([&] {
    clear(done);
    const std::shared_ptr<cuda::Array> &array = required(src, "src").array;
    const Options checked = read_options(options);
    View tensor = destination_of(dst, checked);
    unpermute(tensor, checked);
    transfer(array, origin, tensor, Direction::out_of_array, checked, done);
  });
}

dlf_error *dlf_cuda_array_get_surface(dlf_cuda_array *array, uint64_t *surface) {
  return guarded([&] {
    uint64_t &result = required(surface, "surface") = 0;
    result = required(array, "array").array->surface();
  });
}

dlf_error *dlf_cuda_array_get_texture(dlf_cuda_array *array, const dlf_cuda_texture_desc *desc, uint64_t *texture) {
  return guarded([&] {
    uint64_t &result = required(texture, "texture") = 0;
    const auto given = desc ? read_struct(desc, first_texture_desc_size, "desc") : dlf_cuda_texture_desc{};
    result = required(array, "array")
                 .array->texture({given.cu_flags, given.filter_mode, std::to_array(given.address_modes)});
  });
}

void dlf_cuda_array_release(dlf_cuda_array *array) { std::default_delete<dlf_cuda_array>()(array); }
