// Batches, with indexes and factors on either side.
#include "rig.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <numeric>

using namespace suite;

namespace {

Operand host(const char *type, const Shape &shape) { return {Memory::pageable, dense(dtype(type), shape)}; }

template <class Entries> Operand index_of(const Entries &entries) {
  return {Memory::pageable, dense(dtype("int64"), {std::ssize(entries)}), Values(entries.begin(), entries.end())};
}

using Batch = std::unique_ptr<dlf_ucx_batch, void (*)(dlf_ucx_batch *)>;

// Each tensor has its own axes and factors, which the receiver applies.
void check_random_batches(const std::vector<Memory> &places, int count) {
  const Pair pair;
  Generator random(places.size());
  for (int round = 0; round < rounds(count); round++) {
    std::vector<Transfer> transfers;
    for (int64_t i = random.between(0, 12); i > 0; i--) {
      const bool scaled = random.one_in(3);
      const Shape shape = random.shape(500);
      transfers.push_back(random.transfer(random.pick(places), random.pick(places), shape, scaled));
      if (scaled)
        random.add_factors(transfers.back(), shape, {Memory::pageable});
    }
    Operands src, dst;
    std::vector<Expected> expected;
    std::vector<dlf_options> entries;
    std::vector<const dlf_options *> pairs;
    entries.reserve(transfers.size());
    for (const Transfer &transfer : transfers) {
      src.push_back(transfer.src);
      dst.push_back(transfer.dst);
      expected.emplace_back(transfer);
      pairs.push_back(&entries.emplace_back(transfer.options()));
    }
    dlf_options options = default_options;
    options.pairs = pairs.data();
    Meanwhile sending([&] { return send_batch(pair.connected, src); });
    CHECK(receive_batch(pair.accepted, dst, options) == success);
    REQUIRE(sending.result() == success);
    for (size_t i = 0; i < transfers.size(); i++)
      if (const std::string mismatch = expected[i].mismatch(); !mismatch.empty())
        FAIL(transfers[i] << mismatch);
  }
}

} // namespace

TEST_CASE("Random batches cross") {
  const Setting only("UCX_TLS", GENERATE(over_shared_memory, over_socket));
  check_random_batches({Memory::pageable}, 60);
}

TEST_CASE("Random batches go from and to every kind of CUDA memory", "[cuda]") {
  SKIP_WITHOUT_GPU();
  check_random_batches(memories(), 15);
}

TEST_CASE("The chosen blocks of every layer cross as one message") {
  const Setting only("UCX_TLS", GENERATE(over_shared_memory, over_socket));
  // Many layers to a chunk, and many chunks to a layer.
  const auto [layers, blocks] = GENERATE(std::pair{40, 24}, std::pair{2, 700});
  const char *type = GENERATE("int16", "int32");
  const Pair pair;
  Generator random(blocks);
  std::vector<int32_t> from = random.permutation(blocks), to = random.permutation(blocks);
  from.resize(blocks * 3 / 4);
  to.resize(from.size());
  to.back() = to.front();
  const Operand src_index = index_of(from), dst_index = index_of(to);
  dlf_options sending = default_options, receiving = default_options, both = default_options;
  sending.axis = both.axis = 1;
  receiving.axis = -2;
  sending.src_index = both.src_index = src_index.get();
  receiving.dst_index = both.dst_index = dst_index.get();
  Operands src, dst, copied;
  for (int i = 0; i < layers; i++) {
    src.push_back(host("int16", {2, blocks, 2048}));
    dst.push_back(host(type, {2, blocks, 2048}));
    copied.push_back(host(type, {2, blocks, 2048}));
    copied[i].set_bytes(dst[i].bytes());
    must(dlf_copy(copied[i].get(), src[i].get(), &both, nullptr));
  }
  Meanwhile peer([&] { return send_batch(pair.connected, src, sending); });
  CHECK(receive_batch(pair.accepted, dst, receiving) == success);
  CHECK(peer.result() == success);
  for (int i = 0; i < layers; i++)
    REQUIRE((dst[i].bytes() == copied[i].bytes()));
}

TEST_CASE("Thousands of fragments reach their places, in any order of addresses") {
  const Setting only("UCX_TLS", GENERATE(over_shared_memory, over_socket));
  const int64_t bytes = GENERATE(3, 2048);
  const Pair pair;
  Operands src = fragments(5000, bytes), dst = fragments(5000, bytes);
  std::ranges::reverse(dst);
  const Meanwhile peer([&] { return send_batch(pair.connected, src); });
  REQUIRE(receive_batch(pair.accepted, dst) == success);
  const auto first = [](const Operand &view) { return static_cast<const char *>(view->data) + view->byte_offset; };
  CHECK(std::ranges::equal(src, dst, [&](auto &a, auto &b) { return std::memcmp(first(a), first(b), bytes) == 0; }));
}

