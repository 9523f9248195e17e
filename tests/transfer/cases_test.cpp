// Small inputs of the kinds that users of other libraries have reported faults with.
#include "support/pages.hpp"
#include "support/producer.hpp"
#include "support/reference.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators_range.hpp>

#include <algorithm>
#include <cmath>
#include <cstring>

using namespace suite;

// Runs the rest of a test case once for each pair of memories, `to` and `from`.
#define ON_EVERY_PAIR()                                                                                                \
  const Memory to = GENERATE(from_range(memories()));                                                                  \
  const Memory from = GENERATE(from_range(memories()));                                                                \
  CAPTURE(to, from)

namespace {

Operand flat(Memory memory, const char *type, const Values &values) {
  return {memory, dense(dtype(type), {std::ssize(values)}), values};
}

// A view of `base` that starts `data` bytes and `byte_offset` more into its elements.
Operand view(const Operand &base, const Shape &shape, const Shape &strides, size_t data, size_t byte_offset = 0) {
  Layout layout = base.layout();
  layout.shape = shape;
  layout.strides = strides;
  layout.origin += data + byte_offset;
  layout.byte_offset = byte_offset;
  return base.view(layout);
}

// A dense copy, with its guard bytes checked.
Operand copied(Memory to, const Operand &src, const char *type, uint32_t flags = 0) {
  const Transfer transfer{.dst{to, dense(dtype(type), src.layout().shape)}, .src = src, .flags = flags};
  CHECK(run_and_compare(transfer) == "");
  return transfer.dst;
}

void check_transpose_beyond_32_bits(Memory memory) {
  constexpr int64_t side = 65537;
  // Each row is a window on one line of noise, which makes a source and its check quickly.
  const Bytes line = noise(3 * side, 1);
  const Layout square = Layout{dtype("uint8"), {side, side}, {side, 1}}.with_guards(0, 0);
  const auto src = allocate(memory, square.size), dst = allocate(memory, square.size);
  Bytes row(side);
  for (int64_t i = 0; i < side; i++)
    copy_bytes(memory, src.get() + i * side, &line[2 * i], side);

  Shape shape = square.shape, strides = square.strides;
  const dlf_tensor from{.version{1, 0},
                        .dl_tensor{src.get(), label_of(memory), 2, square.dtype, shape.data(), strides.data(), 0}};
  dlf_tensor to = from;
  to.dl_tensor.data = dst.get();
  const std::vector<int32_t> axes{1, 0};
  dlf_options options = default_options;
  options.axis_count = 2;
  options.axes = axes.data();
  REQUIRE(outcome(dlf_copy(&to, &from, &options, nullptr)) == success);

  // dst[j][i] is line[2 * i + j]: a window on the line's even bytes, or on its odd ones.
  std::vector<Bytes> halves(2);
  for (size_t i = 0; i < line.size(); i++)
    halves[i % 2].push_back(line[i]);
  int64_t wrong_rows = 0;
  for (int64_t j = 0; j < side; j++) {
    copy_bytes(memory, row.data(), dst.get() + j * side, side);
    wrong_rows += std::memcmp(row.data(), &halves[j % 2][j / 2], side) != 0;
  }
  CHECK(wrong_rows == 0);
}

} // namespace

TEST_CASE("a broadcast source reaches a GPU once, whatever the size of the destination", "[transfer]") {
  const Memory to = host_and_device().back();
  const Shape shape{512, 256}, strides = GENERATE(Shape{0, 0}, Shape{0, 1}, Shape{1, 0});
  Transfer fill{{to, dense(dtype(GENERATE("float16", "int4")), shape)},
                {Memory::pageable, strided(dtype("float32"), shape, strides)}};
  if (GENERATE(false, true))
    fill.scale = flat(Memory::pageable, "float32", {0.5});
  CHECK(run_and_compare(fill) == "");

  const dlf_options options = fill.options();
  std::array<char, 512> route{};
  must(dlf_explain(fill.dst.get(), fill.src.get(), &options, route.data(), route.size()));
  CHECK(Outcome{0, route.data()} == Outcome{0, to == Memory::pageable ? "on the host" : "is a broadcast"});
}

