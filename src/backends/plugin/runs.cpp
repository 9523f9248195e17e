#include "backends/plugin/runs.hpp"

#include "plan/mirror.hpp"

#include <vector>

namespace dlf::plugin {
namespace {

void set_bits(std::span<uint8_t> mask, int64_t first, int64_t count) {
  for (const int64_t end = first + count; first < end;) {
    const int64_t bits = std::min(8 - first % 8, end - first);
    mask[first / 8] |= ((1U << bits) - 1) << first % 8;
    first += bits;
  }
}

// Sets the bits of the source's elements along the first `axes` axes.
void mark_elements(std::span<uint8_t> mask, const Job &job, size_t axes, int64_t bit) {
  const Axis &axis = job.nest[axes - 1];
  const int bits = job.conversion.from.bits;
  if (axes == 1 && axis.src == 1)
    return set_bits(mask, bit, axis.extent * bits);
  for (int64_t i = 0; i < axis.extent; i++, bit += axis.src * bits)
    axes == 1 ? set_bits(mask, bit, bits) : mark_elements(mask, job, axes - 1, bit);
}

} // namespace

void read_runs(Context &context, const Job &job) {
  auto *host = reinterpret_cast<std::byte *>(job.dst.base);
  Runs(job, &Axis::src).for_each([&](const Runs::Rows &rows) {
    context.read(Range::of(job.src, rows.original * 8, rows.bytes), host + rows.mirror, rows.count, rows.pitch);
  });
}

void write_runs(Context &context, const Job &job) {
  auto *host = reinterpret_cast<std::byte *>(job.src.base);
  const Runs runs(job, &Axis::dst);
  // The bits of the mirror that are the job's own, from the byte `first` on.
  const int64_t first = job.src.offset_bits >> 3;
  std::vector<uint8_t> mask(runs.has_spare_bits() ? (extent_of(job, &Axis::src).end + 7) / 8 - first : 0);
  if (!mask.empty())
    mark_elements(mask, job, job.nest.size(), job.src.bit());

  std::vector<std::byte> old;
  runs.for_each([&](const Runs::Rows &rows) {
    const Range range = Range::of(job.dst, rows.original * 8, rows.bytes);
    // The other bits are read just before each write, since two runs may share a byte too.
    if (!mask.empty()) {
      old.resize(rows.bytes * rows.count);
      context.read(range, old.data(), rows.count, rows.pitch);
      for (size_t i = 0, at = rows.mirror; i < old.size(); i++, at++) {
        const std::byte own{mask[at - first]};
        host[at] = (host[at] & own) | (old[i] & ~own);
      }
    }
    context.write(range, host + rows.mirror, rows.count, rows.pitch);
  });
}

} // namespace dlf::plugin
