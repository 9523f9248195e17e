#include "backends/host/small_slices.hpp"

#include "backends/host/run.hpp"
#include "trial.hpp"

#include <catch2/catch_test_macros.hpp>

namespace dlf::host {
namespace {

void require_exact(Type type, const std::vector<Axis> &axes, Random &random) {
  for (const auto [dst_index, src_index] : {std::pair{false, true}, {true, false}, {true, true}}) {
    const Trial trial({{element_of(type), element_of(type)}, axes, false, false, dst_index, src_index}, random);
    REQUIRE(has_small_slices(trial.job()));
    run({&trial.job(), 1});
    REQUIRE(trial.take_fault() == no_fault);
  }
}

TEST_CASE("indexed rows of every small size are exact") {
  Random random = seeded(1);
  for (int64_t bytes = 2; bytes < 64; bytes++)
    require_exact(Type::uint8, {{bytes, 1, 1}, {1500, bytes + 1, bytes}}, random);
}

TEST_CASE("indexed elements, columns and short rows with gaps are exact, on several threads too") {
  Random random = seeded(2);
  for (const Type type : {Type::uint8, Type::float32, Type::complex128}) {
    require_exact(type, {{100'001, 1, 1}}, random);
    require_exact(type, {{70, 3000, 3000}, {3, 300'000, -300'000}, {1100, 1, 1}}, random);
    require_exact(type, {{5, 2, -3}, {20'000, 10, 16}}, random);
  }
}

} // namespace
} // namespace dlf::host
