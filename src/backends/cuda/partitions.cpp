// SM partitions: green contexts, which reserve SMs, and exec affinity, which only caps their number.
#include "backends/cuda/backend.hpp"
#include "backends/cuda/registry.hpp"
#include "core/error.hpp"
#include "core/immortal.hpp"

#include <bitset>
#include <map>
#include <numeric>

namespace dlf::cuda {
namespace {

// A set of a device's pieces, which SmPool describes.
using Pieces = std::bitset<256>;

bool within(const Pieces &part, const Pieces &whole) { return (part & ~whole).none(); }

// A device's SMs. Green contexts are disjoint only if they come from one split, so it is split once, into its smallest
// groups and a last piece of the SMs that fit none, and requests are joined from those. An H100's 132 SMs are 15
// groups of 8 and a last piece of 12: a request for 10 gets two groups, and one for all that are left then gets 116
// SMs.
class SmPool : public std::enable_shared_from_this<SmPool> {
public:
  explicit SmPool(std::shared_ptr<Context> primary) : primary_(std::move(primary)) {
    CUdevResource whole{}, ungrouped{};
    driver().DeviceGetDevResource(device_at(primary_->ordinal()), &whole, CU_DEV_RESOURCE_TYPE_SM);
    auto count = static_cast<unsigned>(std::min<size_t>(whole.sm.smCount, Pieces().size() - 1));
    pieces_.resize(count);
    driver().DevSmResourceSplitByCount(pieces_.data(), &count, &whole, &ungrouped, 0, 1);
    pieces_.resize(count);
    groups_ = count;
    if (ungrouped.type == CU_DEV_RESOURCE_TYPE_SM && ungrouped.sm.smCount > 0)
      pieces_.push_back(ungrouped);
    for (size_t i = 0; i < pieces_.size(); i++)
      all_.set(i);
    free_ = all_;
  }

  const Context *primary() const { return primary_.get(); }

  std::vector<std::shared_ptr<Device>> claim(std::span<const uint32_t> sm_counts) {
    std::vector<std::shared_ptr<Claim>> claims; // destroyed after the lock is released
    {
      const std::scoped_lock lock(mutex_);
      const std::vector<Pieces> shares = share_out(sm_counts);
      claims.reserve(shares.size());
      for (const Pieces &share : shares) {
        claims.push_back(std::make_shared<Claim>(shared_from_this(), share));
        free_ &= ~share;
      }
    }
    std::vector<std::shared_ptr<Device>> partitions;
    partitions.reserve(claims.size());
    for (const auto &claim : claims)
      partitions.emplace_back(claim, context_on(claim->pieces));
    return partitions;
  }

private:
  // Only the application's handles hold one, so no tensor or event delays the SMs' return.
  struct Claim {
    Claim(std::shared_ptr<SmPool> pool, const Pieces &pieces) : pool(std::move(pool)), pieces(pieces) {}
    Claim(const Claim &) = delete;
    Claim &operator=(const Claim &) = delete;
    ~Claim() {
      if (forked())
        return;
      const std::scoped_lock lock(pool->mutex_);
      pool->free_ |= pieces;
    }
    std::shared_ptr<SmPool> pool;
    Pieces pieces;
  };

  struct Green {
    Pieces pieces;
    std::shared_ptr<Context> context;
  };

  uint64_t sms_in(const Pieces &pieces) const {
    uint64_t sms = 0;
    for (size_t i = 0; i < pieces_.size(); i++)
      sms += pieces[i] ? pieces_[i].sm.smCount : 0;
    return sms;
  }

  uint64_t group_size() const { return pieces_.front().sm.smCount; }
  uint64_t groups_for(uint64_t sms) const { return (sms + group_size() - 1) / group_size(); }

  // The driver leaks 4 MiB for each new context, so the pieces of one that exists come first. Among those that fit, it
  // takes the one that leaves the taken and the free groups least fragmented, so that few different contexts are made.
  Pieces choose(const Pieces &left, size_t groups, bool ungrouped) const {
    std::vector<Pieces> fitting;
    const auto offer = [&](const Pieces &pieces) {
      if (within(pieces, left) && pieces[groups_] == ungrouped && pieces.count() == groups + ungrouped)
        fitting.push_back(pieces);
    };
    for (const Green &green : greens_)
      offer(green.pieces);
    const bool needs_new = fitting.empty();
    for (size_t first = 0; needs_new && first + groups <= groups_; first++)
      offer((~(~Pieces() << groups) << first).set(groups_, ungrouped));
    const auto fragments = [](const Pieces &pieces) { return (pieces & ~(pieces << 1)).count(); };
    if (!fitting.empty())
      return std::ranges::min(
          fitting, {}, [&](const Pieces &pieces) { return std::pair(fragments(pieces), fragments(left & ~pieces)); });
    Pieces scattered = Pieces().set(groups_, ungrouped);
    for (size_t i = 0; scattered.count() < groups + ungrouped; i++)
      scattered[i] = left[i];
    return scattered;
  }

