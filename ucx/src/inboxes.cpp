#include "inboxes.hpp"

#include <algorithm>
#include <sched.h>
#include <sys/eventfd.h>
#include <unistd.h>

namespace dlf::ucx {
namespace {

// A peer that keeps to the protocol leaves only a few: its late replies to offers that were withdrawn.
constexpr size_t max_unread_messages = 1024;

// The direction, on this side, that a message from the peer concerns.
Direction direction_of(Kind kind) {
  switch (kind) {
  case Kind::query:
  case Kind::ready:
  case Kind::accept:
  case Kind::refuse:
  case Kind::emptied:
  case Kind::done:
    return Direction::send;
  case Kind::offer:
  case Kind::withdraw:
  case Kind::renew:
  case Kind::describe:
  case Kind::chunk:
  case Kind::filled:
  case Kind::sent:
    return Direction::receive;
  default:
    fail_unexpected();
  }
}

} // namespace

Inboxes::Inbox::Inbox() : wakeup(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (wakeup < 0)
    fail_with_errno(DLF_ERROR_UNAVAILABLE, errno, "a new connection needs file descriptors; raise `ulimit -n`");
}

Inboxes::Inbox::~Inbox() { close(wakeup); }

void Inboxes::wake(Direction direction) noexcept { eventfd_write(inboxes_[direction].wakeup, 1); }

void Inboxes::deliver(Message message, Direction reader) {
  const Kind kind = message.kind;
  const Direction direction = direction_of(kind);
  std::deque<Message> &messages = inboxes_[direction].messages;
  // A peer may make and withdraw any number of offers while this side only sends.
  if (kind == Kind::withdraw && !messages.empty() && messages.back().kind == Kind::offer)
    return messages.pop_back();
  const bool may_be_large = kind == Kind::describe || kind == Kind::accept;
  if (messages.size() >= max_unread_messages || (may_be_large && std::ranges::count(messages, kind, &Message::kind)))
    fail_unexpected();
  messages.push_back(std::move(message));
  body_is_next_ = kind == Kind::chunk;
  if (direction != reader)
    wake(direction);
}

// Reads all that has arrived, because bytes in the channel's buffer would not wake a later wait.
void Inboxes::read_socket(Direction reader) {
  try {
    while (!body_is_next_ && !has_said_bye_ && !failure_) {
      std::optional<Message> message = channel_.poll(max_body_bytes);
      if (!message)
        return;
      if (message->kind == Kind::bye)
        has_said_bye_ = true;
      else if (message->kind == Kind::address && message->bytes.empty())
        peer_wants_socket_ = true;
      else
        deliver(std::move(*message), reader);
    }
  } catch (const Error &) {
    failure_ = std::current_exception();
  }
  if (has_said_bye_ || failure_)
    wake(opposite(reader));
}

std::optional<Message> Inboxes::poll(Direction direction) {
  const std::lock_guard lock(mutex_);
  std::deque<Message> &messages = inboxes_[direction].messages;
  if (messages.empty())
    read_socket(direction);
  if (!messages.empty()) {
    Message first = std::move(messages.front());
    messages.pop_front();
    return first;
  }
  if (has_said_bye_)
    return Message{Kind::bye};
  if (failure_)
    std::rethrow_exception(failure_);
  if (body_is_next_)
    channel_.require_open();
  return std::nullopt;
}

Message Inboxes::read(Direction direction) {
  const Deadline sleep_at = after(busy_poll_ns);
  for (;;) {
    if (std::optional<Message> message = poll(direction))
      return std::move(*message);
    if (Clock::now() < sleep_at)
      sched_yield();
    else if (!await(direction, channel_.silence_deadline()))
      fail_silent();
  }
}

void Inboxes::read_body(const Spans &body) {
  channel_.read_body(body);
  const std::lock_guard lock(mutex_);
  body_is_next_ = false;
  read_socket(Direction::receive);
  wake(Direction::send);
}

bool Inboxes::await(Direction direction, Deadline deadline, bool for_message, int other) {
  Inbox &inbox = inboxes_[direction];
  short events = POLLRDHUP;
  if (for_message) {
    const std::lock_guard lock(mutex_);
    if (!inbox.messages.empty() || has_said_bye_ || failure_)
      return true;
    events |= body_is_next_ ? 0 : POLLIN;
  }
  std::array<pollfd, 3> watched{{{channel_.socket().descriptor(), events}, {inbox.wakeup, POLLIN}, {other, POLLIN}}};
  const bool has_event = ucx::await(watched, deadline);
  if (eventfd_t count = 0; watched[1].revents)
    eventfd_read(inbox.wakeup, &count);
  return has_event;
}

} // namespace dlf::ucx
