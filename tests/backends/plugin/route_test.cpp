// Which slots a transfer uses, and how much it moves at once.
#include "backends/plugin/plugin_memory.hpp"
#include "support/reference.hpp"
#include "support/textures.hpp"

#include <catch2/catch_test_macros.hpp>

#include <cstring>
#include <future>

using namespace suite;

namespace {

struct Cost {
  int64_t reads, writes, copies, maps;

  bool operator==(const Cost &) const = default;
  friend std::ostream &operator<<(std::ostream &stream, const Cost &cost) {
    return stream << cost.reads << " reads, " << cost.writes << " writes, " << cost.copies << " copies, " << cost.maps
                  << " maps";
  }
};

Cost cost_of(const Mock &mock, const Transfer &transfer) {
  const Expected expected(transfer);
  mock->reads = mock->writes = mock->copies = mock->maps = 0;
  must(transfer.call());
  const Cost cost{mock->reads, mock->writes, mock->copies, mock->maps};
  CHECK(expected.mismatch() == "");
  return cost;
}

} // namespace

TEST_CASE("a transfer takes as few calls as the plugin's slots allow", "[plugin]") {
  struct Case {
    const char *words;
    Cost pitched_up, pitched_down, within;
  };
  for (const auto &[words, pitched_up, pitched_down, within] : {
           Case{"npu", {0, 20, 0, 0}, {20, 0, 0, 0}, {1, 1, 0, 0}},
           Case{"npu-rows-copy-map-declines", {0, 1, 0, 0}, {1, 0, 0, 0}, {0, 0, 1, 0}},
           Case{"npu-map", {0, 0, 0, 1}, {0, 0, 0, 1}, {1, 0, 0, 1}},
       }) {
    CAPTURE(words);
    const Mock mock(words);
    const PluginMemory npu(mock.table());
    const Operand host(Memory::pageable, dense(dtype("int32"), {20, 20})), flat(npu, host.layout());
    const Operand pitched(npu, strided(dtype("int32"), {20, 20}, {4000, 1}));
    CHECK(cost_of(mock, {flat, host}) == Cost{0, 1, 0, 0});
    CHECK(cost_of(mock, {host, flat}) == Cost{1, 0, 0, 0});
    CHECK(cost_of(mock, {flat, host, {1, 0}}) == (pitched_up.maps ? pitched_up : Cost{0, 1, 0, 0}));
    CHECK(cost_of(mock, {pitched, host}) == pitched_up);
    CHECK(cost_of(mock, {host, pitched}) == pitched_down);
    // Foreign handles may share memory, so unless the plugin copies, the source is read first.
    CHECK(cost_of(mock, {flat, {npu, host.layout()}}) == (within.copies ? within : Cost{1, 1, 0, 0}));
    Tensor first, second;
    for (Tensor *own : {&first, &second})
      must(dlf_clone(Into(*own), host.get(), npu.context(), nullptr, nullptr));
    CHECK(cost_of(mock, {Operand(npu, *first), Operand(npu, *second)}) == within);
  }
}

TEST_CASE("host memory is moved without the plugin", "[plugin]") {
  const Mock mock("npu-pointers-host");
  const PluginMemory npu(mock.table());
  const Layout layout = dense(dtype("int32"), {20, 20});
  CHECK(cost_of(mock, {{npu, layout}, {npu, layout}, {1, 0}}) == Cost{});
}

TEST_CASE("a large tensor crosses in bounded chunks", "[plugin]") {
  const Mock mock("npu");
  const PluginMemory npu(mock.table());
  const Layout layout = dense(dtype("int32"), {4100, 4100}).with_guards(0, 0);
  const Operand host(Memory::pageable, layout), there(npu, layout), back(Memory::pageable, layout);
  const Bytes bytes = host.bytes();
  must(Transfer{there, host}.call());
  CHECK((there.bytes() == bytes));
  CHECK(mock->largest_move == 64 << 20);

  mock->largest_move = 0;
  must(Transfer{there, host, {1, 0}}.call());
  must(Transfer{back, there, {1, 0}}.call());
  CHECK(mock->largest_move <= 16 << 20);
  CHECK((back.bytes() == bytes));
}

TEST_CASE("elements with gaps take calls in proportion to their span, and not to their number", "[plugin]") {
  const Mock mock("npu-rows");
  const PluginMemory npu(mock.table());
  // Both span 16 MiB, and a little more.
  for (const int64_t stride : {2, 32}) {
    const int64_t count = (4 << 20) / stride + 64;
    const Operand gaps(npu, strided(dtype("float32"), {count}, {stride}));
    const Operand host(Memory::pageable, dense(dtype("float32"), {count})), back(Memory::pageable, host.layout());
    mock->reads = mock->writes = 0;
    must(Transfer{gaps, host}.call());
    must(Transfer{back, gaps}.call());
    CHECK(mock->reads <= 80);
    CHECK(mock->writes <= 80);
    CHECK(std::memcmp(back->data, host->data, count * sizeof(float)) == 0);
  }
}

