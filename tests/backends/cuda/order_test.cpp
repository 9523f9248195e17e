// A transfer starts after the work that is queued on its streams, and later work there sees it finished.
#include "routes.hpp"

#include <catch2/generators/catch_generators.hpp>

#include <future>

using namespace suite;

namespace {

enum class Kind : uint8_t { non_blocking, null, legacy, per_thread, other_context, partition, beside_run_on };

// One way for a caller to name a stream for a route.
struct Ordering {
  Ordering(Kind kind, const Route &route) : stream(route.home()) {
    const int ordinal = label_of(is_on_host(route.dst) ? route.src : route.dst).device_id;
    if (kind == Kind::partition || kind == Kind::beside_run_on)
      green = green_partition(16, ordinal);
    if (kind == Kind::null || kind == Kind::legacy || kind == Kind::per_thread)
      stream = Stream::borrow(route.home(), reinterpret_cast<void *>(static_cast<intptr_t>(kind) - 1));
    else if (kind == Kind::other_context && ordinal == 0)
      stream = Stream(context_holding(route.dst == Memory::device_created ? Memory::device : Memory::device_created));
    else if (kind == Kind::partition)
      stream = Stream::of(green.get());
    options = stream.options();
    // A partition that can take no part in a transfer is refused.
    const bool on_gpu = !is_on_host(route.dst) || !is_on_host(route.src);
    const bool pinned = route.dst != Memory::pageable && route.src != Memory::pageable;
    if (kind == Kind::beside_run_on && (on_gpu || (pinned && route.form != Form::overlapping)))
      options.run_on = green.get();
  }

  Context green;
  Stream stream;
  dlf_options options;
};

Kind each_kind() {
  return GENERATE(Kind::non_blocking, Kind::null, Kind::legacy, Kind::per_thread, Kind::other_context, Kind::partition,
                  Kind::beside_run_on);
}

// Between two cpu tensors, NULL names no stream.
bool names_stream(Kind kind, const Route &route) {
  return kind != Kind::null || label_of(route.dst).device_type != kDLCPU || label_of(route.src).device_type != kDLCPU;
}

dlf_options with_source_stream(dlf_options options, const Stream &source) {
  options.flags |= DLF_SOURCE_STREAM;
  options.source_stream = source.get();
  return options;
}

} // namespace

TEST_CASE_METHOD(Cuda, "a transfer follows its stream's earlier writes to both tensors, and has finished on return") {
  const Kind kind = each_kind();
  for (const Route &route : routes()) {
    if (!names_stream(kind, route))
      continue;
    CAPTURE(kind, route);
    const Trip trip(route);
    const Ordering ordering(kind, route);
    ordering.stream.delay();
    ordering.stream.fill(trip.dst.get(), 3);
    ordering.stream.fill(trip.src.get(), 7);
    must(trip.call(ordering.options));
    CHECK(word_in(trip.dst.get()) == trip.arrival(7));
    CHECK(ordering.stream.read(trip.dst.get()) == trip.arrival(7));
  }
}

TEST_CASE_METHOD(Cuda, "a direct transfer is only queued, between its stream's earlier and later work") {
  const Kind kind = each_kind();
  for (const Route &route : direct_routes()) {
    CAPTURE(kind, route);
    const Trip trip(route);
    const Ordering ordering(kind, route);
    trip.warm_up(ordering.options);
    const Gate gate(ordering.stream);
    ordering.stream.fill(trip.src.get(), 7);
    Event done;
    must(trip.call(ordering.options, Into(done)));
    ordering.stream.fill(trip.src.get(), 9);
    CHECK_FALSE(has_finished(done.get()));
    REQUIRE(gate.open());
    CHECK(ordering.stream.read(trip.dst.get()) == 7);
    wait(done.get());
    CHECK(word_in(trip.dst.get()) == 7);
  }
}

TEST_CASE_METHOD(Cuda, "a staged transfer has finished on return, even with an event") {
  for (const Route &route : staged_routes()) {
    CAPTURE(route);
    const Trip trip(route);
    const Stream stream(route.home());
    stream.delay();
    stream.fill(trip.src.get(), 7);
    Event done;
    must(trip.call(stream.options(), Into(done)));
    CHECK(word_in(trip.dst.get()) == trip.arrival(7));
    CHECK(has_finished(done.get()));
    stream.synchronize();
  }
}

TEST_CASE_METHOD(Cuda, "NULL is the legacy stream of each tensor's own context") {
  for (const Route &route : routes()) {
    if (is_on_host(route.dst) || is_on_host(route.src) || context_holding(route.dst) == context_holding(route.src))
      continue;
    CAPTURE(route);
    const Trip trip(route);
    const Stream of_source = Stream::borrow(context_holding(route.src), nullptr);
    const Stream of_destination = Stream::borrow(context_holding(route.dst), nullptr);
    of_source.delay();
    of_source.fill(trip.src.get(), 7);
    of_destination.fill(trip.dst.get(), 3);
    Event done;
    must(trip.call(default_options, Into(done)));
    of_source.fill(trip.src.get(), 9);
    CHECK(of_source.read(trip.dst.get()) == 7);
    CHECK(of_destination.read(trip.dst.get()) == 7);
  }
}

