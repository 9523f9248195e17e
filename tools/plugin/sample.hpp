// A buffer on a plugin's device, beside the bytes that it should hold.
#pragma once
#include "device.hpp"

namespace dlf::tool {

// Other bytes on each call.
Bytes noise(size_t size);
// Throws `complaint` unless the condition holds.
void expect(bool condition, const std::string &complaint);
// Throws, naming the first byte that differs. `what` is the subject of that sentence.
void expect_equal(const Bytes &found, const Bytes &expected, const std::string &what);
std::string describe_range(uint64_t offset, uint64_t bytes);

class Sample {
public:
  // Full of noise.
  Sample(const PluginDevice &device, size_t size);

  void *data() const { return buffer_.get(); }
  // Notes what a slot is about to write, and returns those bytes.
  Bytes change(uint64_t offset, uint64_t bytes);
  Bytes part(uint64_t offset, uint64_t bytes) const;
  // Calls the copy slot, and notes its result.
  void copy_from(const Sample &src, uint64_t offset, uint64_t src_offset, uint64_t bytes, void *stream = nullptr);
  // Notes that a job is about to copy these bytes.
  void note_copy(const Sample &src, uint64_t offset, uint64_t src_offset, uint64_t bytes);
  // Reads the whole buffer, and throws if it is not as noted.
  void verify(const std::string &after) const;

private:
  const PluginDevice &device_;
  PluginDevice::Buffer buffer_;
  Bytes expected_;
};

} // namespace dlf::tool
