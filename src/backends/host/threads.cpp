#include "backends/host/threads.hpp"

#include "backends/host/cpu_quota.hpp"
#include "backends/host/highway.hpp"
#include "backends/host/ranges.hpp"
#include "core/immortal.hpp"

#include <hwy/cache_control.h>
#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <charconv>
#include <chrono>
#include <condition_variable>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <exception>
#include <limits>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>
#include <thread>
#include <utility>

namespace dlf::host {
namespace {

// A new thread inherits its creator's signal mask, so blocking signals around its creation leaves no moment in which it
// could receive one. Synchronous signals stay unblocked: Julia's collector relies on SIGSEGV.
class AsynchronousSignalsBlocked {
public:
  AsynchronousSignalsBlocked() {
    sigset_t blocked;
    sigfillset(&blocked);
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS, SIGABRT})
      sigdelset(&blocked, fault);
    pthread_sigmask(SIG_SETMASK, &blocked, &before_);
  }
  AsynchronousSignalsBlocked(const AsynchronousSignalsBlocked &) = delete;
  AsynchronousSignalsBlocked &operator=(const AsynchronousSignalsBlocked &) = delete;
  ~AsynchronousSignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

private:
  sigset_t before_{};
};

// Waking a sleeping thread can take about this long, so a shorter wait is better spent spinning. Not tuned.
constexpr std::chrono::microseconds spin_time{50};

// Returns false if the time ran out.
bool spin_until(FunctionRef<bool()> ready) {
  if (ready())
    return true;
  for (const auto deadline = std::chrono::steady_clock::now() + spin_time; !ready(); hwy::Pause())
    if (std::chrono::steady_clock::now() >= deadline)
      return false;
  return true;
}

// The pool's mutex is always held for far less time than it takes to sleep on it and wake up.
void lock_spinning(std::unique_lock<std::mutex> &lock) {
  if (!spin_until([&] { return lock.try_lock(); }))
    lock.lock();
}

// One call of `share`. It lives on the caller's stack, and the pool's mutex guards every member that changes, except
// `working`. It is kept within one cache line, since each that a worker fetches from the caller's core costs about 0.1
// us.
struct alignas(64) Request {
  FunctionRef<void()> work;
  int vacancies; // workers that may still join
  const Affinity &affinity;
  int cpu = sched_getcpu();
  std::atomic<int> working = 0; // workers inside `work`
  std::exception_ptr failure;
  Request *next = nullptr;
};

// Hands one part of a request to a worker that is spinning, in one cache line and without the pool's mutex.
struct alignas(64) Mailbox {
  // Its worker opens and closes it, starts what is posted, and then opens it again. A caller reserves it, posts to it,
  // and may take that back. The last three states are added to the address of the caller's `failure`, which tells
  // one caller from the next.
  enum State : uintptr_t { closed, open, reserved, posted, started };
  static constexpr uintptr_t state_bits = 7;

  bool change(uintptr_t from, uintptr_t to) { return state.compare_exchange_strong(from, to); }

  std::atomic<uintptr_t> state = closed;
  std::optional<FunctionRef<void(int)>> work;
  int part = 0;
  const Affinity *affinity = nullptr;
  // These are read before the worker knows that the post still stands.
  std::atomic<const std::byte *> input = nullptr;
  std::atomic<size_t> input_bytes = 0;
};

