// The state of the stand-in driver. One lock guards all of it; a call gives that lock up only while it is blocked.
#pragma once
#include "control.h"
#include "core/function_ref.hpp"
#include "kernels.hpp"

#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#include <bitset>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

namespace standin {

constexpr unsigned sms_per_gpu = 132;
using Sms = std::bitset<192>;

struct Context;
struct Stream;

// ---- Queued work ----

// What a stream or a graph is asked to do. It may throw Fault.
struct Action {
  enum class Kind : uint8_t { device, bookkeeping, host_function };
  std::shared_ptr<Context> context;
  std::function<bool()> run; // false from a gate that is still closed
  Kind kind = Kind::device;
};

struct Work;
// Work that must have finished, by the order in which it was queued.
using Frontier = std::map<uint64_t, std::shared_ptr<Work>>;

struct Work {
  uint64_t serial;
  Action action;
  Frontier after;
  bool started = false, done = false;
  bool polled = false;
  uint64_t visit = 0; // the last search that reached it
};

struct Node {
  Action action;
  std::set<size_t> after; // earlier nodes
};
using Graph = std::vector<Node>;

struct Capture {
  uint64_t id, thread;
  CUstreamCaptureMode mode;
  std::vector<std::shared_ptr<Stream>> streams; // the first began it
  Graph graph;
  bool invalidated = false, ended = false;
};

// ---- What handles name ----

struct Stream : std::enable_shared_from_this<Stream> {
  std::shared_ptr<Context> context;
  uint64_t id = 0;
  bool blocking = true, legacy = false, destroyed = false;
  bool from_green_call = false;
  Frontier tail;
  std::deque<std::shared_ptr<Work>> backlog;
  std::shared_ptr<Capture> capture;
  std::set<size_t> captured_tail;
};

struct Event {
  std::shared_ptr<Context> context;
  bool recorded = false;
  Frontier after;
  std::shared_ptr<Capture> capture;
  std::set<size_t> captured_after;
};

struct Context : std::enable_shared_from_this<Context> {
  CUcontext handle = nullptr;
  uint64_t id = 0;
  int ordinal = 0;
  Sms sms;
  bool primary = false, destroyed = false;
  std::shared_ptr<Context> parent; // of a green context: the primary one
  std::shared_ptr<Stream> legacy;
  std::map<uint64_t, std::shared_ptr<Stream>> per_thread;
  std::vector<std::shared_ptr<Stream>> blocking;

  // A green context shares the rest with its parent.
  Context &root() { return parent ? *parent : *this; }
  CUresult fault = CUDA_SUCCESS;
  Frontier queued;
  int freeing = 0; // threads that wait in cuMemFree
  std::set<CUlibrary> loaded;
};

struct Allocation {
  enum class Kind : uint8_t { device, managed, pinned, registered };
  struct Free {
    void operator()(std::byte *bytes) const;
  };
  using Storage = std::unique_ptr<std::byte, Free>;
  // NULL if the host has no room.
  static Storage new_storage(uint64_t size);

  Kind kind;
  Region region;
  uint64_t serial;
  int ordinal;
  const Context *owner; // NULL for memory from a pool or from cuMemMap
  Storage storage;
  bool freed = false, pooled = false;

  bool on_host() const { return kind == Kind::pinned || kind == Kind::registered; }
};

struct Function {
  const Kernel *kernel;
  CUlibrary library;
  std::shared_ptr<Context> context; // NULL for a CUkernel
};

// ---- The machine ----

struct Settings {
  int driver_version, gpus, init_result;
  bool peer_access, mps, other_pointers, copy_on_fork;
  int64_t memory;
};

struct Device {
  CUcontext primary_handle;
  std::shared_ptr<Context> primary; // destroyed while it is inactive
  int retained = 0;
  int64_t used = 0, limit = 0;
};

struct Thread {
  std::vector<CUcontext> stack;
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
};

struct PlannedFailure {
  std::string function; // empty for any
  int64_t countdown;
  CUresult result;
  bool for_good;
  int64_t failed = 0;
};

struct Machine {
  Machine();

  std::mutex mutex;
  const Settings settings;
  uint64_t serial = 0; // numbers everything in the order of its making
  std::vector<Device> devices;
  std::map<uint64_t, Thread> threads;

  // Handles are numbers, never addresses, so that a stale one is always noticed.
  std::map<CUcontext, std::shared_ptr<Context>> contexts;
  std::map<CUgreenCtx, std::shared_ptr<Context>> green_contexts;
  std::map<CUstream, std::shared_ptr<Stream>> streams;
  std::map<CUevent, Event> events;
  std::map<CUfunction, Function> functions;
  std::set<CUlibrary> libraries, ptx_libraries;
  std::map<CUdevResourceDesc, std::pair<int, Sms>> descriptors;
  std::map<CUgraph, Graph> graphs;
  std::map<CUgraphExec, Graph> executables;
  // The real driver reuses these two kinds, which breaks whatever is keyed by them.
  std::vector<CUcontext> spare_contexts;
  std::vector<CUstream> spare_streams;

  std::map<uint64_t, std::shared_ptr<Allocation>> allocations; // by address
  std::map<uint64_t, uint64_t> arenas;                         // the start and size of each range of device addresses
  uint64_t arena_next = 0, arena_end = 0;
  std::vector<std::shared_ptr<Capture>> captures;

