// Batches whose pairs lie in one buffer.
#include "support/generator.hpp"

#include <catch2/catch_get_random_seed.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators_range.hpp>

#include <algorithm>
#include <set>

using namespace suite;

namespace {

// Elements of the buffer's own type, from the one at `first`.
Operand part_of(const Operand &buffer, int64_t first, const Shape &shape, const Shape &strides) {
  Layout layout = buffer.layout();
  layout.shape = shape;
  layout.strides = strides;
  layout.origin += first * layout.dtype.bits / 8;
  return buffer.view(layout);
}

Outcome copy_batch(const std::vector<Transfer> &pairs) {
  const auto [dst, src] = BatchLists(pairs);
  return outcome(dlf_copy_batch(pairs.size(), dst.data(), src.data(), nullptr, nullptr));
}

// What the destinations' buffer must hold afterwards, if no two of them collide. All the sources share a buffer too.
std::optional<Bytes> reference_for(const std::vector<Transfer> &pairs) {
  const Bytes before = pairs[0].src.bytes();
  Bytes after = pairs[0].dst.bytes();
  const int bits = pairs[0].dst.layout().dtype.bits;
  std::set<int64_t> written;
  for (const Transfer &pair : pairs) {
    const std::vector<int64_t> to = Grid::of(pair.dst.layout()).positions(),
                               from = Grid::of(pair.src.layout()).positions();
    for (size_t i = 0; i < to.size(); i++) {
      if (!written.insert(to[i]).second)
        return std::nullopt;
      store_bits(after.data(), to[i], bits, load_bits(before.data(), from[i], bits));
    }
  }
  return after;
}

void check_against_reference(const std::vector<Transfer> &pairs) {
  const Bytes before = pairs[0].dst.bytes();
  const std::optional<Bytes> expected = reference_for(pairs);
  REQUIRE(copy_batch(pairs) == (expected ? success : invalid_argument("destinations that overlap")));
  REQUIRE((pairs[0].dst.bytes() == expected.value_or(before)));
}

} // namespace

TEST_CASE("a batch is as if every source had been read first", "[transfer]") {
  const Memory memory = GENERATE(from_range(memories()));
  const Operand rows(memory, dense(dtype("int32"), {3}), {0, 1, 2});
  const auto row = [&](int64_t number) { return part_of(rows, number, {1}, {1}); };
  REQUIRE(copy_batch({{row(1), row(0)}, {row(2), row(1)}}) == success);
  CHECK(rows.values() == Values{0, 0, 1});
  REQUIRE(copy_batch({{row(0), row(2)}, {row(2), row(0)}}) == success);
  CHECK(rows.values() == Values{1, 0, 0});
}

TEST_CASE("destinations that collide are refused, by the numbers of their pairs", "[transfer]") {
  const Memory memory = GENERATE(from_range(host_and_device()));
  const Operand to(memory, dense(dtype("int32"), {9})), from(Memory::pageable, dense(dtype("int32"), {3}));
  const Operand nothing = part_of(to, 0, {0}, {1});
  const Bytes before = to.bytes();
  CHECK(copy_batch({{part_of(to, 0, {3}, {2}), from},
                    {nothing, nothing},
                    {part_of(to, 1, {3}, {2}), from},
                    {part_of(to, 5, {3}, {1}), from}}) == invalid_argument("pairs 2 and 3"));
  CHECK(to.bytes() == before);
}

TEST_CASE("random parts of one buffer are copied as by the reference, or refused if they collide", "[transfer]") {
  Generator random(Catch::getSeed());
  const Memory memory = GENERATE(from_range(host_and_device()));
  for (int round = 0; round < rounds(400); round++) {
    // Parts start on a byte, so the packed ones count in pairs of elements.
    const bool packed = random.one_in(3);
    const int64_t size = random.pick({60, 400, 3000}), period = random.between(4, 40);
    const Operand buffer(memory, dense(dtype(packed ? "uint4" : "int16"), {size + 2000}));
    std::set<int64_t> taken;
    std::vector<Transfer> pairs;
    const bool may_collide = random.one_in(3);
    for (int tries = 0; tries < 60; tries++) {
      const Shape shape{random.between(1, 6), random.between(1, 2)};
      const auto part = [&](bool is_source) {
        const int64_t outer = random.pick<int64_t>({period, period, 2 * period, period + 1, random.between(4, 90)});
        const Shape strides{is_source && random.one_in(8) ? 1 : outer, random.between(1, 3)};
        return part_of(buffer, random.between(0, size / 2) * 2 + (!packed && random.one_in(2)), shape, strides);
      };
      const Transfer pair{part(false), part(true)};
      const std::vector<int64_t> positions = Grid::of(pair.dst.layout()).positions();
      if (std::ranges::none_of(positions, [&](int64_t at) { return taken.contains(at); }) ||
          (may_collide && random.one_in(20))) {
        taken.insert(positions.begin(), positions.end());
        pairs.push_back(pair);
      }
    }
    CAPTURE(round, memory);
    check_against_reference(pairs);
  }
}

