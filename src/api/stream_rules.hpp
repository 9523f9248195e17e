// Works out which streams order a transfer, by the rules of docs/ordering.md.
#pragma once
#include "api/options.hpp"
#include "transfer/ordering.hpp"

namespace dlf {

// A caller's handle, read as a stream of the same kind of device as `context`. With no context, that is CUDA.
Stream stream_of(Device *context, void *handle);

// It keeps what those rules need to know of a call's tensors, which is little even for a large batch, so that a plan
// can run on streams that are named later.
class StreamRules {
public:
  // The views have been located.
  void add_pair(const View &dst, const View &src);
  // For a factor or an index of that pair.
  void add_input(const View &input, const View &dst, const View &src);

  Ordering ordering(const RunOptions &options) const;
  // Calls `visit` with the context of each tensor, some perhaps twice.
  void for_each_context(FunctionRef<void(Device &)> visit) const;

private:
  struct Operand {
    Device *context; // NULL for plain host memory
    bool on_host;
    bool has_default_stream; // pinned memory that is labelled cpu has none
    const char *name;        // a literal

    bool operator==(const Operand &) const = default;
  };
  struct Pair {
    Operand dst, src;
    bool operator==(const Pair &) const = default;
  };
  struct Input {
    Operand operand;
    Device *ordered; // the context that options.stream belongs to
    bool operator==(const Input &) const = default;
  };
  class Reader;

  static Operand operand_of(const View &view);
  static Device *context_near(const Operand &ordered, const Operand &other);

  SmallVector<Pair, 2> pairs_;
  SmallVector<Input, 4> inputs_;
};

} // namespace dlf
