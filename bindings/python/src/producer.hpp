// What is known of the type of another library's tensor: its row in _producers.py, and what the type itself offers.
#pragma once
#include "call.hpp"

namespace dlf::python {

// _producers.py explains the fields that it fills. A function that a row lacks is an invalid object.
struct Producer {
  struct Refusal {
    nb::object applies, error, reason;
  };
  std::vector<Refusal> refusals, complex_refusals;
  std::vector<int64_t> private_handles;
  nb::object storage_offset, storage, address, after_write, current_stream, is_pinned, wait;
  bool immutable, takes_stream, takes_minus_one, takes_max_version, has_array_struct;

  // Only the type's own: a subclass may export itself differently. It lives as long as the process.
  const DLPackExchangeAPI *table;
  bool has_dlpack;

  bool knows_stream() const { return table || current_stream.is_valid(); }
};
// Dropped only with the GIL held.
using ProducerRef = std::shared_ptr<const Producer>;

// The last few types are remembered, since looking takes longer than a small copy.
ProducerRef producer_of(nb::handle object);

// Calls one of a row's functions, with fewer instructions than nanobind's operator needs.
inline nb::object ask(nb::handle function, nb::handle argument) {
  PyObject *pointer = argument.ptr();
  return checked(PyObject_Vectorcall(function.ptr(), &pointer, 1, nullptr));
}

inline bool holds(nb::handle predicate, nb::handle tensor) {
  nb::object answer = ask(predicate, tensor);
  return !answer.is(Py_False) && static_cast<bool>(nb::bool_(answer));
}

} // namespace dlf::python
