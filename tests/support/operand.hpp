// A producer's tensor, for a test to hand to the library.
#pragma once
#include "support/layout.hpp"
#include "support/memory.hpp"

namespace suite {

using Values = std::vector<long double>;

// The whole buffer, guard bytes included, starts as noise that differs from one operand to the next. Copies of an
// operand share the buffer.
class Operand {
public:
  Operand(Memory memory, const Layout &layout);
  // With the given elements, in row-major order.
  Operand(Memory memory, const Layout &layout, const Values &values);
  // A view of a tensor that the library allocated in `memory`, and which must outlive it.
  Operand(Memory memory, const dlf_tensor &tensor);
  // Another tensor in the same buffer.
  Operand view(const Layout &layout) const;

  // A test may change the struct, to make it wrong or unusual. That does not change layout().
  dlf_tensor *get() const { return &header_->tensor; }
  DLTensor *operator->() const { return &get()->dl_tensor; }
  Memory memory() const { return memory_; }
  const Layout &layout() const { return layout_; }
  bool shares_buffer(const Operand &other) const { return buffer_ == other.buffer_; }

  // The whole buffer.
  Bytes bytes() const;
  void set_bytes(const Bytes &bytes) const;
  // The elements, in row-major order. Only real types have values.
  std::vector<Code> codes() const;
  void set_codes(const std::vector<Code> &codes) const;
  Values values() const;
  void set_values(const Values &values) const;

private:
  struct Header {
    dlf_tensor tensor{};
    Shape shape, strides;
  };
  Operand(std::shared_ptr<uint8_t> buffer, Memory memory, Layout layout);

  Memory memory_;
  Layout layout_;
  std::shared_ptr<uint8_t> buffer_;
  std::shared_ptr<Header> header_;
};
std::ostream &operator<<(std::ostream &stream, const Operand &operand);

// 0, 1, ... count - 1.
Values iota(size_t count);
Bytes noise(size_t size, uint64_t seed);

} // namespace suite
