// Indexes along any axis, within one pool, and shared by the pairs of a batch, which may have options of their own.
#include "support/blocks.hpp"
#include "support/generator.hpp"

#include <catch2/catch_get_random_seed.hpp>
#include <catch2/catch_test_macros.hpp>

#include <algorithm>

using namespace suite;

namespace {

constexpr Memory host = Memory::pageable;

Operand index_of(Memory memory, const Values &entries) {
  return {memory, dense(dtype("int32"), {std::ssize(entries)}), entries};
}

// One call for all layers, which share the first one's indexes and axis. The rest of each one's options is its own.
struct Layers {
  explicit Layers(std::vector<BlockTransfer> all) : layers(std::move(all)) {
    for (const BlockTransfer &layer : layers) {
      dst.push_back(layer.dst.get());
      src.push_back(layer.src.get());
      own.push_back(layer.options());
      options.dst_index = std::exchange(own.back().dst_index, nullptr);
      options.src_index = std::exchange(own.back().src_index, nullptr);
    }
    for (const dlf_options &each : own)
      pairs.push_back(&each);
    options.pairs = pairs.data();
  }

  Outcome run() const { return outcome(dlf_copy_batch(dst.size(), dst.data(), src.data(), &options, nullptr)); }

  std::string run_and_compare(dlf_plan *plan = nullptr) const {
    const std::vector<ExpectedBlocks> expected(layers.begin(), layers.end());
    std::string faults = (plan ? outcome(dlf_plan_run(plan, nullptr, nullptr)) : run()).message;
    for (const ExpectedBlocks &each : expected)
      faults += each.mismatch();
    return faults;
  }

  std::vector<BlockTransfer> layers;
  std::vector<const dlf_tensor *> dst, src;
  std::vector<dlf_options> own;
  std::vector<const dlf_options *> pairs;
  dlf_options options = default_options;
};

} // namespace

TEST_CASE("random indexes along any axis, within one pool or between two, equal the reference", "[transfer][pools]") {
  Generator random(Catch::getSeed());
  for (int round = 0; round < rounds(600); round++) {
    const Shape shape = random.shape(random.pick({60, 2000}), 1);
    const auto axis = static_cast<int32_t>(random.between(0, std::ssize(shape) - 1));
    if (count_of(shape) == 0)
      continue;
    const Memory memory = random.pick(host_and_device()), other = random.pick(host_and_device());
    const int64_t pairs = random.between(1, shape[axis]);
    const std::vector<int32_t> order = random.permutation(shape[axis]);
    Values to(order.begin(), order.begin() + pairs), from(order.end() - pairs, order.end());
    if (random.one_in(2))
      std::ranges::generate(from, [&] { return random.between(0, shape[axis] - 1); });
    const Memory of_indexes = random.pick({host, memory});
    if (of_indexes != host && random.one_in(3))
      to[0] = -1;
    const Operand dst_index = index_of(of_indexes, to), src_index = index_of(of_indexes, from);

    std::vector<BlockTransfer> layers;
    const DLDataType type = dtype(random.pick({"uint8", "float16", "int32", "uint4"}));
    Layout usual = random.one_in(2) ? dense(type, shape) : random.layout(type, shape, false);
    usual.size += 4;
    for (int64_t layer = random.between(1, 4); layer > 0; layer--) {
      const Operand pool(memory, usual);
      Layout shifted = usual;
      shifted.origin += 4;
      const int64_t kind = random.between(0, 3);
      layers.push_back({pool, kind == 0 ? Operand(other, usual) : kind == 1 ? pool.view(shifted) : pool});
      layers.back().dst_index = dst_index;
      layers.back().src_index = src_index;
      layers.back().axis = axis;
    }
    INFO(layers[0]);
    REQUIRE(Layers(layers).run_and_compare() == "");
  }
}

TEST_CASE("one call quantises the chosen blocks of every layer, and a plan reads its indexes afresh",
          "[transfer][pools]") {
  Generator random(Catch::getSeed());
  for (const Memory cache : host_and_device())
    for (const Memory store : memories()) {
      const Operand blocks = index_of(host, {5, 0, 3}), slots = index_of(host, {1, 3, 2});
      std::vector<BlockTransfer> out, back;
      for (int layer = 0; layer < 3; layer++) {
        const Operand kv(cache, dense(dtype("bfloat16"), {2, 6, 4, 64}));
        const Operand values(store, dense(dtype("float8_e4m3fn"), {2, 4, 4, 64})),
            scales(store, dense(dtype("float8_e8m0fnu"), {2, 4, 4, 2}));
        random.fill(kv);
        out.push_back({.dst = values,
                       .src = kv,
                       .scales = scales,
                       .block = {1, 1, 1, 32},
                       .quantizes = true,
                       .dst_index = slots,
                       .src_index = blocks,
                       .axis = 1});
        back.push_back({.dst = kv,
                        .src = values,
                        .scales = scales,
                        .block = {1, 1, 1, 32},
                        .dst_index = blocks,
                        .src_index = slots,
                        .axis = 1});
      }
      const Layers offload(out), restore(back);
      REQUIRE(offload.run_and_compare() == "");
      Plan plan;
      must(dlf_plan_copy_batch(3, restore.dst.data(), restore.src.data(), &restore.options, Into(plan)));
      blocks.set_values({1, 2, 4});
      REQUIRE(restore.run_and_compare(plan.get()) == "");
    }
}

