#include "request.hpp"

#include "borrow.hpp"

namespace dlf::python {

Request::Request(const nb::kwargs &keywords, bool non_blocking) : non_blocking_(non_blocking) {
  Event::collect();
  operands_.reserve(2);
  nb::handle scale = Py_None, bias = Py_None;
  for (auto [keyword, value] : keywords) {
    std::string name = text_of(keyword, "a keyword");
    bool given = !value.is_none();
    if (name == "axes") {
      if (given) {
        std::vector<int64_t> axes = integers_of(value, "axes", INT32_MIN, INT32_MAX);
        axes_.emplace(axes.begin(), axes.end());
      }
    } else if (name == "scale") {
      scale = value;
    } else if (name == "bias") {
      bias = value;
    } else if (name == "saturate") {
      options_.flags |= nb::bool_(value) ? DLF_SATURATE : 0;
    } else if (name == "round") {
      options_.flags |= nb::bool_(value) ? DLF_ROUND : 0;
    } else if (name == "run_on") {
      run_on_ = given ? context_of(value) : nullptr;
    } else if (name == "stream") {
      stream_ = stream_of(value, "stream");
    } else if (name == "source_stream") {
      source_stream_ = stream_of(value, "source_stream");
      options_.flags |= given ? DLF_SOURCE_STREAM : 0;
    } else {
      nb::raise_type_error("unexpected keyword argument %s; the options are axes, scale, bias, saturate, round, "
                           "run_on, stream and source_stream",
                           nb::repr(keyword).c_str());
    }
  }
  options_.run_on = run_on_.get();
  options_.stream = stream_.handle();
  options_.source_stream = source_stream_.handle();
  if ((options_.flags & DLF_SOURCE_STREAM) == 0)
    source_stream_ = stream_;
  options_.scale = factor(scale, "scale");
  options_.bias = factor(bias, "bias");
}

MemoryRef Request::take(nb::handle object, Stream stream, const char *name) {
  if (!nb::isinstance<Tensor>(object))
    return operands_.emplace_back(borrow(object, stream, name));
  const auto &tensor = nb::cast<const Tensor &>(object);
  if (!tensor.written.is_none() && !stream.is_none()) {
    // The legacy stream is one for each context, and orders no host memory, so it is known to reach this transfer
    // only where it carried the last one too.
    DLDeviceType label = tensor.memory->view().device.device_type;
    bool follows = label == kDLCUDA && nb::cast<const Event &>(tensor.written).stream().is_legacy();
    if (!stream.is_legacy())
      tensor.settle(stream);
    else if (!follows)
      tensor.settle(std::nullopt);
  }
  return operands_.emplace_back(tensor.memory);
}

MemoryRef Request::source(nb::handle object, const char *name) { return take(object, source_stream_, name); }

const dlf_tensor *Request::destination(nb::handle object, const char *name) {
  if (non_blocking_ && nb::isinstance<Tensor>(object))
    written_.push_back(nb::borrow(object));
  return take(object, stream_, name)->tensor.get();
}

const dlf_tensor *Request::index(nb::handle object, const char *name) {
  if (object.is_none())
    return nullptr;
  return (is_tensor(object) ? take(object, stream_, name) : operands_.emplace_back(indexes_of(object, name)))
      ->tensor.get();
}

const dlf_tensor *Request::factor(nb::handle object, const char *name) {
  if (object.is_none())
    return nullptr;
  return (is_tensor(object) ? take(object, stream_, name) : operands_.emplace_back(floats_of(object, name)))
      ->tensor.get();
}

dlf_options &Request::options(int32_t ndim) {
  if (!axes_)
    return options_;
  // To the library, no axes means no change.
  if (axes_->empty() && ndim != 0)
    invalid("axes is empty, but the source has {} axes", ndim);
  for (int32_t &axis : *axes_)
    axis += axis < 0 && axis >= -ndim ? ndim : 0;
  options_.axis_count = static_cast<int32_t>(axes_->size());
  options_.axes = axes_->data();
  return options_;
}

nb::object Request::finish() {
  if (!non_blocking_)
    return nb::none();
  nb::object event = Event::track(done_, stream_, std::move(operands_));
  for (const nb::object &tensor : written_)
    nb::cast<Tensor &>(tensor).written = event;
  return event;
}

} // namespace dlf::python
