// Tensors go to another process and come back.
#include "rig.hpp"
#include "support/generator.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include <csignal>
#include <fstream>

using namespace suite;

namespace {

// Shares the transfer's work between the two halves of the way at random.
std::string round_trip(Generator &random, const Connection &peer, const Transfer &transfer) {
  const Expected expected(transfer);
  dlf_options sending = transfer.options(), receiving = sending;
  const DLDataType wanted = transfer.dst.layout().dtype;
  const int64_t sender_does = random.between(0, 2);
  dlf_options &unpermuted = sender_does == 0 ? sending : receiving;
  unpermuted.axis_count = 0;
  unpermuted.axes = nullptr;
  if (sender_does == 2)
    sending.dtype = wanted;
  must(dlf_ucx_send(peer.get(), transfer.src.get(), &sending, patiently));
  if (random.one_in(3)) {
    Tensor received;
    receiving.dtype = wanted;
    const Memory memory = transfer.dst.memory();
    must(dlf_ucx_receive(peer.get(), Into(received), context_of(memory).get(), &receiving, patiently));
    if (received->flags != DLPACK_FLAG_BITMASK_IS_COPIED || !(received->dl_tensor.dtype == wanted))
      return "the new tensor is labelled wrongly";
    must(dlf_copy(transfer.dst.get(), received.get(), nullptr, nullptr));
  } else {
    must(dlf_ucx_receive_into(peer.get(), transfer.dst.get(), &receiving, patiently));
  }
  return expected.mismatch();
}

// More chunks than there are slots, packed on the way out and not on the way back, or the reverse.
void check_many_chunks(const Connection &peer, Memory memory) {
  const Shape shape{1201, 1103};
  const Layout rows = dense(dtype("int64"), shape), columns = strided(dtype("int64"), shape, {1, -shape[0]});
  const Operand first(memory, rows), transposed(memory, columns), last(memory, rows);
  last.set_bytes(first.bytes());
  REQUIRE(send(peer, first) == success);
  REQUIRE(receive(peer, transposed) == success);
  const Operand copied(Memory::pageable, rows);
  copied.set_bytes(first.bytes());
  must(dlf_copy(copied.get(), transposed.get(), nullptr, nullptr));
  CHECK((copied.bytes() == first.bytes()));
  must(dlf_copy(last.get(), Operand(Memory::pageable, strided(rows.dtype, shape, {0, 0})).get(), nullptr, nullptr));
  REQUIRE(send(peer, transposed) == success);
  REQUIRE(receive(peer, last) == success);
  CHECK((last.bytes() == first.bytes()));
}

void check_random_tensors(const char *transports, const std::vector<Memory> &places, int count) {
  const Setting only("UCX_TLS", transports);
  const Listener listener = listen();
  Peer process(listener, "echo");
  Connection peer = accept(listener);
  Generator random(transports[0] + places.size());
  for (int round = 0; round < rounds(count); round++) {
    const Memory to = random.pick(places), from = random.pick(places);
    const Transfer transfer = random.transfer(to, from, round % 50 ? random.shape(2000) : random.large_shape(60000));
    if (const std::string mismatch = round_trip(random, peer, transfer); !mismatch.empty())
      FAIL(transfer << mismatch);
  }
  check_many_chunks(peer, places.back());
  peer.reset();
  CHECK(process.wait() == 0);
}

// The listener must go on, and nothing be left of the connection.
void check_failing_peer(const char *transports, const std::string &role) {
  INFO(transports << ", " << role);
  const bool dies = role.starts_with("die");
  const Setting only("UCX_TLS", transports);
  const Listener listener =
      listen({.struct_size = sizeof patient, .silence_ns = dies ? patiently : 3000 * millisecond});
  const auto serve = [&] {
    const Peer process(listener, "echo");
    const Connection peer = accept(listener);
    const Operand small(Memory::pageable, dense(dtype("int8"), {3}));
    CHECK(send(peer, small) == success);
    CHECK(receive(peer, small) == success);
  };
  serve();
  const std::string before = holdings();
  {
    Peer process(listener, role.c_str());
    const Connection peer = accept(listener);
    const Operand tensor(Memory::pageable, dense(dtype("uint8"), {16 << 20}));
    const Bytes kept = tensor.bytes();
    const Outcome failure = role.ends_with("sending") ? receive(peer, tensor) : send(peer, tensor);
    CHECK(failure == disconnected(dies ? "the peer" : "silent"));
    CHECK(failure.native != 0);
    CHECK((role.ends_with("sending") || tensor.bytes() == kept));
    CHECK(send(peer, tensor) == failure);
    CHECK((!dies || process.wait() == -SIGKILL));
  }
  CHECK(holdings() == before);
  serve();
}

} // namespace

