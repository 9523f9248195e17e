// Makes a plugin's table from a class. An optional slot is filled if the class has a method of that name.
#pragma once
#include "failure.hpp"
#include "jobs/nest.hpp"
#include "rows.hpp"

#include <atomic>
#include <cstdlib>
#include <memory>
#include <mutex>

namespace dlf::plugins {

// Set by dlf_plugin_v1.
inline const dlf_plugin_host *services;
// A plugin whose runtime throws replaces this there too. It returns one of DLF_ERROR_*.
inline int32_t (*code_of_exception)(const std::exception &) = [](const std::exception &) -> int32_t {
  return DLF_ERROR_DEVICE;
};

// A runtime shuts down in an exit handler, and a later handler of the program may still release tensors. Handlers run
// in the reverse order of their registration, so ours, which is registered after the runtime has started, runs just
// before the runtime's. From then on the plugin no longer calls the runtime.
inline std::atomic<bool> exiting;

inline void watch_exit() {
  static std::once_flag once;
  std::call_once(once, [] { std::atexit([] { exiting = true; }); });
}

// Runs the body of a slot, and turns its exception into a dlf_error.
template <class Body> dlf_error *guarded(Body body) noexcept {
  if (exiting)
    return services->error_create(DLF_ERROR_UNAVAILABLE, 0, "the process is exiting, and its runtime has stopped");
  try {
    body();
    return nullptr;
  } catch (const Failure &failure) {
    return services->error_create(failure.code, failure.native, failure.what());
  } catch (const std::bad_alloc &) {
    return services->error_create(DLF_ERROR_OUT_OF_MEMORY, 0, "out of host memory");
  } catch (const std::exception &error) {
    return services->error_create(code_of_exception(error), 0, error.what());
  } catch (...) {
    // A runtime may pass on whatever the application's own work has thrown.
    return services->error_create(DLF_ERROR_DEVICE, 0, "work on the device threw an exception of an unknown type");
  }
}

// For the slots that return no error, so a failure is dropped.
template <class Body> void unless_exiting(Body body) noexcept {
  if (!exiting)
    services->error_release(guarded(body));
}

// A device's class derives from this, and fills it in as it is constructed from an index or a native handle.
struct Identity {
  int32_t index = 0;
  std::string description;
  void *native = nullptr, *stream = nullptr;
  const Identity *next_abandoned = nullptr;
};

// A linked list of the devices that were closed after the runtime had shut down, and so cannot be destroyed. Leak
// checkers do not report what a list still reaches.
inline std::atomic<const Identity *> abandoned;

template <class Device> Device &as(dlf_plugin_device *device) { return *reinterpret_cast<Device *>(device); }

template <class Device, class Key> dlf_error *start(Key key, dlf_plugin_device **result, dlf_plugin_device_info *info) {
  return guarded([&] {
    auto device = std::make_unique<Device>(key);
    watch_exit();
    info->index = device->index;
    info->description = device->description.c_str();
    info->native = device->native;
    info->stream = device->stream;
    *result = reinterpret_cast<dlf_plugin_device *>(device.release());
  });
}

template <class Device> constexpr void add_required_slots(dlf_plugin &table) {
  table.count_devices = [](int32_t *count) { return guarded([&] { *count = Device::count(); }); };
  table.open = start<Device, int32_t>;
  table.close = [](dlf_plugin_device *device) {
    if (Device &closed = as<Device>(device); exiting)
      closed.next_abandoned = abandoned.exchange(&closed);
    else
      std::default_delete<Device>()(&closed);
  };
  table.allocate = [](dlf_plugin_device *device, uint64_t bytes, void **data) {
    return guarded([&] { *data = as<Device>(device).allocate(bytes); });
  };
  table.free = [](dlf_plugin_device *device, void *data) { unless_exiting([&] { as<Device>(device).release(data); }); };
  table.read = [](dlf_plugin_device *device, void *data, uint64_t offset, uint64_t bytes, void *host) {
    return guarded([&] { as<Device>(device).read(data, Rows{offset, bytes}, static_cast<std::byte *>(host)); });
  };
  table.write = [](dlf_plugin_device *device, void *data, uint64_t offset, uint64_t bytes, const void *host) {
    return guarded([&] { as<Device>(device).write(data, Rows{offset, bytes}, static_cast<const std::byte *>(host)); });
  };
}

template <class Device> constexpr void add_memory_slots(dlf_plugin &table) {
  table.read_rows = [](dlf_plugin_device *device, void *data, uint64_t offset, uint64_t bytes, uint64_t pitch,
                       uint64_t rows, void *host) {
    return guarded(
        [&] { as<Device>(device).read(data, {offset, bytes, pitch, rows}, static_cast<std::byte *>(host)); });
  };
  table.write_rows = [](dlf_plugin_device *device, void *data, uint64_t offset, uint64_t bytes, uint64_t pitch,
                        uint64_t rows, const void *host) {
    return guarded(
        [&] { as<Device>(device).write(data, {offset, bytes, pitch, rows}, static_cast<const std::byte *>(host)); });
  };
  if constexpr (requires { &Device::check; })
    table.check = [](dlf_plugin_device *device, void *data, uint64_t offset, uint64_t bytes) {
      return guarded([&] { as<Device>(device).check(data, offset, bytes); });
    };
  if constexpr (requires { &Device::copy; })
    table.copy = [](dlf_plugin_device *device, void *stream, void *dst, uint64_t to, void *src, uint64_t from,
                    uint64_t bytes) {
      return guarded([&] { as<Device>(device).copy(stream, dst, to, src, from, bytes); });
    };
  if constexpr (requires { &Device::map; }) {
    table.map = [](dlf_plugin_device *device, void *data, uint64_t offset, uint64_t bytes, int32_t writable,
                   void **host) {
      return guarded([&] { *host = as<Device>(device).map(data, offset, bytes, writable); });
    };
    table.unmap = [](dlf_plugin_device *device, void *data, void *host) {
      return guarded([&] { as<Device>(device).unmap(data, host); });
    };
  }
}

template <class Device> constexpr void add_job_slots(dlf_plugin &table) {
  table.accepts_job = [](dlf_plugin_device *device, const dlf_plugin_job *job) -> int32_t {
    bool accepted = false;
    unless_exiting([&] { accepted = is_understood(*job) && as<Device>(device).accepts(*job); });
    return accepted;
  };
  table.run_job = [](dlf_plugin_device *device, void *stream, const dlf_plugin_job *job) {
    return guarded([&] { as<Device>(device).run(stream, *job); });
  };
}

// `Device::Event` owns one of the runtime's events.
template <class Device> constexpr void add_event_slots(dlf_plugin &table) {
  using Event = typename Device::Event;
  table.record = [](dlf_plugin_device *device, void *stream, dlf_plugin_event **event) {
    return guarded([&] {
      *event =
          reinterpret_cast<dlf_plugin_event *>(std::make_unique<Event>(as<Device>(device).record(stream)).release());
    });
  };
  table.wait = [](dlf_plugin_device *device, dlf_plugin_event *event, int32_t block, int32_t *finished) {
    return guarded([&] { *finished = as<Device>(device).wait(*reinterpret_cast<Event *>(event), block); });
  };
  table.order = [](dlf_plugin_device *device, dlf_plugin_event *event, void *stream) {
    return guarded([&] { as<Device>(device).order(*reinterpret_cast<Event *>(event), stream); });
  };
  table.release_event = [](dlf_plugin_device *, dlf_plugin_event *event) {
    unless_exiting([&] { std::default_delete<Event>()(reinterpret_cast<Event *>(event)); });
  };
}

template <class Device>
constexpr dlf_plugin table_of(const char *name, DLDeviceType type, uint32_t flags, const dlf_plugin *next = nullptr) {
  dlf_plugin table{.struct_size = sizeof table, .flags = flags, .device_type = type, .name = name, .next = next};
  add_required_slots<Device>(table);
  add_memory_slots<Device>(table);
  if constexpr (std::is_constructible_v<Device, void *>)
    table.adopt = start<Device, void *>;
  if constexpr (requires { &Device::synchronize; })
    table.synchronize = [](dlf_plugin_device *device, void *stream) {
      return guarded([&] { as<Device>(device).synchronize(stream); });
    };
  if constexpr (requires { &Device::record; })
    add_event_slots<Device>(table);
  if constexpr (requires { &Device::run; })
    add_job_slots<Device>(table);
  return table;
}

} // namespace dlf::plugins
