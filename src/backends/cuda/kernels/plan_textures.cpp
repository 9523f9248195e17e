// Launches the kernels of textures.hpp.
#include "backends/cuda/kernels/launch_transforms.hpp"
#include "backends/cuda/kernels/table.hpp"

namespace dlf::cuda {
namespace {

Image image_of(dlf::Operand operand, const Region &region, Payload &payload) {
  if (!operand.present())
    return {};
  const Access access = access_to(operand, region, payload);
  const auto &axes = operand.axes;
  return {access,
          {axes[0].extent, axes[1].extent, axes[2].extent},
          {axes[0].stride, axes[1].stride, axes[2].stride},
          operand.channels.stride,
          static_cast<int>(operand.channels.extent)};
}

// A thread takes one grain of the grid.
template <class Rule>
void launch_grains(KernelId kernel, const Transform &transform, TextureParameter<Rule> parameter, Launcher launch) {
  constexpr int64_t most_points = 1 << 30; // so that items have numbers of 32 bits
  const Regions regions(transform, most_points);
  for (int64_t number = 0; number < regions.size(); number++) {
    const Region region = regions[number];
    Payload payload(parameter);
    for (size_t i = 0; i < transform.operands.size(); i++)
      parameter.images[i] = image_of(transform.operands[i], region, payload);
    const auto first = [&](size_t axis) { return region[axis].first / transform.grains[axis]; };
    const auto grains = [&](size_t axis) {
      return static_cast<uint32_t>((region[axis].size() + transform.grains[axis] - 1) / transform.grains[axis]);
    };
    parameter.first = {first(0), first(1), first(2)};
    parameter.columns = grains(0);
    parameter.rows = grains(1);
    parameter.count = grains(0) * grains(1) * grains(2);
    launch({static_cast<size_t>(kernel), (parameter.count + block_threads - 1) / block_threads, block_threads,
            &parameter});
  }
}

} // namespace

size_t launch_rule(const Compression &rule, std::span<const Transform> transforms, Launcher launch) {
  const Element own = element_of(rule.texel), given = transforms[0].operands[Compression::texels].element;
  const Conversion conversion{rule.decodes ? own : given, rule.decodes ? given : own, rule.saturate, rule.round};
  launch_grains<Compression>(rule.decodes ? KernelId::decode_blocks : KernelId::encode_blocks, transforms[0],
                             {.rule = rule, .converters = {Converter::of(conversion)}}, launch);
  return 1;
}

size_t launch_rule(const Halving &rule, std::span<const Transform> transforms, Launcher launch) {
  const Element own = element_of(rule.read_as), given = transforms[0].operands[Halving::above].element;
  launch_grains<Halving>(KernelId::halve_level, transforms[0],
                         {.rule = rule,
                          .converters = {Converter::of({given, own, rule.saturate, rule.round}),
                                         Converter::of({own, element_of(Type::float32)})}},
                         launch);
  return 1;
}

} // namespace dlf::cuda
