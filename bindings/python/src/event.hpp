// dlferry.Event, which keeps a transfer's tensors alive until its work has ended.
#pragma once
#include "memory.hpp"
#include "names.hpp"

#include <optional>

namespace dlf::python {

class Event {
public:
  // Takes over `event`. The Event lives on while its work runs, whether or not the caller keeps it.
  static nb::object track(dlf_event *event, Stream stream, std::vector<MemoryRef> operands);
  // Frees the operands of transfers that have ended, giving up after `patience` that have not.
  static void collect(size_t patience = 2);

  // Whether the work finished in time. It can be interrupted.
  bool wait(std::optional<double> seconds = std::nullopt);
  void order(Stream stream);
  // False once the work is known to have finished, or to be part of a graph, where the capture orders it.
  bool pending() const { return pending_; }
  Stream stream() const { return stream_; }

private:
  Event(dlf_event *event, Stream stream, std::vector<MemoryRef> operands);
  // The error, if any, is the caller's.
  dlf_error *poll(int64_t timeout_ns);

  std::unique_ptr<dlf_event, decltype(&dlf_event_release)> event_;
  Stream stream_;
  std::vector<MemoryRef> operands_;
  bool running_ = true, pending_ = true;
};

void bind_event(nb::module_ &module);

} // namespace dlf::python