  std::vector<Pieces> share_out(std::span<const uint32_t> sm_counts) const {
    const uint64_t ungrouped = sms_in(free_ & Pieces().set(groups_)), free_groups = free_.count() - free_[groups_];
    uint64_t groups = 0;
    for (const uint32_t count : sm_counts)
      groups += groups_for(count);

    // Where the groups do not suffice, the ungrouped SMs go to the request that they spare the most groups.
    const auto spared = [&](uint64_t count) {
      return groups_for(count) - groups_for(count - std::min(count, ungrouped));
    };
    const uint64_t rounded = groups * group_size();
    const uint32_t *topped_up = groups > free_groups ? &*std::ranges::max_element(sm_counts, {}, spared) : nullptr;
    groups -= topped_up ? spared(*topped_up) : 0;
    const auto rest = std::ranges::find(sm_counts, 0U);
    const bool leaves_some = groups < free_groups || (ungrouped > 0 && !topped_up);
    if (groups > free_groups || (rest != sm_counts.end() && !leaves_some))
      fail(Code::unavailable,
           "cannot reserve {} SMs{} on cuda:{}: {} of its {} are free, and in groups of {} the request takes {}; ask "
           "for fewer, or release a partition",
           std::accumulate(sm_counts.begin(), sm_counts.end(), uint64_t{0}),
           rest != sm_counts.end() ? " and a partition of the rest" : "", primary_->ordinal(), sms_in(free_),
           sms_in(all_), group_size(), rounded);

    Pieces left = free_;
    std::vector<Pieces> shares;
    shares.reserve(sm_counts.size());
    for (const uint32_t &count : sm_counts) {
      const bool topped = &count == topped_up;
      shares.push_back(choose(left, groups_for(count) - (topped ? spared(count) : 0), topped));
      left &= ~shares.back();
    }
    if (rest != sm_counts.end())
      shares[rest - sm_counts.begin()] = left;
    return shares;
  }

  // The pieces are claimed, so no other thread makes the same context meanwhile.
  Context *context_on(const Pieces &pieces) {
    {
      const std::scoped_lock lock(mutex_);
      if (const auto green = std::ranges::find(greens_, pieces, &Green::pieces); green != greens_.end())
        return green->context.get();
    }
    std::vector<CUdevResource> resources;
    for (size_t i = 0; i < pieces_.size(); i++)
      if (pieces[i])
        resources.push_back(pieces_[i]);
    CUdevResourceDesc description = nullptr;
    driver().DevResourceGenerateDesc(&description, resources.data(), resources.size());
    std::list<Green> made{{pieces}};
    CUgreenCtx handle = nullptr;
    driver().GreenCtxCreate(&handle, description, device_at(primary_->ordinal()), CU_GREEN_CTX_DEFAULT_STREAM);
    try {
      made.front().context = enrol_green_context(handle, primary_->ordinal());
    } catch (...) {
      driver().GreenCtxDestroy.raw(handle);
      throw;
    }
    const std::scoped_lock lock(mutex_);
    greens_.splice(greens_.end(), made);
    return greens_.back().context.get();
  }

  std::shared_ptr<Context> primary_;
  std::vector<CUdevResource> pieces_;
  size_t groups_; // also the number of the ungrouped piece
  Pieces all_;
  std::mutex mutex_;
  Pieces free_;
  std::list<Green> greens_;
};

// A reset of the primary context takes its green ones along, so it gets a new pool.
std::shared_ptr<SmPool> pool_of(const std::shared_ptr<Context> &primary) {
  static std::mutex mutex;
  static Immortal<std::map<int32_t, std::shared_ptr<SmPool>>> pools;
  const std::scoped_lock lock(mutex);
  std::shared_ptr<SmPool> &pool = pools.value[primary->ordinal()];
  if (!pool || pool->primary() != primary.get())
    pool = std::make_shared<SmPool>(primary);
  return pool;
}

} // namespace

std::vector<std::shared_ptr<Device>> partition_green(int32_t ordinal, std::span<const uint32_t> sm_counts) {
  if (!driver().GreenCtxStreamCreate.raw)
    fail(Code::unsupported, "green contexts need a driver for CUDA 12.5 or later, and this one is for {}.{}",
         driver().version / 1000, driver().version % 1000 / 10);
  const std::shared_ptr<Context> primary = primary_context(ordinal);
  std::vector<std::shared_ptr<Device>> partitions;
  primary->enter([&] { partitions = pool_of(primary)->claim(sm_counts); });
  return partitions;
}

std::vector<std::shared_ptr<Device>> partition_by_affinity(int32_t ordinal, std::span<const uint32_t> sm_counts) {
  int supported = 0;
  driver().DeviceGetExecAffinitySupport(&supported, CU_EXEC_AFFINITY_TYPE_SM_COUNT, device_at(ordinal));
  if (!supported)
    fail(Code::unsupported, "exec affinity needs MPS, which is not running: start it with `nvidia-cuda-mps-control -d` "
                            "before this process, or use green contexts, which need no daemon");
  const int64_t whole = device_attribute(ordinal, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  if (const uint32_t largest = std::ranges::max(sm_counts); largest > whole)
    fail(Code::unavailable, "cannot cap a context at {} SMs: cuda:{} has {}", largest, ordinal, whole);

  std::vector<std::shared_ptr<Device>> contexts(sm_counts.size());
  int64_t left = whole;
  for (size_t i = 0; i < sm_counts.size(); i++) {
    if (sm_counts[i] == 0)
      continue;
    contexts[i] = create_context(ordinal, 0, sm_counts[i]);
    left -= contexts[i]->info().sm_count;
  }
  if (const auto rest = std::ranges::find(contexts, nullptr); rest != contexts.end()) {
    if (left <= 0)
      fail(Code::unavailable, "no SMs are left for the count of 0: the others take all {} of cuda:{}", whole, ordinal);
    *rest = create_context(ordinal, 0, left);
  }
  return contexts;
}

} // namespace dlf::cuda
