// Which asynchronous transfers may still be writing a tensor's memory. Part of <dlferry/dlferry.hpp>.
#pragma once
#include <dlferry/cpp/errors.hpp>

#include <atomic>
#include <mutex>
#include <vector>

namespace dlferry::detail {

// An asynchronous transfer, with the owners of what it uses.
struct Work {
  dlf_event *event = nullptr;
  std::vector<std::shared_ptr<const void>> kept;
  bool background = false;
  std::atomic<bool> reported = false; // its failure has been thrown

  ~Work() { dlf_event_release(event); }
  void report(dlf_error *error) {
    if (error)
      reported = true;
    check(error);
  }
  // Waits, and throws a failure that has not been thrown yet.
  void finish() {
    Owner<dlf_error, dlf_error_release> error{event ? dlf_event_wait(event, -1, nullptr) : nullptr};
    // A transfer that a graph captured has not run, so it has not failed.
    if (error && dlf_error_code(error.get()) != DLF_ERROR_UNSUPPORTED && !reported)
      report(error.release());
  }
};

// From a tensor's lowest address to just past its highest.
struct Addresses {
  uintptr_t start = 0, end = 0;
  bool meets(Addresses other) const { return std::max(start, other.start) < std::min(end, other.end); }
};

// A tensor and all its views share one of these.
class PendingWrites {
public:
  void add(const std::shared_ptr<Work> &work, Addresses written) {
    const std::scoped_lock lock(mutex_);
    if (writes_.size() >= limit_) {
      std::erase_if(writes_, [](const Write &write) { return write.work.expired(); });
      limit_ = 2 * writes_.size() + 1;
    }
    writes_.push_back({work, written});
  }
  void wait(Addresses wanted) {
    std::vector<std::shared_ptr<Work>> running;
    {
      const std::scoped_lock lock(mutex_);
      for (const Write &write : writes_)
        if (write.addresses.meets(wanted))
          running.push_back(write.work.lock());
    }
    for (const auto &work : running)
      if (work)
        work->finish();
  }

private:
  struct Write {
    std::weak_ptr<Work> work;
    Addresses addresses;
  };
  std::mutex mutex_;
  std::vector<Write> writes_;
  size_t limit_ = 0; // the size at which to drop ended writes; doubling it keeps `add` at constant time on average
};

} // namespace dlferry::detail