// A check of every pair against every other would take 2^31 steps for each of these.
TEST_CASE("many pairs that all interleave are neither refused nor staged", "[transfer][host]") {
  constexpr int64_t count = 1 << 16;
  const Operand buffer(Memory::pageable, dense(dtype("uint8"), {8 * count}));
  const bool columns = GENERATE(true, false);
  // The columns of a matrix; or pairs of elements, each around the next, which have no stride in common.
  const auto part = [&](int64_t number) {
    return part_of(buffer, number, {2}, {columns ? 4 * count : 8 * count - 1 - 2 * number});
  };
  std::vector<Transfer> pairs;
  pairs.reserve(count);
  for (int64_t i = 0; i < (columns ? count : count / 8); i++)
    pairs.push_back({part(2 * i), part(2 * i + 1)});
  const BatchLists lists(pairs);
  Plan plan;
  must(dlf_plan_copy_batch(pairs.size(), lists.dst.data(), lists.src.data(), nullptr, Into(plan)));
  std::array<char, 256> text{};
  must(dlf_plan_explain(plan.get(), text.data(), text.size()));
  CHECK(std::string_view(text.data()).find("overlap") == std::string_view::npos);
  check_against_reference(pairs);

  pairs.push_back({part(2 * (count / 16)), part(1)});
  CHECK(copy_batch(pairs) == invalid_argument("destinations that overlap"));
}

TEST_CASE("packed destinations of a batch that share bytes are exact", "[transfer]") {
  // Each two lie in one buffer, a byte apart and with a stride of 3, and each is a chunk of its own.
  constexpr int64_t count = 1 << 19;
  const Memory from = host_and_device().back();
  const Operand src(from, dense(dtype("uint4"), {count}));
  std::vector<Transfer> pairs;
  for (int buffers = 0; buffers < 2; buffers++) {
    const Operand buffer(Memory::pageable, dense(dtype("uint4"), {3 * count + 2}));
    for (const int64_t first : {0, 2})
      pairs.push_back({part_of(buffer, first, {count}, {3}), src});
  }
  const BatchLists lists(pairs);
  Plan plan;
  must(dlf_plan_copy_batch(pairs.size(), lists.dst.data(), lists.src.data(), nullptr, Into(plan)));
  must(dlf_plan_run(plan.get(), nullptr, nullptr));
  const std::vector<Code> sent = src.codes();
  for (const Transfer &pair : pairs)
    CHECK((pair.dst.codes() == sent));
  // Threads would lose a write only now and then, so the plan must rule them out.
  std::array<char, 256> text{};
  must(dlf_plan_explain(plan.get(), text.data(), text.size()));
  CHECK(Outcome{0, text.data()} == Outcome{0, from == Memory::pageable ? "on the host" : "on 1 thread"});
}

TEST_CASE("a pair that is like the one before it, but for one fault, is still refused", "[transfer][host]") {
  std::array<int32_t, 8> to{}, from{1, 2, 3, 4, 5, 6, 7, 8};
  std::array<int64_t, 2> extents{2, 3}, strides{1, 0};
  const auto at = [&](int32_t *data) {
    return dlf_tensor{.version = {1, 0},
                      .dl_tensor = {data, {kDLCPU, 0}, 1, {kDLInt, 32, 1}, extents.data(), strides.data(), 0}};
  };
  const dlf_tensor first_dst = at(to.data()), first_src = at(from.data()), src = at(&from[2]);
  const auto copy_into = [&](auto change) {
    dlf_tensor dst = at(&to[4]);
    change(dst);
    return outcome(dlf_copy_batch(2, std::array<const dlf_tensor *, 2>{&first_dst, &dst}.data(),
                                  std::array{&first_src, &src}.data(), nullptr, nullptr));
  };
  CHECK(copy_into([](dlf_tensor &t) { t.flags = DLPACK_FLAG_BITMASK_READ_ONLY; }) == invalid_argument("read-only"));
  CHECK(copy_into([](dlf_tensor &t) { t.version.major = 2; }) == unsupported("pair 1"));
  CHECK(copy_into([](dlf_tensor &t) { t.dl_tensor.data = nullptr; }) == invalid_argument("NULL"));
  CHECK(copy_into([](dlf_tensor &t) { t.dl_tensor.shape = nullptr; }) == invalid_argument("NULL"));
  CHECK(copy_into([](dlf_tensor &t) { t.dl_tensor.shape++; }) == invalid_argument("shape"));
  CHECK(copy_into([](dlf_tensor &t) { t.dl_tensor.strides++; }) == invalid_argument("collide"));
  CHECK(copy_into([](dlf_tensor &t) { t.dl_tensor.byte_offset = UINT64_MAX; }) == invalid_argument("byte_offset"));
  CHECK(copy_into([&](dlf_tensor &t) { t.dl_tensor.data = &to[1]; }) == invalid_argument("overlap"));
  CHECK(to == decltype(to){});
  CHECK(copy_into([](dlf_tensor &t) { t.dl_tensor.byte_offset = 4; }) == success);
  CHECK(to == decltype(to){1, 2, 0, 0, 0, 3, 4, 0});
}
