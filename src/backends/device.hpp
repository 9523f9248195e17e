// All that the transfer layer knows of the host, a CUDA context or a plugin's device.
//
// A hop is one job that one device runs, and a slot is the buffer between two hops. Memory is addressable if a pointer
// reaches each of its bytes, which a CUDA array and a plugin's buffer do not allow.
#pragma once
#include "core/function_ref.hpp"
#include "plan/job.hpp"

#include <functional>
#include <memory>
#include <span>
#include <string>

namespace dlf {

struct Operand;
struct Transform;

// The size of the buffers between two hops, which devices keep for reuse. In a prototype on an H100, downloads halved
// in speed at 1 MiB.
inline constexpr int64_t slot_bytes = 4 << 20;

// A queue of work, and the context that it belongs to.
struct Stream {
  Device *device;
  void *handle;

  bool operator==(const Stream &) const = default;
};

// NULL, and CUDA's legacy and per-thread handles, which name a stream only together with a context.
inline bool is_default_stream(void *handle) { return reinterpret_cast<uintptr_t>(handle) <= 2; }

// Memory that we allocated, which is given back when this is destroyed. It keeps its device alive.
class Block {
public:
  virtual ~Block() = default;
  // Work may still be queued on the stream when the block is given back.
  virtual void record_stream(void * /*handle*/) {}
  // The block is in use until the work that is queued on the stream now has ended, even if it is given back before.
  virtual void use_until_now(const Stream & /*stream*/) {}

  Place place;
};

// A point in a stream. It keeps its device alive.
class Fence {
public:
  virtual ~Fence() = default;
  // Whether the stream has passed it. A negative timeout waits for ever.
  virtual bool wait(int64_t timeout_ns) = 0;
  // Makes later work on `stream` wait for it.
  virtual void order(const Stream &stream) = 0;

protected:
  // A timed wait, which no driver has.
  static bool poll(int64_t timeout_ns, FunctionRef<bool()> passed);
};

// One of the library's own streams, which nobody else uses until this is destroyed.
class Lease {
public:
  virtual ~Lease() = default;

  Stream stream{};
  // Set it after waiting for the stream's work, so that its next user need not ask the driver.
  bool idle = false;
};

// A word of host memory that a device's kernels can set: see Job::bad_index_flag.
struct Flag {
  std::unique_ptr<Block> word;
  uintptr_t device_address = 0;

  bool is_set() const { return word && *reinterpret_cast<const volatile uint32_t *>(word->place.pointer()) != 0; }
};

// A stream while its device is ready for use on this thread. For CUDA, that means that its context is current, which
// takes five calls to the driver, so a small transfer does all its work through one Queue.
class Queue {
public:
  virtual ~Queue() = default;

  // Runs or queues jobs that the device accepts, in any order.
  virtual void run(std::span<const Job> jobs) = 0;
  // The same for one chunk of a pipeline, whose other chunks have the other threads. With `bypass_cache`, nobody will
  // read the destination while it is still in the processor's cache.
  virtual void run_chunk(std::span<const Job> jobs, bool /*bypass_cache*/) { run(jobs); }
  // The same two for transforms, all of whose operands the device reaches.
  virtual void transform(std::span<const Transform> transforms);
  virtual void transform_chunk(const Transform &chunk);
  // Fills a slot with a 32-bit word, for a device that asks for that in `detach`.
  virtual void fill(const Place & /*slot*/, uint32_t /*word*/, int64_t /*bytes*/) {}
  // A cleared flag, if the device reads indexes.
  virtual Flag new_flag() { return {}; }

  // Whether the work that was given to this Queue may still be running.
  virtual bool has_queued() const { return false; }
  // True only if the stream has no work, from anybody.
  virtual bool is_idle() { return false; }
  // Waits for all the stream's work.
  virtual void wait() {}
  // Marks the end of the stream's work so far. It is NULL if the device has no events.
  virtual std::unique_ptr<Fence> fence() { return nullptr; }
  // The graph capture that the stream is in, or 0.
  virtual uint64_t capture() { return 0; }
};

enum class Acceptance : uint8_t {
  declines,
  runs,   // the caller must wait for it
  queues, // it can be left on a stream, and be tracked by a fence
};

// The hop between memory that is not addressable and a slot.
struct Detached {
  Job hop;
  Memory slot_memory;
  int64_t slot_bytes;
  std::optional<uint32_t> fill; // the word that the slot must hold before anything is written to it
};

// The host, or a context on a device. It owns memory, and runs jobs.
class Device {
public:
  enum class Kind : uint8_t { host, gpu, plugin };

  struct Info {
    std::string name; // as in "cuda:1"
    std::string description;
    void *native = nullptr;
    uint32_t sm_count = 0;
    int32_t partition = 0; // DLF_CUDA_PARTITION_*
  };

  explicit Device(Kind kind) : kind_(kind) {}
  virtual ~Device() = default;

