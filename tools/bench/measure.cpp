#include "measure.hpp"

#include "array.hpp"
#include "limits.hpp"
#include "neighbour.hpp"
#include "pattern.hpp"

#include <array>
#include <chrono>
#include <utility>

namespace dlf::tool {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// Part of a stored tensor: `shape` with its last strides, from row `row` on.
Tensor view_of(const dlf_tensor &stored, Shape shape, int64_t row = 0) {
  DLTensor view = stored.dl_tensor;
  view.byte_offset = row * view.strides[0] * view.dtype.bits / 8;
  view.strides += view.ndim - shape.size();
  view.ndim = static_cast<int32_t>(shape.size());
  view.shape = shape.data();
  dlf_tensor *tensor = nullptr;
  check(dlf_tensor_wrap(&view, 0, nullptr, nullptr, &tensor));
  return Tensor(tensor);
}

// A case's tensors, and the library call that moves them.
class Transfer {
public:
  Transfer(Machine &machine, const Workload &workload, const Case &one)
      : from(allocate(machine.context(workload.from), dtype_named(workload.dtype), one.from.stored)),
        to(allocate(machine.context(workload.to), dtype_named(workload.to_dtype), one.to.stored)), machine_(machine),
        call_(workload.call), destination_(machine.context(workload.to)),
        runner_(workload.plugin || (workload.from == "cpu" && workload.to == "cpu") ? "cpu" : "cuda") {
    machine.write(*from, [&](std::byte *data) { fill_source(machine.crew, workload, one, data); });
    options.stream = info_of(machine.context(runner_)).stream;
    if (!std::ranges::is_sorted(one.axes)) {
      options.axis_count = static_cast<int32_t>(one.axes.size());
      options.axes = one.axes.data();
    }
    if (workload.factor_axis)
      options.scale = factor(one, *workload.factor_axis, scale_at);
    if (workload.bias)
      options.bias = factor(one, *workload.factor_axis, bias_at);
    add_views(from_views_, *from, one.from);
    add_views(to_views_, *to, one.to);
    if (call_ == Call::array)
      array.emplace(destination_, one.to.shape);
    if (call_ == Call::indexed) {
      from_index_ = index(one.from.rows);
      to_index_ = index(one.to.rows);
    }
  }

  void run() {
    if (array)
      return check(dlf_cuda_array_write(array->get(), nullptr, from.get(), &options, nullptr));
    if (call_ == Call::batch)
      return check(dlf_copy_batch(to_views_.size(), to_views_.data(), from_views_.data(), &options, nullptr));
    if (call_ == Call::indexed)
      return check(dlf_copy_indexed(to.get(), to_index_, from.get(), from_index_, &options, nullptr));
    if (call_ != Call::clone)
      return check(dlf_copy(to_views_.front(), from_views_.front(), &options, nullptr));
    dlf_tensor *clone = nullptr;
    check(dlf_clone(&clone, from_views_.front(), destination_, &options, nullptr));
    replaced_.push_back(std::exchange(to, Tensor(clone)));
  }
  // Frees earlier clones, which is no part of making one.
  void tidy() { replaced_.clear(); }

  // For a batch it is that of one piece, and for an indexed copy that of as many rows in place.
  std::string route() const {
    if (array)
      return "into an RGBA8 array that is a surface";
    std::array<char, 1024> text{};
    check(dlf_explain(to_views_.front(), from_views_.front(), &options, text.data(), text.size()));
    return (call_ == Call::batch     ? "a batch, each piece "
            : call_ == Call::indexed ? "indexed, "
                                     : "") +
           std::string(text.data());
  }

  Tensor from, to;
  std::optional<Array> array; // the real destination, if there is one; `to` then serves only to verify it
  dlf_options options{.struct_size = sizeof(dlf_options)};

private:
  const dlf_tensor *keep(Tensor tensor) { return kept_.emplace_back(std::move(tensor)).get(); }

  void add_views(std::vector<const dlf_tensor *> &views, const dlf_tensor &stored, const Side &side) {
    if (call_ != Call::batch)
      return views.push_back(keep(view_of(stored, side.shape)));
    for (int64_t row : side.rows)
      views.push_back(keep(view_of(stored, Shape(side.shape.begin() + 1, side.shape.end()), row)));
  }

  const dlf_tensor *factor(const Case &one, int axis, float (*value_at)(int64_t)) {
    Shape shape(one.to.shape.size() - axis, 1);
    shape.front() = one.to.shape[axis];
    const dlf_tensor *tensor = keep(allocate(machine_.context(runner_), dtype_named("float32"), shape));
    machine_.write(*tensor, [&](std::byte *data) {
      for (int64_t i = 0; i < shape.front(); ++i)
        reinterpret_cast<float *>(data)[i] = value_at(i);
    });
    return tensor;
  }

