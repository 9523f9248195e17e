#include "stream.hpp"

#include "context.hpp"

#include <dlferry/cuda.h>

#include <bit>

namespace dlf::python {
namespace {

using namespace nb::literals;

// It has no close(): transfers and tensors hold the object, and rely on its handle for as long as they do.
class OwnedStream {
public:
  explicit OwnedStream(nb::handle device) {
    const ContextRef context = context_of(device);
    check(without_gil([&] { return dlf_cuda_stream_create(context.get(), &stream_); }));
  }
  OwnedStream(const OwnedStream &) = delete;
  OwnedStream &operator=(const OwnedStream &) = delete;
  ~OwnedStream() {
    WithoutGil released; // it may destroy its context, which waits
    dlf_cuda_stream_release(stream_);
  }

  uintptr_t native() const { return std::bit_cast<uintptr_t>(dlf_cuda_stream_get_native(stream_)); }
  void wait() const {
    check(without_gil([&] { return dlf_cuda_stream_wait(stream_); }));
  }

private:
  dlf_cuda_stream *stream_ = nullptr;
};

} // namespace

void bind_stream(nb::module_ &module) {
  nb::class_<OwnedStream>(module, "Stream", nb::is_final(),
                          "A non-blocking CUDA stream. Transfers on two of them can overlap.")
      .def(nb::init<nb::handle>(), "device"_a = "cuda", "A new stream of a GPU, a Context or a partition.")
      .def_prop_ro("native", &OwnedStream::native, "The CUstream, which lives as long as this object.")
      .def("wait", &OwnedStream::wait, "Waits for the work that is queued on it.")
      .def("__cuda_stream__", [](const OwnedStream &self) { return nb::make_tuple(0, self.native()); });
}

} // namespace dlf::python