TEST_CASE_METHOD(Cuda, "NULL follows blocking streams, as the legacy stream does") {
  for (const Memory dst : {Memory::pageable, Memory::device}) {
    const Trip trip({dst, Memory::device, Form::turned});
    const Stream blocking(primary_context(), CU_STREAM_DEFAULT);
    blocking.delay();
    blocking.fill(trip.src.get(), 7);
    must(trip.call(default_options));
    CHECK(word_in(trip.dst.get()) == 7);
  }
}

TEST_CASE_METHOD(Cuda, "source_stream orders the source, and stream the destination") {
  const intptr_t handle = GENERATE(-1, 0, 1, 2);
  for (const Route &route : routes()) {
    if (route.form == Form::overlapping) // two streams cannot order one buffer
      continue;
    CAPTURE(handle, route);
    const Trip trip(route);
    CUcontext context = is_on_host(route.src) ? route.home() : context_holding(route.src);
    const Stream source = handle < 0 ? Stream(context) : Stream::borrow(context, reinterpret_cast<void *>(handle));
    const Stream stream(route.home());
    source.delay();
    source.fill(trip.src.get(), 7);
    stream.fill(trip.dst.get(), 3);
    Event done;
    must(trip.call(with_source_stream(stream.options(), source), Into(done)));
    source.fill(trip.src.get(), 9);
    CHECK(source.read(trip.dst.get()) == 7);
    CHECK(stream.read(trip.dst.get()) == 7);
  }
}

TEST_CASE_METHOD(Cuda, "a copy that must wait for source_stream returns before that stream has written") {
  const intptr_t handle = GENERATE(-1, 0, 1, 2);
  CAPTURE(handle);
  const Trip trip({Memory::device, Memory::device, GENERATE(Form::flat, Form::turned)});
  const Stream a = handle < 0 ? Stream() : Stream::borrow(primary_context(), reinterpret_cast<void *>(handle)), b;
  const Gate gate(a);
  a.fill(trip.src.get(), 7);
  Event done;
  must(trip.call(with_source_stream(b.options(), a), Into(done)));
  REQUIRE(gate.open());
  CHECK(b.read(trip.dst.get()) == 7);
}

TEST_CASE_METHOD(Cuda, "DLF_STREAM_NONE waits for no stream") {
  dlf_options options = default_options;
  options.stream = DLF_STREAM_NONE;
  for (const Route &route : routes()) {
    CAPTURE(route);
    const Trip trip(route);
    trip.warm_up(options);
    const Gate gate(Stream::borrow(route.home(), nullptr));
    must(trip.call(options));
    REQUIRE(gate.open());
    CHECK(word_in(trip.dst.get()) == trip.arrival(1));
  }
}

TEST_CASE_METHOD(Cuda, "a named stream is the only one that a transfer waits for") {
  for (const Route &route : routes()) {
    CAPTURE(route);
    const Trip trip(route);
    const Stream stream(route.home()), neighbour(route.home());
    trip.warm_up(stream.options());
    const Gate legacy_gate(Stream::borrow(route.home(), nullptr)), neighbour_gate(neighbour);
    must(trip.call(stream.options()));
    REQUIRE(neighbour_gate.open());
    CHECK(word_in(trip.dst.get()) == trip.arrival(1));
  }
}

TEST_CASE_METHOD(Cuda, "a clone and a move follow their stream") {
  for (const Route &route : routes()) {
    if (route.form != Form::flat && route.form != Form::turned)
      continue;
    CAPTURE(route);
    const Trip trip(route);
    const Context to = context_of(route.dst);
    const Stream stream(route.home());
    const dlf_options options = stream.options();
    stream.delay();
    stream.fill(trip.src.get(), 7);
    Event done;
    const Tensor copy = clone(trip.src.get(), to.get(), options, Into(done));
    CHECK(stream.read(copy.get()) == 7);

    // Also where the move keeps the memory.
    stream.delay();
    stream.fill(trip.src.get(), 9);
    dlf_tensor *moved = nullptr;
    must(dlf_tensor_wrap(&trip.src.get()->dl_tensor, 0, nullptr, nullptr, &moved));
    CHECK(outcome(dlf_move(&moved, to.get(), &options)) == success);
    CHECK(word_in(Tensor(moved).get()) == 9);
    stream.synchronize();
  }
}

