// What the library may and may not do to the process that loads it.
#include "support/fresh_process.hpp"
#include "support/generator.hpp"

#include <catch2/catch_get_random_seed.hpp>
#include <catch2/catch_test_macros.hpp>
#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cfenv>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <future>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

using namespace suite;

namespace {

// One mask of blocked signals for each thread but the first.
std::vector<uint64_t> other_threads() {
  std::vector<uint64_t> masks;
  for (const auto &task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::ifstream status(task.path() / "status");
    uint64_t mask = 0;
    for (std::string line; std::getline(status, line);)
      if (line.starts_with("SigBlk:"))
        mask = std::stoull(line.substr(7), nullptr, 16);
    if (task.path().filename() != std::to_string(getpid()))
      masks.push_back(mask);
  }
  return masks;
}

bool driver_is_loaded() { return dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD) != nullptr; }

// Large enough to be shared among threads.
Transfer transpose(Memory to = Memory::pageable) {
  return {{to, dense(dtype("float64"), {700, 900})}, {Memory::pageable, dense(dtype("float64"), {900, 700})}, {1, 0}};
}

// Whether `work` returns true in a forked child. One that hangs is ended by an alarm.
bool holds_in_child(const std::function<bool()> &work) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(120);
    try {
      _exit(work() ? 0 : 1);
    } catch (...) {
      _exit(2);
    }
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
}

// The rounding mode, and where the processor has them, the bits that flush subnormals.
class UnusualArithmetic {
public:
  explicit UnusualArithmetic(int rounding) {
    std::fegetenv(&usual_);
    std::fesetround(rounding);
#ifdef __x86_64__
    _mm_setcsr(_mm_getcsr() | 0x8040);
#endif
  }
  UnusualArithmetic(const UnusualArithmetic &) = delete;
  ~UnusualArithmetic() { std::fesetenv(&usual_); }

  static std::pair<int, unsigned> mode() {
#ifdef __x86_64__
    return {std::fegetround(), _mm_getcsr() & ~unsigned{_MM_EXCEPT_MASK}};
#else
    return {std::fegetround(), 0};
#endif
  }

private:
  std::fenv_t usual_;
};

} // namespace

TEST_CASE("loading starts no thread, and host work opens no driver and sets no signal handler", "[api]") {
  if (!in_fresh_process())
    return;
  CHECK(other_threads().empty());
  const auto handlers = [] {
    std::vector<sighandler_t> all;
    for (int signal = 1; signal < SIGSYS; signal++) {
      struct sigaction action{};
      sigaction(signal, nullptr, &action);
      all.push_back(action.sa_handler);
    }
    return all;
  };
  const auto before = handlers();
  const Transfer transfer = transpose();
  CHECK(run_and_compare(transfer) == "");
  Tensor clone;
  must(dlf_clone(Into(clone), transfer.src.get(), open_context("cpu").get(), nullptr, nullptr));
  CHECK(outcome(dlf_tensor_record_stream(clone.get(), nullptr)) == success);
  CHECK_FALSE(driver_is_loaded());
  CHECK((handlers() == before));
}

// The sanitizer has a thread of its own, and its own view of signal masks.
#ifndef __SANITIZE_THREAD__
TEST_CASE("workers block asynchronous signals only", "[api]") {
  if (!in_fresh_process({"DLFERRY_NUM_THREADS=2"}))
    return;
  CHECK(run_and_compare(transpose()) == "");
  const std::vector<uint64_t> workers = other_threads();
  CHECK(workers.size() <= 1);
  if (workers.empty() || workers[0] == 0)
    SKIP("needs two processors, and a kernel that shows signal masks");
  for (const int signal : {SIGINT, SIGTERM, SIGUSR1, SIGCHLD})
    CHECK((workers[0] >> (signal - 1) & 1) == 1);
  for (const int signal : {SIGSEGV, SIGBUS, SIGFPE, SIGILL})
    CHECK((workers[0] >> (signal - 1) & 1) == 0);
}
#endif

TEST_CASE("DLFERRY_NUM_THREADS=1 starts no worker", "[api]") {
  if (!in_fresh_process({"DLFERRY_NUM_THREADS=1"}))
    return;
  CHECK(run_and_compare(transpose()) == "");
  CHECK(other_threads().empty());
}