  const dlf_tensor *index(const std::vector<int64_t> &rows) {
    const dlf_tensor *tensor = keep(allocate(machine_.context(runner_), dtype_named("int64"), Shape{std::ssize(rows)}));
    machine_.write(*tensor, [&](std::byte *data) { std::ranges::copy(rows, reinterpret_cast<int64_t *>(data)); });
    return tensor;
  }

  Machine &machine_;
  Call call_;
  dlf_context *destination_;
  std::string runner_; // the memory that holds the factors and indexes
  std::vector<Tensor> kept_, replaced_;
  std::vector<const dlf_tensor *> from_views_, to_views_;
  const dlf_tensor *from_index_ = nullptr, *to_index_ = nullptr;
};

double seconds_per_call(const std::function<void()> &run, int calls = 1) {
  Clock::time_point start = Clock::now();
  for (int call = 0; call < calls; ++call)
    run();
  return std::chrono::duration<double>(Clock::now() - start).count() / calls;
}

// The median of each. They take turns, so that a busy moment on the machine falls on all of them alike.
std::vector<double> race(const std::vector<Contender> &contenders, const Settings &settings, Transfer &transfer) {
  // Short calls are timed many at once, so that reading the clock does not count.
  double shortest_timing = 2e-3 / settings.shrink;
  std::vector<int> calls;
  for (const Contender &contender : contenders) {
    contender.run();
    calls.push_back(static_cast<int>(std::clamp(shortest_timing / seconds_per_call(contender.run), 1.0, 1e5)));
  }
  std::vector<std::vector<double>> timings(contenders.size());
  for (int repeat = 0; repeat < settings.repeats; ++repeat)
    for (size_t i = 0; i < contenders.size(); ++i) {
      transfer.tidy();
      timings[i].push_back(seconds_per_call(contenders[i].run, calls[i]));
    }
  std::vector<double> medians;
  medians.reserve(timings.size());
  for (const std::vector<double> &samples : timings)
    medians.push_back(quantile(samples, 0.5));
  return medians;
}

void time_beside_limit(Result &result, std::vector<Contender> contenders, const Settings &settings,
                       Transfer &transfer) {
  contenders.push_back({"dlferry", [&] { transfer.run(); }});
  std::vector<double> medians = race(contenders, settings, transfer);
  auto fastest = std::min_element(medians.begin(), medians.end() - 1);
  result.seconds = medians.back();
  result.limit_seconds = *fastest;
  result.limit = contenders[fastest - medians.begin()].name;
}

void time_beside_neighbour(Result &result, const Neighbour &neighbour, const Settings &settings, Transfer &transfer) {
  constexpr auto busy = 20ms;
  std::function<void()> run = [&] { transfer.run(); };
  std::vector<double> alone, beside;
  // Only transfers that start in the first half of the neighbour's time count, so none finds the GPU idle.
  auto sample = [&](std::vector<double> &samples) {
    Clock::time_point end = Clock::now() + busy / 2 / settings.shrink;
    do
      samples.push_back(seconds_per_call(run));
    while (Clock::now() < end);
  };
  run();
  for (int repeat = 0; repeat < settings.repeats; ++repeat) {
    sample(alone);
    neighbour.start(busy);
    sample(beside);
    neighbour.wait();
  }
  result.seconds = quantile(beside, 0.99);
  result.limit_seconds = quantile(alone, 0.99);
  result.limit = "no neighbour";
}

} // namespace

Result measure(Machine &machine, const Workload &workload, const Case &one, const Settings &settings) {
  std::vector<Context> partitions;
  Transfer transfer(machine, workload, one);
  if (workload.call == Call::partition) {
    try {
      partitions = partition(0, DLF_CUDA_PARTITION_GREEN, {workload.sm_count, 0});
    } catch (const std::runtime_error &error) {
      throw Missing(error.what());
    }
    transfer.options.run_on = partitions.front().get();
    transfer.options.stream = info_of(partitions.front().get()).stream;
  }

  int bits = transfer.from->dl_tensor.dtype.bits + transfer.to->dl_tensor.dtype.bits;
  Result result{.bytes = product(one.from.shape) * bits / 16, .route = transfer.route()};
  const std::optional<Array> &array = transfer.array;
  if (array && workload.against_driver)
    time_beside_limit(result, {{"cuMemcpy3DAsync", [&] { array->fill_from(machine.driver(), *transfer.from); }}},
                      settings, transfer);
  else if (partitions.empty())
    time_beside_limit(result, limits_of(machine, workload, one, *transfer.to, *transfer.from), settings, transfer);
  else
    time_beside_neighbour(result, Neighbour(machine.driver(), partitions.back().get()), settings, transfer);

  // Once more, since the driver may have written the same destination.
  machine.write(*transfer.to, [&](std::byte *data) { fill_guard(machine.crew, data, bytes_of(*transfer.to)); });
  if (array)
    array->fill_from(machine.driver(), *transfer.to);
  transfer.run();
  if (array)
    array->copy_to(machine.driver(), *transfer.to);
  machine.read(*transfer.to, [&](std::byte *data) { verify(machine.crew, workload, one, data); });
  return result;
}

} // namespace dlf::tool
