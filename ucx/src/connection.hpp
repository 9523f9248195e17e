// A connection between two authenticated peers, and how they agree on each batch of tensors:
//
//   sender             receiver
//   offer      -->
//              <--     query        only if the offer was made before the receive began
//   renew      -->
//              <--     ready
//   describe   -->                  or withdraw, at any earlier point, if the send has timed out
//              <--     accept, or refuse
//
// Once a receiver has sent "ready", it must stay until the sender replies. So it answers only an offer that was made or
// renewed while it was waiting. The sender of an older one may have been stopped since, and would hold the receiver
// past its timeout.
//
// Each direction has that exchange to itself. The two share only the socket, the transport and any failure.
#pragma once
#include "call_lock.hpp"
#include "call_queue.hpp"
#include "handshake.hpp"
#include "pipeline.hpp"

namespace dlf::ucx {

struct Limits {
  uint64_t max_bytes;
  int64_t silence_ns;
};

// A send or a receive that has been checked.
struct Call {
  std::shared_ptr<Batch> batch;
  // A receive's first look at what is sent. It may give the batch its tensors, or throw the Error to refuse them with.
  std::function<void(const std::vector<Description> &)> prepare{};
  // After a receive has succeeded.
  std::function<void()> finish{};
};

class Connection {
public:
  Connection(Session &&session, const Limits &limits);
  ~Connection();

  const Limits &limits() const { return limits_; }
  // Runs the call, or with `done` queues it.
  void make(Call call, int64_t timeout_ns, dlf_event **done);
  void close() noexcept;
  bool is_inherited() const noexcept { return state_.inherited(); }

private:
  // An offer from the peer that has been neither answered nor withdrawn.
  struct Incoming {
    uint32_t serial;
    enum class State : uint8_t { fresh, stale, queried, renewed } state = State::fresh;
  };
  struct Side {
    Pipeline pipeline;
    std::unique_ptr<SharedSlots> shared_slots; // the sender's
    std::unique_ptr<SplicedSlots> spliced_slots;
    HintChooser chooser;
    // How long a call waits for the reply to an offer or a query, even past its deadline.
    int64_t reply_wait_ns = min_reply_wait_ns;

    void lengthen_reply_wait();
    void shorten_reply_wait();
  };

  void close_at_exit();
  void require_usable();
  void transfer(const Call &call, Deadline deadline);
  std::exception_ptr fail(const std::exception_ptr &failure) noexcept;
  std::shared_ptr<Transport> transport();
  std::optional<Message> poll(Direction direction);

  std::optional<Message> poll_for_reply();
  void offer(Deadline deadline);
  void send(Batch &batch, Deadline deadline);

  std::optional<Message> poll_for_offer();
  uint32_t await_offer(Deadline deadline);
  Message await_description(Deadline deadline);
  bool takes_shared_slots(const Message &sent, const Batch &batch);
  void receive(const Call &call, Deadline deadline);

  OpenState state_{"connection"};
  Limits limits_;
  std::unique_ptr<Channel> channel_;
  std::unique_ptr<Inboxes> inboxes_;
  PerDirection<Side> sides_; // their slots outlive the transport
  uint32_t serial_ = 0;      // of our last offer
  std::optional<Incoming> incoming_;
  std::atomic<bool> is_sending_ = false; // from before "describe" until after "done"

  std::mutex mutex_; // for the next three
  std::shared_ptr<Transport> transport_;
  bool uses_ucx_;
  std::exception_ptr failure_;

  PerDirection<CallQueue> queues_{CallQueue("send"), CallQueue("receive")}; // last, so that their threads end first
};

} // namespace dlf::ucx
