// Which kernel runs what, and in how many launches.
#include "backends/cuda/kernels/launch.hpp"
#include "rig.hpp"

#include <catch2/catch_test_macros.hpp>

#include <algorithm>
#include <numeric>

using namespace dlf;
using namespace rig;
using enum dlf::Type;

namespace {

using Names = std::vector<std::string>;

Names kernels_of(const Transfer &transfer) { return rig::kernels_of(std::array{unbacked(transfer)}); }

std::string kernel_of(const Transfer &transfer) {
  const Names names = kernels_of(transfer);
  REQUIRE(names.size() == 1);
  return names[0];
}

Transfer scaled(Transfer transfer, const Numbers &strides) {
  transfer.scale = transfer.bias = Factor{strides};
  return transfer;
}

Indexes reversed(int64_t count, Memory memory) {
  Indexes index{Numbers(count), count, memory};
  std::iota(index.entries.rbegin(), index.entries.rend(), 0);
  return index;
}

} // namespace

TEST_CASE("the benchmark's workloads take one launch of a tuned kernel") {
  const Numbers square{16384, 16384}, images{64, 1080, 1920, 3};
  CHECK(kernel_of(permutation(square, {1, 0}, float32, float32)) == "dlf_tiles_copy32");
  CHECK(kernel_of(permutation(square, {1, 0}, float16, float16)) == "dlf_tiles_copy16");
  CHECK(kernel_of(permutation(square, {1, 0}, uint8, uint8)) == "dlf_tiles_copy8");
  CHECK(kernel_of(permutation(square, {0, 1}, float32, float16)) == "dlf_rows_32_to_16");
  CHECK(kernel_of(permutation(images, {0, 3, 1, 2}, uint8, float16)) == "dlf_channels_split_8_to_16");
  CHECK(kernel_of(scaled(permutation(images, {0, 3, 1, 2}, uint8, float16), {0, 1, 0, 0})) ==
        "dlf_channels_split_8_to_16");
  CHECK(kernel_of(scaled(permutation(square, {0, 1}, bfloat16, float8_e4m3fn), {1, 0})) == "dlf_rows_16_to_8");
  CHECK(kernel_of(permutation({256, 256, 56, 56}, {0, 2, 3, 1}, float16, float16)) == "dlf_tiles_copy16");
  CHECK(kernel_of(permutation({16, 4096, 32, 128}, {0, 2, 1, 3}, float16, float16)) == "dlf_rows_copy128");

  Transfer offload = scaled(permutation({4096, 16384}, {0, 1}, bfloat16, float8_e4m3fn), {1, 0});
  offload.dst_index = offload.src_index = Indexes{.limit = 16384};
  CHECK(kernel_of(offload) == "dlf_rows_16_to_8");
}

TEST_CASE("the planner's worked examples have the numbers that its comments give") {
  const auto blocks_of = [](const Transfer &transfer) {
    uint32_t blocks = 0;
    cuda::plan_launches(std::array{unbacked(transfer)}, [&](const cuda::Launch &launch) { blocks += launch.blocks; });
    return blocks;
  };
  const Transfer tiles = permutation({1000, 600}, {1, 0}, float32, float16);
  CHECK(kernel_of(tiles) == "dlf_tiles_32_to_16");
  CHECK(blocks_of(tiles) == 160);
  const Transfer bricks = permutation({1 << 20, 5, 7}, {0, 2, 1}, float16, float16);
  CHECK(kernel_of(bricks) == "dlf_bricks_copy16");
  CHECK(blocks_of(bricks) == 4096);
}

