#include "channel.hpp"

#include <algorithm>
#include <climits>
#include <cstring>
#include <sched.h>
#include <sys/socket.h>

namespace dlf::ucx {
namespace {

// Drops the first `bytes` of the spans.
void drop_front(std::span<iovec> &spans, size_t bytes) {
  for (; !spans.empty() && bytes >= spans[0].iov_len; spans = spans.subspan(1))
    bytes -= spans[0].iov_len;
  if (bytes)
    spans[0] = {static_cast<char *>(spans[0].iov_base) + bytes, spans[0].iov_len - bytes};
}

msghdr header_for(std::span<iovec> spans) {
  return {.msg_iov = spans.data(), .msg_iovlen = std::min<size_t>(spans.size(), IOV_MAX)};
}

} // namespace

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
size_t Channel::receive_some(std::span<iovec> spans) const {
  msghdr header = header_for(spans);
  const ssize_t count = recvmsg(socket_.descriptor(), &header, 0);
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

std::optional<Message> Channel::poll(size_t body_limit) {
  for (;;) {
    if (auto parsed = parse(unread_, body_limit)) {
      unread_.erase(unread_.begin(), unread_.begin() + static_cast<ptrdiff_t>(parsed->size));
      return std::move(parsed->message);
    }
    std::array<uint8_t, 1024> bytes;
    iovec span{bytes.data(), bytes.size()};
    const size_t count = receive_some({&span, 1});
    if (count == 0)
      return std::nullopt;
    unread_.insert(unread_.end(), bytes.begin(), bytes.begin() + count);
  }
}

void Channel::read_body(Spans body) {
  std::span<iovec> left = body;
  // Reading the header may have taken the first few bytes of the body too.
  while (!left.empty() && !unread_.empty()) {
    const size_t buffered = std::min(left[0].iov_len, unread_.size());
    std::memcpy(left[0].iov_base, unread_.data(), buffered);
    unread_.erase(unread_.begin(), unread_.begin() + static_cast<ptrdiff_t>(buffered));
    drop_front(left, buffered);
  }
  while (!left.empty())
    if (const size_t count = receive_some(left))
      drop_front(left, count);
    else
      await_progress(POLLIN);
}

// Returns false if the peer has gone.
bool Channel::send_all(std::span<iovec> spans, Splicer *splicer) const {
  while (!spans.empty()) {
    const msghdr header = header_for(spans);
    const ssize_t count = splicer ? splicer->send_some(socket_.descriptor(), spans[0])
                                  : sendmsg(socket_.descriptor(), &header, MSG_NOSIGNAL);
    if (count >= 0) {
      drop_front(spans, count);
      continue;
    }
    if (errno == EINTR) // splice gives it even when it need not wait
      continue;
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

bool Channel::send_in_turn(std::span<iovec> spans, bool is_long, Splicer *splicer) {
  std::unique_lock waiting(next_writer_);
  const std::lock_guard turn(writer_);
  waiting.unlock();
  // Once a message has been cut short, nothing may follow it.
  if (is_long ? writing_.exchange(true) : writing_.load())
    return false;
  const size_t copied = spans.size() - (splicer != nullptr);
  if (!send_all(spans.first(copied)) || !send_all(spans.subspan(copied), splicer))
    return false;
  if (is_long)
    writing_ = false;
  return true;
}

void Channel::write(const Message &message) {
  // A socket takes this much in one piece.
  constexpr size_t longest_short_message = 1024;
  std::vector<uint8_t> bytes = encode(message);
  iovec span{bytes.data(), bytes.size()};
  send_in_turn({&span, 1}, bytes.size() > longest_short_message);
}

void Channel::write_chunk(uint32_t serial, const Spans &body, Splicer *splicer) {
  size_t size = 0;
  for (const iovec &span : body) {
    size += span.iov_len;
    // The kernel copies one span at a time, and would wait for memory at the start of each.
    __builtin_prefetch(span.iov_base, 0, 2);
    __builtin_prefetch(static_cast<const char *>(span.iov_base) + 64, 0, 2);
  }
  auto header = encode_header(Kind::chunk, serial, size);
  Spans spans{{header.data(), header.size()}};
  spans.insert(spans.end(), body.begin(), body.end());
  if (!send_in_turn(spans, true, splicer))
    fail_gone();
}

bool Channel::await(short events, Deadline deadline) const {
  pollfd watched{socket_.descriptor(), static_cast<short>(events | POLLRDHUP)};
  return ucx::await({&watched, 1}, deadline);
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
