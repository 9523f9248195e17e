// Reads and writes messages on the TCP socket that joins two peers. The socket carries the handshake and the agreement
// on each tensor, and also the chunks when UCX does not. Its end shows at once that the peer has died, which shared
// memory does not. One thread at a time may read, and any may write.
#pragma once
#include "error.hpp"
#include "socket.hpp"
#include "spans.hpp"
#include "spliced_slots.hpp"
#include "wire.hpp"

#include <atomic>
#include <mutex>

namespace dlf::ucx {

// In the middle of a tensor, a wait polls for this long before it sleeps. Sleeping between TCP's segments cost a tenth
// of the speed on loopback with two cores, and polling for 1 or 3 ms gained no more.
constexpr int64_t busy_poll_ns = 250'000;

class Channel {
public:
  // `silence_ns` limits each wait for the peer in the middle of a message or a tensor.
  Channel(Socket socket, int64_t silence_ns) : socket_(std::move(socket)), silence_ns_(silence_ns) {}

  const Socket &socket() const { return socket_; }
  Deadline silence_deadline() const { return after(silence_ns_); }

  // Returns the next message if all of it has arrived. Throws once the peer has gone.
  std::optional<Message> poll(size_t body_limit = max_handshake_body_bytes);
  // Reads the body of the chunk whose header was the last message.
  void read_body(Spans body);
  // A peer that has gone is no error here, because its last messages are still to be read.
  void write(const Message &message);
  // Throws if the peer has gone. With a `splicer`, the body is one span of SplicedSlots.
  void write_chunk(uint32_t serial, const Spans &body, Splicer *splicer = nullptr);

  // Whether the socket has one of `events` or has ended, before the deadline.
  bool await(short events, Deadline deadline) const;
  // Throws if the socket has ended, even if messages are still unread.
  void require_open() const;

  // Both write what the socket takes without waiting, and shut it down.
  void refuse(const Error &reason) const;
  // Safe while another thread is in any other method.
  void say_goodbye() noexcept;

private:
  size_t receive_some(std::span<iovec> spans) const;
  bool send_all(std::span<iovec> spans, Splicer *splicer = nullptr) const;
  bool send_in_turn(std::span<iovec> spans, bool is_long, Splicer *splicer = nullptr);
  void await_progress(short events) const;

  Socket socket_;
  int64_t silence_ns_;
  std::vector<uint8_t> unread_;
  // A writer holds the first while it waits for the second, so that a thread which writes one chunk after another lets
  // the other thread's messages in between.
  std::mutex next_writer_, writer_;
  // Set while a long message is being written, and for good by say_goodbye: a bye inside it would be read as its body.
  std::atomic<bool> writing_ = false;
};

// Throws unless the message is of this kind.
Message require_kind(Message message, Kind kind);
[[noreturn]] void fail_unexpected();
[[noreturn]] void fail_gone();
[[noreturn]] void fail_silent();

} // namespace dlf::ucx