TEST_CASE("a transfer that is stuck in a plugin holds up no other in the background", "[plugin]") {
  const Mock mock("npu-safe");
  const PluginMemory npu(mock.table());
  const Layout layout = dense(dtype("int32"), {20, 20});
  const Transfer stuck{{npu, layout}, {Memory::pageable, layout}, {1, 0}, DLF_BACKGROUND};
  const Expected expected(stuck);
  mock->paused = true;
  Event done;
  must(stuck.call(Into(done)));
  while (!mock->waiting)
    std::this_thread::yield();
  CHECK(compare_in_background({{Memory::pageable, layout}, {Memory::pageable, layout}, {1, 0}}) == "");
  int32_t finished = 1;
  must(dlf_event_wait(done.get(), 1000, &finished));
  CHECK(finished == 0);
  mock->paused = false;
  CHECK(expected.mismatch(outcome(dlf_event_wait(done.get(), -1, nullptr))) == "");
}

TEST_CASE("a plugin's failure in the background comes from the event, every time", "[plugin]") {
  const Mock mock("npu");
  const PluginMemory npu(mock.table());
  const Layout layout = dense(dtype("int32"), {20});
  const Transfer transfer{{npu, layout}, {Memory::pageable, layout}, {}, DLF_BACKGROUND};
  mock.fail_after(0);
  Event done;
  must(transfer.call(Into(done)));
  for (int wait = 0; wait < 2; wait++) {
    const Outcome result = outcome(dlf_event_wait(done.get(), -1, nullptr));
    CHECK(result.code == DLF_ERROR_DEVICE);
    CHECK(result.native == mock::native_code);
  }
}

TEST_CASE("threads may write interleaved elements of one buffer", "[plugin]") {
  for (const char *words : {"npu-slow-safe", "npu-slow-safe-rows", "npu-slow-safe-map"}) {
    const Mock mock(words);
    const PluginMemory npu(mock.table());
    const Operand all(npu, dense(dtype("uint8"), {40}));
    const auto write_half = [&](int half) {
      Layout layout = strided(dtype("uint8"), {20}, {2});
      layout.origin += half;
      must(Transfer{all.view(layout), {Memory::pageable, dense(dtype("uint8"), {20}), Values(20, half)}}.call());
    };
    std::future<void> odd = std::async(std::launch::async, write_half, 1);
    write_half(0);
    odd.get();
    Values expected = iota(40);
    for (long double &value : expected)
      value = static_cast<int>(value) % 2;
    CHECK(all.values() == expected);
  }
}

TEST_CASE("explain names the plugin's part of a route, and touches nothing", "[plugin]") {
  for (const auto &[words, flat, turned] :
       {std::tuple{"npu", "written in one run", "in host memory"}, {"npu-map", "in one run", "npu:0 is mapped"}}) {
    const Mock mock(words);
    const PluginMemory npu(mock.table());
    const Operand dst(npu, dense(dtype("int32"), {20, 20})), src(Memory::pageable, dst.layout());
    mock->reads = mock->writes = mock->maps = 0;
    for (const auto &[transfer, expected] : {std::pair{Transfer{dst, src}, flat}, {{dst, src, {1, 0}}, turned}}) {
      std::array<char, 512> text{};
      const dlf_options options = transfer.options();
      must(dlf_explain(dst.get(), src.get(), &options, text.data(), text.size()));
      Plan plan;
      must(transfer.prepare(Into(plan)));
      CHECK(Outcome{0, text.data()} == Outcome{0, expected});
    }
    CHECK(mock->reads + mock->writes + mock->maps == 0);
  }
}

TEST_CASE("a plugin's texels and blocks are compressed through the host", "[plugin]") {
  const Codec codec = Codec::named("BC7_UNORM");
  const Shape shape{9, 14, 4};
  const Operand image(Memory::pageable, dense(dtype("uint8"), shape), picture(shape)), wanted = codec.compress(image);
  for (const char *words : {"npu", "npu-map"}) {
    CAPTURE(words);
    const Mock mock(words);
    const PluginMemory npu(mock.table());
    const Operand texels(npu, strided(dtype("uint8"), shape, {20, 1, 200}), image.values());
    const Operand blocks = codec.compress(texels, npu);
    CHECK(blocks.codes() == wanted.codes());
    CHECK(codec.decompress(blocks, texels.layout(), npu).codes() == codec.decompress(wanted, image.layout()).codes());
  }
}
