// On AMD's own runtime.
#include "rocm/hip.h"
#include "support/handles.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include <filesystem>

using namespace suite;

TEST_CASE("without an AMD GPU the runtime's own answer is passed on") {
  if (std::filesystem::exists("/dev/kfd"))
    SKIP("this machine has AMD's driver");
  Context context;
  const Outcome opened = outcome(dlf_context_open(GENERATE("rocm", "rocm_host"), Into(context)));
  CHECK(opened == unavailable("hipErrorNoDevice"));
  CHECK(opened.native == hipErrorNoDevice);
}