TEST_CASE("Random tensors cross shared memory") { check_random_tensors("sm", {Memory::pageable}, 400); }

TEST_CASE("Random tensors cross shared memory where processes may not read each other") {
  check_random_tensors("posix", {Memory::pageable}, 100);
}

TEST_CASE("Random tensors cross the socket") { check_random_tensors(over_socket, {Memory::pageable}, 400); }

TEST_CASE("Random tensors cross with the default settings", "[network]") {
  check_random_tensors("all", {Memory::pageable}, 200);
}

TEST_CASE("Random tensors cross UCX's TCP", "[network]") {
  check_random_tensors(over_ucx_tcp, {Memory::pageable}, 200);
}

TEST_CASE("Peers that allow UCX different transports still exchange tensors") {
  const auto [ours, theirs] =
      GENERATE(std::pair{"all", "tcp"}, std::pair{"tcp", "all"}, std::pair{"sm,tcp", "tcp"}, std::pair{"all", "self"});
  const Listener listener = listen();
  const Setting for_them("UCX_TLS", theirs);
  const Peer process(listener, "echo");
  const Setting for_us("UCX_TLS", ours);
  check_many_chunks(accept(listener), Memory::pageable);
}

TEST_CASE("Peers with different TCP segment sizes do not overrun each other's buffers") {
  const Setting only("UCX_TLS", "tcp");
  const Listener listener = listen();
  Peer process = [&] {
    // Alone, this is also below the size in which dlferry would send.
    const Setting small("UCX_TCP_RX_SEG_SIZE", "16k");
    return Peer(listener, "echo");
  }();
  Connection peer = accept(listener);
  check_many_chunks(peer, Memory::pageable);
  peer.reset();
  CHECK(process.wait() == 0);
}

TEST_CASE("Random tensors go from and to every kind of CUDA memory", "[cuda]") {
  SKIP_WITHOUT_GPU();
  check_random_tensors(GENERATE("all", over_socket), memories(), 120);
}

TEST_CASE("A peer that is killed in the middle of a tensor gives an error over TCP", "[network]") {
  for (const char *transports : {over_socket, over_ucx_tcp}) {
    check_failing_peer(transports, "die-sending");
    check_failing_peer(transports, "die-receiving");
  }
}

TEST_CASE("A peer that is killed in the middle of a tensor gives an error over shared memory") {
  check_failing_peer("sm", "die-sending");
  check_failing_peer("sm", "die-receiving");
}

TEST_CASE("A peer that falls silent in the middle of a tensor is given up") {
  check_failing_peer("sm", "stop-receiving");
  check_failing_peer(over_socket, "stop-sending");
  check_failing_peer(over_socket, "stop-receiving");
}

TEST_CASE("A tensor above 256 MiB is packed and unpacked in less", "[huge]") {
  const Pair pair;
  const Shape shape{320, 1 << 17};
  const Operand src(Memory::pageable, strided(dtype("int64"), shape, {0, 1})),
      dst(Memory::pageable, dense(dtype("int8"), shape));
  std::ofstream("/proc/self/clear_refs") << 5;
  const int64_t before = status_kib("VmHWM:");
  Meanwhile sending([&] { return send(pair.connected, src); });
  CHECK(receive(pair.accepted, dst) == success);
  CHECK(sending.result() == success);
  CHECK(status_kib("VmHWM:") - before < 256 << 10);
}
