// A call that fails leaks nothing, leaves no work in flight, and says whether its context is still usable.
#include "routes.hpp"

#include <catch2/generators/catch_generators.hpp>

using namespace suite;

namespace {

const Outcome driver_failure{DLF_ERROR_DEVICE, "CUDA_ERROR_UNKNOWN"};

struct Failing : Cuda {
  Failing() {
    SKIP_ON_REAL_GPU();
    for (const Memory memory : memories())
      info_of(contexts.emplace_back(context_of(memory)).get());
  }
  ~Failing() { STANDIN(standin_stop_failing)(); }

  // Without what is only cached.
  std::vector<int64_t> alive() const {
    for (const Context &context : contexts)
      must(dlf_context_trim(context.get()));
    const standin_census now = census();
    return {now.contexts, now.streams, now.events, now.device_bytes, now.managed_bytes, now.pinned_bytes};
  }

  // Fails the first driver call of `call`, then the second, and so on. Each time, the caches start empty. `check` is
  // told whether it succeeded all the same, and releases what it made.
  void fail_each_call(const std::function<dlf_error *()> &call, const std::function<void(bool)> &check,
                      const char *function = nullptr) const {
    const std::vector<int64_t> before = alive();
    for (int64_t nth = 1, failed = 1; failed > 0; ++nth) {
      STANDIN(standin_fail)(function, nth, CUDA_ERROR_UNKNOWN, function != nullptr);
      const Outcome result = outcome(call());
      failed = STANDIN(standin_stop_failing)();
      CAPTURE(nth, result);
      if (result != success) {
        REQUIRE(failed > 0);
        REQUIRE(result == driver_failure);
        REQUIRE(result.native == CUDA_ERROR_UNKNOWN);
        REQUIRE(census().queued == 0);
      }
      REQUIRE(current_context() == nullptr);
      check(result == success);
      REQUIRE(alive() == before);
    }
  }

  std::vector<Context> contexts;
};

// The other kinds of memory take the same calls as one of these.
std::vector<Route> distinct_routes() {
  std::vector<Route> all = routes();
  std::erase_if(all, [](const Route &route) {
    const auto repeats = [](Memory memory) { return memory == Memory::pinned_as_cpu || memory == Memory::managed; };
    return (route.dst != Memory::device && route.src != Memory::device) || repeats(route.dst) || repeats(route.src);
  });
  return all;
}

} // namespace

TEST_CASE_METHOD(Failing, "a copy may fail at any call to the driver") {
  const bool named_streams = GENERATE(false, true);
  for (const Route &route : distinct_routes()) {
    if (named_streams && route.form != Form::turned)
      continue;
    CAPTURE(named_streams, route);
    const Trip trip(route);
    const Bytes blank = trip.dst.bytes();
    const Stream stream(route.home()), source(context_holding(route.src));
    const Context green = green_partition(16);
    dlf_options options = default_options;
    if (named_streams)
      options = {sizeof options, DLF_SOURCE_STREAM, {}, 0, nullptr, green.get(), stream.get(), source.get()};
    Event done;
    const auto call = [&] { return trip.call(options, Into(done)); };
    const auto check = [&](bool succeeded) {
      REQUIRE(succeeded == (done != nullptr));
      if (succeeded) {
        wait(done.get());
        REQUIRE(word_in(trip.dst.get()) == trip.arrival(1));
      } else if (route.form != Form::overlapping) {
        REQUIRE(word_in(trip.src.get()) == 1);
      }
      done.reset();
      trip.dst.set_bytes(blank);
      must(dlf_context_trim(green.get()));
    };
    must(dlf_context_trim(green.get()));
    fail_each_call(call, check);
  }
}

TEST_CASE_METHOD(Failing, "a move may fail at any call to the driver, and the tensor is then still the caller's") {
  for (const Route &route : distinct_routes()) {
    if (route.form != Form::turned)
      continue;
    CAPTURE(route);
    const Trip trip(route);
    const Context to = context_of(route.dst);
    int deletions = 0;
    dlf_tensor *tensor = nullptr;
    const auto call = [&] {
      deletions = 0;
      must(dlf_tensor_wrap(
          &trip.src.get()->dl_tensor, 0, [](void *count) { ++*static_cast<int *>(count); }, &deletions, &tensor));
      return dlf_move(&tensor, to.get(), nullptr);
    };
    fail_each_call(call, [&](bool succeeded) {
      const Tensor result(tensor);
      REQUIRE(deletions == (succeeded ? 1 : 0));
      REQUIRE((result->dl_tensor.data != trip.src->data) == succeeded);
      REQUIRE(word_in(result.get()) == 1);
    });
  }
}

