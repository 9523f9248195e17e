// The library as a guest: in other people's threads and contexts, across a fork, and on other drivers.
#include "routes.hpp"

#include <catch2/generators/catch_generators.hpp>
#include <dlferry/cuda.h>
#include <sys/wait.h>
#include <unistd.h>

#include <future>

using namespace suite;

namespace {

Outcome opening(const char *name) {
  Context context;
  return outcome(dlf_context_open(name, Into(context)));
}

bool copies(Memory dst, Memory src) {
  const Trip trip({dst, src, Form::turned});
  return outcome(trip.call(default_options)) == success && word_in(trip.dst.get()) == 1;
}

bool holds_in_forked_child(const std::function<bool()> &body) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(20);
    try {
      _exit(body() ? 0 : 1);
    } catch (const std::exception &) {
      _exit(2);
    }
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
}

void check_every_route() {
  for (const Route &route : routes()) {
    CAPTURE(route);
    const Trip trip(route);
    const Stream named(route.home()), legacy = Stream::borrow(route.home(), CU_STREAM_LEGACY);
    for (const auto &[stream, value] : {std::pair{named, 7U}, {legacy, 9U}}) {
      stream.fill(trip.src.get(), value);
      Event done;
      must(trip.call(stream.options(), Into(done)));
      CHECK(stream.read(trip.dst.get()) == trip.arrival(value));
    }
  }
}

} // namespace

TEST_CASE_METHOD(Cuda, "each step may run on a new thread, which is left as it was") {
  const auto on_new_thread = [](const std::function<void()> &step) {
    const auto state_after = [&] {
      step();
      CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
      must(cu().cuThreadExchangeStreamCaptureMode(&mode));
      return current_context() == nullptr && mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
    };
    CHECK(std::async(std::launch::async, state_after).get());
  };
  const Operand src = words(GENERATE(Memory::pageable, Memory::pinned), 7, true);
  const int kind = GENERATE(0, 1, 2);
  Context context;
  Tensor tensor;
  Event done;
  on_new_thread([&] {
    context = kind == 0 ? open_context("cuda") : kind == 1 ? create_context() : green_partition(8);
  });
  on_new_thread([&] { must(dlf_tensor_alloc(context.get(), &src->dtype, src->ndim, src->shape, Into(tensor))); });
  on_new_thread([&] { must(dlf_copy(tensor.get(), src.get(), nullptr, Into(done))); });
  on_new_thread([&] { wait(done.get()); });
  CHECK(word_in(tensor.get()) == 7);
  on_new_thread([&] { context.reset(); });
  on_new_thread([&] { done.reset(); });
  on_new_thread([&] { tensor.reset(); });
}

TEST_CASE_METHOD(Cuda, "threads share contexts, partitions and the cache") {
  const Context green = green_partition(16);
  const auto work = [&](Word value) {
    const Operand src = words(value % 2 ? Memory::pageable : Memory::pinned, value, true);
    const Operand back = words(Memory::pinned, 0);
    const Stream stream;
    const dlf_options options = stream.options();
    int wrong = 0;
    for (int i = 0; i < 50; ++i) {
      const Context own = green_partition(8);
      Event done;
      Tensor tensor = clone(src.get(), std::array{gpu.get(), green.get(), own.get()}[i % 3], options, Into(done));
      stream.fill(back.get(), 0);
      must(dlf_copy(back.get(), tensor.get(), &options, Into(done)));
      tensor.reset();
      wait(done.get());
      wrong += word_in(back.get()) != value;
      if (i % 16 == 0)
        must(dlf_context_trim(green.get()));
    }
    return wrong;
  };
  std::vector<std::future<int>> threads;
  for (Word value = 1; value <= 4; ++value)
    threads.push_back(std::async(std::launch::async, work, value));
  for (std::future<int> &thread : threads)
    CHECK(thread.get() == 0);
}

TEST_CASE_METHOD(Cuda, "a forked child is refused its parent's events and contexts, and may release them") {
  const Trip trip({Memory::device, Memory::pinned, Form::turned});
  Context created = create_context(), green = green_partition(8);
  Event done;
  Tensor tensor = clone(trip.src.get(), created.get(), default_options, Into(done));
  CHECK(holds_in_forked_child([&] {
    const Outcome refusal = unavailable("fork");
    const bool refused = opening("cuda") == refusal && outcome(trip.call(default_options)) == refusal &&
                         outcome(dlf_event_wait(done.get(), -1, nullptr)) == refusal;
    tensor.reset();
    done.reset();
    created.reset();
    green.reset();
    return refused && copies(Memory::pageable, Memory::pageable);
  }));
  wait(done.get());
  CHECK(word_in(tensor.get()) == 1);
}

