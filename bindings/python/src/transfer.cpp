#include "transfer.hpp"

#include <array>
#include <span>

namespace dlf::python {
namespace {

using namespace nb::literals;

Tensor to(nb::handle x, nb::handle device, nb::handle dtype, bool copy, bool non_blocking, bool background,
          const nb::kwargs &keywords) {
  ContextRef context = context_of(device);
  Request request(keywords, mode_of(non_blocking, background));
  request.destination(context.get());
  const dlf_tensor *source = request.source(x, "x");
  dlf_options &options = request.options(source->dl_tensor.ndim);
  if (!dtype.is_none())
    options.dtype = dtype_of(dtype);
  MemoryRef result = copy || request.done() ? clone_to(source, context.get(), options, request.done())
                                            : move_to(request.share_source(), context.get(), options);
  if (request.done())
    request.result(result);
  request.finish();
  return Tensor(std::move(result));
}

// Host copies up to this size keep the GIL: they take microseconds, and winning it back can take milliseconds.
// It was not tuned.
constexpr double brief_elements = 4096;

bool is_brief(const DLTensor &view) {
  if (view.device.device_type != kDLCPU || view.ndim < 0 || (view.ndim > 0 && !view.shape))
    return false;
  double elements = view.dtype.lanes;
  for (int64_t extent : std::span(view.shape, view.ndim))
    elements *= static_cast<double>(extent);
  return elements <= brief_elements;
}

nb::object copy_batch(nb::handle dsts, nb::handle srcs, nb::handle pairs, bool non_blocking, bool background,
                      const nb::kwargs &keywords) {
  Request request(keywords, mode_of(non_blocking, background));
  const Batch batch(request, dsts, srcs, pairs);
  const dlf_options &options = request.options(batch.ndim());
  request.check(without_gil(
      [&] { return dlf_copy_batch(batch.to.size(), batch.to.data(), batch.from.data(), &options, request.done()); }));
  return request.finish();
}

nb::object copy_indexed(nb::handle dst, nb::handle src, bool non_blocking, bool background,
                        const nb::kwargs &keywords) {
  Request request(keywords, mode_of(non_blocking, background));
  const dlf_tensor *to = request.destination(dst, "dst");
  const dlf_tensor *from = request.source_for(to, src, "src");
  dlf_options &options = request.options(from->dl_tensor.ndim);
  const dlf_tensor *to_index = std::exchange(options.dst_index, nullptr);
  const dlf_tensor *from_index = std::exchange(options.src_index, nullptr);
  request.check(
      without_gil([&] { return dlf_copy_indexed(to, to_index, from, from_index, &options, request.done()); }));
  return request.finish();
}

nb::str explain(nb::handle dst, nb::handle src, const nb::kwargs &keywords) {
  Request request(keywords);
  const dlf_tensor *to = request.destination(dst, "dst");
  const dlf_tensor *from = request.source_for(to, src, "src");
  const dlf_options &options = request.describe(from->dl_tensor.ndim);
  std::array<char, 4096> text{};
  check(without_gil([&] { return dlf_explain(to, from, &options, text.data(), text.size()); }));
  return nb::str(text.data());
}

} // namespace

nb::object copy(nb::handle dst, nb::handle src, bool non_blocking, bool background, const nb::kwargs &keywords) {
  Request request(keywords, mode_of(non_blocking, background));
  const dlf_tensor *to = request.destination(dst, "dst");
  const dlf_tensor *from = request.source_for(to, src, "src");
  const dlf_options &options = request.options(from->dl_tensor.ndim);
  auto call = [&] { return dlf_copy(to, from, &options, request.done()); };
  bool may_wait = options.stream || (options.flags & (DLF_SOURCE_STREAM | DLF_BACKGROUND)) != 0 || options.run_on ||
                  request.tensor_count() > 2;
  request.check(!may_wait && is_brief(from->dl_tensor) && is_brief(to->dl_tensor) ? call() : without_gil(call));
  return request.finish();
}

Batch::Batch(Request &request, nb::handle dsts, nb::handle srcs, nb::handle pairs) {
  request.read_pairs(pairs);
  // A hint may be any number, so only a list's own length is believed.
  const size_t count = PyList_CheckExact(dsts.ptr()) ? nb::len(dsts) : 0;
  request.reserve(2 * count);
  to.reserve(count);
  for (nb::handle dst : in_order(dsts, "dsts", "a sequence of tensors"))
    to.push_back(request.destination(dst, "dsts", std::ssize(to)));
  from.reserve(to.size());
  for (nb::handle src : in_order(srcs, "srcs", "a sequence of tensors"))
    from.push_back(from.size() < to.size() ? request.source_for(to[from.size()], src, "srcs", std::ssize(from))
                                           : nullptr);
  if (to.size() != from.size())
    invalid("dsts has {} tensors and srcs has {}; they must pair up", to.size(), from.size());
  if (const size_t entries = request.pair_count().value_or(to.size()); entries != to.size())
    invalid("pairs has {} entries, but the batch has {} pairs; give a dict or None for each", entries, to.size());
}

void bind_transfers(nb::module_ &module) {
  module.def(
      "to", to, "x"_a.none(), "device"_a.none(), nb::kw_only(), "dtype"_a = nb::none(), "copy"_a = false,
      "non_blocking"_a = false, "background"_a = false, "options"_a,
      "Gives `x` as a dense row-major Tensor on `device`, with the options of copy().\n\n"
      "It shares the memory of `x` where nothing has to change, unless `copy`, `non_blocking` or `background` is set.");
  module.def("copy", copy, "dst"_a.none(), "src"_a.none(), nb::kw_only(), "non_blocking"_a = false,
             "background"_a = false, "options"_a,
             R"(Copies `src` into `dst`, converting its type. Strides are free, and the two may overlap.
A number as `src` fills `dst`.

It has finished on return, unless one of the first two options is set: it then returns an Event.

non_blocking: a transfer among a GPU's memory and pinned memory is only queued, and later work on its stream follows it.
background: any transfer returns at once. Other libraries follow it only once the Event is waited for or ordered.
axes: result axis i is source axis axes[i], as in numpy.transpose.
scale, bias: result = source * scale + bias, in float32. Numbers, lists or real tensors that broadcast.
block: the extent of a block along each axis, or None for a whole axis. Factors then have an element for each block.
scale_out: quantises. Each block's scale is derived and written to this tensor, and its values are divided by it.
scale_rounding: 'up' rounds the derived scales up, so that no value saturates. The default is 'floor'.
tensor_scale: a second level, as in NVFP4, which multiplies every block's scale.
tensor_scale_out: a float32 tensor of one element, to which that second level is derived.
dst_index, src_index, axis: as in copy_indexed().
saturate: overflow gives the largest finite value, and integers clamp.
round: floats become integers by rounding to nearest even, not by truncating.
run_on: the context, such as a partition, that runs the kernels.
stream: orders the transfer. None is the current stream of each tensor's library, and -1 says that they are ready.
source_stream: orders the source, where that needs a stream of its own.)");
  module.def(
      "copy_batch", copy_batch, "dsts"_a, "srcs"_a, nb::kw_only(), "pairs"_a = nb::none(), "non_blocking"_a = false,
      "background"_a = false, "options"_a,
      "Copies each of `srcs` into its partner in `dsts`, with the options of copy().\n\n"
      "The result is as if every source had been read first. Destinations that share a byte are refused. "
      "`dst_index` and `src_index` apply to every pair. `pairs` has None or a dict for each pair, which gives it "
      "its own axes, axis, saturate, round, block, scale_rounding or factors.");
  module.def(
      "copy_indexed", copy_indexed, "dst"_a.none(), "src"_a.none(), nb::kw_only(), "non_blocking"_a = false,
      "background"_a = false, "options"_a,
      "dst[dst_index[i]] = src[src_index[i]] along `axis`, with the options of copy().\n\n"
      "An index is a list, or an int32 or int64 tensor with one axis. None is 0, 1, 2, ... The two may be one pool.");
  module.def("explain", explain, "dst"_a.none(), "src"_a.none(), "options"_a,
             "Describes the route that copy() would take. The wording may change.");
}

} // namespace dlf::python
