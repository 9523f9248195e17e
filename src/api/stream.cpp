// Streams of the application's own.
#include "api/boundary.hpp"
#include "api/context.hpp"
#include "backends/cuda/backend.hpp"

#include <dlferry/cuda.h>

using namespace dlf;

struct dlf_cuda_stream {
  std::shared_ptr<Device> context;
  std::unique_ptr<Lease> lease;
};

dlf_error *dlf_cuda_stream_create(dlf_context *context, dlf_cuda_stream **stream) {
  return guarded([&] {
    dlf_cuda_stream *&result = cleared(stream, "stream");
    const std::shared_ptr<Device> &device = required(context, "context").device;
    if (device->kind() != Device::Kind::gpu)
      invalid("context is {}, which is no CUDA context; open \"cuda\"", device->info().name);
    result = std::make_unique<dlf_cuda_stream>(device, cuda::lease_for_application(*device)).release();
  });
}

void *dlf_cuda_stream_get_native(dlf_cuda_stream *stream) { return stream ? stream->lease->stream.handle : nullptr; }

dlf_error *dlf_cuda_stream_wait(dlf_cuda_stream *stream) {
  return guarded([&] {
    const Stream &own = required(stream, "stream").lease->stream;
    own.device->with_queue(own.handle, [](Queue &queue) {
      if (queue.capture())
        fail(Code::unsupported, "stream is capturing, and waiting for it would break the capture");
      queue.wait();
    });
  });
}

void dlf_cuda_stream_release(dlf_cuda_stream *stream) { std::default_delete<dlf_cuda_stream>()(stream); }
