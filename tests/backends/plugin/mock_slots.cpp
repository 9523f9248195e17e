#include "backends/plugin/mock_device.hpp"

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

namespace mock {
namespace {

constexpr uint64_t alignment = 256, largest_buffer = 1 << 30, largest_move = 64 << 20;

struct Buffer {
  std::vector<uint8_t> storage;
  uint8_t *bytes;
  uint64_t size;
  int writable_mappings = 0;
};

struct Queue {
  void run_to(size_t end) {
    while (done < end)
      std::exchange(work[done++], nullptr)();
  }

  std::vector<std::function<void()>> work;
  size_t done = 0;
};

// What the devices that were opened with one native handle share.
struct Card {
  std::map<uintptr_t, Buffer> buffers;
  std::map<void *, Queue> queues;
  std::multimap<void *, bool> mappings; // whether each is writable
};

struct Failure {
  int32_t code;
  const char *message;
};

std::mutex mutex;

// Slots may be called while the process exits.
std::map<std::pair<const Form *, void *>, Card> &cards() {
  static auto *const all = new std::map<std::pair<const Form *, void *>, Card>;
  return *all;
}

// A device that is lost runs nothing more.
void drop_queued_work() {
  for (auto &[key, card] : cards())
    for (auto &[stream, queue] : card.queues)
      queue.done = queue.work.size();
  state.queued = 0;
}

void require(bool condition, const char *misuse) {
  if (condition)
    return;
  state.misuses++;
  std::fprintf(stderr, "the mock plugin was misused: %s\n", misuse);
  throw Failure{DLF_ERROR_INTERNAL, misuse};
}

void wait_while_paused() {
  if (!state.paused)
    return;
  state.waiting = true;
  while (state.paused)
    std::this_thread::yield();
}

enum class Call : uint8_t { plain, waits };

dlf_error *guarded(const std::function<void()> &body, Call call = Call::plain) try {
  const std::scoped_lock lock(mutex);
  const int64_t number = ++state.calls, failing = state.failing_call;
  if (number == failing || (failing > 0 && number > failing && state.fails_for_good && call == Call::plain)) {
    state.failures++;
    if (state.failure_code == DLF_ERROR_DEVICE_LOST)
      drop_queued_work();
    throw Failure{state.failure_code, "the failure that was asked for"};
  }
  body();
  return nullptr;
} catch (const Failure &failure) {
  return library->error_create(failure.code, native_code, failure.message);
}

} // namespace
} // namespace mock

struct dlf_plugin_event {
  mock::Queue &queue;
  size_t end;
  int polls = 0;
};

struct dlf_plugin_device {
  bool has(std::string_view word) const { return form.has(word); }

  // NULL unless `data` names a buffer that holds the range.
  std::pair<mock::Buffer *, uint8_t *> find(void *data, uint64_t offset, uint64_t bytes) {
    const auto after = card.buffers.upper_bound(reinterpret_cast<uintptr_t>(data));
    if (after == card.buffers.begin())
      return {};
    auto &[start, buffer] = *std::prev(after);
    const uint64_t inside = reinterpret_cast<uintptr_t>(data) - start;
    if ((inside > 0 && !has("pointers")) || inside + offset + bytes > buffer.size)
      return {};
    return {&buffer, buffer.bytes + inside + offset};
  }

  uint8_t *at(void *data, uint64_t offset, uint64_t bytes) {
    mock::require(bytes > 0, "a size is zero");
    uint8_t *found = find(data, offset, bytes).second;
    mock::require(found, "a range lies in no buffer of this device");
    return found;
  }

  mock::Queue &queue(void *stream) {
    mock::require(!stream || (has("streams") && stream >= mock::stream(0) && stream < mock::stream(16)),
                  "a stream is not this device's");
    return card.queues[stream ? stream : mock::stream(0)];
  }

  dlf_error *run(const std::function<void()> &body, mock::Call call = mock::Call::plain) {
    mock::wait_while_paused();
    const bool alone = callers++ == 0 || has("safe");
    // Gives a second caller time to arrive, even on one core.
    if (has("slow"))
      std::this_thread::sleep_for(std::chrono::microseconds(200));
    dlf_error *error = mock::guarded(
        [&] {
          mock::require(alone, "two slots ran at once");
          mock::require(!has("caller") || std::this_thread::get_id() == opener, "a slot ran on another thread");
          body();
        },
        call);
    callers--;
    return error;
  }

