#include "spliced_slots.hpp"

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
    : mapping_(mmap(nullptr, mapped_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) {}

std::unique_ptr<SplicedSlots> SplicedSlots::create() {
  auto made = std::make_unique<SplicedSlots>();
  if (made->mapping_ == MAP_FAILED || pipe2(made->pipe_.data(), O_CLOEXEC | O_NONBLOCK) != 0 ||
      vmsplice(made->pipe_[1], nullptr, 0, 0) != 0)
    return nullptr;
  madvise(made->mapping_, mapped_bytes, MADV_HUGEPAGE);
  fcntl(made->pipe_[1], F_SETPIPE_SZ, pipe_bytes);
  return made;
}

SplicedSlots::~SplicedSlots() {
  if (mapping_ != MAP_FAILED)
    munmap(mapping_, mapped_bytes);
  for (const int end : pipe_)
    if (end >= 0)
      close(end);
}

void *SplicedSlots::slot(int64_t chunk) const {
  return static_cast<char *>(mapping_) + -reinterpret_cast<uintptr_t>(mapping_) % huge_page +
         chunk % SharedSlots::count * SharedSlots::bytes_each;
}

ssize_t SplicedSlots::send_some(int socket, iovec span) {
  if (piped_bytes_ == 0) {
    const ssize_t piped = vmsplice(pipe_[1], &span, 1, SPLICE_F_NONBLOCK);
    if (piped < 0)
      return piped;
    piped_bytes_ = piped;
  }
  const ssize_t sent = splice(pipe_[0], nullptr, socket, nullptr, piped_bytes_, SPLICE_F_NONBLOCK);
  piped_bytes_ -= std::max<ssize_t>(sent, 0);
  return sent;
}

SigpipeDiscarded::SigpipeDiscarded() {
  sigemptyset(&sigpipe_);
  sigaddset(&sigpipe_, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &sigpipe_, &before_);
  sigpending(&pending_);
}

SigpipeDiscarded::~SigpipeDiscarded() {
  constexpr timespec no_wait{};
  if (!sigismember(&pending_, SIGPIPE))
    sigtimedwait(&sigpipe_, nullptr, &no_wait);
  pthread_sigmask(SIG_SETMASK, &before_, nullptr);
}

} // namespace dlf::ucx
