// Slots whose pages a socket takes by reference, with vmsplice and splice, where sendmsg would allocate pages, perhaps
// clear them, and copy. The kernel may read such a page until the peer has, so a slot is reused only once the peer says
// so. A tensor's own pages are never spliced, since a peer could still read them after a failed send had returned.
#pragma once
#include "shared_slots.hpp"

#include <csignal>
#include <sys/uio.h>

namespace dlf::ucx {

class SplicedSlots {
public:
  // Returns NULL if the system does not allow it, as some sandboxes do not.
  static std::unique_ptr<SplicedSlots> create();

  SplicedSlots();
  SplicedSlots(const SplicedSlots &) = delete;
  ~SplicedSlots();

  // They are as many and as large as shared ones.
  void *slot(int64_t chunk) const;
  // As a non-blocking send(2) of a part of a slot, but it may raise SIGPIPE. Each call must start where the last ended,
  // until the whole part has been sent.
  ssize_t send_some(int socket, iovec span);

private:
  void *mapping_; // its own, so that no later allocation gets pages which the peer can read
  std::array<int, 2> pipe_{-1, -1};
  size_t piped_bytes_ = 0;
};

// Discards any SIGPIPE that this thread raises while it lives. splice has no flag for that.
class SigpipeDiscarded {
public:
  SigpipeDiscarded();
  SigpipeDiscarded(const SigpipeDiscarded &) = delete;
  ~SigpipeDiscarded();

private:
  sigset_t sigpipe_{}, before_{}, pending_{};
};

} // namespace dlf::ucx
