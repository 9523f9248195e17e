#include "tensor.hpp"

#include "context.hpp"
#include "pickling.hpp"
#include "views.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>

#include <span>

namespace dlf::python {
namespace {

using namespace nb::literals;

Tensor empty(nb::handle shape, nb::handle dtype, nb::handle device) {
  std::vector<int64_t> extents =
      nb::isinstance<nb::iterable>(shape) ? integers_of(shape, "shape") : std::vector{integer_of(shape, "shape")};
  DLDataType type = dtype_of(dtype);
  ContextRef context = context_of(device);
  Event::collect();
  dlf_tensor *tensor = nullptr;
  check(without_gil([&] {
    return dlf_tensor_alloc(context.get(), &type, static_cast<int32_t>(extents.size()), extents.data(), &tensor);
  }));
  return Tensor(share(TensorPtr(tensor)));
}

void record_stream(const Tensor &self, nb::handle stream) {
  Memory &owner = self.memory->root();
  void *handle = stream_of(stream, "stream").handle();
  check(without_gil([&] { return dlf_tensor_record_stream(owner.tensor, handle); }));
  // CuPy destroys a stream with its object, and a recorded stream must outlive the tensor.
  if (nb::isinstance<nb::int_>(stream))
    return;
  for (const auto &kept : owner.kept)
    if (kept.get() == stream.ptr())
      return;
  owner.kept.push_back(keep(stream));
}

// For the interfaces that hand out only an address. Gives whether the tensor is read-only.
bool lend(const Tensor &self) {
  self.settle(std::nullopt);
  lend_to_any_stream(*self.memory);
  return (self.memory->tensor->flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0;
}

EventRef last_write(const Tensor &self) {
  const EventRef &last = self.memory->root().written;
  const ByteRange bytes = bytes_of(self.memory->view());
  if (!last || last->conflicts_with(bytes, false))
    return last;
  // That one has ended, or is of another part of the memory.
  const std::vector<EventRef> running =
      Event::running([&](Event &other) { return other.conflicts_with(bytes, false); });
  return running.empty() ? last : running.back();
}

nb::object consumers() { return nb::module_::import_("dlferry._consumers"); }

} // namespace

Tensor::~Tensor() {
  // Otherwise the GIL is kept, since winning it back can take milliseconds.
  if (!release_may_wait(memory))
    return;
  WithoutGil released;
  memory.reset();
}

void Tensor::settle(std::optional<Stream> stream) const {
  // A copy of the pointer, since another thread may write the tensor meanwhile.
  const EventRef last = memory->root().written;
  const ByteRange bytes = bytes_of(memory->view());
  if (last && !last->writes_elsewhere(bytes))
    last->precede(stream);
  for (const EventRef &event : Event::running([&](Event &other) {
         return &other != last.get() && !(stream && other.precedes(*stream)) && other.conflicts_with(bytes, false);
       }))
    event->precede(stream);
}

Tensor *as_tensor(nb::handle object) {
  static const nb::handle type = nb::type<Tensor>();
  return object.type().is(type) && nb::inst_ready(object) ? nb::inst_ptr<Tensor>(object) : nullptr;
}

nb::tuple shape_of(const Tensor &self) {
  nb::list shape;
  for (int64_t extent : std::span(self.memory->view().shape, self.memory->view().ndim))
    shape.append(extent);
  return nb::tuple(shape);
}

int64_t element_count(const DLTensor &view) {
  // Unsigned, since the other extents of an empty tensor may be of any size.
  uint64_t count = 1;
  for (int64_t extent : std::span(view.shape, view.ndim))
    count *= static_cast<uint64_t>(extent);
  return static_cast<int64_t>(count);
}

int64_t element_bits(DLDataType dtype, uint64_t flags) {
  const bool is_padded = dtype.bits < 8 && (flags & DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED) != 0;
  return int64_t{is_padded ? 8 : dtype.bits} * dtype.lanes;
}

int64_t byte_count(const DLTensor &view, uint64_t flags) {
  const int64_t count = element_count(view), bits = element_bits(view.dtype, flags);
  return count / 8 * bits + (count % 8 * bits + 7) / 8;
}

MemoryRef move_to(const MemoryRef &source, dlf_context *to, const dlf_options &options) {
  // dlf_move consumes its tensor, and others may share this one.
  dlf_tensor *tensor = alias(source->view(), source->tensor->flags).release();
  dlf_error *error = without_gil([&] { return dlf_move(&tensor, to, &options); });
  TensorPtr moved(tensor);
  check(error);
  const DLTensor &view = moved->dl_tensor;
  bool shared = reinterpret_cast<uintptr_t>(view.data) + view.byte_offset == source->address();
  return share(std::move(moved), shared ? source : nullptr);
}

MemoryRef clone_to(const dlf_tensor *source, dlf_context *to, const dlf_options &options, dlf_event **done) {
  dlf_tensor *tensor = nullptr;
  check(without_gil([&] { return dlf_clone(&tensor, source, to, &options, done); }));
  return share(TensorPtr(tensor));
}

void bind_tensor(nb::module_ &module) {
  nb::class_<Tensor> tensor(module, "Tensor", nb::is_final(), nb::is_weak_referenceable(),
                            "A tensor, or a view of one. Any library's from_dlpack takes it without a copy.");
  bind_pickling(tensor);
  bind_views(tensor);
  tensor.def_prop_ro("shape", shape_of)
      .def_prop_ro("dtype", [](const Tensor &self) { return name_of(self.memory->view().dtype); })
      .def_prop_ro("device", [](const Tensor &self) { return name_of(self.memory->view().device); })
      .def_prop_ro(
          "address", [](const Tensor &self) { return self.memory->address(); }, "Where the first element lies.")
      .def_prop_ro("event", last_write,
                   "The Event of the last non-blocking or background transfer into this tensor's memory, or None.")
      .def("record_stream", record_stream, "stream"_a,
           "Lets the tensor be dropped while work on `stream` still uses its address. from_dlpack needs no such call.")
      .def("__dlpack__", export_capsule, nb::kw_only(), "stream"_a = nb::none(), "max_version"_a = nb::none(),
           "dl_device"_a = nb::none(), "copy"_a = nb::none())
      .def("__dlpack_device__",
           [](const Tensor &self) {
             DLDevice device = self.memory->view().device;
             return nb::make_tuple(static_cast<int32_t>(device.device_type), device.device_id);
           })
      .def(
          "__array__",
          [](nb::handle_t<Tensor> self, nb::handle dtype, nb::handle copy) {
            return consumers().attr("to_numpy")(self, dtype, copy);
          },
          "dtype"_a = nb::none(), "copy"_a = nb::none())
      .def("__jax_array__", [](nb::handle_t<Tensor> self) { return consumers().attr("to_jax")(self); })
      .def_prop_ro("__cuda_array_interface__",
                   [](nb::handle_t<Tensor> self) { return consumers().attr("cuda_array_interface")(self); })
      .def("_lend", lend)
      .def("__repr__", [](const Tensor &self) {
        const DLTensor &view = self.memory->view();
        return nb::str("<dlferry.Tensor: {} {} on {}>")
            .format(name_of(view.dtype), shape_of(self), name_of(view.device));
      });

  module.def("empty", empty, "shape"_a, "dtype"_a, "device"_a = "cpu", "A new tensor with undefined contents.");
}

} // namespace dlf::python
