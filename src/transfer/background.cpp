// A transfer takes a thread only once its streams have passed their fences, so any number of blocked ones hold up no
// other. No driver can wait for one of several fences, or call back safely, so one idle thread polls them.
#include "transfer/background.hpp"

#include "core/cleanup.hpp"
#include "core/immortal.hpp"
#include "core/owned_error.hpp"
#include "transfer/execute.hpp"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <list>
#include <mutex>
#include <set>

namespace dlf {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// As dlferry.h promises.
constexpr int most_unfinished = 1024;
// A transfer may block inside a driver, so there are more of these than processors need. Each starts on demand.
constexpr int most_threads = 32;
// The process may be exiting while a transfer is stuck for good.
constexpr auto longest_wait_at_exit = 10s;

// It goes up in a forked child, which has none of its parent's threads.
std::atomic<int> generation;

// Visits the device of each tensor, perhaps more than once.
void for_each_owner(const Plan &plan, FunctionRef<void(const Device &)> visit) {
  for (size_t layout = 0; layout < plan.jobs.layout_count(); layout++)
    for (const Side side : {&Axis::dst, &Axis::src})
      visit(*place_of(plan.jobs.layout(layout), side).owner);
  for (const Transform &transform : plan.transforms)
    for (const Operand &operand : transform.operands)
      if (operand.present())
        visit(*operand.place.owner);
}

void refuse_if_needs_calling_thread(const Device &device) {
  if (device.needs_calling_thread())
    fail(Code::unsupported, "{} works only on the calling thread, so this transfer cannot run in the background",
         device.info().name);
}

// What an event knows of its transfer.
struct Outcome {
  std::unique_ptr<dlf_error, decltype(&dlf_error_release)> error{nullptr, dlf_error_release};
  std::atomic<bool> finished;
  int started_in = generation;
};

struct Task {
  // Whether its fences have passed, or one has failed, which is then the transfer's failure.
  bool is_ready() const noexcept {
    try {
      return std::ranges::all_of(fences, [](const auto &fence) { return fence->wait(0); });
    } catch (...) {
      outcome->error.reset(current_error());
      return true;
    }
  }

  void run() const noexcept {
    if (outcome->error)
      return;
    try {
      take_callers_affinity();
      execute(*plan, without_fences, false);
    } catch (...) {
      outcome->error.reset(current_error());
    }
  }

  std::shared_ptr<const Plan> plan;
  std::vector<std::shared_ptr<Device>> stream_contexts;
  std::vector<std::unique_ptr<Fence>> fences;
  Ordering without_fences; // the streams of devices that have no events, which the thread waits for
  std::function<void()> take_callers_affinity = host_device().this_affinity();
  std::shared_ptr<Outcome> outcome = std::make_shared<Outcome>();
};
// A list, so that moving a task is a splice, which cannot fail.
using Tasks = std::list<Task>;

class Background {
public:
  void submit(Tasks &task);
  bool wait(const Outcome &outcome, int64_t timeout_ns);
  [[noreturn]] void serve();
  void stop();

private:
  using Lock = std::unique_lock<std::mutex>;

  void stop_before_drivers_of(const Plan &plan);
  void start_thread();
  void summon_thread();
  void finish(Tasks &task, Lock &lock);
  void poll(Lock &lock);

