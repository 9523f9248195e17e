// Streams that the library makes for the application, and what runs on whichever stream it is given.
#include "routes.hpp"
#include "support/reference.hpp"

#include <catch2/generators/catch_generators.hpp>

using namespace suite;

namespace {

using OwnStream = std::unique_ptr<dlf_cuda_stream, Release>;

OwnStream create_stream(dlf_context *context) {
  OwnStream stream;
  must(dlf_cuda_stream_create(context, Into(stream)));
  return stream;
}

Stream borrow(const OwnStream &stream) {
  return Stream::borrow(primary_context(), dlf_cuda_stream_get_native(stream.get()));
}

} // namespace

TEST_CASE_METHOD(Cuda, "a download on one stream passes an upload that is held on another") {
  const Trip up({Memory::device, Memory::pinned, Form::flat}), down({Memory::pinned, Memory::device, Form::flat});
  const OwnStream first = create_stream(gpu.get()), second = create_stream(gpu.get());
  const Gate gate(borrow(first));
  Event uploaded, downloaded;
  must(up.call(borrow(first).options(), Into(uploaded)));
  must(down.call(borrow(second).options(), Into(downloaded)));
  must(dlf_cuda_stream_wait(second.get()));
  CHECK(word_in(down.dst.get()) == 1);
  CHECK_FALSE(has_finished(uploaded.get()));
  CHECK(gate.open());
  must(dlf_cuda_stream_wait(first.get()));
  CHECK(word_in(up.dst.get()) == 1);
}

TEST_CASE_METHOD(Cuda, "a stream that is released with work pending runs it, and holds up nothing") {
  const Trip held({Memory::device, Memory::pinned, Form::flat}), other({Memory::device, Memory::pinned, Form::flat});
  OwnStream stream = create_stream(gpu.get());
  const Gate gate(borrow(stream));
  Event done;
  must(held.call(borrow(stream).options(), Into(done)));
  stream.reset();
  stream = create_stream(gpu.get());
  must(other.call(borrow(stream).options()));
  dlf_options unordered = default_options;
  unordered.stream = DLF_STREAM_NONE;
  must(other.call(unordered));
  CHECK(gate.open());
  wait(done.get());
  CHECK(word_in(held.dst.get()) == 1);
}

TEST_CASE_METHOD(Cuda, "only a CUDA context makes streams") {
  OwnStream stream;
  CHECK(outcome(dlf_cuda_stream_create(cpu.get(), Into(stream))) == invalid_argument("no CUDA context"));
  CHECK(outcome(dlf_cuda_stream_create(nullptr, Into(stream))) == invalid_argument("context"));
  CHECK(outcome(dlf_cuda_stream_wait(nullptr)) == invalid_argument("stream"));
  CHECK(dlf_cuda_stream_get_native(nullptr) == nullptr);
}

TEST_CASE_METHOD(Cuda, "a plan runs on the SMs of whichever stream it is given, which keeps its partition alive") {
  SKIP_ON_REAL_GPU();
  const Trip trip({Memory::device, Memory::pinned, Form::turned});
  Plan plan;
  must(dlf_plan_copy(trip.dst.get(), trip.src.get(), nullptr, Into(plan)));
  for (const uint32_t sms : {16U, 32U}) {
    const OwnStream stream = create_stream(green_partition(sms).get());
    const dlf_options options = borrow(stream).options();
    STANDIN(standin_reset_counts)();
    must(dlf_plan_run(plan.get(), &options, nullptr));
    REQUIRE(launches().size() == 1);
    CHECK(launches()[0].sm_count == sms);
  }
}

TEST_CASE_METHOD(Cuda, "run_on moves two pinned tensors on that partition") {
  SKIP_ON_REAL_GPU();
  const Memory memory = GENERATE(Memory::pinned, Memory::pinned_as_cpu);
  const Trip trip({memory, memory, GENERATE(Form::flat, Form::turned, Form::batch, Form::indexed)});
  const Context green = green_partition(16);
  dlf_options options = default_options;
  options.run_on = green.get();
  STANDIN(standin_reset_counts)();
  must(trip.call(options));
  REQUIRE(launches().size() == 1);
  CHECK(launches()[0].sm_count == 16);
  CHECK(word_in(trip.dst.get()) == 1);
}

TEST_CASE_METHOD(Cuda, "a plan is captured where its copy could be, and the graph outlives it") {
  const Transfer transfer{.dst = words(Memory::device, 0),
                          .src = words(Memory::pinned, 1, true),
                          .src_index{{Memory::device, dense(dtype("int32"), {word_rows}), iota(word_rows)}}};
  Plan plan;
  must(transfer.prepare(Into(plan)));
  const Stream stream;
  const dlf_options options = stream.options();
  Event done;
  const Graph graph(stream, [&] { must(dlf_plan_run(plan.get(), &options, Into(done))); });
  plan.reset();
  stream.fill(transfer.src.get(), 5);
  graph.launch(stream);
  CHECK(stream.read(transfer.dst.get()) == 5);
}

TEST_CASE_METHOD(Cuda, "a bad index of a transfer whose event was released is not blamed on the next") {
  Transfer bad{.dst = words(Memory::device, 0), .src = words(Memory::device, 1)}, good = bad;
  const Layout entries = dense(dtype("int32"), {word_rows});
  bad.src_index = Operand(Memory::device, entries, Values(word_rows, 99));
  good.src_index = Operand(Memory::device, entries, iota(word_rows));
  const Stream stream;
  must(good.call(stream.options()));
  const Gate gate(stream);
  Event done;
  must(bad.call(stream.options(), Into(done)));
  done.reset();
  must(good.call(stream.options(), Into(done)));
  CHECK(gate.open());
  CHECK(outcome(dlf_event_wait(done.get(), -1, nullptr)) == success);
}

TEST_CASE_METHOD(Cuda, "a tensor that is allocated on a stream is reused there at once, and nowhere else") {
  const Stream maker, other;
  const DLDataType byte = dtype("uint8");
  const int64_t size = 12345;
  const auto address_on = [&](const Stream &stream) {
    Tensor tensor;
    must(dlf_tensor_alloc_on_stream(gpu.get(), &byte, 1, &size, stream.get(), Into(tensor)));
    return tensor->dl_tensor.data;
  };
  must(dlf_context_trim(gpu.get()));
  void *first = address_on(maker);
  CHECK(address_on(maker) == first);
  CHECK(address_on(other) != first);
}
