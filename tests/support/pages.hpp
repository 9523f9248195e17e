#pragma once
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <system_error>

namespace suite {

// Zeroed pages, on which a forbidden read or write is a crash.
class Pages {
public:
  explicit Pages(size_t count)
      : size_(count * page_), data_(mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) {
    if (data_ == MAP_FAILED)
      throw std::system_error(errno, std::generic_category(), "mmap");
  }
  Pages(const Pages &) = delete;
  ~Pages() { munmap(data_, size_); }

  uint8_t *at(size_t page) const { return static_cast<uint8_t *>(data_) + page * page_; }
  void protect(size_t page, int access) const {
    if (mprotect(at(page), page_, access) != 0)
      throw std::system_error(errno, std::generic_category(), "mprotect");
  }

private:
  size_t page_ = getpagesize(), size_;
  void *data_;
};

} // namespace suite
