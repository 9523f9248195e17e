// Quantising and block scaling, against the plain reference and against values that are worked out by hand.
#include "support/blocks.hpp"
#include "support/generator.hpp"

#include <catch2/catch_get_random_seed.hpp>
#include <catch2/catch_test_macros.hpp>

#include <cmath>

using namespace suite;

namespace {

constexpr Memory host = Memory::pageable;

Shape blocks_in(Shape shape, const Shape &block) {
  for (size_t i = 0; i < shape.size(); i++)
    shape[i] = block[i] < 0 ? std::min<int64_t>(shape[i], 1) : (shape[i] + block[i] - 1) / block[i];
  return shape;
}

struct Recipe {
  Memory wide, narrow, of_scales;
  Shape shape, block;
  bool is_dense, quantizes;
};

BlockTransfer random_transfer(Generator &random, Recipe recipe) {
  const auto make = [&](Memory memory, const char *type, const Shape &shape, bool is_source) {
    const Operand operand(memory,
                          recipe.is_dense ? dense(dtype(type), shape) : random.layout(dtype(type), shape, is_source));
    random.fill(operand);
    return operand;
  };
  const bool quantizes = recipe.quantizes,
             indexed = !recipe.shape.empty() && count_of(recipe.shape) > 0 && random.one_in(3);
  const auto axis = static_cast<int32_t>(indexed ? random.between(0, std::ssize(recipe.shape) - 1) : 0);
  std::vector<int32_t> axes = !indexed && !recipe.is_dense && random.one_in(3) ? random.permutation(recipe.shape.size())
                                                                               : std::vector<int32_t>{};
  Shape wide = recipe.shape, narrow = recipe.shape;
  for (size_t i = 0; i < axes.size(); i++)
    quantizes ? wide[axes[i]] = narrow[i] : wide[i] = narrow[axes[i]];
  const int64_t sides = indexed ? random.between(1, 3) : 0, pairs = indexed ? narrow[axis] : 0;
  if (indexed) {
    recipe.block[axis] = 1;
    (quantizes ? narrow : wide)[axis] += sides & 1 ? 2 : 0;
    (quantizes ? wide : narrow)[axis] += sides & 2 ? 3 : 0;
  }

  const char *scale_type =
      random.pick({"float8_e8m0fnu", "float8_e8m0fnu", "float32", "float8_e4m3fn", "bfloat16", "float16", "float64"});
  const Operand values = make(recipe.narrow,
                              random.pick({"float8_e4m3fn", "float8_e5m2", "float4_e2m1fn", "float6_e2m3fn", "int8",
                                           "int4", "int2", "float8_e4m3fnuz"}),
                              narrow, !quantizes);
  const Operand plain = make(
      recipe.wide, random.pick({"bfloat16", "bfloat16", "float32", "float16", "float64", "int16"}), wide, quantizes);
  BlockTransfer transfer{quantizes ? values : plain, quantizes ? plain : values,
                         make(recipe.of_scales, scale_type, blocks_in(narrow, recipe.block), !quantizes), recipe.block,
                         quantizes};
  transfer.axes = axes;
  transfer.axis = axis;
  transfer.flags = quantizes ? random.pick({0U, DLF_SCALE_UP}) : random.pick({0U, DLF_SATURATE | DLF_ROUND});
  if (!quantizes && !recipe.shape.empty() && random.one_in(4))
    transfer.bias = make(random.pick({host, recipe.of_scales}), random.pick({"float16", "int8"}),
                         blocks_in(narrow, recipe.block), true);
  if (std::string_view(scale_type) == "float8_e4m3fn" && !random.one_in(3)) {
    transfer.tensor_scale = Operand(random.pick({host, recipe.of_scales}), dense(dtype("float32"), {}), {0.37L});
    transfer.derives_tensor_scale = quantizes && !indexed && random.one_in(2);
  }
  for (const int side : {1, 2}) {
    if (!(sides & side))
      continue;
    const Memory memory = random.pick({host, recipe.wide, recipe.narrow});
    const std::vector<int32_t> slices = random.permutation(pairs + 1 + side);
    Values entries(slices.begin(), slices.begin() + pairs);
    const bool on_one_gpu = label_of(recipe.wide).device_id == label_of(recipe.narrow).device_id;
    if (on_one_gpu && label_of(memory).device_type != kDLCPU && random.one_in(2))
      entries[random.between(0, pairs - 1)] = -1;
    (side == 1 ? transfer.dst_index : transfer.src_index) =
        Operand(on_one_gpu ? memory : host, dense(dtype(random.pick({"int32", "int64"})), {pairs}), entries);
  }
  return transfer;
}

// The scale and the values that one row of float32 gets.
std::pair<long double, Values> quantized(const Values &row, const char *type, const char *scale_type, Memory memory,
                                         uint32_t flags = 0) {
  const Shape shape{std::ssize(row)};
  const BlockTransfer transfer{{memory, dense(dtype(type), shape)},
                               {memory, dense(dtype("float32"), shape), row},
                               Operand(memory, dense(dtype(scale_type), {1})),
                               {-1},
                               true,
                               flags};
  REQUIRE(run_and_compare_blocks(transfer) == "");
  return {transfer.scales->values()[0], transfer.dst.values()};
}

Outcome refusal(const BlockTransfer &transfer) {
  const Bytes values = transfer.dst.bytes(), scales = transfer.scales->bytes();
  const dlf_options options = transfer.options();
  const Outcome result = outcome(dlf_copy(transfer.dst.get(), transfer.src.get(), &options, nullptr));
  CHECK((transfer.dst.bytes() == values && transfer.scales->bytes() == scales));
  return result;
}

} // namespace