TEST_CASE("each pair of a batch may have its own axes and factors", "[transfer][pools]") {
  for (const Memory memory : host_and_device()) {
    const Operand x(memory, dense(dtype("float32"), {2, 2}), {1, 2, 3, 4});
    const Operand two(host, dense(dtype("float32"), {}), {2}), ten(host, dense(dtype("float64"), {}), {10});
    const std::vector<Operand> results{{memory, x.layout()}, {memory, x.layout()}, {memory, x.layout()}};
    const std::vector<const dlf_tensor *> dst{results[0].get(), results[1].get(), results[2].get()}, src(3, x.get());
    const std::vector<int32_t> swap{1, 0};
    dlf_options batch = default_options, transposed = default_options, scaled = default_options;
    batch.scale = two.get();
    transposed.axis_count = 2;
    transposed.axes = swap.data();
    scaled.scale = ten.get();
    const std::vector<const dlf_options *> pairs{nullptr, &transposed, &scaled};
    batch.pairs = pairs.data();
    REQUIRE(outcome(dlf_copy_batch(3, dst.data(), src.data(), &batch, nullptr)) == success);
    CHECK(results[0].values() == Values{2, 4, 6, 8});
    CHECK(results[1].values() == Values{2, 6, 4, 8});
    CHECK(results[2].values() == Values{10, 20, 30, 40});

    CHECK(outcome(dlf_copy(dst[0], src[0], &batch, nullptr)) == invalid_argument("options.pairs is only for a batch"));
    scaled.scale = results[0].get();
    CHECK(outcome(dlf_copy_batch(3, dst.data(), src.data(), &batch, nullptr)) ==
          invalid_argument("pair 2 of the batch has factors"));
    // The batch's own scale, which only the other pairs use.
    scaled.scale = ten.get();
    batch.scale = results[2].get();
    CHECK(outcome(dlf_copy_batch(3, dst.data(), src.data(), &batch, nullptr)) ==
          invalid_argument("pair 0 of the batch has factors"));
    scaled.stream = DLF_STREAM_NONE;
    CHECK(outcome(dlf_copy_batch(3, dst.data(), src.data(), &batch, nullptr)) ==
          invalid_argument("belong to the whole batch"));
    CHECK(results[0].values() == Values{2, 4, 6, 8});
  }
}

TEST_CASE("a source with blocks that overlaps both its own destination and another is refused", "[transfer][pools]") {
  const Operand all(host, dense(dtype("float32"), {8}), iota(8)), one(host, dense(dtype("float32"), {1}), {1});
  const auto part = [&](size_t first, int64_t count) {
    Layout layout = all.layout();
    layout.shape = {count};
    layout.origin += 4 * first;
    return all.view(layout);
  };
  CHECK(Layers({{part(0, 2), part(6, 2), one, {-1}}, {part(2, 4), part(0, 4), one, {-1}}}).run() ==
        invalid_argument("pair 1 of the batch"));
  CHECK(all.values() == iota(8));
}

TEST_CASE("pairs that cannot share their indexes or their scales are refused", "[transfer][pools]") {
  const Operand index = index_of(host, {0, 1}), x(host, dense(dtype("float32"), {2, 8})),
                scales(host, dense(dtype("float32"), {2, 1}));
  const auto pool = [](int64_t slices) { return Operand(host, dense(dtype("int8"), {slices, 8})); };
  CHECK(
      Layers({{.dst = pool(4), .src = x, .dst_index = index}, {.dst = pool(5), .src = x, .dst_index = index}}).run() ==
      invalid_argument("pair 1 of the batch: its tensors have other numbers of slices"));
  CHECK(Layers({{pool(2), x, scales, {1, 8}, true}, {pool(2), x, scales, {1, 8}, true}}).run() ==
        invalid_argument("pairs 0 and 1 of the batch have destinations that overlap"));
  CHECK(Layers({{.dst = pool(4), .src = x, .dst_index = index, .axis = -3}}).run() ==
        invalid_argument("options.axis is -3"));
}
