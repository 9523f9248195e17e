// The executor must catch what a GPU would punish, or get wrong only sometimes.
#include "backends/cuda/kernels/launch.hpp"
#include "rig.hpp"
#include "standin/kernels_program.hpp"

#include <catch2/catch_test_macros.hpp>

using namespace dlf::cuda;

namespace {

enum class Access : uint8_t { load, store, set_flag, store_shared, load_neighbour_early, load_neighbour_late };

// Each thread makes one kind of access, `step` bytes after the thread before.
struct Probe {
  static constexpr int phases = 2;
  struct Parameter {
    Access access;
    uint64_t address, step;
  };
  struct Shared {
    std::byte bytes[16];
  };

  template <int phase> static void run(const Parameter &p, Shared &shared, Thread thread) {
    const uint64_t at = p.address + (thread.block * 2 + thread.index) * p.step;
    if (phase == 0 && p.access == Access::load)
      load<4>(at);
    else if (phase == 0 && p.access == Access::store)
      store<4>(at, {});
    else if (phase == 0 && p.access == Access::set_flag)
      set_flag(at);
    else if (phase == 0)
      store_shared<4>(reinterpret_cast<void *>(reinterpret_cast<uint64_t>(&shared) + at), {});
    if (p.access == (phase == 0 ? Access::load_neighbour_early : Access::load_neighbour_late))
      load_shared<4>(&shared);
  }
};

// Of two threads in each of two blocks, on 16 bytes.
int result_of(Access access, int64_t offset, uint64_t step) {
  rig::Rig gpu;
  const Probe::Parameter parameter{access, (access <= Access::set_flag ? gpu.allocate(16) : 0) + offset, step};
  try {
    standin::kernel_of<Probe>("probe").run(&parameter, 2, 2, gpu);
  } catch (const standin::Fault &fault) {
    return fault.result;
  }
  return 0;
}

constexpr int illegal_address = 700, misaligned_address = 716, launch_failed = 719;

} // namespace

TEST_CASE("the executor checks the bounds and alignment of every access") {
  for (const Access access : {Access::load, Access::store, Access::set_flag, Access::store_shared}) {
    CAPTURE(access);
    CHECK(result_of(access, 0, 4) == 0);
    CHECK(result_of(access, 4, 4) == illegal_address);
    CHECK(result_of(access, -4, 4) == illegal_address);
    CHECK(result_of(access, 2, 4) == misaligned_address);
  }
}

TEST_CASE("the executor finds threads that race") {
  CHECK(result_of(Access::load, 0, 0) == 0);
  CHECK(result_of(Access::set_flag, 0, 0) == 0);
  CHECK(result_of(Access::store, 0, 0) == launch_failed);
  CHECK(result_of(Access::store_shared, 0, 0) == launch_failed);
  CHECK(result_of(Access::load_neighbour_early, 0, 4) == launch_failed);
  CHECK(result_of(Access::load_neighbour_late, 0, 4) == 0);
}

TEST_CASE("the executor has every kernel that the library names, and no other") {
  for (const char *name : kernel_names())
    CHECK(standin::find_kernel(name));
  CHECK_FALSE(standin::find_kernel("dlf_missing"));
}
