// One transfer as Python asks for it: its options, its tensors, and the work that it has to follow.
#pragma once
#include "context.hpp"
#include "conversion.hpp"
#include "earlier_transfers.hpp"
#include "library_streams.hpp"
#include "tensor.hpp"

namespace dlf::python {

enum class Mode : uint8_t { blocking, non_blocking, background, prepare };

inline Mode mode_of(bool non_blocking, bool background) {
  return background ? Mode::background : non_blocking ? Mode::non_blocking : Mode::blocking;
}

// A call takes its tensors, asks for options(), calls the library, and then calls finish().
class Request {
public:
  // A function of a producer's row, and what to call it with.
  struct Callback {
    nb::object function, argument;
  };
  // What each run of a plan needs of the request that prepared it.
  struct Prepared {
    struct Argument {
      nb::object object;
      Role role;
      DLDevice label;
      ProducerRef ordering;
    };
    std::shared_ptr<Operands> operands;
    // The tensors that a run takes again, to find the work that it must follow. One stands for all that are alike.
    std::vector<Argument> ordered;
    std::vector<Callback> after_writes;
    // Each function gave that address when the plan was made.
    std::vector<std::pair<Callback, nb::object>> addresses;
  };

  // `keywords` are the options that every transfer takes.
  Request(const nb::kwargs &keywords, Mode mode = Mode::blocking);
  Request(const Request &) = delete;
  Request &operator=(const Request &) = delete;

  // For a batch of so many tensors.
  void reserve(size_t tensors) {
    operands_.all.reserve(tensors);
    operands_.descriptors.reserve(tensors);
  }
  // Before a batch's sources: None, or for each pair None or a dict of the keywords of a Conversion.
  void read_pairs(nb::handle pairs);
  std::optional<size_t> pair_count() const { return pairs_ ? std::optional(pairs_->size()) : std::nullopt; }
  // For a result that is yet to be allocated. It comes before the source, as a destination does.
  void destination(dlf_context *context);
  // Each takes one argument, or one `item` of it. The request keeps it alive.
  const dlf_tensor *destination(nb::handle object, const char *name, ptrdiff_t item = -1);
  const dlf_tensor *source(nb::handle object, const char *name, ptrdiff_t item = -1);
  // The same for the source of a copy, where a number stands for a tensor that fills `dst`.
  const dlf_tensor *source_for(const dlf_tensor *dst, nb::handle object, const char *name, ptrdiff_t item = -1);
  // For a send or a receive.
  void involve_peer(uint64_t queue, bool sends) {
    peer_ = {queue, sends, dst_index_.is_valid() || src_index_.is_valid()};
  }
  // In place of those, for a run of a plan.
  void repeat(const Prepared &prepared);
  // Keeps an object alive until the transfer has ended.
  void hold(nb::handle object);

  // Once every tensor is taken: completes the options for a source with `ndim` axes, and orders the transfer after the
  // work on its tensors. It takes the factors and indexes. Since scale_out is a destination, even a call that has no
  // other one must end with finish().
  dlf_options &options(int32_t ndim);
  // The same for a transfer that will not run, so it waits for nothing.
  dlf_options &describe(int32_t ndim);
  // Stands in for `ndim` where the source has yet to arrive: `axes` names each of its axes.
  int32_t axis_count() const;
  dlf_event **done() { return mode_ == Mode::non_blocking || mode_ == Mode::background ? &done_ : nullptr; }

  // The source of a call that has no other tensor but its factors, for a result to share.
  MemoryRef share_source();
  void result(MemoryRef memory) { operands_.all.push_back({Role::destination, std::move(memory)}); }
  // After options(): makes a result as a clone would, on the transfer's stream. A partition then runs the transfer.
  MemoryRef allocate(dlf_context *context, DLDataType dtype, std::span<const int64_t> shape);
  size_t tensor_count() const { return operands_.all.size(); }
  // Raises the failure of the library's call, if it has one.
  void check(dlf_error *error);
  // After the library's call has succeeded: the transfer's Event, or None if it was blocking.
  nb::object finish();
  // In place of that, once the library has made a plan.
  Prepared prepared();

private:
  struct Pair {
    Conversion conversion;
    nb::object keywords; // which that one borrows
    int32_t ndim = 0;    // of its source
    dlf_options options{.struct_size = sizeof(dlf_options)};
  };

  void read(const nb::kwargs &keywords);
  std::optional<Stream> stream_argument(nb::handle stream, const char *name);
  const dlf_tensor *take(nb::handle object, Role role, Name name);
  // Notes what the library of `object` needs. Says whether the tensor is ordered by that library's current stream.
  bool involve(nb::handle object, const ProducerRef &producer, const dlf_tensor *tensor, Role role);
  Pair *pair_at(ptrdiff_t item) {
    return pairs_ && item >= 0 && item < std::ssize(*pairs_) ? &(*pairs_)[item] : nullptr;
  }
  void take_indexes();
  void take_conversion(Conversion &conversion, int32_t ndim, dlf_options &options, ptrdiff_t pair = -1);
  void tell_of_writes() const;
  void remember(Prepared::Argument argument, bool is_waited_for);

  dlf_options options_{.struct_size = sizeof(dlf_options)};
  Mode mode_;
  Streams given_;
  bool has_keywords_;
  PeerRole peer_;
  Conversion conversion_;
  ContextRef run_on_;
  nb::handle dst_index_, src_index_; // until they are taken
  std::optional<std::vector<Pair>> pairs_;
  std::vector<const dlf_options *> pair_options_;

  Operands operands_;
  std::shared_ptr<Operands> repeated_; // a plan's, which stand in for those
  std::vector<std::shared_ptr<void>> held_;
  nb::object origin_; // of the last source, if its library has to hear of each transfer
  LibraryStreams library_streams_;
  std::vector<Callback> waits_, after_writes_;
  std::vector<Prepared::Argument> remembered_;
  decltype(Prepared::addresses) addresses_;

  LibraryStreams::Choice chosen_;
  dlf_event *done_ = nullptr;
};

// Gives the indexed axis of `shape` the length of `index`, if there is one. A bad axis or index is left for the library
// to refuse.
void pick_slices(std::vector<int64_t> &shape, const dlf_tensor *index, int32_t axis);

} // namespace dlf::python
