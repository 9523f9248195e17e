// What the calls of a paged cache cost on a GPU, and that a graph can replay them.
#include "application.hpp"
#include "support/blocks.hpp"
#include "support/generator.hpp"

using namespace suite;

namespace {

constexpr int layer_count = 32;

struct Cache {
  Cache(Memory of_indexes, bool quantizes)
      : to(of_indexes, dense(dtype("int32"), {3}), {0, 1, 2}), from(of_indexes, dense(dtype("int32"), {3}), {7, 4, 5}) {
    Generator random(1);
    for (int i = 0; i < layer_count; i++) {
      const Operand kv(Memory::device, dense(dtype("bfloat16"), {8, 2, 64}));
      random.fill(kv);
      BlockTransfer &layer = layers.emplace_back(kv, kv);
      if (quantizes)
        layer = {{Memory::pinned, dense(dtype("float4_e2m1fn"), {4, 2, 64})},
                 kv,
                 Operand(Memory::pinned, dense(dtype("float8_e8m0fnu"), {4, 2, 2})),
                 {1, 1, 32},
                 true};
      else if (of_indexes != Memory::pageable)
        layer.dst = {Memory::pinned, kv.layout()};
    }
    for (BlockTransfer &layer : layers) {
      own.push_back(layer.options());
      layer.dst_index = to;
      layer.src_index = from;
      dst.push_back(layer.dst.get());
      src.push_back(layer.src.get());
    }
    for (const dlf_options &each : own)
      pairs.push_back(&each);
  }

  void queue(const Stream &stream) const {
    dlf_options options = stream.options();
    options.dst_index = to.get();
    options.src_index = from.get();
    options.pairs = pairs.data();
    Event done;
    must(dlf_copy_batch(layer_count, dst.data(), src.data(), &options, Into(done)));
  }

  Operand to, from;
  std::vector<BlockTransfer> layers;
  std::vector<const dlf_tensor *> dst, src;
  std::vector<dlf_options> own;
  std::vector<const dlf_options *> pairs;
};

std::string mismatches(const std::vector<ExpectedBlocks> &expected) {
  std::string faults;
  for (const ExpectedBlocks &each : expected)
    faults += each.mismatch();
  return faults;
}

} // namespace

TEST_CASE_METHOD(Cuda, "every layer's blocks move in one launch, without a wait or working memory", "[cuda]") {
  SKIP_ON_REAL_GPU();
  const Stream stream;
  for (const Memory of_indexes : {Memory::pageable, Memory::device})
    for (const bool quantizes : {false, true}) {
      const Cache cache(of_indexes, quantizes);
      cache.queue(stream);
      stream.synchronize();
      const std::vector<ExpectedBlocks> expected(cache.layers.begin(), cache.layers.end());
      STANDIN(standin_reset_counts)();
      cache.queue(stream);
      CHECK(census().waits == 0);
      CHECK(census().peak_device_bytes == census().device_bytes);
      stream.synchronize();
      CHECK(launches().size() == 1);
      CHECK(mismatches(expected) == "");
    }
}

TEST_CASE_METHOD(Cuda, "a graph replays an indexed batch with the entries of the moment", "[cuda]") {
  const Stream stream;
  for (const bool quantizes : {false, true}) {
    const Cache cache(Memory::device, quantizes);
    const Graph graph(stream, [&] { cache.queue(stream); });
    cache.from.set_values({1, -1, 6});
    const std::vector<ExpectedBlocks> expected(cache.layers.begin(), cache.layers.end());
    graph.launch(stream);
    stream.synchronize();
    CHECK(mismatches(expected) == "");
  }
}