TEST_CASE("A batch is received into new tensors, within the limits") {
  const Pair pair({.struct_size = sizeof patient, .max_bytes = 2000, .silence_ns = patiently});
  const Context cpu = open_context("cpu");
  const Operand two(Memory::pageable, dense(dtype("float32"), {}), {2});
  const Operands src{{Memory::pageable, dense(dtype("int8"), {3}), {1, 2, 3}}, host("int16", {0, 5}), two};
  dlf_options options = default_options;
  options.dtype = dtype("float32");
  options.scale = two.get();
  Batch batch(nullptr, dlf_ucx_batch_release);
  const auto exchange = [&](const Operands &tensors, int64_t count) {
    Meanwhile sending([&] { return send_batch(pair.connected, tensors); });
    auto *made = stale<dlf_ucx_batch>();
    const Outcome result =
        outcome(dlf_ucx_receive_batch(pair.accepted.get(), count, &made, cpu.get(), &options, patiently, nullptr));
    batch.reset(made);
    CHECK(sending.result().code == result.code);
    return result;
  };
  REQUIRE(exchange(src, -1) == success);
  REQUIRE(dlf_ucx_batch_count(batch.get()) == 3);
  const Tensor first(dlf_ucx_batch_take(batch.get(), 0)), second(dlf_ucx_batch_take(batch.get(), 1));
  CHECK(Operand(Memory::pageable, *first).values() == Values{2, 4, 6});
  CHECK(second->dl_tensor.shape[1] == 5);
  CHECK((!dlf_ucx_batch_take(batch.get(), 0) && !dlf_ucx_batch_take(batch.get(), 3)));
  CHECK(exchange({}, -1) == success);
  CHECK(dlf_ucx_batch_count(batch.get()) == 0);
  CHECK(exchange(src, 2) == invalid_argument("the sender has 3 tensors, but the receiver expects 2"));
  CHECK(!batch);
  CHECK(exchange(Operands(4, two), -1) == invalid_argument("2064 bytes, but the receiver's limit"));
  options.dtype = {};
  CHECK(exchange(src, 3) == invalid_argument("options.dtype"));
}

TEST_CASE("Counts that differ are refused on both sides, with nothing written") {
  const Pair pair;
  const Operands src{host("int8", {4, 2}), host("int8", {4, 2})}, dst{host("int8", {4, 2}), host("int8", {5, 2})};
  const Bytes before = dst[0].bytes();
  const auto check = [&](const Operands &into, const dlf_options &options, const char *words) {
    Meanwhile sending([&] { return send_batch(pair.connected, src); });
    CHECK(receive_batch(pair.accepted, into, options) == invalid_argument(words));
    CHECK(sending.result() == invalid_argument(words));
  };
  check({dst[0]}, default_options, "the sender has 2 tensors, but the receiver expects 1");
  check(dst, default_options, "tensor 1 of the batch");
  const Operand three = index_of(Shape{0, 1, 2});
  dlf_options indexed = default_options;
  indexed.dst_index = three.get();
  check(dst, indexed, "names 3 slices");
  CHECK((dst[0].bytes() == before));
  CHECK(try_out(pair.connected, pair.accepted) == "");
}

TEST_CASE("A wrong batch is refused before any peer is waited for") {
  const Pair pair;
  const Operands tensors{host("int8", {5, 2}), host("int8", {4, 2})};
  const Operand index = index_of(Shape{0, 4}), negative = index_of(Shape{-1});
  dlf_options from = default_options, to = default_options;
  from.src_index = to.dst_index = index.get();
  CHECK(send_batch(pair.connected, tensors, from) == invalid_argument("tensor 1 of the batch: src_index[1] is 4"));
  CHECK(receive_batch(pair.connected, tensors, to) == invalid_argument("dst_index[1] is 4"));
  CHECK(send_batch(pair.connected, tensors, to) == invalid_argument("the receiver's to give"));
  CHECK(receive_batch(pair.connected, tensors, from) == invalid_argument("the sender's to give"));
  Tensor result;
  CHECK(outcome(dlf_ucx_receive(pair.connected.get(), Into(result), open_context("cpu").get(), &to, patiently)) ==
        invalid_argument("a tensor that exists"));
  to.dst_index = negative.get();
  CHECK(receive_batch(pair.connected, tensors, to) == invalid_argument("dst_index[0] is -1"));
  to.dst_index = tensors[0].get();
  CHECK(receive_batch(pair.connected, tensors, to) == invalid_argument("int32 or int64"));
  from.axis = 2;
  CHECK(send_batch(pair.connected, tensors, from) == invalid_argument("options.axis is 2"));
  const std::array<const dlf_options *, 2> pairs{nullptr, &from};
  dlf_options with_pairs = default_options;
  with_pairs.pairs = pairs.data();
  CHECK(send_batch(pair.connected, tensors, with_pairs) == invalid_argument("options.pairs[1]"));
  CHECK(receive_batch(pair.connected, {tensors[0], tensors[1], tensors[0]}) == invalid_argument());
  const dlf_tensor *tensor = tensors[0].get();
  auto *done = stale<dlf_event>();
  CHECK(outcome(dlf_ucx_send_batch(pair.connected.get(), 1, nullptr, nullptr, 0, &done)) == invalid_argument("NULL"));
  CHECK(!done);
  CHECK(outcome(dlf_ucx_send_batch(pair.connected.get(), (1 << 20) + 1, &tensor, nullptr, 0, nullptr)) ==
        invalid_argument("up to 1048576"));
  CHECK(try_out(pair.connected, pair.accepted) == "");
}

