// Prepared transfers. Part of <dlferry/dlferry.hpp>.
#pragma once
#include <dlferry/cpp/transfer.hpp>

#include <map>

namespace dlferry {

// A transfer that has been checked and planned, and can be run any number of times, on any stream and from any thread.
// It keeps its tensors, and each run reads the source, the indexes and the factors afresh. A run's options may set only
// stream, source_stream and background, and the plan's may set only the others.
class Plan {
public:
  Plan() = default;
  Plan(Plan &&) noexcept = default;
  Plan &operator=(Plan &&) noexcept = default;

  static Plan copy(const Tensor &dst, const Tensor &src, const Options &options = {}) {
    const auto state = std::make_shared<State>();
    return made(state, options, detail::COptions(options), dlf_plan_copy, state->destination(dst), state->keep(&src));
  }
  static Plan copy_batch(List<Pair> pairs, const Options &options = {}) {
    const auto state = std::make_shared<State>();
    std::vector<const dlf_tensor *> dst, src;
    detail::COptions converted(options);
    for (const Pair &pair : pairs) {
      if (pair.own_) {
        state->keep_tensors_of(pair.own_->given);
        converted.set_pair(dst.size(), pairs.size(), pair.own_->converted);
      }
      dst.push_back(state->destination(pair.dst_));
      src.push_back(state->keep(&pair.src_));
    }
    return made(state, options, converted, dlf_plan_copy_batch, pairs.size(), dst.data(), src.data());
  }
  static Plan copy_indexed(const Tensor &dst, const Tensor *dst_index, const Tensor &src, const Tensor *src_index,
                           const Options &options = {}) {
    const auto state = std::make_shared<State>();
    return made(state, options, detail::COptions(options), dlf_plan_copy_indexed, state->destination(dst),
                state->keep(dst_index), state->keep(&src), state->keep(src_index));
  }

  // It has finished on return.
  void run(const Options &options = {}) const {
    const dlf_plan *plan = get();
    const detail::Transfer transfer(options);
    if (transfer.follows_writes())
      for (const auto &[writes, addresses] : state_->used)
        writes->wait(addresses);
    check(dlf_plan_run(plan, &transfer.options, nullptr));
  }
  // The event keeps the tensors too, so the plan may be destroyed first.
  Event run_async(const Options &options = {}) const {
    detail::Transfer transfer(options, true);
    transfer.keep(state_);
    check(dlf_plan_run(get(), &transfer.options, transfer.done()));
    for (const auto &[writes, addresses] : state_->written)
      writes->add(transfer.work(), addresses);
    return std::move(transfer.event);
  }
  // Describes the plan, for a person.
  std::string explain() const {
    std::array<char, 4096> text{};
    check(dlf_plan_explain(get(), text.data(), text.size()));
    return text.data();
  }

  dlf_plan *get() const { return detail::alive(state_, "the plan")->plan.get(); }
  explicit operator bool() const noexcept { return state_ != nullptr; }

private:
  // One range for each allocation, however many views of it there are, so that a run of a large batch stays cheap.
  using Regions = std::map<std::shared_ptr<detail::PendingWrites>, detail::Addresses>;
  struct State {
    std::vector<std::shared_ptr<dlf_tensor>> tensors;
    Regions used, written;
    detail::Owner<dlf_plan, dlf_plan_release> plan;

    static void cover(Regions &regions, const Tensor &tensor) {
      const detail::Addresses own = tensor.addresses();
      detail::Addresses &all = regions.try_emplace(tensor.writes_, own).first->second;
      all = {std::min(all.start, own.start), std::max(all.end, own.end)};
    }
    const dlf_tensor *keep(const Tensor *tensor) {
      if (!tensor)
        return nullptr;
      cover(used, *tensor);
      return tensors.emplace_back(tensor->shared()).get();
    }
    const dlf_tensor *destination(const Tensor &tensor) {
      cover(written, tensor);
      return keep(&tensor);
    }
    void keep_tensors_of(const Options &given) {
      for (const auto field : detail::read_options)
        keep(given.*field);
      for (const auto field : detail::written_options)
        if (given.*field)
          destination(*(given.*field));
    }
  };

  static Plan made(const std::shared_ptr<State> &state, const Options &given, const detail::COptions &converted,
                   auto function, auto... arguments) {
    state->keep_tensors_of(given);
    dlf_plan *prepared = nullptr;
    check(function(arguments..., &converted.options, &prepared));
    state->plan.reset(prepared);
    Plan plan;
    plan.state_ = state;
    return plan;
  }

  std::shared_ptr<const State> state_; // shared with its events only
};

} // namespace dlferry
