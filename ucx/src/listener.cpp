#include "listener.hpp"

#include <algorithm>
#include <functional>

namespace dlf::ucx {
namespace {

using namespace std::chrono_literals;

// So that clients without the token cannot use up the process's descriptors.
constexpr ptrdiff_t max_unauthenticated = 64;
// How long a client has to answer its challenge before a newer one may take its place.
constexpr auto challenge_time = 1s;
// A handshake takes three round trips, so an accept with a short timeout waits this much longer for a client that it
// has just replied to. It covers the start of that client's UCX on a machine without a GPU.
constexpr auto max_overtime = 100ms;

Deadline plus(Deadline start, Clock::duration span) { return span >= never - start ? never : start + span; }

} // namespace

Listener::Listener(const Endpoint &endpoint, std::string token, const Limits &limits)
    : socket_(Socket::listen(endpoint)), port_(socket_.port()), token_(std::move(token)), limits_(limits) {}

void Listener::close() noexcept {
  if (!lock_.close())
    return;
  socket_.shut_down();
  if (const CallLock::Guard guard = lock_.try_lock())
    clients_.clear();
}

// Handles what the client has sent. A client leaves the list when it is connected or when anything fails.
std::unique_ptr<Connection> Listener::serve(Clients::iterator client) {
  Clients current;
  const auto position = std::next(client);
  current.splice(current.end(), clients_, client);
  try {
    // All that has arrived is read, because bytes in the channel's buffer would not wake a later wait.
    while (const std::optional<Message> message = client->channel().poll()) {
      if (std::optional<Session> session = client->handle(*message, token_))
        return std::make_unique<Connection>(std::move(*session), limits_);
      last_reply_ = Clock::now();
    }
    if (Clock::now() >= silence_deadline(*client))
      fail_silent();
    clients_.splice(position, current);
  } catch (const Error &error) {
    client->channel().refuse(error);
    // These are this process's own failures, so its caller must hear of them.
    if (error.code == DLF_ERROR_UNAVAILABLE || error.code == DLF_ERROR_OUT_OF_MEMORY ||
        error.code == DLF_ERROR_INTERNAL)
      throw;
    last_refusal_ = error.what();
  }
  return nullptr;
}

// An authenticated client holds a UCX worker, so it may not stall for ever. The others hold only a socket.
Deadline Listener::silence_deadline(const ServerHandshake &client) const {
  const bool limited = client.is_authenticated() && limits_.silence_ns >= 0;
  return limited ? plus(client.waiting_since(), std::chrono::nanoseconds(limits_.silence_ns)) : never;
}

// The client that must go before another comes in, or the end of the list if there is room.
Listener::Clients::iterator Listener::client_to_evict() {
  const auto unauthenticated = std::not_fn(&ServerHandshake::is_authenticated);
  if (std::ranges::count_if(clients_, unauthenticated) < max_unauthenticated)
    return clients_.end();
  return std::ranges::find_if(clients_, unauthenticated);
}

// Until then new clients stay in the kernel's backlog, so that a burst of good clients does not evict its own first
// ones.
Deadline Listener::next_admission() {
  const auto evicted = client_to_evict();
  return evicted != clients_.end() && evicted->has_said_hello() ? evicted->waiting_since() + challenge_time
                                                                : Deadline();
}

// Waits for one event and handles it. Older clients come first, and new ones last.
Listener::Step Listener::step(Deadline deadline) {
  const Deadline admission = next_admission();
  const bool admits = Clock::now() >= admission;
  if (!admits)
    deadline = std::min(deadline, admission);
  std::vector<pollfd> watched;
  for (const ServerHandshake &client : clients_) {
    watched.push_back({client.channel().socket().descriptor(), POLLIN});
    deadline = std::min(deadline, silence_deadline(client));
  }
  // Even with no events to watch, the wait ends when the listener is closed.
  watched.push_back({socket_.descriptor(), static_cast<short>(admits ? POLLIN : 0)});
  await(watched, deadline);
  if (lock_.closed())
    clients_.clear();
  lock_.require_open();

  auto entry = watched.begin();
  for (auto client = clients_.begin(); client != clients_.end(); ++client, ++entry)
    if (entry->revents || Clock::now() >= silence_deadline(*client))
      return {true, serve(client)};
  if (!entry->revents)
    return {false};
  if (const auto evicted = client_to_evict(); evicted != clients_.end())
    clients_.erase(evicted);
  std::optional<Socket> socket = socket_.accept();
  return {true, socket ? serve(clients_.emplace(clients_.end(), std::move(*socket), limits_.silence_ns)) : nullptr};
}

std::unique_ptr<Connection> Listener::accept(Deadline deadline) {
  const CallLock::Guard guard = lock_.lock(deadline);
  const Deadline latest = plus(deadline, max_overtime);
  last_reply_ = {};
  const auto wait_until = [&] { return std::clamp(last_reply_ + max_overtime, deadline, latest); };
  for (;;) {
    auto [had_event, connection] = step(wait_until());
    if (connection) {
      last_refusal_.clear();
      return std::move(connection);
    }
    // Events that are already waiting are handled even after the deadline, but an endless stream of them is cut off.
    if (Clock::now() >= (had_event ? latest : wait_until()))
      break;
  }
  throw Error(DLF_ERROR_TIMEOUT,
              text("no peer connected within the timeout",
                   last_refusal_.empty() ? "" : "; the last client was turned away: ", last_refusal_));
}

} // namespace dlf::ucx
