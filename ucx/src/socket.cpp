#include "socket.hpp"

#include "error.hpp"

#include <algorithm>
#include <memory>
#include <mutex>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <unistd.h>

namespace dlf::ucx {
namespace {

constexpr int socket_flags = SOCK_NONBLOCK | SOCK_CLOEXEC;

constinit std::mutex sockets_mutex;
constinit Socket *first_socket = nullptr;

std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> resolve(const Endpoint &endpoint) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo *found = nullptr;
  if (const int status = getaddrinfo(endpoint.host.c_str(), text(endpoint.port).c_str(), &hints, &found))
    throw Error(status == EAI_MEMORY ? DLF_ERROR_OUT_OF_MEMORY : DLF_ERROR_UNAVAILABLE,
                text("cannot find the host of ", endpoint.name(), ": ", gai_strerror(status)));
  return {found, freeaddrinfo};
}

bool enable(int descriptor, int level, int option) {
  const int on = 1;
  return setsockopt(descriptor, level, option, &on, sizeof on) == 0;
}

bool is_loopback(const sockaddr &address) {
  if (address.sa_family == AF_INET)
    return ntohl(reinterpret_cast<const sockaddr_in &>(address).sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
  const in6_addr *v6 = &reinterpret_cast<const sockaddr_in6 &>(address).sin6_addr;
  return IN6_IS_ADDR_LOOPBACK(v6) || (IN6_IS_ADDR_V4MAPPED(v6) && v6->s6_addr[12] == IN_LOOPBACKNET);
}

// A congestion control that every kernel has, and that does not pace segments by a timer, as BBR does.
constexpr std::string_view unpaced = "reno";

// The peer waits for each small message, so Nagle's algorithm is off. Keepalive ends a wait for a machine that has
// vanished. The loopback device knows no congestion, and pacing cannot be turned off once connected. An accepted socket
// inherits all three options.
bool tune(int descriptor, const sockaddr &address) {
  if (descriptor < 0)
    return false;
  if (is_loopback(address))
    setsockopt(descriptor, IPPROTO_TCP, TCP_CONGESTION, unpaced.data(), unpaced.size());
  return enable(descriptor, IPPROTO_TCP, TCP_NODELAY) && enable(descriptor, SOL_SOCKET, SO_KEEPALIVE);
}

union Address {
  sockaddr any;
  sockaddr_in v4;
  sockaddr_in6 v6;
};

Address local_address(int descriptor) {
  Address address{.v6 = {}};
  socklen_t size = sizeof address;
  if (getsockname(descriptor, &address.any, &size) != 0)
    fail_with_errno(DLF_ERROR_UNAVAILABLE, errno, "cannot read a socket's address");
  return address;
}

} // namespace

Deadline after(int64_t nanoseconds) {
  const Deadline now = Clock::now();
  const std::chrono::nanoseconds span(nanoseconds);
  return nanoseconds < 0 || span >= never - now ? never : now + span;
}

bool await(std::span<pollfd> watched, Deadline deadline) {
  for (;;) {
    const int64_t left = std::max<int64_t>(std::chrono::nanoseconds(deadline - Clock::now()).count(), 0);
    const timespec span{left / 1'000'000'000, left % 1'000'000'000};
    if (const int ready = ppoll(watched.data(), watched.size(), deadline == never ? nullptr : &span, nullptr);
        ready >= 0)
      return ready > 0;
    if (errno != EINTR)
      fail_with_errno(DLF_ERROR_INTERNAL, errno, "cannot wait for a socket");
  }
}

std::string Endpoint::name() const { return text("\"", printable(host), "\" port ", port); }

Socket Socket::listen(const Endpoint &endpoint) {
  const auto addresses = resolve(endpoint);
  int failure = 0;
  for (const addrinfo *address = addresses.get(); address; address = address->ai_next) {
    Socket made(socket(address->ai_family, SOCK_STREAM | socket_flags, 0));
    if (tune(made.descriptor_, *address->ai_addr) && enable(made.descriptor_, SOL_SOCKET, SO_REUSEADDR) &&
        bind(made.descriptor_, address->ai_addr, address->ai_addrlen) == 0 &&
        ::listen(made.descriptor_, SOMAXCONN) == 0)
      return made;
    failure = errno;
  }
  fail_with_errno(DLF_ERROR_UNAVAILABLE, failure, "cannot listen on " + endpoint.name());
}

Socket Socket::connect(const Endpoint &endpoint, Deadline deadline) {
  const auto addresses = resolve(endpoint);
  int failure = 0;
  for (const addrinfo *address = addresses.get(); address; address = address->ai_next) {
    Socket made(socket(address->ai_family, SOCK_STREAM | socket_flags, 0));
    if (!tune(made.descriptor_, *address->ai_addr) ||
        (::connect(made.descriptor_, address->ai_addr, address->ai_addrlen) != 0 && errno != EINPROGRESS)) {
      failure = errno;
      continue;
    }
    pollfd watched{made.descriptor_, POLLOUT};
    if (!await({&watched, 1}, deadline))
      throw Error(DLF_ERROR_TIMEOUT, text(endpoint.name(), " did not answer within the timeout"));
    socklen_t size = sizeof failure;
    if (getsockopt(made.descriptor_, SOL_SOCKET, SO_ERROR, &failure, &size) == 0 && failure == 0)
      return made;
  }
  fail_with_errno(DLF_ERROR_UNAVAILABLE, failure, "cannot connect to " + endpoint.name());
}

Socket::Socket(int descriptor) noexcept : descriptor_(descriptor) {
  const std::lock_guard lock(sockets_mutex);
  next_ = std::exchange(first_socket, this);
  if (next_)
    next_->previous_ = this;
}

void Socket::close_all_in_forked_children() {
  const auto in_child = [] {
    for (Socket *socket = first_socket; socket; socket = socket->next_)
      if (socket->descriptor_ >= 0)
        close(std::exchange(socket->descriptor_, -1));
    sockets_mutex.unlock();
  };
  pthread_atfork([] { sockets_mutex.lock(); }, [] { sockets_mutex.unlock(); }, in_child);
}

Socket::~Socket() {
  const std::lock_guard lock(sockets_mutex);
  (previous_ ? previous_->next_ : first_socket) = next_;
  if (next_)
    next_->previous_ = previous_;
  if (descriptor_ >= 0)
    close(descriptor_);
}

std::optional<Socket> Socket::accept() const {
  if (const int accepted = accept4(descriptor_, nullptr, nullptr, socket_flags); accepted >= 0)
    return Socket(accepted);
  // Any other error concerns one client, which has gone.
  if (errno == EMFILE || errno == ENFILE || errno == ENOMEM || errno == ENOBUFS)
    fail_with_errno(DLF_ERROR_UNAVAILABLE, errno, "cannot accept a connection");
  return std::nullopt;
}

uint16_t Socket::port() const {
  const Address address = local_address(descriptor_);
  return ntohs(address.any.sa_family == AF_INET ? address.v4.sin_port : address.v6.sin6_port);
}

bool Socket::is_loopback() const { return ucx::is_loopback(local_address(descriptor_).any); }

bool Socket::is_unpaced_loopback() const {
  std::array<char, 16> name{};
  socklen_t size = name.size() - 1;
  return is_loopback() && getsockopt(descriptor_, IPPROTO_TCP, TCP_CONGESTION, name.data(), &size) == 0 &&
         name.data() == unpaced;
}

void Socket::narrow_window() const noexcept {
  constexpr int window_bytes = 128 << 10;
  setsockopt(descriptor_, SOL_SOCKET, SO_RCVBUF, &window_bytes, sizeof window_bytes);
}

void Socket::shut_down() const noexcept { shutdown(descriptor_, SHUT_RDWR); }

} // namespace dlf::ucx
