#include "backends/host/ranges.hpp"
#include "backends/host/threads.hpp"

#include "backends/host/cpu_quota.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <latch>
#include <stdexcept>
#include <thread>

namespace dlf::host {
namespace {

// Returns only if `threads` are inside the work at once. Calls `each` on the workers.
void meet(int threads, FunctionRef<void()> each = [] {}) {
  std::latch everyone(threads);
  const auto caller = std::this_thread::get_id();
  share(threads, [&] {
    everyone.arrive_and_wait();
    if (std::this_thread::get_id() != caller)
      each();
  });
}

// The exit status of a forked child, which has no workers yet and reads its environment anew; -1 if it dies or hangs.
int in_child(FunctionRef<int()> body) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    _exit(body());
  }
  int status = 0;
  return waitpid(child, &status, 0) == child && WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

void pin_to_one_cpu() {
  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(sched_getcpu(), &one);
  sched_setaffinity(0, sizeof one, &one);
}

int allowed_cpus() {
  cpu_set_t allowed;
  sched_getaffinity(0, sizeof allowed, &allowed);
  return CPU_COUNT(&allowed);
}

TEST_CASE("work runs on as many threads as were asked for, and has ended on return") {
  for (const int threads : {1, 4, 2, 3}) {
    std::atomic<int> workers = 0;
    meet(threads, [&] {
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
      workers++;
    });
    CHECK(workers == threads - 1);
  }
}

TEST_CASE("a worker's exception reaches the caller, and the worker lives on") {
  CHECK_THROWS_AS(meet(3, [] { throw std::range_error("on a worker"); }), std::range_error);
  meet(3);
}

TEST_CASE("spinning workers run each part once, for several callers, and pass on exceptions") {
  if (allowed_cpus() < 2)
    SKIP("it takes two CPUs for a worker to spin while its caller runs");
  std::atomic<int> on_workers = 0, faults = 0;
  const auto call = [&] {
    const Affinity affinity = Affinity::of_this_thread();
    const auto caller = std::this_thread::get_id();
    for (int round = 0; round < 3000 || (on_workers < 20 && round < 300'000); round++) {
      std::array<int, 2> runs{};
      const auto work = [&](int part) {
        runs.at(part)++;
        on_workers += std::this_thread::get_id() != caller;
        // Now and then, one side outlasts the other's spinning.
        if (round % 50 == part)
          std::this_thread::sleep_for(std::chrono::microseconds(200));
        if (round % 7 == 0 && part == 1)
          throw std::range_error("in a part");
      };
      try {
        if (!share_with_spinning(2, work, affinity, {})) {
          faults += runs != std::array{0, 0};
          meet(2);
          continue;
        }
        faults += round % 7 == 0;
      } catch (const std::range_error &) {
        faults += round % 7 != 0;
      }
      faults += runs != std::array{1, 1};
    }
  };
  call();
  CHECK(on_workers.exchange(0) > 0);
  {
    const std::array callers{std::jthread(call), std::jthread(call), std::jthread(call)};
  }
  CHECK(on_workers > 0);
  CHECK(faults == 0);
}

TEST_CASE("a recent affinity follows a change") {
  int count = 0;
  std::jthread([&] {
    recent_affinity();
    pin_to_one_cpu();
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    count = recent_affinity().count();
  }).join();
  CHECK(count == 1);
}

TEST_CASE("work may share work of its own") {
  std::atomic<int> done = 0;
  meet(4, [&] {
    std::atomic<int> next = 0;
    share(4, [&] {
      while (next++ < 100)
        done++;
    });
  });
  CHECK(done == 300);
}

TEST_CASE("a caller whose work blocks every worker does not block another") {
  std::latch blocked(8), gate(1);
  const std::jthread first([&] {
    share(8, [&] {
      blocked.count_down();
      gate.wait();
    });
  });
  blocked.wait();
  std::atomic<int> calls = 0;
  share(8, [&] { calls++; });
  gate.count_down();
  CHECK(calls == 1);
}

TEST_CASE("workers block asynchronous signals only, and the caller's mask stays") {
  sigset_t workers, callers;
  meet(2, [&] { pthread_sigmask(SIG_BLOCK, nullptr, &workers); });
  pthread_sigmask(SIG_BLOCK, nullptr, &callers);
  for (const int signal : {SIGINT, SIGTERM, SIGCHLD, SIGALRM, SIGUSR1, SIGPROF}) {
    CHECK(sigismember(&workers, signal));
    CHECK(!sigismember(&callers, signal));
  }
  for (const int signal : {SIGSEGV, SIGBUS, SIGFPE, SIGILL})
    CHECK(!sigismember(&workers, signal));
}

TEST_CASE("idle workers go to sleep") {
  pid_t worker = 0;
  meet(2, [&] { worker = static_cast<pid_t>(syscall(SYS_gettid)); });
  // A thread that spins never shows as sleeping, and one that polls keeps counting its switches.
  const auto status = [&] {
    std::ifstream file("/proc/self/task/" + std::to_string(worker) + "/status");
    std::string result;
    for (std::string line; std::getline(file, line);)
      if (line.starts_with("State:") || line.starts_with("voluntary_ctxt_switches:"))
        result += line;
    return result;
  };
  bool asleep = false;
  for (int tries = 0; tries < 100 && !asleep; tries++) {
    const std::string before = status();
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    asleep = before.find("sleeping") != std::string::npos && status() == before;
  }
  CHECK(asleep);
}

TEST_CASE("the caller's affinity limits the count, and where workers run") {
  meet(2);
  int count = 0, workers_cpus = 0;
  std::jthread([&] {
    pin_to_one_cpu();
    count = thread_count();
    meet(2, [&] { workers_cpus = allowed_cpus(); });
  }).join();
  CHECK(count == 1);
  CHECK(workers_cpus == 1);
  meet(2, [&] { workers_cpus = allowed_cpus(); });
  CHECK(workers_cpus == allowed_cpus());
}

TEST_CASE("a thread that leaves a CPU may still run on all that it had") {
  const auto keeps_its_cpus = [] {
    const Affinity before = Affinity::of_this_thread();
    before.leave(sched_getcpu());
    return Affinity::of_this_thread() == before;
  };
  CHECK(keeps_its_cpus());
  bool with_one = false;
  std::jthread([&] {
    pin_to_one_cpu();
    with_one = keeps_its_cpus();
  }).join();
  CHECK(with_one);
}

TEST_CASE("the fixed parts of a brief job cover it once, in whole grains") {
  const int64_t count = GENERATE(1, 63, 16'384, 150'001), grain = GENERATE(1, 64),
                effort = GENERATE(384 << 10, 4 << 20);
  for (const int threads : {2, 3, 7, max_threads}) {
    int64_t done = 0;
    for (int part = 0; part < threads; part++)
      Ranges::one_part(count, grain, threads, effort, part).take_each([&](int64_t first, int64_t last) {
        CHECK((first == done && first % grain == 0));
        done = last;
      });
    CHECK(done == count);
  }
}

TEST_CASE("DLFERRY_NUM_THREADS lowers the count, and a bad value is ignored") {
  const auto count_with = [](const char *value) {
    return in_child([&] {
      setenv("DLFERRY_NUM_THREADS", value, 1);
      return std::min(thread_count(), 255);
    });
  };
  const int all = std::min({allowed_cpus(), cpu_quota("/proc/self").value_or(255), 255});
  CHECK(count_with("1") == 1);
  CHECK(count_with("2") == std::min(all, 2));
  for (const char *value : {"100000", "", "0", "-1", "1x", "1.5", "many", "99999999999999999999"}) {
    CAPTURE(value);
    CHECK(count_with(value) == all);
  }
}

TEST_CASE("a thread that cannot start only means fewer threads") {
  const int calls_in_child = in_child([] {
    pthread_attr_t impossible;
    pthread_attr_init(&impossible);
    pthread_attr_setstacksize(&impossible, size_t{1} << 60);
    pthread_setattr_default_np(&impossible);
    std::atomic<int> calls = 0;
    share(4, [&] { calls++; });
    return calls.load();
  });
  CHECK(calls_in_child == 1);
}

// ThreadSanitizer cannot follow threads that start after such a fork, and AddressSanitizer's allocator may stay locked.
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
TEST_CASE("a child forked while other threads share work has workers of its own", "[threads-after-fork]") {
  const std::jthread busy([](const std::stop_token &stop) {
    while (!stop.stop_requested())
      share(3, [] {});
  });
  for (int i = 0; i < 20; i++)
    REQUIRE(in_child([] {
              meet(3);
              return 0;
            }) == 0);
}

TEST_CASE("the process can exit while workers are busy", "[threads-after-fork]") {
  static_cast<void>(std::fflush(nullptr));
  CHECK(in_child([]() -> int {
          static std::latch inside(3);
          std::thread([] {
            share(3, [] {
              inside.count_down();
              pause();
            });
          }).detach();
          inside.wait();
          std::exit(7);
        }) == 7);
}
#endif

// A made-up /proc/self and cgroup tree.
class FakeProcess {
public:
  FakeProcess(const std::string &groups, const std::string &root, const std::string &type_and_options) {
    write("cgroup", groups);
    write("mountinfo", "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n30 22 0:26 " + root + " " + (folder_ / "tree").string() +
                           " rw,nosuid shared:4 - " + type_and_options + "\n");
  }
  FakeProcess(const FakeProcess &) = delete;
  FakeProcess &operator=(const FakeProcess &) = delete;
  ~FakeProcess() { std::filesystem::remove_all(folder_); }

  void write(const std::string &path, const std::string &content) const {
    std::filesystem::create_directories((folder_ / path).parent_path());
    std::ofstream(folder_ / path) << content;
  }
  int quota() const { return cpu_quota(folder_).value_or(-1); }

private:
  std::filesystem::path folder_ =
      std::filesystem::temp_directory_path() / ("dlferry-cgroup-" + std::to_string(getpid()));
};

TEST_CASE("a version 2 quota is the least of the group's and its ancestors', rounded up") {
  const FakeProcess process("0::/pod/box\n", "/", "cgroup2 cgroup2 rw");
  CHECK(process.quota() == -1);
  process.write("tree/pod/box/cpu.max", "max 100000\n");
  CHECK(process.quota() == -1);
  process.write("tree/pod/box/cpu.max", "800000 100000\n");
  CHECK(process.quota() == 8);
  process.write("tree/pod/cpu.max", "250000 100000\n");
  CHECK(process.quota() == 3);
  process.write("tree/cpu.max", "1000 100000\n");
  CHECK(process.quota() == 1);
}

TEST_CASE("a version 1 quota is found below the root that a container sees") {
  const FakeProcess process("5:cpuset:/other\n4:cpu,cpuacct:/docker/abc/job\n0::/\n", "/docker/abc",
                            "cgroup cgroup rw,cpu,cpuacct");
  process.write("tree/job/cpu.cfs_period_us", "50000\n");
  process.write("tree/job/cpu.cfs_quota_us", "-1\n");
  CHECK(process.quota() == -1);
  process.write("tree/job/cpu.cfs_quota_us", "200000\n");
  CHECK(process.quota() == 4);
}

} // namespace
} // namespace dlf::host