  std::mutex mutex_;
  std::condition_variable has_work_, has_finished_;
  Tasks blocked_, ready_;
  std::set<std::string> devices_; // by name
  int unfinished_ = 0, threads_ = 0, idle_threads_ = 0;
  bool polling_ = false, exiting_ = false;
  Clock::time_point last_change_; // of the blocked tasks
};

// Never destroyed, since its threads outlive `main`.
Immortal<Background> background;

[[gnu::constructor]] void start_afresh_after_fork() {
  pthread_atfork(nullptr, nullptr, [] {
    std::construct_at(&background.value);
    generation++;
  });
}

void Background::submit(Tasks &task) {
  Lock lock(mutex_);
  has_finished_.wait(lock, [&] { return unfinished_ < most_unfinished || exiting_; });
  if (exiting_)
    fail(Code::unavailable, "the process is exiting, so nothing can start in the background");
  stop_before_drivers_of(*task.front().plan);
  if (threads_ == 0)
    start_thread();
  Tasks &list = task.front().fences.empty() ? ready_ : blocked_;
  list.splice(list.end(), task);
  unfinished_++;
  last_change_ = Clock::now();
  summon_thread();
}

// Exit handlers run in reverse, so `stop` is registered again for each device, whose driver may have started since.
void Background::stop_before_drivers_of(const Plan &plan) {
  for_each_owner(plan, [&](const Device &owner) {
    const std::string &name = owner.info().name;
    if (!devices_.contains(name) && std::atexit([] { background.value.stop(); }) != 0)
      throw std::bad_alloc();
    devices_.insert(name);
  });
}

void Background::start_thread() {
  try {
    host_device().start_thread([] { background.value.serve(); });
  } catch (const std::system_error &error) {
    fail(Code::out_of_memory, "cannot start a thread for transfers in the background: {}", error.what());
  }
  threads_++;
  idle_threads_++;
}

// Each thread that takes work calls this again, so one is enough.
void Background::summon_thread() {
  if (ready_.empty() && blocked_.empty())
    return;
  if (idle_threads_ > 0)
    has_work_.notify_one();
  else if (threads_ < most_threads && (!ready_.empty() || !polling_))
    ignoring_errors([&] { start_thread(); }); // the threads that there are will get to it
}

void Background::serve() {
  Lock lock(mutex_);
  idle_threads_--;
  for (;;) {
    if (!ready_.empty() || (exiting_ && !blocked_.empty())) {
      Tasks task, &list = ready_.empty() ? blocked_ : ready_;
      task.splice(task.end(), list, list.begin());
      summon_thread();
      finish(task, lock);
    } else if (!blocked_.empty() && !polling_) {
      poll(lock);
    } else {
      idle_threads_++;
      has_work_.wait(lock);
      idle_threads_--;
    }
  }
}

void Background::finish(Tasks &task, Lock &lock) {
  const bool cancelled = exiting_;
  lock.unlock();
  const std::shared_ptr<Outcome> outcome = task.front().outcome;
  if (cancelled)
    outcome->error.reset(make_error(Code::unavailable, 0, "the process began to exit before the transfer started"));
  else
    task.front().run();
  task.clear(); // so that whoever sees the event finish finds nothing held
  lock.lock();
  outcome->finished = true;
  unfinished_--;
  has_finished_.notify_all();
}

void Background::poll(Lock &lock) {
  polling_ = true;
  Tasks polled = std::exchange(blocked_, {}), passed;
  lock.unlock();
  const Clock::time_point start = Clock::now();
  for (auto next = polled.begin(); next != polled.end();)
    if (const auto task = next++; task->is_ready())
      passed.splice(passed.end(), polled, task);
  const Clock::time_point end = Clock::now();
  lock.lock();

  const bool has_more = !blocked_.empty();
  blocked_.splice(blocked_.begin(), polled);
  ready_.splice(ready_.end(), passed);
  if (ready_.empty() && !has_more && !exiting_) {
    // An eighth of the time spent waiting makes a transfer late by no more than that.
    const Clock::duration pause = std::clamp<Clock::duration>((end - last_change_) / 8, 10us, 1ms);
    idle_threads_++;
    has_work_.wait_for(lock, std::max(pause, 4 * (end - start)));
    idle_threads_--;
  }
  polling_ = false;
}

bool Background::wait(const Outcome &outcome, int64_t timeout_ns) {
  const auto finished = [&] { return outcome.finished.load(); };
  Lock lock(mutex_);
  // A longer timeout could overflow the clock.
  if (timeout_ns >= 0 && timeout_ns < INT64_MAX / 2)
    return has_finished_.wait_for(lock, std::chrono::nanoseconds(timeout_ns), finished);
  has_finished_.wait(lock, finished);
  return true;
}

// Transfers that are running end before their drivers are torn down, and the others never start.
void Background::stop() {
  Lock lock(mutex_);
  if (std::exchange(exiting_, true))
    return;
  has_work_.notify_all();
  has_finished_.wait_for(lock, longest_wait_at_exit, [&] { return unfinished_ == 0; });
}

class BackgroundFence final : public Fence {
public:
  explicit BackgroundFence(std::shared_ptr<const Outcome> outcome) : outcome_(std::move(outcome)) {}

  bool wait(int64_t timeout_ns) override {
    if (!outcome_->finished && outcome_->started_in != generation)
      fail(Code::unavailable, "the transfer runs in the process that this one was forked from; make it again here");
    if (!outcome_->finished && (timeout_ns == 0 || !background.value.wait(*outcome_, timeout_ns)))
      return false;
    if (const dlf_error *error = outcome_->error.get())
      throw Error(static_cast<Code>(dlf_error_code(error)), dlf_error_message(error), dlf_error_native_code(error));
    return true;
  }

  // A stream that waited for this thread's work could be holding that work up.
  void order(const Stream & /*stream*/) override { wait(-1); }

private:
  std::shared_ptr<const Outcome> outcome_;
};

} // namespace

Completion execute_in_background(std::shared_ptr<const Plan> plan, const Ordering &ordering) {
  plan->check_indexes();
  if ((plan->stages.empty() && plan->transforms.empty()) || can_queue(*plan, ordering))
    return execute(*plan, ordering, true);
  ordering.refuse_capture("a staged transfer");
  for_each_owner(*plan, [](const Device &owner) { refuse_if_needs_calling_thread(owner); });
  for (const Stream &stream : ordering.streams())
    refuse_if_needs_calling_thread(*stream.device);

  Tasks tasks(1);
  Task &task = tasks.front();
  task.plan = std::move(plan);
  task.without_fences.named_context = ordering.named_context;
  for (const Stream &stream : ordering.streams()) {
    task.stream_contexts.push_back(stream.device->shared());
    if (std::unique_ptr<Fence> fence = stream.device->fence(stream.handle))
      task.fences.push_back(std::move(fence));
    else
      task.without_fences.add(stream);
  }
  auto fence = std::make_unique<BackgroundFence>(task.outcome);
  background.value.submit(tasks);
  return {std::move(fence)};
}

} // namespace dlf
