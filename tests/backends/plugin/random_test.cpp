// Random transfers against the reference copy, on every pair of memories of which one is a plugin's.
#include "backends/plugin/plugin_memory.hpp"
#include "support/random_transfers.hpp"

#include <catch2/catch_get_random_seed.hpp>
#include <catch2/catch_test_macros.hpp>
#include <dlfcn.h>

#include <deque>
#include <sstream>

using namespace suite;

namespace {

using Plugins = std::deque<PluginMemory>;

// Those of one device type have different indexes.
Plugins mocks() {
  Plugins plugins;
  plugins.emplace_back(load_plugin(EXAMPLE_PLUGIN));
  size_t first = 0;
  must(dlf_plugin_load(MOCK_PLUGIN, &first));
  for (size_t i = 0; i < mock::forms.size(); i++)
    plugins.emplace_back(*plugin_at(first + i).table, static_cast<int32_t>(i % (mock::devices - 1) + 1));
  return plugins;
}

std::vector<Ends> pairs_with(const Plugins &plugins) {
  std::vector<Ends> pairs;
  for (const Memory plugin : plugins) {
    for (const Memory other : plugins)
      pairs.push_back({plugin, other});
    for (const Memory other : memories())
      if (other == Memory::pageable || other == Memory::pinned || other == Memory::device)
        pairs.insert(pairs.end(), {{plugin, other}, {other, plugin}});
  }
  return pairs;
}

std::vector<Ends> within(const Plugins &plugins) {
  std::vector<Ends> pairs;
  for (const Memory plugin : plugins)
    pairs.push_back({plugin, plugin});
  return pairs;
}

void check_small(Make make, const std::vector<Ends> &pairs, int count, int64_t elements = 3000) {
  Generator random(Catch::getSeed());
  for (int round = 0; round < rounds(count); round++)
    for (const Ends ends : pairs)
      REQUIRE(run_and_compare(make(random, ends, random.shape(random.pick<int64_t>({60, elements})))) == "");
}

// Random layouts seldom give the flat copy that has a slot of its own.
Transfer flat(Generator &random, Ends ends, const Shape &shape) {
  const auto side = [&](Memory memory, DLDataType type) {
    return Operand(memory, dense(type, shape).with_guards(random.between(0, 9), random.between(0, 9)));
  };
  const DLDataType type = random.type().dtype(1);
  return {side(ends.to, type), side(ends.from, type)};
}

void check_no_misuse(const Plugins &plugins) {
  for (const PluginMemory &plugin : plugins)
    must(dlf_context_trim(plugin.context()));
  const mock::State &state = *state_of(MOCK_PLUGIN);
  CHECK(state.misuses + state.buffers + state.events + state.mappings + state.queued == 0);
}

} // namespace

TEST_CASE("random transfers equal the reference on every form of plugin", "[plugin]") {
  const Plugins plugins = mocks();
  check_small(plain, pairs_with(plugins), 30);
  check_small(flat, pairs_with(plugins), 5);
  check_small(scaled, pairs_with(plugins), 6);
  check_small(indexed, pairs_with(plugins), 6);
  check_small(overlapping, within(plugins), 80);
  check_no_misuse(plugins);
}

TEST_CASE("packed elements keep the bits beside them in a plugin's memory", "[plugin]") {
  const Plugins plugins = mocks();
  const Make packed = [](Generator &random, Ends ends, const Shape &shape) {
    const DLDataType type = dtype(random.pick({"uint1", "int2", "uint4", "float6_e2m3fn"}));
    return Transfer{{ends.to, random.layout(type, shape, false)}, {ends.from, random.layout(type, shape, true)}};
  };
  check_small(packed, pairs_with(plugins), 10);
  check_no_misuse(plugins);
}

