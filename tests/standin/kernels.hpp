// The library's real kernel source, compiled for the CPU, as the stand-in driver sees it.
#pragma once
#include <array>
#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

namespace standin {

// What a kernel did wrong. It ends the context, with `result` as its CUresult.
struct Fault : std::runtime_error {
  Fault(int result, const std::string &what) : std::runtime_error(what), result(result) {}
  int result;
};

// One allocation: its device addresses, and where the stand-in keeps its bytes.
struct Region {
  uint64_t address, size;
  std::byte *bytes;
};

// The GPU that a kernel runs on.
class Gpu {
public:
  virtual ~Gpu() = default;
  // The allocation that holds `address`, which stays valid during the launch. Throws Fault if this GPU cannot reach it.
  virtual Region region(uint64_t address) = 0;
  // The device address of 16 bytes of a surface, and what a texture gives. Both throw Fault outside the array.
  virtual uint64_t surface_address(uint64_t /*surface*/, uint32_t /*x_bytes*/, uint32_t /*y*/) {
    throw std::logic_error("this GPU has no arrays");
  }
  virtual std::array<float, 4> texel(uint64_t /*texture*/, uint32_t /*x*/, uint32_t /*y*/) {
    throw std::logic_error("this GPU has no arrays");
  }
};

struct Kernel {
  const char *name;
  size_t parameter_size;
  // Throws Fault for an access that is out of bounds or misaligned, and for two threads that write one byte.
  void (*run)(const void *parameter, uint32_t blocks, uint32_t threads, Gpu &gpu);
};

// NULL if there is none.
const Kernel *find_kernel(std::string_view name);

} // namespace standin