TEST_CASE("DLF_ONE_THREAD starts no worker, and holds only for its own call", "[api]") {
  if (!in_fresh_process({"DLFERRY_NUM_THREADS=2"}))
    return;
  Transfer transfer = transpose();
  for (const uint32_t flags : {DLF_ONE_THREAD, DLF_ONE_THREAD | DLF_NON_TEMPORAL}) {
    transfer.flags = flags;
    CHECK(run_and_compare(transfer) == "");
  }
  CHECK(other_threads().empty());
  const Context cpu = open_context("cpu");
  dlf_context_info info{.struct_size = sizeof info};
  must(dlf_context_get_info(cpu.get(), &info));
  CHECK(run_and_compare(transpose()) == "");
  CHECK(other_threads().empty() == std::string_view(info.description).ends_with("1 thread"));
}

TEST_CASE("a forked child may use the host, and the GPU unless its parent did", "[api]") {
  if (!in_fresh_process())
    return;
  const Transfer on_host = transpose();
  CHECK(run_and_compare(on_host) == "");
  CHECK(holds_in_child([] { return run_and_compare(transpose(host_and_device().back())).empty(); }));

  if (gpu_count() == 0)
    return;
  const Transfer upload = transpose(Memory::device);
  const Context gpu = open_context("cuda");
  Tensor clone;
  must(dlf_clone(Into(clone), upload.src.get(), gpu.get(), nullptr, nullptr));
  CHECK(holds_in_child([] { return run_and_compare(transpose()).empty(); }));
  CHECK(holds_in_child([&] { return outcome(upload.call()) == unavailable("fork"); }));
  CHECK(holds_in_child([&] {
    Context again;
    Tensor second;
    const bool refused =
        outcome(dlf_context_open("cuda", Into(again))) == unavailable("fork") &&
        outcome(dlf_clone(Into(second), upload.src.get(), gpu.get(), nullptr, nullptr)) == unavailable();
    clone.reset();
    return refused;
  }));
  CHECK(run_and_compare(upload) == "");
}

TEST_CASE("without a GPU, cuda says what is missing and the host works", "[api]") {
  if (!in_fresh_process({"CUDA_VISIBLE_DEVICES=", "STANDIN_INIT_RESULT=100"}))
    return;
  Context context;
  for (const char *name : {"cuda", "cuda_host", "cuda_managed"})
    CHECK(outcome(dlf_context_open(name, Into(context))) == unavailable("CUDA"));
  CHECK(outcome(dlf_cuda_context_create(0, 0, Into(context))) == unavailable("CUDA"));
  const uint32_t sms = 8;
  CHECK(outcome(dlf_cuda_partition(0, DLF_CUDA_PARTITION_GREEN, 1, &sms, Into(context))) == unavailable("CUDA"));

  const Transfer transfer = transpose();
  CHECK(run_and_compare(transfer) == "");
  transfer.src->device = label_of(Memory::device);
  CHECK(refusal_of(transfer) == unavailable("CUDA"));
}

TEST_CASE("the caller's floating-point mode changes nothing, and stays as it was", "[api]") {
  // Workers inherit the mode of the thread that starts them.
  if (!in_fresh_process())
    return;
  Generator random(Catch::getSeed());
  for (int round = 0; round < rounds(400); round++) {
    const Shape shape = round < 4 ? random.large_shape(400'000) : random.shape(2000);
    const Memory from = random.pick(host_and_device());
    Transfer transfer = random.transfer(Memory::pageable, from, shape, true);
    if (random.one_in(2))
      random.add_factors(transfer, shape, {Memory::pageable});
    const Expected expected(transfer);
    {
      const UnusualArithmetic unusual(random.pick({FE_UPWARD, FE_DOWNWARD, FE_TOWARDZERO}));
      const auto mode = UnusualArithmetic::mode();
      must(transfer.call());
      REQUIRE((UnusualArithmetic::mode() == mode));
    }
    REQUIRE(expected.mismatch() == "");
  }
}

TEST_CASE("many threads may transfer at once", "[api]") {
  const auto work = [](uint64_t seed) {
    Generator random(seed);
    std::string report;
    for (int round = 0; round < rounds(60) && report.empty(); round++) {
      const Memory to = random.pick(memories()), from = random.pick(memories());
      const Transfer transfer =
          random.transfer(to, from, round % 30 ? random.shape(3000) : random.large_shape(300'000));
      Tensor clone;
      must(dlf_clone(Into(clone), transfer.src.get(), context_of(to).get(), nullptr, nullptr));
      report = run_and_compare(transfer);
    }
    return report;
  };
  std::vector<std::future<std::string>> threads(4);
  for (size_t i = 0; i < threads.size(); i++)
    threads[i] = std::async(std::launch::async, work, Catch::getSeed() + i);
  for (auto &thread : threads)
    CHECK(thread.get() == "");
}
