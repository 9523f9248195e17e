// The one element-by-element copy that every kernel and route is compared with.
#pragma once
#include "support/operand.hpp"

#include <optional>
#include <string>

namespace suite {

// A call of dlf_copy, or of dlf_copy_indexed if it has an index.
struct Transfer {
  Operand dst, src;
  std::vector<int32_t> axes{};
  uint32_t flags = 0;
  std::optional<Operand> scale{}, bias{}, dst_index{}, src_index{};

  // They point into this object.
  dlf_options options() const;
  dlf_error *call(dlf_event **done = nullptr) const { return call(options(), done); }
  dlf_error *call(const dlf_options &options, dlf_event **done = nullptr) const;
  dlf_error *prepare(dlf_plan **plan) const;
};
std::ostream &operator<<(std::ostream &stream, const Transfer &transfer);

// Reads the operands as they are now, so make it before the call.
class Expected {
public:
  explicit Expected(Transfer transfer);
  // Empty if the destination holds the right elements, and no other bit of either buffer has changed.
  std::string mismatch() const;
  // The same, once the call has given `result`: an error if an index has a bad entry, and else success.
  std::string mismatch(const Outcome &result) const;

private:
  struct Write {
    int64_t position;
    Code from, to;
  };

  Transfer transfer_;
  Bytes dst_before_, src_before_;
  std::vector<Write> writes_;
  bool has_bad_entry_;
};

// The two arguments of dlf_copy_batch.
struct BatchLists {
  explicit BatchLists(const std::vector<Transfer> &pairs);

  std::vector<const dlf_tensor *> dst, src;
};

// Makes the call, and returns its error or its mismatch: CHECK(run_and_compare({dst, src}) == "").
std::string run_and_compare(const Transfer &transfer);
// The same by way of a plan, and in the background.
std::string prepare_and_compare(const Transfer &transfer);
std::string compare_in_background(const Transfer &transfer);
// The same for one call of dlf_copy_batch. Each transfer must say what `options` does.
std::string run_and_compare(const std::vector<Transfer> &batch, const dlf_options &options);
// Makes a call that should fail, and returns its outcome. Throws if it failed but wrote, or left `done` set.
Outcome refusal_of(const Transfer &transfer);
Outcome refusal_of(const Transfer &transfer, const dlf_options &options);

} // namespace suite
