#include "routes.hpp"

#include <catch2/generators/catch_generators.hpp>

#include <future>

using namespace suite;

TEST_CASE_METHOD(Cuda, "a captured transfer runs at each launch of its graph, and not before") {
  const bool in_partition = GENERATE(false, true);
  for (const Route &route : direct_routes()) {
    CAPTURE(in_partition, route);
    const Trip trip(route);
    const Stream stream(route.home());
    const int ordinal = label_of(is_on_host(route.dst) ? route.src : route.dst).device_id;
    const Context green = in_partition ? green_partition(16, ordinal) : nullptr;
    dlf_options options = stream.options();
    options.run_on = green.get();
    const Graph graph(stream, [&] {
      Event done;
      stream.delay();
      must(trip.call(options, Into(done)));
    });
    CHECK(stream.read(trip.dst.get()) == 0);
    for (const Word value : {7, 9}) {
      stream.fill(trip.src.get(), value);
      graph.launch(stream);
      CHECK(stream.read(trip.dst.get()) == value);
    }
  }
}

TEST_CASE_METHOD(Cuda, "a captured transfer keeps its place among the graph's other work") {
  const Trip trip({Memory::device, Memory::device, Form::turned});
  const Stream stream;
  const Context runner = GENERATE(true, false) ? green_partition(16) : nullptr;
  dlf_options options = stream.options();
  options.run_on = runner.get();
  const Graph graph(stream, [&] {
    Event done;
    stream.fill(trip.src.get(), 7);
    must(trip.call(options, Into(done)));
    stream.fill(trip.src.get(), 9);
  });
  if (on_standin())
    STANDIN(standin_reset_counts)();
  graph.launch(stream);
  CHECK(stream.read(trip.dst.get()) == 7);
  if (on_standin())
    CHECK(launches().at(0).sm_count == (runner ? 16 : 132));
}

TEST_CASE_METHOD(Cuda, "two captured batches keep their own tables") {
  constexpr size_t pairs = 400; // more than one launch holds
  const Layout row = dense(dtype("int32"), {4});
  std::vector<Operand> dst, src;
  std::vector<const dlf_tensor *> dst_list, src_list;
  for (size_t i = 0; i < 2 * pairs; ++i) {
    dst_list.push_back(dst.emplace_back(Memory::device, row).get());
    src_list.push_back(src.emplace_back(Memory::pinned, row).get());
  }
  const Stream stream;
  const dlf_options options = stream.options();
  const auto capture = [&](size_t first) {
    return Graph(stream, [&] {
      Event done;
      must(dlf_copy_batch(pairs, &dst_list[first], &src_list[first], &options, Into(done)));
    });
  };
  const Graph lower = capture(0), upper = capture(pairs);
  for (const Graph &graph : {lower, upper})
    graph.launch(stream);
  stream.synchronize();
  for (size_t i = 0; i < 2 * pairs; ++i)
    REQUIRE(dst[i].codes() == src[i].codes());
}

TEST_CASE_METHOD(Cuda, "a captured indexed copy reads its indexes at each launch") {
  const Operand src(Memory::device, dense(dtype("int32"), {4, 2}), iota(8));
  const Operand dst(Memory::device, dense(dtype("int32"), {2, 2}));
  const Operand index(GENERATE(Memory::device, Memory::pinned), dense(dtype("int64"), {2}), iota(2));
  const Stream stream;
  const dlf_options options = stream.options();
  const Graph graph(stream, [&] {
    Event done;
    must(dlf_copy_indexed(dst.get(), nullptr, src.get(), index.get(), &options, Into(done)));
  });
  const auto replay = [&](const Values &indexes) {
    index.set_values(indexes);
    graph.launch(stream);
    stream.synchronize();
    return dst.values();
  };
  CHECK(replay({3, 1}) == Values{6, 7, 2, 3});
  CHECK(replay({0, 2}) == Values{0, 1, 4, 5});
  CHECK(replay({4, 3}) == Values{0, 1, 6, 7});
}

TEST_CASE_METHOD(Cuda, "a captured transfer needs its pageable factors only during the call") {
  const Operand src(Memory::device, dense(dtype("float32"), {2}), {1, 2}), dst(Memory::device, src.layout());
  const Stream stream;
  const Graph graph(stream, [&] {
    const Operand scale(Memory::pageable, src.layout(), {10, 100});
    dlf_options options = stream.options();
    options.scale = scale.get();
    Event done;
    must(dlf_copy(dst.get(), src.get(), &options, Into(done)));
    scale.set_values({0, 0});
  });
  graph.launch(stream);
  stream.synchronize();
  CHECK(dst.values() == Values{10, 200});
}