TEST_CASE("awkward layouts stay on tuned kernels") {
  CHECK(kernel_of(permutation({7001, 7003}, {1, 0}, uint8, uint8)) == "dlf_tiles_ragged_copy8");
  CHECK(kernel_of(permutation({4096, 4096}, {1, 0}, complex128, complex128)) == "dlf_tiles_copy128");
  CHECK(kernel_of(permutation({4096, 4096, 4}, {1, 0, 2}, uint8, uint8)) == "dlf_tiles_copy32");
  CHECK(kernel_of(permutation({4096, 4096, 3}, {1, 0, 2}, uint8, uint8)) == "dlf_bricks_copy8");
  CHECK(kernel_of(permutation({1 << 20, 5, 7}, {0, 2, 1}, float16, float16)) == "dlf_bricks_copy16");
  CHECK(kernel_of(permutation({8, 8, 8, 8, 8, 8}, {5, 4, 3, 2, 1, 0}, float32, float32)) == "dlf_tiles_copy32");
  CHECK(kernel_of(permutation({64, 3, 224, 224}, {0, 2, 3, 1}, float32, uint8)) == "dlf_channels_join_32_to_8");
  CHECK(kernel_of(permutation({64, 299, 299, 3}, {0, 3, 1, 2}, uint8, float16)) == "dlf_bricks_8_to_16");
  CHECK(kernel_of(permutation({99, 98, 1001}, {1, 0, 2}, float16, float16)) == "dlf_gather_copy16");
  CHECK(kernel_of(permutation({1 << 20}, {0}, bfloat16, float4_e2m1fn)) == "dlf_rows_16_to_4");
}

TEST_CASE("small steps through narrow elements are loaded as whole vectors") {
  for (const int64_t step : {-1, 2, 3, 16})
    CHECK(kernel_of({.shape = {1 << 20}, .src = {.strides = {step}}}) == "dlf_bricks_copy8");
  CHECK(kernel_of({.shape = {1 << 20}, .src = {.strides = {17}}}) == "dlf_gather_copy8");
}

TEST_CASE("rare conversions stay on tuned kernels") {
  const auto ran = [](const Transfer &transfer) {
    Rig rig;
    rig.add(transfer);
    return rig.run();
  };
  CHECK(ran(permutation({1001}, {0}, int64, uint8)) == Names{"dlf_bricks_64_to_8"});
  CHECK(ran(permutation({101, 103}, {1, 0}, float64, float16)) == Names{"dlf_bricks_64_to_16"});
  CHECK(ran(permutation({4, 1024}, {1, 0}, float32, unorm8)) == Names{"dlf_channels_join_32_to_8"});
  CHECK(ran({.shape = {1001}, .dst = {element_of(float16)}, .src = {element_of(float32), {}, 8}}) ==
        Names{"dlf_gather_32_to_16"});
  CHECK(ran(scaled(permutation({3, 2, 3, 2, 3, 16}, {0, 1, 2, 3, 4, 5}, bfloat16, int8), {9, 0, 3, 0, 1, 0})) ==
        Names{"dlf_rows_16_to_8"});

  CHECK(ran(permutation({40001}, {0}, float32, int4)) == Names{"dlf_rows_32_to_4", "dlf_general"});
  CHECK(ran(permutation({256, 256}, {1, 0}, bfloat16, float4_e2m1fn)) == Names{"dlf_tiles_16_to_4"});
  CHECK(ran(permutation({256, 256}, {1, 0}, int4, float16)) == Names(2, "dlf_tiles_8_to_16"));
  CHECK(ran(permutation({256, 256}, {1, 0}, float4_e2m1fn, float4_e2m1fn)) == Names(2, "dlf_tiles_8_to_4"));
}

TEST_CASE("one number, a value a channel, a row, a column or a block all stay on tuned kernels") {
  const Transfer blocks = permutation({8, 128, 8, 128}, {0, 1, 2, 3}, bfloat16, float8_e4m3fn);
  for (const Numbers &strides : {Numbers{0, 0, 0, 0}, {128, 1, 0, 0}, {0, 0, 128, 1}, {1024, 8, 1, 0}, {8, 0, 1, 0}})
    CHECK(kernel_of(scaled(blocks, strides)) == "dlf_rows_16_to_8");
  CHECK(kernel_of(scaled(permutation({224, 224, 3}, {0, 1, 2}, uint8, float16), {0, 0, 1})) == "dlf_rows_8_to_16");
  CHECK(kernel_of(scaled(permutation({1001, 1001}, {0, 1}, float32, int8), {1, 0})) == "dlf_gather_32_to_8");
}

