// Accepts clients, and runs their handshakes side by side. A handshake that one accept leaves unfinished goes on in the
// next.
#pragma once
#include "connection.hpp"

#include <list>

namespace dlf::ucx {

class Listener {
public:
  Listener(const Endpoint &endpoint, std::string token, const Limits &limits);
  ~Listener() { close(); }

  uint16_t port() const { return port_; }
  std::unique_ptr<Connection> accept(Deadline deadline);
  void close() noexcept;

private:
  using Clients = std::list<ServerHandshake>;
  struct Step {
    bool had_event;
    std::unique_ptr<Connection> connection; // if the event completed a handshake
  };

  std::unique_ptr<Connection> serve(Clients::iterator client);
  Clients::iterator client_to_evict();
  Deadline next_admission();
  Deadline silence_deadline(const ServerHandshake &client) const;
  Step step(Deadline deadline);

  CallLock lock_{"listener"};
  Socket socket_;
  uint16_t port_;
  std::string token_;
  Limits limits_;
  Clients clients_;              // oldest first
  Clock::time_point last_reply_; // to any client
  std::string last_refusal_;     // since a client was last admitted
};

} // namespace dlf::ucx