TEST_CASE_METHOD(Cuda, "whatever cannot be captured is refused, and the capture stays intact") {
  for (const Route &route : routes()) {
    CAPTURE(route);
    const Trip trip(route);
    const Operand witness = words(Memory::pinned, 0);
    const Context to = context_of(route.dst);
    const Stream stream(route.home()), other(route.home());
    const dlf_options options = stream.options();
    dlf_options from_capture = other.options();
    from_capture.flags = DLF_SOURCE_STREAM;
    from_capture.source_stream = stream.get();
    const Word before = word_in(trip.dst.get());
    const Graph graph(stream, [&] {
      Event done;
      Tensor result;
      if (!route.direct())
        CHECK(outcome(trip.call(options, Into(done))) == unsupported("captur"));
      CHECK(outcome(trip.call(options)) == unsupported("captur"));
      CHECK(outcome(trip.call(from_capture, Into(done))) == unsupported("captur"));
      CHECK(outcome(dlf_clone(Into(result), trip.src.get(), to.get(), &options, Into(done))) == unsupported("captur"));
      dlf_tensor *moved = trip.src.get();
      CHECK(outcome(dlf_move(&moved, to.get(), &options)) == unsupported("captur"));
      CHECK((!done && !result && moved == trip.src.get()));
    });
    graph.launch(stream);
    CHECK(stream.read(trip.dst.get()) == before);
  }
}

TEST_CASE_METHOD(Cuda, "the event of a captured transfer may only be released") {
  const Trip trip({Memory::device, Memory::device, Form::turned});
  const Stream stream, other;
  Event done;
  const auto check_refusals = [&] {
    int32_t finished = 0;
    CHECK(outcome(dlf_event_wait(done.get(), 0, &finished)).code != 0);
    CHECK(outcome(dlf_event_wait(done.get(), -1, nullptr)).code != 0);
    CHECK(outcome(dlf_event_order(done.get(), other.get())).code != 0);
  };
  const Graph graph(stream, [&] {
    must(trip.call(stream.options(), Into(done)));
    check_refusals();
  });
  check_refusals();
  graph.launch(stream);
  CHECK(stream.read(trip.dst.get()) == 1);
}

TEST_CASE_METHOD(Cuda, "ordering a capturing stream after an event is refused, and the capture stays intact") {
  const Trip trip({Memory::device, Memory::device, Form::turned});
  const Stream stream, other;
  Event done;
  must(trip.call(other.options(), Into(done)));
  const Graph graph(stream,
                    [&] { CHECK(outcome(dlf_event_order(done.get(), stream.get())) == unsupported("captur")); });
  wait(done.get());
}

TEST_CASE_METHOD(Cuda, "the legacy stream is refused while a blocking stream captures, and the capture stays intact") {
  const Trip trip({Memory::device, GENERATE(Memory::device, Memory::pageable), Form::turned});
  const Stream blocking(primary_context(), CU_STREAM_DEFAULT);
  const Graph graph(blocking, [&] {
    Event done;
    CHECK(outcome(trip.call(default_options, Into(done))) == unsupported("captur"));
  });
  CHECK(word_in(trip.dst.get()) == 0);
}

TEST_CASE_METHOD(Cuda, "nothing that one thread does breaks another's capture") {
  std::vector<Trip> trips;
  for (const Route &route : routes())
    trips.emplace_back(route);
  const auto everything = [&] {
    for (const Trip &trip : trips) {
      const Context to = context_of(trip.route.dst);
      clone(trip.src.get(), to.get(), default_options);
      Event done;
      must(trip.call(default_options, Into(done)));
      has_finished(done.get());
      wait(done.get());
      must(dlf_context_trim(to.get()));
    }
    const Context created = create_context(), green = green_partition(24);
    for (dlf_context *context : {created.get(), green.get()})
      clone(trips[0].src.get(), context, default_options);
  };
  const Graph graph(Stream(), [&] { std::async(std::launch::async, everything).get(); });
  for (const Trip &trip : trips)
    CHECK(word_in(trip.dst.get()) == trip.arrival(1));
}

TEST_CASE_METHOD(Cuda, "a partition serves other callers while one of its transfers is being captured") {
  const Trip captured({Memory::device, Memory::device, Form::turned}), live(captured.route);
  const Context green = green_partition(16);
  const Stream stream, other;
  dlf_options in_graph = stream.options(), at_once = other.options();
  in_graph.run_on = at_once.run_on = green.get();
  const Graph graph(stream, [&] {
    Event done;
    must(captured.call(in_graph, Into(done)));
    std::async(std::launch::async, [&] { must(live.call(at_once)); }).get();
  });
  CHECK(word_in(live.dst.get()) == 1);
  other.fill(live.dst.get(), 3);
  other.synchronize();
  graph.launch(stream);
  CHECK(stream.read(captured.dst.get()) == 1);
  CHECK(word_in(live.dst.get()) == 3);
}

TEST_CASE_METHOD(Cuda, "releasing a tensor while its stream captures leaves the capture intact") {
  const Operand src = words(Memory::device, 1);
  const Stream stream;
  Tensor made_there = clone(src.get(), gpu.get(), stream.options());
  Tensor recorded = allocate_bytes(gpu.get(), 512);
  must(dlf_tensor_record_stream(recorded.get(), stream.get()));
  const Graph graph(stream, [&] {
    made_there.reset();
    recorded.reset();
    stream.fill(src.get(), 7);
  });
  const Tensor next = clone(src.get(), gpu.get(), default_options);
  CHECK(word_in(next.get()) == 1);
  graph.launch(stream);
  CHECK(stream.read(src.get()) == 7);
}
