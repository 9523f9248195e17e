#include "request.hpp"

#include "borrow.hpp"
#include "numbers.hpp"

#include <dlferry/cuda.h>
#include <nanobind/stl/shared_ptr.h>

#include <algorithm>

namespace dlf::python {

Request::Request(const nb::kwargs &keywords, Mode mode) : mode_(mode), has_keywords_(!keywords.empty()) {
  Event::collect();
  operands_.all.reserve(2);
  options_.flags = mode == Mode::background ? DLF_BACKGROUND : 0;
  if (has_keywords_)
    read(keywords);
}

std::optional<Stream> Request::stream_argument(nb::handle stream, const char *name) {
  if (stream.is_none())
    return std::nullopt;
  if (mode_ == Mode::prepare)
    nb::raise_type_error("%s belongs to each run of a plan; give it to run()", name);
  // A stream that lives keeps its handle to itself, which is how a later transfer knows that it follows this one.
  if (!nb::isinstance<nb::int_>(stream))
    hold(stream);
  return stream_of(stream, name);
}

void Request::read(const nb::kwargs &keywords) {
  for (auto [keyword, value] : keywords) {
    const std::string_view name = characters_of(keyword);
    if (conversion_.read(name, value))
      continue;
    const bool given = !value.is_none();
    if (name == "dst_index") {
      dst_index_ = given ? value : nb::handle();
    } else if (name == "src_index") {
      src_index_ = given ? value : nb::handle();
    } else if (name == "run_on") {
      run_on_ = given ? context_of(value) : nullptr;
    } else if (name == "stream") {
      given_.stream = stream_argument(value, "stream");
    } else if (name == "source_stream") {
      given_.source_stream = stream_argument(value, "source_stream");
    } else {
      nb::raise_type_error("unexpected keyword argument %s; the options are %s, dst_index, src_index, run_on, stream "
                           "and source_stream",
                           nb::repr(keyword).c_str(), Conversion::keywords);
    }
  }
  options_.run_on = run_on_.get();
}

void Request::read_pairs(nb::handle pairs) {
  if (pairs.is_none())
    return;
  // The library lets a pair neither clear a flag of its batch nor return to axis 0, so the pairs alone carry these.
  const Conversion inherited{.flags = std::exchange(conversion_.flags, 0), .axis = std::exchange(conversion_.axis, 0)};
  pairs_.emplace();
  for (nb::handle keywords : in_order(pairs, "pairs", "a sequence with a dict or None for each pair")) {
    const Name name{"pairs", std::ssize(*pairs_)};
    Pair &pair = pairs_->emplace_back(inherited);
    if (keywords.is_none())
      continue;
    if (!nb::isinstance<nb::dict>(keywords))
      wrong_type(name.text().c_str(), "a dict of options, or None", keywords);
    pair.keywords = checked(PyDict_Copy(keywords.ptr()));
    for (auto [keyword, value] : nb::borrow<nb::dict>(pair.keywords))
      if (!nb::isinstance<nb::str>(keyword) || !pair.conversion.read(characters_of(keyword), value))
        nb::raise_type_error("%s has the key %s; a pair's own options are %s", name.text().c_str(),
                             nb::repr(keyword).c_str(), Conversion::keywords);
  }
}

bool Request::involve(nb::handle object, const ProducerRef &producer, const dlf_tensor *tensor, Role role) {
  if (role == Role::destination && producer->after_write.is_valid()) {
    if (after_writes_.empty() || !after_writes_.back().function.is(producer->after_write))
      after_writes_.push_back({producer->after_write, nb::list()});
    nb::borrow<nb::list>(after_writes_.back().argument).append(object);
  }
  const std::optional<Stream> &given = given_.of(role);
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
  std::optional<Stream> &given = given_.of(role);
  Operand operand{role};
  bool has_stream = false;
  const size_t earlier_waits = waits_.size();
  ProducerRef ordering; // the library whose current stream orders the tensor
  if (const Tensor *own = as_tensor(object)) {
    operand.shared = own->memory;
    const Memory &root = operand.shared->root();
    if (nb::handle origin = static_cast<PyObject *>(root.origin.get()); origin.is_valid())
      if (ProducerRef producer = producer_of(origin); involve(origin, producer, operand.tensor(), role))
        ordering = std::move(producer);
  } else {
    const ProducerRef producer = producer_of(object);
    if (!producer->has_dlpack)
      if (nb::object behind = behind_proxy(object); !behind.is(object))
        return take(behind, role, name);
    Borrowed borrowed = borrow(object, *producer, given, name);
    operand.borrowed = producer->has_array_struct ? operands_.descriptors.replace(std::move(borrowed.tensor), object)
                                                  : std::move(borrowed.tensor);
    if (mode_ != Mode::blocking && producer->storage.is_valid())
      operands_.storages.push_back(keep(ask(producer->storage, object)));
    if (mode_ == Mode::prepare && producer->address.is_valid())
      addresses_.emplace_back(Callback{producer->address, nb::borrow(object)}, ask(producer->address, object));
    if (involve(object, producer, operand.tensor(), role))
      ordering = producer;
    has_stream = ordering || borrowed.stream;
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
  if (mode_ == Mode::prepare && (label.device_type != kDLCPU || ordering || waits_.size() != earlier_waits))
    remember({nb::borrow(object), role, label, ordering}, waits_.size() != earlier_waits);
  return tensor;
}

void Request::remember(Prepared::Argument argument, bool is_waited_for) {
  const bool is_tensor = as_tensor(argument.object);
  auto is_alike = [&](const Prepared::Argument &other) {
    return other.role == argument.role && same_device(other.label, argument.label) &&
           other.ordering == argument.ordering && other.object.type().is(argument.object.type());
  };
  // A producer whose stream we do not know orders each of its tensors in its own __dlpack__.
  const bool is_ordered_alone = is_waited_for || (!is_tensor && !argument.ordering);
  if (is_ordered_alone || std::none_of(remembered_.rbegin(), remembered_.rend(), is_alike))
    remembered_.push_back(std::move(argument));
}

Request::Prepared Request::prepared() {
  return {std::make_shared<Operands>(std::move(operands_)), std::move(remembered_), std::move(after_writes_),
          std::move(addresses_)};
}

void Request::repeat(const Prepared &prepared) {
  for (const auto &[asked, address] : prepared.addresses)
    if (!ask(asked.function, asked.argument).equal(address))
      invalid("a tensor of the plan has been given other memory, as by half(), set_() or share_memory_(); prepare it "
              "again");
  for (const Prepared::Argument &argument : prepared.ordered)
    argument.role == Role::source ? source(argument.object, "src")
                                  : take(argument.object, argument.role, {"a tensor of the plan"});
  after_writes_ = prepared.after_writes;
  repeated_ = prepared.operands;
}

void Request::destination(dlf_context *context) {
  dlf_context_info info{.struct_size = sizeof(info)};
  auto ask = [&] { return dlf_context_get_info(context, &info); };
  python::check(is_cpu(context) ? ask() : without_gil(ask));
  library_streams_.add_device(info.device);
  if (given_.stream)
    given_.stream->offer_to(info.device.device_type);
}

const dlf_tensor *Request::destination(nb::handle object, const char *name, ptrdiff_t item) {
  return take(object, Role::destination, {name, item});
}

const dlf_tensor *Request::source(nb::handle object, const char *name, ptrdiff_t item) {
  const dlf_tensor *tensor = take(object, Role::source, {name, item});
  if (Pair *pair = pair_at(item))
    pair->ndim = tensor->dl_tensor.ndim;
  // To the library, no axes means no change.
  if (conversion_.axes && conversion_.axes->empty() && tensor->dl_tensor.ndim != 0)
    invalid("axes is empty, but {} has {} axes", Name{name, item}.str(), tensor->dl_tensor.ndim);
  if (given_.stream)
    given_.stream->offer_to(tensor->dl_tensor.device.device_type);
  if (given_.source_stream)
    given_.source_stream->offer_to(given_.stream ? given_.stream->owner
                                                 : int64_t{library_streams_.device().device_type});
  return tensor;
}

const dlf_tensor *Request::source_for(const dlf_tensor *dst, nb::handle object, const char *name, ptrdiff_t item) {
  if (!is_number(object))
    return source(object, name, item);
  take_indexes();
  Pair *pair = pair_at(item);
  const Conversion &own = pair ? pair->conversion : conversion_;
  if (options_.src_index || conversion_.axes || own.axes)
    invalid("{} is a number, which has no axes for {}", Name{name, item}.str(),
            options_.src_index ? "src_index to pick along" : "axes to permute");
  std::vector<int64_t> shape = shape_after_axes(dst->dl_tensor, {});
  pick_slices(shape, options_.dst_index, own.axis);
  if (dst->dl_tensor.dtype.lanes > 1)
    shape.push_back(dst->dl_tensor.dtype.lanes);
  if (pair)
    pair->ndim = static_cast<int32_t>(shape.size());
  // Converting it once, and not for each element, fills about ten times as fast.
  const MemoryRef scalar = conversion_.has_factors() || own.has_factors()
                               ? scalar_of(object)
                               : scalar_of(object, dst->dl_tensor.dtype, own.flags);
  return operands_.all.emplace_back(Role::source, repeated(scalar, std::move(shape))).tensor();
}

void Request::take_indexes() {
  const auto take_index = [&](nb::handle object, const char *name) {
    return is_index_tensor(object) ? take(object, Role::input, {name})
                                   : operands_.all.emplace_back(Role::input, indexes_of(object, name)).tensor();
  };
  if (dst_index_.is_valid())
    options_.dst_index = take_index(std::exchange(dst_index_, {}), "dst_index");
  if (src_index_.is_valid())
    options_.src_index = take_index(std::exchange(src_index_, {}), "src_index");
}

void Request::take_conversion(Conversion &conversion, int32_t ndim, dlf_options &options, ptrdiff_t pair) {
  for (size_t i = 0; i < factors.size(); ++i) {
    const nb::handle object = conversion.given_factors[i];
    if (!object.is_valid())
      continue;
    const auto &[keyword, field, is_written] = factors[i];
    const std::string name = pair < 0 ? keyword : Name{"pairs", pair}.text() + '.' + keyword;
    if (is_written || is_factor_tensor(object))
      options.*field = take(object, is_written ? Role::destination : Role::input, {name.c_str()});
    else
      options.*field = operands_.all.emplace_back(Role::input, floats_of(object, name.c_str())).tensor();
  }
  conversion.fill(options, ndim);
}

int32_t Request::axis_count() const {
  const auto &axes = conversion_.axes;
  if (axes && axes->empty())
    invalid("axes is empty; leave it out for a tensor that has no axes");
  return axes ? static_cast<int32_t>(axes->size()) : 0;
}

dlf_options &Request::describe(int32_t ndim) {
  if (has_keywords_) {
    take_indexes();
    take_conversion(conversion_, ndim, options_);
  }
  if (pairs_) {
    for (Pair &pair : *pairs_) {
      if (pair.ndim == 0 && pair.conversion.axes) // a peer has yet to send the source
        pair.ndim = static_cast<int32_t>(pair.conversion.axes->size());
      take_conversion(pair.conversion, pair.ndim, pair.options, std::ssize(pair_options_));
      pair_options_.push_back(&pair.options);
    }
    options_.pairs = pair_options_.data();
  }
  if (library_streams_.empty() || mode_ == Mode::prepare)
    chosen_.streams = given_;
  else
    chosen_ = library_streams_.choose(given_.stream, given_.source_stream);
  options_.stream = chosen_.streams.stream.value_or(Stream{}).handle();
  options_.source_stream = chosen_.streams.source_stream.value_or(Stream{}).handle();
  options_.flags |= chosen_.streams.source_stream ? DLF_SOURCE_STREAM : 0;
  return options_;
}

dlf_options &Request::options(int32_t ndim) {
  describe(ndim);
  for (const auto &[wait, tensor] : waits_)
    wait(tensor);
  for (const LibraryStreams::Followed &other : chosen_.others)
    wait_for(other);
  follow_earlier_transfers(repeated_ ? *repeated_ : operands_, given_, chosen_.streams, library_streams_.device(),
                           mode_ == Mode::blocking, peer_);
  return options_;
}

MemoryRef Request::share_source() {
  Operand &source = operands_.all.front();
  if (!source.shared) {
    source.shared = share(std::move(source.borrowed));
    if (origin_.is_valid()) {
      source.shared->origin = keep(origin_);
      if (const ProducerRef producer = producer_of(origin_); producer->storage.is_valid())
        source.shared->kept.push_back(keep(ask(producer->storage, origin_)));
    }
  }
  return source.shared;
}

MemoryRef Request::allocate(dlf_context *context, DLDataType dtype, std::span<const int64_t> shape) {
  dlf_tensor *tensor = nullptr;
  python::check(without_gil([&] {
    int32_t partition = DLF_CUDA_PARTITION_NONE;
    if (!options_.run_on)
      dlf_error_release(dlf_cuda_context_get_sms(context, nullptr, &partition)); // it fails for other devices
    if (partition != DLF_CUDA_PARTITION_NONE)
      options_.run_on = context;
    return dlf_tensor_alloc_on_stream(context, &dtype, static_cast<int32_t>(shape.size()), shape.data(),
                                      options_.stream, &tensor);
  }));
  return operands_.all.emplace_back(Role::destination, share(TensorPtr(tensor))).shared;
}

void Request::hold(nb::handle object) {
  if (done())
    held_.push_back(keep(object));
}

void Request::tell_of_writes() const {
  for (const auto &[after_write, tensors] : after_writes_)
    ask(after_write, tensors);
}

void Request::check(dlf_error *error) {
  if (!error)
    return;
  // A refusal has written nothing, unless it is of an index that was read only while the work ran.
  const auto is_read_late = [](const Operand &operand) {
    return operand.role == Role::input && operand.tensor()->dl_tensor.device.device_type != kDLCPU;
  };
  const int32_t code = dlf_error_code(error);
  const bool may_have_written = code == DLF_ERROR_INVALID_ARGUMENT
                                    ? std::ranges::any_of((repeated_ ? *repeated_ : operands_).all, is_read_late)
                                    : code != DLF_ERROR_UNSUPPORTED;
  std::unique_ptr<dlf_error, decltype(&dlf_error_release)> owner(error, dlf_error_release);
  if (may_have_written)
    tell_of_writes();
  python::check(owner.release());
}

nb::object Request::finish() {
  EventRef event;
  if (done()) {
    const Stream stream = chosen_.streams.stream.value_or(Stream{});
    auto operands = repeated_ ? std::move(repeated_) : std::make_shared<Operands>(std::move(operands_));
    event = std::make_shared<Event>(done_, stream, library_streams_.device(), mode_ == Mode::background,
                                    std::move(operands), std::move(held_));
    event->peer = peer_;
    Event::track(event);
  }
  tell_of_writes();
  if (!event)
    return nb::none();
  // Later work of the tensors' libraries must see a non-blocking transfer finished.
  if (mode_ == Mode::non_blocking && !waits_.empty())
    event->precede(std::nullopt);
  else if (mode_ == Mode::non_blocking && !given_.stream)
    for (const LibraryStreams::Followed &other : chosen_.others)
      event->precede(other.stream);
  return nb::cast(event);
}

void pick_slices(std::vector<int64_t> &shape, const dlf_tensor *index, int32_t axis) {
  const int64_t picked = axis < 0 ? axis + std::ssize(shape) : axis;
  if (index && index->dl_tensor.ndim == 1 && picked >= 0 && picked < std::ssize(shape))
    shape[picked] = index->dl_tensor.shape[0];
}

} // namespace dlf::python
