// Checks one call's tensors against each other and against their memory, and turns them into a plan.
#pragma once
#include "api/stream_rules.hpp"
#include "backends/cuda/backend.hpp"
#include "plan/pairing.hpp"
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

// Fills in a Transfer, whose plan is then ready to be routed. Each source has its axes permuted.
class Request {
public:
  // Both outlive it.
  Request(const Options &options, Transfer &transfer);

  void add(View &dst, View &src, uint32_t pair = 0);
  void add_indexed(View &dst, View *dst_index, View &src, View *src_index);
  // The first step of adding a pair, and the first two. Tensors that are both labelled cpu are located only where it
  // matters whether they are pinned.
  void locate(View &dst, View &src);
  void add_streams(View &dst, View &src);

private:
  void locate(View &view);
  void add_input(View &input, bool read_now, const View &dst, const View &src);
  Arithmetic arithmetic(const View &dst, const View &src);
  void require_runs_on_gpu_of(const View &dst, const View &src) const;

  const Options &options_;
  Plan &plan_;
  StreamRules &streams_;
  std::optional<View> scale_, bias_;
  cuda::Locator locator_;
};

} // namespace dlf