TEST_CASE_METHOD(Cuda, "after a fork, the GPU still sees what the parent writes to pinned memory") {
  if (!in_fresh_process({"STANDIN_COPY_ON_FORK=0"}))
    return;
  const Context pinned = open_context("cuda_host");
  const Operand on_gpu = words(Memory::device, 0);
  const Tensor kept = clone(words(Memory::pageable, 1).get(), pinned.get(), default_options);
  const auto check_trips = [&](Word value) {
    const Operand sent = words(Memory::pageable, value), back = words(Memory::pageable, 0);
    must(dlf_copy(kept.get(), sent.get(), nullptr, nullptr));
    const Tensor cached = clone(sent.get(), pinned.get(), default_options);
    for (const dlf_tensor *source : {sent.get(), kept.get(), cached.get()}) {
      must(dlf_copy(on_gpu.get(), words(Memory::device, 0).get(), nullptr, nullptr));
      must(dlf_copy(on_gpu.get(), source, nullptr, nullptr));
      CHECK(word_in(on_gpu.get()) == value);
    }
    must(dlf_copy(back.get(), words(Memory::device, value + 1).get(), nullptr, nullptr));
    CHECK(word_in(back.get()) == value + 1);
  };
  check_trips(3);
  CHECK(holds_in_forked_child([] { return true; }));
  check_trips(7);
}

TEST_CASE_METHOD(Cuda, "a forked child has a pinned tensor's values as its own copy, which it can hand on") {
  const Context pinned = open_context("cuda_host");
  Tensor tensor = clone(words(Memory::pageable, 3).get(), pinned.get(), default_options);
  CHECK(holds_in_forked_child([&] {
    const bool inherited = word_in(tensor.get()) == 3;
    std::fill_n(static_cast<Word *>(tensor->dl_tensor.data), word_rows * word_columns, 5);
    const bool handed_on = holds_in_forked_child([&] { return word_in(tensor.get()) == 5; });
    tensor.reset();
    return inherited && handed_on;
  }));
  CHECK(word_in(tensor.get()) == 3);
}

TEST_CASE_METHOD(Cuda, "tensors, events and contexts may be released at exit") {
  if (!in_fresh_process())
    return;
  static const Context created = create_context(), green = green_partition(8);
  static Event done;
  static const Tensor tensor = clone(words(Memory::pageable, 7).get(), created.get(), default_options, Into(done));
  CHECK(word_in(tensor.get()) == 7);
  // By then, a real driver has shut down.
  if (on_standin())
    STANDIN(standin_fail)(nullptr, 1, CUDA_ERROR_DEINITIALIZED, 1);
}

TEST_CASE_METHOD(Cuda, "every route gives the same bytes on older drivers") {
  SKIP_ON_REAL_GPU();
  const char *version = in_fresh_processes("STANDIN_DRIVER_VERSION", {"12000", "12040", "12080"});
  if (!version)
    return;
  check_every_route();
  const uint32_t sms = 16;
  Context green;
  const Outcome made = outcome(dlf_cuda_partition(0, DLF_CUDA_PARTITION_GREEN, 1, &sms, Into(green)));
  REQUIRE(made == (std::stoi(version) < 12050 ? unsupported("12.5") : success));
  if (green) {
    const Trip trip({Memory::device, Memory::pageable, Form::turned});
    must(trip.call(Stream::of(green.get()).options()));
    CHECK(word_in(trip.dst.get()) == 1);
  }
}

TEST_CASE_METHOD(Cuda, "every route gives the same bytes on two GPUs, with and without peer access") {
  SKIP_ON_REAL_GPU();
  if (gpu_count() < 2)
    SKIP("needs two GPUs");
  if (!in_fresh_processes("STANDIN_PEER_ACCESS", {"0", "1"}))
    return;
  check_every_route();
  const Trip trip({Memory::device, Memory::second_gpu, Form::flat});
  CHECK(outcome(trip.call(Stream(primary_context(1)).options())) == invalid_argument("cuda:1"));
  CHECK(opening("cuda:2") == unavailable("2 GPUs"));
}

