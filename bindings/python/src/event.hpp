// dlferry.Event, which keeps a transfer's tensors alive until its work has ended.
#pragma once
#include "names.hpp"
#include "operands.hpp"

#include <deque>
#include <optional>

namespace dlf::python {

using EventRef = std::shared_ptr<Event>;

// What a send or a receive is to other transfers.
struct PeerRole {
  uint64_t queue = 0; // numbers one direction of one connection, and is 0 for any other transfer
  bool sends = false, picks_slices = false;

  // A queue orders its own calls. Those with an index do not follow each other either, since the slices of one pool
  // that they use are taken to differ, and two peers that both waited for a send to start a receive would wait for
  // ever.
  bool is_apart_from(const PeerRole &other) const {
    return (queue != 0 && queue == other.queue) || (picks_slices && other.picks_slices);
  }
};

// The GIL guards it. Once its work has ended it holds no Python object, so any thread may destroy it.
class Event {
public:
  // `device` is the one whose stream that is. The last two are held until the work has ended.
  Event(dlf_event *event, Stream stream, DLDevice device, bool is_background, std::shared_ptr<Operands> operands,
        std::vector<std::shared_ptr<void>> held);
  // A failure that nothing has raised goes to sys.unraisablehook.
  ~Event();
  Event(const Event &) = delete;
  Event &operator=(const Event &) = delete;
  // Keeps the event alive while its work runs, whether or not the caller does.
  static void track(const EventRef &event);
  // Frees the operands of transfers that have ended, giving up after `patience` that have not.
  static void collect(size_t patience = 2);
  static bool any_in_flight() { return !in_flight().empty(); }
  // Those whose work may be running, and which `chosen` picks. That function must not call Python.
  template <class Predicate> static std::vector<EventRef> running(const Predicate &chosen) {
    std::vector<EventRef> found;
    for (const EventRef &event : in_flight())
      if (event->running_ && chosen(*event))
        found.push_back(event);
    return found;
  }

  // Whether the work finished in time. It can be interrupted.
  bool wait(std::optional<double> seconds = std::nullopt);
  void order(Stream stream);
  // Unless the work has finished, orders it before later work on `stream`, or without one, waits for it.
  void precede(std::optional<Stream> stream);
  // Whether later work on a side stream is known to see the transfer finished.
  bool precedes(Stream stream) const {
    return stream.is_side_stream() && (stream == this->stream() || stream == follower_);
  }
  // Whether a read of these bytes, or a write to them, has to come after it. Streams order most writes after earlier
  // reads, but nothing does so for a transfer in the background.
  bool conflicts_with(ByteRange bytes, bool is_write) {
    return running_ && (operands_->writes(bytes) || (is_write && is_background_ && operands_->reads(bytes)));
  }
  // Whether it is running, and leaves these bytes alone.
  bool writes_elsewhere(ByteRange bytes) { return running_ && !operands_->writes(bytes); }
  PeerRole peer;
  bool is_background() const { return is_background_; }
  bool has_reported_failure() const { return has_reported_failure_; }
  // The one whose later work follows it.
  Stream stream() const { return is_background_ ? Stream{-1} : stream_; }
  DLDevice device() const { return device_; }

private:
  static std::deque<EventRef> &in_flight();
  // The error, if any, is the caller's.
  dlf_error *poll(int64_t timeout_ns);

  std::unique_ptr<dlf_event, decltype(&dlf_event_release)> event_;
  Stream stream_, follower_; // the second is the last that was ordered after it
  DLDevice device_;
  std::shared_ptr<Operands> operands_;
  std::vector<std::shared_ptr<void>> held_;
  bool is_background_, running_ = true, has_reported_failure_ = false;
  // False once the work is known to have finished, or to be part of a graph, where the capture orders it.
  bool pending_ = true;
};

void bind_event(nb::module_ &module);

} // namespace dlf::python
