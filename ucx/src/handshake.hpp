// How two peers authenticate each other and choose a transport:
//
//   client                        server
//   hello      nonce, key   -->
//                           <--   challenge  key, proof
//   response   proof        -->
//                           <--   admit
//                           <--   address    of its UCX worker
//   address                 -->
//
// UCX sees nothing of a peer before its proof. An empty address means that UCX cannot reach the other side, and that
// the socket carries the chunks. If the server finds that out last, it sends an empty address as its first message on
// the connection.
#pragma once
#include "key_exchange.hpp"
#include "ucx_transport.hpp"

namespace dlf::ucx {

// A side that has asked its peer something waits this long for the reply, even if its caller's timeout is shorter. It
// is well above a round trip in a data centre plus the time to wake a thread, and has not been tuned.
constexpr int64_t min_reply_wait_ns = 10'000'000;

// The result of a handshake.
struct Session {
  std::unique_ptr<Channel> channel;
  std::unique_ptr<Inboxes> inboxes;
  std::unique_ptr<UcxTransport> ucx; // NULL if the socket carries the chunks
};

Session client_handshake(const Endpoint &endpoint, const std::string &token, int64_t silence_ns, Deadline deadline);

// The server's side never waits for the client, so one thread can serve many, and a stalled client delays no other.
class ServerHandshake {
public:
  ServerHandshake(Socket socket, int64_t silence_ns);

  Channel &channel() const { return *session_.channel; }
  // Handles the client's next message. Returns the session after the last one. After an exception, drop the client.
  std::optional<Session> handle(const Message &message, const std::string &token);

  bool has_said_hello() const { return proofs_.has_value(); }
  bool is_authenticated() const { return session_.ucx != nullptr; }
  // When the client connected, or last got a reply.
  Clock::time_point waiting_since() const { return waiting_since_; }

private:
  Session session_;
  std::optional<Proofs> proofs_;
  Clock::time_point waiting_since_ = Clock::now();
};

} // namespace dlf::ucx
