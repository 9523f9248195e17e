// Quantising, pools and views. These need no GPU.
#include "checks.hpp"

using namespace dlferry;

namespace {

using Floats = std::vector<float>;
using Shape = std::vector<int64_t>;

const Floats weights{127, -3, 254, 8, 508, 4, -1016, 16};

Shape shape_of(const Tensor &tensor) { return {tensor.shape().begin(), tensor.shape().end()}; }

} // namespace

TEST_CASE("quantize gives values and scales, and a copy with them gives the source back") {
  const Context cpu("cpu");
  const Tensor src(weights, {2, 4});
  const auto [values, scales] = quantize(src, cpu, dtype_of<int8_t>, dtype_of<float>, {.block = {1, 2}});
  CHECK(values_of<int32_t>(values) == Ints{127, -3, 127, 4, 127, 1, -127, 2});
  CHECK(values_of<float>(scales) == Floats{1, 2, 4, 8});
  CHECK(values_of<float>(clone(values, cpu, {.dtype = dtype_of<float>, .block = {1, 2}, .scale = &scales})) == weights);

  const Quantized ragged = quantize(src, cpu, dtype_of<int8_t>, dtype_of<float>, {.axes = {1, 0}, .block = {3, -1}});
  CHECK(shape_of(ragged.values) == Shape{4, 2});
  CHECK(shape_of(ragged.scales) == Shape{2, 1});
  CHECK_FAILS(invalid_argument, "options.block", quantize(src, cpu, dtype_of<int8_t>, float16, {.block = {2}}));
  CHECK_FAILS(invalid_argument, "options.block", quantize(src, cpu, dtype_of<int8_t>, float16, {.block = {0, 2}}));
  CHECK_FAILS(invalid_argument, "use copy", quantize(src, cpu, dtype_of<int8_t>, float16, {.scale_out = &scales}));
}

TEST_CASE("Scales may be rounded up, or have a second level") {
  const Context cpu("cpu");
  const DLDataType e4m3 = parse_dtype("float8_e4m3fn"), e8m0 = parse_dtype("float8_e8m0fnu");
  const Floats large{500, 1}, wide{5376, 2688, 672, 336};
  CHECK(values_of<float>(quantize(Tensor(large), cpu, e4m3, e8m0, {.block = {2}}).scales) == Floats{1});
  CHECK(values_of<float>(quantize(Tensor(large), cpu, e4m3, e8m0, {.block = {2}, .scale_up = true}).scales) ==
        Floats{2});

  Floats level{0}, back(4);
  const Tensor second(level);
  const auto [values, scales] =
      quantize(Tensor(wide), cpu, parse_dtype("float4_e2m1fnx2"), e4m3, {.block = {2}, .tensor_scale_out = &second});
  CHECK(shape_of(values) == Shape{2});
  CHECK(level == Floats{2});
  copy(Tensor(back), values, {.block = {2}, .scale = &scales, .tensor_scale = &second});
  CHECK(back == wide);
}

TEST_CASE("A batch moves the indexed slices of every pool, and its plan reads the indexes afresh") {
  Ints first = matrix, second = transposed, to{0}, from{2};
  const Tensor a(first, {2, 3}), b(second, {2, 3}), dst_index(to), src_index(from);
  const Options options{.dst_index = &dst_index, .src_index = &src_index, .axis = -1};
  copy_batch({{a, a}, {b, b}}, options);
  CHECK(first == Ints{3, 2, 3, 6, 5, 6});
  CHECK(second == Ints{2, 4, 2, 6, 3, 6});
  const Plan plan = Plan::copy_batch({{a, a}, {b, b}}, options);
  from[0] = 1;
  plan.run();
  CHECK(second == Ints{4, 4, 2, 3, 3, 6});
}

