#include "request.hpp"

#include "borrow.hpp"
#include "numbers.hpp"

#include <nanobind/stl/shared_ptr.h>

namespace dlf::python {
namespace {

// Orders an earlier write to a tensor with this label before a transfer on `given`.
void follow(Event &write, DLDeviceType label, Stream given) {
  Stream stream = given.on(label);
  if (!stream.is_legacy() && !is_plugin(label))
    return write.precede(stream);
  // The legacy stream is one for each context, and orders no host memory; a plugin's event reaches only its own
  // context. So either is known to reach this transfer only where it carried the last one too.
  if (!((label == kDLCUDA || is_plugin(label)) && write.stream() == stream))
    write.precede(std::nullopt);
}

} // namespace

Request::Request(const nb::kwargs &keywords, bool non_blocking) : non_blocking_(non_blocking) {
  Event::collect();
  operands_.all.reserve(2);
  for (auto [keyword, value] : keywords) {
    std::string name = text_of(keyword, "a keyword");
    bool given = !value.is_none();
    if (name == "axes") {
      if (given) {
        std::vector<int64_t> axes = integers_of(value, "axes", INT32_MIN, INT32_MAX);
        axes_.emplace(axes.begin(), axes.end());
      }
    } else if (name == "scale") {
      scale_ = value;
    } else if (name == "bias") {
      bias_ = value;
    } else if (name == "saturate") {
      options_.flags |= nb::bool_(value) ? DLF_SATURATE : 0;
    } else if (name == "round") {
      options_.flags |= nb::bool_(value) ? DLF_ROUND : 0;
    } else if (name == "run_on") {
      run_on_ = given ? context_of(value) : nullptr;
    } else if (name == "stream") {
      stream_ = given ? std::optional(stream_of(value, "stream")) : std::nullopt;
    } else if (name == "source_stream") {
      source_stream_ = given ? std::optional(stream_of(value, "source_stream")) : std::nullopt;
    } else {
      nb::raise_type_error("unexpected keyword argument %s; the options are axes, scale, bias, saturate, round, "
                           "run_on, stream and source_stream",
                           nb::repr(keyword).c_str());
    }
  }
  options_.run_on = run_on_.get();
}

bool Request::involve(nb::handle object, const ProducerRef &producer, const dlf_tensor *tensor, Role role) {
  if (role == Role::destination && producer->after_write.is_valid())
    after_writes_.push_back({producer->after_write, nb::borrow(object)});
  const std::optional<Stream> &given = given_stream(role);
  const DLDeviceType type = tensor->dl_tensor.device.device_type;
  const bool is_pinned =
      type == kDLCPU && !given && producer->is_pinned.is_valid() && holds(producer->is_pinned, object);
  if (producer->wait.is_valid() && (is_pinned || (type == kDLOneAPI && !(given && given->is_none())))) {
    waits_.push_back({producer->wait, nb::borrow(object)});
    return false;
  }
  const bool has_current_stream = !given && (is_pinned || has_streams(type)) && producer->knows_stream();
  if (has_current_stream)
    library_streams_.add(tensor, producer);
  return has_current_stream;
}

const dlf_tensor *Request::take(nb::handle object, Role role, Name name) {
  std::optional<Stream> &given = given_stream(role);
  Operand operand{role};
  bool has_stream = false;
  if (const Tensor *own = as_tensor(object)) {
    operand.shared = own->memory;
    const Memory &root = operand.shared->root();
    has_written_operand_ |= root.written != nullptr;
    if (nb::handle origin = static_cast<PyObject *>(root.origin.get()); origin.is_valid())
      involve(origin, producer_of(origin), operand.tensor(), role);
  } else {
    const ProducerRef producer = producer_of(object);
    if (nb::object behind; !producer->has_dlpack && !(behind = behind_proxy(object)).is(object))
      return take(behind, role, name);
    Borrowed borrowed = borrow(object, *producer, given, name);
    operand.borrowed = std::move(borrowed.tensor);
    has_stream = involve(object, producer, operand.tensor(), role) || borrowed.stream;
    if (borrowed.stream && !(given && given->is_none()))
      library_streams_.add(operand.tensor(), borrowed.stream);
    if (role == Role::source &&
        (producer->after_write.is_valid() || producer->wait.is_valid() || producer->knows_stream()))
      origin_ = nb::borrow(object);
  }
  const dlf_tensor *tensor = operands_.all.emplace_back(std::move(operand)).tensor();
  const DLDevice label = tensor->dl_tensor.device;
  library_streams_.add_device(label);
  if (given)
    given->offer_to(label.device_type);
  else if (!has_stream && (has_streams(label.device_type) || label.device_type == kDLCUDAHost))
    library_streams_.add(tensor, std::nullopt);
  return tensor;
}

void Request::destination(dlf_context *context) {
  dlf_context_info info{.struct_size = sizeof(info)};
  auto ask = [&] { return dlf_context_get_info(context, &info); };
  check(is_cpu(context) ? ask() : without_gil(ask));
  library_streams_.add_device(info.device);
  if (stream_)
    stream_->offer_to(info.device.device_type);
}

const dlf_tensor *Request::destination(nb::handle object, const char *name, ptrdiff_t item) {
  return take(object, Role::destination, {name, item});
}

const dlf_tensor *Request::source(nb::handle object, const char *name, ptrdiff_t item) {
  const dlf_tensor *tensor = take(object, Role::source, {name, item});
  // To the library, no axes means no change.
  if (axes_ && axes_->empty() && tensor->dl_tensor.ndim != 0)
    invalid("axes is empty, but {} has {} axes", Name{name, item}.str(), tensor->dl_tensor.ndim);
  if (stream_)
    stream_->offer_to(tensor->dl_tensor.device.device_type);
  if (source_stream_)
    source_stream_->offer_to(stream_ ? stream_->owner : int64_t{library_streams_.device().device_type});
  return tensor;
}

const dlf_tensor *Request::index(nb::handle object, const char *name) {
  if (object.is_none())
    return nullptr;
  if (is_index_tensor(object))
    return take(object, Role::input, {name});
  return operands_.all.emplace_back(Role::input, indexes_of(object, name)).tensor();
}

const dlf_tensor *Request::factor(nb::handle object, const char *name) {
  if (object.is_none())
    return nullptr;
  if (is_factor_tensor(object))
    return take(object, Role::input, {name});
  return operands_.all.emplace_back(Role::input, floats_of(object, name)).tensor();
}

int32_t Request::axis_count() const {
  if (axes_ && axes_->empty())
    invalid("axes is empty; leave it out for a tensor that has no axes");
  return axes_ ? static_cast<int32_t>(axes_->size()) : 0;
}

dlf_options &Request::describe(int32_t ndim) {
  options_.scale = factor(scale_, "scale");
  options_.bias = factor(bias_, "bias");
  if (axes_ && axes_->empty() && ndim != 0)
    invalid("axes is empty, but the source has {} axes", ndim);
  if (axes_ && !axes_->empty()) {
    for (int32_t &axis : *axes_)
      axis += axis < 0 && axis >= -ndim ? ndim : 0;
    options_.axis_count = static_cast<int32_t>(axes_->size());
    options_.axes = axes_->data();
  }
  chosen_ = library_streams_.empty() ? LibraryStreams::Choice{stream_, source_stream_}
                                     : library_streams_.choose(stream_, source_stream_);
  options_.stream = chosen_.stream.value_or(Stream{}).handle();
  options_.source_stream = chosen_.source_stream.value_or(Stream{}).handle();
  options_.flags |= chosen_.source_stream ? DLF_SOURCE_STREAM : 0;
  return options_;
}

// A Tensor knows its last write. Any other write that is in flight is found by its addresses, since any library may
// have a view of that memory; but whoever names a stream for another library's tensor has taken its order over.
void Request::follow_writes() {
  const Stream first = chosen_.stream.value_or(Stream{}), second = chosen_.source_stream.value_or(Stream{});
  const Stream chosen = first.is_legacy() && !source_stream_ && second.is_side_stream() ? second : first;
  const DLDevice device = library_streams_.device();
  const std::vector<EventRef> unordered = Event::running([&](const Event &event) {
    const bool shares_legacy_stream = first.is_legacy() && event.stream().is_legacy() && device.device_type != kDLCPU &&
                                      same_device(device, event.device());
    return !shares_legacy_stream && !event.precedes(first) && !event.precedes(second);
  });
  if (unordered.empty() && !has_written_operand_)
    return;
  for (const Operand &operand : operands_.all) {
    const std::optional<Stream> &given = given_stream(operand.role);
    if (given && (given->is_none() || !operand.shared))
      continue;
    const DLTensor &view = operand.tensor()->dl_tensor;
    const EventRef last = operand.shared ? operand.shared->root().written : nullptr;
    if (last)
      follow(*last, view.device.device_type, given.value_or(chosen));
    const ByteRange bytes = bytes_of(view);
    for (const EventRef &event : unordered)
      if (event != last && event->writes(bytes) && !event->precedes(given.value_or(chosen)))
        follow(*event, view.device.device_type, given.value_or(chosen));
  }
}

dlf_options &Request::options(int32_t ndim) {
  describe(ndim);
  for (const auto &[wait, tensor] : waits_)
    wait(tensor);
  for (const LibraryStreams::Followed &other : chosen_.others)
    wait_for(other);
  follow_writes();
  return options_;
}

MemoryRef Request::share_source() {
  Operand &source = operands_.all.front();
  if (!source.shared) {
    source.shared = share(std::move(source.borrowed));
    source.shared->origin = origin_.is_valid() ? keep(origin_) : nullptr;
  }
  return source.shared;
}

nb::object Request::finish() {
  EventRef event;
  if (non_blocking_) {
    event = std::make_shared<Event>(done_, chosen_.stream.value_or(Stream{}), library_streams_.device(),
                                    std::make_shared<Operands>(std::move(operands_)));
    Event::track(event, chosen_.source_stream.value_or(Stream{}));
  }
  for (const auto &[after_write, tensor] : after_writes_)
    ask(after_write, checked(PyTuple_Pack(1, tensor.ptr())));
  if (!event)
    return nb::none();
  // Later work of the tensors' libraries must see the transfer finished.
  if (!waits_.empty())
    event->precede(std::nullopt);
  else if (!stream_)
    for (const LibraryStreams::Followed &other : chosen_.others)
      event->precede(other.stream);
  return nb::cast(event);
}

} // namespace dlf::python
