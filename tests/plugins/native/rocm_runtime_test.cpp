// On AMD's own runtime.
#include "rocm/hip.h"
#include "support/fresh_process.hpp"
#include "support/handles.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <dlfcn.h>

#include <filesystem>

using namespace suite;

TEST_CASE("without AMD's driver the runtime is not loaded") {
  if (!in_fresh_process())
    return;
  if (std::filesystem::exists("/dev/kfd") || std::filesystem::exists("/dev/dxg"))
    SKIP("this machine may have AMD's driver");
  Context context;
  CHECK(outcome(dlf_context_open("rocm", Into(context))) == unavailable("/dev/kfd"));
}

TEST_CASE("without an AMD GPU the runtime's own answer is passed on") {
  if (std::filesystem::exists("/dev/kfd"))
    SKIP("this machine has AMD's driver");
  REQUIRE(dlopen("libamdhip64.so", RTLD_NOW));
  Context context;
  const Outcome opened = outcome(dlf_context_open(GENERATE("rocm", "rocm_host"), Into(context)));
  CHECK(opened == unavailable("hipErrorNoDevice"));
  CHECK(opened.native == hipErrorNoDevice);
}
