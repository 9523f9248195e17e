// Fills the parameter of the kernels in blocks.hpp.
#include "backends/cuda/kernels/launch_transforms.hpp"
#include "backends/cuda/kernels/layout.hpp"
#include "core/error.hpp"
#include "plan/scaling.hpp"

#include <numeric>

namespace dlf::cuda {
namespace {

using enum Scaling::OperandNumber;
using Picked = dlf::Operand::Picked;
using Step = Scaling::Step;

// The operands in which the transforms of one launch may differ, in the order of BlockParameter::moves.
constexpr std::array moving{dst, src, scales};
constexpr size_t most_shared = 64, move_bytes = moving.size() * sizeof(uint64_t);
// A launch has at most this many points, and so at most 28 axes that take more than one step.
constexpr int64_t most_points = 1 << 28;

bool measures(const Scaling &rule) { return rule.step == Step::measure || rule.step == Step::quantize; }

// ---- Sharing launches ----

bool has_same_layout(const dlf::Operand &a, const dlf::Operand &b) {
  return a.axes.size() == b.axes.size() && a.element == b.element && a.picked == b.picked &&
         std::memcmp(a.axes.begin(), b.axes.begin(), a.axes.size() * sizeof(dlf::Operand::Axis)) == 0;
}

// The steps of one copy all differ in their rule or in their source, so none shares a launch with one that it needs.
bool can_share(const Transform &a, const Transform &b) {
  const auto *rule = std::get_if<Scaling>(&b.rule);
  if (!rule || *rule != std::get<Scaling>(a.rule) || a.region.size() != b.region.size() ||
      std::memcmp(a.region.begin(), b.region.begin(), a.region.size() * sizeof(Range)) != 0)
    return false;
  for (size_t i = 0; i < operand_count; i++) {
    const dlf::Operand &one = a.operands[i], &other = b.operands[i];
    const bool may_move = std::ranges::count(moving, i) && one.place.memory != Memory::pageable &&
                          other.place.memory != Memory::pageable && one.place.bit() == other.place.bit();
    if (!has_same_layout(one, other) || !(may_move || one.place == other.place))
      return false;
    // Two packed destinations might share a byte.
    if (one.written && one.element.packed() &&
        (one.place.bit() != 0 || one.axes[0].stride != 1 || a.region[0].size() % 8))
      return false;
  }
  return true;
}

// ---- Items ----

// Whether the operand's items of 8 are aligned vectors that the wide kernels know.
bool has_vectors(const Transform &transform, const dlf::Operand &operand) {
  const int bits = operand.element.bits;
  if (operand.axes[0].stride != 1 || operand.place.memory == Memory::pageable ||
      (bits != 4 && bits != 8 && bits != 16 && bits != 32))
    return false;
  uint64_t starts = operand.place.base * 8 + operand.place.offset_bits + transform.region[0].first * bits;
  for (size_t i = 1; i < operand.axes.size(); i++)
    starts |= operand.axes[i].stride * bits;
  return starts % std::min(bits * wide_item, most_vector_bits) == 0;
}

bool has_wide_items(const Transform &transform) {
  const dlf::Operand &to = transform.operands[dst], &from = transform.operands[src];
  const int64_t block = block_along(transform, 0);
  return (transform.region[0].first | transform.region[0].size()) % wide_item == 0 &&
         (block % wide_item == 0 || block >= transform.region[0].last) && has_vectors(transform, from) &&
         (from.element.bits != 32 || from.element.type == Type::float32) &&
         (!to.present() || has_vectors(transform, to));
}

// ---- One launch ----

class BlockLaunch {
public:
  // `region` is a part of each transform's own.
  BlockLaunch(const Scaling &rule, std::span<const Transform> transforms, const Region &region)
      : transform_(transforms[0]), payload_(p_) {
    transform_.region = region;
    width_ = std::ranges::all_of(transforms, [&](Transform each) { return each.region = region, has_wide_items(each); })
                 ? wide_item
                 : 1;
    const dlf::Operand &to = transform_.operands[dst];
    p_.rule = rule;
    if (width_ > 1)
      p_.cast = Cast::of({transform_.operands[src].element, to.present() ? to.element : element_of(Type::float32),
                          rule.saturate, rule.round},
                         true)
                    .value();
    add_operands(transforms);
    p_.count *= transforms.size();
  }

