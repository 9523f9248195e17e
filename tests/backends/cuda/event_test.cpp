#include "routes.hpp"

#include <catch2/generators/catch_generators.hpp>

#include <future>

using namespace suite;

namespace {

// A copy of 1s that is queued behind a closed gate.
struct Queued : Cuda {
  Queued() { must(trip.call(stream.options(), Into(done))); }

  const Trip trip{{Memory::device, Memory::pinned, Form::turned}};
  const Stream stream;
  const Gate gate{stream};
  Event done;
};

} // namespace

TEST_CASE_METHOD(Cuda, "waiting for an event finishes its transfer on every route") {
  const bool no_stream = GENERATE(false, true);
  for (const Route &route : routes()) {
    CAPTURE(no_stream, route);
    const Trip trip(route);
    Event done;
    {
      // The stream is needed only during the call.
      const Stream stream(route.home());
      stream.delay();
      must(trip.call(no_stream ? Stream::borrow(nullptr, DLF_STREAM_NONE).options() : stream.options(), Into(done)));
    }
    wait(done.get());
    CHECK(word_in(trip.dst.get()) == trip.arrival(1));
    CHECK(has_finished(done.get()));
  }
}

TEST_CASE_METHOD(Queued, "a wait with a timeout says whether the transfer has finished") {
  for (const int64_t timeout_ns : {0, 1, 2'000'000}) {
    int32_t finished = -1;
    CHECK(outcome(dlf_event_wait(done.get(), timeout_ns, &finished)) == success);
    CHECK(finished == 0);
  }
  REQUIRE(gate.open());
  int32_t finished = -1;
  must(dlf_event_wait(done.get(), GENERATE(int64_t{60'000'000'000}, INT64_MAX), &finished));
  CHECK(finished == 1);
  CHECK(word_in(trip.dst.get()) == 1);
}

TEST_CASE_METHOD(Queued, "polling alone sees a transfer finish") {
  REQUIRE(gate.open());
  while (!has_finished(done.get()))
    std::this_thread::yield();
  CHECK(word_in(trip.dst.get()) == 1);
}

TEST_CASE_METHOD(Queued, "only a wait for ever may leave out its result") {
  CHECK(outcome(dlf_event_wait(done.get(), 0, nullptr)) == invalid_argument("finished"));
  CHECK(outcome(dlf_event_wait(nullptr, -1, nullptr)) == invalid_argument("event"));
}

TEST_CASE_METHOD(Queued, "several threads may wait for one event, and poll it meanwhile") {
  const auto waiter = [&] { return outcome(dlf_event_wait(done.get(), -1, nullptr)); };
  auto first = std::async(std::launch::async, waiter), second = std::async(std::launch::async, waiter);
  await_blocked_threads(2);
  CHECK_FALSE(has_finished(done.get()));
  REQUIRE(gate.open());
  CHECK(first.get() == success);
  CHECK(second.get() == success);
}

TEST_CASE_METHOD(Queued, "releasing an event never waits and cancels nothing") {
  done.reset();
  REQUIRE(gate.open());
  CHECK(stream.read(trip.dst.get()) == 1);
}

TEST_CASE_METHOD(Queued, "an event tracks its own transfer, whatever is queued later") {
  const Gate later_gate(stream);
  Event later;
  must(trip.call(stream.options(), Into(later)));
  REQUIRE(gate.open());
  wait(done.get());
  CHECK_FALSE(has_finished(later.get()));
  CHECK(later_gate.open());
}

TEST_CASE_METHOD(Cuda, "a stream that is ordered after an event sees its transfer, and the caller does not wait") {
  const Memory memory = GENERATE(Memory::device, Memory::device_created);
  const Trip trip({memory, memory, Form::turned});
  const Stream stream(context_holding(memory));
  trip.warm_up(stream.options());
  const Stream follower = GENERATE_REF(Stream(), Stream::borrow(context_holding(memory), nullptr),
                                       Stream::borrow(context_holding(memory), CU_STREAM_PER_THREAD));
  const Gate gate(stream);
  Event done;
  must(trip.call(stream.options(), Into(done)));
  must(dlf_event_order(done.get(), follower.get()));
  done.reset();
  REQUIRE(gate.open());
  CHECK(follower.read(trip.dst.get()) == 1);
}

TEST_CASE_METHOD(Cuda, "the event of a transfer on two GPUs covers both") {
  if (gpu_count() < 2)
    SKIP("needs two GPUs");
  const bool by_order = GENERATE(false, true);
  const Trip first({Memory::device, Memory::device, Form::turned});
  const Trip second({Memory::second_gpu, Memory::second_gpu, Form::turned});
  const std::array<const dlf_tensor *, 4> tensors{first.dst.get(), second.dst.get(), first.src.get(), second.src.get()};
  Stream::borrow(primary_context(0), nullptr).fill(first.src.get(), 7);
  Stream::borrow(primary_context(1), nullptr).fill(second.src.get(), 9);
  Event done;
  must(dlf_copy_batch(2, tensors.data(), &tensors[2], nullptr, Into(done)));
  const Stream follower;
  must(by_order ? dlf_event_order(done.get(), follower.get()) : dlf_event_wait(done.get(), -1, nullptr));
  CHECK(follower.read(first.dst.get()) == 7);
  CHECK(follower.read(second.dst.get()) == 9);
}

TEST_CASE_METHOD(Cuda, "an event outlives the context that ran its transfer") {
  const Trip trip({Memory::device, Memory::device, Form::turned});
  Context runner = GENERATE(true, false) ? green_partition(8) : create_context();
  const Stream stream;
  dlf_options options = stream.options();
  options.run_on = runner.get();
  stream.delay();
  Event done;
  must(trip.call(options, Into(done)));
  runner.reset();
  wait(done.get());
  CHECK(word_in(trip.dst.get()) == 1);
}
