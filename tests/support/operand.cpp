#include "support/operand.hpp"

#include "support/added_memory.hpp"

#include <atomic>
#include <cstring>
#include <numeric>
#include <random>
#include <stdexcept>

namespace suite {
namespace {

Layout layout_of(const dlf_tensor &tensor) {
  const DLTensor &view = tensor.dl_tensor;
  Layout layout{view.dtype, Shape(view.shape, view.shape + view.ndim), Shape(view.strides, view.strides + view.ndim),
                (tensor.flags & DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED) != 0};
  return count_of(layout.shape) ? layout.with_guards(0, 0) : layout;
}

} // namespace

Operand::Operand(std::shared_ptr<uint8_t> buffer, Memory memory, Layout layout)
    : memory_(memory), layout_(std::move(layout)), buffer_(std::move(buffer)), header_(std::make_shared<Header>()) {
  if (const AddedMemory *added = AddedMemory::of(memory); added && added->has_handles())
    layout_.byte_offset = layout_.origin;
  header_->shape = layout_.shape;
  header_->strides = layout_.strides;
  header_->tensor = {
      .version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
      .flags = layout_.padded ? DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED : 0,
      .dl_tensor = {buffer_.get() + (layout_.origin - layout_.byte_offset), label_of(memory),
                    static_cast<int32_t>(layout_.shape.size()), layout_.dtype, header_->shape.data(),
                    header_->strides.data(), layout_.byte_offset},
  };
}

Operand::Operand(Memory memory, const Layout &layout) : Operand(allocate(memory, layout.size), memory, layout) {
  static std::atomic<uint64_t> made;
  set_bytes(noise(layout.size, made++));
}

Operand::Operand(Memory memory, const Layout &layout, const Values &values) : Operand(memory, layout) {
  set_values(values);
}

Operand::Operand(Memory memory, const dlf_tensor &tensor)
    : Operand({static_cast<uint8_t *>(tensor.dl_tensor.data) + tensor.dl_tensor.byte_offset, [](uint8_t *) {}}, memory,
              layout_of(tensor)) {}

Operand Operand::view(const Layout &layout) const { return {buffer_, memory_, layout}; }

Bytes Operand::bytes() const {
  Bytes bytes(layout_.size);
  if (const AddedMemory *added = AddedMemory::of(memory_))
    added->read(buffer_.get(), bytes);
  else
    copy_bytes(memory_, bytes.data(), buffer_.get(), bytes.size());
  return bytes;
}

void Operand::set_bytes(const Bytes &bytes) const {
  if (bytes.size() != layout_.size)
    throw std::length_error("the bytes do not fit the buffer");
  if (const AddedMemory *added = AddedMemory::of(memory_))
    added->write(buffer_.get(), bytes);
  else
    copy_bytes(memory_, buffer_.get(), bytes.data(), bytes.size());
}

std::vector<Code> Operand::codes() const {
  const Bytes buffer = bytes();
  std::vector<Code> codes;
  for (const int64_t position : Grid::of(layout_).positions())
    codes.push_back(load_bits(buffer.data(), position, layout_.stored_bits()));
  return codes;
}

void Operand::set_codes(const std::vector<Code> &codes) const {
  Bytes buffer = bytes();
  const std::vector<int64_t> positions = Grid::of(layout_).positions();
  if (codes.size() != positions.size())
    throw std::length_error("the elements do not fit the shape");
  for (size_t i = 0; i < codes.size(); i++)
    store_bits(buffer.data(), positions[i], layout_.stored_bits(), codes[i]);
  set_bytes(buffer);
}

Values Operand::values() const {
  const Type &type = layout_.type();
  Values values;
  for (const Code code : codes())
    values.push_back(value_of(type, code));
  return values;
}

void Operand::set_values(const Values &values) const {
  const Type &type = layout_.type();
  std::vector<Code> codes;
  codes.reserve(values.size());
  for (const long double value : values)
    codes.push_back(code_of(type, value));
  set_codes(codes);
}

std::ostream &operator<<(std::ostream &stream, const Operand &operand) {
  return stream << operand.layout() << ", in " << operand.memory();
}

Values iota(size_t count) {
  Values values(count);
  std::iota(values.begin(), values.end(), 0.0L);
  return values;
}

Bytes noise(size_t size, uint64_t seed) {
  std::mt19937_64 engine(seed);
  Bytes bytes(size + sizeof(uint64_t));
  for (size_t i = 0; i < size; i += sizeof(uint64_t)) {
    const uint64_t word = engine();
    std::memcpy(&bytes[i], &word, sizeof word);
  }
  bytes.resize(size);
  return bytes;
}

} // namespace suite
