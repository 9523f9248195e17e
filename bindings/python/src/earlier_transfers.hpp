// Orders a transfer after those earlier ones that are still using its memory.
#pragma once
#include "event.hpp"

namespace dlf::python {

// The two streams of a transfer; one that is missing has the library's default.
struct Streams {
  std::optional<Stream> stream, source_stream;

  std::optional<Stream> &of(Role role) { return role == Role::source && source_stream ? source_stream : stream; }
};

// `given` are the caller's streams, and `chosen` those that the transfer runs with on `device`.
void follow_earlier_transfers(const Operands &operands, Streams given, const Streams &chosen, DLDevice device,
                              bool blocks, PeerRole peer);

} // namespace dlf::python