TEST_CASE("random blocks and layouts equal the reference in every memory", "[transfer][blocks]") {
  Generator random(Catch::getSeed());
  for (int round = 0; round < rounds(900); round++) {
    const std::vector<Memory> choices = random.one_in(3) ? memories() : host_and_device();
    const Shape shape = random.shape(random.pick({60, 1500}), 1);
    Shape block;
    for (const int64_t extent : shape)
      block.push_back(random.pick<int64_t>({1, 1, -1, 2, 8, 32, random.between(1, extent + 2)}));
    const Recipe recipe{random.pick(choices), random.pick(choices), random.pick(choices), shape, block,
                        random.one_in(4),     random.one_in(2)};
    REQUIRE(run_and_compare_blocks(random_transfer(random, recipe)) == "");
  }
}

TEST_CASE("the usual blocks of dense tensors equal the reference", "[transfer][blocks]") {
  Generator random(Catch::getSeed());
  const std::vector<std::pair<Shape, Shape>> cases{
      {{9, 320}, {1, 32}}, {{5, 2, 288}, {1, 1, 16}}, {{3, 1056}, {1, -1}}, {{40, 96}, {32, 64}},
      {{70, 24}, {-1, 1}}, {{6, 4, 64}, {1, -1, -1}}, {{7, 200}, {1, 48}}};
  for (int round = 0; round < rounds(40); round++)
    for (const auto &[shape, block] : cases) {
      const Memory memory = random.pick(host_and_device());
      REQUIRE(run_and_compare_blocks(
                  random_transfer(random, {memory, memory, memory, shape, block, true, !random.one_in(3)})) == "");
    }
}

TEST_CASE("large blocks are measured in parts, and large tensors go in chunks", "[transfer][blocks]") {
  Generator random(Catch::getSeed());
  const std::vector<std::pair<Shape, Shape>> cases{{{300, 260}, {-1, -1}},   {{2000, 40}, {-1, 1}},
                                                   {{2, 70001}, {1, 40009}}, {{3, 50000}, {1, -1}},
                                                   {{260, 300}, {128, 128}}, {{600, 1024}, {1, 32}}};
  for (int round = 0; round < rounds(2); round++)
    for (const auto &[shape, block] : cases) {
      const Memory wide = random.pick(host_and_device()), narrow = random.pick(host_and_device());
      REQUIRE(run_and_compare_blocks(random_transfer(
                  random, {wide, narrow, narrow, shape, block, random.one_in(2), !random.one_in(4)})) == "");
    }
}

