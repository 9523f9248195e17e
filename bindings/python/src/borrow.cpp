#include "borrow.hpp"

#include "interfaces.hpp"

#include <algorithm>
#include <array>

namespace dlf::python {
namespace {

// Made once and never freed: a small copy has no time to build them.
struct Constants {
  PyObject *dlpack = intern("__dlpack__");
  PyObject *dlpack_device = intern("__dlpack_device__");
  PyObject *stream = intern("stream");
  PyObject *max_version = intern("max_version");
  PyObject *keywords = nb::make_tuple(nb::handle(stream), nb::handle(max_version)).release().ptr();
  PyObject *legacy_keywords = nb::make_tuple(nb::handle(stream)).release().ptr();
  PyObject *version = nb::make_tuple(DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION).release().ptr();
};

const Constants &constants() {
  static const Constants made;
  return made;
}

// The table orders no streams. Where that matters, or the table fails, this gives nothing, and leaves the work or the
// complaint to __dlpack__.
TensorPtr from_exchange_table(nb::handle object, const Producer &producer, std::optional<Stream> stream) {
  dlf_tensor *exported = nullptr;
  if (producer.table->managed_tensor_from_py_object_no_sync(object.ptr(), &exported) != 0) {
    PyErr_Clear();
    return nullptr;
  }
  TensorPtr tensor(exported);
  const DLDevice device = tensor->dl_tensor.device;
  bool is_ordered = !stream || stream->is_none() || !has_streams(device.device_type) ||
                    current_stream(producer, device) == stream->on(device.device_type);
  return is_ordered ? std::move(tensor) : nullptr;
}

nb::object stream_argument(nb::handle object, const Producer &producer, std::optional<Stream> given) {
  if (!producer.takes_stream || !nb::hasattr(object, constants().dlpack_device))
    return nb::none();
  nb::object device = object.attr(constants().dlpack_device)();
  int64_t type = integer_of(device[0], "the type in __dlpack_device__");
  const Stream stream = given.value_or(Stream{producer.knows_stream() ? -1 : 0});
  if (!has_streams(type) || (stream.is_none() && !producer.takes_minus_one))
    return nb::none();
  // ROCm's default stream is 0, which CUDA forbids, and the other way round.
  return nb::int_(!stream.on(type).is_legacy() ? stream.number : type == kDLROCM ? 0 : 1);
}

nb::object capsule_of(nb::handle object, const Producer &producer, nb::handle stream) {
  std::array arguments{object.ptr(), stream.ptr(), constants().version};
  if (producer.takes_max_version) {
    PyObject *capsule = PyObject_VectorcallMethod(constants().dlpack, arguments.data(), 1, constants().keywords);
    if (capsule || PyErr_ExceptionMatches(PyExc_TypeError) == 0)
      return checked(capsule);
    PyErr_Clear(); // a producer from before DLPack 1.0
  }
  return checked(PyObject_VectorcallMethod(constants().dlpack, arguments.data(), 1, constants().legacy_keywords));
}

// A deleter may ask for the GIL, so a frame of this module must be the one that calls it: see exit.cpp.
void release_legacy(void *legacy) noexcept {
  if (auto *tensor = static_cast<DLManagedTensor *>(legacy); tensor->deleter)
    tensor->deleter(tensor);
}

TensorPtr consume(nb::handle capsule, Name name) {
  dlf_tensor *tensor = nullptr;
  if (PyCapsule_IsValid(capsule.ptr(), "dltensor_versioned") != 0) {
    tensor = static_cast<dlf_tensor *>(PyCapsule_GetPointer(capsule.ptr(), "dltensor_versioned"));
    PyCapsule_SetName(capsule.ptr(), "used_dltensor_versioned");
  } else if (PyCapsule_IsValid(capsule.ptr(), "dltensor") != 0) {
    auto *legacy = static_cast<DLManagedTensor *>(PyCapsule_GetPointer(capsule.ptr(), "dltensor"));
    check(dlf_tensor_wrap(&legacy->dl_tensor, 0, release_legacy, legacy, &tensor));
    PyCapsule_SetName(capsule.ptr(), "used_dltensor");
  } else {
    nb::raise_type_error("%s.__dlpack__() returned no unused DLPack capsule", name.text().c_str());
  }
  TensorPtr owned(tensor);
  if (tensor->version.major != DLPACK_MAJOR_VERSION)
    fail(DLF_ERROR_UNSUPPORTED, nb::str("{} has DLPack version {}; only version {} is supported")
                                    .format(name.str(), tensor->version.major, DLPACK_MAJOR_VERSION));
  return owned;
}

TensorPtr through_dlpack(nb::handle object, const Producer &producer, std::optional<Stream> stream, Name name) {
  if (producer.table)
    if (TensorPtr tensor = from_exchange_table(object, producer, stream))
      return tensor;
  if (producer.has_array_struct && needs_array_struct(object, producer.takes_max_version))
    return from_array_struct(object, name);
  return consume(capsule_of(object, producer, stream_argument(object, producer, stream)), name);
}

void apply(const std::vector<Producer::Refusal> &refusals, nb::handle object, Name name) {
  for (const auto &[applies, error, reason] : refusals)
    if (holds(applies, object)) {
      PyErr_SetObject(error.ptr(), nb::str("{} {}").format(name.str(), reason).ptr());
      throw nb::python_error();
    }
}

void require_storage(nb::handle object, const Producer &producer, const DLTensor &view, Name name) {
  // Older versions leave `data` at the start of the storage, and newer ones add the offset to it.
  const uint64_t address = reinterpret_cast<uintptr_t>(view.data) + view.byte_offset;
  // No offset is 16 TiB, and nearly every real address is higher, which spares most calls the question.
  constexpr uint64_t largest_offset = uint64_t{1} << 44;
  if (address > largest_offset)
    return;
  const uint64_t element_bytes = (view.dtype.bits * view.dtype.lanes + 7) / 8;
  const uint64_t offset = nb::cast<uint64_t>(ask(producer.storage_offset, object)) * element_bytes;
  if (address == offset && std::count(view.shape, view.shape + view.ndim, 0) == 0)
    invalid("{} has no storage: it is a tensor of zeros that autograd made, a wrapper of other tensors, or its "
            "storage was freed; pass a plain tensor, such as its clone()",
            name.str());
}

} // namespace

Borrowed borrow(nb::handle object, const Producer &producer, std::optional<Stream> stream, Name name) {
  apply(producer.refusals, object, name);
  if (!producer.has_dlpack && !nb::hasattr(object, constants().dlpack))
    return from_interfaces(object, name);
  TensorPtr tensor = through_dlpack(object, producer, stream, name);
  const DLTensor &view = tensor->dl_tensor;
  if (view.dtype.code == kDLComplex)
    apply(producer.complex_refusals, object, name);
  if (producer.storage_offset.is_valid())
    require_storage(object, producer, view, name);
  if (std::ranges::count(producer.private_handles, view.device.device_type) != 0)
    fail(DLF_ERROR_UNSUPPORTED,
         nb::str("{} is on {}, where its library exports a descriptor of its own and not the buffer; copy it to the "
                 "CPU with that library first")
             .format(name.str(), name_of(view.device)));
  tensor->flags |= producer.immutable ? DLPACK_FLAG_BITMASK_READ_ONLY : 0;
  return {std::move(tensor)};
}

nb::object behind_proxy(nb::handle object) {
  nb::object method = nb::getattr(object, constants().dlpack, nb::none());
  nb::object owner = nb::getattr(method, "__self__", nb::none());
  // The proxy's method may also be any other method of any object.
  bool forwards = !method.is_none() && method.equal(nb::getattr(owner, constants().dlpack, nb::none()));
  return forwards ? owner : nb::borrow(object);
}

Stream current_stream(const Producer &producer, DLDevice device) {
  const bool is_current_gpu = device.device_id < 0;
  if (!producer.table || is_current_gpu) {
    nb::object index = is_current_gpu ? nb::none() : nb::object(nb::int_(device.device_id));
    return stream_of(producer.current_stream(static_cast<int32_t>(device.device_type), index), "the current stream");
  }
  void *current = nullptr;
  if (producer.table->current_work_stream(device.device_type, device.device_id, &current) != 0)
    throw nb::python_error();
  return {std::bit_cast<intptr_t>(current)};
}

} // namespace dlf::python
