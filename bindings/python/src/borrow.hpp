// Taking a tensor from another library.
#pragma once
#include "memory.hpp"
#include "names.hpp"
#include "producer.hpp"

#include <optional>

namespace dlf::python {

struct Borrowed {
  TensorPtr tensor;
  // The stream that __cuda_array_interface__ names, which is the borrower's to follow.
  std::optional<Stream> stream;
};

// With a `stream`, the producer orders its pending work before that one. Without, the work stays on the producer's
// current stream if that is known, and is otherwise ordered before the legacy default stream.
Borrowed borrow(nb::handle object, const Producer &producer, std::optional<Stream> stream, Name name);

// The tensor behind a proxy that only forwards its attributes, or else `object`.
nb::object behind_proxy(nb::handle object);

// The current stream of a producer that knows it. An index of -1 is the producer's current GPU.
Stream current_stream(const Producer &producer, DLDevice device);

} // namespace dlf::python
