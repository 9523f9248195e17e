// A memory of the simulated design, such as `reg [11:0] weights [0:255]`, as bytes.
//
// Its words make one string of bits, from bit 0 of the word with the lowest index up. So words of 32 bits are
// little-endian int32, and words of 4 bits are packed int4. Bits after the last word read as zero.
#pragma once
#include "vpi/vpi.h"

#include <cstddef>
#include <memory>
#include <string>

namespace dlf::plugins::vpi {

// Throws UNAVAILABLE unless this process is a simulator.
void require_simulator();

class Memory {
public:
  // Throws unless the handle is a memory's.
  explicit Memory(void *handle);

  std::string name() const;
  uint64_t size() const { return (bits_ + 7) / 8; }
  // Throws if one of these bits is x or z.
  void read(uint64_t offset, uint64_t bytes, std::byte *host) const;
  // The other bits of a word keep their values, even unknown ones.
  void write(uint64_t offset, uint64_t bytes, const std::byte *host) const;

private:
  struct Free {
    void operator()(vpiHandle object) const;
  };
  using Handle = std::unique_ptr<vpi_object, Free>;

  // The part of one word that a read or write covers.
  struct Field {
    int32_t index;
    uint64_t first, count; // bits of the word
    uint64_t host_bit;
  };

  template <class Visit> void for_each_field(uint64_t offset, uint64_t bytes, Visit visit) const;
  Handle word_at(int32_t index) const;

  vpiHandle handle_;
  int32_t lowest_ = 0; // index
  uint64_t width_ = 0, bits_ = 0;
};

} // namespace dlf::plugins::vpi
