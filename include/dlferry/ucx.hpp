// Tensors between processes and machines, for C++20. It needs libdlferry-ucx, and the comments of ucx.h give the rules
// of each call. A timeout limits the wait for the peer: if it passes, the Error's code is Code::timeout, and nothing
// has happened. An empty host is 127.0.0.1.
#pragma once
#include <dlferry/dlferry.hpp>
#include <dlferry/ucx.h>

#include <forward_list>

namespace dlferry::ucx {

struct Limits {
  uint64_t max_bytes = 0;           // the most that one receive allocates; 0 is 1 GiB
  std::optional<Timeout> silence{}; // in the middle of a handshake or a tensor; none is 10 s
};

// One tensor of a batch, which it only refers to. Its own options replace the batch's, as those of a Pair do.
struct Item {
  Item(const Tensor &of, std::optional<Options> options = {}) : tensor(&of), own(std::move(options)) {}

  const Tensor *tensor;
  std::optional<Options> own;
};

// The tensors of a batch: {a, b}, {{a, {.axes = {1, 0}}}, b}, or a vector of tensors or of items. It is for parameters.
struct Items : std::vector<Item> {
  Items(std::initializer_list<Item> items) : std::vector<Item>(items) {}
  Items(std::vector<Item> items) : std::vector<Item>(std::move(items)) {}
  Items(const std::vector<Tensor> &tensors) : std::vector<Item>(tensors.begin(), tensors.end()) {}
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

// The arguments of a send or a receive.
struct PeerTransfer : Transfer {
  PeerTransfer(const Options &given, bool asynchronous) : Transfer(given, asynchronous) {
    if (asynchronous)
      work()->background = true;
  }

  Event send(dlf_ucx_connection *peer, const Items &src, Timeout timeout) {
    const std::vector<const dlf_tensor *> tensors = pass_all(src, false);
    return started(dlf_ucx_send_batch(peer, src.size(), tensors.data(), &options, timeout.nanoseconds(), done()));
  }
  Event receive_into(dlf_ucx_connection *peer, const Items &dst, Timeout timeout) {
    const std::vector<const dlf_tensor *> tensors = pass_all(dst, true);
    return started(
        dlf_ucx_receive_batch_into(peer, dst.size(), tensors.data(), &options, timeout.nanoseconds(), done()));
  }

private:
  std::vector<const dlf_tensor *> pass_all(const Items &items, bool are_written) {
    std::vector<const dlf_tensor *> tensors;
    tensors.reserve(items.size());
    for (const auto &[tensor, own] : items) {
      if (own) {
        pass_tensors_of(*own);
        set_pair(tensors.size(), items.size(), entries_.emplace_front(*own));
      }
      tensors.push_back(are_written ? destination(*tensor) : pass(tensor));
    }
    return tensors;
  }

  std::forward_list<COptions> entries_;
};

} // namespace detail

// A receive into new tensors that may still be under way.
class Arrival {
public:
  Event event; // empty for a receive that has finished on return

  // Waits, and gives the tensors up. A second call gives none.
  [[nodiscard]] std::vector<Tensor> take() {
    if (event)
      event.wait();
    const auto batch = std::move(batch_);
    std::vector<Tensor> tensors;
    tensors.reserve(dlf_ucx_batch_count(batch.get()));
    for (size_t i = 0; i < dlf_ucx_batch_count(batch.get()); i++)
      tensors.push_back(detail::Transfer::own(dlf_ucx_batch_take(batch.get(), i)));
    return tensors;
  }

private:
  friend class Connection;
  detail::Owner<dlf_ucx_batch, dlf_ucx_batch_release> batch_;
};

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
    send_batch({src}, options, timeout);
  }
  [[nodiscard]] Tensor receive(const Context &to, const Options &options = {}, Timeout timeout = {}) const {
    const detail::Transfer transfer(options);
    dlf_tensor *made = nullptr;
    check(dlf_ucx_receive(get(), &made, to.get(), &transfer.options, timeout.nanoseconds()));
    return detail::Transfer::own(made);
  }
  void receive_into(const Tensor &dst, const Options &options = {}, Timeout timeout = {}) const {
    receive_batch_into({dst}, options, timeout);
  }

  // A batch crosses as one message. The indexes of `options` apply to each of its tensors.
  void send_batch(const Items &src, const Options &options = {}, Timeout timeout = {}) const {
    (void)detail::PeerTransfer(options, false).send(get(), src, timeout);
  }
  [[nodiscard]] std::vector<Tensor> receive_batch(const Context &to, const Options &options = {},
                                                  Timeout timeout = {}) const {
    return arrival(to, options, timeout, false).take();
  }
  void receive_batch_into(const Items &dst, const Options &options = {}, Timeout timeout = {}) const {
    (void)detail::PeerTransfer(options, false).receive_into(get(), dst, timeout);
  }

  // These return at once, and run in order in the background. One tensor is a batch of one.
  Event send_async(const Items &src, const Options &options = {}, Timeout timeout = {}) const {
    return detail::PeerTransfer(options, true).send(get(), src, timeout);
  }
  [[nodiscard]] Arrival receive_async(const Context &to, const Options &options = {}, Timeout timeout = {}) const {
    return arrival(to, options, timeout, true);
  }
  Event receive_into_async(const Items &dst, const Options &options = {}, Timeout timeout = {}) const {
    return detail::PeerTransfer(options, true).receive_into(get(), dst, timeout);
  }

  // Ends other threads' calls, and later ones, with Code::disconnected.
  void close() const noexcept { dlf_ucx_connection_close(connection_.get()); }

  dlf_ucx_connection *get() const { return detail::alive(connection_, "the connection"); }
  explicit operator bool() const noexcept { return connection_ != nullptr; }

private:
  Arrival arrival(const Context &to, const Options &options, Timeout timeout, bool asynchronous) const {
    detail::PeerTransfer transfer(options, asynchronous);
    Arrival arrival;
    dlf_ucx_batch *made = nullptr;
    arrival.event = transfer.started(
        dlf_ucx_receive_batch(get(), -1, &made, to.get(), &transfer.options, timeout.nanoseconds(), transfer.done()));
    arrival.batch_.reset(made);
    return arrival;
  }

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