class Pool {
public:
  bool share_with_spinning(int parts, FunctionRef<void(int)> work, const Affinity &affinity,
                           std::span<const std::byte> input) {
    std::array<Mailbox *, max_threads> boxes; // by part
    int found = 1;
    for (Mailbox &box : mailboxes_)
      if (found < parts && box.state == Mailbox::open)
        boxes[found++] = &box;
    if (found < parts)
      return false;

    alignas(Mailbox::state_bits + 1) std::exception_ptr failure;
    const auto ours = reinterpret_cast<uintptr_t>(&failure);
    for (int part = 1; part < parts; part++) {
      Mailbox &box = *boxes[part];
      if (!box.change(Mailbox::open, ours + Mailbox::reserved)) {
        boxes[part] = nullptr;
        continue;
      }
      box.work = work;
      box.part = part;
      box.affinity = &affinity;
      box.input.store(input.data(), std::memory_order_relaxed);
      box.input_bytes.store(std::min<size_t>(input.size(), 1024), std::memory_order_relaxed);
      box.state.store(ours + Mailbox::posted, std::memory_order_release);
    }
    boxes[0] = nullptr;
    for (int part = 0; part < parts; part++)
      if (Mailbox *const box = boxes[part];
          !box || (box->state == ours + Mailbox::posted && box->change(ours + Mailbox::posted, Mailbox::open)))
        run_work([&] { work(part); }, failure);

    const auto have_finished = [&] {
      return std::none_of(&boxes[1], &boxes[1] + parts - 1,
                          [&](const Mailbox *box) { return box && box->state == ours + Mailbox::started; });
    };
    if (!spin_until(have_finished)) {
      std::unique_lock lock(mutex_);
      finished_.wait(lock, have_finished);
    }
    if (failure)
      std::rethrow_exception(failure);
    return true;
  }

  void share(Request &request) {
    std::unique_lock lock(mutex_, std::defer_lock);
    lock_spinning(lock);
    const int wanted = request.vacancies, missing = std::max(wanted - workers_, 0);
    request.next = std::exchange(requests_, &request);
    vacancies_ += wanted;
    workers_ += missing;
    const int sleepers = std::min(vacancies_ - spinning_, wanted);
    lock.unlock();
    for (int i = 0; i < sleepers; i++)
      wake_.notify_one();
    if (missing > 0)
      start(missing);

    run_work(request.work, request.failure);
    lock_spinning(lock);
    // All the work has been taken, so no further worker need join.
    vacancies_ -= std::exchange(request.vacancies, 0);
    Request **link = &requests_;
    while (*link != &request)
      link = &(*link)->next;
    *link = request.next;
    if (request.working > 0) {
      lock.unlock();
      if (spin_until([&] { return request.working == 0; }))
        return;
      lock_spinning(lock);
      finished_.wait(lock, [&] { return request.working == 0; });
    }
  }

private:
  static void run_worker();

  void start(int count) {
    try {
      for (; count > 0; count--)
        start_thread(run_worker);
    } catch (const std::exception &) {
      const std::lock_guard lock(mutex_);
      workers_ -= count;
    }
  }

  void run_work(FunctionRef<void()> work, std::exception_ptr &failure) {
    try {
      work();
    } catch (...) {
      const std::lock_guard lock(mutex_);
      if (!failure)
        failure = std::current_exception();
    }
  }

  // Of the requests with vacancies, the one with the fewest workers, and the oldest of those.
  Request &least_helped() const {
    Request *best = requests_;
    for (Request *request = requests_; request; request = request->next)
      if (request->vacancies > 0 && (best->vacancies == 0 || request->working <= best->working))
        best = request;
    return *best;
  }

  static void adopt(Affinity &own, const Affinity &callers) {
    if (own != callers) {
      own = callers;
      own.apply();
    }
  }

  // Runs what is posted to a worker's mailbox, until a request has a vacancy or nothing has come for a while.
  void spin_for_work(Mailbox &box, Affinity &affinity) {
    box.state = Mailbox::open;
    for (;;) {
      uintptr_t state = Mailbox::open;
      const auto is_posted = [&] { return ((state = box.state) & Mailbox::state_bits) == Mailbox::posted; };
      // A caller that has reserved it for so long has been preempted, perhaps by this thread.
      if (!spin_until([&] { return is_posted() || (state == Mailbox::open && vacancies_ > 0); }) &&
          state != Mailbox::open)
        std::this_thread::sleep_for(spin_time);
      if (state == Mailbox::open && box.change(state, Mailbox::closed))
        return;
      if (!is_posted())
        continue;
      const auto input = reinterpret_cast<uintptr_t>(box.input.load());
      for (size_t at = 0; at < box.input_bytes; at += 64)
        __builtin_prefetch(reinterpret_cast<const void *>(input + at));
      const uintptr_t caller = state - Mailbox::posted;
      if (!box.change(state, caller + Mailbox::started))
        continue;
      adopt(affinity, *box.affinity);
      run_work([&] { (*box.work)(box.part); }, *reinterpret_cast<std::exception_ptr *>(caller));
      box.state = Mailbox::open;
      const std::lock_guard lock(mutex_);
      finished_.notify_all();
    }
  }