TEST_CASE("byte_offset counts in a source and in a destination", "[transfer]") {
  ON_EVERY_PAIR();
  const Operand result = copied(to, view(flat(from, "int32", iota(10)), {2, 2}, {3, 1}, 0, 12), "int32");
  CHECK(result.values() == Values{3, 4, 6, 7});

  const Operand base = flat(from, "int32", Values(10, -1));
  CHECK(run_and_compare({view(base, {2, 2}, {3, 1}, 0, 12), result}) == "");
  CHECK(base.values() == Values{-1, -1, -1, 3, 4, -1, 6, 7, -1, -1});
}

TEST_CASE("NULL strides mean row-major, in any minor version", "[transfer]") {
  ON_EVERY_PAIR();
  const Operand src = view(flat(from, "float32", iota(8)), {2, 3}, {3, 1}, 0, 8);
  const Operand dst(to, dense(dtype("float32"), {2, 3}));
  src->strides = dst->strides = nullptr;
  src.get()->version = {1, 0};
  dst.get()->version = {1, 99};
  CHECK(run_and_compare({dst, src}) == "");
  CHECK(dst.values() == Values{2, 3, 4, 5, 6, 7});
}

TEST_CASE("a reversed view is read backwards", "[transfer]") {
  ON_EVERY_PAIR();
  CHECK(copied(to, view(flat(from, "float64", iota(6)), {2, 3}, {3, -1}, 16), "float64").values() ==
        Values{2, 1, 0, 5, 4, 3});
}

TEST_CASE("a negative stride that CuPy divided as an unsigned number is still negative", "[transfer]") {
  ON_EVERY_PAIR();
  for (const char *type : {"float16", "float32", "float64"}) {
    const size_t size = dtype(type).bits / 8;
    const Operand reversed = view(flat(from, type, iota(12)), {3, 4}, {4, -1}, 3 * size);
    reversed->strides[1] = static_cast<int64_t>((0 - size) / size);
    const Operand result = copied(to, reversed, type);
    CHECK(result.values() == Values{3, 2, 1, 0, 7, 6, 5, 4, 11, 10, 9, 8});
    CHECK(run_and_compare({reversed, flat(to, type, iota(12)).view(result.layout())}) == "");
  }
}

TEST_CASE("an empty tensor moves with any data and strides, and keeps its shape", "[transfer]") {
  ON_EVERY_PAIR();
  const Operand empty(from, strided(dtype("float32"), {2, 0, 5}, {7, -1, 3}));
  for (void *data : {static_cast<void *>(nullptr), stale<void>()}) {
    empty->data = data;
    Producer producer(empty);
    dlf_tensor *tensor = producer.get();
    REQUIRE(outcome(dlf_move(&tensor, context_of(to).get(), nullptr)) == success);
    CHECK(Shape(tensor->dl_tensor.shape, tensor->dl_tensor.shape + tensor->dl_tensor.ndim) == Shape{2, 0, 5});
    CHECK(tensor->dl_tensor.device == label_of(to));
    dlf_tensor_release(tensor);
    CHECK(producer.deletions() == 1);
  }
}

TEST_CASE("a source may repeat an element, and a destination may skip some", "[transfer]") {
  ON_EVERY_PAIR();
  const Operand base = flat(to, "int32", Values(6, -1));
  CHECK(run_and_compare({view(base, {3}, {2}, 0), view(flat(from, "int32", {7}), {3}, {0}, 0)}) == "");
  CHECK(base.values() == Values{7, -1, 7, -1, 7, -1});
}

TEST_CASE("data may lie at any alignment", "[transfer]") {
  ON_EVERY_PAIR();
  for (const size_t misalignment : {4, 1}) {
    const Operand src(from, dense(dtype("float32"), {1027}).with_guards(misalignment, 0), iota(1027));
    const Operand dst(to, dense(dtype("float16"), {1027}).with_guards(2, 64));
    CHECK(run_and_compare({dst, src}) == "");
    CHECK(dst.values() == iota(1027));
  }
}

TEST_CASE("a transpose of more than 2^32 elements is exact on the host", "[transfer][huge]") {
  if (sysconf(_SC_PHYS_PAGES) * getpagesize() < int64_t{12} << 30)
    SKIP("needs 12 GiB of memory");
  check_transpose_beyond_32_bits(Memory::pageable);
}

