// Listeners, connections and peers for the tests. All of them stay on the loopback address, unless namespaces.sh gives
// one of its own.
#pragma once
#include "support/generator.hpp"

#include <dlferry/ucx.h>

#include <functional>
#include <optional>
#include <sys/types.h>
#include <thread>

namespace suite {

constexpr const char *token = "secret";
constexpr int64_t millisecond = 1'000'000;
// For what should come at once, on a machine that may be very busy.
constexpr int64_t patiently = 120'000 * millisecond;
constexpr dlf_ucx_limits patient{.struct_size = sizeof patient, .silence_ns = patiently};

inline Outcome timed_out(const char *words = "") { return {DLF_ERROR_TIMEOUT, words}; }
inline Outcome disconnected(const char *words = "") { return {DLF_ERROR_DISCONNECTED, words}; }

struct ReleasePeer {
  void operator()(dlf_ucx_listener *listener) const { dlf_ucx_listener_release(listener); }
  void operator()(dlf_ucx_connection *connection) const { dlf_ucx_connection_release(connection); }
};
using Listener = std::unique_ptr<dlf_ucx_listener, ReleasePeer>;
using Connection = std::unique_ptr<dlf_ucx_connection, ReleasePeer>;

Listener listen(const dlf_ucx_limits &limits = patient);
Connection accept(const Listener &listener);
Connection connect(const Listener &listener);
Outcome send(const Connection &connection, const Operand &src, int64_t timeout = patiently);
Outcome receive(const Connection &connection, const Operand &dst, int64_t timeout = patiently);

using Operands = std::vector<Operand>;
Outcome send_batch(const Connection &connection, const Operands &src, const dlf_options &options = default_options,
                   dlf_event **done = nullptr, int64_t timeout = patiently);
Outcome receive_batch(const Connection &connection, const Operands &dst, const dlf_options &options = default_options,
                      dlf_event **done = nullptr, int64_t timeout = patiently);
// `count` views of uint8, which lie one after another in one buffer.
Operands fragments(int64_t count, int64_t bytes_each);
inline Outcome wait(const Event &event) { return outcome(dlf_event_wait(event.get(), -1, nullptr)); }

// Both release the connection that they make.
Outcome try_connect(int32_t port, const char *shown_token, int64_t timeout = patiently);
Outcome try_accept(const Listener &listener, int64_t timeout);

// Values of UCX_TLS. With the first, UCX reaches no peer, so the socket carries the chunks.
constexpr const char *over_socket = "self", *over_shared_memory = "sm", *over_ucx_tcp = "tcp";

// A call on another thread.
class Meanwhile {
public:
  explicit Meanwhile(std::function<Outcome()> call);
  ~Meanwhile();
  Outcome result();

private:
  Outcome outcome_;
  std::thread thread_;
};

// Both ends, in this process.
struct Pair {
  explicit Pair(const Listener &listener);
  explicit Pair(const dlf_ucx_limits &limits = patient) : Pair(listen(limits)) {}

  Connection accepted, connected;
};

// Sends a small tensor, and returns an error or a mismatch.
std::string try_out(const Connection &from, const Connection &to);

// Of up to `limit` elements. Some have factors, and some indexes.
Transfer random_transfer(Generator &random, Memory to, Memory from, int64_t limit);
// The options of the sender and of the receiver, between whom the transfer's work is shared at random.
std::pair<dlf_options, dlf_options> shared_out(Generator &random, const Transfer &transfer);

// The program of peer.c, in a process of its own, which is killed at the end.
class Peer {
public:
  Peer(const Listener &listener, const char *role);
  Peer(const Peer &) = delete;
  ~Peer();
  // Its exit status, or the signal that ended it, negated.
  int wait();
  void wait_until_stopped() const;
  void resume() const;

private:
  pid_t process_ = 0;
};

// Sets an environment variable while it lives.
class Setting {
public:
  Setting(const char *name, const char *value);
  Setting(const Setting &) = delete;
  ~Setting();

private:
  const char *name_;
  std::optional<std::string> before_;
};

// The open descriptors and shared mappings of this process, as text.
std::string holdings();
// A field of /proc/self/status.
int64_t status_kib(const char *field);
// "444c 4655" as bytes.
Bytes from_hex(std::string_view hex);

} // namespace suite
