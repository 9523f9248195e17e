#include "handshake.hpp"

#include <algorithm>

namespace dlf::ucx {
namespace {

uint64_t features_of(const UcxConfig &config) { return config.uses_only_tcp() ? feature_ucx_tcp_only : 0; }

void start_ucx(Session &session, UcxConfig &config, uint64_t their_features) {
  if ((features_of(config) | their_features) & feature_ucx_tcp_only)
    config.let_sender_write();
  session.inboxes = std::make_unique<Inboxes>(*session.channel);
  session.ucx = std::make_unique<UcxTransport>(*session.inboxes, config);
}

// The code with which a connect fails, for the one that the server gave.
int32_t refusal_code(uint64_t theirs) {
  if (theirs == DLF_ERROR_UNAVAILABLE || theirs == DLF_ERROR_OUT_OF_MEMORY)
    return DLF_ERROR_UNAVAILABLE;
  return theirs == DLF_ERROR_UNSUPPORTED ? DLF_ERROR_UNSUPPORTED : DLF_ERROR_INVALID_ARGUMENT;
}

} // namespace

Session client_handshake(const Endpoint &endpoint, const std::string &token, int64_t silence_ns, Deadline deadline) {
  require_usable_ucx();
  const auto reply_deadline = [&] { return std::max(deadline, after(min_reply_wait_ns)); };
  const Bytes32 nonce = random_nonce();
  const KeyExchange exchange(Role::client, token, nonce);
  Session session{std::make_unique<Channel>(Socket::connect(endpoint, reply_deadline()), silence_ns)};
  Channel &channel = *session.channel;
  const auto expect = [&](Kind kind, Deadline limit) {
    std::optional<Message> reply;
    while (!(reply = channel.poll()))
      if (!channel.await(POLLIN, limit))
        throw Error(DLF_ERROR_TIMEOUT, text(endpoint.name(), " did not accept within the timeout"));
    if (reply->kind == Kind::refuse)
      throw Error(refusal_code(reply->number),
                  text(endpoint.name(), " refused the connection: ", printable(reply->bytes)));
    return require_kind(std::move(*reply), kind);
  };

  channel.write({.kind = Kind::hello, .nonce = nonce, .public_key = exchange.public_key()});
  const Message challenge = expect(Kind::challenge, reply_deadline());
  const Proofs proofs = exchange.proofs(challenge.public_key);
  if (!proofs.matches(challenge.proof)) {
    channel.refuse(Error(DLF_ERROR_INVALID_ARGUMENT, "the token is wrong"));
    invalid("the token is wrong, or ", endpoint.name(), " is not the listener that was meant");
  }
  UcxConfig config(channel.socket().is_loopback());
  channel.write({.kind = Kind::response, .number = features_of(config), .proof = proofs.ours});
  start_ucx(session, config, expect(Kind::admit, reply_deadline()).number);
  // The server sends its address as soon as its UCX has started, which may take longer than a short timeout.
  if (!session.ucx->connect(expect(Kind::address, channel.silence_deadline())))
    session.ucx.reset();
  channel.write(session.ucx ? session.ucx->address() : Message{Kind::address});
  return session;
}

ServerHandshake::ServerHandshake(Socket socket, int64_t silence_ns)
    : session_{std::make_unique<Channel>(std::move(socket), silence_ns)} {}

std::optional<Session> ServerHandshake::handle(const Message &message, const std::string &token) {
  if (is_authenticated()) {
    if (!session_.ucx->connect(require_kind(message, Kind::address))) {
      session_.ucx.reset();
      if (!message.bytes.empty())
        channel().write({Kind::address});
    }
    return std::move(session_);
  }
  if (has_said_hello() && (message.kind != Kind::response || !proofs_->matches(message.proof)))
    invalid("the token is wrong");
  // A connect that has timed out leaves its last message behind, and needs no reply.
  channel().require_open();
  if (has_said_hello()) {
    require_usable_ucx();
    UcxConfig config(channel().socket().is_loopback());
    channel().write({.kind = Kind::admit, .number = features_of(config)});
    start_ucx(session_, config, message.number);
    channel().write(session_.ucx->address());
  } else {
    const KeyExchange exchange(Role::server, token, require_kind(message, Kind::hello).nonce);
    proofs_ = exchange.proofs(message.public_key);
    channel().write({.kind = Kind::challenge, .public_key = exchange.public_key(), .proof = proofs_->ours});
  }
  waiting_since_ = Clock::now();
  return std::nullopt;
}

} // namespace dlf::ucx
