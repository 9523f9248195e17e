// Many threads use everything at once, on the stand-in. DLFERRY_TEST_SECONDS makes it run for that long.
#include "standin/control.h"
#include "support/driver.hpp"
#include "support/producer.hpp"
#include "support/random_transfers.hpp"

#include <catch2/catch_test_macros.hpp>
#include <malloc.h>
#include <unistd.h>

#include <deque>
#include <fstream>
#include <future>
#include <iostream>
#include <mutex>

using namespace suite;

namespace {

constexpr int thread_count = 32, phase_count = 6;
// The stand-in's GPU has 15 groups of this many SMs, and one piece that is left over.
constexpr uint32_t group_sms = 8;
constexpr size_t piece_count = 16;

void require_empty(const std::string &mismatch) {
  if (!mismatch.empty())
    throw std::runtime_error(mismatch);
}

// Checks that one thread leaves for another to make, and so tensors and events for it to release.
class Handover {
public:
  void leave(std::function<void()> check) {
    const std::scoped_lock lock(mutex_);
    checks_.push_back(std::move(check));
  }

  void finish_all_but(size_t count) {
    for (std::unique_lock lock(mutex_); checks_.size() > count; lock.lock()) {
      std::function<void()> check = std::move(checks_.front());
      checks_.pop_front();
      lock.unlock();
      std::exchange(check, {})();
    }
  }

private:
  std::mutex mutex_;
  std::deque<std::function<void()>> checks_;
};

class Worker {
public:
  Worker(int number, Handover &handover) : random_(number), handover_(handover) {
    const Current current(primary_context());
    CUstream stream = nullptr;
    must(cu().cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    stream_.reset(stream, cu().cuStreamDestroy);
  }

  void step() {
    (this->*random_.pick(
                {&Worker::copy, &Worker::move, &Worker::batch, &Worker::queue, &Worker::clone, &Worker::background}))();
    handover_.finish_all_but(thread_count);
  }

private:
  // Seldom large enough for the library's own threads, and for several chunks.
  Shape shape() { return random_.one_in(400) ? random_.large_shape(300'000) : random_.shape(600); }
  Ends any_ends() { return {random_.pick(kinds_), random_.pick(kinds_)}; }

  // NULL if this step is to do without, or other threads have all the SMs.
  Context partition() {
    Context context;
    if (!random_.one_in(2))
      return context;
    const Outcome result = outcome(dlf_cuda_partition(0, DLF_CUDA_PARTITION_GREEN, 1, &group_sms, Into(context)));
    require_empty(result == unavailable("SMs") ? "" : result.message);
    return context;
  }

  void copy() {
    require_empty(
        run_and_compare(random_.pick<Make>({plain, scaled, indexed, overlapping})(random_, any_ends(), shape())));
  }

  void batch() {
    std::vector<Transfer> pairs;
    for (int64_t left = random_.between(1, 8); left > 0; left--) {
      const auto [to, from] = any_ends();
      const Shape extents = random_.shape(200);
      Transfer &pair = pairs.emplace_back(random_.transfer(to, from, extents, false, extents.size()));
      pair.axes.clear();
      pair.flags = 0;
    }
    require_empty(run_and_compare(pairs, default_options));
  }

  // A producer's tensor goes through a few contexts, each released at once, and home.
  void move() {
    const Operand source(random_.pick(kinds_), random_.layout(dtype("int16"), shape(), true));
    Producer producer(source);
    dlf_tensor *tensor = producer.get();
    for (int64_t left = random_.between(1, 3); left > 0; left--) {
      const Context green = partition();
      must(dlf_move(&tensor, green ? green.get() : context_of(random_.pick(kinds_)).get(), nullptr));
    }
    must(dlf_move(&tensor, open_context("cpu").get(), nullptr));
    const bool same = tensor == producer.get() || Operand(Memory::pageable, *tensor).codes() == source.codes();
    dlf_tensor_release(tensor);
    require_empty(!same                       ? "a move changed the elements"
                  : producer.deletions() != 1 ? "a deleter did not run once"
                                              : "");
  }

  // A direct transfer outlives its partition, and another thread waits for it.
  void queue() {
    const Ends ends = random_.pick<Ends>(
        {{Memory::device, Memory::device}, {Memory::device, Memory::pinned}, {Memory::pinned, Memory::device}});
    const Transfer transfer = plain(random_, ends, shape());
    const Expected expected(transfer);
    const Context green = partition();
    dlf_options options = transfer.options();
    options.run_on = green.get();
    options.stream = random_.pick<void *>({stream_.get(), nullptr, DLF_STREAM_NONE});
    Event done;
    must(transfer.call(options, Into(done)));
    handover_.leave([expected, event = std::shared_ptr(std::move(done)), timeout = random_.pick({-1, 0, 1000})] {
      for (int32_t finished = 0; !finished;)
        must(dlf_event_wait(event.get(), timeout, &finished));
      require_empty(expected.mismatch());
    });
  }

  // A plan is released while its run is in the background, and another thread waits for that.
  void background() {
    const Transfer transfer = random_.pick<Make>({plain, scaled, indexed, overlapping})(random_, any_ends(), shape());
    const Expected expected(transfer);
    Plan plan;
    must(transfer.prepare(Into(plan)));
    dlf_options options = default_options;
    options.flags = DLF_BACKGROUND;
    Event done;
    must(dlf_plan_run(plan.get(), &options, Into(done)));
    handover_.leave([expected, event = std::shared_ptr(std::move(done))] {
      require_empty(expected.mismatch(outcome(dlf_event_wait(event.get(), -1, nullptr))));
    });
  }

  // A clone is read on another stream, and released while that is still queued.
  void clone() {
    const Layout layout = dense(dtype("int16"), {random_.between(1, 5000)});
    const Transfer whole{{Memory::pinned, layout}, {Memory::device, layout}};
    const Expected expected(whole);
    const Context gpu = open_context("cuda");
    dlf_options options = default_options;
    options.stream = info_of(gpu.get()).stream;
    Tensor between;
    Event made, read;
    must(dlf_clone(Into(between), whole.src.get(), gpu.get(), &options, Into(made)));
    options.stream = stream_.get();
    must(dlf_event_order(made.get(), options.stream));
    must(dlf_tensor_record_stream(between.get(), options.stream));
    must(dlf_copy(whole.dst.get(), between.get(), &options, Into(read)));
    between.reset();
    handover_.leave([expected, event = std::shared_ptr(std::move(read))] {
      must(dlf_event_wait(event.get(), -1, nullptr));
      require_empty(expected.mismatch());
    });
  }

  Generator random_;
  Handover &handover_;
  std::vector<Memory> kinds_ = memories();
  std::shared_ptr<CUstream_st> stream_;
};

standin_census take_census() {
  standin_census census{};
  STANDIN(standin_take_census)(&census);
  return census;
}

// Gives back all that the library caches. That takes every partition, and so shows that no SM is lost.
void trim_everything() {
  std::vector<uint32_t> sm_counts(piece_count, group_sms);
  std::vector<dlf_context *> handles(piece_count);
  must(dlf_cuda_partition(0, DLF_CUDA_PARTITION_GREEN, piece_count, sm_counts.data(), handles.data()));
  std::vector<Context> contexts(handles.begin(), handles.end());
  for (const Memory memory : memories())
    contexts.push_back(context_of(memory));
  for (const Context &context : contexts)
    must(dlf_context_trim(context.get()));
}

int64_t resident_bytes() {
  malloc_trim(0);
  int64_t mapped = 0, resident = 0;
  std::ifstream("/proc/self/statm") >> mapped >> resident;
  return resident * getpagesize();
}

// Returns how many steps the workers made.
int64_t run_phase(std::deque<Worker> &workers) {
  using Clock = std::chrono::steady_clock;
  const char *seconds = std::getenv("DLFERRY_TEST_SECONDS");
  const auto end = Clock::now() + std::chrono::duration<double>(seconds ? std::stod(seconds) / phase_count : 0);
  std::vector<std::future<int64_t>> threads;
  threads.reserve(workers.size());
  for (Worker &worker : workers)
    threads.push_back(std::async(std::launch::async, [&worker, end, least = rounds(50)] {
      int64_t steps = 0;
      for (; steps < least || Clock::now() < end; steps++)
        worker.step();
      return steps;
    }));
  int64_t steps = 0;
  for (auto &thread : threads)
    steps += thread.get();
  return steps;
}

} // namespace

TEST_CASE("32 threads mix moves, batches, plans, events, partitions and releases, and memory stays flat", "[.load]") {
  REQUIRE(on_standin());
  // malloc_trim leaves the free top of every other arena resident.
  mallopt(M_ARENA_MAX, 1);
  Handover handover;
  std::deque<Worker> workers;
  for (int number = 0; number < thread_count; number++)
    workers.emplace_back(number, handover);
  // Held throughout, so that what it caches is not given back between two steps.
  const Context created = context_of(Memory::device_created);
  info_of(open_context("cuda").get());
  trim_everything();
  const standin_census start = take_census();

  int64_t settled = 0;
  for (int phase = 0; phase < phase_count; phase++) {
    const int64_t steps = run_phase(workers);
    handover.finish_all_but(0);

    // What is cached depends on the number of threads, and not on the number of steps.
    const standin_census cached = take_census();
    CHECK(cached.streams - start.streams <= thread_count * 8);
    CHECK(cached.events <= thread_count * 32);
    CHECK(cached.peak_pinned_bytes <= thread_count * int64_t{16} << 20);
    CHECK(cached.peak_device_bytes <= thread_count * int64_t{32} << 20);

    trim_everything();
    const standin_census trimmed = take_census();
    for (const auto count : {&standin_census::contexts, &standin_census::green_contexts_made, &standin_census::streams,
                             &standin_census::events, &standin_census::device_bytes, &standin_census::managed_bytes,
                             &standin_census::pinned_bytes, &standin_census::queued, &standin_census::misuses})
      CHECK(trimmed.*count == start.*count);

    const int64_t resident = resident_bytes();
    settled = phase < 2 ? resident : settled;
    // A sanitizer holds on to freed memory, and ASan finds leaks itself.
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
    CHECK(resident - settled < 8 << 20);
#endif
    std::cout << steps << " steps; " << cached.streams << " streams, " << cached.events << " events, "
              << (cached.device_bytes >> 20) << " MiB of device and " << (cached.pinned_bytes >> 20)
              << " MiB of pinned memory; after a trim, " << (resident >> 10) << " KiB resident\n"
              << std::flush;
  }
}
