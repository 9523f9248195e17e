// CUDA streams of one's own. Part of <dlferry/dlferry.hpp>.
#pragma once
#include <dlferry/cpp/context.hpp>

namespace dlferry {

// A non-blocking stream of any CUDA context or partition, which it keeps alive. Transfers on two of them can overlap.
// Work that is queued when it is destroyed still runs.
class Stream {
public:
  Stream() = default;
  explicit Stream(const Context &context) {
    dlf_cuda_stream *stream = nullptr;
    check(dlf_cuda_stream_create(context.get(), &stream));
    stream_.reset(stream);
  }

  // The CUstream, for Options and the caller's own kernels.
  void *native() const { return dlf_cuda_stream_get_native(get()); }
  // Waits for the work that is queued on it.
  void wait() const { check(dlf_cuda_stream_wait(get())); }

  dlf_cuda_stream *get() const { return detail::alive(stream_, "the stream"); }
  explicit operator bool() const noexcept { return stream_ != nullptr; }

private:
  detail::Owner<dlf_cuda_stream, dlf_cuda_stream_release> stream_;
};

} // namespace dlferry
