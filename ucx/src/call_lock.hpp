// A listener or a connection may be used only in the process that made it, and only until it is closed.
#pragma once
#include "error.hpp"
#include "socket.hpp"

#include <atomic>
#include <mutex>
#include <unistd.h>

namespace dlf::ucx {

class OpenState {
public:
  // `noun` names the object in error messages.
  explicit OpenState(const char *noun) : noun_(noun) {}

  void require_usable() const {
    if (inherited())
      throw Error(DLF_ERROR_DISCONNECTED, text("the ", noun_, " belongs to the process that forked this one"), EBADF);
    require_open();
  }
  void require_open() const {
    if (closed_)
      throw Error(DLF_ERROR_DISCONNECTED, text("the ", noun_, " has been closed"));
  }
  // Returns whether this call closed the object. In a forked child it never does, since the object is the parent's.
  bool close() noexcept { return !inherited() && !closed_.exchange(true); }
  bool closed() const noexcept { return closed_; }
  bool inherited() const noexcept { return getpid() != process_; }

protected:
  const char *noun_;

private:
  pid_t process_ = getpid();
  std::atomic<bool> closed_ = false;
};

// For an object that one thread at a time may use.
class CallLock : public OpenState {
public:
  using Guard = std::unique_lock<std::timed_mutex>;
  using OpenState::OpenState;

  Guard lock(Deadline deadline) {
    require_usable();
    Guard guard = deadline == never ? Guard(mutex_) : Guard(mutex_, deadline);
    require_open();
    if (!guard)
      throw Error(DLF_ERROR_TIMEOUT, text("another thread used the ", noun_, " for all of the timeout"));
    return guard;
  }
  Guard try_lock() noexcept { return {mutex_, std::try_to_lock}; }

private:
  std::timed_mutex mutex_;
};

} // namespace dlf::ucx
