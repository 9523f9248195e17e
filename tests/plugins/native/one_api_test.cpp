#include "application.hpp"
#include "support/fresh_process.hpp"

#include <catch2/generators/catch_generators.hpp>
#include <sycl/sycl.hpp>

#include <future>

namespace suite {
namespace {

struct OneApi final : Application {
  // Its context is not the platform's default, and its queue keeps no order.
  explicit OneApi(int32_t index) : device(sycl::device::get_devices().at(index)) {}

  ~OneApi() override {
    for (void *data : buffers)
      sycl::free(data, queue);
  }

  void *make_buffer(const Bytes &contents, sycl::usm::alloc kind) {
    void *data = buffers.emplace_back(sycl::malloc(contents.size(), queue, kind));
    queue.memcpy(data, contents.data(), contents.size()).wait();
    return data;
  }

  void *make_buffer(const Bytes &contents) override { return make_buffer(contents, sycl::usm::alloc::device); }

  Bytes contents_of(void *data, size_t size) override {
    Bytes bytes(size);
    queue.memcpy(bytes.data(), data, size).wait();
    return bytes;
  }

  dlf_context *context() override { return adopted.get(); }

  sycl::device device;
  sycl::queue queue{sycl::context(device), device};
  std::vector<void *> buffers;
  Context adopted = adopt_context(&queue);
};

} // namespace

const char *const device_name = "one_api";
std::unique_ptr<Application> start_application(int32_t index) { return std::make_unique<OneApi>(index); }

TEST_CASE("an adopted queue is the default stream") {
  OneApi application(device_indexes().back());
  const dlf_context_info info = info_of(application.context());
  CHECK(info.device == DLDevice{kDLOneAPI, device_indexes().back()});
  CHECK((*static_cast<sycl::queue *>(info.stream) == application.queue));
}

TEST_CASE("releasing a tensor waits for the default stream") {
  OneApi application(device_indexes().back());
  Bytes bytes(256);
  Tensor tensor;
  must(dlf_clone(Into(tensor), host_view(bytes).get(), application.context(), nullptr, nullptr));
  std::promise<void> gate;
  application.queue.submit(
      [&](sycl::handler &handler) { handler.host_task([opened = gate.get_future().share()] { opened.wait(); }); });
  const auto released = std::async(std::launch::async, [&] { tensor.reset(); });
  CHECK(released.wait_for(std::chrono::milliseconds(50)) == std::future_status::timeout);
  gate.set_value();
}

TEST_CASE("every kind of USM in the default context needs no dlferry context, and other memory is refused") {
  sycl::queue queue(sycl::device::get_devices().at(device_indexes().front()));
  const auto read_every_other = [](void *data, Bytes &bytes) {
    int64_t count = bytes.size(), stride = 2;
    const dlf_tensor theirs{.version = {1, 0},
                            .dl_tensor = {data, {kDLOneAPI, 0}, 1, {kDLUInt, 8, 1}, &count, &stride, 1}};
    return outcome(dlf_copy(host_view(bytes).get(), &theirs, nullptr, nullptr));
  };
  // That opens a context for good, which other tests' tensors could belong to.
  if (!in_fresh_process())
    return;
  Bytes source{0, 1, 2, 3, 4, 5}, odd(3);
  CHECK(read_every_other(source.data(), odd) == invalid_argument("no USM"));
  for (const auto kind : {sycl::usm::alloc::device, sycl::usm::alloc::shared, sycl::usm::alloc::host}) {
    void *data = sycl::malloc(source.size(), queue, kind);
    queue.memcpy(data, source.data(), source.size()).wait();
    odd.assign(3, 0);
    CHECK(read_every_other(data, odd) == success);
    CHECK(odd == Bytes{1, 3, 5});
    sycl::free(data, queue);
  }
}

TEST_CASE("a copy is queued behind the application's work, even on a queue that keeps no order") {
  OneApi application(device_indexes().front());
  const sycl::property_list ordering =
      GENERATE(false, true) ? sycl::property_list(sycl::property::queue::in_order()) : sycl::property_list();
  sycl::queue queue(application.queue.get_context(), application.device, ordering);
  const Bytes late = pattern(256, 1);
  void *source = application.make_buffer(Bytes(256)), *target = application.make_buffer(Bytes(256));
  std::promise<void> gate;
  const sycl::event closed = queue.submit(
      [&](sycl::handler &handler) { handler.host_task([opened = gate.get_future().share()] { opened.wait(); }); });
  queue.memcpy(source, late.data(), 256, closed);

  Event done;
  const dlf_options options = on_stream(&queue);
  must(dlf_copy(application.view(target, 0, {256}).get(), application.view(source, 0, {256}).get(), &options,
                Into(done)));
  CHECK(!has_finished(done));
  sycl::queue follower(queue.get_context(), application.device, sycl::property::queue::in_order());
  must(dlf_event_order(done.get(), &follower));
  Bytes seen(256);
  follower.memcpy(seen.data(), target, 256);
  gate.set_value();
  follower.wait();
  CHECK(seen == late);
  CHECK(outcome(dlf_event_wait(done.get(), -1, nullptr)) == success);
}

TEST_CASE("a queue of another context is refused") {
  OneApi application(device_indexes().front());
  sycl::queue other(application.device);
  Bytes bytes(256);
  const Tensor theirs = application.view(application.make_buffer(bytes), 0, {256});
  const dlf_options options = on_stream(&other);
  CHECK(outcome(dlf_copy(theirs.get(), host_view(bytes).get(), &options, nullptr)) ==
        invalid_argument("another SYCL context"));
}

TEST_CASE("without a SYCL device it is unavailable") {
  if (!in_fresh_process({"ONEAPI_DEVICE_SELECTOR=!*:*"}))
    return;
  Context context;
  CHECK(outcome(dlf_context_open("one_api", Into(context))) == unavailable("no device"));
}

} // namespace suite
