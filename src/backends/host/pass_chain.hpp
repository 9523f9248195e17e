// A conversion is a short chain of SIMD passes, each of which reads one small buffer and writes the next. For example,
// int8 becomes float8 in two passes: one to float32, and one from there. So every pair of types has a SIMD path, and
// the code grows with the number of types, not with its square.
#pragma once
#include "backends/host/layouts.hpp"
#include "convert/rules.hpp"
#include "core/small_vector.hpp"

#include <cstddef>
#include <cstdint>

namespace dlf::host {

// The scales or biases of a run of elements: one float32 for all, or one each.
struct Factor {
  const std::byte *values;
  bool varies;
};

// What a job without a scale or a bias uses. They change no value, not even a negative zero.
inline constexpr float no_scale = 1.0F, no_bias = -0.0F;

// What 64 codes of a type of at most 8 bits become in a 16-bit float. fused_passes-inl.hpp says which codes, and how.
struct CodeTable {
  static constexpr int size = 64;
  std::array<uint8_t, size> low, high; // the two bytes of each result
  int shift, rebias;
};

// What a pass may need beside its input.
struct PassArguments {
  const Converter &rule;
  Factor scale{reinterpret_cast<const std::byte *>(&no_scale), false};
  Factor bias{reinterpret_cast<const std::byte *>(&no_bias), false};
  bool non_temporal = false; // allowed only if the chain `is_fused`
  // The pass prefetches from this address on, and advances by this many bits for each element that it converts.
  uintptr_t prefetch_address = 0;
  int64_t prefetch_bits = 0;
  const CodeTable *table = nullptr;

  bool scaled() const {
    return static_cast<const void *>(scale.values) != &no_scale || static_cast<const void *>(bias.values) != &no_bias;
  }
};

// The fewest elements that a pass accepts. They fill the widest vector of any instruction set.
inline constexpr int64_t min_run = 64;
// The same for a chain that `is_fused`, when it uses ordinary stores.
inline constexpr int64_t min_fused_run = 32;

// `out` and `in` have any alignment, and do not overlap.
using Pass = void (*)(std::byte *out, const std::byte *in, int64_t count, const PassArguments &arguments);

struct PassChain {
  PassChain() = default;
  explicit PassChain(const Converter &conversion) : rule(conversion) {}

  Converter rule;
  SmallVector<Pass, 8> passes; // none if the bits pass unchanged
  // Whether it is one of the passes of fused_passes-inl.hpp, which go from type to type and apply the factors at once.
  bool is_fused = false;
  CodeTable table; // filled in only if a pass needs it

  // Converts a dense run of any length, in the default floating-point environment. A type smaller than a byte has one
  // byte for each element.
  void operator()(std::byte *out, const std::byte *in, int64_t count, const PassArguments &arguments,
                  Prefetcher &prefetcher) const;
};

using PassChainMaker = PassChain(const Conversion &conversion, bool scaled);

// The size of an element in the runs that a PassChain converts.
constexpr int64_t unpacked_bytes(int bits) { return (bits + 7) / 8; }

} // namespace dlf::host
