// Chunks as tagged UCX messages. Each connection has a UCX context, worker and endpoint of its own.
#pragma once
#include "process.hpp"
#include "transport.hpp"
#include "ucx_config.hpp"

#include <unistd.h>

namespace dlf::ucx {

class UcxTransport final : public Transport {
public:
  // Makes the worker. Neither this nor `connect` waits for the peer. The channel must outlive the transport.
  UcxTransport(Channel &channel, const UcxConfig &config);
  ~UcxTransport() override;

  // The message that lets the peer connect to this side.
  Message address() const;
  // Makes the endpoint from the peer's such message. Returns false if UCX cannot reach the peer.
  bool connect(const Message &address);

  int64_t queue_depth() const override { return max_requests; }
  bool reaches(DLDeviceType memory) const override;
  void start_send(uint32_t serial, int64_t chunk, const Buffer &buffer) override;
  void start_receive(uint32_t serial, int64_t chunk, const Buffer &buffer) override;
  void finish(int64_t chunk) override;
  Message read_message() override;

private:
  // With many chunks in flight, one side can go on while the other waits for a CPU.
  static constexpr int64_t max_requests = 32;

  struct Destroy {
    void operator()(ucp_context_h context) const { ucp_cleanup(context); }
    void operator()(ucp_worker_h worker) const { ucp_worker_destroy(worker); }
  };
  struct Request {
    void *handle = nullptr;
    ucs_status_t status = UCS_OK;
    size_t missing_bytes = 0; // of a receive
  };

  void track(Request &request, ucs_status_ptr_t started);
  template <class Done> void progress_until(short events, const Done &done);
  void close_endpoint() noexcept;

  UcxInUse in_use_;
  pid_t process_ = getpid();
  Channel &channel_;
  bool uses_tcp_;
  std::array<Request, max_requests> requests_;
  ucs_status_t failure_ = UCS_OK;
  std::unique_ptr<ucp_context, Destroy> context_;
  std::unique_ptr<ucp_worker, Destroy> worker_;
  ucp_ep_h endpoint_ = nullptr;
  int wakeup_ = -1;
  uint64_t memory_types_ = 0;
  // Random, so that only the authenticated peer can match a receive.
  ucp_tag_t our_tag_ = 0, their_tag_ = 0;
};

} // namespace dlf::ucx
