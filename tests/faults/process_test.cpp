// A host process that forks at a bad moment, or has little to give.
#include "backends/cuda/application.hpp"
#include "backends/plugin/plugin_memory.hpp"
#include "faults/system.hpp"
#include "support/generator.hpp"

#include <sched.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <future>

using namespace suite;

namespace {

// Large enough to be shared among threads, and staged in chunks. It allocates nothing once it is made.
class RoundTrip {
public:
  explicit RoundTrip(Memory through) : middle_(through, layout_) {}

  bool works() const {
    std::fill_n(elements(back_), bytes, 0);
    return outcome(dlf_copy(middle_.get(), sent_.get(), nullptr, nullptr)) == success &&
           outcome(dlf_copy(back_.get(), middle_.get(), nullptr, nullptr)) == success &&
           std::equal(elements(sent_), elements(sent_) + bytes, elements(back_));
  }
  Outcome send() const { return outcome(dlf_copy(middle_.get(), sent_.get(), nullptr, nullptr)); }

private:
  static constexpr int64_t bytes = 1 << 20;
  static uint8_t *elements(const Operand &operand) { return static_cast<uint8_t *>(operand->data); }

  Layout layout_ = dense(dtype("uint8"), {bytes});
  Operand sent_{Memory::pageable, layout_}, middle_, back_{Memory::pageable, layout_};
};

} // namespace

TEST_CASE("on one CPU, callers at once all finish, and no thread is started") {
  if (!in_fresh_process())
    return;
  cpu_set_t one{};
  CPU_SET(sched_getcpu(), &one);
  REQUIRE(sched_setaffinity(0, sizeof one, &one) == 0);
  std::vector<std::future<bool>> callers;
  for (const Memory through : {Memory::pageable, Memory::device, Memory::device, Memory::second_gpu})
    callers.push_back(std::async(std::launch::async, [=] { return RoundTrip(through).works(); }));
  for (std::future<bool> &caller : callers)
    CHECK(caller.get());
  CHECK(faults::threads.held == 0);
}

TEST_CASE("running a prepared batch of 4096 pieces allocates nothing") {
  using Ends = std::pair<Memory, Memory>;
  for (const auto &[to, from] : {Ends{Memory::pageable, Memory::pageable}, Ends{Memory::device, Memory::pinned}}) {
    for (const int64_t stride : {1, 2}) {
      CAPTURE(to, from, stride);
      constexpr int64_t pieces = 4096;
      const Operand dst(to, dense(dtype("float32"), {pieces, 8})), src(from, dst.layout());
      std::vector<Transfer> pairs;
      for (int64_t i = 0; i < pieces; i++) {
        Layout piece = dst.layout();
        piece.shape = {4};
        piece.strides = {stride};
        piece.origin += i * 8 * sizeof(float);
        pairs.push_back({dst.view(piece), src.view(piece)});
      }
      const BatchLists lists(pairs);
      Plan plan;
      must(dlf_plan_copy_batch(pieces, lists.dst.data(), lists.src.data(), nullptr, Into(plan)));
      const auto run = [&] {
        Event done;
        must(dlf_plan_run(plan.get(), nullptr, Into(done)));
        wait(done.get());
      };
      run();
      faults::heap.fail(INT64_MAX, false);
      run();
      CHECK(faults::heap.requests() == 0);
      faults::heap.stop_failing();
      CHECK(pairs.back().dst.codes() == pairs.back().src.codes());
    }
  }
}

// The sanitizers' allocators may stay locked in such a child, and need more addresses than any cap leaves.
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)

