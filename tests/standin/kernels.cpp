// Runs the kernels' own source on the CPU: each block in turn, each phase in turn, each thread in turn.
#include "kernels.hpp"

#include "backends/cuda/kernels/table.hpp"
#include "kernels_program.hpp"

#include <algorithm>
#include <array>
#include <cfenv>
#include <cstdio>
#include <span>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

namespace standin {
namespace {

constexpr int invalid_value = 1, illegal_address = 700, misaligned_address = 716, launch_failed = 719;

[[noreturn]] void fault(int result, const char *what, uint64_t address, size_t bytes) {
  std::array<char, 160> text{};
  std::snprintf(text.data(), text.size(), "%s: %zu bytes at 0x%llx", what, bytes,
                static_cast<unsigned long long>(address));
  throw Fault(result, text.data());
}

bool holds(const Region &region, uint64_t address, size_t bytes) {
  return address - region.address < region.size && bytes <= region.size - (address - region.address);
}

// A GPU rounds to nearest and keeps subnormals, whatever the calling thread does.
class DefaultFloatEnvironment {
public:
  DefaultFloatEnvironment() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultFloatEnvironment() { std::fesetenv(&saved_); }

private:
  std::fenv_t saved_{};
};

// The state of one launch, which checks each access.
class Machine {
public:
  Machine(Gpu &gpu, std::span<std::byte> parameter, std::span<std::byte> shared)
      : gpu_(gpu), parameter_(region_of(parameter)), shared_(region_of(shared)), writers_(shared.size()) {
    current = this;
  }
  ~Machine() { current = nullptr; }

  Gpu &gpu() { return gpu_; }

  void start_block() {
    std::fill_n(shared_.bytes, shared_.size, std::byte{0xcd});
    std::ranges::fill(writers_, 0);
  }
  void start_thread(int phase, uint32_t thread) { running_ = (phase + 1) << thread_bits | thread; }

  const std::byte *read(uint64_t address, size_t bytes) { return find(last_read_, address, bytes); }
  const std::byte *read_generic(uint64_t address, size_t bytes) {
    if (address % bytes == 0 && holds(parameter_, address, bytes))
      return parameter_.bytes + (address - parameter_.address);
    return read(address, bytes);
  }

  std::byte *write(uint64_t address, size_t bytes) {
    std::byte *at = find(last_written_, address, bytes);
    if (address / page_bytes != page_number_) {
      page_number_ = address / page_bytes;
      page_ = &written_[page_number_];
    }
    uint64_t &bits = (*page_)[address % page_bytes / 64];
    const uint64_t mask = ((uint64_t{1} << bytes) - 1) << address % 64;
    if ((bits & mask) && !repeats_)
      fault(launch_failed, "a launch writes a byte twice", address, bytes);
    bits |= mask;
    return at;
  }

  // Any number of threads may set one flag, but none may store anything else there.
  std::byte *write_flag(uint64_t address) {
    return flags_.insert(address).second ? write(address, 4) : find(last_written_, address, 4);
  }

  void check_shared(const void *at, size_t bytes, bool writing) {
    const uint64_t offset = reinterpret_cast<uint64_t>(at) - shared_.address;
    if (!holds(shared_, shared_.address + offset, bytes))
      fault(illegal_address, "outside shared memory", offset, bytes);
    if (offset % bytes != 0)
      fault(misaligned_address, "misaligned in shared memory", offset, bytes);
    for (uint16_t &writer : std::span(writers_).subspan(offset, bytes)) {
      if (writer != running_ && writer >> thread_bits == running_ >> thread_bits)
        fault(launch_failed, "another thread writes this shared memory in the same phase", offset, bytes);
      if (writing)
        writer = running_;
    }
  }

  // Where destination indexes repeat, writing a byte twice is the caller's doing.
  void note_destination(uint64_t slice, uint64_t entry) {
    if (std::exchange(last_slice_, slice) != slice)
      repeats_ |= slice_of_entry_.try_emplace(entry, slice).first->second != slice;
  }

  [[gnu::tls_model("initial-exec")]] static inline thread_local Machine *current = nullptr;

private:
  static constexpr int thread_bits = 10;
  static constexpr uint64_t page_bytes = 16384;
  using Page = std::array<uint64_t, page_bytes / 64>; // a bit for each byte

  static Region region_of(std::span<std::byte> bytes) {
    return {reinterpret_cast<uint64_t>(bytes.data()), bytes.size(), bytes.data()};
  }

  std::byte *find(Region &last, uint64_t address, size_t bytes) {
    if ((address & (bytes - 1)) || !holds(last, address, bytes)) [[unlikely]]
      last = look_up(address, bytes);
    return last.bytes + (address - last.address);
  }

