// A case's tensors, and the library call that moves them.
#pragma once
#include "array.hpp"
#include "machine.hpp"
#include "workloads.hpp"

namespace dlf::tool {

using Event = std::unique_ptr<dlf_event, decltype(&dlf_event_release)>;

class Transfer {
public:
  // Fills the source. All three arguments must outlive it.
  Transfer(Machine &machine, const Workload &workload, const Case &one);

  void run();
  // Makes a batch's call, by its plan or without. It returns the event of what may still be running.
  Event start_batch(bool by_plan) const;
  // Frees earlier clones, which is no part of making one.
  void tidy() { replaced_.clear(); }
  std::string route() const;
  void wipe();
  // Throws unless the runs since the last wipe left the right result.
  void verify();

  Tensor from, to;
  std::optional<Array> array; // the real destination, if there is one; `to` then serves only to verify it
  dlf_options options{.struct_size = sizeof(dlf_options)};

private:
  using Plan = std::unique_ptr<dlf_plan, decltype(&dlf_plan_release)>;

  bool is_batch() const { return workload_.call == Call::batch || workload_.call == Call::prepared; }
  bool is_indexed() const { return workload_.call == Call::indexed || workload_.call == Call::gather; }
  Plan prepare() const;
  const dlf_tensor *keep(Tensor tensor) { return kept_.emplace_back(std::move(tensor)).get(); }
  std::vector<const dlf_tensor *> views_of(const dlf_tensor &stored, const Side &side);
  const dlf_tensor *factor(float (*value_at)(int64_t), int axis);
  const dlf_tensor *index(const std::vector<int64_t> &rows);

  Machine &machine_;
  const Workload &workload_;
  const Case &case_;
  dlf_context *destination_, *runner_; // the second holds the factors and indexes
  Shape block_;
  std::vector<Tensor> kept_, replaced_;
  std::vector<const dlf_tensor *> from_views_, to_views_;
  const dlf_tensor *from_index_ = nullptr, *to_index_ = nullptr;
  Plan plan_{nullptr, dlf_plan_release}; // of the call "prepared"
};

} // namespace dlf::tool
