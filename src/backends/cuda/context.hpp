// What the library keeps for one CUcontext, whoever made it.
#pragma once
#include "backends/cuda/driver.hpp"
#include "backends/cuda/memory.hpp"
#include "backends/cuda/streams.hpp"
#include "backends/device.hpp"
#include "core/cleanup.hpp"

#include <atomic>
#include <functional>

namespace dlf::cuda {

class Context final : public Device, public std::enable_shared_from_this<Context> {
public:
  struct Identity {
    CUcontext handle;
    int32_t ordinal;
    CUgreenCtx green = nullptr;
    std::shared_ptr<Context> primary; // of a green context
    bool capped = false;              // made with exec affinity
  };

  explicit Context(Identity identity);
  ~Context() override;
  Context(const Context &) = delete;
  Context &operator=(const Context &) = delete;

  static Context &of(Device *device) { return static_cast<Context &>(*device); }

  CUcontext handle() const { return identity_.handle; }
  CUgreenCtx green() const { return identity_.green; }
  Context &home() override { return identity_.primary ? *identity_.primary : *this; }
  // False once the application has reset the context, or has made another with the same handle.
  bool exists() const;
  // Throws DEVICE_LOST if it has been reset, or has faulted.
  void require_usable() override;
  // Whether pinned memory has the same address for kernels as for the host.
  bool maps_pinned() const { return maps_pinned_; }

  // Runs `calls` with the home context current: a green one may be current on one thread only, and need not be.
  void enter(FunctionRef<void()> calls);
  // The same for giving things back, which cannot fail. It does nothing if they are gone already. If the driver
  // will not enter the context now, `calls` is kept for the next time, so it owns what it frees.
  template <class Calls> void free(Calls calls) noexcept {
    if (!home().enter_to_free([&] { calls(); }))
      ignoring_errors([&] { home().owe([kept = std::make_shared<Calls>(std::move(calls))] { (*kept)(); }); });
  }

  // Destroys the CUcontext along with this object.
  void own() { owned_ = true; }
  // The CUcontext outlives this object, as a primary one does that we have retained.
  void keep() { kept_ = true; }
  // Counts a handle of the application's. We leave nothing in a borrowed context after the last one.
  std::shared_ptr<Device> hold();
  // Whether the CUcontext is sure not to be destroyed behind our back, so that it may be touched at any time.
  bool held() const { return owned_ || kept_ || holds_ > 0; }

  // It waits for every running kernel, so it is done as soon as a context is seen.
  void load_kernels();

  BlockCache &memory() { return home().memory_; }
  StreamPool &streams() { return streams_; }

  std::shared_ptr<Device> shared() override { return shared_from_this(); }
  // Jobs among its GPU's memory and pinned memory, flat ones to or from another GPU, and an array's cells as they are.
  Acceptance accepts(const Job &job) const override;
  bool reaches_factors(const Job &job) const override;
  bool reaches(const Transform &transform, const dlf::Operand &operand) const override;
  Memory staging_memory() const override { return Memory::pinned; }
  Detached detach(Job &job, Side side) const override;
  std::string describe(const Job &job) const override;
  std::unique_ptr<Block> allocate(Memory memory, int64_t bits, std::optional<Stream> maker) override;
  std::unique_ptr<Block> take_slot(Memory memory, int64_t bytes) override;
  void trim() override;
  void with_queue(void *stream, FunctionRef<void(Queue &)> use) override;
  void *public_stream() override;
  std::unique_ptr<Lease> lease() override;
  std::unique_ptr<Lease> lease_behind(const Stream &leader, uint64_t capture) override;

private:
  class CudaQueue;

  void read_info();
  // False if it should be tried again.
  bool enter_to_free(FunctionRef<void()> calls) noexcept;
  void owe(std::function<void()> calls);
  void free_what_is_owed();
  void free_everything() noexcept;

  Identity identity_;
  std::optional<uint64_t> id_; // a driver may give none for a green context
  bool maps_pinned_ = false;
  std::atomic<bool> owned_, kept_, kernels_loaded_;
  std::atomic<int> holds_;
  std::atomic<int32_t> fatal_result_;
  StreamPool streams_{*this};
  BlockCache memory_{*this}; // after streams_, to which its fences give their events back
  std::mutex owed_mutex_;
  std::vector<std::function<void()>> owed_;
};

} // namespace dlf::cuda