TEST_CASE("A peer that is killed or stopped in the middle of a batch fails it, and the listener goes on") {
  const Setting only("UCX_TLS", GENERATE(over_shared_memory, over_socket));
  const std::string role = GENERATE("die-batch-sending", "die-batch-receiving", "stop-batch-sending");
  const bool dies = role.starts_with("die"), receives = role.ends_with("sending");
  const Listener listener =
      listen({.struct_size = sizeof patient, .silence_ns = dies ? patiently : 1000 * millisecond});
  const Peer process(listener, role.c_str());
  const Connection peer = accept(listener);
  const Operands tensors = fragments(4096, 4096), other{host("int8", {1})};
  const Bytes kept = tensors[0].bytes();
  const auto call = receives ? receive_batch : send_batch, opposite = receives ? send_batch : receive_batch;
  std::array<Event, 3> events;
  REQUIRE(opposite(peer, other, default_options, Into(events[0]), -1) == success);
  REQUIRE(call(peer, tensors, default_options, Into(events[1]), -1) == success);
  // It is refused at once if the peer has gone already.
  const Outcome third = call(peer, tensors, default_options, Into(events[2]), -1);
  const Outcome expected = disconnected(dies ? "the peer" : "silent");
  CHECK(wait(events[1]) == expected);
  const Bytes at_failure = tensors[0].bytes();
  CHECK(wait(events[0]) == expected);
  CHECK((third.code ? third : wait(events[2])) == expected);
  process.resume();
  const Pair next(listener);
  CHECK(try_out(next.connected, next.accepted) == "");
  CHECK((tensors[0].bytes() == (receives ? at_failure : kept)));
}

TEST_CASE("A million scattered pieces cross in bounded memory", "[huge]") {
  const Setting only("UCX_TLS", GENERATE(over_shared_memory, over_socket));
  const Pair pair;
  constexpr int64_t count = 1'000'000, blocks = 1024;
  const Operand src = host("uint8", {blocks, 4096}), dst = host("uint8", {blocks, 4096});
  Shape entries(count), one{1};
  for (int64_t i = 0; i < count; i++)
    entries[i] = i * 37 % blocks;
  const Operand index = index_of(entries);
  // The same count again, as tensors of one byte.
  const Operand bytes = host("uint8", {count});
  std::vector<dlf_tensor> structs(count, *bytes.get());
  std::vector<const dlf_tensor *> singles(count);
  for (int64_t i = 0; i < count; i++) {
    structs[i].dl_tensor.shape = one.data();
    structs[i].dl_tensor.byte_offset += i;
    singles[count - 1 - i] = &structs[i];
  }
  dlf_options sending = default_options, receiving = default_options;
  sending.src_index = receiving.dst_index = index.get();

  std::ofstream("/proc/self/clear_refs") << 5;
  const int64_t before = status_kib("VmHWM:");
  Meanwhile peer([&] {
    must(dlf_ucx_send(pair.connected.get(), src.get(), &sending, patiently));
    const std::vector<const dlf_tensor *> same(count, singles[0]);
    return outcome(dlf_ucx_send_batch(pair.connected.get(), count, same.data(), nullptr, patiently, nullptr));
  });
  CHECK(outcome(dlf_ucx_receive_into(pair.accepted.get(), dst.get(), &receiving, patiently)) == success);
  // Both sides are in this process: four slots and 8 bytes for each entry, twice, and what UCX takes.
  CHECK(status_kib("VmHWM:") - before < 64 << 10);
  CHECK(std::memcmp(static_cast<char *>(src->data) + src->byte_offset,
                    static_cast<char *>(dst->data) + dst->byte_offset, blocks * 4096) == 0);
  CHECK(outcome(dlf_ucx_receive_batch_into(pair.accepted.get(), count, singles.data(), nullptr, patiently, nullptr)) ==
        success);
  CHECK(peer.result() == success);
  CHECK(status_kib("VmHWM:") - before < 256 << 10);
}