  void launch(Launcher launcher) {
    if (measures(p_.rule)) {
      // Threads of a group take neighbouring items, unless it is the blocks that lie side by side.
      const uint32_t threads = first_block_ == 1 ? 1 : std::min(std::bit_ceil(p_.block_items), block_threads);
      p_.group_shift = std::countr_zero(threads);
      const KernelId kernel = width_ > 1 ? KernelId::quantize_vectors : KernelId::quantize_elements;
      return launcher({static_cast<size_t>(kernel), blocks_for(block_threads / threads), block_threads, &p_});
    }
    const KernelId kernel = width_ > 1 ? KernelId::scale_vectors : KernelId::scale_elements;
    const int step = width_ == 1 && p_.dst.bits < 8 ? std::gcd(p_.dst.bits, 8) : General::start_bit_period;
    for (int bit = p_.dst.first_bit % step; bit < General::start_bit_period; bit += step) {
      p_.start_bit = static_cast<int16_t>(bit);
      launcher({static_cast<size_t>(kernel), blocks_for(block_threads), block_threads, &p_});
    }
  }

  // Whether threads that quantise would write parts of one byte.
  bool writes_single_packed_elements() const { return width_ == 1 && p_.dst.base.present() && p_.dst.bits < 8; }

private:
  uint32_t blocks_for(uint32_t each) const { return static_cast<uint32_t>(divide_up(p_.count, each)); }

  bool is_picked(const dlf::Operand &operand, Picked by) const {
    return operand.picked == by && (by == Picked::by_dst_index ? transform_.dst_index : transform_.src_index);
  }

  void add_operands(std::span<const Transform> transforms) {
    std::vector<dlf::Operand> &operands = transform_.operands;
    const Region &region = transform_.region;
    const size_t inner = region.size() - transform_.indexed();
    SmallVector<size_t, 8> kept;
    for (size_t i = 0; i < inner; i++)
      if (region[i].size() > 1)
        kept.push_back(i);
    p_.axis_count = static_cast<uint16_t>(kept.size() + 1);
    BlockAxis *const axes = &payload_.add(BlockAxis{});
    for (size_t i = 0; i < kept.size(); i++)
      payload_.add(BlockAxis{});

    p_.moves = static_cast<uint16_t>(payload_.used());
    for (const Transform &each : transforms)
      for (const size_t i : moving)
        payload_.add<uint64_t>(each.operands[i].place.address() - operands[i].place.address());

    const std::array accesses{&p_.dst, &p_.src, &p_.scale, &p_.bias, &p_.tensor_scale};
    for (size_t i = 0; i < operand_count; i++)
      *accesses[i] = at_first_point(access_to(operands[i], region, payload_), operands[i]);

    p_.count = p_.block_items = 1;
    for (size_t k = 0; k < kept.size(); k++)
      axes[k] = axis_of(kept[k], kept[k] == 0 ? width_ : 1);
    const Divisor one = Divisor::of(1);
    axes[kept.size()] = transform_.indexed() ? axis_of(inner, 1) : BlockAxis{one, one, one};
    first_block_ = axes[0].block.value * width_;
    add_indexes();
  }

  Access at_first_point(Access access, const dlf::Operand &operand) const {
    const bool picked = is_picked(operand, Picked::by_dst_index) || is_picked(operand, Picked::by_src_index);
    int64_t bit = access.first_bit;
    for (size_t i = 0; operand.present() && i < operand.axes.size() - picked; i++)
      bit += transform_.region[i].first / operand.axes[i].over * operand.axes[i].stride * access.bits;
    access.base.at += bit >> 3;
    access.first_bit = bit & 7;
    return access;
  }

  BlockAxis axis_of(size_t i, int64_t width) {
    const auto [first, last] = transform_.region[i];
    const bool counts_slices = transform_.indexed() && i + 1 == transform_.region.size();
    // A block that is longer than the region acts as one of the region's length.
    const int64_t whole = counts_slices ? 1 : block_along(transform_, i), block = std::min(whole, last - first);
    const int64_t lead = block - std::min(block, whole - first % whole), blocks = divide_up(lead + last - first, block);
    p_.count *= measures(p_.rule) ? blocks : (last - first) / width;
    p_.block_items *= block / width;
    const auto stride = [&](size_t operand) {
      return transform_.operands[operand].present() ? transform_.operands[operand].axes[i].stride : 0;
    };
    return {Divisor::of((last - first) / width),
            Divisor::of(block / width),
            Divisor::of(blocks),
            static_cast<uint32_t>(lead / width),
            stride(dst) * width,
            stride(src) * width,
            stride(scales),
            stride(bias)};
  }

