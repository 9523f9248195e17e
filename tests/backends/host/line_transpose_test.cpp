#include "backends/host/line_transpose.hpp"

#include "trial.hpp"

#include <catch2/catch_test_macros.hpp>

#include <algorithm>

namespace dlf::host {
namespace {

constexpr std::array one_type_of_each_size{Type::uint8, Type::float16, Type::float32, Type::float64, Type::complex128};

const Simd &simd() { return supported_simd().back(); }

void skip_without_lines() {
  if (!simd().layouts->lines)
    SKIP("this processor's vectors are shorter than a cache line");
}

// Runs the steps whole, and then as short ranges from the last to the first. Returns false if the job is for tiles.
bool require_exact(const Conversion &conversion, const std::vector<Axis> &axes, Random &random) {
  const Trial trial({conversion, axes}, random);
  const std::optional<LineTranspose> lines = LineTranspose::of(trial.job(), simd());
  if (!lines)
    return false;
  for (const int64_t longest : {INT64_MAX, int64_t{4}}) {
    for (int64_t last = lines->step_count(); last > 0;) {
      const int64_t first = std::max<int64_t>(last - between(random, longest / 4, longest), 0);
      lines->run(first, last);
      last = first;
    }
    simd().layouts->fence();
    REQUIRE(trial.take_fault() == no_fault);
  }
  return true;
}

TEST_CASE("transposes by lines are exact wherever a row or a column ends") {
  skip_without_lines();
  Random random = seeded(1);
  for (const Type type : one_type_of_each_size) {
    const Conversion copy = copying(element_of(type));
    const int64_t bytes = element_of(type).bytes(), line = cache_line / bytes;
    for (int64_t columns = 8 * line + 1; columns <= 12 * line + 1; columns += between(random, 1, 1 + line / 8)) {
      const int64_t rows = (128 + between(random, 1, 2 * line)) | 1, gap = between(random, 0, 1) * 3;
      CHECK(require_exact(copy, {{columns, 1, rows}, {rows, columns + gap, 1}}, random));
    }
    // Several panels, read backwards; and the shortest columns.
    CHECK(require_exact(copy, {{3 * line, 1, -3203}, {3201, 3 * line + 1, 1}}, random));
    CHECK(require_exact(copy, {{2001, 1, 48 / bytes}, {48 / bytes, 2001, 1}}, random));
  }
}

TEST_CASE("transposes by lines convert exactly") {
  skip_without_lines();
  Random random = seeded(3);
  for (const Type from : {Type::float64, Type::float32, Type::bfloat16, Type::float8_e4m3fn, Type::int16, Type::bool8})
    for (const Type to : {Type::complex128, Type::int64, Type::float32, Type::float16, Type::int8}) {
      // The last panel of the larger types has few rows.
      const int64_t columns = between(random, 160, 200), rows = 768 + between(random, 1, 70);
      CHECK(
          require_exact({element_of(from), element_of(to)}, {{columns, 1, rows | 1}, {rows, columns + 1, 1}}, random));
    }
}

TEST_CASE("random permutations by lines equal a plain loop, and touch no other byte") {
  skip_without_lines();
  Random random = seeded(2);
  for (int taken = 0; taken < 150;) {
    const Type type = one_type_of_each_size[random() % one_type_of_each_size.size()];
    std::vector<Axis> axes(between(random, 2, 5));
    int64_t room = 400'000 / element_of(type).bytes();
    for (Axis &axis : axes) {
      axis.extent =
          &axis == &axes.back() ? room : between(random, 1, std::min<int64_t>(room, 1 << between(random, 1, 9)));
      room /= axis.extent;
    }
    for (const auto side : {&Axis::src, &Axis::dst}) {
      std::ranges::shuffle(axes, random);
      for (int64_t stride = 1; Axis &axis : axes) {
        axis.*side = between(random, 0, 11) == 0 ? -stride : stride;
        stride = stride * axis.extent + (between(random, 0, 5) == 0);
      }
    }
    const Type from = type == Type::complex128 || between(random, 0, 1) ? type : one_type_of_each_size[random() % 4];
    taken += require_exact({element_of(from), element_of(type)}, axes, random);
  }
}

} // namespace
} // namespace dlf::host
