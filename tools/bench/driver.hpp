// The CUDA driver's own calls, which set the limits and check our results. They are declared here, as in cuda.h, so
// that the command builds without the toolkit.
#pragma once
#include <cstddef>
#include <span>

namespace dlf::tool {

class Driver {
public:
  // Makes `context` current on this thread, and queues all copies on `stream`.
  Driver(void *context, void *stream);
  Driver(const Driver &) = delete;
  Driver &operator=(const Driver &) = delete;
  ~Driver();

  // Only queues. Either side may be any kind of memory.
  void copy(void *to, const void *from, size_t bytes) const;
  bool has_batches() const { return batch_ || batch_12_8_; }
  void copy_batch(std::span<void *> to, std::span<void *> from, std::span<size_t> bytes) const;
  void *stream() const { return stream_; }
  void wait() const { wait(stream_); }
  void wait(void *stream) const;

  // A function with the arguments that it had in `version`, or null if the driver is older than that.
  void *find(const char *name, int version) const;
  template <class... Args> void call(const char *name, int version, Args... arguments) const {
    check(reinterpret_cast<int (*)(Args...)>(require(name, version))(arguments...), name);
  }

private:
  void *require(const char *name, int version) const;
  static void check(int result, const char *name);

  void *stream_;
  int (*get_address_)(const char *, void **, int, unsigned long long, int *) = nullptr;
  // Looked up beforehand, since they are timed.
  int (*copy_)(void *, const void *, size_t, void *) = nullptr;
  int (*wait_)(void *) = nullptr;
  int (*batch_)(void **, void **, size_t *, size_t, void *, size_t *, size_t, void *) = nullptr;
  int (*batch_12_8_)(void **, void **, size_t *, size_t, void *, size_t *, size_t, size_t *, void *) = nullptr;
};

} // namespace dlf::tool
