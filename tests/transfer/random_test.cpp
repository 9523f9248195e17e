// Random transfers against the reference copy. `--rng-seed` chooses others, and DLFERRY_TEST_PERCENT how many.
#include "support/random_transfers.hpp"

#include <catch2/catch_get_random_seed.hpp>
#include <catch2/catch_test_macros.hpp>

#include <algorithm>

using namespace suite;

namespace {

constexpr int64_t small = 6000;

std::vector<Ends> every_pair() {
  std::vector<Ends> pairs;
  for (const Memory to : memories())
    for (const Memory from : memories())
      pairs.push_back({to, from});
  return pairs;
}

// Where the kernels run, and the two ways across the link.
std::vector<Ends> main_pairs() {
  std::vector<Ends> pairs;
  for (const Memory to : host_and_device())
    for (const Memory from : host_and_device())
      pairs.push_back({to, from});
  return pairs;
}

void check_small(Make make, const std::vector<Ends> &pairs, int count) {
  Generator random(Catch::getSeed());
  for (int round = 0; round < rounds(count); round++)
    for (const Ends ends : pairs)
      REQUIRE(run_and_compare(make(random, ends, random.shape(random.pick({60, 600, int{small}})))) == "");
}

// Large enough for threads, streaming stores and several chunks of staging.
void check_large(Make make, int count) {
  Generator random(Catch::getSeed());
  for (int round = 0; round < rounds(count); round++)
    for (const Ends ends : main_pairs())
      REQUIRE(run_and_compare(make(random, ends, random.large_shape(random.pick({200'000, 1'200'000})))) == "");
}

} // namespace

TEST_CASE("random layouts and types equal the reference on every pair of memories", "[transfer]") {
  check_small(plain, every_pair(), 60);
  check_small(plain, main_pairs(), 1500);
}

TEST_CASE("random factors equal the reference on every pair of memories", "[transfer]") {
  check_small(scaled, every_pair(), 20);
  check_small(scaled, main_pairs(), 600);
}

TEST_CASE("random indexes equal the reference on every pair of memories", "[transfer]") {
  check_small(indexed, every_pair(), 20);
  check_small(indexed, main_pairs(), 500);
}

TEST_CASE("hints change no result", "[transfer]") {
  Generator random(Catch::getSeed());
  for (int round = 0; round < rounds(100); round++)
    for (const Ends ends : main_pairs())
      for (const Make make : {plain, scaled, indexed}) {
        Transfer transfer = make(random, ends, random.shape(random.pick({60, 600, int{small}})));
        transfer.flags |= random.pick({DLF_ONE_THREAD, DLF_NON_TEMPORAL, DLF_ONE_THREAD | DLF_NON_TEMPORAL});
        REQUIRE(run_and_compare(transfer) == "");
      }
}

TEST_CASE("overlapping tensors are copied as if the source had been read first", "[transfer]") {
  std::vector<Ends> within;
  for (const Memory memory : memories())
    within.push_back({memory, memory});
  check_small(overlapping, within, 150);
}

TEST_CASE("tensors that differ by a shift are moved in place, as if the source had been read first", "[transfer]") {
  std::vector<Ends> within;
  for (const Memory memory : memories())
    within.push_back({memory, memory});
  check_small(shifted, within, 60);
  check_large(shifted, 4);
}

TEST_CASE("a plan and a transfer in the background equal the reference", "[transfer]") {
  Generator random(Catch::getSeed());
  for (int round = 0; round < rounds(4); round++)
    for (const Ends ends : every_pair())
      for (const Make make : {plain, scaled, indexed, overlapping}) {
        REQUIRE(prepare_and_compare(make(random, ends, random.shape(small))) == "");
        REQUIRE(compare_in_background(make(random, ends, random.shape(small))) == "");
      }
}

TEST_CASE("large random tensors equal the reference", "[transfer]") { check_large(plain, 6); }
TEST_CASE("large random tensors with factors equal the reference", "[transfer]") { check_large(scaled, 3); }
TEST_CASE("large random tensors with indexes equal the reference", "[transfer]") { check_large(indexed, 2); }
TEST_CASE("large overlapping tensors equal the reference", "[transfer]") { check_large(overlapping, 1); }

TEST_CASE("a tensor of many staging chunks crosses whole, flat and transposed", "[transfer]") {
  std::vector<Ends> pairs = main_pairs();
  if (gpu_count() > 1)
    pairs.push_back({Memory::second_gpu, Memory::device});
  // 39 MiB, in few enough elements for the reference.
  const DLDataType type = dtype("complex128");
  const int64_t rows = rounds(1283), columns = 1999;
  for (const auto [to, from] : pairs) {
    const Operand src(from, dense(type, {rows, columns}));
    CHECK(run_and_compare({{to, dense(type, {rows, columns})}, src}) == "");
    CHECK(run_and_compare({{to, dense(type, {columns, rows})}, src, {1, 0}}) == "");
  }
}

TEST_CASE("random clones are dense and equal the reference", "[transfer]") {
  Generator random(Catch::getSeed());
  for (int round = 0; round < rounds(15); round++)
    for (const Ends ends : every_pair()) {
      // No clone lands in these: they share a context's name with another kind.
      if (ends.to == Memory::pinned_as_cpu || ends.to == Memory::device_pool)
        continue;
      const Shape shape = random.shape(small);
      Transfer transfer = random.one_in(4) ? scaled(random, ends, shape) : plain(random, ends, shape);
      const Layout wanted = transfer.dst.layout();
      dlf_options options = transfer.options();
      options.dtype = wanted.dtype;
      CAPTURE(transfer);
      Tensor clone;
      REQUIRE(outcome(dlf_clone(Into(clone), transfer.src.get(), context_of(ends.to).get(), &options, nullptr)) ==
              success);
      const Operand result(ends.to, *clone);
      REQUIRE(result->device == label_of(ends.to));
      REQUIRE(result->dtype == wanted.dtype);
      REQUIRE(result.layout().shape == wanted.shape);
      if (count_of(wanted.shape) == 0)
        continue;
      REQUIRE(result.layout().strides == dense_strides(wanted.shape));

      // The reference starts from zeros, as the spare bits of a packed result must.
      const Bytes cloned = result.bytes();
      result.set_bytes(Bytes(cloned.size()));
      transfer.dst = result;
      const Expected expected(transfer);
      result.set_bytes(cloned);
      REQUIRE(expected.mismatch() == "");
    }
}

TEST_CASE("a batch may mix devices, layouts and types", "[transfer]") {
  Generator random(Catch::getSeed());
  const std::vector<Ends> pairs = every_pair();
  for (int round = 0; round < rounds(60); round++) {
    const uint32_t flags = random.pick({0U, DLF_SATURATE, DLF_ROUND});
    // Few kinds of pair, so that several pieces share a route.
    const std::vector<Ends> kinds{random.pick(pairs), random.pick(pairs), random.pick(main_pairs())};
    std::vector<Transfer> transfers;
    for (int64_t left = random.between(1, 40); left > 0; left--) {
      const auto [to, from] = random.pick(kinds);
      const Shape shape = random.shape(random.one_in(100) ? 300'000 : 600);
      Transfer &transfer = transfers.emplace_back(random.transfer(to, from, shape, false, shape.size()));
      transfer.axes.clear();
      transfer.flags = flags;
    }
    REQUIRE(run_and_compare(transfers, transfers[0].options()) == "");
  }
}

TEST_CASE("a batch's axes and factors apply to each pair", "[transfer]") {
  Generator random(Catch::getSeed());
  const Operand scale(Memory::pageable, dense(dtype("float32"), {3, 1}), {0.5, 0.25, 2});
  std::vector<Transfer> transfers;
  for (const auto [to, from] : every_pair()) {
    const int64_t pixels = random.between(1, 300);
    transfers.push_back({.dst{to, dense(dtype("float16"), {3, pixels})},
                         .src{from, dense(dtype("uint8"), {pixels, 3})},
                         .axes{1, 0},
                         .scale = scale});
  }
  CHECK(run_and_compare(transfers, transfers[0].options()) == "");
}

TEST_CASE("a batch of more pieces than one launch holds is copied whole", "[transfer]") {
  Generator random(Catch::getSeed());
  constexpr int64_t pieces = 1500, room = 80;
  for (const auto [to, from] : every_pair()) {
    const Operand pool_to(to, dense(dtype("uint8"), {pieces * room})), pool_from(from, pool_to.layout());
    const Bytes source = pool_from.bytes();
    Bytes expected = pool_to.bytes();
    std::vector<Operand> views;
    std::vector<const dlf_tensor *> dst, src;
    for (const int32_t slot : random.permutation(pieces)) {
      Layout read = dense(dtype("uint8"), {random.between(0, 64)}), written = read;
      read.origin += random.between(0, pieces * room - 64);
      written.origin += slot * room + random.pick({0, 0, 4, 7});
      std::copy_n(&source[read.origin], read.shape[0], &expected[written.origin]);
      src.push_back(views.emplace_back(pool_from.view(read)).get());
      dst.push_back(views.emplace_back(pool_to.view(written)).get());
    }
    CAPTURE(to, from);
    REQUIRE(outcome(dlf_copy_batch(pieces, dst.data(), src.data(), nullptr, nullptr)) == success);
    CHECK((pool_to.bytes() == expected));
  }
}
