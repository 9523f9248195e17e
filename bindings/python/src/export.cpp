// Tensor.__dlpack__, by the rules of the Python array API standard.
#include "context.hpp"
#include "tensor.hpp"

#include <algorithm>

namespace dlf::python {
namespace {

constexpr uint64_t flags_lost_in_legacy = DLPACK_FLAG_BITMASK_READ_ONLY | DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED;

// A consumer's deleter, which runs on any thread, with or without the GIL.
void release_share(void *user) {
  std::unique_ptr<MemoryRef> share(static_cast<MemoryRef *>(user));
  if (!release_may_wait(*share) || Py_IsInitialized() == 0 || !PyGILState_GetThisThreadState())
    return;
  // The stable ABI cannot ask whether this thread holds the GIL, so it is taken in order to be given up.
  nb::gil_scoped_acquire held;
  WithoutGil released;
  share.reset();
}

// A tensor for the consumer to own, which holds a share of the memory.
TensorPtr lend(const MemoryRef &memory, DLDevice label, bool copied) {
  DLTensor view = memory->view();
  view.device = label;
  // IS_COPIED promises sole ownership, which the consumer has only of a copy made for it.
  uint64_t flags =
      (memory->tensor->flags & ~DLPACK_FLAG_BITMASK_IS_COPIED) | (copied ? DLPACK_FLAG_BITMASK_IS_COPIED : 0);
  auto held = std::make_unique<MemoryRef>(memory);
  dlf_tensor *tensor = nullptr;
  check(dlf_tensor_wrap(&view, flags, release_share, held.get(), &tensor));
  std::ignore = held.release();
  return TensorPtr(tensor);
}

template <class Managed> constexpr const char *capsule_name = "dltensor";
template <> constexpr const char *capsule_name<dlf_tensor> = "dltensor_versioned";

// A consumer renames the capsule, and the tensor is then its own.
template <class Managed> void release_if_unused(PyObject *capsule) {
  if (PyCapsule_IsValid(capsule, capsule_name<Managed>) == 0)
    return;
  nb::error_scope raised; // a producer's deleter may run Python code
  auto *tensor = static_cast<Managed *>(PyCapsule_GetPointer(capsule, capsule_name<Managed>));
  tensor->deleter(tensor);
}

template <class Managed> nb::object encapsulate(Managed *tensor) {
  PyObject *capsule = PyCapsule_New(tensor, capsule_name<Managed>, release_if_unused<Managed>);
  if (!capsule)
    tensor->deleter(tensor);
  return checked(capsule);
}

nb::object legacy_capsule(TensorPtr tensor) {
  DLManagedTensor *legacy = nullptr;
  check(dlf_tensor_to_legacy(tensor.get(), &legacy));
  std::ignore = tensor.release();
  return encapsulate(legacy);
}

DLDevice device_of(nb::handle dl_device) {
  std::vector<int64_t> pair = integers_of(dl_device, "dl_device", 0, INT32_MAX);
  if (pair.size() != 2)
    invalid("dl_device is {}; it must be a device type and an index", dl_device);
  if (!dlf_device_type_name(static_cast<int32_t>(pair[0])))
    throw nb::buffer_error("dl_device names no DLPack device type");
  return {static_cast<DLDeviceType>(pair[0]), static_cast<int32_t>(pair[1])};
}

// The stream on which the consumer will use a tensor with this label. Nothing, if it will do so from the host.
std::optional<Stream> consumer_stream(nb::handle argument, DLDevice label) {
  if (argument.is_none())
    return label.device_type == kDLCUDA ? std::optional(Stream{}) : std::nullopt;
  Stream stream = stream_of(argument, "stream");
  if (stream.number == 0 && !is_plugin(label.device_type) && PyIndex_Check(argument.ptr()) != 0)
    invalid("stream is 0, which is ambiguous; give 1 for the legacy default stream, or 2 for the per-thread one");
  if (label.device_type == kDLCPU && !stream.is_none())
    invalid("stream is {}; it must be None for a tensor on the CPU", stream.number);
  return stream;
}

// The standard asks for BufferError where a device cannot be served.
ContextRef open_for_export(DLDevice label) {
  try {
    return context_of(name_of(label));
  } catch (nb::python_error &error) {
    nb::raise_from(error, PyExc_BufferError, "cannot export to %s: %S", name_of(label).c_str(), error.value().ptr());
  }
}

} // namespace

void lend_to_any_stream(Memory &memory) { check(dlf_tensor_record_stream(memory.root().tensor, DLF_STREAM_ANY)); }

nb::object export_capsule(const Tensor &tensor, nb::handle stream, nb::handle max_version, nb::handle dl_device,
                          std::optional<bool> copy) {
  DLDevice own = tensor.memory->view().device;
  DLDevice label = dl_device.is_none() ? own : device_of(dl_device);
  std::optional<Stream> consumer = consumer_stream(stream, label);
  bool versioned = !max_version.is_none() && integer_of(max_version[0], "max_version") >= DLPACK_MAJOR_VERSION;

  bool reachable = same_device(label, own) || (label.device_type == kDLCPU && own.device_type == kDLCUDAHost);
  bool expressible = versioned || (tensor.memory->tensor->flags & flags_lost_in_legacy) == 0;
  if (copy == false && !reachable)
    throw nb::buffer_error("copy is False, but dl_device is not the tensor's device");
  if (copy == false && !expressible)
    throw nb::buffer_error("copy is False, but a read-only or padded tensor needs a max_version of at least (1, 0)");

  MemoryRef memory = tensor.memory;
  bool copied = copy == true || !reachable || !expressible;
  if (copied) {
    ContextRef context = open_for_export(label);
    tensor.settle(std::nullopt);
    dlf_options options{.struct_size = sizeof(options), .stream = consumer.value_or(Stream{}).handle()};
    memory = clone_to(memory->tensor, context.get(), options);
  } else {
    if (const DLTensor &view = memory->view();
        std::any_of(view.strides, view.strides + view.ndim, [](int64_t stride) { return stride < 0; }))
      nb::module_::import_("dlferry._consumers").attr("check_takes_negative_strides")();
    tensor.settle(consumer);
  }
  lend_to_any_stream(*memory);
  TensorPtr lent = lend(memory, label, copied);
  return versioned ? encapsulate(lent.release()) : legacy_capsule(std::move(lent));
}

} // namespace dlf::python