  void add_indexes() {
    const std::vector<dlf::Operand> &operands = transform_.operands;
    const Range slices = transform_.region.back();
    const auto add = [&](std::optional<Index> index) {
      if (index)
        index->place.offset_bits += slices.first * index->stride * (index->wide ? 64 : 32);
      return payload_.add_index(index, slices.size());
    };
    p_.dst_index = add(transform_.dst_index);
    p_.src_index = add(transform_.src_index);
    p_.bad_index_flag = transform_.bad_index_flag;
    p_.picks_dst = is_picked(operands[dst], Picked::by_dst_index);
    p_.picks_src = is_picked(operands[src], Picked::by_src_index);
    p_.picks_scale_by_dst = is_picked(operands[scales], Picked::by_dst_index);
    p_.picks_scale_by_src = is_picked(operands[scales], Picked::by_src_index);
    p_.picks_bias = is_picked(operands[bias], Picked::by_src_index);
  }

  Transform transform_;
  BlockParameter p_{};
  Payload payload_;
  int64_t width_ = 1, first_block_ = 1;
};

// What the payload has left for index entries, at the least.
size_t room_for_entries(const Transform &transform, size_t shared) {
  size_t used = std::min<size_t>(transform.region.size() + 1, 29) * sizeof(BlockAxis) + shared * move_bytes + 16;
  for (const dlf::Operand &operand : transform.operands)
    if (operand.present() && operand.place.memory == Memory::pageable)
      used += window_count(operand, transform.region) * operand.element.bytes() + sizeof(uint64_t);
  return sizeof(BlockParameter::payload) - std::min(used, sizeof(BlockParameter::payload));
}

// The same transforms, as the step that only writes scales or the one that only reads them.
std::vector<Transform> half_of(std::span<const Transform> transforms, Step step) {
  std::vector<Transform> halves(transforms.begin(), transforms.end());
  for (Transform &half : halves) {
    std::get<Scaling>(half.rule).step = step;
    if (step == Step::quantize)
      half.operands[dst] = {};
  }
  return halves;
}

void launch_region(std::span<const Transform> transforms, const Region &region, Launcher launcher) {
  const auto &rule = std::get<Scaling>(transforms[0].rule);
  BlockLaunch launch(rule, transforms, region);
  if (!measures(rule) || !launch.writes_single_packed_elements())
    return launch.launch(launcher);
  for (const Step step : {Step::quantize, Step::divide})
    launch_region(half_of(transforms, step), region, launcher);
}

} // namespace

size_t launch_rule(const Scaling & /*rule*/, std::span<const Transform> transforms, Launcher launch) {
  constexpr size_t least_entry_room = 256;
  const Transform &first = transforms[0];
  size_t shared = 1;
  while (shared < std::min(transforms.size(), most_shared) && can_share(first, transforms[shared]) &&
         room_for_entries(first, shared + 1) >= least_entry_room &&
         first.count() <= most_points / std::ssize(transforms.first(shared + 1)))
    shared++;

  const size_t each = entry_bytes(first.dst_index) + entry_bytes(first.src_index);
  const Range slices = first.region.back();
  const int64_t most_slices = each ? static_cast<int64_t>(room_for_entries(first, shared) / each) : slices.size();
  if (most_slices == 0)
    fail(Code::unsupported,
         "the tensors have too many axes for factors and indexes in pageable memory; move those to the GPU");
  Transform part = first;
  for (int64_t at = slices.first; at < slices.last; at += most_slices) {
    part.region.back() = {at, std::min(at + most_slices, slices.last)};
    const Regions regions(part, most_points);
    for (int64_t number = 0; number < regions.size(); number++)
      launch_region(transforms.first(shared), regions[number], launch);
  }
  return shared;
}

} // namespace dlf::cuda
