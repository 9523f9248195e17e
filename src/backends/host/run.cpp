#include "backends/host/run.hpp"

#include <cfenv>
#include <cstring>

namespace dlf::host {
namespace {

template <class T> T read(const Place &place, int64_t index) {
  T value;
  std::memcpy(&value, place.pointer() + index * static_cast<int64_t>(sizeof value), sizeof value);
  return value;
}

Bits load(Place place, const Element &element, int64_t index) {
  place.offset_bits += index * element.bits;
  Bits bits;
  std::memcpy(static_cast<void *>(&bits), place.pointer(), (place.bit() + element.bits + 7) / 8);
  if (element.packed())
    bits.low = (bits.low >> place.bit()) & rules::ones(element.bits);
  return bits;
}

void store(Place place, const Element &element, int64_t index, Bits bits) {
  place.offset_bits += index * element.bits;
  const size_t bytes = (place.bit() + element.bits + 7) / 8;
  if (element.packed()) {
    uint64_t old = 0;
    std::memcpy(&old, place.pointer(), bytes);
    bits.low = (old & ~(rules::ones(element.bits) << place.bit())) | bits.low << place.bit();
  }
  std::memcpy(place.pointer(), &bits, bytes);
}

bool pick(const std::optional<Index> &index, int64_t &slice) {
  if (!index)
    return true;
  const int64_t entry = slice * index->stride;
  slice = index->wide ? read<int64_t>(index->place, entry) : read<int32_t>(index->place, entry);
  return slice >= 0 && slice < index->limit;
}

void walk(const Job &job, const Converter &convert, size_t axes, Axis at) {
  if (axes == 0) {
    const Bits in = load(job.src, job.conversion.from, at.src);
    store(job.dst, job.conversion.to, at.dst,
          job.scaled() ? convert(in, job.scale ? read<float>(*job.scale, at.scale) : 1.0F,
                                 job.bias ? read<float>(*job.bias, at.bias) : -0.0F)
                       : convert(in));
    return;
  }
  const Axis &axis = job.nest[axes - 1];
  for (int64_t i = 0; i < axis.extent; i++) {
    int64_t dst = i, src = i;
    if (axes < job.nest.size() || (pick(job.dst_index, dst) && pick(job.src_index, src)))
      walk(job, convert, axes - 1,
           {0, at.dst + dst * axis.dst, at.src + src * axis.src, at.scale + i * axis.scale, at.bias + i * axis.bias});
  }
}

} // namespace

void run(std::span<const Job> jobs) {
  for (const Job &job : jobs)
    run_here(job, false);
}

void run_here(const Job &job, bool /*streaming*/) {
  if (const int64_t bytes = job.indexed() ? 0 : job.flat_bytes()) {
    std::memcpy(job.dst.pointer(), job.src.pointer(), bytes);
    return;
  }
  std::fenv_t callers;
  std::fegetenv(&callers);
  std::fesetenv(FE_DFL_ENV);
  walk(job, Converter::of(job.conversion), job.nest.size(), {});
  std::fesetenv(&callers);
}

std::string describe(const Job &job) { return job.flat_bytes() ? "flat" : "gather"; }

} // namespace dlf::host
