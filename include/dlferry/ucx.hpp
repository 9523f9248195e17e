// Tensors between processes and machines, for C++20. It needs libdlferry-ucx, and the comments of ucx.h give the rules
// of each call. A timeout limits the wait for the peer: if it passes, the Error's code is Code::timeout, and nothing
// has happened. An empty host is 127.0.0.1.
#pragma once
#include <dlferry/dlferry.hpp>
#include <dlferry/ucx.h>

namespace dlferry::ucx {

struct Limits {
  uint64_t max_bytes = 0;           // the largest tensor that receive allocates; 0 is 1 GiB
  std::optional<Timeout> silence{}; // in the middle of a handshake or a tensor; none is 10 s
};

namespace detail {

using namespace dlferry::detail;

inline dlf_ucx_limits to_c(const Limits &limits) {
  auto fields = sized<dlf_ucx_limits>();
  fields.max_bytes = limits.max_bytes;
  // In C, zero is the default and not the shortest time.
  if (limits.silence)
    fields.silence_ns = limits.silence->nanoseconds() == 0 ? 1 : limits.silence->nanoseconds();
  return fields;
}

inline const char *c_host(const std::string &host) { return host.empty() ? nullptr : c_string(host, "host"); }

} // namespace detail

class Connection {
public:
  Connection() = default;
  explicit Connection(dlf_ucx_connection *owned) noexcept : connection_(owned) {}
  Connection(const std::string &host, int32_t port, const std::string &token, Timeout timeout = {},
             const Limits &limits = {}) {
    const dlf_ucx_limits fields = detail::to_c(limits);
    dlf_ucx_connection *made = nullptr;
    check(dlf_ucx_connect(detail::c_host(host), port, detail::c_string(token, "token"), &fields, timeout.nanoseconds(),
                          &made));
    connection_.reset(made);
  }

  void send(const Tensor &src, const Options &options = {}, Timeout timeout = {}) const {
    const detail::Transfer transfer(options);
    check(dlf_ucx_send(get(), transfer.pass(&src), &transfer.options, timeout.nanoseconds()));
  }
  [[nodiscard]] Tensor receive(const Context &to, const Options &options = {}, Timeout timeout = {}) const {
    const detail::Transfer transfer(options);
    dlf_tensor *made = nullptr;
    check(dlf_ucx_receive(get(), &made, to.get(), &transfer.options, timeout.nanoseconds()));
    return detail::Transfer::own(made);
  }
  void receive_into(const Tensor &dst, const Options &options = {}, Timeout timeout = {}) const {
    const detail::Transfer transfer(options);
    check(dlf_ucx_receive_into(get(), transfer.pass(&dst), &transfer.options, timeout.nanoseconds()));
  }
  // Ends other threads' calls, and later ones, with Code::disconnected.
  void close() const noexcept { dlf_ucx_connection_close(connection_.get()); }

  dlf_ucx_connection *get() const { return detail::alive(connection_, "the connection"); }
  explicit operator bool() const noexcept { return connection_ != nullptr; }

private:
  detail::Owner<dlf_ucx_connection, dlf_ucx_connection_release> connection_;
};

class Listener {
public:
  Listener() = default;
  explicit Listener(dlf_ucx_listener *owned) noexcept : listener_(owned) {}
  // Port 0 takes a free one.
  Listener(const std::string &host, int32_t port, const std::string &token, const Limits &limits = {}) {
    const dlf_ucx_limits fields = detail::to_c(limits);
    dlf_ucx_listener *made = nullptr;
    check(dlf_ucx_listen(detail::c_host(host), port, detail::c_string(token, "token"), &fields, &made));
    listener_.reset(made);
  }

  int32_t port() const { return dlf_ucx_listener_port(get()); }
  [[nodiscard]] Connection accept(Timeout timeout = {}) const {
    dlf_ucx_connection *made = nullptr;
    check(dlf_ucx_accept(get(), timeout.nanoseconds(), &made));
    return Connection(made);
  }
  // Ends other threads' calls, and later ones, with Code::disconnected.
  void close() const noexcept { dlf_ucx_listener_close(listener_.get()); }

  dlf_ucx_listener *get() const { return detail::alive(listener_, "the listener"); }
  explicit operator bool() const noexcept { return listener_ != nullptr; }

private:
  detail::Owner<dlf_ucx_listener, dlf_ucx_listener_release> listener_;
};

} // namespace dlferry::ucx
