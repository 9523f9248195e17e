#include "connection.hpp"

#include <algorithm>
#include <cstdio>

namespace dlf::ucx {
namespace {

// Not tuned. It takes a millisecond to copy, against microseconds for each message, and is small enough for a cache.
constexpr int64_t target_chunk_bytes = int64_t{2} << 20;
constexpr int64_t max_reply_wait_ns = 256 * min_reply_wait_ns;

// An error after which the connection can still be used.
struct Recoverable : Error {
  using Error::Error;
};

[[noreturn]] void fail_after(const std::exception_ptr &failure) {
  try {
    std::rethrow_exception(failure);
  } catch (const Error &error) {
    if (error.code == DLF_ERROR_DISCONNECTED)
      throw;
    throw Error(DLF_ERROR_DISCONNECTED, text("an earlier error ended the connection: ", error.what()), ECONNABORTED);
  } catch (const std::bad_alloc &) {
    throw Error(DLF_ERROR_DISCONNECTED, "a lack of memory ended the connection", ENOMEM);
  }
}

Shape chunk_for(const Operand &dst, const Shape &their_alignments) {
  Shape alignments = dst.alignments();
  std::ranges::transform(alignments, their_alignments, alignments.begin(), std::ranges::max);
  const int bits = dst.wire().dtype.bits;
  Shape chunk = chunk_shape(dst.shape(), alignments, bits, target_chunk_bytes);
  if (!is_valid_chunk(dst.shape(), alignments, bits, chunk))
    throw Error(DLF_ERROR_UNSUPPORTED, "so many of its axes step by part of a byte that it cannot be cut into chunks; "
                                       "give it fewer axes, or a type of whole bytes");
  return chunk;
}

} // namespace

Connection::Connection(Session &&session, const Limits &limits)
    : limits_(limits), channel_(std::move(session.channel)) {
  if (session.ucx)
    pipeline_.emplace(std::move(session.ucx));
  else
    use_socket();
}

void Connection::use_socket() {
  pipeline_.emplace(make_socket_transport(*channel_));
  if (logs())
    std::fputs("dlferry: UCX cannot reach the peer, so tensors go over the connection's TCP socket\n", stderr);
}

void Connection::close() noexcept {
  if (lock_.close())
    channel_->say_goodbye();
}

template <class Body> void Connection::run_locked(Deadline deadline, const Body &body) {
  const CallLock::Guard guard = lock_.lock(deadline);
  if (failure_)
    fail_after(failure_);
  try {
    body();
  } catch (const Recoverable &) {
    throw;
  } catch (...) {
    failure_ = std::current_exception();
    channel_->socket().shut_down();
    pipeline_.reset();
    lock_.require_open();
    throw;
  }
}

// Called when a reply came after we had stopped waiting for it. With a fixed wait, calls with short timeouts would
// never get a tensor to or from a distant peer.
void Connection::lengthen_reply_wait() { reply_wait_ns_ = std::min(2 * reply_wait_ns_, max_reply_wait_ns); }

// Handles the messages that may arrive at any time between tensors, and returns the first other one.
std::optional<Message> Connection::poll() {
  while (std::optional<Message> message = channel_->poll()) {
    const Kind kind = message->kind;
    const bool replies_to_offer = kind == Kind::query || kind == Kind::accept || kind == Kind::refuse;
    if (kind == Kind::bye)
      throw Error(DLF_ERROR_DISCONNECTED, "the peer has closed the connection");
    if (kind == Kind::address && message->bytes.empty())
      use_socket();
    else if (kind == Kind::offer)
      incoming_ = Incoming{std::move(*message)};
    else if (kind == Kind::renew && incoming_)
      incoming_->state = Incoming::State::renewed;
    else if (kind == Kind::withdraw && incoming_)
      incoming_.reset();
    else if (replies_to_offer && !(offering_ && message->serial == serial_))
      lengthen_reply_wait();
    else
      return message;
  }
  return std::nullopt;
}

// Returns the peer's "accept" or "refuse", after confirming it.
Message Connection::offer(const Operand &src, Deadline deadline) {
  const char *const late = "the peer did not receive within the timeout";
  // Withdrawn offers pile up while the peer is not receiving. A socket is writable only with room for many more.
  if (!channel_->await(POLLOUT, deadline))
    throw Recoverable(DLF_ERROR_TIMEOUT, late);
  Message request{Kind::offer, ++serial_, src.wire().dtype, src.wire().shape, src.alignments()};
  offering_ = true;
  std::optional<Message> reply;
  do {
    channel_->write(request);
    request = {Kind::renew, serial_};
    const Deadline limit = std::max(deadline, after(reply_wait_ns_));
    while (!(reply = poll()) && channel_->await(POLLIN, limit)) {
    }
  } while (reply && reply->kind == Kind::query);
  offering_ = false;
  if (reply && reply->kind != Kind::accept && reply->kind != Kind::refuse)
    fail_unexpected();
  channel_->write({reply ? Kind::confirm : Kind::withdraw, serial_});
  if (!reply)
    throw Recoverable(DLF_ERROR_TIMEOUT, late);
  reply_wait_ns_ = std::max(reply_wait_ns_ / 2, min_reply_wait_ns);
  return std::move(*reply);
}

void Connection::send(const Operand &src, Deadline deadline) {
  run_locked(deadline, [&] {
    const Message reply = offer(src, deadline);
    if (reply.kind == Kind::refuse)
      throw Recoverable(DLF_ERROR_INVALID_ARGUMENT, "the peer refused the tensor: " + printable(reply.bytes));
    if (!is_valid_chunk(src.shape(), src.alignments(), src.wire().dtype.bits, reply.shape))
      fail_protocol("a chunk shape that does not fit the tensor");
    pipeline_->send(*channel_, serial_, src, Chunks(src.shape(), reply.shape));
  });
}

// Reads what arrived before this receive began. An offer or a renewal among it may be of any age.
void Connection::read_waiting_messages() {
  if (poll())
    fail_unexpected();
  if (!incoming_ || incoming_->state == Incoming::State::queried)
    return;
  if (incoming_->state == Incoming::State::renewed)
    lengthen_reply_wait();
  incoming_->state = Incoming::State::stale;
}

// Returns an offer whose sender has just shown that it is running.
Message Connection::await_offer(Deadline deadline) {
  for (;;) {
    if (incoming_ && incoming_->state == Incoming::State::stale) {
      channel_->write({Kind::query, incoming_->offer.serial});
      incoming_->state = Incoming::State::queried;
      deadline = std::max(deadline, after(reply_wait_ns_));
    }
    if (incoming_ && incoming_->state != Incoming::State::queried)
      return std::exchange(incoming_, std::nullopt)->offer;
    if (!channel_->await(POLLIN, deadline))
      throw Recoverable(DLF_ERROR_TIMEOUT, "the peer did not send within the timeout");
    if (poll())
      fail_unexpected();
  }
}

// Sends an "accept" or a "refuse". Returns true if the sender confirms it, and false if it withdraws its offer.
bool Connection::answer(const Message &message) {
  channel_->write(message);
  const Deadline deadline = channel_->silence_deadline();
  std::optional<Message> reply;
  while (!(reply = poll()))
    if (!channel_->await(POLLIN, deadline))
      fail_silent();
  if (reply->kind == Kind::withdraw) {
    // The sender's next offer may already be in the channel's buffer, where it would not wake a wait.
    if (poll())
      fail_unexpected();
    return false;
  }
  if (reply->kind != Kind::confirm)
    fail_unexpected();
  reply_wait_ns_ = std::max(reply_wait_ns_ / 2, min_reply_wait_ns);
  return true;
}

void Connection::receive(const std::function<Operand(const Description &)> &destination, Deadline deadline) {
  run_locked(deadline, [&] {
    read_waiting_messages();
    for (;;) {
      const Message offer = await_offer(deadline);
      std::optional<Operand> dst;
      Shape chunk;
      try {
        dst = destination({offer.dtype, offer.shape});
        chunk = chunk_for(*dst, offer.alignments);
      } catch (const Error &error) {
        if (answer({.kind = Kind::refuse,
                    .serial = offer.serial,
                    .number = static_cast<uint64_t>(error.code),
                    .bytes = printable(error.what())}))
          throw Recoverable(error.code, text("refused the tensor that was sent: ", error.what()), error.native);
        continue;
      }
      if (answer({.kind = Kind::accept, .serial = offer.serial, .shape = chunk}))
        return pipeline_->receive(*channel_, offer.serial, *dst, Chunks(dst->shape(), chunk));
    }
  });
}

} // namespace dlf::ucx