  [[noreturn]] void serve() {
    Affinity affinity = Affinity::of_this_thread();
    std::unique_lock lock(mutex_);
    Mailbox unlisted;
    Mailbox &box = used_mailboxes_ < mailboxes_.size() ? mailboxes_[used_mailboxes_++] : unlisted;
    for (;;) {
      if (vacancies_ == 0) {
        spinning_++;
        lock.unlock();
        spin_for_work(box, affinity);
        lock_spinning(lock);
        spinning_--;
        wake_.wait(lock, [&] { return vacancies_ > 0; });
      }
      // Linux often wakes a worker on the caller's CPU, where the two would only slow each other down. The worker then
      // moves to another CPU. It does so before it joins the request, so that the caller does not wait for the move.
      if (const int cpu = least_helped().cpu; cpu == sched_getcpu()) {
        lock.unlock();
        affinity.leave(cpu);
        lock_spinning(lock);
        if (vacancies_ == 0)
          continue;
      }
      Request &request = least_helped();
      request.vacancies--;
      vacancies_--;
      request.working++;
      lock.unlock();
      adopt(affinity, request.affinity);
      run_work(request.work, request.failure);
      const bool last = --request.working == 0; // the request may be gone at once
      lock_spinning(lock);
      if (last)
        finished_.notify_all();
    }
  }

  alignas(64) std::mutex mutex_;
  Request *requests_ = nullptr;    // the newest first
  std::atomic<int> vacancies_ = 0; // of all requests
  int workers_ = 0, spinning_ = 0;
  alignas(64) std::condition_variable wake_, finished_;
  size_t used_mailboxes_ = 0;
  std::array<Mailbox, max_threads - 1> mailboxes_;
};

// Never destroyed, since workers and other callers may outlive `main`.
Immortal<Pool> pool;

void Pool::run_worker() { pool.value.serve(); }

// What the environment and the cgroups allow; 0 until it has been read. Threads that race store the same number.
// A function-local static would deadlock a child that was forked during its initialisation.
std::atomic<int> configured_limit = 0;

// A child has none of its parent's threads, and perhaps a mutex that one of them held.
[[gnu::constructor]] void start_afresh_after_fork() {
  pthread_atfork(nullptr, nullptr, [] {
    std::construct_at(&pool.value);
    configured_limit = 0;
  });
}

int read_limit() {
  const int quota = cpu_quota("/proc/self").value_or(std::numeric_limits<int>::max());
  const char *variable = std::getenv("DLFERRY_NUM_THREADS"); // NOLINT(concurrency-mt-unsafe): we never set one
  const std::string_view text = variable ? variable : "";
  int asked = 0;
  const bool whole = std::from_chars(text.begin(), text.end(), asked).ptr == text.end();
  return whole && asked > 0 ? std::min(asked, quota) : quota;
}

} // namespace

const Affinity &recent_affinity() {
  using Clock = std::chrono::steady_clock;
  static thread_local struct {
    Clock::time_point expiry;
    Affinity affinity;
  } recent{};
  if (const Clock::time_point now = Clock::now(); now >= recent.expiry)
    recent = {now + std::chrono::microseconds(100), Affinity::of_this_thread()};
  return recent.affinity;
}

int thread_count(const Affinity &affinity) {
  if (configured_limit == 0)
    configured_limit = read_limit();
  return this_threads_hints.one_thread ? 1 : std::clamp(affinity.count(), 1, configured_limit.load());
}

void share(int threads, FunctionRef<void()> work, const Affinity &affinity) {
  if (threads <= 1)
    return work();
  Request request{work, threads - 1, affinity};
  pool.value.share(request);
  if (request.failure)
    std::rethrow_exception(request.failure);
}

bool share_with_spinning(int parts, FunctionRef<void(int part)> work, const Affinity &affinity,
                         std::span<const std::byte> input) {
  return pool.value.share_with_spinning(parts, work, affinity, input);
}

void start_thread(void (*body)()) {
  const AsynchronousSignalsBlocked blocked;
  std::thread([body] {
    pthread_setname_np(pthread_self(), "dlferry");
    body();
  }).detach();
}

} // namespace dlf::host
