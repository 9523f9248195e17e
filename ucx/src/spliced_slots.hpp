// Slots whose pages a socket takes by reference, with vmsplice and splice, where sendmsg would allocate pages, perhaps
// clear them, and copy. The kernel may read such a page until the peer has, so a slot is reused only once the peer says
// so. A tensor's own pages are never spliced, since a peer could still read them after a failed send had returned.
#pragma once
#include "shared_slots.hpp"

#include <csignal>
#include <sys/uio.h>

namespace dlf::ucx {

// They are as many and as large as shared ones. Their mapping is their own, so that no later allocation gets pages
// which the peer can read.
class SplicedSlots {
public:
  SplicedSlots();
  SplicedSlots(const SplicedSlots &) = delete;
  ~SplicedSlots();

  void *slot(int64_t chunk) const;

private:
  void *mapping_;
};

// Splices one batch. Its pipe lives no longer, since all the pipes of a user share a quota. Meanwhile this thread has
// SIGPIPE blocked, for which splice has no flag.
class Splicer {
public:
  Splicer();
  Splicer(const Splicer &) = delete;
  ~Splicer();

  // Some sandboxes forbid vmsplice.
  bool is_usable() const { return is_usable_; }
  // As a non-blocking send(2) of a part of a slot. Each call must start where the last ended, until the whole part has
  // been sent.
  ssize_t send_some(int socket, iovec span);

private:
  std::array<int, 2> pipe_{-1, -1};
  bool is_usable_, has_failed_ = false;
  size_t piped_bytes_ = 0;
  sigset_t sigpipe_{}, blocked_before_{};
};

} // namespace dlf::ucx