TEST_CASE("every bfloat16 near a block's range rounds as in the reference", "[transfer][blocks]") {
  for (const char *type : {"float4_e2m1fn", "float8_e4m3fn"}) {
    for (const int exponent : {-127, -125, -124, 0, 125}) {
      CAPTURE(type, exponent);
      Values values;
      for (int i = 0; i < 2 * 8 * 128; i++) { // both signs of 8 binades, with a largest value in each block
        values.push_back(std::ldexp((i % 2 ? -1 : 1) * (1 + i / 2 % 128 / 128.L), exponent + 2 - i / 256));
        values.push_back(std::ldexp(4.L, exponent));
      }
      const Shape shape{std::ssize(values)};
      CHECK(run_and_compare_blocks({{host, dense(dtype(type), shape)},
                                    {host, dense(dtype("bfloat16"), shape), values},
                                    Operand(host, dense(dtype("float8_e8m0fnu"), {shape[0] / 32})),
                                    {32},
                                    true}) == "");
    }
  }
}

TEST_CASE("scales follow the rules of the manual", "[transfer][blocks]") {
  using Result = std::pair<long double, Values>;
  for (const Memory memory : host_and_device()) {
    CHECK(quantized({1000, -3}, "float8_e4m3fn", "float8_e8m0fnu", memory) == Result{2, {448, -1.5}});
    CHECK(quantized({1000, -3}, "float8_e4m3fn", "float8_e8m0fnu", memory, DLF_SCALE_UP) == Result{4, {256, -0.75}});
    CHECK(quantized({896, -3}, "float8_e4m3fn", "float8_e8m0fnu", memory, DLF_SCALE_UP) == Result{2, {448, -1.5}});
    CHECK(quantized({-13, 2.4L}, "float4_e2m1fn", "float8_e8m0fnu", memory) == Result{2, {-6, 1}});
    CHECK(quantized({-254, 5, 7}, "int8", "float32", memory) == Result{2, {-127, 2, 4}});
    CHECK(quantized({0, 0}, "float8_e5m2", "float8_e8m0fnu", memory) == Result{0x1p-127L, {0, 0}});
    CHECK(quantized({0, 0}, "int4", "float8_e4m3fn", memory) == Result{0x1p-6L, {0, 0}});
    for (const long double special : {NAN, INFINITY})
      for (const char *scale_type : {"float8_e8m0fnu", "float16"})
        CHECK(std::isnan(quantized({1, special}, "int8", scale_type, memory).first));
  }
}

TEST_CASE("lanes lengthen the last axis, in both directions and through axes", "[transfer][blocks]") {
  for (const Memory memory : host_and_device()) {
    const Operand x(memory, dense(dtype("float32"), {2, 4}), {6, -3, 1, 2, 0.5, 1.5, 48, 24});
    const Operand pairs(memory, dense(dtype("float4_e2m1fn", 2), {2, 2})),
        scales(memory, dense(dtype("float32"), {2, 2}));
    REQUIRE(outcome([&] {
              const BlockTransfer out{pairs, x, scales, {1, 2}, true};
              const dlf_options options = out.options();
              return dlf_copy(pairs.get(), x.get(), &options, nullptr);
            }()) == success);
    CHECK(pairs.values() == Values{6, -3, 3, 6, 2, 6, 6, 3});

    BlockTransfer back{{memory, dense(dtype("bfloat16"), {4, 2})}, pairs, scales, {1, 2}};
    back.axes = {1, 0};
    dlf_options options = back.options();
    REQUIRE(outcome(dlf_copy(back.dst.get(), pairs.get(), &options, nullptr)) == success);
    CHECK(back.dst.values() == Values{6, 0.5, -3, 1.5, 1, 48, 2, 24});

    options.axis_count = 0;
    options.axes = nullptr;
    options.dtype = dtype("float32");
    Tensor restored;
    REQUIRE(outcome(dlf_clone(Into(restored), pairs.get(), context_of(memory).get(), &options, nullptr)) == success);
    CHECK(Operand(memory, *restored).layout().shape == Shape{2, 4});
    CHECK(Operand(memory, *restored).values()[6] == 48);

    const Operand columns(host, dense(dtype("float32"), {4}), {1, 2, 3, 4});
    options = default_options;
    options.scale = columns.get();
    REQUIRE(outcome(dlf_copy(x.get(), pairs.get(), &options, nullptr)) == success);
    CHECK(x.values() == Values{6, -6, 9, 24, 2, 12, 18, 12});
  }
}

