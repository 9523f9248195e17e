#include "application.hpp"
#include "support/fresh_process.hpp"

#include <catch2/generators/catch_generators.hpp>
#include <dlfcn.h>
#include <sycl/sycl.hpp>

#include <future>
#include <optional>

namespace {

// Unless it is empty, these pass for the machine's devices.
std::vector<sycl::device> posing_devices;
// The runtime cannot tell over OpenCL, so this stands in for the answer of a backend that can.
std::optional<sycl::device> pointer_device;

} // namespace

// The plugin finds these before the runtime's.
std::vector<sycl::device> sycl::device::get_devices(info::device_type deviceType) {
  const auto runtimes = reinterpret_cast<decltype(&get_devices)>(
      dlsym(RTLD_NEXT, "_ZN4sycl3_V16device11get_devicesENS0_4info11device_typeE"));
  return posing_devices.empty() ? runtimes(deviceType) : posing_devices;
}

sycl::device sycl::get_pointer_device(const void *ptr, const context &ctxt) {
  const auto runtimes = reinterpret_cast<device (*)(const void *, const context &)>(
      dlsym(RTLD_NEXT, "_ZN4sycl3_V118get_pointer_deviceEPKvRKNS0_7contextE"));
  return pointer_device ? *pointer_device : runtimes(ptr, ctxt);
}

// Over OpenCL the runtime makes a 2-D copy of one command for each row.
void sycl::handler::ext_oneapi_memcpy2d_impl(void *Dest, size_t DestPitch, const void *Src, size_t SrcPitch,
                                             size_t Width, size_t Height) {
  static const auto runtimes =
      reinterpret_cast<void (*)(handler *, void *, size_t, const void *, size_t, size_t, size_t)>(
          dlsym(RTLD_NEXT, "_ZN4sycl3_V17handler24ext_oneapi_memcpy2d_implEPvmPKvmmm"));
  suite::commands_queued += supportsUSMMemcpy2D() ? 1 : static_cast<int64_t>(Height);
  runtimes(this, Dest, DestPitch, Src, SrcPitch, Width, Height);
}

sycl::event sycl::queue::memcpy(void *Dest, const void *Src, size_t Count, const detail::code_location &CodeLoc) {
  static const auto runtimes =
      reinterpret_cast<event (*)(queue *, void *, const void *, size_t, const detail::code_location &)>(
          dlsym(RTLD_NEXT, "_ZN4sycl3_V15queue6memcpyEPvPKvmRKNS0_6detail13code_locationE"));
  suite::commands_queued++;
  return runtimes(this, Dest, Src, Count, CodeLoc);
}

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

TEST_CASE("many short rows take a few copies, in every kind of USM") {
  OneApi application(device_indexes().front());
  const Bytes before = pattern(512 << 10, 1);
  void *data = application.make_buffer(
      before, GENERATE(sycl::usm::alloc::device, sycl::usm::alloc::shared, sycl::usm::alloc::host));
  const CommandCounts counts = write_and_read_rows(application, data, before, 4, 4, 8, 65'536);
  CHECK(counts.write <= 2);
  CHECK(counts.read <= 2);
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

TEST_CASE("another device's memory and queue are refused, even in the same context") {
  const sycl::device whole = sycl::device::get_devices().at(device_indexes().front());
  if (!whole.is_cpu() || whole.get_info<sycl::info::device::partition_max_sub_devices>() < 2)
    SKIP("this device cannot be split in two");
  if (!in_fresh_process())
    return;
  auto parts = whole.create_sub_devices<sycl::info::partition_property::partition_equally>(1);
  parts.resize(2);
  const sycl::context both(parts);
  const int ours = GENERATE(0, 1);
  // Intel's CPU runtime can deadlock a part's only thread as it destroys a queue that keeps no order.
  const sycl::property::queue::in_order in_order;
  sycl::queue here(both, parts[ours], in_order), there(both, parts[1 - ours], in_order);
  // Otherwise they are parts of one device, and have its index.
  const bool separate = GENERATE(false, true);
  posing_devices = separate ? parts : std::vector<sycl::device>();
  const Context context = adopt_context(&here);
  const auto copy = [&](const sycl::queue &owner, sycl::usm::alloc kind, sycl::queue &stream) {
    void *data = sycl::malloc(512, owner, kind);
    int64_t count = 256, stride = 1;
    const auto half = [&](uint64_t offset) {
      return dlf_tensor{
          .version = {1, 0},
          .dl_tensor = {data, info_of(context.get()).device, 1, {kDLUInt, 8, 1}, &count, &stride, offset}};
    };
    const dlf_tensor dst = half(256), src = half(0);
    const dlf_options options = on_stream(&stream);
    Outcome result = outcome(dlf_copy(&dst, &src, &options, nullptr));
    sycl::free(data, owner);
    return result;
  };
  for (const auto kind : {sycl::usm::alloc::device, sycl::usm::alloc::shared}) {
    CHECK(copy(here, kind, here) == success);
    if (ours == 0) {
      pointer_device = parts[1];
      CHECK(copy(there, kind, here) == (separate ? invalid_argument("memory belongs to one_api:1") : success));
      CHECK(copy(there, sycl::usm::alloc::host, here) == success);
      pointer_device.reset();
    }
  }
  CHECK(copy(here, sycl::usm::alloc::device, there) == (separate ? invalid_argument("copy belongs to") : success));
  posing_devices.clear();
}

TEST_CASE("a queue's late error has the code of its kind, whatever its type") {
  device_indexes();
  // Other tests may share the context that this one loses.
  if (!in_fresh_process())
    return;
  const Context context = open_context("one_api");
  Bytes bytes(256);
  Tensor ours;
  must(dlf_clone(Into(ours), host_view(bytes).get(), context.get(), nullptr, nullptr));
  const auto read_after = [&](const auto &thrown) {
    static_cast<sycl::queue *>(info_of(context.get()).stream)->submit([&](sycl::handler &handler) {
      handler.host_task([error = std::make_exception_ptr(thrown)] { std::rethrow_exception(error); });
    });
    return outcome(dlf_copy(host_view(bytes).get(), ours.get(), nullptr, nullptr));
  };
  const auto from_backend = [](int32_t result) {
    return sycl::exception(sycl::errc::runtime, sycl::detail::codeToString(result));
  };
  // As in ur_api.h.
  constexpr int32_t device_lost = 20, out_of_device_memory = 39;
  CHECK(read_after(42) == Outcome{DLF_ERROR_DEVICE, "unknown type"});
  CHECK(read_after(sycl::exception(sycl::errc::kernel, "bad kernel")) == Outcome{DLF_ERROR_DEVICE, "bad kernel"});
  CHECK(read_after(sycl::exception(sycl::errc::memory_allocation, "full")) == out_of_memory("full"));
  CHECK(read_after(from_backend(out_of_device_memory)) == out_of_memory());
  CHECK(read_after(from_backend(device_lost)) == Outcome{DLF_ERROR_DEVICE_LOST, ""});
}

TEST_CASE("without a SYCL device it is unavailable") {
  if (!in_fresh_process({"ONEAPI_DEVICE_SELECTOR=!*:*"}))
    return;
  Context context;
  CHECK(outcome(dlf_context_open("one_api", Into(context))) == unavailable("no device"));
}

} // namespace suite
