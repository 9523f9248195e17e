#include "event.hpp"

#include "deadline.hpp"

#include <nanobind/stl/optional.h>

namespace dlf::python {

using namespace nb::literals;

// Any that are left at exit are leaked: the GPU may still be using their tensors.
std::deque<EventRef> &Event::in_flight() {
  static auto &events = *std::make_unique<std::deque<EventRef>>().release();
  return events;
}

Event::Event(dlf_event *event, Stream stream, DLDevice device, bool is_background, std::shared_ptr<Operands> operands,
             std::vector<std::shared_ptr<void>> held)
    : event_(event, dlf_event_release), stream_(stream), device_(device), operands_(std::move(operands)),
      held_(std::move(held)), is_background_(is_background) {}

Event::~Event() {
  if (running_ || !pending_ || has_reported_failure_ || Py_IsInitialized() == 0)
    return;
  const nb::gil_scoped_acquire gil;
  const nb::error_scope current;
  try {
    // That is all that a forked child hears of its parent's transfers.
    if (dlf_error *error = dlf_event_wait(event_.get(), -1, nullptr); dlf_error_code(error) == DLF_ERROR_UNAVAILABLE)
      dlf_error_release(error);
    else
      check(error);
  } catch (nb::python_error &error) {
    error.discard_as_unraisable("a dlferry transfer that nothing waited for");
  }
}

void Event::track(const EventRef &event) {
  for (const Operand &operand : event->operands_->all)
    if (operand.role == Role::destination && operand.shared)
      operand.shared->root().written = event;
  in_flight().push_back(event);
  // A staged transfer has finished already, and its tensors need not wait for the next call.
  dlf_error *error = event->poll(0);
  // That is how the event of a captured transfer answers.
  const bool may_be_captured = dlf_error_code(error) == DLF_ERROR_UNSUPPORTED;
  dlf_error_release(error);
  if (may_be_captured && (!event->is_background_ || is_capturing(event->stream_)))
    event->pending_ = false;
}

void Event::collect(size_t patience) {
  // Polling lets other threads in, and so may a deleter, so the queue may change in each turn.
  std::deque<EventRef> &events = in_flight();
  for (size_t turns = events.size(); turns > 0 && patience > 0 && !events.empty(); --turns) {
    const EventRef event = events.front();
    if (event->running_)
      dlf_error_release(event->poll(0)); // a later wait() repeats it
    if (events.empty() || events.front() != event)
      continue;
    events.pop_front();
    if (event->running_) {
      events.push_back(event);
      --patience;
    }
  }
}

dlf_error *Event::poll(int64_t timeout_ns) {
  int32_t finished = 0;
  dlf_error *error = without_gil([&] { return dlf_event_wait(event_.get(), timeout_ns, &finished); });
  if (!error && finished == 0)
    return nullptr;
  running_ = false;
  // A failure stays pending, to be raised wherever the result is used.
  pending_ = pending_ && error != nullptr;
  std::exchange(held_, {}).clear();
  if (std::shared_ptr<Operands> ended = std::move(operands_)) {
    WithoutGil released; // freeing may wait
    ended.reset();
  }
  return error;
}

bool Event::wait(std::optional<double> seconds) {
  Deadline deadline(seconds, signal_interval);
  do {
    dlf_error *error = poll(deadline.slice_ns());
    // A bad index or a lost peer has harmed no device, so once that has been reported, the memory may be used again.
    pending_ = pending_ && dlf_error_code(error) != DLF_ERROR_INVALID_ARGUMENT && !(error && peer.queue != 0);
    has_reported_failure_ = error != nullptr;
    check(error);
  } while (running_ && deadline.goes_on());
  return !running_;
}

void Event::order(Stream stream) {
  if (!stream.is_none())
    check(without_gil([&] { return dlf_event_order(event_.get(), stream.handle()); }));
  follower_ = stream;
}

void Event::precede(std::optional<Stream> stream) {
  // A send's failure is no concern of whoever uses its tensors next.
  if (peer.sends) {
    for (Deadline deadline(std::nullopt, signal_interval); running_ && deadline.goes_on();)
      dlf_error_release(poll(deadline.slice_ns()));
    return;
  }
  // Asking first keeps work that has finished from being ordered into a capture, which would refuse it.
  if (pending_ && !wait(stream ? std::optional(0.0) : std::nullopt))
    order(*stream);
}

void bind_event(nb::module_ &module) {
  nb::class_<Event>(
      module, "Event", nb::is_final(),
      "Tracks a non-blocking or background transfer. It may be dropped: the transfer's tensors live until it ends.")
      .def_prop_ro(
          "done", [](Event &self) { return self.wait(0); }, "Whether the transfer has finished. A failure is raised.")
      .def("wait", &Event::wait, "timeout"_a = nb::none(),
           "Waits for at most `timeout` seconds, and says whether the transfer has finished. A failure is raised.")
      .def(
          "order", [](Event &self, nb::handle stream) { self.order(stream_of(stream, "stream")); },
          "stream"_a = nb::none(), "Makes later work on `stream` wait for the transfer.");

  // Every transfer collects a little. This frees the rest in a program that makes no more of them.
  nb::module_::import_("gc")
      .attr("callbacks")
      .attr("append")(nb::cpp_function([](const nb::str &phase, const nb::dict &info) {
        constexpr int oldest_generation = 2;
        if (phase.equal(nb::str("start")) && nb::cast<int>(info["generation"]) == oldest_generation)
          Event::collect(SIZE_MAX);
      }));
}

} // namespace dlf::python
