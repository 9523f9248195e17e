#include "support/blocks.hpp"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <map>
#include <sstream>

namespace suite {
namespace {

// A tensor's elements, by their coordinates.
struct Elements {
  explicit Elements(const Operand &operand)
      : type(operand.layout().type()), grid(Grid::of(operand.layout())), bytes(operand.bytes()),
        bits(operand.layout().stored_bits()) {}

  int64_t position(const Shape &at) const {
    int64_t position = grid.origin;
    for (size_t i = 0; i < at.size(); i++)
      position += at[i] * grid.strides[i];
    return position;
  }
  Code code(int64_t position) const { return load_bits(bytes.data(), position, bits); }
  float value(int64_t position) const {
    return static_cast<float>(value_of(type, code(position) & low_bits(type.bits)));
  }

  const Type &type;
  Grid grid;
  Bytes bytes;
  int bits;
};

struct Point {
  Shape dst, src; // each in its tensor's own axes
};

// Every element that is copied. Padding and entries out of range are left out.
std::vector<Point> points_of(const BlockTransfer &transfer) {
  Shape shape = transfer.dst.layout().shape;
  const Values to = transfer.dst_index ? transfer.dst_index->values() : Values{};
  const Values from = transfer.src_index ? transfer.src_index->values() : Values{};
  if (transfer.dst_index)
    shape[transfer.axis] = std::ssize(to);
  std::vector<Point> points;
  for (int64_t number = 0; number < count_of(shape); number++) {
    Point point{shape, shape};
    for (int64_t i = std::ssize(shape) - 1, rest = number; i >= 0; rest /= shape[i--])
      point.dst[i] = point.src[transfer.axes.empty() ? i : transfer.axes[i]] = rest % shape[i];
    if (transfer.src_index)
      point.src[transfer.axis] = static_cast<int64_t>(from[point.src[transfer.axis]]);
    if (transfer.dst_index)
      point.dst[transfer.axis] = static_cast<int64_t>(to[point.dst[transfer.axis]]);
    if (shape.empty() || (point.dst[transfer.axis] >= 0 && point.src[transfer.axis] >= 0))
      points.push_back(point);
  }
  return points;
}

Shape block_of(Shape at, const Shape &block) {
  for (size_t i = 0; i < at.size(); i++)
    at[i] = block[i] < 0 ? 0 : at[i] / block[i];
  return at;
}

float highest_of(const Type &type) {
  return static_cast<float>(std::min<long double>(value_of(type, code_of(type, FLT_MAX, DLF_SATURATE)), FLT_MAX));
}

// The larger magnitude, where NaN is the largest of all.
float larger(float largest, float value) {
  return std::isnan(largest) || largest > std::fabs(value) ? largest : std::fabs(value);
}

float scale_for(float largest, float highest, const Type &type, bool up, float level) {
  if (!std::isfinite(largest))
    return NAN;
  if (type.code == kDLFloat8_e8m0fnu) {
    int exponent = largest == 0 ? -127 : std::max(std::ilogb(largest) - std::ilogb(highest), -127);
    exponent += up && largest > std::ldexp(static_cast<long double>(highest), exponent);
    return std::ldexp(1.0F, std::min(exponent, 127));
  }
  const float wanted =
      std::clamp(largest / highest / level, std::ldexp(1.0F, std::max(1 - type.bias, -126)), highest_of(type));
  const Code nearest = code_of(type, wanted);
  return static_cast<float>(value_of(type, nearest + (up && value_of(type, nearest) < wanted)));
}

} // namespace

dlf_options BlockTransfer::options() const {
  const auto pointer = [](const std::optional<Operand> &operand) { return operand ? operand->get() : nullptr; };
  dlf_options options = default_options;
  options.flags = flags;
  options.axis_count = static_cast<int32_t>(axes.size());
  options.axes = axes.data();
  options.block_count = static_cast<int32_t>(block.size());
  options.block = block.data();
  (quantizes ? options.scale_out : options.scale) = pointer(scales);
  options.bias = pointer(bias);
  (derives_tensor_scale ? options.tensor_scale_out : options.tensor_scale) = pointer(tensor_scale);
  options.dst_index = pointer(dst_index);
  options.src_index = pointer(src_index);
  options.axis = axis;
  return options;
}

std::ostream &operator<<(std::ostream &stream, const BlockTransfer &transfer) {
  stream << "dst " << transfer.dst << "\nsrc " << transfer.src << "\nflags " << transfer.flags << ", axis "
         << transfer.axis << ", block";
  for (const int64_t extent : transfer.block)
    stream << ' ' << extent;
  for (const auto &[name, operand] : {std::pair{"scales", &transfer.scales},
                                      {"bias", &transfer.bias},
                                      {"tensor_scale", &transfer.tensor_scale},
                                      {"dst_index", &transfer.dst_index},
                                      {"src_index", &transfer.src_index}})
    if (*operand)
      stream << '\n' << name << ' ' << **operand;
  return stream;
}

ExpectedBlocks::ExpectedBlocks(const BlockTransfer &transfer) {
  const Elements dst(transfer.dst), src(transfer.src);
  const std::vector<Point> points = points_of(transfer);
  Written values{transfer.dst, dst.bytes};
  const auto write = [&](const Point &point, uint32_t flags, float scale, float bias) {
    const Code code = src.code(src.position(point.src));
    values.writes.emplace_back(dst.position(point.dst), transfer.scales
                                                            ? convert(src.type, dst.type, code, flags, scale, bias)
                                                            : convert(src.type, dst.type, code, flags));
  };
  float level = transfer.tensor_scale ? static_cast<float>(transfer.tensor_scale->values()[0]) : 1;
  const Elements scales(transfer.scales.value_or(transfer.src)), bias(transfer.bias.value_or(transfer.src));

  if (!transfer.quantizes) {
    for (const Point &point : points) {
      const Shape block = transfer.scales ? block_of(point.src, transfer.block) : point.src;
      write(point, transfer.flags, transfer.scales ? scales.value(scales.position(block)) * level : 1,
            transfer.bias ? bias.value(bias.position(block)) : -0.0F);
    }
    written_.push_back(std::move(values));
    return;
  }

  std::map<int64_t, float> largest; // by the position of the block's scale
  float overall = 0;
  for (const Point &point : points) {
    float &own = largest[scales.position(block_of(point.dst, transfer.block))];
    own = larger(own, src.value(src.position(point.src)));
    overall = larger(overall, own);
  }
  const float highest = highest_of(dst.type);
  if (transfer.derives_tensor_scale && !points.empty()) {
    const Type &float32 = type_named("float32");
    level = scale_for(overall, highest * highest_of(scales.type), float32, false, 1);
    written_.push_back({*transfer.tensor_scale,
                        transfer.tensor_scale->bytes(),
                        {{Grid::of(transfer.tensor_scale->layout()).origin, code_of(float32, level)}}});
  }
  Written derived{*transfer.scales, scales.bytes};
  for (auto &[position, value] : largest) {
    const bool is_finite = std::isfinite(value);
    value = is_finite && std::isnan(level)
                ? std::ldexp(1.0F, 1 - scales.type.bias)
                : scale_for(value, highest, scales.type, transfer.flags & DLF_SCALE_UP, level);
    derived.writes.emplace_back(position, code_of(scales.type, value));
  }
  for (const Point &point : points) {
    const float multiplier = 1 / level / largest[scales.position(block_of(point.dst, transfer.block))];
    write(point, DLF_SATURATE | DLF_ROUND, std::isinf(multiplier) ? FLT_MAX : multiplier, -0.0F);
  }
  written_.push_back(std::move(derived));
  written_.push_back(std::move(values));
}

std::string ExpectedBlocks::mismatch() const {
  for (const auto &[operand, before, writes] : written_) {
    const Elements now(operand);
    Bytes expected = before;
    for (const auto &[position, code] : writes)
      store_bits(expected.data(), position, now.bits,
                 equivalent(now.type, code, now.code(position)) ? now.code(position) : code);
    if (const auto [wanted, found] = std::ranges::mismatch(expected, now.bytes); wanted != expected.end()) {
      std::ostringstream text;
      text << "byte " << wanted - expected.begin() << " is " << +*found << " and not " << +*wanted << " in " << operand;
      return text.str();
    }
  }
  return "";
}

std::string run_and_compare_blocks(const BlockTransfer &transfer) {
  const ExpectedBlocks expected(transfer);
  const dlf_options options = transfer.options();
  const Outcome result = outcome(dlf_copy(transfer.dst.get(), transfer.src.get(), &options, nullptr));
  const std::string fault = result.code ? result.message : expected.mismatch();
  std::ostringstream text;
  if (!fault.empty())
    text << fault << '\n' << transfer;
  return text.str();
}

} // namespace suite