TEST_CASE_METHOD(Failing, "a transfer of many chunks stops when a function of the driver fails for good") {
  const Layout padded = strided(dtype("int64"), {32, 4096}, {4098, 1});
  for (const Memory other : memories()) {
    if (other != Memory::pageable && other != Memory::second_gpu)
      continue;
    const Operand near(Memory::device, padded), far(other, padded);
    for (const char *function : {"cuLaunchKernel", "cuEventRecord", "cuMemAlloc"}) {
      CAPTURE(other, function);
      fail_each_call([&] { return dlf_copy(near.get(), far.get(), nullptr, nullptr); }, [](bool) {}, function);
      fail_each_call([&] { return dlf_copy(far.get(), near.get(), nullptr, nullptr); }, [](bool) {}, function);
    }
  }
}

TEST_CASE_METHOD(Failing, "making contexts may fail at any call to the driver, and then makes none") {
  if (!in_fresh_process({"STANDIN_MPS=1"}))
    return;
  const int32_t mechanism = GENERATE(0, DLF_CUDA_PARTITION_GREEN, DLF_CUDA_PARTITION_EXEC_AFFINITY);
  CAPTURE(mechanism);
  const std::array<uint32_t, 2> sms{16, 0};
  std::array<dlf_context *, 2> made{};
  const auto call = [&] {
    return mechanism ? dlf_cuda_partition(0, mechanism, 2, sms.data(), made.data())
                     : dlf_cuda_context_create(0, 0, made.data());
  };
  fail_each_call(call, [&](bool succeeded) {
    REQUIRE((made[0] != nullptr) == succeeded);
    REQUIRE((made[1] != nullptr) == (succeeded && mechanism));
    for (dlf_context *&context : made)
      dlf_context_release(std::exchange(context, nullptr));
  });
}

TEST_CASE("starting the driver may fail at any call, and is tried again") {
  SKIP_ON_REAL_GPU();
  if (!in_fresh_process())
    return;
  Context gpu;
  for (int64_t nth = 1; !gpu; ++nth) {
    STANDIN(standin_fail)(nullptr, nth, CUDA_ERROR_UNKNOWN, 0);
    const Outcome result = outcome(dlf_context_open("cuda", Into(gpu)));
    CAPTURE(nth, result);
    REQUIRE((STANDIN(standin_stop_failing)() > 0 || result == success));
    REQUIRE(census().contexts == (gpu ? 1 : 0));
  }
  CHECK(word_in(clone(words(Memory::pageable, 7, true).get(), gpu.get(), default_options).get()) == 7);
}

TEST_CASE("flat copies work on a GPU that cannot load the kernels") {
  SKIP_ON_REAL_GPU();
  if (!in_fresh_process())
    return;
  STANDIN(standin_fail)("cuKernelGetFunction", 1, CUDA_ERROR_NO_BINARY_FOR_GPU, 1);
  for (const Route &route : routes()) {
    if (route.form != Form::flat)
      continue;
    CAPTURE(route);
    const Trip trip(route);
    CHECK(outcome(trip.call(default_options)) == success);
    CHECK(word_in(trip.dst.get()) == 1);
  }
  const Trip turned({Memory::device, Memory::device, Form::turned});
  CHECK(outcome(turned.call(default_options)) == unsupported("NO_BINARY_FOR_GPU"));
}

TEST_CASE_METHOD(Failing, "a wait whose query fails reports that every time, and the work has stopped") {
  const Trip trip({Memory::device, Memory::device, Form::turned});
  Event done;
  must(trip.call(default_options, Into(done)));
  STANDIN(standin_fail)("cuEventQuery", 1, CUDA_ERROR_UNKNOWN, 0);
  for (int i = 0; i < 2; ++i) {
    int32_t finished = 0;
    CHECK(outcome(dlf_event_wait(done.get(), 0, &finished)) == driver_failure);
    CHECK(census().queued == 0);
  }
}

