#include "sample.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>

namespace dlf::tool {

Bytes noise(size_t size) {
  static std::atomic<uint64_t> counter;
  Bytes bytes(size + sizeof(uint64_t));
  uint64_t next = counter.fetch_add(size);
  for (size_t at = 0; at < size; at += sizeof(uint64_t)) {
    uint64_t word = ++next * 0x9e3779b97f4a7c15;
    word = (word ^ word >> 29) * 0xbf58476d1ce4e5b9;
    word ^= word >> 32;
    std::memcpy(&bytes[at], &word, sizeof(word));
  }
  bytes.resize(size);
  return bytes;
}

void expect(bool condition, const std::string &complaint) {
  if (!condition)
    throw std::runtime_error(complaint);
}

void expect_equal(const Bytes &found, const Bytes &expected, const std::string &what) {
  if (found == expected)
    return;
  auto [wrong, right] = std::ranges::mismatch(found, expected);
  throw std::runtime_error(what + " has " + std::to_string(*wrong) + " at byte " +
                           std::to_string(wrong - found.begin()) + ", not " + std::to_string(*right));
}

std::string describe_range(uint64_t offset, uint64_t bytes) {
  return std::to_string(bytes) + (bytes == 1 ? " byte" : " bytes") + " at offset " + std::to_string(offset);
}

Sample::Sample(const PluginDevice &device, size_t size)
    : device_(device), buffer_(device.allocate(size)), expected_(noise(size)) {
  device.call(&dlf_plugin::write, data(), 0, size, expected_.data());
}

Bytes Sample::change(uint64_t offset, uint64_t bytes) {
  Bytes fresh = noise(bytes);
  std::ranges::copy(fresh, &expected_[offset]);
  return fresh;
}

Bytes Sample::part(uint64_t offset, uint64_t bytes) const {
  return {expected_.data() + offset, expected_.data() + offset + bytes};
}

void Sample::copy_from(const Sample &src, uint64_t offset, uint64_t src_offset, uint64_t bytes, void *stream) {
  device_.call(&dlf_plugin::copy, stream, data(), offset, src.data(), src_offset, bytes);
  note_copy(src, offset, src_offset, bytes);
}

void Sample::note_copy(const Sample &src, uint64_t offset, uint64_t src_offset, uint64_t bytes) {
  std::copy_n(&src.expected_[src_offset], bytes, &expected_[offset]);
}

void Sample::verify(const std::string &after) const {
  Bytes found(expected_.size());
  device_.call(&dlf_plugin::read, data(), 0, found.size(), found.data());
  expect_equal(found, expected_, "after " + after + ", a buffer of " + std::to_string(found.size()) + " bytes");
}

} // namespace dlf::tool
