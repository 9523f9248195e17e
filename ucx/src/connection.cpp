#include "connection.hpp"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <set>

namespace dlf::ucx {
namespace {

constexpr int64_t max_reply_wait_ns = 256 * min_reply_wait_ns;

// The process may be exiting while a call is stuck for good.
constexpr int64_t max_wait_at_exit_ns = 10'000'000'000;

// The connections that have made calls in the background. It is never destroyed, since threads may outlive `main`.
struct Registry {
  std::mutex mutex;
  std::set<Connection *> connections;
  pid_t process = getpid();
};
constinit std::atomic<Registry *> registry = nullptr;

// NULL in a forked child too, whose copy may be locked.
Registry *own_registry() {
  Registry *const known = registry;
  return known && known->process == getpid() ? known : nullptr;
}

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

std::shared_ptr<Transport> fall_back_to_socket(Inboxes &inboxes) {
  if (logs())
    std::fputs("dlferry: UCX cannot reach the peer, so tensors go over the connection's TCP socket\n", stderr);
  return make_socket_transport(inboxes);
}

// Keeps a flag set while it lives.
class Raised {
public:
  explicit Raised(std::atomic<bool> &flag) : flag_(flag) { flag_ = true; }
  Raised(const Raised &) = delete;
  ~Raised() { flag_ = false; }

private:
  std::atomic<bool> &flag_;
};

const char *noun_for(const std::vector<Description> &sent) { return count_of(sent) == 1 ? "tensor" : "batch"; }

} // namespace

Connection::Connection(Session &&session, const Limits &limits)
    : limits_(limits), channel_(std::move(session.channel)), inboxes_(std::move(session.inboxes)),
      uses_ucx_(session.ucx != nullptr) {
  // If this fails, the transport must go before the inboxes do.
  std::unique_ptr<Transport> ucx = std::move(session.ucx);
  transport_ = ucx ? std::move(ucx) : fall_back_to_socket(*inboxes_);
}

Connection::~Connection() {
  close();
  if (Registry *const own = own_registry()) {
    const std::lock_guard lock(own->mutex);
    own->connections.erase(this);
  }
}

// The threads of calls in the background must stop before UCX and the drivers are torn down.
void Connection::close_at_exit() {
  if (Registry *known = registry; !known || known->process != getpid()) {
    const auto close_all = [] {
      Registry *const own = own_registry();
      if (!own)
        return;
      const std::lock_guard lock(own->mutex);
      const Deadline deadline = after(max_wait_at_exit_ns);
      for (Connection *connection : own->connections) {
        connection->close();
        for (const Direction direction : {Direction::send, Direction::receive})
          connection->queues_[direction].await_idle(deadline);
      }
    };
    auto fresh = std::make_unique<Registry>();
    if (std::atexit(close_all) != 0)
      throw std::bad_alloc();
    if (registry.compare_exchange_strong(known, fresh.get()))
      std::ignore = fresh.release(); // NOLINT(bugprone-unused-return-value)
  }
  const std::lock_guard lock(registry.load()->mutex);
  registry.load()->connections.insert(this);
}

void Connection::close() noexcept {
  if (state_.close())
    channel_->say_goodbye();
}

void Connection::require_usable() {
  state_.require_usable();
  const std::lock_guard lock(mutex_);
  if (failure_)
    fail_after(failure_);
}

void Connection::make(Call call, int64_t timeout_ns, dlf_event **done) {
  require_usable();
  CallQueue &queue = queues_[call.batch->options().direction];
  if (done) {
    close_at_exit();
    *done = queue.start(after(timeout_ns), [this, call = std::move(call), timeout_ns] {
      call.batch->await_streams([&] { require_usable(); });
      transfer(call, after(timeout_ns));
    });
    return;
  }
  call.batch->await_streams([] {});
  const Deadline deadline = after(timeout_ns);
  queue.run(deadline, [&] { transfer(call, deadline); });
}

void Connection::transfer(const Call &call, Deadline deadline) {
  require_usable();
  const Direction direction = call.batch->options().direction;
  try {
    direction == Direction::send ? send(*call.batch, deadline) : receive(call, deadline);
  } catch (const Recoverable &) {
    throw;
  } catch (...) {
    const std::exception_ptr earlier = fail(std::current_exception());
    sides_[direction] = {};
    state_.require_open();
    // The other direction's failure is the cause of this one's.
    if (earlier)
      fail_after(earlier);
    throw;
  }
}

// Ends the connection, and returns what has ended it already, if anything.
std::exception_ptr Connection::fail(const std::exception_ptr &failure) noexcept {
  const std::lock_guard lock(mutex_);
  if (failure_)
    return failure_;
  failure_ = failure;
  channel_->socket().shut_down();
  transport_->cancel();
  return nullptr;
}

// If the peer asks for the socket, it does so before it agrees to any batch.
std::shared_ptr<Transport> Connection::transport() {
  const std::lock_guard lock(mutex_);
  if (uses_ucx_ && inboxes_->peer_wants_socket()) {
    std::exchange(transport_, fall_back_to_socket(*inboxes_))->cancel();
    uses_ucx_ = false;
  }
  return transport_;
}

// Called when a reply came after we had stopped waiting for it. With a fixed wait, calls with short timeouts would
// never get a tensor to or from a distant peer.
void Connection::Side::lengthen_reply_wait() { reply_wait_ns = std::min(2 * reply_wait_ns, max_reply_wait_ns); }

void Connection::Side::shorten_reply_wait() { reply_wait_ns = std::max(reply_wait_ns / 2, min_reply_wait_ns); }

// For use between batches, where the peer may close.
std::optional<Message> Connection::poll(Direction direction) {
  std::optional<Message> message = inboxes_->poll(direction);
  if (message && message->kind == Kind::bye)
    throw Error(DLF_ERROR_DISCONNECTED, "the peer has closed the connection");
  return message;
}

// ---- Sending ----

// Returns the peer's "query" or "ready" for our last offer.
std::optional<Message> Connection::poll_for_reply() {
  while (std::optional<Message> message = poll(Direction::send)) {
    if (message->kind != Kind::query && message->kind != Kind::ready)
      fail_unexpected();
    if (message->serial == serial_)
      return message;
    sides_.send.lengthen_reply_wait();
  }
  return std::nullopt;
}

// Returns once the peer is ready.
void Connection::offer(Deadline deadline) {
  const char *const late = "the peer did not receive within the timeout";
  // Withdrawn offers pile up while the peer is not receiving. A socket is writable only with room for many more.
  if (!channel_->await(POLLOUT, deadline))
    throw Recoverable(DLF_ERROR_TIMEOUT, late);
  serial_++;
  for (Kind request = Kind::offer;; request = Kind::renew) {
    channel_->write({request, serial_});
    const Deadline limit = std::max(deadline, after(sides_.send.reply_wait_ns));
    std::optional<Message> reply;
    while (!(reply = poll_for_reply()))
      if (!inboxes_->await(Direction::send, limit)) {
        channel_->write({Kind::withdraw, serial_});
        throw Recoverable(DLF_ERROR_TIMEOUT, late);
      }
    if (reply->kind == Kind::ready)
      return sides_.send.shorten_reply_wait();
  }
}

void Connection::send(Batch &batch, Deadline deadline) {
  offer(deadline);
  const Raised sending(is_sending_);
  const std::shared_ptr<Transport> carrier = transport();
  Side &side = sides_.send;
  if (!side.shared_slots && carrier->shares_memory())
    side.shared_slots = SharedSlots::create();
  // Splicing has been measured only on the loopback address.
  const bool may_splice = carrier->is_socket() && channel_->socket().is_unpaced_loopback();
  const Message description{.kind = Kind::describe,
                            .serial = serial_,
                            .descriptions = batch.describe(carrier->cuda_lanes()),
                            .slots = side.shared_slots ? side.shared_slots->name() : SlotsName{},
                            .number = (batch.is_all_dense() ? describe_all_dense : 0) |
                                      (may_splice ? describe_may_splice : 0)};
  channel_->write(description);
  const Message reply = inboxes_->read(Direction::send);
  if (reply.kind == Kind::refuse)
    throw Recoverable(DLF_ERROR_INVALID_ARGUMENT,
                      text("the peer refused the ", noun_for(description.descriptions), ": ", printable(reply.bytes)));
  batch.follow(require_kind(reply, Kind::accept).cuts, description.descriptions);
  if (may_splice && (reply.number & accept_spliced_slots) && !side.spliced_slots)
    side.spliced_slots = std::make_unique<SplicedSlots>();
  const auto send_in = [&](const auto &slots, const char *kind) {
    if (!slots || !fits_slots(batch))
      fail_protocol(text("a request for ", kind, " slots, which the batch cannot use"));
    send_through(*slots, side.chooser, *inboxes_, serial_, batch);
  };
  if (reply.number & accept_shared_slots)
    send_in(side.shared_slots, "shared");
  else if (reply.number & accept_spliced_slots)
    send_in(side.spliced_slots, "spliced");
  else
    side.pipeline.send(*carrier, *channel_, serial_, batch);
}

// ---- Receiving ----

// Follows the peer's offers, and returns the first other message.
std::optional<Message> Connection::poll_for_offer() {
  while (std::optional<Message> message = poll(Direction::receive)) {
    if (message->kind == Kind::offer)
      incoming_ = Incoming{message->serial};
    else if (message->kind == Kind::renew && incoming_)
      incoming_->state = Incoming::State::renewed;
    else if (message->kind == Kind::withdraw && incoming_)
      incoming_.reset();
    else
      return message;
  }
  return std::nullopt;
}

// Returns the serial number of an offer whose sender has just shown that it is running.
uint32_t Connection::await_offer(Deadline deadline) {
  for (;;) {
    if (incoming_ && incoming_->state == Incoming::State::stale) {
      channel_->write({Kind::query, incoming_->serial});
      incoming_->state = Incoming::State::queried;
      deadline = std::max(deadline, after(sides_.receive.reply_wait_ns));
    }
    if (incoming_ && incoming_->state != Incoming::State::queried)
      return std::exchange(incoming_, std::nullopt)->serial;
    if (!inboxes_->await(Direction::receive, deadline))
      throw Recoverable(DLF_ERROR_TIMEOUT, "the peer did not send within the timeout");
    if (poll_for_offer())
      fail_unexpected();
  }
}

Message Connection::await_description(Deadline deadline) {
  // An offer or a renewal that arrived before this receive began may be of any age.
  if (poll_for_offer())
    fail_unexpected();
  if (incoming_ && incoming_->state == Incoming::State::renewed)
    sides_.receive.lengthen_reply_wait();
  if (incoming_ && incoming_->state != Incoming::State::queried)
    incoming_->state = Incoming::State::stale;
  for (;;) {
    channel_->write({Kind::ready, await_offer(deadline)});
    Message reply = inboxes_->read(Direction::receive);
    if (reply.kind == Kind::withdraw)
      continue;
    sides_.receive.shorten_reply_wait();
    return require_kind(std::move(reply), Kind::describe);
  }
}

// Between tensors that are dense in one order, UCX makes only one copy. Any other chunk would be staged on some side.
bool Connection::takes_shared_slots(const Message &sent, const Batch &batch) {
  const std::span<const Run> runs = batch.runs();
  const bool goes_in_place = (sent.number & describe_all_dense) && batch.is_all_dense() &&
                             std::ranges::equal(runs, sent.descriptions, [](const Run &run, const Description &own) {
                               return run.cut.order == own.order && (run.cut.count == 1 || run.has_lone_pieces());
                             });
  if (!sent.slots.key || goes_in_place || !fits_slots(batch))
    return false;
  std::unique_ptr<SharedSlots> &slots = sides_.receive.shared_slots;
  if (!slots || slots->name() != sent.slots)
    slots = SharedSlots::open(sent.slots);
  return slots != nullptr;
}

void Connection::receive(const Call &call, Deadline deadline) {
  const Message sent = await_description(deadline);
  const std::shared_ptr<Transport> carrier = transport();
  // A proxy may have joined the sender's loopback address to a real network.
  const bool may_splice =
      (sent.number & describe_may_splice) && carrier->is_socket() && channel_->socket().is_loopback();
  // Before the first chunk of any size, since a window that has grown cannot shrink without losing segments.
  if (may_splice)
    channel_->socket().narrow_window();
  Message answer{Kind::accept, sent.serial};
  try {
    call.prepare(sent.descriptions);
    answer.cuts = call.batch->choose_cuts(sent.descriptions, carrier->cuda_lanes());
  } catch (const Error &error) {
    channel_->write({.kind = Kind::refuse,
                     .serial = sent.serial,
                     .number = static_cast<uint64_t>(error.code),
                     .bytes = printable(error.what())});
    throw Recoverable(error.code, text("refused the ", noun_for(sent.descriptions), " that was sent: ", error.what()),
                      error.native);
  }
  if (carrier->shares_memory() && takes_shared_slots(sent, *call.batch))
    answer.number = accept_shared_slots;
  // Only one direction at a time may be spliced. Otherwise both receivers could wait to write "emptied" into a full
  // socket, which only the other would drain.
  if (may_splice && !is_sending_ && call.batch->is_large() && fits_slots(*call.batch))
    answer.number = accept_spliced_slots;
  channel_->write(answer);
  if (answer.number == accept_shared_slots)
    receive_through(*sides_.receive.shared_slots, *inboxes_, sent.serial, *call.batch);
  else
    sides_.receive.pipeline.receive(*carrier, *channel_, sent.serial, *call.batch, answer.number != 0);
  if (call.finish)
    call.finish();
}

} // namespace dlf::ucx
