#include "checks.hpp"
#include "sample.hpp"

#include <algorithm>

namespace dlf::tool {
namespace {

// No multiple of a word, so that the last bytes of the buffer are a case too.
constexpr uint64_t odd_size = 1031, guard = 16;

void for_odd_ranges(const std::function<void(uint64_t offset, uint64_t bytes)> &visit) {
  for (uint64_t bytes : {1, 2, 3, 4, 7, 8, 257})
    for (uint64_t offset : std::initializer_list<uint64_t>{0, 1, 2, 3, 4, 255, odd_size - bytes})
      visit(offset, bytes);
}

// Lets `read` fill a host buffer that has `misalignment` and guard bytes.
void expect_read(const Bytes &expected, uint64_t misalignment, const std::string &what,
                 const std::function<void(void *host)> &read) {
  Bytes host = noise(expected.size() + 3 * guard), wanted = host;
  uint64_t start = guard + misalignment % guard;
  std::ranges::copy(expected, &wanted[start]);
  read(&host[start]);
  expect_equal(host, wanted, "after reading " + what + " to byte " + std::to_string(start) + ", the host's buffer");
}

struct Rows {
  uint64_t offset, bytes, pitch, count;

  uint64_t end() const { return offset + pitch * (count - 1) + bytes; }
  std::string text() const {
    return std::to_string(count) + " rows, " + std::to_string(pitch) + " apart, of " + describe_range(offset, bytes);
  }
};

// Each is tried in a buffer that ends with its last row, and not with a whole pitch.
constexpr std::initializer_list<Rows> odd_rows{{0, 1, 2, 300},    {3, 1, 4, 33},   {1, 3, 7, 19},      {4, 4, 8, 64},
                                               {256, 64, 256, 9}, {700, 5, 6, 11}, {5, 1001, 4099, 3}, {2, 9, 10, 1}};

Bytes bytes_at(const void *address, size_t size) {
  return {static_cast<const uint8_t *>(address), static_cast<const uint8_t *>(address) + size};
}

// The code of an error, which must have a message.
int32_t code_of(dlf_error *error) {
  std::unique_ptr<dlf_error, Release> owner(error);
  expect(!error || *dlf_error_message(error), "an error has no message");
  return dlf_error_code(error);
}

} // namespace

void check_allocation(const PluginDevice &device) {
  std::vector<Sample> samples;
  for (size_t size : {1, 1, 3, 255, 256, 4097, 1 << 20}) {
    auto address = reinterpret_cast<uintptr_t>(samples.emplace_back(device, size).data());
    expect(!(device.table.flags & DLF_PLUGIN_POINTERS) || address % 256 == 0, "an address is not aligned to 256 bytes");
  }
  for (const Sample &sample : samples)
    sample.verify("writing each of several buffers");
}

void check_largest_move(const PluginDevice &device) { Sample(device, 64 << 20).verify("writing it whole"); }

void check_odd_ranges(const PluginDevice &device) {
  Sample sample(device, odd_size);
  for_odd_ranges([&](uint64_t offset, uint64_t bytes) {
    Bytes host = sample.change(offset, bytes);
    host.insert(host.begin(), bytes % 2, 0);
    device.call(&dlf_plugin::write, sample.data(), offset, bytes, &host[bytes % 2]);
    // The plugin may not need the host's bytes once it has returned.
    std::ranges::fill(host, 0);
    sample.verify("writing " + describe_range(offset, bytes));
    expect_read(sample.part(offset, bytes), offset + bytes, describe_range(offset, bytes),
                [&](void *to) { device.call(&dlf_plugin::read, sample.data(), offset, bytes, to); });
  });
}

void check_inner_pointers(const PluginDevice &device) {
  constexpr uint64_t inside = 301, offset = 6, bytes = 99;
  Sample sample(device, odd_size);
  void *data = static_cast<uint8_t *>(sample.data()) + inside;
  device.call(&dlf_plugin::write, data, offset, bytes, sample.change(inside + offset, bytes).data());
  sample.verify("writing through a pointer into it");
  expect_read(sample.part(inside + offset, bytes), 0, "through an inner pointer",
              [&](void *to) { device.call(&dlf_plugin::read, data, offset, bytes, to); });
  if (device.table.check)
    device.call(&dlf_plugin::check, data, offset, bytes);
}

void check_host_memory(const PluginDevice &device) {
  Sample sample(device, odd_size);
  expect_equal(bytes_at(sample.data(), odd_size), sample.part(0, odd_size), "the memory at a buffer's address");
  std::ranges::copy(sample.change(0, odd_size), static_cast<uint8_t *>(sample.data()));
  sample.verify("the CPU wrote it");
}

void check_mapping(const PluginDevice &device) {
  Sample sample(device, odd_size);
  auto with_mapping = [&](uint64_t offset, uint64_t bytes, bool writable, const std::function<void(uint8_t *)> &use) {
    void *host = nullptr;
    device.call(&dlf_plugin::map, sample.data(), offset, bytes, writable, &host);
    if (!host)
      return;
    Bytes found = bytes_at(host, bytes), expected = sample.part(offset, bytes);
    use(static_cast<uint8_t *>(host));
    device.call(&dlf_plugin::unmap, sample.data(), host);
    expect_equal(found, expected, "a mapping of " + describe_range(offset, bytes));
  };
  for_odd_ranges([&](uint64_t offset, uint64_t bytes) {
    with_mapping(offset, bytes, false, [](uint8_t *) {});
    with_mapping(offset, bytes, true,
                 [&](uint8_t *host) { host[bytes / 2] = sample.change(offset + bytes / 2, 1)[0]; });
    sample.verify("changing one byte in a mapping of " + describe_range(offset, bytes));
  });
  // As two threads do that write interleaved elements.
  with_mapping(0, odd_size, true, [&](uint8_t *outer) {
    with_mapping(0, odd_size, true, [&](uint8_t *inner) { inner[1] = sample.change(1, 1)[0]; });
    outer[2] = sample.change(2, 1)[0];
  });
  sample.verify("changing one byte in each of two mappings");
}

void check_read_rows(const PluginDevice &device) {
  for (const Rows &rows : odd_rows) {
    Sample sample(device, rows.end());
    Bytes expected;
    for (uint64_t at = rows.offset; at < rows.end(); at += rows.pitch)
      std::ranges::copy(sample.part(at, rows.bytes), std::back_inserter(expected));
    expect_read(expected, rows.offset, rows.text(), [&](void *to) {
      device.call(&dlf_plugin::read_rows, sample.data(), rows.offset, rows.bytes, rows.pitch, rows.count, to);
    });
  }
}

void check_write_rows(const PluginDevice &device) {
  for (const Rows &rows : odd_rows) {
    Sample sample(device, rows.end());
    Bytes host;
    for (uint64_t at = rows.offset; at < rows.end(); at += rows.pitch)
      std::ranges::copy(sample.change(at, rows.bytes), std::back_inserter(host));
    device.call(&dlf_plugin::write_rows, sample.data(), rows.offset, rows.bytes, rows.pitch, rows.count, host.data());
    sample.verify("writing " + rows.text());
  }
}

void check_ownership(const PluginDevice &device) {
  Sample sample(device, odd_size);
  for_odd_ranges(
      [&](uint64_t offset, uint64_t bytes) { device.call(&dlf_plugin::check, sample.data(), offset, bytes); });
  // Far enough out that no rounding of the allocation's size explains it.
  constexpr uint64_t far = uint64_t{1} << 50;
  for (auto [offset, bytes] : {std::pair{far, odd_size}, {0, far}})
    expect(code_of(device.table.check(device.get(), sample.data(), offset, bytes)) == DLF_ERROR_INVALID_ARGUMENT,
           "check did not answer DLF_ERROR_INVALID_ARGUMENT for " + describe_range(offset, bytes) +
               " of a small buffer");
}

void check_adoption(const PluginDevice &device) {
  expect(device.info.native != nullptr, "open left info.native NULL, but a table with adopt must set it");
  Sample sample(device, odd_size);
  {
    PluginDevice adopted(device.table, device.info.native);
    expect(adopted.info.index == device.info.index, "adopt gives another index than open");
    adopted.call(&dlf_plugin::write, sample.data(), 0, odd_size, sample.change(0, odd_size).data());
    Sample(adopted, odd_size).verify("writing it on the adopted device");
  }
  sample.verify("the adopted device wrote it and was closed");
}

void check_failure(const PluginDevice &device) {
  Sample sample(device, odd_size);
  void *data = nullptr;
  int32_t code = code_of(device.table.allocate(device.get(), uint64_t{1} << 56, &data));
  if (code == 0)
    device.table.free(device.get(), data);
  expect(code == DLF_ERROR_OUT_OF_MEMORY,
         "allocating 2^56 bytes gave the code " + std::to_string(code) + ", not DLF_ERROR_OUT_OF_MEMORY");
  sample.verify("an allocation failed");
  Sample(device, odd_size).verify("an allocation failed");
}

} // namespace dlf::tool
