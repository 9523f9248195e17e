#include "vpi/memory.hpp"

#include "failure.hpp"

#include <algorithm>
#include <cstdlib>
#include <dlfcn.h>
#include <vector>

namespace dlf::plugins::vpi {
namespace {

void *find(const char *name) {
  void *function = dlsym(RTLD_DEFAULT, name);
  if (!function)
    throw Failure(DLF_ERROR_UNAVAILABLE, std::string("this process is no Verilog simulator, since it has no ") + name +
                                             "; open the device from a VPI module");
  return function;
}

// The simulator's function of that name, looked up once.
#define VPI(name)                                                                                                      \
  ([] {                                                                                                                \
    static const auto function = reinterpret_cast<decltype(&name)>(find(#name));                                       \
    return function;                                                                                                   \
  }())

s_vpi_value value_of(vpiHandle object, int32_t format) {
  s_vpi_value value{.format = format};
  VPI(vpi_get_value)(object, &value);
  return value;
}

// They last until the next call of the simulator.
const s_vpi_vecval *bits_of(vpiHandle word) {
  const s_vpi_vecval *bits = value_of(word, vpiVectorVal).value.vector;
  if (!bits)
    throw Failure(DLF_ERROR_DEVICE, "the simulator gave no value for a word");
  return bits;
}

} // namespace

void require_simulator() { find("vpi_put_value"); }

void Memory::Free::operator()(vpiHandle object) const { VPI(vpi_free_object)(object); }

Memory::Memory(void *handle) : handle_(static_cast<vpiHandle>(handle)) {
  if (const int32_t type = VPI(vpi_get)(vpiType, handle_); type != vpiMemory && type != vpiRegArray)
    throw Failure(DLF_ERROR_INVALID_ARGUMENT,
                  "data must be the vpiHandle of an array of regs, but its vpiType is " + std::to_string(type));
  const auto bound = [&](int32_t which) {
    const Handle expression(VPI(vpi_handle)(which, handle_));
    if (!expression)
      throw Failure(DLF_ERROR_UNSUPPORTED, "the simulator does not tell the range of " + name());
    return value_of(expression.get(), vpiIntVal).value.integer;
  };
  const int32_t left = bound(vpiLeftRange), right = bound(vpiRightRange);
  lowest_ = std::min(left, right);
  const Handle first = word_at(lowest_);
  const int32_t width = VPI(vpi_get)(vpiSize, first.get());
  if (width <= 0 || value_of(first.get(), vpiObjTypeVal).format == vpiRealVal)
    throw Failure(DLF_ERROR_UNSUPPORTED, "the words of " + name() + " are no vectors of bits; declare it as reg");
  width_ = width;
  bits_ = width_ * (std::abs(int64_t{left} - right) + 1);
}

std::string Memory::name() const {
  const char *text = VPI(vpi_get_str)(vpiFullName, handle_);
  return text ? text : "the memory";
}

Memory::Handle Memory::word_at(int32_t index) const {
  Handle word(VPI(vpi_handle_by_index)(handle_, index));
  if (!word)
    throw Failure(DLF_ERROR_DEVICE, "the simulator gives no access to " + name() + "[" + std::to_string(index) + "]");
  return word;
}

template <class Visit> void Memory::for_each_field(uint64_t offset, uint64_t bytes, Visit visit) const {
  const uint64_t begin = 8 * offset, end = std::min(8 * (offset + bytes), bits_);
  for (uint64_t bit = begin; bit < end;) {
    const uint64_t first = bit % width_, count = std::min(width_ - first, end - bit);
    visit(Field{static_cast<int32_t>(lowest_ + static_cast<int64_t>(bit / width_)), first, count, bit - begin});
    bit += count;
  }
}

void Memory::read(uint64_t offset, uint64_t bytes, std::byte *host) const {
  std::fill_n(host, bytes, std::byte{});
  for_each_field(offset, bytes, [&](const Field &field) {
    const Handle word = word_at(field.index);
    const s_vpi_vecval *bits = bits_of(word.get());
    for (uint64_t from = field.first, to = field.host_bit; from < field.first + field.count; from++, to++) {
      if (bits[from / 32].bval >> from % 32 & 1)
        throw Failure(DLF_ERROR_INVALID_ARGUMENT, name() + "[" + std::to_string(field.index) +
                                                      "] has unknown bits: its bit " + std::to_string(from) +
                                                      " is x or z");
      host[to / 8] |= static_cast<std::byte>((bits[from / 32].aval >> from % 32 & 1) << to % 8);
    }
  });
}

void Memory::write(uint64_t offset, uint64_t bytes, const std::byte *host) const {
  if (offset + bytes == size() && bits_ % 8 != 0 && host[bytes - 1] >> bits_ % 8 != std::byte{})
    throw Failure(DLF_ERROR_INVALID_ARGUMENT,
                  "the tensor sets a bit beyond the " + std::to_string(bits_) + " bits of " + name());
  std::vector<s_vpi_vecval> bits((width_ + 31) / 32);
  for_each_field(offset, bytes, [&](const Field &field) {
    const Handle word = word_at(field.index);
    if (field.count < width_)
      std::copy_n(bits_of(word.get()), bits.size(), bits.begin());
    for (uint64_t to = field.first, from = field.host_bit; to < field.first + field.count; to++, from++) {
      s_vpi_vecval &group = bits[to / 32];
      const uint32_t mask = 1U << to % 32;
      const bool is_set = std::to_integer<int>(host[from / 8] >> from % 8) & 1;
      group = {(group.aval & ~mask) | (is_set ? mask : 0), group.bval & ~mask};
    }
    s_vpi_value value{.format = vpiVectorVal, .value{.vector = bits.data()}};
    VPI(vpi_put_value)(word.get(), &value, nullptr, vpiNoDelay);
  });
}

} // namespace dlf::plugins::vpi
