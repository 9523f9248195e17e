// The events that track asynchronous transfers. Part of <dlferry/dlferry.hpp>.
#pragma once
#include <dlferry/cpp/pending.hpp>

#include <exception>
#include <utility>

namespace dlferry {

// Tracks an asynchronous transfer, and keeps its tensors, so that they may be destroyed first. Like std::jthread, it
// waits when it is destroyed or assigned to. It then throws a failure that nothing has thrown yet, unless another
// exception is on its way. The tensors of a captured graph are the caller's to keep.
class [[nodiscard]] Event {
public:
  Event() = default;
  Event(Event &&) noexcept = default;
  Event &operator=(Event &&other) noexcept(false) {
    finish(std::exchange(work_, std::move(other.work_)));
    return *this;
  }
  ~Event() noexcept(false) { finish(std::move(work_)); }

  // Says whether the transfer has finished.
  bool wait(Timeout timeout = {}) const {
    int32_t finished = 0;
    dlf_error *error = dlf_event_wait(get(), timeout.nanoseconds(), &finished);
    work_->report(error);
    return finished != 0;
  }
  bool done() const { return wait(std::chrono::seconds(0)); }
  // Later work on `stream` waits for the transfer.
  void order(void *stream) const { check(dlf_event_order(get(), stream)); }
  // Empties the event without waiting. The caller then answers for the tensors' lifetime, as in C.
  void detach() {
    if (detail::alive(work_, "the event")->background)
      detail::invalid("only its event can tell when a background transfer has ended; keep it, or wait for it");
    work_.reset();
  }

  dlf_event *get() const { return detail::alive(work_, "the event")->event; }
  explicit operator bool() const noexcept { return work_ != nullptr; }

private:
  friend detail::Transfer;
  static void finish(std::shared_ptr<detail::Work> &&given) {
    try {
      if (const auto work = std::move(given))
        work->finish();
    } catch (const Error &) {
      if (std::uncaught_exceptions() == 0)
        throw;
    }
  }

  std::shared_ptr<detail::Work> work_;
};

} // namespace dlferry
