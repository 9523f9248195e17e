// Strided copies by each plugin's own kernels or rectangle copies, on a device that poses as a discrete one.
#include "application.hpp"
#include "own_memory.hpp"
#include "support/random_transfers.hpp"

#include <catch2/catch_get_random_seed.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>

#include <cstring>

namespace suite {
namespace {

// While it lives, the plugin neither maps its memory nor moves rows, and the calls of its other slots are counted.
class Discrete {
public:
  Discrete() : table_(const_cast<dlf_plugin &>(plugin_table())) {
    original = table_;
    table_.map = nullptr;
    table_.read = table_read;
    table_.write = table_write;
    table_.read_rows = nullptr;
    table_.write_rows = nullptr;
    table_.run_job = [](dlf_plugin_device *device, void *stream, const dlf_plugin_job *job) {
      jobs++;
      return original.run_job(device, stream, job);
    };
  }
  Discrete(const Discrete &) = delete;
  ~Discrete() { table_ = original; }

  static void reset() { crossings = crossed_bytes = jobs = commands_queued = 0; }

  static inline dlf_plugin original;
  static inline std::atomic<int64_t> crossings, crossed_bytes, jobs;

private:
  static dlf_error *table_read(dlf_plugin_device *device, void *data, uint64_t offset, uint64_t bytes, void *host) {
    crossings++;
    crossed_bytes += bytes;
    return original.read(device, data, offset, bytes, host);
  }
  static dlf_error *table_write(dlf_plugin_device *device, void *data, uint64_t offset, uint64_t bytes,
                                const void *host) {
    crossings++;
    crossed_bytes += bytes;
    return original.write(device, data, offset, bytes, host);
  }

  dlf_plugin &table_;
};

// ROCm has only rectangle copies, and declines a job that would take many tiny ones.
bool has_kernels() { return std::strcmp(device_name, "rocm") != 0; }

void check_on_device(const Transfer &transfer, bool must_stay = true) {
  CAPTURE(transfer);
  const Expected expected(transfer);
  Discrete::reset();
  must(transfer.call());
  if (must_stay)
    REQUIRE(Discrete::crossed_bytes == 0);
  REQUIRE(expected.mismatch() == "");
}

void check_random_layouts(Memory device) {
  Generator random(Catch::getSeed());
  for (int round = 0; round < rounds(150); round++) {
    const DLDataType type = dtype(random.pick({"uint8", "int16", "float32", "int64", "complex128"}));
    const Shape shape = random.shape(random.pick<int64_t>({60, 6000}));
    check_on_device({{device, random.layout(type, shape, false)}, {device, random.layout(type, shape, true)}},
                    has_kernels());
  }
  for (int round = 0; round < rounds(20); round++) {
    for (const Ends ends : {Ends{device, device}, {device, Memory::pageable}, {Memory::pageable, device}})
      for (const Make make : {plain, indexed})
        REQUIRE(run_and_compare(make(random, ends, random.shape(200))) == "");
    REQUIRE(run_and_compare(overlapping(random, {device, device}, random.shape(200))) == "");
  }
}

// Random layouts seldom have whole tiles, or more axes than a launch has.
void check_transposes(Memory device) {
  for (const char *type : {"uint8", "int16", "float32", "int64", "complex128"})
    for (const size_t misalignment : {0, 1}) {
      Layout to = strided(dtype(type), {2, 45, 70}, {3300, 73, 1});
      to.origin += misalignment;
      to.size += misalignment;
      check_on_device({{device, to}, {device, dense(dtype(type), {2, 70, 45})}, {0, 2, 1}}, has_kernels());
    }
  const Operand deep(device, dense(dtype("float32"), Shape(10, 2)));
  check_on_device({{device, deep.layout()}, deep, {9, 8, 7, 6, 5, 4, 3, 2, 1, 0}}, has_kernels());
}

void check_counts_within(Memory device) {
  const DLDataType type = dtype("float32");
  const Operand matrix(device, dense(type, {256, 256})), rows(device, dense(type, {300, 256}));
  Values entries = iota(300);
  for (long double &entry : entries)
    entry = static_cast<int>(entry) * 7 % 256;
  const Operand index(Memory::pageable, dense(dtype("int64"), {300}), entries);
  for (const Transfer &transfer :
       {Transfer{{device, matrix.layout()}, matrix, {1, 0}},
        {{device, dense(type, {256, 100})}, matrix.view(strided(type, {256, 100}, {256, 1}))},
        {.dst = rows, .src = matrix, .src_index = index}}) {
    const Expected expected(transfer);
    Discrete::reset();
    must(transfer.call());
    CHECK(Discrete::crossed_bytes == 0);
    CHECK(Discrete::jobs == 1);
    CHECK(commands_queued <= 4);
    CHECK(expected.mismatch() == "");
  }
}

void check_counts_across(Memory device) {
  constexpr int64_t count = 300'000, bytes = 4 * count, most_chunks = 8;
  const Operand thirds(device, strided(dtype("float32"), {count}, {3}));
  const Operand host(Memory::pageable, dense(dtype("float32"), {count})), back(Memory::pageable, host.layout());
  Bytes expected = thirds.bytes();
  for (const Transfer &transfer : {Transfer{thirds, host}, {back, thirds}}) {
    Discrete::reset();
    must(transfer.call());
    CHECK(Discrete::crossed_bytes == bytes);
    CHECK(Discrete::crossings <= most_chunks);
    CHECK(Discrete::jobs == Discrete::crossings);
    CHECK(commands_queued <= 6 * Discrete::crossings);
  }
  const auto *values = static_cast<const uint8_t *>(host->data) + host->byte_offset;
  for (int64_t i = 0; i < count; i++)
    std::memcpy(&expected[thirds.layout().origin + 12 * i], values + 4 * i, 4);
  CHECK((thirds.bytes() == expected));
  CHECK(std::memcmp(static_cast<const uint8_t *>(back->data) + back->byte_offset, values, bytes) == 0);
}

} // namespace

// It is one case, since each context compiles the kernels again.
TEST_CASE("the device runs strided copies of any layout, and only dense chunks reach the host") {
  const OwnMemory device(device_name + (":" + std::to_string(GENERATE(from_range(device_indexes())))));
  CAPTURE(device.name());
  require_kernels(device.context());
  const Discrete discrete;
  check_counts_within(device);
  check_counts_across(device);
  check_transposes(device);
  check_random_layouts(device);
}

} // namespace suite
