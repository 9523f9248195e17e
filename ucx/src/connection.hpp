// A connection between two authenticated peers, and how they agree on each tensor:
//
//   sender             receiver
//   offer      -->
//              <--     query        only if the offer was made before the receive began
//   renew      -->
//              <--     accept, or refuse
//   confirm    -->                  or withdraw, at any earlier point, if the send has timed out
//
// Once a receiver has sent "accept", it must stay until the sender replies. So it answers only an offer that was made
// or renewed while it was waiting. The sender of an older one may have been stopped since, and would hold the receiver
// past its timeout.
#pragma once
#include "call_lock.hpp"
#include "handshake.hpp"
#include "pipeline.hpp"

#include <exception>
#include <functional>

namespace dlf::ucx {

struct Limits {
  uint64_t max_bytes;
  int64_t silence_ns;
};

class Connection {
public:
  Connection(Session &&session, const Limits &limits);
  ~Connection() { close(); }

  const Limits &limits() const { return limits_; }
  void send(const Operand &src, Deadline deadline);
  // `destination` returns where an offered tensor goes, or throws the Error to refuse it with. If that offer is
  // withdrawn, it is called again for the next.
  void receive(const std::function<Operand(const Description &)> &destination, Deadline deadline);
  void close() noexcept;

private:
  // An offer from the peer that has been neither answered nor withdrawn.
  struct Incoming {
    Message offer;
    enum class State : uint8_t { fresh, stale, queried, renewed } state = State::fresh;
  };

  template <class Body> void run_locked(Deadline deadline, const Body &body);
  void use_socket();
  std::optional<Message> poll();
  void lengthen_reply_wait();
  Message offer(const Operand &src, Deadline deadline);
  void read_waiting_messages();
  Message await_offer(Deadline deadline);
  bool answer(const Message &message);

  CallLock lock_{"connection"};
  Limits limits_;
  std::unique_ptr<Channel> channel_;
  std::optional<Pipeline> pipeline_; // empty once the connection has failed
  std::exception_ptr failure_;
  std::optional<Incoming> incoming_;
  uint32_t serial_ = 0; // of our last offer
  bool offering_ = false;
  // How long a call waits for the reply to an offer or a query, even past its deadline.
  int64_t reply_wait_ns_ = min_reply_wait_ns;
};

} // namespace dlf::ucx
