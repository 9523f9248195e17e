// The routes of a plugin that runs strided jobs, and of one that needs the calling thread.
#include "backends/plugin/plugin_memory.hpp"
#include "support/fresh_process.hpp"
#include "support/reference.hpp"

#include <catch2/catch_test_macros.hpp>

#include <algorithm>
#include <cstring>

using namespace suite;

namespace {

struct Calls {
  int64_t on_host, jobs; // the first counts reads, writes and mappings

  bool operator==(const Calls &) const = default;
  friend std::ostream &operator<<(std::ostream &stream, const Calls &calls) {
    return stream << calls.on_host << " calls that reach the host, " << calls.jobs << " jobs";
  }
};

Calls calls_of(const Mock &mock, const Transfer &transfer) {
  const Expected expected(transfer);
  mock->reads = mock->writes = mock->maps = mock->jobs = 0;
  must(transfer.call());
  const Calls calls{mock->reads + mock->writes + mock->maps, mock->jobs};
  CHECK(expected.mismatch() == "");
  return calls;
}

Layout square(const char *type = "int32") { return dense(dtype(type), {20, 20}); }
Layout with_gaps(const char *type = "int32") { return strided(dtype(type), {20, 20}, {4000, 3}); }
Operand index_of(const Values &entries) {
  return {Memory::pageable, dense(dtype("int32"), {std::ssize(entries)}), entries};
}

} // namespace

TEST_CASE("a copy within a device that runs jobs stays there, even if it could be mapped", "[plugin]") {
  const Mock mock("npu-jobs-map-copy");
  const PluginMemory npu(mock.table());
  const Operand a(npu, square()), b(npu, square());
  CHECK(calls_of(mock, {a, b, {1, 0}}) == Calls{0, 1});
  CHECK(calls_of(mock, {a, {npu, with_gaps()}}) == Calls{0, 1});
  CHECK(calls_of(mock, {{npu, square("int4")}, {npu, strided(dtype("int4"), {20, 20}, {64, 1})}}) == Calls{0, 1});
  const Operand few(npu, dense(dtype("int32"), {3, 20}));
  CHECK(calls_of(mock, {.dst = few, .src = b, .src_index = index_of({7, 0, 7})}) == Calls{0, 1});
  CHECK(calls_of(mock, {.dst = a, .src = few, .dst_index = index_of({7, 0, 12})}) == Calls{0, 1});
  // The last of the entries that repeat a destination wins, although the mock runs backwards.
  const Operand two(npu, dense(dtype("int32"), {2})), three(npu, dense(dtype("int32"), {3}), {10, 11, 12});
  must(Transfer{.dst = two, .src = three, .dst_index = index_of({1, 0, 1})}.call());
  CHECK(two.values() == Values{11, 12});

  // A source that overlaps its destination is saved on the device too.
  CHECK(calls_of(mock, {a, a, {1, 0}}) == Calls{0, 1}); // after a flat copy
  Layout left = strided(dtype("int32"), {20, 19}, {20, 1}), right = left;
  right.origin += 4;
  CHECK(calls_of(mock, {a.view(right), a.view(left)}) == Calls{0, 2});
  const Calls swapped =
      calls_of(mock, {.dst = a, .src = a, .dst_index = index_of({1, 2}), .src_index = index_of({2, 1})});
  CHECK(swapped == Calls{0, 2});
  // More slices are saved than the source has, and it runs backwards.
  Layout backwards = strided(dtype("int32"), {2, 20}, {-20, 1});
  backwards.origin = a.layout().origin + 80;
  backwards.size = a.layout().size;
  CHECK(calls_of(mock, {.dst = a,
                        .src = a.view(backwards),
                        .dst_index = index_of({0, 1, 2, 3, 4}),
                        .src_index = index_of({0, 1, 0, 1, 0})}) == Calls{0, 2});
}

TEST_CASE("a broadcast source crosses to a device once, and is repeated there", "[plugin]") {
  const Mock mock("npu-jobs");
  const PluginMemory npu(mock.table());
  const Operand number(Memory::pageable, strided(dtype("float64"), {512, 256}, {0, 0}));
  CHECK(calls_of(mock, {{npu, dense(dtype("float16"), {512, 256})}, number}) == Calls{1, 1});
}

