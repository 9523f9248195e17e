#pragma once
#include "support/memory.hpp"

namespace suite {

// One more kind of Memory, for as long as this lives. memories() does not list it.
class AddedMemory {
public:
  AddedMemory();
  AddedMemory(const AddedMemory &) = delete;
  virtual ~AddedMemory();

  // NULL for the kinds that Memory names.
  static const AddedMemory *of(Memory memory);
  operator Memory() const { return memory_; }

  virtual std::string name() const = 0;
  virtual DLDevice label() const = 0;
  virtual dlf_context *context() const = 0;
  // Whether a buffer's `data` is something that nothing may be added to.
  virtual bool has_handles() const = 0;
  virtual std::shared_ptr<uint8_t> allocate(size_t size) const = 0;
  virtual void read(void *data, Bytes &bytes) const = 0;
  virtual void write(void *data, const Bytes &bytes) const = 0;

private:
  Memory memory_;
};

} // namespace suite
