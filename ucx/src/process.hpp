// Protects the host process from UCX: from its signal handlers, from a version that is too old, and from the aborts
// that it makes after a fork or when it runs out of resources.
#pragma once
#include <csignal>
#include <mutex>

namespace dlf::ucx {

// The oldest UCX that passes our tests is 1.16. UCX 1.15 hangs with a peer on 1.22, and 1.13 aborts on a close.
constexpr unsigned oldest_ucx_minor = 16;

// Whether DLFERRY_LOG is set.
bool logs();
// Throws if the UCX that was loaded is too old, or if this process was forked while a UcxInUse existed: UCX's thread
// does not survive a fork.
void require_usable_ucx();
void require_supported_ucx_version();

// Exists for as long as any of UCX's objects does.
class UcxInUse {
public:
  UcxInUse();
  UcxInUse(const UcxInUse &) = delete;
  ~UcxInUse();
};

// Held while UCX makes a worker or an endpoint. UCX aborts if it runs out of descriptors or memory there, so this
// throws unless both are to spare. Only one exists at a time, so that two threads do not count on the same spare
// resources.
class Headroom {
public:
  enum class For : uint8_t { worker, endpoint };

  Headroom(For what, bool with_tcp);

private:
  std::lock_guard<std::mutex> lock_;
};

// A thread that starts while this exists inherits a mask that blocks asynchronous signals.
class SignalsBlocked {
public:
  SignalsBlocked();
  SignalsBlocked(const SignalsBlocked &) = delete;
  ~SignalsBlocked();

private:
  sigset_t before_{};
};

} // namespace dlf::ucx
