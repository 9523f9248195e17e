#pragma once
#include <cstdint>

namespace dlf::ucx {

// A connection sends and receives independently.
enum class Direction : uint8_t { send, receive };

constexpr Direction opposite(Direction direction) {
  return direction == Direction::send ? Direction::receive : Direction::send;
}

template <class T> struct PerDirection {
  T send, receive;

  T &operator[](Direction direction) { return direction == Direction::send ? send : receive; }
};

} // namespace dlf::ucx
