#include "backends/host/pipeline.hpp"

#include <algorithm>
#include <array>
#include <cstring>

namespace dlf::host {
namespace {

// Elements between one stage and the next. Both buffers stay in the first-level cache.
constexpr int64_t chunk = 512;
constexpr int64_t widest_element = 16;

Factor advanced(Factor factor, int64_t elements) {
  return {factor.values + (factor.varies ? elements * sizeof(float) : 0), factor.varies};
}

void run_stages(const Pipeline &pipeline, std::byte *out, const std::byte *in, int64_t count,
                const Operands &operands) {
  alignas(64) std::array<std::array<std::byte, chunk * sizeof(double)>, 2> between;
  const size_t last = pipeline.stages.size() - 1;
  for (size_t i = 0; i < last; i++) {
    pipeline.stages[i](between[i % 2].data(), in, count, operands);
    in = between[i % 2].data();
  }
  pipeline.stages[last](out, in, count, operands);
}

// A run too short for the stages, filled up with zeros.
template <size_t Size> struct Padded {
  Padded(const std::byte *values, int64_t count, int64_t size) {
    std::memcpy(bytes.data(), values, count * size);
    std::memset(bytes.data() + count * size, 0, (shortest_run - count) * size);
  }
  std::array<std::byte, shortest_run * Size> bytes;
};

void run_short(const Pipeline &pipeline, std::byte *out, const std::byte *in, int64_t count, Factor scale,
               Factor bias) {
  const Padded<widest_element> source(in, count, unpacked_bytes(pipeline.rule.from.bits));
  const Padded<sizeof(float)> scales(scale.values, scale.varies ? count : 1, sizeof(float));
  const Padded<sizeof(float)> biases(bias.values, bias.varies ? count : 1, sizeof(float));
  std::array<std::byte, shortest_run * widest_element> result;
  run_stages(pipeline, result.data(), source.bytes.data(), shortest_run,
             {pipeline.rule, {scales.bytes.data(), scale.varies}, {biases.bytes.data(), bias.varies}});
  std::memcpy(out, result.data(), count * unpacked_bytes(pipeline.rule.to.bits));
}

} // namespace

void Pipeline::operator()(std::byte *out, const std::byte *in, int64_t count, Factor scale, Factor bias) const {
  if (count < shortest_run)
    return run_short(*this, out, in, count, scale, bias);
  const int64_t step = stages.size() == 1 ? count : chunk;
  for (int64_t done = 0; done < count; done += step) {
    // A short last chunk starts early, and converts some elements again.
    const int64_t first = std::min(done, count - shortest_run);
    run_stages(*this, out + first * unpacked_bytes(rule.to.bits), in + first * unpacked_bytes(rule.from.bits),
               std::min(step, count - first), {rule, advanced(scale, first), advanced(bias, first)});
  }
}

} // namespace dlf::host
