// Every way that a transfer can go, as far as a caller can tell them apart.
#pragma once
#include "application.hpp"

#include <optional>

namespace suite {

enum class Form : uint8_t {
  flat,        // a copy engine's work
  turned,      // a kernel's
  overlapping, // int32 to float32, in place
  indexed,     // by a list on the host
  batch,       // the upper and the lower half as two pairs
};

struct Route {
  Memory dst, src;
  Form form;

  // As the contract defines it.
  bool direct() const;
  // Where `options.stream` belongs: with the destination, or with the source if that is host memory.
  CUcontext home() const;
};
std::ostream &operator<<(std::ostream &stream, const Route &route);

bool is_on_host(Memory memory);

// Each form on each pair of this machine's memories.
std::vector<Route> routes();
std::vector<Route> direct_routes();
std::vector<Route> staged_routes();

// Two tensors of words. The source starts as 1s, and a separate destination as 0s.
struct Trip {
  explicit Trip(const Route &route);

  dlf_error *call(const dlf_options &options, dlf_event **done = nullptr) const;
  // What arrives from a source of `value`s.
  Word arrival(Word value) const;
  // Makes the first use, which may allocate and wait, and puts the tensors back as they were.
  void warm_up(const dlf_options &options) const;

  Route route;
  Operand src, dst;
  mutable std::optional<Operand> kept_index;
};

} // namespace suite
