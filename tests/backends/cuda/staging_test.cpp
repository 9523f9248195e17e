// How staged transfers share threads and slots, and what a small one costs.
#include "application.hpp"
#include "support/pages.hpp"

#include <catch2/generators/catch_generators.hpp>
#include <sched.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <future>

using namespace suite;

namespace {

constexpr int64_t mib = 1 << 20, slot = 4 * mib;

// Pageable memory on which a thread stops, in the middle of a transfer, when it first reads each slot's worth.
class Source {
public:
  explicit Source(int64_t slots) : bytes_(slots * slot), pages_(bytes_ / getpagesize()), readers_(slots) {
    for (int64_t i = 0; i < slots; i++)
      pages_.protect(page_of(i), PROT_NONE);
    *std::ranges::find(all, nullptr) = this;
    struct sigaction action{};
    action.sa_flags = SA_SIGINFO;
    action.sa_sigaction = [](int, siginfo_t *fault, void *) {
      if (std::ranges::none_of(all, [&](Source *source) { return source && source->stop_at(fault->si_addr); }))
        std::abort();
    };
    sigaction(SIGSEGV, &action, nullptr);
  }
  ~Source() { *std::ranges::find(all, this) = nullptr; }

  // On a thread of its own. It returns once `threads` have stopped.
  void start_upload(dlf_context *gpu, int threads) {
    upload_ = std::async(std::launch::async, [=, this] {
      caller_ = pthread_self();
      const dlf_tensor tensor{.version = {1, 0}, .dl_tensor = {pages_.at(0), {kDLCPU, 0}, 1, dtype("uint8"), &bytes_}};
      clone(&tensor, gpu, default_options);
    });
    while (stopped_ < threads)
      std::this_thread::yield();
  }
  void finish_upload() {
    open_ = true;
    upload_.get();
  }
  int64_t read_by_workers(int64_t first_slot) const {
    return std::ranges::count_if(readers_.begin() + first_slot, readers_.end(),
                                 [&](pthread_t reader) { return reader != caller_; });
  }

private:
  static inline std::array<Source *, 2> all;
  static size_t page_of(int64_t number) { return number * slot / getpagesize(); }

  bool stop_at(const void *address) {
    const int64_t offset = static_cast<const uint8_t *>(address) - pages_.at(0);
    if (offset < 0 || offset >= bytes_)
      return false;
    readers_[offset / slot] = pthread_self();
    for (stopped_++; !open_;)
      sched_yield();
    pages_.protect(page_of(offset / slot), PROT_READ);
    return true;
  }

  int64_t bytes_;
  Pages pages_;
  std::vector<pthread_t> readers_;
  pthread_t caller_{};
  std::atomic<int> stopped_;
  std::atomic<bool> open_;
  std::future<void> upload_;
};

} // namespace

TEST_CASE_METHOD(Cuda, "a caller never waits for another's threads or slots, and the two then share them") {
  SKIP_ON_REAL_GPU();
  if (!in_fresh_process({"DLFERRY_NUM_THREADS=2"}))
    return;
  if (!std::string_view(info_of(cpu.get()).description).ends_with("2 threads"))
    SKIP("needs two processors");
  Source first(16), second(4);
  first.start_upload(gpu.get(), 2);

  // The only worker is held up, with its slots.
  const Layout layout = dense(dtype("uint8"), {2 * mib});
  const Operand src(Memory::pageable, layout), middle(Memory::device, layout), dst(Memory::pageable, layout);
  const int64_t pinned = census().pinned_bytes;
  must(dlf_copy(middle.get(), src.get(), nullptr, nullptr));
  must(dlf_copy(dst.get(), middle.get(), nullptr, nullptr));
  CHECK(std::memcmp(dst->data, src->data, 2 * mib) == 0);
  CHECK(census().pinned_bytes - pinned <= 2 * slot);

  // Beside a second caller, the first gives up the worker before its end. Each thread holds two slots.
  second.start_upload(gpu.get(), 1);
  first.finish_upload();
  second.finish_upload();
  CHECK(first.read_by_workers(0) > 0);
  CHECK(first.read_by_workers(10) == 0);
  CHECK(census().peak_pinned_bytes <= 3 * 2 * slot);
}

TEST_CASE_METHOD(Cuda, "a GPU with room for only one thread's slots still stages") {
  SKIP_ON_REAL_GPU();
  const Operand src(Memory::pageable, dense(dtype("complex128"), {16, 4096}));
  const Operand dst(Memory::device, strided(dtype("complex128"), {16, 4096}, {4097, 1}));
  must(dlf_context_trim(gpu.get()));
  STANDIN(standin_limit_memory)(2 * slot);
  const Outcome result = outcome(dlf_copy(dst.get(), src.get(), nullptr, nullptr));
  STANDIN(standin_limit_memory)(-1);
  CHECK(result == success);
  const Operand back(Memory::pageable, src.layout());
  must(dlf_copy(back.get(), dst.get(), nullptr, nullptr));
  CHECK(std::memcmp(back->data, src->data, mib) == 0);
}

TEST_CASE_METHOD(Cuda, "a warm small copy takes at most 12 calls to the driver, and one wait") {
  SKIP_ON_REAL_GPU();
  const Memory memory = GENERATE(Memory::pageable, Memory::pinned, Memory::pinned_as_cpu);
  const bool upload = GENERATE(true, false), own_tensor = GENERATE(false, true);
  CAPTURE(memory, upload, own_tensor);
  const Operand host(memory, dense(dtype("uint8"), {4096})), foreign(Memory::device, host.layout());
  const Tensor own = allocate_bytes(gpu.get(), 4096);
  const dlf_tensor *device = own_tensor ? own.get() : foreign.get();
  const auto copy = [&] {
    must(dlf_copy(upload ? device : host.get(), upload ? host.get() : device, nullptr, nullptr));
  };
  copy();
  STANDIN(standin_reset_counts)();
  copy();
  CHECK(calls("cuMemcpyAsync") == 1);
  CHECK(census().waits == 1);
  CHECK(calls(nullptr) <= 12);
}
