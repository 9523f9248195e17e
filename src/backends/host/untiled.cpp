#include "backends/host/untiled.hpp"

#include "backends/host/default_floats.hpp"

#include <array>
#include <bit>
#include <cstring>
#include <span>

namespace dlf::host {
namespace {

// Planning a tile takes as long as copying this many one by one, on an EPYC 7003.
constexpr int64_t max_few = 512;

template <int64_t Bytes> void copy_each(std::byte *to, const std::byte *from, std::span<const Axis> axes) {
  const Axis axis = axes.back();
  if (axes.size() == 1) {
    for (int64_t i = 0; i < axis.extent; i++)
      std::memcpy(to + i * axis.dst * Bytes, from + i * axis.src * Bytes, Bytes);
    return;
  }
  for (int64_t i = 0; i < axis.extent; i++)
    copy_each<Bytes>(to + i * axis.dst * Bytes, from + i * axis.src * Bytes, axes.first(axes.size() - 1));
}

} // namespace

bool FlatConversion::suits(const Job &job) {
  return job.nest.size() == 1 && job.nest[0].dst == 1 && job.nest[0].src == 1 && !job.indexed() && !job.is_copy() &&
         !job.scaled() && !job.conversion.from.packed() && !job.conversion.to.packed();
}

void FlatConversion::operator()(int64_t first, int64_t last) const {
  const DefaultFloats floats;
  Prefetcher no_prefetch;
  chain_(job_.dst.pointer() + first * job_.conversion.to.bytes(),
         job_.src.pointer() + first * job_.conversion.from.bytes(), last - first, {chain_.rule}, no_prefetch);
}

bool is_few(const Job &job) {
  const auto bytes = static_cast<unsigned>(job.conversion.to.bytes());
  return job.count() <= max_few && job.is_copy() && !job.indexed() && std::has_single_bit(bytes) && bytes <= 16;
}

void copy_few(const Job &job) {
  constexpr std::array by_size{copy_each<1>, copy_each<2>, copy_each<4>, copy_each<8>, copy_each<16>};
  by_size[std::countr_zero<unsigned>(job.conversion.to.bytes())](job.dst.pointer(), job.src.pointer(), job.nest);
}

} // namespace dlf::host
