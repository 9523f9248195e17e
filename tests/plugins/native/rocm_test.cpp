// On the stand-in runtime, which this program links, so that the plugin finds it loaded.
#include "application.hpp"
#include "hip_standin.h"
#include "owned.hpp"

#include <catch2/generators/catch_generators.hpp>

namespace suite {
namespace {

using dlf::plugins::Owned;
using Stream = Owned<hipStream_t, hipStreamDestroy>;

Stream make_stream() {
  hipStream_t stream = nullptr;
  REQUIRE(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking) == hipSuccess);
  return Stream(stream);
}

struct Rocm final : Application {
  explicit Rocm(int32_t index) : opened(open_context(("rocm:" + std::to_string(index)).c_str())) {
    REQUIRE(hipSetDevice(index) == hipSuccess);
    stream = make_stream();
  }

  void *make_buffer(const Bytes &contents) override {
    void *data = nullptr;
    REQUIRE(hipMalloc(&data, contents.size()) == hipSuccess);
    buffers.emplace_back(data);
    copy(data, contents.data(), contents.size());
    return data;
  }

  Bytes contents_of(void *data, size_t size) override {
    Bytes bytes(size);
    copy(bytes.data(), data, size);
    return bytes;
  }

  void copy(void *dst, const void *src, size_t size) const {
    REQUIRE(hipMemcpyAsync(dst, src, size, hipMemcpyDefault, stream.get()) == hipSuccess);
    REQUIRE(hipStreamSynchronize(stream.get()) == hipSuccess);
  }

  dlf_context *context() override { return opened.get(); }

  Context opened;
  Stream stream;
  std::vector<Owned<void *, hipFree>> buffers;
};

} // namespace

const char *const device_name = "rocm";
std::unique_ptr<Application> start_application(int32_t index) { return std::make_unique<Rocm>(index); }

TEST_CASE("the caller's current device is neither needed nor changed, and nothing is left behind") {
  const size_t before = standin_hip_live_objects();
  const Bytes late = pattern(256, 1);
  {
    Rocm application(1);
    void *data = application.make_buffer(Bytes(256));
    REQUIRE(hipMemcpyAsync(data, late.data(), 256, hipMemcpyDefault, nullptr) == hipSuccess);
    REQUIRE(hipSetDevice(0) == hipSuccess);

    Tensor clone;
    must(dlf_clone(Into(clone), application.view(data, 0, {256}).get(), application.context(), nullptr, nullptr));
    CHECK(standin_hip_device_of(clone->dl_tensor.data) == 1);
    CHECK(application.contents_of(clone->dl_tensor.data, 256) == late);
  }
  int current = -1;
  hipGetDevice(&current);
  CHECK(current == 0);
  CHECK(standin_hip_live_objects() == before);
}

TEST_CASE("a copy is queued behind the application's work, and polling it leaves no last error") {
  const Bytes late = pattern(256, 2);
  Rocm application(0);
  const Stream stream = make_stream();
  void *source = application.make_buffer(Bytes(256)), *target = application.make_buffer(Bytes(256));
  REQUIRE(hipMemcpyAsync(source, late.data(), 256, hipMemcpyDefault, stream.get()) == hipSuccess);

  Event done;
  const dlf_options options = on_stream(stream.get());
  must(dlf_copy(application.view(target, 0, {256}).get(), application.view(source, 0, {256}).get(), &options,
                Into(done)));
  CHECK(!has_finished(done));
  CHECK(hipGetLastError() == hipSuccess);
  must(dlf_event_order(done.get(), application.stream.get()));
  CHECK(application.contents_of(target, 256) == late);
  CHECK(has_finished(done));
}

TEST_CASE("pinned memory is the host's to use, once the null stream has run") {
  Rocm application(0);
  const Bytes late = pattern(256, 3);
  Bytes bytes(256);
  Tensor pinned;
  must(dlf_clone(Into(pinned), host_view(bytes).get(), open_context("rocm_host").get(), nullptr, nullptr));
  CHECK(pinned->dl_tensor.device == DLDevice{kDLROCMHost, 0});
  REQUIRE(hipMemcpyAsync(pinned->dl_tensor.data, application.make_buffer(late), 256, hipMemcpyDefault, nullptr) ==
          hipSuccess);
  must(dlf_copy(host_view(bytes).get(), pinned.get(), nullptr, nullptr));
  CHECK(bytes == late);
  CHECK(static_cast<const uint8_t *>(pinned->dl_tensor.data)[255] == late[255]);
}

TEST_CASE("host memory that is labelled rocm is refused") {
  Rocm application(0);
  Bytes mislabelled(256), bytes(256);
  CHECK(outcome(dlf_copy(host_view(bytes).get(), application.view(mislabelled.data(), 0, {256}).get(), nullptr,
                         nullptr)) == invalid_argument("memory that HIP allocated"));
}

