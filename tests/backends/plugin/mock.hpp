// A plugin that is strict where a driver forgives by luck: its handles and pointers are no addresses, every access is
// checked, and queued work runs as late as the rules allow.
//
// Its file's name sets it up, so a test copies it: "NAME-WORD-WORD.so" has one table, called NAME. The words are
//   slots    adopt check map declines rows copy streams events jobs choosy (it declines some jobs)
//   flags    safe pointers host caller
//   types    metal rocm maia trn cuda, in place of ext_dev
//   timing   slow (every slot sleeps), stalls (polling an event runs no work), lags (nor do the first 20 polls)
//   defects  those that mock_table.cpp and mock_slots.cpp ask `has` about, which break the rules on purpose
// "mock.so" itself chains a table for each of `forms`.
#pragma once
#include <array>
#include <atomic>
#include <cstdint>
#include <string_view>

namespace mock {

constexpr std::array<std::string_view, 9> forms{
    "plain",
    "mapped-map-check-adopt-safe",
    "pitched-rows-copy-map-declines",
    "synced-copy-streams-safe",
    "queued-copy-streams-events-check-adopt",
    "pointed-maia-pointers-check-copy-rows-streams-events-safe",
    "pinned-trn-pointers-host-streams",
    "strided-trn-copy-map-streams-events-jobs-safe",
    "picky-maia-pointers-jobs-choosy-caller",
};

constexpr int32_t devices = 8, native_code = -77;
// Each has memory and streams of its own. The first `devices` are those that `open` gives, and the index repeats.
inline void *native(int32_t number) { return reinterpret_cast<void *>(uintptr_t{0x1000} + number); }
// Stream 0 is the default one.
inline void *stream(int32_t number) { return reinterpret_cast<void *>(uintptr_t{0x2000} + number); }

// What the file's function `mock_state` returns.
struct State {
  std::atomic<int64_t> entries;                            // calls of dlf_plugin_v1
  std::atomic<int64_t> starts;                             // calls of count_devices
  std::atomic<int64_t> devices, buffers, events, mappings; // that are alive
  std::atomic<int64_t> queued;                             // copies that have yet to run
  std::atomic<int64_t> calls, reads, writes, copies, jobs, maps, largest_move;
  std::atomic<int64_t> misuses; // each is also printed
  // The call that brings `calls` to this fails, unless it is 0. With `fails_for_good`, so do later ones but waits.
  std::atomic<int64_t> failing_call, failures;
  std::atomic<bool> fails_for_good;
  std::atomic<int32_t> failure_code;
  // While `paused`, `close` and the slots that can fail on a device set `waiting`, and wait.
  std::atomic<bool> paused, waiting;
};

} // namespace mock