  std::optional<PlannedFailure> failure;
  CUresult next_fault = CUDA_SUCCESS;
  standin_census census{};
  std::map<std::string_view, int64_t> calls;
  std::vector<standin_launch> launches;
  int64_t launch_count = 0;

  template <class Handle> Handle new_handle() { return reinterpret_cast<Handle>(0x5100'0000'0000 + 16 * ++serial); }
};

Machine &machine();
uint64_t thread_id();
inline Thread &this_thread() { return machine().threads[thread_id()]; }

// ---- Calls (machine.cpp) ----

enum class Call : uint8_t {
  plain,
  completes,   // releases or waits, so a planned failure comes after its effect
  restores,    // never fails by plan
  before_init, // needs no cuInit
};

// Runs one driver function under the lock. `symbol` is its __func__, and `body` reports a failure by refuse().
CUresult enter(std::string_view symbol, dlf::FunctionRef<void()> body, Call call = Call::plain);
[[noreturn]] void refuse(CUresult result);
void note_misuse(std::string_view what);
// Refuses what a real driver may let pass, or leaves undefined.
[[noreturn]] void misuse(CUresult result, std::string_view what);
// Runs a caller's host function, in which every driver call is refused.
void run_as_callback(const std::function<bool()> &function);
// Gives up the lock for a moment.
void block_briefly();

inline void require(bool condition, CUresult otherwise = CUDA_ERROR_INVALID_VALUE) {
  if (!condition)
    refuse(otherwise);
}

template <class T> T &out(T *pointer) {
  require(pointer != nullptr);
  return *pointer;
}

template <class Table> auto &look_up(Table &table, typename Table::key_type handle, std::string_view kind) {
  const auto found = table.find(handle);
  if (found == table.end())
    misuse(CUDA_ERROR_INVALID_HANDLE, "a handle names no live " + std::string(kind));
  return found->second;
}

// ---- entry_points.cpp ----
bool is_driver_function(std::string_view name);

// ---- contexts.cpp ----
Device &device(CUdevice ordinal);
Sms first_sms(unsigned count);
std::shared_ptr<Context> make_context(int ordinal, const Sms &sms, CUcontext handle = nullptr);
std::shared_ptr<Context> retain_primary(CUdevice ordinal);
void release_primary(CUdevice ordinal);
void destroy_context(std::shared_ptr<Context> context);
std::shared_ptr<Context> find_context(CUcontext handle);
// These two refuse a context that is destroyed or has faulted.
void require_usable(Context &context);
std::shared_ptr<Context> current_context();

// ---- memory.cpp ----
// NULL if there is none.
std::shared_ptr<Allocation> allocation_at(uint64_t address);
// Whether one call to a copy engine may cover `size` bytes from `address`, which lies in the allocation.
bool one_copy_covers(const Allocation &allocation, uint64_t address, uint64_t size);
// What STANDIN_OTHER_POINTERS adds to the host's address of registered memory.
constexpr uint64_t device_pointer_offset = uint64_t{1} << 56;
// What a kernel must add to an address in this allocation.
uint64_t kernel_offset(const Allocation &allocation);
bool is_device_address(uint64_t address);
bool overlaps_allocation(uint64_t address, uint64_t size);
void free_memory_of(const Context &context);
// Device memory for an array. Freeing it waits as cuMemFree does.
std::shared_ptr<Allocation> allocate_for_array(uint64_t size, Context &context);
void free_for_array(Allocation &allocation);

// ---- fork.cpp ----
// Runs in the parent after a fork, on a Linux that does not copy pinned pages for the child.
void strand_private_pages();

// ---- work.cpp ----
std::shared_ptr<Work> add_work(Action action, const Frontier &after);
// Drops what has finished from `into`, and adds the rest of `from`.
void merge(Frontier &into, const Frontier &from);
// Runs what the frontier depends on and nothing else, blocking behind closed gates.
void finish(Frontier frontier);
// The same, counted as a wait.
void wait_for(const Frontier &frontier);
// Never blocks. The first time that it is asked about some work, it runs nothing and says no.
bool poll(Frontier frontier);

// ---- streams.cpp ----
std::shared_ptr<Stream> make_stream(const std::shared_ptr<Context> &context, bool blocking);
CUstream publish_stream(const std::shared_ptr<Stream> &stream);
// Takes the handles 0, 1 and 2 too, and refuses a stream whose context is not usable.
std::shared_ptr<Stream> find_stream(CUstream handle);
// What the stream's next work must follow, the legacy stream's implicit order included.
Frontier &ordered_tail(Stream &stream);
void enqueue(Stream &stream, Action action);
void synchronize(Stream &stream);

// ---- capture.cpp ----
[[noreturn]] void invalidate(Capture &capture, CUresult result);
// For the calls that the thread's capture mode may prohibit.
void refuse_during_capture();
// The capture that makes this stream unusable, if it is a legacy stream.
Capture *implicit_capture(const Stream &stream);
void capture_action(Stream &stream, Action action);
void capture_wait(Stream &stream, const Event &event);
void abandon_capture(Capture &capture);

} // namespace standin
