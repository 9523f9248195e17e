// Calls that return an event, and the two directions of one connection.
#include "rig.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include <sys/wait.h>
#include <unistd.h>

using namespace suite;

namespace {

Operand scalar(long double value) { return {Memory::pageable, dense(dtype("int32"), {}), {value}}; }

bool has_finished(const Event &event) {
  int32_t finished = 0;
  must(dlf_event_wait(event.get(), 0, &finished));
  return finished;
}

} // namespace

TEST_CASE("Calls in the background run in order, and a blocking one comes after them") {
  const Pair pair;
  Operands src, dst;
  std::vector<Event> sent(20), received(20);
  for (int i = 0; i < 20; i++) {
    src.push_back(scalar(i));
    dst.push_back(scalar(-1));
    REQUIRE(send_batch(pair.connected, {src[i]}, default_options, Into(sent[i])) == success);
  }
  CHECK(!has_finished(sent[0]));
  CHECK(send(pair.connected, src[0], 0) == timed_out("an earlier send"));
  const Meanwhile last([&] { return send(pair.connected, scalar(20)); });
  for (int i = 0; i < 20; i++)
    REQUIRE(receive_batch(pair.accepted, {dst[i]}, default_options, Into(received[i])) == success);
  dst.push_back(scalar(-1));
  CHECK(receive(pair.accepted, dst[20]) == success);
  for (int i = 0; i < 20; i++)
    CHECK((has_finished(received[i]) && wait(sent[i]) == success));
  for (int i = 0; i <= 20; i++)
    CHECK(dst[i].values()[0] == i);
}

TEST_CASE("A call in the background needs no struct, shape or index after it has returned") {
  const Pair pair;
  const Operand pool(Memory::pageable, dense(dtype("int32"), {4}), iota(4));
  Event sent, received;
  {
    const Operand index(Memory::pageable, dense(dtype("int32"), {2}), {3, 1}), view = pool.view(pool.layout());
    dlf_options options = default_options;
    options.src_index = index.get();
    REQUIRE(send_batch(pair.connected, {view}, options, Into(sent)) == success);
    index.set_values({0, 0});
    view->shape[0] = 0;
  }
  dlf_ucx_batch *batch = nullptr;
  must(dlf_ucx_receive_batch(pair.accepted.get(), 1, &batch, open_context("cpu").get(), nullptr, -1, Into(received)));
  CHECK((wait(received) == success && wait(sent) == success));
  const Tensor tensor(dlf_ucx_batch_take(batch, 0));
  dlf_ucx_batch_release(batch);
  CHECK(Operand(Memory::pageable, *tensor).values() == Values{3, 1});
}

TEST_CASE("Both sides send and receive large tensors at the same time") {
  const Setting only("UCX_TLS", GENERATE(over_shared_memory, over_socket, over_ucx_tcp));
  const Pair pair;
  const Layout layout = dense(dtype("int8"), {12 << 20});
  const Operands src{{Memory::pageable, layout}, {Memory::pageable, layout}},
      dst{{Memory::pageable, layout}, {Memory::pageable, layout}};
  std::vector<Event> events(16);
  for (size_t i = 0; i < 8; i++)
    REQUIRE(send_batch(i % 2 ? pair.accepted : pair.connected, {src[i % 2]}, default_options, Into(events[i])) ==
            success);
  for (size_t i = 8; i < 16; i++)
    REQUIRE(receive_batch(i % 2 ? pair.connected : pair.accepted, {dst[i % 2]}, default_options, Into(events[i])) ==
            success);
  for (const Event &event : events)
    CHECK(wait(event) == success);
  const auto elements = [&](const Operand &tensor) {
    const Bytes bytes = tensor.bytes();
    return Bytes(bytes.begin() + layout.origin, bytes.begin() + layout.origin + layout.shape[0]);
  };
  CHECK((elements(dst[0]) == elements(src[0]) && elements(dst[1]) == elements(src[1])));
}

