#include "checks.hpp"
#include "sample.hpp"

#include <barrier>
#include <chrono>
#include <future>
#include <mutex>

namespace dlf::tool {
namespace {

using namespace std::chrono_literals;

// Long enough for a copy to be running still when its slot returns.
constexpr uint64_t long_copy = 4 << 20;

void finish(const PluginDevice &device, void *stream = nullptr) {
  if (device.table.synchronize)
    device.call(&dlf_plugin::synchronize, stream);
}

// Each copy reads what the one before it wrote. Their memory stays until they have run, whatever is thrown.
class Chain {
public:
  Chain(const PluginDevice &device, void *stream)
      : device_(device), first_(device, long_copy), last_(device, long_copy) {
    extend(stream);
  }
  Chain(const Chain &) = delete;
  ~Chain() { dlf_error_release(device_.table.synchronize(device_.get(), nullptr)); }

  void extend(void *stream) {
    last_.copy_from(first_, 0, 4, long_copy - 4, stream);
    first_.copy_from(last_, 0, 8, long_copy - 8, stream);
    last_.copy_from(first_, 0, 12, long_copy - 12, stream);
  }
  void verify(const std::string &after) const { last_.verify(after); }

private:
  const PluginDevice &device_;
  Sample first_, last_;
};

class Event {
public:
  explicit Event(const PluginDevice &device) : device_(device) { device.call(&dlf_plugin::record, nullptr, &event_); }
  Event(const Event &) = delete;
  ~Event() { device_.table.release_event(device_.get(), event_); }

  bool wait(bool block) const {
    int32_t finished = 0;
    device_.call(&dlf_plugin::wait, event_, block, &finished);
    return finished != 0;
  }
  void order(void *stream) const { device_.call(&dlf_plugin::order, event_, stream); }

private:
  const PluginDevice &device_;
  dlf_plugin_event *event_ = nullptr;
};

} // namespace

void check_copies(const PluginDevice &device) {
  constexpr uint64_t size = 1031;
  Sample dst(device, size), other(device, size);
  for (const Sample *src : {&other, &dst})
    for (uint64_t bytes : {1, 3, 4, 8, 257})
      for (auto [to, from] :
           {std::pair<uint64_t, uint64_t>{0, 512}, {1, 513}, {516, 3}, {2, 2 + bytes}, {size - bytes, 0}}) {
        dst.copy_from(*src, to, from, bytes);
        finish(device);
        dst.verify("copying " + describe_range(from, bytes) + (src == &dst ? " of itself" : " of another") +
                   " to offset " + std::to_string(to));
      }
  other.verify("copying from it");
}

void check_stream_order(const PluginDevice &device) {
  // Both name the default stream.
  for (void *stream : {static_cast<void *>(nullptr), device.info.stream}) {
    Chain chain(device, stream);
    chain.extend(nullptr);
    finish(device, stream);
    chain.verify("copies on one stream and synchronize");
  }
}

void check_events(const PluginDevice &device) {
  expect(Event(device).wait(true), "a blocking wait on an idle stream's event says that it has not finished");
  if (!device.table.copy)
    return;
  Chain chain(device, nullptr);
  Event blocking(device);
  expect(blocking.wait(true) && blocking.wait(false), "an event has not finished after a blocking wait");
  chain.verify("copies and a blocking wait for their event");

  chain.extend(nullptr);
  Event polled(device);
  for (auto end = std::chrono::steady_clock::now() + 60s; !polled.wait(false); std::this_thread::sleep_for(100us))
    expect(std::chrono::steady_clock::now() < end, "an event that is only polled has not finished after a minute");
  chain.verify("copies and polling their event until it had finished");

  chain.extend(nullptr);
  Event(device).order(device.info.stream);
  chain.extend(device.info.stream);
  Event(device).wait(true);
  chain.verify("copies on both sides of an event that was released at once");
}

// Neighbouring bytes belong to different threads, so writing a whole word back undoes another thread's work.
void check_threads(const PluginDevice &device) {
  constexpr int threads = 4, rounds = 50;
  Sample shared(device, threads);
  std::mutex turns;
  std::barrier together(threads);
  auto step = [&](const std::function<void()> &work) {
    together.arrive_and_wait();
    std::unique_lock turn(turns, std::defer_lock);
    if (!(device.table.flags & DLF_PLUGIN_THREAD_SAFE))
      turn.lock();
    work();
  };
  auto work = [&](uint64_t own) {
    try {
      for (int round = 0; round < rounds; ++round) {
        step([&] { device.call(&dlf_plugin::write, shared.data(), own, 1, shared.change(own, 1).data()); });
        step([&] {
          shared.verify("each of four threads wrote a byte of its own");
          Sample(device, 1000 + own).verify("one of four threads wrote it");
        });
      }
    } catch (...) {
      together.arrive_and_drop();
      throw;
    }
  };
  std::vector<std::future<void>> workers(threads);
  for (int i = 0; i < threads; ++i)
    workers[i] = std::async(std::launch::async, work, i);
  for (std::future<void> &worker : workers)
    worker.get();
}

} // namespace dlf::tool
