// Checks one call's tensors against each other and against their memory, and turns them into a plan.
#pragma once
#include "api/stream_rules.hpp"
#include "backends/cuda/backend.hpp"
#include "plan/scaling.hpp"
#include "transfer/plan.hpp"

namespace dlf {

// A transfer that has been checked and planned, and needs only its streams to run.
struct Transfer {
  Transfer() {} // NOLINT(modernize-use-equals-default): the default one would zero its inline storage

  // For one that outlives its call.
  void keep_contexts_alive(const Options &options);
  // Starts it on these streams. With `done` NULL it has finished on return.
  void run(const Ordering &ordering, dlf_event **done) const;
  // The same for one that is not needed afterwards, which may go to the background.
  void run_once(const Options &options, const Ordering &ordering, dlf_event **done) &&;

  Plan plan;
  StreamRules streams;
};

// Starts a transfer, which keeps its contexts alive, as DLF_BACKGROUND asks.
void run_in_background(const std::shared_ptr<const Transfer> &transfer, const Ordering &ordering, dlf_event **done);

// Fills in a Transfer. Each source has its axes permuted.
class Request {
public:
  // Both outlive it.
  Request(const Options &options, Transfer &transfer, bool is_batch = false);

  // A copy, or a pair of a batch, whose options may be its own.
  void add(View &dst, View &src) { add(dst, src, options_, 0); }
  void add(View &dst, View &src, const Options &own, uint32_t pair);
  // For a call that plans its own transforms: after add_streams for its main pair, this locates each other tensor,
  // which may lie anywhere. The transforms then go in the plan's list, and Plan::scratch gives them working memory.
  void add_operand(View &operand, const View &dst, const View &src);
  // The last step, which routes the plan. New destinations overlap nothing.
  void finish(bool new_destinations = false);

  // The first step of adding a pair, and the first two. Tensors that are both labelled cpu are located only where it
  // matters whether they are pinned.
  void locate(View &dst, View &src);
  void add_streams(View &dst, View &src);

private:
  void locate(View &view);
  void add_input(View &input, bool read_now, const View &dst, const View &src);
  void require_runs_on_gpu_of(const View &dst, const View &src) const;
  [[gnu::noinline]] void add_with_operands(View &dst, View &src, const Options &own, uint32_t pair);
  void add_least_tensor_scale(View level, uint32_t pair);
  void add_scaling(FunctionRef<void(Scratch)> plan_it);
  std::optional<Selection> select(const View &dst, const View &src, const Options &own);
  void share_indexes(const Job &job, size_t axis);
  void note_footprint(const View *written, const View *read, uint32_t pair);

  const Options &options_;
  Plan &plan_;
  StreamRules &streams_;
  std::optional<View> dst_index_, src_index_;
  cuda::Locator locator_;
  // In a batch, what the pairs touch beside their jobs' two sides, as jobs that never run.
  std::unique_ptr<Batch> footprints_;
  std::array<bool, 3> noted_shared_{}; // whether they have the whole batch's scale, bias and tensor_scale
  bool is_batch_;
};

// Throws if a tensor that is written overlaps another of these. NULL ones are left out.
void require_apart(std::initializer_list<const View *> written, std::initializer_list<const View *> read);

} // namespace dlf
