// Fills the parameter of the kernels in video.hpp.
#include "backends/cuda/kernels/launch_transforms.hpp"
#include "backends/cuda/kernels/layout.hpp"
#include "plan/video.hpp"

#include <numeric>

namespace dlf::cuda {
namespace {

constexpr int64_t most_pixels = 1 << 28;

Strided strided_of(const Access &access, const dlf::Operand &operand) {
  if (!operand.present())
    return {};
  return {access, 0, operand.axes[0].stride, operand.axes[1].stride, operand.axes[2].stride, operand.channels.stride};
}

// Gives each item of the region a thread.
void launch_items(KernelId kernel, VideoParameter &p, const Region &region, int item_width, int item_height,
                  Launcher launch) {
  p.corner = {region[0].first, region[1].first, region[2].first};
  p.item_width = item_width;
  p.item_height = item_height;
  p.columns = Divisor::of(divide_up(region[0].size(), item_width));
  p.rows = Divisor::of(divide_up(region[1].size(), item_height));
  p.count = static_cast<uint32_t>(region[2].size()) * p.columns.value * p.rows.value;
  launch({static_cast<size_t>(kernel), static_cast<uint32_t>(divide_up(p.count, block_threads)), block_threads, &p});
}

bool suits_vectors(const Strided &factor) {
  const auto &[base, format, first_bit, bits] = factor.access;
  return base.where == Where::absent ||
         (factor.x == 0 && format.family == Family::floating && bits == 32 && base.at % sizeof(float) == 0);
}

bool suits_vectors(const VideoParameter &p, const Region &region) {
  constexpr int pixels = ToRgbVectors::pixels;
  const Strided &rgb = p.rgb;
  const int bytes = rgb.access.bits / 8;
  const bool planar = rgb.x == 1, interleaved = rgb.x == 3 && rgb.channel == 1;
  if (p.channels != 3 || !(planar || interleaved) || (bytes != 1 && bytes != 2 && bytes != 4) ||
      p.rule.across.factor() != 2 || region[0].last % pixels != 0 || !suits_vectors(p.scale) || !suits_vectors(p.bias))
    return false;
  const uint64_t starts = rgb.access.base.at | (rgb.y | rgb.frame | (planar ? rgb.channel : 0)) * bytes;
  return starts % std::min(pixels * bytes, most_vector_bytes) == 0 &&
         std::all_of(p.components, p.components + Video::alpha, [](const Strided &plane) {
           return plane.access.base.where == Where::memory && plane.access.base.at % (plane.access.bits / 8) == 0 &&
                  std::abs(plane.x) <= ToRgbVectors::most_stride;
         });
}

void launch_part(const Video &rule, Transform part, Launcher launch) {
  VideoParameter p{.rule = rule};
  Payload payload(p);
  std::array<Access, Video::operand_count> accesses{};
  for (size_t i = 0; i < accesses.size(); i++)
    accesses[i] = access_to(part.operands[i], part.region, payload);
  const dlf::Operand &rgb = part.operands[Video::rgb];
  p.rgb = strided_of(accesses[Video::rgb], rgb);
  p.scale = strided_of(accesses[Video::scale], part.operands[Video::scale]);
  p.bias = strided_of(accesses[Video::bias], part.operands[Video::bias]);
  for (int component = Video::luma; component <= Video::alpha; component++) {
    const auto [first, x, y, frame] = strides_of(rule, part, component);
    p.components[component] = {accesses[rule.fields[component].operand], first, x, y, frame};
  }
  p.width = rgb.axes[0].extent;
  p.height = rgb.axes[1].extent;
  p.channels = static_cast<int>(rgb.channels.extent);

  if (!rule.to_rgb)
    return launch_items(KernelId::video_to_yuv, p, part.region, rule.across.factor(), rule.down.factor(), launch);
  if (const auto cast = Cast::of({element_of(Type::float32), rgb.element, rule.saturate, true}, true);
      cast && suits_vectors(p, part.region)) {
    p.cast = *cast;
    return launch_items(KernelId::video_to_rgb_vectors, p, part.region, ToRgbVectors::pixels, 1, launch);
  }
  const int step = rgb.element.packed() ? std::gcd(rgb.element.bits, 8) : General::start_bit_period;
  for (p.start_bit = p.rgb.access.first_bit % step; p.start_bit < General::start_bit_period; p.start_bit += step)
    launch_items(KernelId::video_to_rgb_pixels, p, part.region, 1, 1, launch);
}

void launch_part(const Packing & /*rule*/, Transform part, Launcher launch) {
  VideoParameter p{};
  Payload payload(p);
  dlf::Operand &texels = part.operands[Packing::texels], &words = part.operands[Packing::words];
  p.rgb = strided_of(access_to(texels, part.region, payload), texels);
  p.components[0] = strided_of(access_to(words, part.region, payload), words);
  p.channels = static_cast<int>(texels.channels.extent);
  launch_items(KernelId::pack_texels, p, part.region, 1, 1, launch);
}

template <class Rule> size_t launch_in_parts(const Rule &rule, const Transform &whole, Launcher launch) {
  const Regions regions(whole, most_pixels);
  Transform part = whole;
  for (int64_t number = 0; number < regions.size(); number++) {
    part.region = regions[number];
    launch_part(rule, part, launch);
  }
  return 1;
}

} // namespace

size_t launch_rule(const Video &rule, std::span<const Transform> transforms, Launcher launch) {
  return launch_in_parts(rule, transforms[0], launch);
}

size_t launch_rule(const Packing &rule, std::span<const Transform> transforms, Launcher launch) {
  return launch_in_parts(rule, transforms[0], launch);
}

} // namespace dlf::cuda