TEST_CASE("a transpose of more than 2^32 elements is exact on a real GPU", "[transfer][huge]") {
  if (!has_real_gpu())
    SKIP("needs a real GPU");
  check_transpose_beyond_32_bits(Memory::device);
}

TEST_CASE("any non-zero byte is true, and so is NaN", "[transfer]") {
  ON_EVERY_PAIR();
  const Operand booleans(from, dense(dtype("bool"), {4}));
  booleans.set_codes({0, 1, 2, 255});
  CHECK(copied(to, booleans, "float32").values() == Values{0, 1, 1, 1});
  CHECK((copied(to, flat(from, "float32", {0, -0.0L, 0.5, NAN}), "bool").codes() == std::vector<Code>{0, 0, 1, 1}));
}

TEST_CASE("overflow is the same on every device", "[transfer]") {
  ON_EVERY_PAIR();
  const Operand large = flat(from, "float32", {448, 464, 465, -1000});
  std::vector<Code> plain = copied(to, large, "float8_e4m3fn").codes();
  plain[2] &= 0x7f;
  plain[3] &= 0x7f;
  CHECK((plain == std::vector<Code>{0x7e, 0x7e, 0x7f, 0x7f}));
  CHECK((copied(to, large, "float8_e4m3fn", DLF_SATURATE).codes() == std::vector<Code>{0x7e, 0x7e, 0x7e, 0xfe}));
  CHECK(copied(to, flat(from, "float32", {300, -5, NAN}), "uint8").values() == Values{255, 0, 0});
}

TEST_CASE("4-bit elements are packed from the lowest bit", "[transfer]") {
  ON_EVERY_PAIR();
  const Operand packed(from, dense(dtype("float4_e2m1fn"), {6}).with_guards(0, 0));
  packed.set_bytes({0x21, 0x43, 0xf5});
  CHECK(copied(to, packed, "float32").values() == Values{0.5, 1, 1.5, 2, 3, -6});
  const Operand turned = copied(to, view(packed, {3, 2}, {1, 3}, 0), "float4_e2m1fn");
  const Bytes bytes = turned.bytes();
  const auto first = bytes.begin() + static_cast<ptrdiff_t>(turned.layout().origin);
  CHECK(Bytes(first, first + 3) == Bytes{0x41, 0x52, 0xf3});
}

TEST_CASE("a write-protected tensor is a good source, a refused destination and a writable clone", "[transfer]") {
  const Memory other = GENERATE(from_range(memories()));
  CAPTURE(other);
  const Operand original = flat(Memory::pageable, "float32", iota(6));
  const Pages page(1);
  std::memcpy(page.at(0), original->data, 24);
  page.protect(0, PROT_READ);
  original->data = page.at(0);
  original.get()->flags = DLPACK_FLAG_BITMASK_READ_ONLY;

  const Operand copy = copied(other, original, "float32");
  CHECK(copy.values() == iota(6));
  CHECK(refusal_of({original, copy}) == invalid_argument("read-only"));

  Tensor clone;
  REQUIRE(outcome(dlf_clone(Into(clone), original.get(), context_of(other).get(), nullptr, nullptr)) == success);
  CHECK(clone->flags == DLPACK_FLAG_BITMASK_IS_COPIED);
  CHECK(outcome(dlf_copy(clone.get(), copy.get(), nullptr, nullptr)) == success);
}

TEST_CASE("every memory is cloned into every context, with the right label", "[transfer]") {
  ON_EVERY_PAIR();
  Tensor clone;
  REQUIRE(outcome(dlf_clone(Into(clone), flat(from, "int32", iota(100)).get(), context_of(to).get(), nullptr,
                            nullptr)) == success);
  CHECK(clone->dl_tensor.device == label_of(to));
  CHECK(Operand(to, *clone).values() == iota(100));
}

TEST_CASE("one block of pinned memory under two labels still overlaps itself", "[transfer]") {
  SKIP_WITHOUT_GPU();
  const Operand base = flat(Memory::pinned, "int32", iota(40'000));
  const Operand turned = view(base, {200, 200}, {1, 200}, 0);
  turned->device = label_of(Memory::pinned_as_cpu);
  CHECK(run_and_compare({view(base, {200, 200}, {200, 1}, 0), turned}) == "");
}