  Kind kind() const { return kind_; }
  int32_t ordinal() const { return ordinal_; }
  const Info &info() const { return info_; }
  // Contexts on one GPU reach each other's memory; any other device reaches only its own.
  bool shares_memory_with(const Device &other) const {
    return this == &other || (shares_events_with(other) && ordinal_ == other.ordinal_);
  }
  // Whether its streams can wait for the other's fences, as those of all CUDA contexts can.
  bool shares_events_with(const Device &other) const {
    return this == &other || (kind_ == Kind::gpu && other.kind_ == Kind::gpu);
  }
  // The context that owns this one's memory and default streams: itself, unless it is a green partition.
  virtual Device &home() { return *this; }
  // A reference that keeps it alive.
  virtual std::shared_ptr<Device> shared() = 0;
  // Throws DEVICE_LOST if its memory has gone.
  virtual void require_usable() {}
  // Whether it may be used only on the thread that has called the library.
  virtual bool needs_calling_thread() const { return false; }

  // ---- Planning. None of this touches a tensor's memory. ----

  // Whether it can run the job as one hop, once the factors are within its reach.
  virtual Acceptance accepts(const Job &job) const = 0;
  // Whether it can read the job's factors where they are.
  virtual bool reaches_factors(const Job & /*job*/) const { return true; }
  // The host memory through which it exchanges chunks with the host.
  virtual Memory staging_memory() const { return Memory::pageable; }
  // For a side of the job that is this device's and is not addressable. Lays out a slot that the device can exchange
  // with that memory, and makes the job use the slot instead. In both jobs the slot's place is only an offset.
  virtual Detached detach(Job &job, Side side) const;
  // Whether such a side is worth offering to `with_mapping`.
  virtual bool may_map(const Job & /*job*/, Side /*side*/) const { return false; }
  // Whether the job's two different handles may name the same memory, as a buffer and its sub-buffer do.
  virtual bool may_alias(const Job & /*job*/) { return false; }
  // Whether it can run the transform with this operand where it lies.
  virtual bool reaches(const Transform & /*transform*/, const Operand & /*operand*/) const { return false; }
  // How it would run a hop, for a person: "tiles kernel".
  virtual std::string describe(const Job &job) const = 0;

  // ---- Memory ----

  // Device memory may be given back with work still queued on `maker`; with no maker it must be idle.
  // Spare bits in the last byte are zero.
  virtual std::unique_ptr<Block> allocate(Memory memory, int64_t bits, std::optional<Stream> maker) = 0;
  // Working memory, which is taken and given back idle. Up to slot_bytes, neither step waits for anything.
  virtual std::unique_ptr<Block> take_slot(Memory memory, int64_t bytes) {
    return allocate(memory, bytes * 8, std::nullopt);
  }
  virtual void trim() {}
  // Calls `use` with the job's side at a host address. False if the device cannot or would rather not.
  virtual bool with_mapping(const Job & /*job*/, Side /*side*/, FunctionRef<void(const Job &)> /*use*/) {
    return false;
  }

  // ---- Streams ----

  virtual void with_queue(void *stream, FunctionRef<void(Queue &)> use) = 0;
  // The stream that the context offers to the application.
  virtual void *public_stream() { return nullptr; }
  // A stream on which nothing of another caller's is pending. It is NULL if the default stream serves.
  virtual std::unique_ptr<Lease> lease() { return nullptr; }
  // A stream whose earlier work waits for nothing but what is ahead of `leader`, which is not capturing or is in
  // `capture`. The caller makes the leader wait for all that it queues there, or waits for it.
  virtual std::unique_ptr<Lease> lease_behind(const Stream & /*leader*/, uint64_t /*capture*/) { return lease(); }

  // Each is one call of a Queue.
  void wait(void *stream);
  std::unique_ptr<Fence> fence(void *stream);
  uint64_t capture(void *stream);

protected:
  int32_t ordinal_ = 0;
  Info info_;

private:
  Kind kind_;
};

// What a caller knows of a transfer's place in a larger one. It changes no result.
struct Hints {
  bool one_thread = false, non_temporal = false;

  explicit operator bool() const { return one_thread || non_temporal; }
};

// The host also lends its threads to the transfer layer.
class Host : public Device {
public:
  Host() : Device(Kind::host) {}

  // How many threads may work on one transfer, the caller's included.
  virtual int threads() const = 0;
  // Calls `work` on this thread, and on up to `threads - 1` workers that are free before that call returns. Returns
  // once every call has, and then rethrows the first exception.
  virtual void share(int threads, FunctionRef<void()> work) = 0;
  // Calls `work`, for which this thread's transfers follow the hints.
  virtual void with_hints(Hints hints, FunctionRef<void()> work) = 0;
  // Starts a thread that is never joined. Throws if it cannot.
  virtual void start_thread(void (*body)()) = 0;
  // A function that moves the thread which calls it to the CPUs that this thread may use now.
  virtual std::function<void()> this_affinity() const = 0;
};

Host &host_device();

} // namespace dlf
