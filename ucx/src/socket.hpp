// TCP sockets that never block, and waits with a deadline.
#pragma once
#include <chrono>
#include <optional>
#include <poll.h>
#include <span>
#include <string>
#include <utility>

namespace dlf::ucx {

using Clock = std::chrono::steady_clock;
using Deadline = Clock::time_point;
constexpr Deadline never = Deadline::max();

// A negative span gives `never`.
Deadline after(int64_t nanoseconds);
// Whether any of `watched` is ready before the deadline. It looks at least once, and a signal does not end the wait.
bool await(std::span<pollfd> watched, Deadline deadline);

struct Endpoint {
  std::string host;
  uint16_t port;

  // For error messages.
  std::string name() const;
};

// A forked child closes its copy of every socket at once. Otherwise it would keep a listener's port bound, and hide its
// parent's death from the peer.
class Socket {
public:
  static Socket listen(const Endpoint &endpoint);
  static Socket connect(const Endpoint &endpoint, Deadline deadline);
  Socket(Socket &&other) noexcept : Socket(std::exchange(other.descriptor_, -1)) {}
  ~Socket();

  // Returns nothing if no client is waiting.
  std::optional<Socket> accept() const;
  int descriptor() const { return descriptor_; }
  // Both describe the local address.
  uint16_t port() const;
  bool is_loopback() const;
  // Whether it is, and sends segments as soon as it may. One that a listener on every address has accepted may not.
  bool is_unpaced_loopback() const;
  // On the loopback device, the thread that transmits a segment also delivers it, which leaves the sender with most of
  // the work. With a small window, segments leave when the receiver makes room, and so on the receiver's thread. That
  // slows a sender that paces them.
  void narrow_window() const noexcept;
  // The peer sees the end, and every wait on this socket returns.
  void shut_down() const noexcept;

private:
  explicit Socket(int descriptor) noexcept;
  [[gnu::constructor]] static void close_all_in_forked_children();

  int descriptor_;
  Socket *previous_ = nullptr, *next_ = nullptr; // in the list of all sockets
};

} // namespace dlf::ucx