TEST_CASE_METHOD(Cuda, "a move that keeps its memory still follows source_stream") {
  const Operand src = words(Memory::device, 1);
  const Stream source, stream;
  source.delay();
  source.fill(src.get(), 7);
  dlf_tensor *moved = nullptr;
  must(dlf_tensor_wrap(&src.get()->dl_tensor, 0, nullptr, nullptr, &moved));
  const dlf_options options = with_source_stream(stream.options(), source);
  CHECK(outcome(dlf_move(&moved, gpu.get(), &options)) == success);
  const Tensor result(moved);
  CHECK(result->dl_tensor.data == src->data);
  CHECK(stream.read(result.get()) == 7);
}

TEST_CASE_METHOD(Cuda, "factors and indexes on the GPU are read in their stream's order") {
  const Memory other = GENERATE(Memory::device, Memory::pinned, Memory::pageable);
  const bool upload = GENERATE(true, false), null_stream = GENERATE(true, false);
  CAPTURE(other, upload, null_stream);
  const Layout rows = dense(dtype("float32"), {word_rows * word_columns});
  const Operand src(upload ? other : Memory::device, rows, iota(word_rows * word_columns));
  const Operand dst(upload ? Memory::device : other, rows);
  // So NULL stands for another stream than it does for the two tensors.
  const Operand late = words(Memory::device_created, 1);
  const Stream stream = null_stream ? Stream::borrow(context_holding(late.memory()), nullptr) : Stream();
  dlf_options options = stream.options();
  Layout as_list = late.layout();
  as_list.shape = rows.shape;
  as_list.strides = {1};
  stream.delay();

  SECTION("an index") {
    stream.fill(late.get(), 7);
    must(dlf_copy_indexed(dst.get(), nullptr, src.get(), late.view(as_list).get(), &options, nullptr));
    CHECK(dst.values() == Values(word_rows * word_columns, 7));
  }
  SECTION("a scale") {
    as_list.dtype = dtype("float32");
    const Operand scale = late.view(as_list);
    options.scale = scale.get();
    stream.fill(late.get(), 0);
    must(dlf_copy(dst.get(), src.get(), &options, nullptr));
    CHECK(dst.values() == Values(word_rows * word_columns, 0));
  }
}

TEST_CASE_METHOD(Cuda, "a context's first kernel does not wait for the work that is running there") {
  const Operand src = words(Memory::pinned, 7, true);
  const Context created = create_context();
  const Tensor dst = clone(words(Memory::pinned, 0).get(), created.get(), default_options);
  const Stream stream = Stream::of(created.get());
  const dlf_options options = stream.options();
  const Gate gate(stream);
  Event done;
  must(dlf_copy(dst.get(), src.get(), &options, Into(done)));
  REQUIRE(gate.open());
  CHECK(stream.read(dst.get()) == 7);
}

TEST_CASE_METHOD(Cuda, "a strided upload of pinned memory returns at once") {
  const Operand src(Memory::pinned, strided(dtype("int64"), {3, 4096}, {4097, 1}), iota(3 * 4096));
  const Operand dst(Memory::device, dense(dtype("int64"), {3, 4096}));
  const Stream stream;
  const dlf_options options = stream.options();
  const Gate gate(stream);
  Event done;
  must(dlf_copy(dst.get(), src.get(), &options, Into(done)));
  REQUIRE(gate.open());
  wait(done.get());
  CHECK(dst.values() == iota(3 * 4096));
}

TEST_CASE_METHOD(Cuda, "a caller that waits behind a gate blocks no other") {
  for (const Route &route : routes()) {
    if (route.form == Form::indexed || route.form == Form::batch)
      continue;
    CAPTURE(route);
    const Trip first(route), second(route);
    const Stream gated(route.home()), free(route.home());
    first.warm_up(gated.options());
    const Gate gate(gated);
    auto blocked = std::async(std::launch::async, [&] { return outcome(first.call(gated.options())); });
    await_blocked_threads(1);
    CHECK(outcome(second.call(free.options())) == success);
    REQUIRE(gate.open());
    CHECK(blocked.get() == success);
    CHECK(word_in(first.dst.get()) == first.arrival(1));
    CHECK(word_in(second.dst.get()) == second.arrival(1));
  }
}

TEST_CASE_METHOD(Cuda, "a transfer in a partition is not held up by an earlier one behind another stream's gate") {
  const Trip first({Memory::device, Memory::device, Form::turned}), second(first.route);
  const Context green = green_partition(16);
  const Stream gated, free;
  dlf_options held = gated.options(), open = free.options();
  held.run_on = open.run_on = green.get();
  first.warm_up(held);
  const Gate gate(gated);
  Event done;
  must(first.call(held, Into(done)));
  must(second.call(open));
  REQUIRE(gate.open());
  wait(done.get());
  CHECK(word_in(first.dst.get()) == 1);
  CHECK(word_in(second.dst.get()) == 1);
}
