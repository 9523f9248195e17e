#include "backends/host/pass_chain.hpp"

#include <algorithm>
#include <array>
#include <cstring>

namespace dlf::host {
namespace {

// How many elements go through all passes at a time. The two buffers between passes then stay in the first-level cache.
constexpr int64_t buffered_elements = 512;
constexpr int64_t widest_element = 16;

Factor advanced(Factor factor, int64_t elements) {
  return {factor.values + (factor.varies ? elements * sizeof(float) : 0), factor.varies};
}

void run_passes(const PassChain &chain, std::byte *out, const std::byte *in, int64_t count, PassArguments arguments,
                Prefetcher &prefetcher) {
  arguments.table = &chain.table;
  if (chain.is_fused && prefetcher.is_done())
    return chain.passes[0](out, in, count, arguments);
  // Split the prefetches of the next tile between the conversion's passes and the store step that may follow them. That
  // step prefetches a line for each line that it writes, and is left at most half, the best split on an EPYC 7003.
  const int from = chain.rule.from.bits,
            left_to_store = arguments.non_temporal ? 0 : std::min<int>(from / 2, chain.rule.to.bits);
  const int64_t bits = (from - left_to_store) / std::ssize(chain.passes);
  const auto run = [&](Pass pass, std::byte *result) {
    const uintptr_t next = prefetcher.hand_over(count * bits / 8);
    arguments.prefetch_address = next ? next : reinterpret_cast<uintptr_t>(in);
    arguments.prefetch_bits = next ? bits : 0;
    pass(result, in, count, arguments);
    in = result;
  };
  alignas(64) std::array<std::array<std::byte, buffered_elements * sizeof(double)>, 2> between;
  const size_t last = chain.passes.size() - 1;
  for (size_t i = 0; i < last; i++)
    run(chain.passes[i], between[i % 2].data());
  run(chain.passes[last], out);
}

// A run too short for the passes is copied into a buffer of their minimum length, and its result is copied out of
// another.
void run_short(const PassChain &chain, std::byte *out, const std::byte *in, int64_t count, PassArguments arguments) {
  std::array<std::byte, min_run * widest_element> source, result;
  std::array<std::byte, min_run * sizeof(float)> scales, biases;
  const bool is_one_vector = chain.is_fused && count < min_fused_run;
  const auto padded = [=](std::byte *copy, const std::byte *values, int64_t bytes) {
    // A size that the compiler knows is cleared without a call.
    if (is_one_vector && bytes <= static_cast<int64_t>(sizeof(float)))
      std::memset(copy, 0, min_fused_run * sizeof(float));
    else
      std::memset(copy, 0, min_run * bytes);
    return static_cast<const std::byte *>(std::memcpy(copy, values, count * bytes));
  };
  if (arguments.scale.varies)
    arguments.scale.values = padded(scales.data(), arguments.scale.values, sizeof(float));
  if (arguments.bias.varies)
    arguments.bias.values = padded(biases.data(), arguments.bias.values, sizeof(float));
  in = padded(source.data(), in, unpacked_bytes(chain.rule.from.bits));
  if (is_one_vector) {
    arguments.table = &chain.table;
    chain.passes[0](result.data(), in, min_fused_run, arguments);
  } else {
    Prefetcher no_prefetch;
    run_passes(chain, result.data(), in, min_run, arguments, no_prefetch);
  }
  std::memcpy(out, result.data(), count * unpacked_bytes(chain.rule.to.bits));
}

} // namespace

void PassChain::operator()(std::byte *out, const std::byte *in, int64_t count, const PassArguments &arguments,
                           Prefetcher &prefetcher) const {
  if (passes.empty()) {
    std::memcpy(out, in, count * unpacked_bytes(rule.to.bits));
    return;
  }
  if (count < (is_fused && !arguments.non_temporal ? min_fused_run : min_run))
    return run_short(*this, out, in, count, {rule, arguments.scale, arguments.bias});
  if (passes.size() == 1)
    return run_passes(*this, out, in, count, arguments, prefetcher);
  for (int64_t done = 0; done < count; done += buffered_elements) {
    // If too few elements are left for a pass, it starts earlier, and converts some of them again.
    const int64_t first = std::min(done, count - min_run);
    run_passes(*this, out + first * unpacked_bytes(rule.to.bits), in + first * unpacked_bytes(rule.from.bits),
               std::min(buffered_elements, count - first),
               {rule, advanced(arguments.scale, first), advanced(arguments.bias, first)}, prefetcher);
  }
}

} // namespace dlf::host
