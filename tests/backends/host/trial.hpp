// Host jobs with memory of their own, and the bytes that a plain loop over `Converter` leaves in it.
#pragma once
#include "backends/host/simd.hpp"
#include "plan/job.hpp"

#include <memory>
#include <random>
#include <span>
#include <string>
#include <vector>

namespace dlf::host {

using Random = std::mt19937_64;

// Seeds are fixed, so that a failure belongs to the change that caused it.
inline Random seeded(uint64_t seed) { return Random(seed); }

inline constexpr std::string_view no_fault;

inline int64_t between(Random &random, int64_t low, int64_t high) {
  return std::uniform_int_distribution<int64_t>(low, high)(random);
}

const char *name_of(Type type);

// Random bytes between two pages that fault.
class FencedBytes {
public:
  FencedBytes(size_t size, Random &random);

  std::span<std::byte> pages() const { return pages_; }
  // Against one fence or the other, or else at any alignment.
  std::byte *data() const { return data_; }

private:
  std::shared_ptr<void> mapping_;
  std::span<std::byte> pages_;
  std::byte *data_;
};

// A job without places. Its axes have any order and signs, and the last counts slices if there is an index.
struct Layout {
  Conversion conversion;
  std::vector<Axis> axes;
  bool scale = false, bias = false, dst_index = false, src_index = false;
};

// Any types, axes, steps, factors and indexes, with at most about `elements`.
Layout random_layout(Random &random, int64_t elements);

class Trial {
public:
  Trial(const Layout &layout, Random &random);

  const Job &job() const { return job_; }
  // Runs every tile on this thread.
  void run(const Simd &simd, bool non_temporal) const;
  // `no_fault` if the destination's pages are right, but for the bits of NaNs that a conversion made. Puts their old
  // bytes back.
  std::string take_fault() const;

private:
  Place place(const Layout &layout, int64_t Axis::*stride, int bits, Random &random);
  Place factors(const Layout &layout, int64_t Axis::*stride, Random &random);
  Index index(int64_t slices, Random &random);

  Job job_;
  std::vector<FencedBytes> memory_; // the destination's first
  std::vector<std::byte> before_, expected_;
};

// Equal, or NaN in the same places.
bool same_value(Bits one, Bits other, const Format &format);

} // namespace dlf::host