TEST_CASE("A send that waits holds up no receive, and the reverse") {
  const Setting only("UCX_TLS", GENERATE(over_shared_memory, over_socket));
  const Pair pair;
  const Operand src = scalar(7), dst = scalar(0);
  Event waiting;
  REQUIRE(send_batch(pair.accepted, {src}, default_options, Into(waiting)) == success);
  for (int i = 0; i < 20; i++)
    CHECK(try_out(pair.connected, pair.accepted) == "");
  CHECK(!has_finished(waiting));
  CHECK((receive(pair.connected, dst) == success && wait(waiting) == success));
  REQUIRE(receive_batch(pair.accepted, {dst}, default_options, Into(waiting)) == success);
  for (int i = 0; i < 20; i++)
    CHECK(try_out(pair.accepted, pair.connected) == "");
  CHECK((send(pair.connected, src) == success && wait(waiting) == success));
}

TEST_CASE("A failure in the background reaches the calls behind it, and the connection goes on") {
  const Pair pair;
  const Operand src = scalar(7);
  std::array<Event, 3> events;
  for (Event &event : events)
    REQUIRE(send_batch(pair.connected, {src}, default_options, Into(event)) == success);
  CHECK(receive_batch(pair.accepted, {}) == invalid_argument("expects 0"));
  CHECK(wait(events[0]) == invalid_argument("the peer refused"));
  CHECK(wait(events[1]) == invalid_argument("an earlier send failed: the peer refused"));
  CHECK(wait(events[2]) == invalid_argument("an earlier send failed"));
  REQUIRE(send_batch(pair.connected, {src}, default_options, Into(events[0]), millisecond) == success);
  CHECK(wait(events[0]) == timed_out("did not receive"));
  CHECK(try_out(pair.connected, pair.accepted) == "");
}

TEST_CASE("A blocking call does not take the place of one in the background that fails") {
  const Pair pair;
  const Operand first = scalar(7);
  Event event;
  REQUIRE(send_batch(pair.connected, {first}, default_options, Into(event), 500 * millisecond) == success);
  CHECK(send_batch(pair.connected, {scalar(8)}) == timed_out("an earlier send failed"));
  CHECK(wait(event) == timed_out("did not receive"));
}

TEST_CASE("Releasing a connection fails its events, which outlive it") {
  Pair pair;
  const Operand tensor = scalar(7);
  std::vector<Event> events(1025);
  dlf_ucx_batch *batch = nullptr;
  must(
      dlf_ucx_receive_batch(pair.connected.get(), -1, &batch, open_context("cpu").get(), nullptr, -1, Into(events[0])));
  CHECK(dlf_ucx_batch_count(batch) == 0);
  dlf_ucx_batch_release(batch);
  for (size_t i = 1; i < events.size(); i++)
    REQUIRE(send_batch(pair.connected, {tensor}, default_options, Into(events[i])) == success);
  Event extra;
  CHECK(send_batch(pair.connected, {tensor}, default_options, Into(extra), 0) == timed_out("an earlier send"));
  pair.connected.reset();
  int32_t finished = 0;
  for (const Event &event : events)
    REQUIRE(outcome(dlf_event_wait(event.get(), 0, &finished)) == disconnected("closed"));
}

TEST_CASE("A forked child waits for none of its parent's calls") {
  Pair pair;
  const Operand src = scalar(7), dst = scalar(0);
  Event sent;
  REQUIRE(send_batch(pair.connected, {src}, default_options, Into(sent)) == success);
  // Until the thread is asleep, it may hold a lock of the sanitizer's allocator.
  usleep(50000);
  const pid_t child = fork();
  if (child == 0) {
    const bool refused = wait(sent) == unavailable("forked");
    pair.connected.reset();
    _exit(refused ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
  CHECK((receive(pair.accepted, dst) == success && wait(sent) == success));
}