TEST_CASE("a child that is forked while other threads copy can use the host, is refused the rest, and can exit") {
  if (!in_fresh_process())
    return;
  const Context gpu = open_context("cuda"), npu = open_context(load_plugin(MOCK_PLUGIN).name);
  const RoundTrip on_host(Memory::pageable), on_gpu(Memory::device);
  std::array inherited{allocate_bytes(gpu.get(), 100), allocate_bytes(npu.get(), 100)};
  std::atomic<int> laps = 0, wrong = 0;
  const auto repeat = [&](const std::function<bool()> &lap) {
    return std::jthread([&, lap](const std::stop_token &stop) {
      for (; !stop.stop_requested(); laps++)
        wrong += !lap();
    });
  };
  // Between them, these hold every lock of the library at some moment.
  const std::array others{
      repeat([trip = RoundTrip(Memory::pageable)] { return trip.works(); }),
      repeat([trip = RoundTrip(Memory::device)] { return trip.works(); }),
      repeat([] {
        const Layout layout = dense(dtype("uint8"), {100});
        return compare_in_background({{Memory::pageable, layout}, {Memory::pageable, layout}}).empty();
      }),
      repeat([] { return allocate_bytes(green_partition(8).get(), 100) != nullptr; }),
      repeat([] { return allocate_bytes(open_context("plain").get(), 100) != nullptr; }),
  };
  for (int round = 0; round < rounds(30); round++) {
    for (const int before = laps; laps == before;)
      std::this_thread::yield();
    const pid_t child = fork();
    if (child == 0) {
      alarm(120);
      Context again;
      const bool refused = on_gpu.send() == unavailable("forked") &&
                           outcome(dlf_context_open("plain", Into(again))) == unavailable("forked");
      inherited = {};
      const Operand small(Memory::pageable, dense(dtype("uint8"), {4, 4}));
      _exit(refused && on_host.works() && compare_in_background({small, small, {1, 0}}).empty() ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    REQUIRE(status == 0);
  }
  CHECK(wrong == 0);
}

TEST_CASE("a forked child does not wait for ever on its parent's transfer in the background") {
  if (!in_fresh_process())
    return;
  const Operand dst = words(Memory::device, 0), src = words(Memory::pageable, 1);
  const Stream stream;
  dlf_options options = stream.options();
  options.flags = DLF_BACKGROUND;
  const Gate gate(stream);
  Event done;
  must(dlf_copy(dst.get(), src.get(), &options, Into(done)));
  const pid_t child = fork();
  if (child == 0) {
    alarm(120);
    const bool refused = outcome(dlf_event_wait(done.get(), -1, nullptr)) == unavailable("forked");
    done.reset();
    _exit(refused ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
  gate.open();
  wait(done.get());
  CHECK(word_in(dst.get()) == 1);
}

TEST_CASE("under a tight memory cap, what needs no memory works, and the rest works once the cap is lifted") {
  if (!in_fresh_process())
    return;
  const Context cpu = open_context("cpu"), pinned = open_context("cuda_host");
  const RoundTrip on_host(Memory::pageable), on_gpu(Memory::device);
  const DLDataType byte = dtype("uint8");
  const int64_t large = 64 << 20;
  Tensor tensor;
  const auto allocating = [&](const Context &context) {
    return outcome(dlf_tensor_alloc(context.get(), &byte, 1, &large, Into(tensor)));
  };
  const TemporaryFolder plugins;
  plugins.add_mock("npu");
  setenv("DLFERRY_PLUGIN_PATH", plugins.path.c_str(), 1);
  Context npu;
  // The heap keeps this much for small things, but no new page can be had: not for a thread's stack, nor for a plugin.
  std::ignore = std::vector<std::string>(100, std::string(1000, ' '));
  rlimit usual{};
  getrlimit(RLIMIT_AS, &usual);
  const rlimit tight{0, usual.rlim_max};
  REQUIRE(setrlimit(RLIMIT_AS, &tight) == 0);
  const bool host_works = on_host.works();
  const std::array refusals{allocating(cpu), allocating(pinned), on_gpu.send()};
  const Outcome opening = outcome(dlf_context_open("npu", Into(npu)));
  REQUIRE(setrlimit(RLIMIT_AS, &usual) == 0);

  CHECK(host_works);
  CHECK(faults::threads.held == 0);
  for (const Outcome &refusal : refusals)
    CHECK(refusal == out_of_memory());
  CHECK(opening != success);
  CHECK(allocating(cpu) == success);
  CHECK(allocating(pinned) == success);
  CHECK(on_gpu.works());
  CHECK(outcome(dlf_context_open("npu", Into(npu))) == success);
}

#endif