TEST_CASE_METHOD(Cuda, "pinned memory is staged where kernels cannot use the host's address of it") {
  SKIP_ON_REAL_GPU();
  if (!in_fresh_process({"STANDIN_OTHER_POINTERS=1"}))
    return;
  const Trip trip({Memory::device, Memory::pinned, Form::turned});
  std::array<char, 7> route{};
  must(dlf_explain(trip.dst.get(), trip.src.get(), nullptr, route.data(), route.size()));
  CHECK(std::string(route.data()) == "staged");
  check_every_route();
}

TEST_CASE_METHOD(Cuda,
                 "no kernel gets the host's address of pinned memory that we allocate, where it cannot use that") {
  SKIP_ON_REAL_GPU();
  if (!in_fresh_process({"STANDIN_OTHER_POINTERS=1"}))
    return;
  const Context pinned = open_context("cuda_host");
  const auto in_pinned = [&](const Operand &operand) { return clone(operand.get(), pinned.get(), default_options); };
  const Operand matrix(Memory::device, dense(dtype("float32"), {2, 3}), iota(6));

  const std::array axes{1, 0};
  dlf_options transposing = default_options;
  transposing.axis_count = 2;
  transposing.axes = axes.data();
  const Tensor transposed = clone(matrix.get(), pinned.get(), transposing);
  CHECK(Operand(Memory::pinned, *transposed).values() == Values{0, 3, 1, 4, 2, 5});
  CHECK(Operand(Memory::device, *clone(transposed.get(), gpu.get(), transposing)).values() == matrix.values());

  // As factors and as an index.
  const Tensor scale = in_pinned({Memory::pageable, dense(dtype("float32"), {3}), {1, 2, 3}});
  const Tensor index = in_pinned({Memory::pageable, dense(dtype("int32"), {2}), {1, 0}});
  dlf_options scaling = default_options;
  scaling.scale = scale.get();
  for (const Memory memory : {Memory::device, Memory::pinned}) {
    const Operand result(memory, matrix.layout());
    must(dlf_copy_indexed(result.get(), nullptr, matrix.get(), index.get(), &scaling, nullptr));
    CHECK(result.values() == Values{3, 8, 15, 0, 2, 6});
  }

  // Into a surface and out of it.
  const dlf_cuda_array_desc desc{sizeof desc, CU_AD_FORMAT_FLOAT, 4, 2, 0, 1, CUDA_ARRAY3D_SURFACE_LDST};
  dlf_cuda_array *array = nullptr;
  must(dlf_cuda_array_create(gpu.get(), &desc, &array));
  const Operand texels(Memory::pageable, dense(dtype("float32"), {2, 4}), iota(8));
  const Tensor back = in_pinned({Memory::pageable, dense(dtype("float16"), {4, 2})});
  CHECK(outcome(dlf_cuda_array_write(array, nullptr, in_pinned(texels).get(), nullptr, nullptr)) == success);
  CHECK(outcome(dlf_cuda_array_read(back.get(), array, nullptr, &transposing, nullptr)) == success);
  dlf_cuda_array_release(array);
  CHECK(Operand(Memory::pinned, *back).values() == Values{0, 4, 1, 5, 2, 6, 3, 7});
}

TEST_CASE("a driver that cannot start is UNAVAILABLE, with its own reason, and the host works") {
  SKIP_ON_REAL_GPU();
  const char *result = in_fresh_processes("STANDIN_INIT_RESULT", {"34", "100", "803", "804"});
  if (!result)
    return;
  const char *reason = nullptr;
  must(cu().cuGetErrorName(static_cast<CUresult>(std::stoi(result)), &reason));
  CHECK(opening("cuda") == unavailable(reason));
  CHECK(copies(Memory::pageable, Memory::pageable));
}

TEST_CASE("a driver older than CUDA 12 is UNAVAILABLE, and the host works") {
  SKIP_ON_REAL_GPU();
  if (!in_fresh_process({"STANDIN_DRIVER_VERSION=11080"}))
    return;
  CHECK(opening("cuda") == unavailable("525"));
  CHECK(copies(Memory::pageable, Memory::pageable));
}
