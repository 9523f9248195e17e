#include "batch.hpp"

#include "cuda_lanes.hpp"

#include <dlferry/event.h>

#include <algorithm>

namespace dlf::ucx {
namespace {

// A socket moves ranges of this size as fast as packing them would.
constexpr int64_t min_span_bytes = 2048;

// A batch of this size outgrows the last-level cache of most processors.
constexpr int64_t min_large_bytes = int64_t{32} << 20;

std::vector<const dlf_tensor *> pointers_to(const std::vector<dlf_tensor> &tensors) {
  std::vector<const dlf_tensor *> pointers(tensors.size());
  std::ranges::transform(tensors, pointers.begin(), [](const dlf_tensor &tensor) { return &tensor; });
  return pointers;
}

Event record(Batch::Tensors tensors, const dlf_options &options) {
  dlf_event *event = nullptr;
  must(dlf_event_record(tensors.size(), tensors.data(), &options, &event));
  return Event(event);
}

} // namespace

size_t count_of(const std::vector<Description> &sent) {
  size_t count = 0;
  for (const Description &description : sent)
    count += description.count;
  return count;
}

// ---- Before the peer is asked ----

template <class Body> void Batch::naming_tensor(size_t i, const Body &body) const {
  try {
    body();
  } catch (const Error &error) {
    if (count_ == 1)
      throw;
    throw Error(error.code, text("tensor ", i, " of the batch: ", error.what()), error.native);
  }
}

void Batch::check_index(const Group &group) const {
  const Shape &shape = group.view.shape();
  options_.index->require_within(shape[indexed_axis_of(options_.of(group.first), shape.size())]);
}

void Batch::add_group(const dlf_tensor *tensor) {
  const size_t first = addresses_.size();
  const bool sends = options_.direction == Direction::send;
  Group &group = groups_.emplace_back(Group{first, 0, View(tensor, sends ? "src" : "dst")});
  if (options_.index && options_.index->is_on_cpu())
    check_index(group);
  if (sends) {
    group.source = Operand::source(group.view, options_.of(first), options_);
    return;
  }
  // The rest depends on what is sent.
  const View same(nullptr, group.view.dtype(), group.view.shape());
  const dlf_tensor on_wire = same.get();
  const dlf_options plain{
      .struct_size = sizeof plain, .dtype = options_.dtype, .run_on = options_.run_on.get(), .stream = DLF_STREAM_NONE};
  must(dlf_copy_await(tensor, &on_wire, &plain));
}

void Batch::set_tensors(Tensors tensors, bool may_overlap) {
  count_ = tensors.size();
  addresses_.reserve(tensors.size());
  size_t described_bytes = sizeof(uint64_t) + sizeof(SlotsName);
  for (size_t i = 0; i < tensors.size(); i++) {
    const size_t first = i ? groups_.back().first : 0;
    if (i == 0 || &options_.of(i) != &options_.of(first) || !has_same_layout(tensors[i], *tensors[first])) {
      naming_tensor(i, [&] { add_group(tensors[i]); });
      if (const std::optional<Operand> &source = groups_.back().source)
        described_bytes += description_bytes(source->wire().shape.size());
    }
    if (described_bytes > max_body_bytes)
      invalid("the batch has so many different shapes that they take over 32 MiB to describe; send it in parts");
    groups_.back().count++;
    addresses_.emplace_back(*tensors[i]);
  }
  if (tensors.size() > 1)
    require_separate(tensors, options_.direction == Direction::receive && may_overlap);
}

// Whether each tensor lies above the one before, as those of most batches do.
bool Batch::ascends() const {
  uintptr_t end = 0;
  return std::ranges::all_of(groups_, [&](const Group &group) {
    const auto [low, high] = group.view.reach();
    return std::ranges::all_of(std::span(addresses_).subspan(group.first, group.count), [&](const Address &address) {
      const auto first = reinterpret_cast<uintptr_t>(address.first());
      return std::exchange(end, first + high) <= first + low;
    });
  });
}

// libdlferry refuses destinations that overlap when it plans a batch, so this plans one that would fill the tensors, if
// they are written, and the scales that are derived for them.
void Batch::require_separate(Tensors tensors, bool are_written) const {
  std::vector<dlf_tensor> scales;
  int64_t widest_bits = 0;
  for (const Group &group : groups_) {
    widest_bits = std::max(widest_bits, bits_of(group.view.dtype()));
    if (const std::optional<View> &own = options_.of(group.first).factors[TensorOptions::scale_out]) {
      scales.insert(scales.end(), group.count, own->get());
      widest_bits = std::max(widest_bits, bits_of(own->dtype()));
    }
  }
  if (scales.empty() && (!are_written || ascends()))
    return;

  const Tensor element = allocate_slot(widest_bits / 8 + 1);
  Shape zeros(64);
  std::deque<dlf_tensor> fills;
  std::vector<const dlf_tensor *> destinations, sources;
  const auto fill = [&](Tensors alike) {
    const DLTensor &view = alike[0]->dl_tensor;
    fills.push_back(
        {.version = element->version,
         .dl_tensor = {element->dl_tensor.data, {kDLCPU, 0}, view.ndim, view.dtype, view.shape, zeros.data()}});
    destinations.insert(destinations.end(), alike.begin(), alike.end());
    sources.insert(sources.end(), alike.size(), &fills.back());
  };
  if (are_written)
    for (const Group &group : groups_)
      fill(tensors.subspan(group.first, group.count));
  for (const dlf_tensor *own : pointers_to(scales))
    fill({&own, 1});
  const dlf_options options{.struct_size = sizeof options, .run_on = are_written ? options_.run_on.get() : nullptr};
  dlf_plan *plan = nullptr;
  must(dlf_plan_copy_batch(destinations.size(), destinations.data(), sources.data(), &options, &plan));
  dlf_plan_release(plan);
}

void Batch::record_streams(Tensors tensors, bool stream_is_cuda) {
  // This also has the driver check each tensor's address. One tensor on the cpu stands for all.
  std::vector<const dlf_tensor *> ordered;
  for (const dlf_tensor *tensor : tensors)
    if (const DLDeviceType memory = tensor->dl_tensor.device.device_type; memory != kDLCPU) {
      ordered.push_back(tensor);
      stream_is_cuda = stream_is_cuda && is_cuda(memory);
    }
  if (ordered.empty() && !tensors.empty())
    ordered.push_back(tensors[0]);
  dlf_options streams{.struct_size = sizeof streams,
                      .flags = options_.source_stream ? DLF_SOURCE_STREAM : 0,
                      .stream = options_.stream,
                      .source_stream = options_.source_stream.value_or(nullptr)};
  ready_.push_back(record(ordered, streams));

  std::vector<dlf_tensor> inputs;
  const auto add_factors = [&](const TensorOptions &options) {
    for (const std::optional<View> &factor : options.factors)
      if (factor && is_cuda(factor->device_type()))
        inputs.push_back(factor->get());
  };
  add_factors(options_.shared);
  for (const std::unique_ptr<TensorOptions> &entry : options_.pairs)
    if (entry)
      add_factors(*entry);
  const std::optional<View> index = options_.index ? std::optional(options_.index->view()) : std::nullopt;
  if (index && is_cuda(index->device_type()))
    inputs.push_back(index->get());
  const bool keeps_stream = stream_is_cuda || options_.stream == DLF_STREAM_NONE;
  streams = {.struct_size = sizeof streams, .stream = keeps_stream ? options_.stream : nullptr};
  if (!inputs.empty())
    ready_.push_back(record(pointers_to(inputs), streams));
}

void Batch::await_streams(const std::function<void()> &check) {
  constexpr int64_t slice_ns = 20'000'000;
  for (const Event &event : std::exchange(ready_, {}))
    for (int32_t finished = 0; !finished; check())
      must(dlf_event_wait(event.get(), options_.in_background ? slice_ns : -1, &finished));
  std::optional<Index> &index = options_.index;
  if (!index || index->is_on_cpu())
    return;
  index->read();
  for (const Group &group : groups_)
    naming_tensor(group.first, [&] { check_index(group); });
}

// ---- Agreeing ----

// A lane takes only tensors that are dense in a GPU's own memory.
uint8_t Batch::usable_lanes(const Operand &operand, size_t first, size_t count, uint8_t lanes) const {
  if (!lanes || operand.device_type() != kDLCUDA || !operand.is_dense())
    return 0;
  for (size_t i = first; lanes && i < first + count; i++)
    lanes &= cuda_lanes_of_memory(addresses_[i].first());
  return lanes;
}

std::vector<Description> Batch::describe(uint8_t lanes) const {
  std::vector<Description> described;
  for (const Group &group : groups_) {
    const Operand &source = *group.source;
    described.push_back({static_cast<uint32_t>(group.count), source.wire().dtype, source.wire().shape,
                         source.alignments(), source.order(), usable_lanes(source, group.first, group.count, lanes)});
  }
  return described;
}

bool Batch::is_all_dense() const {
  const auto is_dense = [](const Operand &operand) { return is_host(operand.device_type()) && operand.is_dense(); };
  if (options_.direction == Direction::send)
    return std::ranges::all_of(groups_, [&](const Group &group) { return is_dense(*group.source); });
  return std::ranges::all_of(destinations_, is_dense);
}

bool Batch::is_large() const { return bytes_ >= min_large_bytes; }

void Batch::add_run(Run run, const Operand &operand) {
  const int64_t bytes = is_empty(run.shape) ? 0 : Region{{}, run.shape}.bytes(run.dtype);
  bytes_ = std::min(bytes_ + std::min(bytes, min_large_bytes) * run.cut.count, min_large_bytes);
  runs_.push_back(std::move(run));
  operands_.push_back(&operand);
}

void Batch::follow(const std::vector<Cut> &cuts, const std::vector<Description> &described) {
  size_t first = 0, number = 0;
  for (const Cut &cut : cuts) {
    if (number == groups_.size() || first + cut.count > groups_[number].first + groups_[number].count)
      fail_protocol("counts that do not fit the batch");
    const Group &group = groups_[number];
    const Description &sent = described[number];
    if (!is_valid_piece(sent, cut.piece) || (cut.on_cuda_lane && !sent.cuda_lanes))
      fail_protocol("a piece that does not fit the tensor");
    add_run({first, sent.dtype, sent.shape, cut}, *group.source);
    first += cut.count;
    number += first == group.first + group.count;
  }
  if (number != groups_.size())
    fail_protocol("counts that do not fit the batch");
}

std::vector<Cut> Batch::choose_cuts(const std::vector<Description> &sent, uint8_t lanes, int64_t piece_bytes) {
  std::vector<Cut> cuts;
  size_t first = 0, answer_bytes = sizeof(uint64_t);
  auto group = groups_.begin();
  for (const Description &description : sent)
    for (const size_t end = first + description.count; first < end; first += cuts.back().count) {
      if (first == group->first + group->count)
        ++group;
      const size_t count = std::min(end, group->first + group->count) - first;
      answer_bytes += description_bytes(description.shape.size());
      if (answer_bytes > max_body_bytes)
        invalid("the batch has so many different layouts that they take over 32 MiB to describe; send it in parts");
      naming_tensor(first, [&] {
        const Operand &dst = destinations_.emplace_back(
            Operand::destination(group->view, options_.of(first), options_, {description.dtype, description.shape}));
        Description both = description;
        const Shape ours = dst.alignments();
        for (size_t i = 0; i < ours.size(); i++)
          both.alignments[i] = common_alignment(both.alignments[i], ours[i], both.shape[i]);
        Cut cut{static_cast<uint32_t>(count), choose_piece(both, dst.order(), piece_bytes), dst.order()};
        if (!is_valid_piece(both, cut.piece))
          throw Error(DLF_ERROR_UNSUPPORTED,
                      "it cannot be cut into chunks of 32 MiB, because a block that shares a scale is larger, or many "
                      "of its axes step by part of a byte; give it smaller blocks, or convert it in a copy");
        cut.on_cuda_lane = cut.order == both.order && usable_lanes(dst, first, count, lanes & both.cuda_lanes);
        add_run({first, both.dtype, both.shape, cut}, dst);
        cuts.push_back(std::move(cut));
      });
    }
  return cuts;
}

// ---- Moving ----

std::optional<Buffer> Batch::in_place(const Chunk &chunk, bool takes_many_spans) const {
  const bool is_one_piece = chunk.pieces.size() == 1 && chunk.pieces[0].count == 1;
  // Where an index repeats a destination the last entry must win, so the chunks must be written in order.
  if (!takes_many_spans && (!is_one_piece || (options_.index && options_.direction == Direction::receive)))
    return std::nullopt;
  Buffer buffer{{}, chunk.bytes};
  for (const Pieces &pieces : chunk.pieces) {
    const Operand &operand = *operands_[pieces.run];
    const Cut &cut = runs_[pieces.run].cut;
    if (cut.on_cuda_lane && !takes_many_spans)
      buffer.memory = kDLCUDA;
    else if (!is_host(operand.device_type()) || (!is_one_piece && pieces.bytes_each < min_span_bytes))
      return std::nullopt;
    const auto ranges = operand.ranges(pieces.region, cut.order, takes_many_spans ? min_span_bytes : INT64_MAX);
    if (!ranges)
      return std::nullopt;
    for (const Address &address : std::span(addresses_).subspan(pieces.first, pieces.count))
      for (const int64_t offset : ranges->offsets)
        buffer.spans.push_back({address.first() + offset, static_cast<size_t>(ranges->bytes_each)});
  }
  return buffer;
}

uint32_t Batch::copy(const Chunk &chunk, void *slot, uint32_t hints) const {
  hints = options_.hints | (is_large() ? hints : 0);
  if (const std::optional<Buffer> own = in_place(chunk, true)) {
    const bool non_temporal = hints & DLF_NON_TEMPORAL;
    options_.direction == Direction::send ? gather(own->spans, slot, non_temporal)
                                          : scatter(slot, own->spans, non_temporal);
    return DLF_NON_TEMPORAL & ~options_.hints;
  }
  // One call to libdlferry takes all the neighbours that have the same part of the index, and equally many slices.
  const auto entries_of = [&](const Pieces &pieces) {
    const Operand &operand = *operands_[pieces.run];
    const std::optional<size_t> axis = operand.indexed_axis();
    return axis ? std::array{pieces.region.origin[*axis], pieces.region.shape[*axis], operand.own_shape()[*axis]}
                : std::array<int64_t, 3>{};
  };
  auto *next = static_cast<char *>(slot);
  for (std::span<const Pieces> left = chunk.pieces; !left.empty();) {
    size_t count = 0;
    int64_t bytes = 0;
    for (; count < left.size() && entries_of(left[count]) == entries_of(left[0]); count++)
      bytes += left[count].bytes_each * static_cast<int64_t>(left[count].count);
    copy(left.first(count), next, hints);
    next += bytes;
    left = left.subspan(count);
  }
  return hint_flags & ~options_.hints;
}

void Batch::copy(std::span<const Pieces> pieces, char *slot, uint32_t hints) const {
  const bool sends = options_.direction == Direction::send;
  std::deque<Operand::Part> parts;
  std::deque<OptionsStruct> structs;
  std::vector<dlf_tensor> ours, theirs;
  std::vector<const dlf_options *> entries;
  for (const Pieces &some : pieces) {
    const Operand::Part &part = parts.emplace_back(operands_[some.run]->part(some.region, runs_[some.run].cut.order));
    entries.insert(entries.end(), some.count, &structs.emplace_back(part.options).fields);
    for (const Address &address : std::span(addresses_).subspan(some.first, some.count)) {
      ours.push_back(part.own.at(address));
      theirs.emplace_back(part.wire.get()).dl_tensor.data = slot;
      slot += some.bytes_each;
      // Otherwise the unused bits of the last byte would leak what the slot held before.
      if (sends)
        slot[-1] = 0;
    }
  }

  std::optional<View> index;
  if (const std::optional<size_t> axis = operands_[pieces[0].run]->indexed_axis()) {
    index = options_.index->view();
    index->narrow(0, pieces[0].region.origin[*axis], pieces[0].region.shape[*axis]);
  }
  const dlf_tensor index_struct = index ? index->get() : dlf_tensor{};
  const bool all_alike = pieces.size() == 1 || (options_.pairs.empty() && !options_.shared.has_factors());
  dlf_options options = all_alike ? *entries[0] : dlf_options{.struct_size = sizeof options, .pairs = entries.data()};
  options_.complete(options, index ? &index_struct : nullptr);
  options.flags |= hints;
  const std::vector<dlf_tensor> &dst = sends ? theirs : ours, &src = sends ? ours : theirs;
  must(dst.size() == 1
           ? dlf_copy(dst.data(), src.data(), &options, nullptr)
           : dlf_copy_batch(dst.size(), pointers_to(dst).data(), pointers_to(src).data(), &options, nullptr));
}

} // namespace dlf::ucx