TEST_CASE("A pair keeps options of its own, and their tensors") {
  Ints turned(6), same(6);
  Floats scales(2);
  std::vector<int8_t> narrow(8);
  std::vector<Pair> pairs{{Tensor(turned, {3, 2}), Tensor(matrix, {2, 3}), {.axes = {1, 0}}},
                          {Tensor(same), Tensor(matrix)}};
  {
    const Tensor dropped(scales);
    pairs.emplace_back(Tensor(narrow), Tensor(weights), Options{.block = {4}, .scale_out = &dropped});
  }
  SECTION("in a call") { copy_batch(std::vector(pairs)); }
  SECTION("in a plan") { Plan::copy_batch(std::exchange(pairs, {})).run(); }
  CHECK(turned == transposed);
  CHECK(same == matrix);
  CHECK(scales == Floats{2, 8});
}

TEST_CASE("Views slice, transpose and reshape the same memory") {
  const Tensor whole(matrix, {2, 3});
  CHECK(values_of<int32_t>(whole[1]) == Ints{4, 5, 6});
  CHECK(values_of<int32_t>(whole.select(-1, 1)) == Ints{2, 5});
  CHECK(values_of<int32_t>(whole.slice(1, 0, 3, -2)) == Ints{3, 1, 6, 4});
  CHECK(values_of<int32_t>(whole.slice(0, 0, 2, -1)[1].slice(0, 1, 3)) == Ints{2, 3});
  CHECK(shape_of(whole.slice(1, 3, 3)) == Shape{2, 0});
  CHECK(values_of<int32_t>(whole.transpose()) == transposed);
  CHECK(whole.transpose({-1, 0}).strides() == Shape{1, 3});
  CHECK(shape_of(whole.reshape({-1, 1, 2})) == Shape{3, 1, 2});
  CHECK(values_of<int32_t>(whole.reshape({6}).slice(0, 0, 6, -1).reshape({3, 2})[1]) == Ints{4, 3});
  CHECK((whole.ndim() == 2 && whole.slice(1, 0, 3, 2).nbytes() == 16));

  CHECK_FAILS(invalid_argument, "no axis 2", whole.select(2, 0));
  CHECK_FAILS(invalid_argument, "not within axis 0", whole[2]);
  CHECK_FAILS(invalid_argument, "step", whole.slice(0, 0, 1, 0));
  CHECK_FAILS(invalid_argument, "once", whole.transpose({0, 0}));
  CHECK_FAILS(invalid_argument, "does not fit", whole.reshape({-1, 4}));
  CHECK_FAILS(invalid_argument, "clone", whole.transpose().reshape({6}));
}

TEST_CASE("A view of another type changes the last axis") {
  const std::vector<uint8_t> bytes{0x21, 0x43, 0x65, 0x87};
  const Tensor whole(bytes, {2, 2}), nibbles = whole.reinterpret(parse_dtype("uint4"));
  CHECK(values_of<int32_t>(nibbles.slice(1, 2, 4)) == Ints{3, 4, 7, 8});
  CHECK(nibbles[0].slice(0, 0, 3).nbytes() == 2);
  CHECK(values_of<int32_t>(whole.reinterpret(dtype_of<uint16_t>)) == Ints{0x4321, 0x8765});
  CHECK(values_of<int32_t>(whole.transpose().reinterpret(dtype_of<int8_t>)) == Ints{0x21, 0x65, 0x43, 0x87 - 256});
  CHECK_FAILS(invalid_argument, "inside a byte", nibbles.select(1, 1));
  CHECK_FAILS(invalid_argument, "whole elements", whole.reinterpret(dtype_of<float>));
  CHECK_FAILS(invalid_argument, "dense", whole.transpose().reinterpret(dtype_of<uint16_t>));
}

TEST_CASE("A number fills a view, or the slices that an index names") {
  Ints values = matrix;
  const Ints last{2};
  const Tensor whole(values, {2, 3}), index(last);
  fill(whole.select(1, 0), 7.6, {.round = true});
  fill_async(whole, -1, {.dst_index = &index, .axis = 1}).wait();
  CHECK(values == Ints{8, 2, -1, 8, 5, -1});
  fill(whole.reinterpret(parse_dtype("int32x3"))[1], 9);
  CHECK(values == Ints{8, 2, -1, 9, 9, 9});
}
