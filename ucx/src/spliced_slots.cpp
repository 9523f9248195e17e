#include "spliced_slots.hpp"

#include <cerrno>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

namespace dlf::ucx {
namespace {

// The kernel counts references page by page, and only with huge ones is splicing faster than copying.
constexpr size_t huge_page = 2 << 20, mapped_bytes = SharedSlots::count * SharedSlots::bytes_each + huge_page;
constexpr int pipe_bytes = 1 << 20;

} // namespace

SplicedSlots::SplicedSlots()
    : mapping_(mmap(nullptr, mapped_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) {
  if (mapping_ == MAP_FAILED)
    throw std::bad_alloc();
  madvise(mapping_, mapped_bytes, MADV_HUGEPAGE);
}

SplicedSlots::~SplicedSlots() { munmap(mapping_, mapped_bytes); }

void *SplicedSlots::slot(int64_t chunk) const {
  return static_cast<char *>(mapping_) + -reinterpret_cast<uintptr_t>(mapping_) % huge_page +
         chunk % SharedSlots::count * SharedSlots::bytes_each;
}

Splicer::Splicer()
    : is_usable_(pipe2(pipe_.data(), O_CLOEXEC | O_NONBLOCK) == 0 && vmsplice(pipe_[1], nullptr, 0, 0) == 0) {
  fcntl(pipe_[1], F_SETPIPE_SZ, pipe_bytes);
  sigemptyset(&sigpipe_);
  sigaddset(&sigpipe_, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &sigpipe_, &blocked_before_);
}

Splicer::~Splicer() {
  if (constexpr timespec no_wait{}; has_failed_)
    sigtimedwait(&sigpipe_, nullptr, &no_wait);
  pthread_sigmask(SIG_SETMASK, &blocked_before_, nullptr);
  for (const int end : pipe_)
    if (end >= 0)
      close(end);
}

ssize_t Splicer::send_some(int socket, iovec span) {
  if (piped_bytes_ == 0) {
    const ssize_t piped = vmsplice(pipe_[1], &span, 1, SPLICE_F_NONBLOCK);
    if (piped < 0)
      return piped;
    piped_bytes_ = piped;
  }
  const ssize_t sent = splice(pipe_[0], nullptr, socket, nullptr, piped_bytes_, SPLICE_F_NONBLOCK);
  piped_bytes_ -= std::max<ssize_t>(sent, 0);
  has_failed_ = sent < 0 && errno != EAGAIN && errno != EINTR;
  return sent;
}

} // namespace dlf::ucx
