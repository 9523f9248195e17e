#include "call_queue.hpp"

#include "error.hpp"
#include "process.hpp"

#include <dlferry/event.h>

#include <unistd.h>

namespace dlf::ucx {
namespace {

// As ucx.h promises.
constexpr size_t max_unfinished = 1024;

// What an event knows of its call.
struct Outcome {
  std::shared_future<void> future;
  pid_t process = getpid();
};

dlf_error *wait_for_outcome(void *user, int64_t timeout_ns, int32_t *finished) {
  return guarded([&] {
    const auto [future, process] = *static_cast<const Outcome *>(user);
    const auto is_ready_by = [&](Deadline deadline) {
      return future.wait_until(deadline) == std::future_status::ready;
    };
    if (getpid() != process && !is_ready_by(Clock::now()))
      throw Error(DLF_ERROR_UNAVAILABLE, "the transfer runs in the process that this one was forked from");
    if (const Deadline deadline = after(timeout_ns); deadline != never && !is_ready_by(deadline))
      return;
    try {
      future.get();
    } catch (const Error &error) {
      // From an event, that code would mean that a graph has captured the transfer.
      throw Error(error.code == DLF_ERROR_UNSUPPORTED ? DLF_ERROR_INVALID_ARGUMENT : error.code, error.what(),
                  error.native);
    }
    *finished = 1;
  });
}

dlf_event *event_for(std::promise<void> &promise) {
  auto outcome = std::make_unique<Outcome>(promise.get_future().share());
  const auto release = [](void *user) { std::default_delete<Outcome>()(static_cast<Outcome *>(user)); };
  dlf_event *event = nullptr;
  must(dlf_event_create(wait_for_outcome, release, outcome.get(), &event));
  std::ignore = outcome.release(); // NOLINT(bugprone-unused-return-value): the event has it
  return event;
}

// What the calls behind one that failed give. Without the memory to say more, that is the failure itself.
std::exception_ptr for_later_calls(const std::exception_ptr &failure, const char *noun) noexcept try {
  try {
    std::rethrow_exception(failure);
  } catch (const Error &error) {
    return std::make_exception_ptr(
        Error(error.code, text("an earlier ", noun, " failed: ", error.what()), error.native));
  }
} catch (const std::exception &) {
  return failure;
}

} // namespace

CallQueue::~CallQueue() {
  if (!thread_.joinable())
    return;
  {
    const Lock lock(mutex_);
    ending_ = true;
  }
  changed_.notify_all();
  thread_.join();
}

void CallQueue::await_idle(Deadline deadline) noexcept {
  Lock lock(mutex_);
  changed_.wait_until(lock, deadline, [&] { return entries_.empty(); });
}

void CallQueue::await(Lock &lock, Deadline deadline, const std::function<bool()> &condition) {
  if (deadline == never)
    changed_.wait(lock, condition);
  else if (!changed_.wait_until(lock, deadline, condition))
    throw Error(DLF_ERROR_TIMEOUT, text("an earlier ", noun_, " used the connection for all of the timeout"));
}

// Otherwise a later batch could take the place of the one that failed.
void CallQueue::fail_waiting_calls(const std::exception_ptr &failure) noexcept {
  const std::exception_ptr later = for_later_calls(failure, noun_);
  entries_.remove_if([&](Entry &entry) {
    entry.earlier_failure = later;
    if (!entry.call)
      return false;
    entry.call = nullptr;
    entry.outcome.set_exception(later);
    return true;
  });
}

void CallQueue::run(Deadline deadline, const std::function<void()> &call) {
  Lock lock(mutex_);
  const auto place = entries_.emplace(entries_.end());
  std::exception_ptr failure;
  try {
    await(lock, deadline, [&] { return place == entries_.begin(); });
    if (place->earlier_failure)
      std::rethrow_exception(place->earlier_failure);
    lock.unlock();
    call();
  } catch (...) {
    failure = std::current_exception();
  }
  if (!lock)
    lock.lock();
  entries_.erase(place);
  changed_.notify_all();
  if (failure)
    std::rethrow_exception(failure);
}

dlf_event *CallQueue::start(Deadline deadline, std::function<void()> call) {
  std::list<Entry> entry(1);
  entry.front().call = std::move(call);
  Lock lock(mutex_);
  await(lock, deadline, [&] { return entries_.size() < max_unfinished; });
  if (!thread_.joinable()) {
    try {
      const SignalsBlocked for_new_thread;
      thread_ = std::thread([this] { serve(); });
    } catch (const std::system_error &error) {
      throw Error(DLF_ERROR_OUT_OF_MEMORY, text("cannot start a thread for calls in the background: ", error.what()));
    }
  }
  dlf_event *const event = event_for(entry.front().outcome);
  entries_.splice(entries_.end(), entry);
  changed_.notify_all();
  return event;
}

void CallQueue::serve() {
  Lock lock(mutex_);
  for (;;) {
    changed_.wait(lock, [&] { return entries_.empty() ? ending_ : entries_.front().call != nullptr; });
    if (entries_.empty())
      return;
    std::function<void()> call = std::exchange(entries_.front().call, nullptr);
    lock.unlock();
    std::exception_ptr failure;
    try {
      call();
    } catch (...) {
      failure = std::current_exception();
    }
    call = nullptr; // so that whoever sees the event finish finds nothing held
    lock.lock();
    std::promise<void> outcome = std::move(entries_.front().outcome);
    entries_.pop_front();
    if (failure)
      fail_waiting_calls(failure);
    failure ? outcome.set_exception(failure) : outcome.set_value();
    changed_.notify_all();
  }
}

} // namespace dlf::ucx