TEST_CASE("a job is only queued where the plugin has events", "[plugin]") {
  const Mock mock("npu-jobs-streams-events");
  const PluginMemory npu(mock.table());
  const Transfer transposed{{npu, square()}, {npu, square()}, {1, 0}};
  const Transfer gathered{
      .dst{npu, dense(dtype("int32"), {2, 20})}, .src{npu, square()}, .src_index = index_of({9, 4})};
  for (const Transfer &transfer : {transposed, gathered}) {
    const Expected expected(transfer);
    Event done;
    must(transfer.call(Into(done)));
    CHECK(mock->queued == 1);
    CHECK(expected.mismatch(outcome(dlf_event_wait(done.get(), -1, nullptr))) == "");
  }
}

TEST_CASE("the device packs and unpacks, so that one dense run crosses", "[plugin]") {
  const Mock mock("npu-jobs");
  const PluginMemory npu(mock.table());
  const Operand host(Memory::pageable, square()), gaps(npu, with_gaps());
  CHECK(calls_of(mock, {gaps, host}) == Calls{1, 1});
  CHECK(calls_of(mock, {host, gaps}) == Calls{1, 1});
  CHECK(calls_of(mock, {{npu, square()}, host, {1, 0}}) == Calls{1, 0});
  // The host converts.
  CHECK(calls_of(mock, {{npu, with_gaps("int64")}, gaps}) == Calls{2, 2});
  const Operand few(Memory::pageable, dense(dtype("int32"), {3, 20}));
  CHECK(calls_of(mock, {.dst = few, .src = gaps, .src_index = index_of({7, 0, 7})}) == Calls{1, 1});
  CHECK(calls_of(mock, {.dst = gaps, .src = few, .dst_index = index_of({7, 0, 12})}) == Calls{1, 1});

  // Its slot is kept until the context is trimmed.
  const int64_t buffers = mock->buffers;
  must(dlf_context_trim(npu.context()));
  CHECK(mock->buffers < buffers);
}

TEST_CASE("a job that the plugin declines is cut, and stays on the device if its halves can", "[plugin]") {
  const Mock mock("npu-jobs-choosy-rows");
  const PluginMemory npu(mock.table());
  CHECK(calls_of(mock, {{npu, square("int16")}, {npu, square("int16")}, {1, 0}}) == Calls{2, 0});
  Layout even = strided(dtype("int32"), {200}, {2}), odd = even;
  odd.origin += 4;
  const Operand both(npu, square());
  CHECK(calls_of(mock, {both.view(even), both.view(odd)}) == Calls{0, 2});
}

TEST_CASE("more slices than a job may have take several jobs", "[plugin]") {
  const Mock mock("npu-jobs");
  const PluginMemory npu(mock.table());
  Values entries = iota(70'000);
  std::ranges::reverse(entries);
  const Layout layout = dense(dtype("uint8"), {70'000});
  CHECK(calls_of(mock, {.dst{npu, layout}, .src{npu, layout}, .src_index = index_of(entries)}) == Calls{0, 2});
}

// The mock counts a slot on another thread as a misuse.
TEST_CASE("a plugin that needs the calling thread gets no other", "[plugin]") {
  if (!in_fresh_process({"DLFERRY_NUM_THREADS=4"}))
    return;
  const Mock mock("npu-caller-slow-safe");
  const PluginMemory npu(mock.table());
  const Layout layout = dense(dtype("int32"), {1024, 1024});
  const Operand there(npu, layout), host(Memory::pageable, layout), back(Memory::pageable, layout);
  must(Transfer{there, host, {1, 0}}.call());
  must(Transfer{back, there, {1, 0}}.call());
  CHECK(std::memcmp(back->data, host->data, 4 << 20) == 0);

  // Quantising has a pipeline of its own.
  const Operand values(npu, dense(dtype("float32"), {1024, 1024})),
      codes(Memory::pageable, dense(dtype("int8"), {1024, 1024}));
  const Operand scales(Memory::pageable, dense(dtype("float32"), {1024, 1}));
  const int64_t block[] = {1, -1};
  const dlf_options quantise{
      .struct_size = sizeof quantise, .block_count = 2, .block = block, .scale_out = scales.get()};
  must(dlf_copy(codes.get(), values.get(), &quantise, nullptr));

  const Transfer small{{npu, square()}, {Memory::pageable, square()}, {}, DLF_BACKGROUND};
  CHECK(refusal_of(small) == unsupported("calling thread"));
}