  [[gnu::noinline]] Region look_up(uint64_t address, size_t bytes) {
    if (address % bytes != 0)
      fault(misaligned_address, "misaligned access", address, bytes);
    for (const Region &region : recent_)
      if (holds(region, address, bytes))
        return region;
    const Region region = gpu_.region(address);
    if (!holds(region, address, bytes))
      fault(illegal_address, "access past the end of an allocation", address, bytes);
    return recent_[lookups_++ % recent_.size()] = region;
  }

  Gpu &gpu_;
  Region parameter_, shared_, last_read_{}, last_written_{};
  std::array<Region, 8> recent_{};
  size_t lookups_ = 0;

  std::unordered_map<uint64_t, Page> written_;
  uint64_t page_number_ = ~uint64_t{0};
  Page *page_ = nullptr;
  std::unordered_set<uint64_t> flags_;

  std::vector<uint16_t> writers_; // of each shared byte, the phase and thread that wrote it last
  uint16_t running_ = 0;

  std::unordered_map<uint64_t, uint64_t> slice_of_entry_;
  uint64_t last_slice_ = ~uint64_t{0};
  bool repeats_ = false;
};

template <int bytes> dlf::cuda::Vector<bytes> vector_at(const void *at) {
  dlf::cuda::Vector<bytes> vector{};
  std::memcpy(&vector, at, bytes);
  return vector;
}

} // namespace

void execute(const Program &program, const void *parameter, uint32_t blocks, uint32_t threads, Gpu &gpu) {
  if (blocks == 0 || blocks > INT32_MAX || threads == 0 || threads > dlf::cuda::block_threads)
    throw Fault(invalid_value, "a launch has a grid or block that its kernel cannot take");
  // Copies, aligned as on a GPU.
  std::vector<std::byte> own_parameter(program.parameter_size), shared(program.shared_size);
  std::memcpy(own_parameter.data(), parameter, own_parameter.size());

  const DefaultFloatEnvironment environment;
  Machine machine(gpu, own_parameter, shared);
  for (uint32_t block = 0; block < blocks; block++) {
    machine.start_block();
    for (int phase = 0; phase < program.phases; phase++)
      for (uint32_t thread = 0; thread < threads; thread++) {
        machine.start_thread(phase, thread);
        program.run(phase, own_parameter.data(), shared.data(), {block, thread});
      }
  }
}

const Kernel *find_kernel(std::string_view name) {
  using namespace dlf::cuda;
  static constexpr Kernel kernels[] = {
#define DLF_KERNEL(name, ...) kernel_of<__VA_ARGS__>("dlf_" #name),
      DLF_KERNELS(DLF_KERNEL)
#undef DLF_KERNEL
  };
  const Kernel *found = std::ranges::find(kernels, name, &Kernel::name);
  return found == std::end(kernels) ? nullptr : found;
}

} // namespace standin

namespace dlf::cuda {

using standin::Machine;

// Out of line, so that a hundred kernels compile quickly.
template <int bytes> [[gnu::noinline]] Vector<bytes> load(uint64_t address) {
  return standin::vector_at<bytes>(Machine::current->read(address, bytes));
}

template <int bytes> [[gnu::noinline]] Vector<bytes> load_generic(uint64_t address) {
  return standin::vector_at<bytes>(Machine::current->read_generic(address, bytes));
}

template <int bytes> [[gnu::noinline]] void store(uint64_t address, const Vector<bytes> &vector) {
  std::memcpy(Machine::current->write(address, bytes), &vector, bytes);
}

template <int bytes> [[gnu::noinline]] Vector<bytes> load_shared(const void *at) {
  Machine::current->check_shared(at, bytes, false);
  return standin::vector_at<bytes>(at);
}

template <int bytes> [[gnu::noinline]] void store_shared(void *at, const Vector<bytes> &vector) {
  Machine::current->check_shared(at, bytes, true);
  std::memcpy(at, &vector, bytes);
}

void set_flag(uint64_t address) {
  constexpr uint32_t one = 1;
  std::memcpy(Machine::current->write_flag(address), &one, sizeof one);
}

void note_destination(uint64_t slice, uint64_t entry) { Machine::current->note_destination(slice, entry); }

Vector<16> read_surface(uint64_t surface, uint32_t x_bytes, uint32_t y) {
  return load<16>(Machine::current->gpu().surface_address(surface, x_bytes, y));
}

void write_surface(uint64_t surface, uint32_t x_bytes, uint32_t y, const Vector<16> &vector) {
  store(Machine::current->gpu().surface_address(surface, x_bytes, y), vector);
}

Vector<16> read_texture(uint64_t texture, uint32_t x, uint32_t y) {
  return same_bits<Vector<16>>(Machine::current->gpu().texel(texture, x, y));
}

// For the faulty kernels that test the executor.
template Vector<4> load<4>(uint64_t);
template Vector<4> load_shared<4>(const void *);
template void store<4>(uint64_t, const Vector<4> &);
template void store_shared<4>(void *, const Vector<4> &);

} // namespace dlf::cuda
