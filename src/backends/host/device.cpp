// The host as a Device.
#include "backends/device.hpp"

#include "backends/host/allocation.hpp"
#include "backends/host/run.hpp"
#include "backends/host/threads.hpp"
#include "backends/host/transform_tiles.hpp"
#include "core/cleanup.hpp"
#include "core/immortal.hpp"
#include "core/spares.hpp"

#include <cstring>

namespace dlf::host {
namespace {

// Slots are kept from one transfer to the next, since touching new pages takes as long as filling them.
constinit Spares<Block, 8> spare_slots;

class Slot final : public Block {
public:
  Slot() : memory_(spare_slots.take()) {
    if (!memory_)
      memory_ = allocate(slot_bytes * 8);
    place = memory_->place;
  }
  ~Slot() override {
    if (spare_slots.keep(memory_.get()))
      std::ignore = memory_.release();
  }

private:
  std::unique_ptr<Block> memory_;
};

class HostQueue final : public Queue {
public:
  void run(std::span<const Job> jobs) override {
    if (jobs.front().in_place == InPlace::no)
      return host::run(jobs);
    // Jobs that are in place have a stage of their own.
    for (const Job &job : jobs)
      std::memmove(job.dst.pointer(), job.src.pointer(), job.flat_bytes());
  }

  void run_chunk(std::span<const Job> jobs, bool bypass_cache) override {
    if (jobs.front().in_place != InPlace::no)
      return run(jobs);
    for (const Job &job : jobs)
      run_here(job, bypass_cache && jobs.size() == 1);
  }

  void transform(std::span<const Transform> transforms) override {
    for (const Transform &each : transforms)
      run_on_threads(each, thread_count());
  }
  void transform_chunk(const Transform &chunk) override { run_on_threads(chunk, 1); }

private:
  static void run_on_threads(const Transform &transform, int threads) {
    std::visit([&](const auto &rule) { run_rule(rule, transform, threads); }, transform.rule);
  }
};

class HostDevice final : public Host {
public:
  HostDevice() { info_.name = "the host"; }

  std::shared_ptr<Device> shared() override { return {std::shared_ptr<Device>(), this}; }

  Acceptance accepts(const Job &job) const override {
    const bool reaches = on_host(job.dst.memory) && on_host(job.src.memory);
    return reaches && (job.in_place == InPlace::no || job.flat_bytes()) ? Acceptance::runs : Acceptance::declines;
  }
  bool reaches(const Transform & /*transform*/, const Operand &operand) const override {
    return on_host(operand.place.memory);
  }
  std::string describe(const Job &job) const override {
    return job.in_place == InPlace::no ? host::describe(job) : "flat (memmove)";
  }

  std::unique_ptr<Block> allocate(Memory /*memory*/, int64_t bits, std::optional<Stream> /*maker*/) override {
    return host::allocate(bits);
  }
  std::unique_ptr<Block> take_slot(Memory /*memory*/, int64_t bytes) override {
    // malloc keeps small blocks by itself.
    constexpr int64_t least_kept = 64 << 10;
    if (bytes < least_kept || bytes > slot_bytes)
      return host::allocate(bytes * 8);
    return std::make_unique<Slot>();
  }
  void trim() override {
    while (const std::unique_ptr<Block> slot{spare_slots.take()}) {
    }
  }

  void with_queue(void * /*stream*/, FunctionRef<void(Queue &)> use) override {
    HostQueue queue;
    use(queue);
  }

  int threads() const override { return thread_count(); }
  void share(int threads, FunctionRef<void()> work) override { threads > 1 ? host::share(threads, work) : work(); }
  void with_hints(Hints hints, FunctionRef<void()> work) override {
    const Hints outer = std::exchange(this_threads_hints, hints);
    on_failure(work, [&] { this_threads_hints = outer; });
    this_threads_hints = outer;
  }
  void start_thread(void (*body)()) override { host::start_thread(body); }
  std::function<void()> this_affinity() const override {
    return [affinity = Affinity::of_this_thread()] { affinity.apply(); };
  }
};

// It is made when the library is loaded, which allocates nothing. A guarded static could be forked half made.
Immortal<HostDevice> the_host;

} // namespace
} // namespace dlf::host

dlf::Host &dlf::host_device() { return host::the_host.value; }
