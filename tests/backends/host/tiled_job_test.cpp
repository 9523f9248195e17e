#include "backends/host/tiled_job.hpp"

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
    for (const bool non_temporal : {false, true}) {
      CAPTURE(simd.name, non_temporal);
      trial.run(simd, non_temporal);
      REQUIRE(trial.take_fault() == no_fault);
    }
}

Conversion between_types(Type from, Type to) { return {element_of(from), element_of(to)}; }

std::string kernel_of(const Layout &layout) {
  Random random = seeded(0);
  const Trial trial(layout, random);
  const std::string name = TiledJob(trial.job(), supported_simd().back(), false).name();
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
      for (const int64_t columns : {2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 512})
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

TEST_CASE("picking one channel is exact, for any number of channels and pixels") {
  Random random = seeded(8);
  for (const Type type : {Type::uint8, Type::float16, Type::float32})
    for (int64_t channels = 2; channels <= 5; channels++)
      for (int64_t pixels = 256; pixels < 400; pixels += 3)
        require_exact({between_types(type, type), {{pixels, 1, channels}}}, random);
}

TEST_CASE("channels are exact in a job that is large enough for wide shuffles") {
  Random random = seeded(9);
  for (const Type type : {Type::uint8, Type::float16, Type::float64})
    for (const int64_t channels : {2, 3, 4, 7, 12, 17}) {
      const Conversion copy = between_types(type, type);
      const int64_t pixels = between(random, 70'000, type == Type::uint8 ? 1'100'000 : 200'000) / channels;
      require_exact({copy, {{pixels, 1, channels}, {channels, pixels, 1}}}, random);
      require_exact({copy, {{channels, 1, pixels}, {pixels, channels, 1}}}, random);
      require_exact({copy, {{channels, 1, -1}, {pixels, channels, channels}}}, random);
      require_exact({copy, {{channels, 1, 1}, {pixels, channels, -channels}}}, random);
      require_exact({copy, {{70'000 + pixels % 100, 1, channels}}}, random);
    }
}

TEST_CASE("images are exact when they are transposed, converted and normalised at once") {
  Random random = seeded(6);
  for (const Type from : {Type::uint8, Type::float16, Type::bfloat16, Type::float32})
    for (const Type to : {Type::float16, Type::bfloat16, Type::float32})
      for (const int64_t pixels : {257, 4096, 9001}) {
        require_exact({between_types(from, to), {{pixels, 1, 3}, {3, pixels, 1}}}, random);
        require_exact({between_types(from, to), {{pixels, 1, 3}, {3, pixels, 1, 1, 1}}, true, true}, random);
        require_exact({between_types(from, to), {{3, 1, pixels, 1, 0}, {pixels, 3, 1}}, true, true}, random);
      }
}

TEST_CASE("transposes that narrow are exact, with factors along either axis") {
  Random random = seeded(8);
  for (const Type from : {Type::float64, Type::float32, Type::bfloat16})
    for (const Type to : {Type::float16, Type::int8, Type::float8_e4m3fn})
      for (const auto [columns, rows] : {std::pair<int64_t, int64_t>{16, 64}, {150, 128}, {521, 1700}}) {
        require_exact({between_types(from, to), {{columns, 1, rows}, {rows, columns, 1}}}, random);
        require_exact({between_types(from, to), {{columns, 1, rows, 1, 0}, {rows, columns + 3, 1, 0, 1}}, true, true},
                      random);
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

TEST_CASE("the example in tiled_job.hpp is planned as it says") {
  Job job{.conversion = between_types(Type::float16, Type::float32), .nest = {{1000, 1, 600}, {600, 1000, 1}}};
  const Tiling tiling(job, false);
  CHECK(tiling.tile_count() == 24);
  CHECK(tiling.shape_count() == 4);
  const Nest full = tiling.shape(0), last = tiling.shape(tiling.tile(23).value().shape);
  CHECK(std::array{full[0].extent, full[1].extent, last[0].extent, last[1].extent} ==
        std::array<int64_t, 4>{128, 224, 104, 152});

  const TilePlan plan(job, full, supported_simd().back().make_pass_chain(job.conversion, false), false, Prefetch::never,
                      0);
  CHECK(plan.load.value().transposes());
  CHECK(plan.buffer_elements == int64_t{224} * 160);
  REQUIRE(plan.runs.size() == 2);
  CHECK(plan.runs[0].extent == 128);
  CHECK_FALSE(plan.store);

  job.conversion = between_types(Type::float32, Type::float16);
  const TilePlan back(job, Tiling(job, false).shape(0), supported_simd().back().make_pass_chain(job.conversion, false),
                      false, Prefetch::never, 0);
  CHECK_FALSE(back.load);
  CHECK(back.store.value().transposes());
}

TEST_CASE("tiles that may run on different threads share no byte") {
  Random random = seeded(4);
  int split = 0;
  for (int i = 0; i < 150; i++) {
    Layout layout = random_layout(random, 200'000);
    layout.conversion = between_types(Type::uint8, std::array{Type::uint1, Type::int4, Type::float6_e2m3fn}[i % 3]);
    const Trial trial(layout, random);
    const Job &job = trial.job();
    const Tiling tiling(job, true);
    const int bits = job.conversion.to.bits;
    std::map<int64_t, int64_t> writers; // of the bytes in which a run starts or ends
    int shared = 0;
    for (int64_t number = 0; number < tiling.tile_count(); number++) {
      const std::optional<Tile> tile = tiling.tile(number);
      if (!tile)
        continue;
      Loops loops;
      for (const Axis &axis : tiling.shape(tile->shape))
        loops.push_back({axis.extent, axis.dst * bits, 0});
      const int64_t run = loops[0].to == bits ? take_first(loops).extent : 1, writer = number / tiling.grain();
      walk(loops, {job.dst.offset_bits + tile->dst * bits, 0}, [&](Offset at) {
        for (const int64_t bit : {at.to, at.to + run * bits - 1})
          shared += writers.try_emplace(bit / 8, writer).first->second != writer;
      });
    }
    REQUIRE(shared == 0);
    split += tiling.grain() < tiling.tile_count();
  }
  CHECK(split > 10);
}

TEST_CASE("tiles stay small and cover the job, however large it is") {
  Random random = seeded(5);
  for (int i = 0; i < 20'000; i++) {
    const Layout layout = random_layout(random, int64_t{1} << 44);
    Job job{.dst = {.base = random() % 64}, .conversion = layout.conversion};
    for (const Axis &axis : layout.axes)
      job.nest.push_back(axis);
    normalise(job);
    const Tiling tiling(job, true);
    Job tile = job;
    tile.nest = tiling.shape(0);
    const int64_t widest = unpacked_bytes(std::max(job.conversion.from.bits, job.conversion.to.bits));
    REQUIRE(tile.count() * widest <= 512 << 10);
    REQUIRE(tiling.shape_count() <= 6);

    // The last tile ends on the last element.
    const Tile last = tiling.tile(tiling.tile_count() - 1).value();
    int64_t missing = -last.dst;
    for (size_t axis = 0; axis < job.nest.size(); axis++)
      missing += (job.nest[axis].extent - tiling.shape(last.shape)[axis].extent) * job.nest[axis].dst;
    REQUIRE(missing == 0);
  }
}

} // namespace
} // namespace dlf::host
