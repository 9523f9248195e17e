// Layouts that planning must drop, turn, sort and merge rightly, and that chance seldom makes.
#include "support/reference.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators_range.hpp>

#include <algorithm>
#include <numeric>

using namespace suite;

#define ON_HOST_AND_DEVICE()                                                                                           \
  const Memory to = GENERATE(from_range(host_and_device()));                                                           \
  const Memory from = GENERATE(from_range(host_and_device()))

TEST_CASE("every permutation of five axes is right", "[plan]") {
  ON_HOST_AND_DEVICE();
  const Shape shape{3, 2, 5, 1, 8};
  const Operand src(from, dense(dtype("int16"), shape));
  std::vector<int32_t> axes{0, 1, 2, 3, 4};
  do {
    const Layout result = dense(dtype("int16"), Grid::of(src.layout()).transposed(axes).shape);
    REQUIRE(run_and_compare({{to, result}, src, axes}) == "");
  } while (std::ranges::next_permutation(axes).found);
}

TEST_CASE("every choice of reversed axes on either side is right", "[plan]") {
  ON_HOST_AND_DEVICE();
  const Shape shape{3, 4, 10};
  const auto reversed = [&](const char *type, int mask) {
    Shape strides = dense_strides(shape);
    for (size_t axis = 0; axis < strides.size(); axis++)
      strides[axis] *= mask >> axis & 1 ? -1 : 1;
    return strided(dtype(type), shape, strides);
  };
  for (const char *type : {"float32", "int4", "float6_e2m3fn"})
    for (int mask = 0; mask < 64; mask++)
      REQUIRE(run_and_compare({{to, reversed(type, mask / 8)}, {from, reversed(type, mask % 8)}}) == "");
}

TEST_CASE("64 axes are taken, and as many as cannot be merged", "[plan]") {
  ON_HOST_AND_DEVICE();
  Shape shape(64, 1);
  for (size_t axis = 0; axis < 64; axis += 4)
    shape[axis] = 2;
  std::vector<int32_t> axes(64);
  std::iota(axes.rbegin(), axes.rend(), 0);
  // The lanes make a 65th.
  for (const DLDataType type : {dtype("uint8"), dtype("int8", 2)})
    CHECK(run_and_compare({{to, dense(type, {shape.rbegin(), shape.rend()})}, {from, dense(type, shape)}, axes}) == "");
}

TEST_CASE("a tensor without axes needs no shape or strides", "[plan]") {
  ON_HOST_AND_DEVICE();
  const Operand dst(to, dense(dtype("int8"), {})), src(from, dense(dtype("float64"), {}), {-7});
  dst->shape = dst->strides = src->shape = src->strides = nullptr;
  CHECK(run_and_compare({dst, src}) == "");
  CHECK(dst.values() == Values{-7});
}

TEST_CASE("an empty tensor is copied whatever its other extents and strides", "[plan]") {
  ON_HOST_AND_DEVICE();
  const Layout empty = strided(dtype("float32"), {1, 1, 0}, {INT64_MAX, 0, INT64_MIN});
  const Operand dst(to, empty), src(from, empty);
  for (const Operand &side : {dst, src}) {
    side->shape[0] = side->shape[1] = int64_t{1} << 40;
    side->data = nullptr;
  }
  CHECK(run_and_compare({dst, src}) == "");
}

TEST_CASE("lanes are one more axis, innermost", "[plan]") {
  ON_HOST_AND_DEVICE();
  const Operand scalars(from, dense(dtype("int8"), {2, 3, 4}), iota(24)), vectors(to, dense(dtype("int8", 4), {2, 3}));
  CHECK(run_and_compare({vectors, scalars}) == "");
  CHECK(vectors.values() == iota(24));

  const Operand turned(from, dense(dtype("float32"), {3, 2, 4}));
  CHECK(run_and_compare({turned, vectors, {1, 0}}) == "");
  CHECK(turned.values() ==
        Values{0, 1, 2, 3, 12, 13, 14, 15, 4, 5, 6, 7, 16, 17, 18, 19, 8, 9, 10, 11, 20, 21, 22, 23});
}

TEST_CASE("a padded element's high bits are ignored, and written as zero", "[plan]") {
  ON_HOST_AND_DEVICE();
  const Layout padded = strided(dtype("int4"), {3}, {1}, true);
  const Operand src(from, padded), same(to, padded), wide(to, dense(dtype("int32"), {3}));
  src.set_codes({0xa7, 0x0f, 0xf0});
  CHECK(run_and_compare({same, src}) == "");
  CHECK((same.codes() == std::vector<Code>{0x07, 0x0f, 0x00}));
  CHECK(run_and_compare({wide, src}) == "");
  CHECK(wide.values() == Values{7, -1, 0});
}

TEST_CASE("a tensor can be shifted, turned and converted onto itself", "[plan]") {
  const Memory memory = GENERATE(from_range(memories()));
  const Operand square(memory, dense(dtype("int32"), {100, 100}));
  CHECK(run_and_compare({square, square}) == "");
  CHECK(run_and_compare({square, square, {1, 0}}) == "");
  for (const int shift : {-4, 4}) {
    Layout shifted = square.layout();
    shifted.origin += shift;
    CHECK(run_and_compare({square.view(shifted), square}) == "");
  }
  Layout retyped = square.layout();
  retyped.dtype = dtype("float32");
  CHECK(run_and_compare({square.view(retyped), square}) == "");
  retyped.dtype = dtype("int8");
  CHECK(run_and_compare({square, square.view(retyped)}) == "");
}

TEST_CASE("dlf_explain tells routes apart, and copies nothing", "[plan]") {
  std::vector<std::string> routes;
  for (const Memory to : host_and_device())
    for (const Memory from : host_and_device())
      for (const Shape &strides : {Shape{300, 1}, Shape{1, 200}}) {
        const Operand dst(to, dense(dtype("float32"), {200, 300}));
        const Operand src(from, strided(dtype("float32"), {200, 300}, strides));
        const Bytes before = dst.bytes();
        std::vector<char> text(1000, '?');
        REQUIRE(outcome(dlf_explain(dst.get(), src.get(), nullptr, text.data(), text.size())) == success);
        REQUIRE(std::ranges::count(text, '\0') > 0);
        CHECK((dst.bytes() == before));
        CAPTURE(routes, text.data());
        CHECK(std::ranges::count(routes, std::string(text.data())) == 0);
        routes.emplace_back(text.data());
      }
}

TEST_CASE("dlf_explain cuts its text to fit", "[plan]") {
  const Layout layout = dense(dtype("float32"), {5});
  const Operand dst(Memory::pageable, layout), src(Memory::pageable, layout);
  std::vector<char> whole(1000);
  REQUIRE(outcome(dlf_explain(dst.get(), src.get(), nullptr, whole.data(), whole.size())) == success);
  for (const size_t capacity : {1, 2, 5}) {
    std::string cut(8, '?');
    REQUIRE(outcome(dlf_explain(dst.get(), src.get(), nullptr, cut.data(), capacity)) == success);
    CHECK(cut == std::string(whole.data(), capacity - 1) + '\0' + std::string(8 - capacity, '?'));
  }
  CHECK(outcome(dlf_explain(dst.get(), src.get(), nullptr, nullptr, 10)) == invalid_argument("text"));
  CHECK(outcome(dlf_explain(dst.get(), src.get(), nullptr, whole.data(), 0)) == invalid_argument("capacity"));
}
