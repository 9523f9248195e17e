#include "support/reference.hpp"

#include <algorithm>
#include <sstream>
#include <stdexcept>

namespace suite {
namespace {

const dlf_tensor *tensor_or_null(const std::optional<Operand> &operand) { return operand ? operand->get() : nullptr; }

// The positions of the slices that `index` names, or of every element. Those of a slice that does not exist are -1.
std::vector<int64_t> named_positions(const Grid &grid, const std::optional<Operand> &index) {
  if (!index)
    return grid.positions();
  std::vector<int64_t> all;
  for (const long double slice : index->values()) {
    const bool exists = slice >= 0 && slice < grid.shape[0];
    for (const int64_t position : grid.slice(exists ? static_cast<int64_t>(slice) : 0).positions())
      all.push_back(exists ? position : -1);
  }
  return all;
}

// One for each element of `shape`.
std::vector<float> factors(const std::optional<Operand> &factor, const Shape &shape, float missing) {
  std::vector<float> all(count_of(shape), missing);
  if (factor) {
    const Bytes bytes = factor->bytes();
    const Type &float32 = type_named("float32");
    std::ranges::transform(Grid::of(factor->layout()).broadcast(shape).positions(), all.begin(), [&](int64_t position) {
      return static_cast<float>(value_of(float32, load_bits(bytes.data(), position, 32)));
    });
  }
  return all;
}

// Whether an entry is out of range in a pair that has no padding.
bool has_bad_entry(const Transfer &transfer) {
  const auto entries = [](const std::optional<Operand> &index, const Operand &side) {
    return index ? index->values() : iota(side.layout().shape[0]);
  };
  if (!transfer.dst_index && !transfer.src_index)
    return false;
  const Values to = entries(transfer.dst_index, transfer.dst), from = entries(transfer.src_index, transfer.src);
  for (size_t i = 0; i < to.size(); i++)
    if (to[i] != -1 && from[i] != -1 &&
        (to[i] < 0 || to[i] >= transfer.dst.layout().shape[0] || from[i] < 0 ||
         from[i] >= transfer.src.layout().shape[0]))
      return count_of(transfer.dst.layout().shape) > 0;
  return false;
}

std::string hex(Code code) {
  std::ostringstream text;
  text << std::hex << "0x";
  if (code >> 64)
    text << static_cast<uint64_t>(code >> 64) << ':';
  text << static_cast<uint64_t>(code);
  return text.str();
}

} // namespace

dlf_options Transfer::options() const {
  dlf_options options = default_options;
  options.flags = flags;
  options.axis_count = static_cast<int32_t>(axes.size());
  options.axes = axes.empty() ? nullptr : axes.data();
  options.scale = tensor_or_null(scale);
  options.bias = tensor_or_null(bias);
  return options;
}

dlf_error *Transfer::call(const dlf_options &options, dlf_event **done) const {
  if (dst_index || src_index)
    return dlf_copy_indexed(dst.get(), tensor_or_null(dst_index), src.get(), tensor_or_null(src_index), &options, done);
  return dlf_copy(dst.get(), src.get(), &options, done);
}

dlf_error *Transfer::prepare(dlf_plan **plan) const {
  const dlf_options own = options();
  if (dst_index || src_index)
    return dlf_plan_copy_indexed(dst.get(), tensor_or_null(dst_index), src.get(), tensor_or_null(src_index), &own,
                                 plan);
  return dlf_plan_copy(dst.get(), src.get(), &own, plan);
}

BatchLists::BatchLists(const std::vector<Transfer> &pairs) {
  for (const Transfer &pair : pairs) {
    dst.push_back(pair.dst.get());
    src.push_back(pair.src.get());
  }
}

std::ostream &operator<<(std::ostream &stream, const Transfer &transfer) {
  stream << "dst: " << transfer.dst << "\nsrc: " << transfer.src << "\nflags " << transfer.flags << ", axes";
  for (const int32_t axis : transfer.axes)
    stream << ' ' << axis;
  for (const auto &[name, operand] : {std::pair{"scale", &transfer.scale},
                                      {"bias", &transfer.bias},
                                      {"dst_index", &transfer.dst_index},
                                      {"src_index", &transfer.src_index}})
    if (*operand)
      stream << '\n' << name << ": " << **operand;
  return stream;
}

Expected::Expected(Transfer transfer)
    : transfer_(std::move(transfer)), dst_before_(transfer_.dst.bytes()), src_before_(transfer_.src.bytes()),
      has_bad_entry_(has_bad_entry(transfer_)) {
  const auto &[dst, src, axes, flags, scale, bias, dst_index, src_index] = transfer_;
  const Type &from = src.layout().type(), &to = dst.layout().type();
  const std::vector<int64_t> reads = named_positions(Grid::of(src.layout()).transposed(axes), src_index);
  const std::vector<int64_t> writes = named_positions(Grid::of(dst.layout()), dst_index);

  const bool scaled = scale || bias;
  Shape moved = Grid::of(dst.layout()).shape; // with its lanes
  if (dst_index)
    moved[0] = dst_index->layout().shape[0];
  const std::vector<float> scales = scaled ? factors(scale, moved, 1.0F) : std::vector<float>();
  const std::vector<float> biases = scaled ? factors(bias, moved, -0.0F) : std::vector<float>();

  writes_.reserve(writes.size());
  for (size_t i = 0; i < writes.size(); i++) {
    if (reads.at(i) < 0 || writes[i] < 0)
      continue;
    const Code code = load_bits(src_before_.data(), reads[i], from.bits);
    writes_.push_back({writes[i], code,
                       scaled ? convert(from, to, code, flags, scales[i], biases[i]) : convert(from, to, code, flags)});
  }
}

std::string Expected::mismatch() const {
  const Layout &layout = transfer_.dst.layout();
  const Type &type = layout.type();
  const bool bit_for_bit = &type == &transfer_.src.layout().type() && !transfer_.scale && !transfer_.bias;
  std::ostringstream report;

  Bytes now = transfer_.dst.bytes();
  for (const Write &write : writes_) {
    const Code found = load_bits(now.data(), write.position, layout.stored_bits());
    if (found != write.to && (bit_for_bit || !equivalent(type, found, write.to))) {
      report << "element " << &write - writes_.data() << " is " << hex(found) << ", not " << hex(write.to)
             << ", for the source's " << hex(write.from) << '\n'
             << transfer_;
      return report.str();
    }
    // With each element put back, the buffer must be as it was.
    store_bits(now.data(), write.position, layout.stored_bits(),
               load_bits(dst_before_.data(), write.position, layout.stored_bits()));
  }
  if (now != dst_before_)
    report << "byte " << std::ranges::mismatch(now, dst_before_).in1 - now.begin()
           << " of the destination's buffer changed outside the elements\n"
           << transfer_;
  else if (!transfer_.src.shares_buffer(transfer_.dst) && transfer_.src.bytes() != src_before_)
    report << "the source changed\n" << transfer_;
  return report.str();
}

std::string Expected::mismatch(const Outcome &result) const {
  if (result == (has_bad_entry_ ? invalid_argument("out of range") : success))
    return mismatch();
  std::ostringstream report;
  report << result << (has_bad_entry_ ? ", for an index with a bad entry\n" : "\n") << transfer_;
  return report.str();
}

std::string run_and_compare(const Transfer &transfer) {
  const Expected expected(transfer);
  return expected.mismatch(outcome(transfer.call()));
}

std::string prepare_and_compare(const Transfer &transfer) {
  const Expected expected(transfer);
  Plan plan;
  must(transfer.prepare(Into(plan)));
  return expected.mismatch(outcome(dlf_plan_run(plan.get(), nullptr, nullptr)));
}

std::string compare_in_background(const Transfer &transfer) {
  const Expected expected(transfer);
  dlf_options options = transfer.options();
  options.flags |= DLF_BACKGROUND;
  Event done;
  must(transfer.call(options, Into(done)));
  return expected.mismatch(outcome(dlf_event_wait(done.get(), -1, nullptr)));
}

std::string run_and_compare(const std::vector<Transfer> &batch, const dlf_options &options) {
  const std::vector<Expected> expected(batch.begin(), batch.end());
  const auto [dst, src] = BatchLists(batch);
  std::string report = outcome(dlf_copy_batch(batch.size(), dst.data(), src.data(), &options, nullptr)).message;
  for (size_t i = 0; i < batch.size() && report.empty(); i++)
    report = expected[i].mismatch();
  return report;
}

Outcome refusal_of(const Transfer &transfer) { return refusal_of(transfer, transfer.options()); }

Outcome refusal_of(const Transfer &transfer, const dlf_options &options) {
  const Bytes before = transfer.dst.bytes();
  auto *done = stale<dlf_event>();
  Outcome result = outcome(transfer.call(options, &done));
  if (result == success)
    dlf_event_release(done);
  else if (done || transfer.dst.bytes() != before)
    throw std::runtime_error((done ? "`done` is not NULL after: " : "the destination changed before: ") +
                             result.message);
  return result;
}

} // namespace suite