TEST_CASE("factors of any real type give what float32 ones do, even in place", "[transfer][blocks]") {
  for (const Memory memory : host_and_device())
    for (const char *type : {"float64", "bfloat16", "int8", "uint4", "float8_e4m3fn"}) {
      const Operand x(memory, dense(dtype("float16"), {2, 3}), iota(6));
      const Operand scale(host, dense(dtype(type), {2, 1}), {2, 3}), bias(memory, dense(dtype(type), {3}), {1, 0, 4});
      dlf_options options = default_options;
      options.scale = scale.get();
      options.bias = bias.get();
      REQUIRE(outcome(dlf_copy(x.get(), x.get(), &options, nullptr)) == success);
      CHECK(x.values() == Values{1, 2, 8, 10, 12, 19});
    }
}

TEST_CASE("a large tensor is scaled by blocks in place", "[transfer][blocks]") {
  Generator random(1);
  for (const Memory memory : host_and_device()) {
    const Operand x(memory, dense(dtype("float32"), {301, 333})), scales(memory, dense(dtype("float16"), {301, 11}));
    random.fill(x);
    CHECK(run_and_compare_blocks({x, x, scales, {1, 32}}) == "");
  }
}

TEST_CASE("an empty source and a subnormal one get the least scales", "[transfer][blocks]") {
  for (const Memory memory : host_and_device()) {
    const BlockTransfer empty{.dst{memory, dense(dtype("int4"), {0, 16})},
                              .src{memory, dense(dtype("float32"), {0, 16})},
                              .scales = Operand(memory, dense(dtype("float8_e4m3fn"), {0, 1})),
                              .block{1, 16},
                              .quantizes = true,
                              .tensor_scale = Operand(memory, dense(dtype("float32"), {1}), {5}),
                              .derives_tensor_scale = true};
    const dlf_options options = empty.options();
    must(dlf_copy(empty.dst.get(), empty.src.get(), &options, nullptr));
    CHECK(empty.tensor_scale->values() == Values{0x1p-126L});
    CHECK(quantized({0x1p-140L}, "int2", "float8_e8m0fnu", memory, DLF_SCALE_UP).first == 0x1p-127L);
  }
}

TEST_CASE("blocks and scales that do not fit are refused, with nothing written", "[transfer][blocks]") {
  const BlockTransfer right{{host, dense(dtype("int8"), {4, 70})},
                            {host, dense(dtype("float32"), {4, 70})},
                            Operand(host, dense(dtype("float32"), {4, 3})),
                            {1, 32},
                            true};
  const auto with = [&](const auto &change) {
    BlockTransfer wrong = right;
    change(wrong);
    return refusal(wrong);
  };
  CHECK(with([](auto &t) { t.block = {32}; }) == invalid_argument("has 1 entries, but dst has 2 axes"));
  CHECK(with([](auto &t) { t.block = {}; }) == invalid_argument("options.block"));
  CHECK(with([](auto &t) { t.block = {1, 0}; }) == invalid_argument("options.block[1] is 0"));
  CHECK(with([](auto &t) { t.block = {2, 16}; }) == invalid_argument("the shape [2, 5]"));
  CHECK(with([](auto &t) { t.quantizes = false, t.block = {-1, 32}; }) == invalid_argument("the shape [1, 3]"));
  CHECK(with([](auto &t) { t.quantizes = false, t.flags = DLF_SCALE_UP; }) == invalid_argument("is for quantising"));
  CHECK(with([](auto &t) { t.bias = t.scales; }) == invalid_argument("options.bias"));
  CHECK(with([](auto &t) { t.dst = Operand(host, dense(dtype("uint8"), {4, 70})); }) == invalid_argument("are signed"));
  CHECK(with([](auto &t) { t.scales = Operand(host, dense(dtype("int8"), {4, 3})); }) ==
        invalid_argument("must be a float"));
  CHECK(with([](auto &t) { t.scales = t.src.view(dense(dtype("float32"), {4, 3})); }) == invalid_argument("overlaps"));
  CHECK(with([](auto &t) { t.tensor_scale = Operand(host, dense(dtype("float32"), {2})); }) ==
        invalid_argument("one element"));
  CHECK(with([](auto &t) { t.src_index = Operand(host, dense(dtype("int32"), {4}), iota(4)), t.block = {2, 32}; }) ==
        invalid_argument("along the indexed axis it must be 1"));
  CHECK(with([](auto &t) { t.src_index = Operand(host, dense(dtype("int32"), {4}), {0, 1, 2, 4}); }) ==
        invalid_argument("src_index[3] is 4"));
  CHECK(with([](auto &t) { t.axis = 1; }) == invalid_argument("options.axis is for"));
}
