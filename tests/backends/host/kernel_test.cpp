#include "backends/host/kernel.hpp"

#include "backends/host/loops.hpp"
#include "trial.hpp"

#include <catch2/catch_test_macros.hpp>

#include <algorithm>
#include <map>

namespace dlf::host {
namespace {

void require_exact(const Layout &layout, Random &random) {
  const Trial trial(layout, random);
  for (const Simd &simd : supported_simd())
    for (const bool streaming : {false, true}) {
      CAPTURE(simd.name, streaming);
      trial.run(simd, streaming);
      REQUIRE(trial.take_fault() == no_fault);
    }
}

Conversion between_types(Type from, Type to) { return {element_of(from), element_of(to)}; }

std::string kernel_of(const Layout &layout) {
  Random random = seeded(0);
  const Trial trial(layout, random);
  const std::string name = Kernel(trial.job(), supported_simd().back(), false).name();
  return name.substr(0, name.find(" ("));
}

constexpr std::array one_type_of_each_size{Type::uint8, Type::float16, Type::float32, Type::float64, Type::complex128};

TEST_CASE("random jobs equal a plain loop, and touch no other byte") {
  Random random = seeded(1);
  for (const auto &[count, elements] : {std::pair{2500, 600}, {1000, 20'000}, {120, 400'000}})
    for (int i = 0; i < count; i++)
      require_exact(random_layout(random, elements), random);
}

TEST_CASE("transposes are exact at every edge of a vector") {
  Random random = seeded(2);
  for (const Type type : one_type_of_each_size)
    for (const int64_t rows : {2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 256, 801})
      for (const int64_t columns : {2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 512})
        require_exact({between_types(type, type), {{columns, 1, rows}, {rows, columns, 1}}}, random);
}

TEST_CASE("transposes whose rows are whole lines are exact, forwards and reversed") {
  Random random = seeded(7);
  for (const Type type : one_type_of_each_size)
    for (const int64_t columns : {64, 192, 448})
      for (const int64_t rows : {16, 37, 700})
        for (const int64_t step : {1, -1})
          require_exact({between_types(type, type), {{columns, 1, rows}, {rows, columns + 64, step}}}, random);
}

TEST_CASE("rows of every length are exact when they are reordered") {
  Random random = seeded(3);
  for (int64_t length = 2; length <= 200; length++)
    require_exact(
        {between_types(Type::uint8, Type::uint8), {{length, 1, 1}, {9, length, 7 * length}, {7, 9 * length, length}}},
        random);
}

TEST_CASE("images are exact when they are turned, converted and normalised at once") {
  Random random = seeded(6);
  for (const Type from : {Type::uint8, Type::float16, Type::bfloat16, Type::float32})
    for (const Type to : {Type::float16, Type::bfloat16, Type::float32})
      for (const int64_t pixels : {257, 4096, 9001}) {
        require_exact({between_types(from, to), {{pixels, 1, 3}, {3, pixels, 1}}}, random);
        require_exact({between_types(from, to), {{pixels, 1, 3}, {3, pixels, 1, 1, 1}}, true, true}, random);
        require_exact({between_types(from, to), {{3, 1, pixels, 1, 0}, {pixels, 3, 1}}, true, true}, random);
      }
}

TEST_CASE("everyday layouts get their own kernels") {
  const Conversion copy = between_types(Type::float16, Type::float16),
                   image = between_types(Type::uint8, Type::float16);
  CHECK(kernel_of({image, {{100'000, 1, 1}}}) == "flat");
  CHECK(kernel_of({copy, {{300, 1, 1}, {100, 300, 400}}}) == "rows");
  CHECK(kernel_of({copy, {{301, 1, 203}, {203, 301, 1}}}) == "tiles");
  CHECK(kernel_of({copy, {{301, 1, 203}, {203, 301, -1}}}) == "tiles");
  CHECK(kernel_of({copy, {{2, 1, 1}, {301, 2, 406}, {203, 602, 2}}}) == "tiles");
  CHECK(kernel_of({copy, {{5, 1, 175}, {5, 5, 35}, {7, 25, 5}, {5, 175, 1}}}) == "tiles");
  CHECK(kernel_of({image, {{5000, 1, 3, 0, 0}, {3, 5000, 1, 1, 1}}, true, true}) == "shuffles");
  CHECK(kernel_of({image, {{3, 1, 5000}, {5000, 3, 1}}}) == "shuffles");
  CHECK(kernel_of({copy, {{5000, 1, -1}}}) == "shuffles");
  CHECK(kernel_of({copy, {{5000, 1, 2}}}) == "shuffles");
  CHECK(kernel_of({copy, {{5000, 2, 3}}}) == "gather");
}

TEST_CASE("boxes that may run on different threads share no byte") {
  Random random = seeded(4);
  int split = 0;
  for (int i = 0; i < 150; i++) {
    Layout layout = random_layout(random, 200'000);
    layout.conversion = between_types(Type::uint8, std::array{Type::uint1, Type::int4, Type::float6_e2m3fn}[i % 3]);
    const Trial trial(layout, random);
    const Job &job = trial.job();
    const Grid grid(job, true);
    const int bits = job.conversion.to.bits;
    std::map<int64_t, int64_t> writers; // of the bytes in which a run starts or ends
    int shared = 0;
    for (int64_t number = 0; number < grid.box_count(); number++) {
      const std::optional<Box> box = grid.box(number);
      if (!box)
        continue;
      Loops loops;
      for (const Axis &axis : grid.shape(box->shape))
        loops.push_back({axis.extent, axis.dst * bits, 0});
      const int64_t run = loops[0].to == bits ? take_first(loops).extent : 1, writer = number / grid.grain();
      walk(loops, {job.dst.offset_bits + box->dst * bits, 0}, [&](Offset at) {
        for (const int64_t bit : {at.to, at.to + run * bits - 1})
          shared += writers.try_emplace(bit / 8, writer).first->second != writer;
      });
    }
    REQUIRE(shared == 0);
    split += grid.grain() < grid.box_count();
  }
  CHECK(split > 10);
}

TEST_CASE("boxes stay small and cover the job, however large it is") {
  Random random = seeded(5);
  for (int i = 0; i < 20'000; i++) {
    const Layout layout = random_layout(random, int64_t{1} << 44);
    Job job{.dst = {.base = random() % 64}, .conversion = layout.conversion};
    for (const Axis &axis : layout.axes)
      job.nest.push_back(axis);
    normalise(job);
    const Grid grid(job, true);
    Job box = job;
    box.nest = grid.shape(0);
    const int64_t widest = unpacked_bytes(std::max(job.conversion.from.bits, job.conversion.to.bits));
    REQUIRE(box.count() * widest <= 512 << 10);
    REQUIRE(grid.shape_count() <= 6);

    // The last box ends on the last element.
    const Box last = grid.box(grid.box_count() - 1).value();
    int64_t missing = -last.dst;
    for (size_t axis = 0; axis < job.nest.size(); axis++)
      missing += (job.nest[axis].extent - grid.shape(last.shape)[axis].extent) * job.nest[axis].dst;
    REQUIRE(missing == 0);
  }
}

} // namespace
} // namespace dlf::host
