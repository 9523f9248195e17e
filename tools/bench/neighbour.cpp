#include "neighbour.hpp"

#include <array>

namespace dlf::tool {
namespace {

// Every thread spins on the GPU's clock for as many nanoseconds as it is given.
constexpr const char *neighbour_ptx = R"(
.version 6.3
.target sm_75
.address_size 64
.visible .entry neighbour(.param .u64 duration) {
  .reg .u64 %end, %now;
  .reg .pred %early;
  ld.param.u64 %end, [duration];
  mov.u64 %now, %globaltimer;
  add.u64 %end, %end, %now;
spin:
  mov.u64 %now, %globaltimer;
  setp.lt.u64 %early, %now, %end;
  @%early bra spin;
  ret;
}
)";

// An SM holds 1024 to 2048 threads. Where it is fewer than these, the blocks run in two waves.
constexpr unsigned blocks_per_sm = 4, threads_per_block = 512;

} // namespace

Neighbour::Neighbour(const Driver &driver, dlf_context *context)
    : driver_(driver), stream_(info_of(context).stream), sm_count_(sm_count_of(context)),
      library_(nullptr, reinterpret_cast<int (*)(void *)>(driver.find("cuLibraryUnload", 12000))) {
  void *library = nullptr, *none = nullptr;
  driver.call("cuLibraryLoadData", 12000, &library, neighbour_ptx, none, none, 0U, none, none, 0U);
  library_.reset(library);
  driver.call("cuLibraryGetKernel", 12000, &kernel_, library, "neighbour");
  // The first launch loads it.
  start({});
  wait();
}

void Neighbour::start(std::chrono::nanoseconds duration) const {
  uint64_t nanoseconds = duration.count();
  std::array<void *, 1> parameters{&nanoseconds};
  driver_.call("cuLaunchKernel", 4000, kernel_, sm_count_ * blocks_per_sm, 1U, 1U, threads_per_block, 1U, 1U, 0U,
               stream_, parameters.data(), static_cast<void **>(nullptr));
}

} // namespace dlf::tool
