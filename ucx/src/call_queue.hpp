// Runs the calls of one direction of a connection in the order that they were made. A blocking call runs on its
// caller's thread, and the others on a thread that starts with the first of them.
#pragma once
#include "socket.hpp"

#include <dlferry/dlferry.h>

#include <condition_variable>
#include <functional>
#include <future>
#include <list>
#include <thread>

namespace dlf::ucx {

class CallQueue {
public:
  // `noun` names a call in error messages.
  explicit CallQueue(const char *noun) : noun_(noun) {}
  CallQueue(const CallQueue &) = delete;
  // Waits for the calls in the background, so close the connection first.
  ~CallQueue();

  // Waits for the earlier calls, until the deadline, and runs this one.
  void run(Deadline deadline, const std::function<void()> &call);
  // Returns the call's event. The deadline limits the wait for room in the queue.
  dlf_event *start(Deadline deadline, std::function<void()> call);
  // Waits until no call is left, or the deadline.
  void await_idle(Deadline deadline) noexcept;

private:
  struct Entry {
    std::function<void()> call; // empty for a blocking one, which only holds its place
    std::promise<void> outcome;
    std::exception_ptr earlier_failure; // which a blocking one throws
  };
  using Lock = std::unique_lock<std::mutex>;

  void await(Lock &lock, Deadline deadline, const std::function<bool()> &condition);
  void serve();
  void fail_waiting_calls(const std::exception_ptr &failure) noexcept;

  const char *noun_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::list<Entry> entries_; // the first is the one that runs
  bool ending_ = false;
  std::thread thread_;
};

} // namespace dlf::ucx
