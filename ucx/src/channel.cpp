#include "channel.hpp"

#include <algorithm>
#include <sched.h>
#include <sys/socket.h>

namespace dlf::ucx {

void fail_unexpected() { fail_protocol("an unexpected message"); }

void fail_gone() {
  throw Error(DLF_ERROR_DISCONNECTED, "the peer has gone: it died, failed, or closed in the middle of a tensor",
              ECONNRESET);
}

void fail_silent() {
  throw Error(DLF_ERROR_DISCONNECTED, "the peer was silent for longer than the limit on silence", ETIMEDOUT);
}

Message require_kind(Message message, Kind kind) {
  if (message.kind == Kind::bye)
    fail_gone();
  if (message.kind != kind)
    fail_unexpected();
  return message;
}

// Returns 0 if nothing has arrived.
size_t Channel::receive_some(std::span<uint8_t> bytes) const {
  const ssize_t count = recv(socket_.descriptor(), bytes.data(), bytes.size(), 0);
  if (count > 0)
    return count;
  if (count < 0 && errno == EAGAIN)
    return 0;
  if (count < 0 && errno != ECONNRESET)
    fail_with_errno(DLF_ERROR_DISCONNECTED, errno, "the connection has failed");
  if (!unread_.empty())
    fail_protocol(text("a truncated message of ", unread_.size(), " bytes, and has gone"));
  fail_gone();
}

std::optional<Message> Channel::poll() {
  for (;;) {
    if (auto parsed = parse(unread_)) {
      unread_.erase(unread_.begin(), unread_.begin() + static_cast<ptrdiff_t>(parsed->size));
      return std::move(parsed->message);
    }
    std::array<uint8_t, 1024> bytes;
    const size_t count = receive_some(bytes);
    if (count == 0)
      return std::nullopt;
    unread_.insert(unread_.end(), bytes.begin(), bytes.begin() + count);
  }
}

Message Channel::read() {
  for (;; await_progress(POLLIN))
    if (std::optional<Message> message = poll())
      return std::move(*message);
}

void Channel::read_body(std::span<uint8_t> body) {
  // Reading the header may have taken the first few bytes of the body too.
  const size_t buffered = std::min(body.size(), unread_.size());
  std::copy_n(unread_.begin(), buffered, body.begin());
  unread_.erase(unread_.begin(), unread_.begin() + static_cast<ptrdiff_t>(buffered));
  for (body = body.subspan(buffered); !body.empty();)
    if (const size_t count = receive_some(body))
      body = body.subspan(count);
    else
      await_progress(POLLIN);
}

// Returns false if the peer has gone.
bool Channel::send_all(std::span<const uint8_t> header, std::span<const uint8_t> body) const {
  while (!header.empty() || !body.empty()) {
    std::array<iovec, 2> parts{
        {{const_cast<uint8_t *>(header.data()), header.size()}, {const_cast<uint8_t *>(body.data()), body.size()}}};
    const msghdr both{.msg_iov = parts.data(), .msg_iovlen = parts.size()};
    if (const ssize_t count = sendmsg(socket_.descriptor(), &both, MSG_NOSIGNAL); count >= 0) {
      const size_t of_header = std::min<size_t>(count, header.size());
      header = header.subspan(of_header);
      body = body.subspan(count - of_header);
      continue;
    }
    if (errno == EPIPE || errno == ECONNRESET)
      return false;
    if (errno != EAGAIN)
      fail_with_errno(DLF_ERROR_DISCONNECTED, errno, "the connection has failed");
    // A peer that has shut its socket down will never make room.
    if (await(0, Clock::now()))
      return false;
    await_progress(POLLOUT);
  }
  return true;
}

void Channel::write(const Message &message) { send_all(encode(message), {}); }

void Channel::write_chunk(uint32_t serial, std::span<const uint8_t> body) {
  if (writing_.exchange(true) || !send_all(encode_header(Kind::chunk, serial, body.size()), body))
    fail_gone();
  writing_ = false;
}

bool Channel::await(short events, Deadline deadline, int other) const {
  std::array<pollfd, 2> watched{{{socket_.descriptor(), static_cast<short>(events | POLLRDHUP)}, {other, POLLIN}}};
  return ucx::await(watched, deadline);
}

void Channel::await_progress(short events) const {
  for (const Deadline sleep_at = after(busy_poll_ns); Clock::now() < sleep_at; sched_yield())
    if (await(events, Clock::now()))
      return;
  if (!await(events, silence_deadline()))
    fail_silent();
}

void Channel::require_open() const {
  if (await(0, Clock::now()))
    fail_gone();
}

void Channel::refuse(const Error &reason) const {
  const std::vector<uint8_t> bytes =
      encode({.kind = Kind::refuse, .number = static_cast<uint64_t>(reason.code), .bytes = printable(reason.what())});
  send(socket_.descriptor(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
  socket_.shut_down();
}

void Channel::say_goodbye() noexcept {
  const auto bye = encode_header(Kind::bye, 0, 0);
  if (!writing_.exchange(true))
    send(socket_.descriptor(), bye.data(), bye.size(), MSG_NOSIGNAL);
  socket_.shut_down();
}

} // namespace dlf::ucx
