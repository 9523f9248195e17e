// What the library keeps for one CUcontext, whoever made it.
#pragma once
#include "backends/cuda/driver.hpp"
#include "backends/cuda/memory.hpp"
#include "backends/cuda/streams.hpp"
#include "backends/device.hpp"
#include "core/function_ref.hpp"

#include <atomic>

namespace dlf::cuda {

// Handles are reused, and survive a reset; this number does neither. It is empty for a handle that the driver refuses.
std::optional<uint64_t> context_id(CUcontext handle);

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
  // Whether pinned memory has the same address for kernels as for the host.
  bool maps_pinned() const { return maps_pinned_; }

  // Runs `calls` with the home context current: a green one may be current on one thread only, and need not be.
  void enter(FunctionRef<void()> calls);
  // The same for giving things back, which cannot fail. It does nothing, and says so, if they are gone already.
  bool enter_to_free(FunctionRef<void()> calls) noexcept;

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

  void *public_stream() override;
  std::unique_ptr<Block> allocate(Memory memory, int64_t bits, std::optional<Stream> maker) override;
  std::unique_ptr<Block> take_slot(Memory memory) override;
  void trim() override;
  bool reaches_factors(const Job &job) const override;
  std::string describe(const Job &job) const override;
  void run(void *stream, std::span<const Job> jobs) override;
  std::unique_ptr<Lease> lease(std::optional<Stream> leader, uint64_t capture) override;
  std::unique_ptr<Fence> fence(void *stream) override;
  void drain(void *stream) override;
  uint64_t capture(void *stream) override;

private:
  void read_info();
  void free_everything() noexcept;

  Identity identity_;
  std::optional<uint64_t> id_;
  bool maps_pinned_ = false;
  std::atomic<bool> owned_, kept_, kernels_loaded_;
  std::atomic<int> holds_;
  std::atomic<int32_t> fatal_result_;
  StreamPool streams_{*this};
  BlockCache memory_{*this}; // after streams_, to which its fences give their events back
};

} // namespace dlf::cuda
