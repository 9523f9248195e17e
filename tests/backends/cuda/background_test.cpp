// Transfers in the background, behind streams that are held.
#include "routes.hpp"

#include <algorithm>
#include <future>

using namespace suite;

namespace {

dlf_options in_background(const Stream &stream) {
  dlf_options options = stream.options();
  options.flags = DLF_BACKGROUND;
  return options;
}

} // namespace

TEST_CASE_METHOD(Cuda, "in the background, every route returns at once, and starts after its stream's work") {
  for (const Route &route : routes()) {
    CAPTURE(route);
    const Trip trip(route);
    const Stream stream(route.home());
    const dlf_options options = in_background(stream);
    trip.warm_up(options);
    const Gate gate(stream);
    stream.fill(trip.src.get(), 2);
    Event done;
    must(trip.call(options, Into(done)));
    CHECK_FALSE(has_finished(done.get()));
    CHECK(gate.open());
    wait(done.get());
    CHECK(word_in(trip.dst.get()) == trip.arrival(2));
  }
}

TEST_CASE_METHOD(Cuda, "a transfer in the background does not wait for work that is queued after it") {
  const Trip trip({Memory::pageable, Memory::device, Form::turned});
  const Stream stream;
  trip.warm_up(in_background(stream));
  Event done;
  must(trip.call(in_background(stream), Into(done)));
  const Gate gate(stream);
  wait(done.get());
  CHECK(gate.open());
  CHECK(word_in(trip.dst.get()) == 1);
}

TEST_CASE_METHOD(Cuda, "ordering a stream after a staged transfer in the background waits for it") {
  const Trip trip({Memory::device, Memory::pageable, Form::flat});
  const Stream stream, consumer;
  Event done;
  must(trip.call(in_background(stream), Into(done)));
  must(dlf_event_order(done.get(), consumer.get()));
  CHECK(has_finished(done.get()));
  CHECK(consumer.read(trip.dst.get()) == 1);
}

TEST_CASE_METHOD(Cuda, "blocked transfers hold up no other, until the queue is full") {
  constexpr size_t bound = 1024;
  const Trip free({Memory::device, Memory::pageable, Form::flat});
  const Operand src = words(Memory::pageable, 1);
  std::vector<Operand> results;
  results.reserve(bound);
  for (size_t i = 0; i < bound; i++)
    results.push_back(words(Memory::pageable, 0));
  const Stream held, other;
  const dlf_options options = in_background(held);
  free.warm_up(in_background(other));
  const Gate gate(held);
  std::vector<Event> events(bound);
  const auto start = [&](size_t i) { must(dlf_copy(results[i].get(), src.get(), &options, Into(events[i]))); };
  for (size_t i = 0; i + 1 < bound; i++)
    start(i);
  free.warm_up(in_background(other));

  start(bound - 1);
  std::future<void> one_more = std::async(std::launch::async, [&] { free.warm_up(in_background(other)); });
  CHECK(one_more.wait_for(std::chrono::milliseconds(20)) == std::future_status::timeout);
  CHECK(gate.open());
  one_more.get();
  for (const Event &event : events)
    wait(event.get());
  CHECK(std::ranges::all_of(results, [](const Operand &result) { return word_in(result.get()) == 1; }));
}

TEST_CASE_METHOD(Cuda, "a transfer in the background outlives its event, its stream and its context") {
  const Operand src = words(Memory::pageable, 3), back = words(Memory::pageable, 0);
  Tensor result;
  Event done;
  {
    const Context own = create_context();
    const Stream stream(static_cast<CUcontext>(info_of(own.get()).native));
    result = clone(src.get(), own.get(), in_background(stream), Into(done));
  }
  wait(done.get());
  must(dlf_copy(back.get(), result.get(), nullptr, nullptr));
  CHECK(word_in(back.get()) == 3);
}

TEST_CASE_METHOD(Cuda, "a staged transfer in the background cannot be captured, and leaves the capture intact") {
  const Trip staged({Memory::device, Memory::pageable, Form::flat}),
      direct({Memory::device, Memory::pinned, Form::flat});
  const Stream stream;
  direct.warm_up(stream.options());
  const Graph graph(stream, [&] {
    Event done;
    CHECK(outcome(staged.call(in_background(stream), Into(done))) == unsupported("capturing"));
    must(direct.call(in_background(stream), Into(done)));
  });
  graph.launch(stream);
  CHECK(stream.read(direct.dst.get()) == 1);
}

TEST_CASE_METHOD(Cuda, "an array is written in the background, and may be released meanwhile") {
  const dlf_cuda_array_desc desc{
      .struct_size = sizeof desc, .format = 0x0a, .width = word_columns, .height = word_rows};
  std::unique_ptr<dlf_cuda_array, Release> array;
  must(dlf_cuda_array_create(gpu.get(), &desc, Into(array)));
  const Operand src = words(Memory::pageable, 1, true), back = words(Memory::pageable, 0);
  const Stream stream;
  const dlf_options options = in_background(stream);
  Event written, read;
  const Gate gate(stream);
  stream.fill(src.get(), 2);
  must(dlf_cuda_array_write(array.get(), nullptr, src.get(), &options, Into(written)));
  CHECK(gate.open());
  wait(written.get());

  const Gate again(stream);
  must(dlf_cuda_array_read(back.get(), array.get(), nullptr, &options, Into(read)));
  array.reset();
  CHECK(again.open());
  wait(read.get());
  CHECK(word_in(back.get()) == 2);
}
