// This side's tensors of one send or receive. Neighbours that differ only in their addresses form a group, which is
// checked and described once, so a hundred thousand equal fragments cost little more than their addresses.
#pragma once
#include "operand.hpp"
#include "transport.hpp"

#include <deque>
#include <functional>

namespace dlf::ucx {

class Batch {
public:
  using Tensors = std::span<const dlf_tensor *const>;

  explicit Batch(Options options) : options_(std::move(options)) {}
  Batch(const Batch &) = delete;

  const Options &options() const { return options_; }
  // Checks all that can be checked without the peer. The structs are not needed afterwards.
  void set_tensors(Tensors tensors, bool may_overlap = true);
  // Notes the work that is queued on the streams of these tensors, and of the index and the factors. `stream_is_cuda`
  // is false where the stream is a plugin's.
  void record_streams(Tensors tensors, bool stream_is_cuda = true);
  // Waits for that work, which a transport knows nothing of. `check` is called now and then, and may throw.
  void await_streams(const std::function<void()> &check);

  // The sender's two steps. `lanes` are the CUDA lanes that reach the peer.
  std::vector<Description> describe(uint8_t lanes) const;
  void follow(const std::vector<Cut> &cuts, const std::vector<Description> &described);
  // The receiver's. It throws the Error to refuse the batch with.
  std::vector<Cut> choose_cuts(const std::vector<Description> &sent, uint8_t lanes,
                               int64_t piece_bytes = target_chunk_bytes);

  // Whether each tensor is one range of host memory, and needs no conversion.
  bool is_all_dense() const;
  // Whether it outgrows the caches. This is known once both sides have agreed.
  bool is_large() const;
  std::span<const Run> runs() const { return runs_; }
  Chunks chunks() const { return Chunks(runs_); }
  // The chunk's own memory, if a transport can use it as it is.
  std::optional<Buffer> in_place(const Chunk &chunk, bool takes_many_spans) const;
  // Packs a sender's chunk into host memory, where it lies as on the wire, or unpacks a receiver's from there.
  // `hints` are libdlferry's, and count only for a large batch. Returns those that were open to choice.
  uint32_t copy(const Chunk &chunk, void *slot, uint32_t hints) const;

private:
  struct Group {
    size_t first, count;
    View view;
    std::optional<Operand> source;
  };

  template <class Body> void naming_tensor(size_t i, const Body &body) const;
  void add_group(const dlf_tensor *tensor);
  bool ascends() const;
  void require_separate(Tensors tensors, bool are_written) const;
  void check_index(const Group &group) const;
  uint8_t usable_lanes(const Operand &operand, size_t first, size_t count, uint8_t lanes) const;
  void add_run(Run run, const Operand &operand);
  void copy(std::span<const Pieces> pieces, char *slot, uint32_t hints) const;

  Options options_;
  size_t count_ = 0;
  std::vector<Address> addresses_;
  std::deque<Group> groups_;
  std::vector<Event> ready_;
  // Once both sides have agreed. Each run has an operand.
  std::vector<Run> runs_;
  std::vector<const Operand *> operands_;
  std::deque<Operand> destinations_;
  int64_t bytes_ = 0; // counted only as far as it matters
};

size_t count_of(const std::vector<Description> &sent);

} // namespace dlf::ucx
