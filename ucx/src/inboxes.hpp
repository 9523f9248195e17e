// Lets one thread send while another receives, although all their messages arrive on one socket. Whichever thread reads
// the socket sorts the messages into an inbox for each direction, and wakes the other.
#pragma once
#include "channel.hpp"
#include "direction.hpp"

#include <deque>
#include <exception>

namespace dlf::ucx {

class Inboxes {
public:
  // The channel must outlive this, and nothing else may read it after the handshake.
  explicit Inboxes(Channel &channel) : channel_(channel) {}

  Channel &channel() const { return channel_; }
  // Returns the direction's next message if it has arrived. After the last one, returns the peer's "bye", or throws if
  // it has gone without one.
  std::optional<Message> poll(Direction direction);
  // Waits for the direction's next message in the middle of a batch.
  Message read(Direction direction);
  // Reads the body of the chunk whose header was the last message for receiving.
  void read_body(const Spans &body);

  // Sleeps until a message may have come (if `for_message`), the socket has ended, `wake` is called or `other` is
  // readable. Returns false if the deadline came first.
  bool await(Direction direction, Deadline deadline, bool for_message = true, int other = -1);
  void wake(Direction direction) noexcept;

  // Whether the peer has said, after the handshake, that its UCX cannot reach this side.
  bool peer_wants_socket() const { return peer_wants_socket_; }

private:
  struct Inbox {
    Inbox();
    Inbox(const Inbox &) = delete;
    ~Inbox();

    std::deque<Message> messages;
    int wakeup; // an eventfd
  };

  void read_socket(Direction reader);
  void deliver(Message message, Direction reader);

  Channel &channel_;
  std::mutex mutex_;
  PerDirection<Inbox> inboxes_;
  bool body_is_next_ = false; // on the socket, which then only read_body may read
  bool has_said_bye_ = false;
  std::exception_ptr failure_; // of reading
  std::atomic<bool> peer_wants_socket_ = false;
};

} // namespace dlf::ucx