TEST_CASE("reversed channels split like any others") {
  Transfer bgr = scaled(permutation({2, 16, 16, 3}, {0, 3, 1, 2}, uint8, float16), {0, 1, 0, 0});
  bgr.src.strides[1] = -1;
  Rig rig;
  rig.add(bgr);
  CHECK(rig.run() == Names{"dlf_channels_split_8_to_16"});
}

TEST_CASE("a job of more than 2^31 elements is split over launches of a tuned kernel") {
  const Transfer huge = permutation({65537, 65537}, {1, 0}, uint8, uint8);
  CHECK(kernels_of(huge) == Names(7, "dlf_tiles_ragged_copy8"));
  CHECK(cuda::describe_kernel(unbacked(huge)) == "tiles");
}

TEST_CASE("flat pieces of any size and alignment go 170 to a launch") {
  Rig rig;
  for (int i = 0; i < 3 * 170; i++) {
    Transfer piece{.shape = {i % 7 ? 1 + i : 37 * i + 1}};
    piece.dst.offset_bits = i % 131 * 8;
    piece.src.offset_bits = i % 17 * 8;
    rig.add(piece);
  }
  CHECK(rig.run() == Names(3, "dlf_pieces"));
}

TEST_CASE("jobs that differ only in their addresses share a launch, in any order") {
  Rig rig;
  for (int i = 0; i < 150; i++) {
    rig.add(permutation({16, 64}, {0, 1}, float32, float16));
    rig.add(permutation({4, 4, 64}, {1, 0, 2}, float16, float16));
  }
  CHECK(rig.run() == Names{"dlf_rows_32_to_16", "dlf_rows_64_to_64"});
}

TEST_CASE("small jobs that all differ share launches") {
  Rig rig;
  for (int i = 0; i < 45; i++)
    rig.add(permutation({3 + i, 5}, {1, 0}, i % 2 ? float32 : int8, float16));
  CHECK(rig.run() == Names(3, "dlf_general"));
}

TEST_CASE("indexes on the GPU take one launch, and pageable ones as many as hold them") {
  for (const auto &[memory, launches] : {std::pair{Memory::device, 1}, {Memory::pageable, 6}}) {
    Transfer rows = permutation({2000, 16}, {0, 1}, float32, float16);
    rows.dst_index = rows.src_index = reversed(2000, memory);
    Rig rig;
    rig.add(rows);
    CHECK(rig.run() == Names(launches, "dlf_rows_32_to_16"));
  }
}

TEST_CASE("repeated destination indexes change only their slice") {
  Transfer rows = permutation({3, 64}, {0, 1}, uint8, uint8);
  rows.src.strides[0] = 0;
  rows.dst_index = Indexes{{2, 0, 2}, 4};
  Rig rig;
  rig.add(rows);
  rig.run();
}

TEST_CASE("pageable factors fit while they are few") {
  const auto fit = [](int64_t channels) {
    Job job = unbacked(scaled(permutation({8, channels}, {0, 1}, uint8, float16), {0, 1}));
    job.scale->memory = job.bias->memory = Memory::pageable;
    CHECK(cuda::describe_kernel(job) == "rows");
    return cuda::factors_fit(job);
  };
  CHECK(fit(256));
  CHECK_FALSE(fit(512));
}

TEST_CASE("the general kernel takes a job with many axes") {
  Numbers axes(16);
  std::iota(axes.rbegin(), axes.rend(), 0);
  Rig rig;
  rig.add(permutation(Numbers(axes.size(), 2), axes, complex64, bool8));
  CHECK(rig.run() == Names{"dlf_general"});

  Numbers most(56);
  std::iota(most.rbegin(), most.rend(), 0);
  CHECK(cuda::factors_fit(unbacked(permutation(Numbers(most.size(), 2), most, uint1, uint1))));
}
