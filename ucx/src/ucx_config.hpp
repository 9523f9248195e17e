// UCX's configuration for one connection: the user's, with the changes that make it safe.
#pragma once
#include <ucp/api/ucp.h>

#include <memory>
#include <string>

namespace dlf::ucx {

class UcxConfig {
public:
  // `loopback` says whether the peers are joined on the loopback address.
  explicit UcxConfig(bool loopback);

  // Whether the user has named UCX's TCP transport, and whether it is the only one that can reach a peer.
  bool uses_tcp() const { return uses_tcp_; }
  bool uses_only_tcp() const { return uses_only_tcp_; }
  // By default the receiver reads each chunk, because a sender that shares memory with it could go on writing after the
  // receive has failed. UCX's TCP cannot read, and would copy through an extra buffer. What it writes lands only while
  // the receiver's worker runs, so call this if either peer uses only TCP.
  void let_sender_write();
  const ucp_config_t *get() const { return config_.get(); }

private:
  struct Release {
    void operator()(ucp_config_t *config) const { ucp_config_release(config); }
  };

  std::string value_of(std::string_view name) const;
  void set(const char *name, const char *value);
  void set_default(const char *name, const char *value);
  void choose_transports();

  std::unique_ptr<ucp_config_t, Release> config_;
  bool uses_tcp_ = false, uses_only_tcp_ = false;
};

// Throws DLF_ERROR_UNAVAILABLE, or DLF_ERROR_OUT_OF_MEMORY, unless the status is UCS_OK.
void check_setup(ucs_status_t status);

} // namespace dlf::ucx
