// Copies along every route, clones and moves.
#include "backends/cuda/application.hpp"
#include "backends/plugin/plugin_memory.hpp"
#include "faults/trial.hpp"
#include "support/blocks.hpp"
#include "support/producer.hpp"
#include "support/reference.hpp"
#include "support/video.hpp"

#include <algorithm>

using namespace suite;

namespace faults {
namespace {

// Compares a transfer with the reference once, and with that result from then on.
class Judge {
public:
  explicit Judge(const Transfer &transfer)
      : transfer_(transfer), blank_(transfer.dst.bytes()), source_(transfer.src.bytes()) {}

  // Without this, a failed call's bytes could pass for those of the next.
  void start_again() const {
    expect(transfer_.src.shares_buffer(transfer_.dst) || transfer_.src.bytes() == source_, "the source is as it was");
    transfer_.dst.set_bytes(blank_);
  }

  void verify() {
    const Bytes result = transfer_.dst.bytes();
    if (right_.empty()) {
      start_again();
      const Expected expected(transfer_);
      transfer_.dst.set_bytes(result);
      expect(expected.mismatch().empty(), "the result equals the reference");
      right_ = result;
    }
    expect(result == right_, "the result is right");
    start_again();
  }

private:
  Transfer transfer_;
  Bytes blank_, source_, right_;
};

// `start` makes the transfers. With `done`, the trial goes on through the life of their event.
void check(
    const Loop &loop, const std::vector<Transfer> &transfers, bool with_event,
    const std::function<dlf_error *(dlf_event **done)> &start, const std::function<void()> &tidy = [] {}) {
  std::vector<Judge> judges(transfers.begin(), transfers.end());
  loop([&](Trial &trial) {
    Event done;
    trial([&] { return with_event ? start(trial.into(done)) : start(nullptr); },
          [&] { std::ranges::for_each(judges, &Judge::start_again); });
    if (done) {
      trial([&] { return dlf_event_order(done.get(), nullptr); });
      trial.wait(done.get());
      trial.release(done);
    }
    std::ranges::for_each(judges, &Judge::verify);
    tidy();
  });
}

void copy(const Loop &loop, const Transfer &transfer, bool with_event = false) {
  check(loop, {transfer}, with_event, [&](dlf_event **done) { return transfer.call(done); });
}

void batch(const Loop &loop, const std::vector<Transfer> &pairs, bool with_event) {
  const BatchLists lists(pairs);
  check(loop, pairs, with_event, [&](dlf_event **done) {
    return dlf_copy_batch(pairs.size(), lists.dst.data(), lists.src.data(), nullptr, done);
  });
}

void copy_blocks(const Loop &loop, const BlockTransfer &transfer) {
  const ExpectedBlocks expected(transfer);
  const Bytes blank = transfer.dst.bytes();
  const dlf_options options = transfer.options();
  loop([&](Trial &trial) {
    trial([&] { return dlf_copy(transfer.dst.get(), transfer.src.get(), &options, nullptr); },
          [&] { transfer.dst.set_bytes(blank); });
    expect(expected.mismatch().empty(), "the result equals the reference");
    transfer.dst.set_bytes(blank);
  });
}

BlockTransfer quantizing(Memory to, Memory from, bool two_levels) {
  BlockTransfer transfer{{to, dense(dtype("float4_e2m1fn"), {2, 32})},
                         {from, dense(dtype("float32"), {2, 32}), iota(64)},
                         Operand(to, dense(dtype("float8_e4m3fn"), {2, 2})),
                         {1, 16},
                         true};
  if (two_levels)
    transfer.tensor_scale = Operand(to, dense(dtype("float32"), {}));
  transfer.derives_tensor_scale = two_levels;
  return transfer;
}

BlockTransfer compacting(Memory memory) {
  const Operand pool(memory, dense(dtype("int16"), {4, 8}));
  const auto index = [](const Values &entries) {
    return Operand(Memory::pageable, dense(dtype("int32"), {2}), entries);
  };
  return {.dst = pool, .src = pool, .dst_index = index({0, 1}), .src_index = index({1, 3})};
}

// A fault on the library's thread strikes after the call has returned, so the call and its wait count as one.
void in_background(const Loop &loop, Transfer transfer) {
  transfer.flags |= DLF_BACKGROUND;
  check(loop, {transfer}, false, [&](dlf_event **) {
    Event done;
    dlf_error *error = transfer.call(Into(done));
    return error ? error : dlf_event_wait(done.get(), -1, nullptr);
  });
}

dlf_error *prepare(const std::vector<Transfer> &pairs, dlf_plan **plan) {
  const BatchLists lists(pairs);
  return pairs.size() == 1 ? pairs[0].prepare(plan)
                           : dlf_plan_copy_batch(pairs.size(), lists.dst.data(), lists.src.data(), nullptr, plan);
}

void making_a_plan(const Loop &loop, const std::vector<Transfer> &pairs) {
  loop([&](Trial &trial) {
    Plan plan;
    std::array<char, 256> text{};
    trial([&] { return prepare(pairs, trial.into(plan)); });
    trial([&] { return dlf_plan_explain(plan.get(), text.data(), text.size()); });
    trial.release(plan);
  });
}

void prepared(const Loop &loop, const std::vector<Transfer> &pairs) {
  Plan plan;
  must(prepare(pairs, Into(plan)));
  check(loop, pairs, true, [&](dlf_event **done) { return dlf_plan_run(plan.get(), nullptr, done); });
}

// RGB goes to planes and back. Each call's result must be the one that it gives without a fault.
void video(const Loop &loop, Memory rgb_memory, Memory planes_memory) {
  const Coding coding;
  const Planes planes = Planes::semi_planar(planes_memory, coding, {4, 8});
  const Operand rgb(rgb_memory, dense(dtype("uint8"), {4, 8, 3})), back(rgb_memory, dense(dtype("float16"), {4, 8, 3}));
  const auto state = [&] { return std::array{planes.y.bytes(), back.bytes()}; };
  const auto blank = state();
  must(planes.from_rgb(rgb, coding.options()));
  must(planes.to_rgb(back, coding.options()));
  const auto right = state();
  loop([&](Trial &trial) {
    planes.y.set_bytes(blank[0]);
    back.set_bytes(blank[1]);
    trial([&] { return planes.from_rgb(rgb, coding.options()); }, [&] { planes.y.set_bytes(blank[0]); });
    trial([&] { return planes.to_rgb(back, coding.options()); }, [&] { back.set_bytes(blank[1]); });
    expect(state() == right, "the frame is right");
  });
}

// ---- The forms of a transfer ----

const Shape shape{4, 6};

Layout floats(const Shape &of) { return dense(dtype("float32"), of); }

Transfer flat(Memory to, Memory from, const Shape &of = shape) { return {{to, floats(of)}, {from, floats(of)}}; }

Transfer turned(Memory to, Memory from, const char *type = "int16", const Shape &of = shape) {
  return {{to, dense(dtype(type), of)}, {from, dense(dtype("uint8"), {of[1], of[0]})}, {1, 0}};
}

Transfer overlapping(Memory memory) {
  const Operand square(memory, floats({5, 5}));
  return {square, square, {1, 0}};
}

Transfer in_place(Memory memory) {
  const Operand ints(memory, dense(dtype("int32"), shape));
  return {ints.view(floats(shape)), ints};
}

Transfer indexed(Memory to, Memory from, Memory indexes) {
  Transfer transfer = flat(to, from);
  transfer.dst_index = Operand(indexes, dense(dtype("int32"), {4}), {3, 0, 2, 1});
  return transfer;
}

Transfer scaled(Memory to, Memory from, const Shape &of = shape) {
  Transfer transfer = turned(to, from, "float32", of);
  transfer.scale = Operand(Memory::pageable, floats(of), iota(count_of(of)));
  return transfer;
}

// Three chunks of staging, and enough for two threads on the host.
Transfer large(Memory to, Memory from) {
  const auto rows = [](Memory memory) {
    return strided(dtype("complex128"), {9, 4096}, {memory == Memory::pageable ? 4097 : 4096, 1});
  };
  return {{to, rows(to)}, {from, rows(from)}};
}

// More than planning holds without allocating.
Transfer many_axes(Memory to, Memory from) {
  const Layout layout = dense(dtype("uint8"), Shape(10, 2));
  return {{to, layout}, {from, layout}, {9, 8, 7, 6, 5, 4, 3, 2, 1, 0}};
}

// ---- Scenarios ----

void explain(const Loop &loop, const Transfer &transfer, const char *words) {
  loop([&](Trial &trial) {
    const dlf_options options = transfer.options();
    std::array<char, 256> text{};
    trial([&] { return dlf_explain(transfer.dst.get(), transfer.src.get(), &options, text.data(), text.size()); });
    expect(std::string_view(text.data()).find(words) != std::string_view::npos, "the route is described");
  });
}

void in_partition(const Loop &loop) {
  const Transfer transfer = turned(Memory::device, Memory::pinned);
  const Context green = green_partition(16);
  const Stream stream, source;
  dlf_options options = transfer.options();
  options.flags = DLF_SOURCE_STREAM;
  options.run_on = green.get();
  options.stream = stream.get();
  options.source_stream = source.get();
  check(
      loop, {transfer}, true, [&](dlf_event **done) { return transfer.call(options, done); },
      [&] { must(dlf_context_trim(green.get())); });
}

void on_own_stream(const Loop &loop) {
  const Transfer transfer = flat(Memory::device, Memory::pinned);
  const Context gpu = open_context("cuda");
  Judge judge(transfer);
  loop([&](Trial &trial) {
    std::unique_ptr<dlf_cuda_stream, Release> stream;
    trial([&] { return dlf_cuda_stream_create(gpu.get(), trial.into(stream)); });
    dlf_options options = default_options;
    options.stream = dlf_cuda_stream_get_native(stream.get());
    Event done;
    trial([&] { return transfer.call(options, trial.into(done)); });
    trial([&] { return dlf_cuda_stream_wait(stream.get()); });
    trial.release(stream);
    judge.verify();
  });
}

void captured(const Loop &loop) {
  const Transfer transfer = indexed(Memory::device, Memory::pinned, Memory::device);
  const Stream stream;
  const dlf_options options = stream.options();
  Judge judge(transfer);
  loop([&](Trial &trial) {
    Event done;
    const Graph graph(stream, [&] { trial([&] { return transfer.call(options, trial.into(done)); }); });
    trial.release(done);
    graph.launch(stream);
    stream.synchronize();
    judge.verify();
  });
}

const Values counting = iota(15);

// Packed and with spare bits, which take a write of their own.
void clone_into(const Loop &loop, Memory to, Memory from) {
  const Operand src(from, dense(dtype("uint8"), {3, 5}), counting);
  const Context context = context_of(to);
  loop([&](Trial &trial) {
    const dlf_options options{.struct_size = sizeof options, .dtype = dtype("uint4")};
    Tensor result;
    Event done;
    trial([&] { return dlf_clone(trial.into(result), src.get(), context.get(), &options, trial.into(done)); });
    trial.wait(done.get());
    expect(Operand(to, *result).values() == counting, "the clone is right");
    trial.release(result);
    done.reset();
    trial([&] { return dlf_context_trim(context.get()); });
  });
}

// A block that must wait for other contexts' streams before it is used again.
void clone_among_streams(const Loop &loop) {
  const Operand src(Memory::pinned, floats({3, 5}), counting);
  const Context gpu = open_context("cuda"), other = create_context();
  const Stream maker = Stream::of(other.get()), user;
  const dlf_options options = maker.options();
  loop([&](Trial &trial) {
    for (int use = 0; use < 2; use++) {
      Tensor result;
      trial([&] { return dlf_clone(trial.into(result), src.get(), gpu.get(), &options, nullptr); });
      for (const Stream &stream : {user, maker})
        trial([&] { return dlf_tensor_record_stream(result.get(), stream.get()); });
      expect(Operand(Memory::device, *result).values() == counting, "the clone is right");
      trial.release(result);
    }
    must(dlf_context_trim(gpu.get()));
    must(dlf_context_trim(other.get()));
  });
}

void move_into(const Loop &loop, Memory to, Memory from, bool legacy) {
  const Operand src(from, floats({3, 5}), counting);
  const Context context = context_of(to);
  loop([&](Trial &trial) {
    Producer producer(src);
    dlf_tensor *tensor = producer.get();
    DLManagedTensor *old = producer.legacy();
    const auto untouched = [&] {
      expect(tensor == producer.get() && old == producer.legacy() && producer.deletions() == 0 &&
                 src.values() == counting,
             "the tensor is still the caller's");
    };
    Tensor result;
    std::shared_ptr<DLManagedTensor> legacy_result;
    const auto move = [&] {
      dlf_error *error =
          legacy ? dlf_move_legacy(&old, context.get(), nullptr) : dlf_move(&tensor, context.get(), nullptr);
      if (!error && legacy)
        legacy_result.reset(old, old->deleter);
      else if (!error)
        result.reset(tensor);
      return error;
    };
    trial(move, untouched);
    const dlf_tensor moved{.dl_tensor = legacy ? old->dl_tensor : tensor->dl_tensor};
    expect(Operand(to, moved).values() == counting, "the moved tensor is right");
    legacy ? trial.release(legacy_result) : trial.release(result);
    expect(producer.deletions() == 1, "the deleter runs once");
  });
}

void wrap_and_allocate(const Loop &loop) {
  const Context gpu = open_context("cuda");
  const Operand operand(Memory::pageable, dense(dtype("uint8"), Shape(10, 1)));
  loop([&](Trial &trial) {
    int releases = 0;
    const auto count = [](void *number) { ++*static_cast<int *>(number); };
    const auto not_released = [&] { expect(releases == 0, "the memory is still the caller's"); };
    Tensor tensor;
    DLManagedTensor *legacy = nullptr;
    trial([&] { return dlf_tensor_wrap(&operand.get()->dl_tensor, 0, count, &releases, trial.into(tensor)); },
          not_released);
    trial([&] { return dlf_tensor_to_legacy(tensor.get(), &legacy); }, not_released);
    std::ignore = tensor.release();
    trial([&] { return dlf_tensor_from_legacy(legacy, trial.into(tensor)); }, not_released);
    trial.release(tensor);
    expect(releases == 1, "the deleter runs once");
    trial([&] {
      return dlf_tensor_alloc(gpu.get(), &operand->dtype, operand->ndim, operand->shape, trial.into(tensor));
    });
    trial.release(tensor);
  });
}

// `run` is given the memory of the mock's table of that name.
void on_plugin(std::string_view name, const std::function<void(Memory)> &run) {
  const dlf_plugin *table = &load_plugin(MOCK_PLUGIN);
  while (table->name != name)
    table = table->next;
  run(PluginMemory(*table));
}

} // namespace

std::vector<Scenario> transfer_scenarios() {
  using enum Memory;
#define ROW(name, ...)                                                                                                 \
  {                                                                                                                    \
    name, Scenario::on_contexts, [=](const Loop &loop) { __VA_ARGS__; }                                                \
  }
#define ON_PLUGIN(table, name, ...) ROW(name, on_plugin(table, [&](Memory npu) { __VA_ARGS__; }))
#define FIRST_USE(name, ...)                                                                                           \
  {                                                                                                                    \
    name, Scenario::first_use, [=](const Loop &loop) { __VA_ARGS__; }                                                  \
  }
  return {
      ROW("host, one run", copy(loop, flat(pageable, pageable), true)),
      ROW("host, turned", copy(loop, turned(pageable, pageable, "uint4"))),
      ROW("host, on threads", copy(loop, large(pageable, pageable))),
      ROW("host, many axes", copy(loop, many_axes(pageable, pageable))),
      ROW("host, overlap", copy(loop, overlapping(pageable))),
      ROW("host, indexed", copy(loop, indexed(pageable, pageable, pageable))),
      ROW("host, factors", copy(loop, scaled(pageable, pageable))),
      ROW("host, explained", explain(loop, overlapping(pageable), "overlap")),
      FIRST_USE("the first threads", copy(loop, large(pageable, pageable))),

      ROW("direct, flat", copy(loop, flat(device, pinned), true)),
      ROW("direct, turned", copy(loop, turned(managed, device_pool))),
      ROW("direct, many axes", copy(loop, many_axes(pinned_as_cpu, device))),
      ROW("direct, indexed", copy(loop, indexed(device, device, pageable))),
      ROW("direct, factors", copy(loop, scaled(device, device))),
      ROW("direct, batch", batch(loop, {flat(device, pinned), flat(pinned, device)}, true)),
      ROW("direct, in a partition between two streams", in_partition(loop)),
      ROW("direct, captured", captured(loop)),

      ROW("staged up, flat", copy(loop, flat(device, pageable), true)),
      ROW("staged up, turned", copy(loop, turned(device, pageable))),
      ROW("staged down, turned", copy(loop, turned(pageable, device))),
      ROW("staged up, in chunks", copy(loop, large(device, pageable))),
      ROW("staged down, in chunks", copy(loop, large(pageable, device))),
      ROW("staged, indexed", copy(loop, indexed(pageable, device, device))),
      ROW("staged, large factors", copy(loop, scaled(device, device, {33, 33}))),
      ROW("staged, overlap", copy(loop, overlapping(device))),
      {"staged, explained", Scenario::opens,
       [](const Loop &loop) { explain(loop, turned(device, pageable), "staged"); }},
      ROW("two GPUs, turned", copy(loop, turned(device, second_gpu))),
      ROW("two GPUs, one peer copy", copy(loop, {{second_gpu, dense(dtype("complex128"), {65536})},
                                                 {device, dense(dtype("complex128"), {65536})}})),
      ROW("a batch of three routes",
          batch(loop, {flat(device, pinned), flat(pageable, device), flat(pageable, pageable)}, false)),
      FIRST_USE("the first transfer on the program's GPU memory", copy(loop, turned(device, pageable))),

      ROW("host, quantising", copy_blocks(loop, quantizing(pageable, pageable, true))),
      ROW("direct, quantising", copy_blocks(loop, quantizing(pinned, device, false))),
      ROW("staged, quantising", copy_blocks(loop, quantizing(pageable, device, true))),
      ROW("staged, within one pool", copy_blocks(loop, compacting(device))),
      ROW("host, in place", copy(loop, in_place(pageable))),
      ROW("staged, in place", copy(loop, in_place(device))),
      ROW("direct, indexed from the GPU", copy(loop, indexed(device, pinned, device), true)),
      ROW("direct, on a stream of the caller's own", on_own_stream(loop)),
      {"making a plan", Scenario::opens,
       [](const Loop &loop) { making_a_plan(loop, {flat(device, pinned), flat(pageable, device), in_place(device)}); }},
      ROW("a plan, direct", prepared(loop, {flat(device, pinned), flat(pinned, device)})),
      ROW("a plan, staged", prepared(loop, {turned(device, pageable)})),
      ROW("a plan, indexed", prepared(loop, {indexed(device, device, pinned)})),
      ROW("background, host", in_background(loop, turned(pageable, pageable))),
      ROW("background, staged", in_background(loop, large(device, pageable))),
      ROW("background, two GPUs", in_background(loop, turned(device, second_gpu))),
      ON_PLUGIN("queued", "background, plugin", in_background(loop, turned(npu, pageable))),
      FIRST_USE("the first transfer in the background", in_background(loop, turned(pageable, pageable))),

      ROW("video, host", video(loop, pageable, pageable)),
      ROW("video, direct", video(loop, device, device)),
      ROW("video, staged", video(loop, pageable, device)),
      ON_PLUGIN("plain", "video, plugin", video(loop, npu, npu)),

      ROW("clone on the host", clone_into(loop, pageable, pageable)),
      ROW("clone to the GPU", clone_into(loop, device, pinned)),
      ROW("clone to pinned memory", clone_into(loop, pinned, device)),
      ROW("clone to managed memory", clone_into(loop, managed, pageable)),
      ROW("clone among streams", clone_among_streams(loop)),
      ROW("move that copies", move_into(loop, device, pageable, false)),
      ROW("move that keeps its memory", move_into(loop, device, device, false)),
      ROW("move that relabels", move_into(loop, pageable, pinned, false)),
      ROW("move of a legacy tensor", move_into(loop, pageable, device, true)),
      ROW("wrapping and allocating", wrap_and_allocate(loop)),

      ON_PLUGIN("plain", "plugin, flat", copy(loop, flat(npu, pageable))),
      ON_PLUGIN("plain", "plugin, packed", copy(loop, turned(npu, npu, "uint4", {3, 5}))),
      ON_PLUGIN("plain", "plugin, indexed", copy(loop, indexed(pageable, npu, pageable))),
      ON_PLUGIN("plain", "plugin, from the GPU", copy(loop, turned(npu, device))),
      ON_PLUGIN("pitched", "plugin, rows",
                copy(loop, {{npu, strided(dtype("float32"), shape, {8, 1})}, {pageable, floats(shape)}})),
      ON_PLUGIN("mapped", "plugin, mapped", copy(loop, turned(npu, npu))),
      ON_PLUGIN("mapped", "plugin, mapped for the GPU", copy(loop, turned(device, npu))),
      ON_PLUGIN("mapped", "plugin, explained", explain(loop, turned(npu, pageable), "mapped")),
      ON_PLUGIN("synced", "plugin, its own copy", copy(loop, flat(npu, npu))),
      ON_PLUGIN("queued", "plugin, queued", batch(loop, {flat(npu, npu), flat(npu, npu)}, true)),
      ON_PLUGIN("pointed", "plugin, overlap", copy(loop, overlapping(npu))),
      ON_PLUGIN("pinned", "plugin, host memory", copy(loop, scaled(npu, pageable))),
      ON_PLUGIN("strided", "plugin, its own job", copy(loop, turned(npu, npu), true)),
      ON_PLUGIN("strided", "plugin, its own gather", copy(loop, indexed(npu, npu, pageable))),
      ON_PLUGIN("strided", "plugin, overlap on the device", copy(loop, overlapping(npu))),
      ON_PLUGIN("picky", "plugin, unpacked on the device",
                copy(loop, {{npu, strided(dtype("float32"), shape, {8, 1})}, {pageable, floats(shape)}})),
      ON_PLUGIN("queued", "clone to a plugin", clone_into(loop, npu, pageable)),
      ON_PLUGIN("pointed", "move from a plugin", move_into(loop, pageable, npu, false)),
  };
}

} // namespace faults
