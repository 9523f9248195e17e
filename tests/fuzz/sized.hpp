// A struct that starts with `struct_size`, as a caller of any version, or a careless one, might pass it.
#pragma once
#include "fuzz/target.hpp"

#include <algorithm>
#include <cstring>
#include <vector>

namespace fuzz {

// The allocation ends where the struct says, for the sanitizer's sake. Fields beyond `first_size` are zero.
template <class T> class Sized {
public:
  Sized(Input &input, T fields, size_t first_size = sizeof(T)) {
    fields.struct_size = !input.one_in(8) ? sizeof fields : input.one_in(4) ? input.edge() : input.between(0, 4200);
    sized_ = fields.struct_size >= first_size && fields.struct_size <= 4096;
    bytes_.resize(sized_ ? fields.struct_size : sizeof fields.struct_size);
    std::memcpy(bytes_.data(), &fields, std::min(bytes_.size(), sizeof fields));
    if (bytes_.size() > sizeof fields && input.one_in(2))
      bytes_[sizeof fields + input.index(bytes_.size() - sizeof fields)] = input.any<uint8_t>();
  }

  T *get() { return reinterpret_cast<T *>(bytes_.data()); }

  Faults faults_as_input() const {
    Faults faults;
    faults.invalid_if(!sized_);
    faults.unsupported_if(!tail_is_zero());
    return faults;
  }

  // Requires that a call which fills it in either refuses its size and leaves it alone, or zeroes what it does not
  // know.
  template <class Fill> bool filled_by(const Fill &fill) {
    const std::vector<uint8_t> before = bytes_;
    Faults faults;
    faults.invalid_if(!sized_);
    const bool filled = accepted(suite::outcome(fill(get())), faults);
    require(filled ? get()->struct_size == bytes_.size() && tail_is_zero() : bytes_ == before);
    return filled;
  }

private:
  bool tail_is_zero() const {
    return bytes_.size() <= sizeof(T) ||
           std::all_of(bytes_.begin() + sizeof(T), bytes_.end(), [](uint8_t byte) { return byte == 0; });
  }

  std::vector<uint8_t> bytes_;
  bool sized_;
};

} // namespace fuzz