TEST_CASE("random tensors of several chunks equal the reference in a plugin's memory", "[plugin]") {
  const Plugins plugins = mocks();
  Generator random(Catch::getSeed());
  // Those that copy rows, since a plain one would take a call for each element of many layouts.
  const Memory handles = plugins[3], pointers = plugins[6];
  for (const Ends ends : {Ends{handles, Memory::pageable}, {host_and_device().back(), pointers}, {pointers, handles}})
    for (const auto &[name, count] : {std::pair{"complex128", 1'300'000}, {"uint2", 2'200'000}}) {
      // Never more, which would not fit the mock's largest buffer.
      const Shape shape = random.large_shape(count * std::min(rounds(100), 100) / 100);
      const Operand dst(ends.to, random.layout(dtype(name), shape, false));
      REQUIRE(run_and_compare({dst, {ends.from, random.layout(dtype(name), shape, true)}}) == "");
    }
  check_no_misuse(plugins);
}

TEST_CASE("a batch may mix plugins with every other memory", "[plugin]") {
  const Plugins plugins = mocks();
  Generator random(Catch::getSeed());
  for (int round = 0; round < rounds(60); round++) {
    const std::vector<Ends> kinds{random.pick(pairs_with(plugins)), random.pick(within(plugins))};
    std::vector<Transfer> batch;
    const bool all_flat = random.one_in(2);
    for (int64_t left = random.between(1, 8); left > 0; left--) {
      const Ends ends = random.pick(kinds);
      const Shape shape = random.shape(300);
      batch.push_back(all_flat ? flat(random, ends, shape)
                               : random.transfer(ends.to, ends.from, shape, false, shape.size()));
      batch.back().axes.clear();
      batch.back().flags = 0;
    }
    REQUIRE(run_and_compare(batch, default_options) == "");
  }
  check_no_misuse(plugins);
}

TEST_CASE("a random clone into a plugin's memory equals one on the host", "[plugin]") {
  const Plugins plugins = mocks();
  Generator random(Catch::getSeed());
  for (int round = 0; round < rounds(4); round++)
    for (const Ends ends : pairs_with(plugins)) {
      const Transfer transfer = random.transfer(ends.to, ends.from, random.shape(600));
      dlf_options options = transfer.options();
      options.flags = 0;
      Tensor clone, on_host;
      must(dlf_clone(Into(clone), transfer.src.get(), context_of(ends.to).get(), &options, nullptr));
      must(dlf_clone(Into(on_host), transfer.src.get(), open_context("cpu").get(), &options, nullptr));
      CAPTURE(transfer);
      REQUIRE(clone->dl_tensor.device == label_of(ends.to));
      REQUIRE(Operand(ends.to, *clone).bytes() == Operand(Memory::pageable, *on_host).bytes());
    }
  check_no_misuse(plugins);
}

// DLFERRY_TEST_PLUGINS names them, with a blank between two. Each must have a device.
TEST_CASE("random transfers equal the reference on every pair of real runtimes", "[runtimes]") {
  size_t count = 0;
  must(dlf_plugin_count(&count));
  Plugins plugins;
  const char *names = std::getenv("DLFERRY_TEST_PLUGINS");
  std::istringstream wanted(names ? names : "");
  for (std::string name; wanted >> name;) {
    // Without AMD's driver, the plugin takes only a runtime that is already loaded.
    if (name == "rocm")
      REQUIRE(dlopen("libamdhip64.so.7", RTLD_NOW));
    size_t index = 0;
    while (index < count && (plugin_at(index).skipped || plugin_at(index).name != name))
      index++;
    CAPTURE(name);
    REQUIRE(index < count);
    plugins.emplace_back(*plugin_at(index).table);
  }
  if (plugins.empty())
    SKIP("DLFERRY_TEST_PLUGINS names no plugin");
  plugins.emplace_back(load_plugin(EXAMPLE_PLUGIN));
  // Some layouts take a call for each element, which a runtime answers in tens of microseconds.
  constexpr int64_t elements = 400;
  check_small(plain, pairs_with(plugins), 10, elements);
  check_small(flat, pairs_with(plugins), 3, 100'000);
  check_small(scaled, pairs_with(plugins), 2, elements);
  check_small(indexed, pairs_with(plugins), 2, elements);
  check_small(overlapping, within(plugins), 15, elements);
}
