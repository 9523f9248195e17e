// Chunks as tagged UCX messages. Each connection has a UCX context, worker and endpoint of its own.
#pragma once
#include "process.hpp"
#include "transport.hpp"
#include "ucx_config.hpp"

#include <unistd.h>

namespace dlf::ucx {

class UcxTransport final : public Transport {
public:
  // Makes the worker. Neither this nor `connect` waits for the peer. The inboxes must outlive the transport.
  UcxTransport(Inboxes &inboxes, const UcxConfig &config);
  ~UcxTransport() override;

  // The message that lets the peer connect to this side.
  Message address() const;
  // Makes the endpoint from the peer's such message. Returns false if UCX cannot reach the peer.
  bool connect(const Message &address);

  void cancel() noexcept override;
  int64_t queue_depth() const override { return max_requests; }
  bool is_socket() const override { return false; }
  bool shares_memory() const override { return shares_memory_; }
  uint8_t cuda_lanes() const override { return cuda_lanes_; }
  void start_send(uint32_t serial, int64_t chunk, const Buffer &buffer) override;
  void start_receive(uint32_t serial, int64_t chunk, const Buffer &buffer) override;
  void finish(Direction direction, int64_t chunk) override;
  Message read_message(Direction direction) override;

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

  template <class Start> void start(Direction direction, int64_t chunk, size_t missing_bytes, const Start &start);
  Request &request_of(Direction direction, int64_t chunk);
  void wake_other(Direction direction);
  template <class Done> void progress_until(Direction direction, bool awaits_message, const Done &done);
  void read_lanes();
  void close_endpoint() noexcept;

  UcxInUse in_use_;
  pid_t process_ = getpid();
  Inboxes &inboxes_;
  bool uses_tcp_;
  // The two directions share the worker, and either one's thread may complete the other's requests.
  std::mutex mutex_;
  PerDirection<bool> asleep_{};
  uint64_t progress_count_ = 0;
  std::array<Request, 2 * max_requests> requests_;
  ucs_status_t failure_ = UCS_OK;
  std::unique_ptr<ucp_context, Destroy> context_;
  std::unique_ptr<ucp_worker, Destroy> worker_;
  ucp_ep_h endpoint_ = nullptr;
  int wakeup_ = -1;
  bool shares_memory_ = false;
  uint8_t cuda_lanes_ = 0;
  // Random, so that only the authenticated peer can match a receive.
  ucp_tag_t our_tag_ = 0, their_tag_ = 0;
};

} // namespace dlf::ucx