TEST_CASE_METHOD(Failing, "a fault in queued work comes from every wait, and loses only its own context") {
  const std::vector<int64_t> before = alive();
  {
    const Operand src = words(Memory::pinned, 7);
    const Context doomed = create_context();
    const Stream stream = Stream::of(doomed.get());
    Event done;
    const Tensor tensor = clone(src.get(), doomed.get(), stream.options(), Into(done));
    STANDIN(standin_fault_next_work)(CUDA_ERROR_ECC_UNCORRECTABLE);
    for (const int64_t timeout_ns : {-1, 0, -1}) {
      int32_t finished = 0;
      const Outcome result = outcome(dlf_event_wait(done.get(), timeout_ns, &finished));
      CHECK(result == device_lost("ECC_UNCORRECTABLE"));
      CHECK(result.native == CUDA_ERROR_ECC_UNCORRECTABLE);
    }
    Tensor next;
    CHECK(outcome(dlf_clone(Into(next), src.get(), doomed.get(), nullptr, nullptr)) == device_lost());
    CHECK(outcome(dlf_copy(src.get(), tensor.get(), nullptr, nullptr)) == device_lost());
    CHECK(word_in(clone(src.get(), gpu.get(), default_options).get()) == 7);
  }
  CHECK(alive() == before);
}

TEST_CASE_METHOD(Cuda, "after a reset, older handles give DEVICE_LOST and free nothing") {
  if (!in_fresh_process())
    return;
  const Operand src = words(Memory::pageable, 7, true);
  Context green = green_partition(0), pinned = open_context("cuda_host");
  Tensor on_gpu = clone(src.get(), gpu.get(), default_options);
  Tensor on_host = clone(src.get(), pinned.get(), default_options);
  Event done;
  must(dlf_copy(on_host.get(), on_gpu.get(), nullptr, Into(done)));
  must(cu().cuDevicePrimaryCtxReset(0));

  const auto check_lost = [&] {
    for (dlf_context *context : {gpu.get(), green.get(), pinned.get()}) {
      Tensor refused;
      CHECK(outcome(dlf_clone(Into(refused), src.get(), context, nullptr, nullptr)) == device_lost("reset"));
      CHECK(outcome(dlf_context_trim(context)) == device_lost("reset"));
    }
    CHECK(outcome(dlf_copy(src.get(), on_gpu.get(), nullptr, nullptr)) == device_lost("reset"));
    CHECK(outcome(dlf_event_wait(done.get(), -1, nullptr)) == device_lost("reset"));
  };
  check_lost();
  const Context reopened = open_context("cuda"), new_green = green_partition(0);
  const Tensor fresh = clone(src.get(), new_green.get(), default_options);
  check_lost();

  const int64_t bytes = census().device_bytes;
  on_gpu.reset();
  on_host.reset();
  done.reset();
  green.reset();
  pinned.reset();
  gpu.reset();
  CHECK(census().device_bytes == bytes);
  CHECK(word_in(clone(fresh.get(), cpu.get(), default_options).get()) == 7);
}

TEST_CASE_METHOD(Cuda, "a context that takes a destroyed one's handle inherits nothing from it") {
  const Operand src = words(Memory::pageable, 7, true);
  for (int i = 0; i < 3; ++i) {
    CUcontext context = nullptr;
    CUdeviceptr address = 0;
    must(cu().cuCtxCreate(&context, nullptr, 0, 0, 0));
    const std::shared_ptr<CUctx_st> owner(context, cu().cuCtxDestroy);
    must(cu().cuMemAlloc(&address, word_rows * word_columns * sizeof(Word)));
    dlf_tensor dst = *src.get();
    dst.dl_tensor = {reinterpret_cast<void *>(address), {kDLCUDA, 0}, src->ndim, src->dtype, src->shape};
    CHECK(outcome(dlf_copy(&dst, src.get(), nullptr, nullptr)) == success);
    CHECK(word_in(&dst) == 7);
  }
}