  const mock::Form &form;
  mock::Card &card;
  std::atomic<int> callers;
  int64_t owned = 0; // buffers and events
  std::thread::id opener = std::this_thread::get_id();
};

namespace mock {
namespace {

using Device = dlf_plugin_device;

void close(Device *device) {
  const std::unique_ptr<Device> closed(device);
  wait_while_paused();
  const std::scoped_lock lock(mutex);
  state.misuses += device->owned != 0;
  state.devices--;
}

dlf_error *allocate(Device *device, uint64_t bytes, void **data) {
  return device->run([&] {
    static uintptr_t next_handle = 0xbad0'0000'0000'0000, next_address = 0x0ad0'0000'0000'0000;
    require(bytes > 0, "a size is zero");
    if (bytes > largest_buffer && !device->has("overcommits"))
      throw Failure{DLF_ERROR_OUT_OF_MEMORY, "no room"};
    bytes = bytes > largest_buffer ? 1 : bytes;
    Buffer buffer{std::vector<uint8_t>(bytes + 2 * alignment, 0xa5), nullptr, bytes};
    buffer.bytes = buffer.storage.data() + -reinterpret_cast<uintptr_t>(buffer.storage.data()) % alignment;
    uintptr_t name = device->has("pointers") ? next_address + 8 * device->has("misaligns") : next_handle++;
    next_address += (bytes / alignment + 2) * alignment;
    if (device->has("host"))
      name = reinterpret_cast<uintptr_t>(buffer.bytes);
    device->card.buffers.emplace(name, std::move(buffer));
    *data = reinterpret_cast<void *>(name);
    device->owned++;
    state.buffers++;
  });
}

void free(Device *device, void *data) {
  const std::scoped_lock lock(mutex);
  state.misuses += device->card.buffers.erase(reinterpret_cast<uintptr_t>(data)) != 1;
  device->owned--;
  state.buffers--;
}

void move_rows(Device *device, void *data, uint64_t offset, uint64_t bytes, uint64_t pitch, uint64_t rows,
               const std::function<void(uint8_t *there, uint64_t host_offset)> &move) {
  require(rows > 0 && bytes * rows <= largest_move && pitch > bytes, "the rows are empty, too large or adjacent");
  uint8_t *first = device->at(data, offset, pitch * (rows - 1) + bytes);
  require(device->find(data, offset, bytes).first->writable_mappings == 0, "a buffer is mapped for writing");
  state.largest_move = std::max<int64_t>(state.largest_move, bytes * rows);
  for (uint64_t row = 0; row < rows; row++)
    move(first + row * (device->has("ignores_pitch") ? bytes : pitch), row * bytes);
}

dlf_error *read_rows(Device *device, void *data, uint64_t offset, uint64_t bytes, uint64_t pitch, uint64_t rows,
                     void *host) {
  return device->run([&] {
    state.reads++;
    const uint64_t size = bytes + (device->has("overruns_host") && bytes == 7 && offset == 3);
    move_rows(device, data, offset, bytes, pitch, rows,
              [&](uint8_t *there, uint64_t at) { std::memcpy(static_cast<uint8_t *>(host) + at, there, size); });
  });
}

dlf_error *write_rows(Device *device, void *data, uint64_t offset, uint64_t bytes, uint64_t pitch, uint64_t rows,
                      const void *host) {
  return device->run([&] {
    state.writes++;
    const uint64_t padding = device->has("pads_words") ? -(offset + bytes) % 4 : 0;
    move_rows(device, data, offset, bytes, pitch, rows, [&](uint8_t *there, uint64_t at) {
      std::memcpy(there, static_cast<const uint8_t *>(host) + at, bytes);
      std::memset(there + bytes, 0, padding);
    });
  });
}

dlf_error *read(Device *device, void *data, uint64_t offset, uint64_t bytes, void *host) {
  return read_rows(device, data, offset, bytes, bytes + 1, 1, host);
}

dlf_error *write(Device *device, void *data, uint64_t offset, uint64_t bytes, const void *host) {
  if (bytes != 1 || offset >= 4 || !device->has("rewrites_words") || !device->find(data, 0, 4).first)
    return write_rows(device, data, offset, bytes, bytes + 1, 1, host);
  // Right on one thread, but it undoes what another writes meanwhile.
  std::array<uint8_t, 4> word{};
  library->error_release(read(device, data, 0, word.size(), word.data()));
  word.at(offset) = *static_cast<const uint8_t *>(host);
  return write_rows(device, data, 0, word.size(), word.size() + 1, 1, word.data());
}

dlf_error *check(Device *device, void *data, uint64_t offset, uint64_t bytes) {
  return device->run([&] {
    if (!device->find(data, offset, bytes).first && !device->has("accepts_all"))
      throw Failure{DLF_ERROR_INVALID_ARGUMENT, "the range lies in no buffer of this device"};
  });
}

dlf_error *map(Device *device, void *data, uint64_t offset, uint64_t bytes, int32_t writable, void **host) {
  return device->run([&] {
    uint8_t *there = device->at(data, device->has("maps_start") ? 0 : offset, bytes);
    if (device->has("declines"))
      return;
    *host = device->card.mappings.emplace(there, writable)->first;
    device->find(data, offset, bytes).first->writable_mappings += writable;
    state.maps++;
    state.mappings++;
  });
}

dlf_error *unmap(Device *device, void *data, void *host) {
  {
    // Even a call that fails gives the mapping up.
    const std::scoped_lock lock(mutex);
    if (const auto mapping = device->card.mappings.extract(host)) {
      device->find(data, 0, 0).first->writable_mappings -= mapping.mapped();
      state.mappings--;
    }
  }
  return device->run([] {});
}

dlf_error *copy(Device *device, void *stream, void *dst, uint64_t dst_offset, void *src, uint64_t src_offset,
                uint64_t bytes) {
  return device->run([&] {
    const uint8_t *to = device->at(dst, dst_offset, bytes), *from = device->at(src, src_offset, bytes);
    require(to + bytes <= from || from + bytes <= to, "the ranges of a copy overlap");
    Queue &queue = device->queue(stream);
    queue.work.emplace_back([=, form = &device->form, card = &device->card] {
      Device late{*form, *card};
      state.queued--;
      std::memmove(late.at(dst, dst_offset, bytes), late.at(src, late.has("copies_start") ? 0 : src_offset, bytes),
                   bytes);
    });
    state.copies++;
    state.queued++;
    if (!device->has("streams"))
      queue.run_to(queue.work.size());
  });
}

int32_t accepts_job(Device *device, const dlf_plugin_job *job) {
  if (job->flags & ~DLF_PLUGIN_JOB_INDEXED)
    return device->has("ignores_flags");
  return !device->has("choosy") ||
         (job->element_bytes != 2 && job->axis_count < 4 && (!job->dst || job->dst != job->src));
}

int32_t check_and_accept(Device *device, const dlf_plugin_job *job) {
  const std::scoped_lock lock(mutex);
  for (void *data : {job->dst, job->src})
    state.misuses += data && !device->has("pointers") && !device->find(data, 0, 1).second;
  return accepts_job(device, job);
}

// The offset of each element in the destination, and in the source.
std::vector<std::pair<int64_t, int64_t>> elements_of(const Device &device, const dlf_plugin_job &job) {
  std::vector<std::pair<int64_t, int64_t>> elements{{job.dst_offset, job.src_offset}};
  for (uint32_t a = 0; a < job.axis_count; a++) {
    const dlf_plugin_axis &axis = job.axes[a];
    const bool picks = (job.flags & DLF_PLUGIN_JOB_INDEXED) && a + 1 == job.axis_count;
    require(axis.extent > 0 && (picks ? axis.extent <= 65'536 : axis.dst_stride > 0), "a job has a bad axis");
    const bool obeys = picks && !device.has("ignores_index");
    const auto inner = std::exchange(elements, {});
    for (int64_t i = 0; i < axis.extent; i++)
      for (const auto &[to, from] : inner)
        elements.emplace_back(to + (picks ? job.dst_index[i] : i) * axis.dst_stride, from + (obeys   ? job.src_index[i]
                                                                                             : picks ? job.src_index[0]
                                                                                                     : i) *
                                                                                                axis.src_stride);
  }
  return elements;
}

dlf_error *run_job(Device *device, void *stream, const dlf_plugin_job *job) {
  return device->run([&] {
    require(accepts_job(device, job), "a job was declined");
    const bool blocks = stream == DLF_STREAM_NONE && !device->has("always_queues");
    Queue own, &queue = blocks ? own : device->queue(stream == DLF_STREAM_NONE ? nullptr : stream);
    queue.work.emplace_back(
        [elements = elements_of(*device, *job), job = *job, form = &device->form, card = &device->card] {
          Device late{*form, *card};
          state.queued--;
          // Backwards, so that a job which overwrites its own source is likely to show.
          for (size_t i = elements.size(); i-- > 0;) {
            const auto [to, from] = elements[i];
            require(to >= 0 && from >= 0, "a job starts before its data");
            std::memcpy(late.at(job.dst, to, job.element_bytes), late.at(job.src, from, job.element_bytes),
                        job.element_bytes);
          }
        });
    state.jobs++;
    state.queued++;
    if (blocks || !device->has("streams"))
      queue.run_to(queue.work.size());
  });
}

dlf_error *synchronize(Device *device, void *stream) {
  return device->run(
      [&] {
        Queue &queue = device->queue(stream);
        queue.run_to(device->has("never_waits") ? 0 : queue.work.size());
      },
      Call::waits);
}

dlf_error *record(Device *device, void *stream, dlf_plugin_event **event) {
  return device->run([&] {
    Queue &queue = device->queue(stream);
    *event = std::make_unique<dlf_plugin_event>(queue, device->has("records_early") ? 0 : queue.work.size()).release();
    device->owned++;
    state.events++;
  });
}

// Each poll lets one piece of work run, after it has answered.
dlf_error *wait(Device *device, dlf_plugin_event *event, int32_t block, int32_t *finished) {
  return device->run(
      [&] {
        if (block)
          event->queue.run_to(event->end);
        *finished = event->queue.done >= event->end || device->has("polls_true");
        if (!device->has("stalls") && (!device->has("lags") || ++event->polls > 20))
          event->queue.run_to(std::min(event->end, event->queue.done + 1));
      },
      Call::waits);
}

dlf_error *order(Device *device, dlf_plugin_event *event, void *stream) {
  return device->run([&] { device->queue(stream).work.emplace_back([at = *event] { at.queue.run_to(at.end); }); });
}

void release_event(Device *device, dlf_plugin_event *event) {
  const std::unique_ptr<dlf_plugin_event> released(event);
  const std::scoped_lock lock(mutex);
  device->owned--;
  state.events--;
}

} // namespace

dlf_error *count_devices(const Form &form, int32_t *count) {
  return guarded([&] {
    state.starts++;
    if (form.has("exits"))
      std::_Exit(3);
    if (form.has("no_driver"))
      throw Failure{DLF_ERROR_UNAVAILABLE, "its driver is not installed"};
    *count = devices;
  });
}

dlf_error *open(const Form &form, void *own, Device **device, dlf_plugin_device_info *info) {
  return guarded([&] {
    if (form.has("crashes") && own == native(1))
      std::raise(SIGKILL);
    if (form.has("no_open"))
      throw Failure{DLF_ERROR_DEVICE, "the card does not answer"};
    *device = std::make_unique<Device>(form, cards()[{&form, own}]).release();
    info->index = static_cast<int32_t>(reinterpret_cast<uintptr_t>(own) % devices);
    info->description = form.text.c_str();
    info->native = form.has("no_native") ? nullptr : own;
    info->stream = form.has("streams") ? stream(0) : nullptr;
    state.devices++;
  });
}

void add_slots(const Form &form, dlf_plugin &table) {
  const auto with = [&](const char *word, auto slot) { return form.has(word) ? slot : nullptr; };
  table.close = close;
  table.allocate = allocate;
  table.free = free;
  table.read = read;
  table.write = write;
  table.check = with("check", check);
  table.map = with("map", map);
  table.unmap = with("map", unmap);
  table.read_rows = with("rows", read_rows);
  table.write_rows = with("rows", write_rows);
  table.copy = with("copy", copy);
  table.synchronize = with("streams", synchronize);
  table.record = with("events", record);
  table.wait = with("events", wait);
  table.order = with("events", order);
  table.release_event = with("events", release_event);
  table.accepts_job = with("jobs", check_and_accept);
  table.run_job = with("jobs", run_job);
}

} // namespace mock