TEST_CASE("another thread's capture is not broken, and this thread's capture mode is kept") {
  Rocm application(0);
  Bytes bytes = pattern(256, 4), back(256);
  const Tensor theirs = application.view(application.make_buffer(bytes), 0, {256});
  const size_t before = standin_hip_live_objects();
  standin_hip_set_capturing(true);
  {
    Tensor clone;
    Event done;
    CHECK(outcome(dlf_clone(Into(clone), theirs.get(), application.context(), nullptr, nullptr)) == success);
    CHECK(outcome(dlf_copy(theirs.get(), clone.get(), nullptr, Into(done))) == success);
    CHECK(outcome(dlf_event_wait(done.get(), -1, nullptr)) == success);
    CHECK(outcome(dlf_copy(host_view(back).get(), clone.get(), nullptr, nullptr)) == success);
  }
  standin_hip_set_capturing(false);
  CHECK(back == bytes);
  CHECK(standin_hip_live_objects() == before);
  hipStreamCaptureMode mode = hipStreamCaptureModeGlobal;
  hipThreadExchangeStreamCaptureMode(&mode);
  CHECK(mode == hipStreamCaptureModeGlobal);
}

TEST_CASE("rows may lie further apart than HIP's largest pitch") {
  Rocm application(0);
  constexpr int64_t pitch = int64_t{1} << 31;
  void *data = nullptr;
  REQUIRE(hipMalloc(&data, 2 * pitch + 256) == hipSuccess);
  application.buffers.emplace_back(data);
  const Tensor rows = application.view(data, 0, {3, 256}, {pitch, 1});
  Bytes bytes = pattern(768, 5), back(768);
  must(dlf_copy(rows.get(), host_view(bytes, {3, 256}).get(), nullptr, nullptr));
  CHECK(application.contents_of(static_cast<char *>(data) + 2 * pitch, 256) == Bytes(bytes.begin() + 512, bytes.end()));
  must(dlf_copy(host_view(back, {3, 256}).get(), rows.get(), nullptr, nullptr));
  CHECK(back == bytes);
}

TEST_CASE("a tensor may lie over pieces from hipMemMap, but not over two allocations") {
  constexpr int64_t piece = 64 << 10, pieces = 3, offset = 1000, rows = 150;
  Rocm application(0);
  const auto adjacent = [&](bool mapped) {
    auto *data = static_cast<char *>(standin_hip_adjacent(pieces, piece, mapped));
    for (int64_t i = 0; i < pieces; i++)
      application.buffers.emplace_back(data + i * piece);
    return data;
  };
  char *first = adjacent(true), *second = adjacent(true);
  // Pieces end inside a row, or with the longer pitch between two.
  const auto [columns, pitch] = GENERATE(table<int64_t, int64_t>({{1000, 1000}, {1000, 1100}, {512, 1280}}));
  CAPTURE(columns, pitch);
  const Tensor written = application.view(first, offset, {rows, columns}, {pitch, 1});
  const Tensor copied = application.view(second, 3 * offset, {rows, columns}, {pitch, 1});
  Bytes bytes = pattern(rows * columns, 6), back(bytes.size());
  must(dlf_copy(written.get(), host_view(bytes, {rows, columns}).get(), nullptr, nullptr));
  CHECK(application.contents_of(first + offset + (rows - 1) * pitch, columns) ==
        Bytes(bytes.end() - columns, bytes.end()));
  must(dlf_copy(copied.get(), written.get(), nullptr, nullptr));
  must(dlf_copy(host_view(back, {rows, columns}).get(), copied.get(), nullptr, nullptr));
  CHECK(back == bytes);

  Bytes two(2);
  for (char *last_byte : {adjacent(false) + piece - 1, first + pieces * piece - 1}) {
    // The mapping of the other pieces may happen to follow.
    if (last_byte + 1 != second)
      CHECK(outcome(dlf_copy(host_view(two).get(), application.view(last_byte, 0, {2}).get(), nullptr, nullptr)) ==
            invalid_argument());
  }
  CHECK(hipGetLastError() == hipSuccess);
}

TEST_CASE("a failing call is reported with HIP's code, and leaks nothing") {
  const auto [function, error, code] = GENERATE(table<const char *, hipError_t, int32_t>({
      {"hipMalloc", hipErrorOutOfMemory, DLF_ERROR_OUT_OF_MEMORY},
      {"hipMemcpyAsync", hipErrorInvalidValue, DLF_ERROR_DEVICE},
      {"hipMemcpyAsync", hipErrorIllegalAddress, DLF_ERROR_DEVICE_LOST},
      {"hipMemcpyAsync", hipErrorAssert, DLF_ERROR_DEVICE_LOST},
      {"hipMemGetAddressRange", hipErrorIllegalAddress, DLF_ERROR_DEVICE_LOST},
      {"hipEventCreateWithFlags", hipErrorOutOfMemory, DLF_ERROR_OUT_OF_MEMORY},
      {"hipEventRecord", hipErrorInvalidValue, DLF_ERROR_DEVICE},
  }));
  Rocm application(0);
  const Tensor theirs = application.view(application.make_buffer(Bytes(256)), 0, {256});
  const size_t before = standin_hip_live_objects();
  standin_hip_fail(function, error);
  Tensor clone;
  Event done;
  Outcome result = outcome(dlf_clone(Into(clone), theirs.get(), application.context(), nullptr, nullptr));
  if (result == success)
    result = outcome(dlf_copy(theirs.get(), clone.get(), nullptr, Into(done)));
  clone.reset();
  CHECK(result == Outcome{code, function});
  CHECK(result.native == error);
  CHECK(hipGetLastError() == hipSuccess);
  CHECK(standin_hip_live_objects() == before);
}

} // namespace suite
