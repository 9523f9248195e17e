// Listeners and connections against peers whose messages the test writes itself.
#include "handshake.hpp"
#include "rig.hpp"
#include "shared_slots.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <list>
#include <sys/socket.h>

using namespace suite;
namespace ucx = dlf::ucx;
using ucx::Direction;
using ucx::Kind;

namespace {

ucx::Endpoint endpoint_of(const Listener &listener) {
  return {"127.0.0.1", static_cast<uint16_t>(dlf_ucx_listener_port(listener.get()))};
}

ucx::Message vector_of(uint32_t serial, int64_t size) {
  return {Kind::describe, serial, {{1, dtype("uint8"), {size}, {1}, {0}}}};
}

struct ScriptedPeer {
  explicit ScriptedPeer(ucx::Socket socket) : channel(std::make_unique<ucx::Channel>(std::move(socket), patiently)) {}
  // Only opens the socket.
  explicit ScriptedPeer(const Listener &listener)
      : ScriptedPeer(ucx::Socket::connect(endpoint_of(listener), ucx::never)) {}
  // Makes the whole handshake, and gives the listener's end of the connection.
  ScriptedPeer(const Listener &listener, Connection &accepted) {
    const Meanwhile accepting([&] { return accepted = accept(listener), success; });
    ucx::Session session = ucx::client_handshake(endpoint_of(listener), token, patiently, ucx::never);
    channel = std::move(session.channel);
    inboxes = std::move(session.inboxes);
    uses_ucx = session.ucx != nullptr;
    transport = uses_ucx ? std::move(session.ucx) : ucx::make_socket_transport(*inboxes);
  }

  void write(const Bytes &bytes) const {
    ::send(channel->socket().descriptor(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
  }
  void write(const ucx::Message &message) const { write(ucx::encode(message)); }
  void stop_writing() const { shutdown(channel->socket().descriptor(), SHUT_WR); }
  ucx::Message read() const {
    std::optional<ucx::Message> message;
    while (!(message = channel->poll()))
      if (!channel->await(POLLIN, channel->silence_deadline()))
        ucx::fail_silent();
    return *message;
  }
  void start_send(uint32_t serial, Bytes &bytes, int64_t size) const {
    transport->start_send(serial, 0, {{{bytes.data(), static_cast<size_t>(size)}}, size});
  }

  void say_hello() {
    const ucx::Bytes32 nonce = ucx::random_nonce();
    exchange = std::make_unique<ucx::KeyExchange>(ucx::Role::client, token, nonce);
    write(hello = {.kind = Kind::hello, .nonce = nonce, .public_key = exchange->public_key()});
  }
  // Reads the challenge, and returns the right response to it.
  ucx::Message response() const { return {.kind = Kind::response, .proof = exchange->proofs(read().public_key).ours}; }
  // Returns the listener's address.
  ucx::Message authenticate() {
    say_hello();
    write(response());
    ucx::require_kind(read(), Kind::admit);
    return read();
  }
  // Makes an offer, and waits until the receiver is ready.
  void offer(uint32_t serial) const {
    write({Kind::offer, serial});
    while (read().kind == Kind::query)
      write({Kind::renew, serial});
  }
  // Offers a vector of uint8, and returns the receiver's answer.
  Kind offer(uint32_t serial, int64_t size) const {
    offer(serial);
    write(vector_of(serial, size));
    return read().kind;
  }
  // Answers the next offer.
  void accept_with(const std::vector<ucx::Cut> &cuts, uint64_t bits = 0) const {
    write({Kind::ready, read().serial});
    write({.kind = Kind::accept, .serial = read().serial, .cuts = cuts, .number = bits});
  }

  std::unique_ptr<ucx::Channel> channel;
  std::unique_ptr<ucx::Inboxes> inboxes;
  std::unique_ptr<ucx::Transport> transport;
  bool uses_ucx = false;
  std::unique_ptr<ucx::KeyExchange> exchange;
  ucx::Message hello{};
};

Outcome refusal(const ucx::Message &message) {
  return message.kind == Kind::refuse ? Outcome{static_cast<int32_t>(message.number), message.bytes} : success;
}

ScriptedPeer accept_scripted(const ucx::Socket &listening) {
  pollfd watched{listening.descriptor(), POLLIN};
  ucx::await({&watched, 1}, ucx::never);
  return ScriptedPeer(listening.accept().value());
}

} // namespace

TEST_CASE("A listener turns away clients without the token, says why, and goes on serving") {
  const Listener listener = listen();
  const int32_t port = dlf_ucx_listener_port(listener.get());
  // UCX keeps a few descriptors from its first use on.
  std::ignore = Pair(listener);
  const std::string before = holdings();
  CHECK(try_accept(listener, 0) == timed_out("no peer"));
  CHECK(try_connect(port, token, 0) == timed_out("within the timeout"));
  {
    Meanwhile serving([&] { return try_accept(listener, patiently); });
    for (const char *wrong : {"secreT", "secre", "secretsecret"})
      CHECK(try_connect(port, wrong) == invalid_argument("the token is wrong"));
    const std::vector<std::pair<Bytes, Outcome>> openings{
        {from_hex("444c4655 0100 0100 00000000 06000000 736563726574"), unsupported("upgrade dlferry")},
        {from_hex("444c4655 0200 0100 00000000 ffffff7f"), disconnected("announces 2147483647 bytes")},
        {from_hex("444c4655 0200 0b00 00000000 00001000"), disconnected("announces 1048576 bytes")},
        {from_hex("444c4655 0200 0100 00000000 40000000 7365"), disconnected("truncated")},
        {from_hex("474554202f0d0a"), disconnected("not of dlferry's protocol")}};
    for (const auto &[bytes, expected] : openings) {
      const ScriptedPeer client(listener);
      client.write(bytes);
      client.stop_writing();
      CHECK(refusal(client.read()) == expected);
    }
    for (const Kind kind : {Kind::hello, Kind::response, Kind::address, Kind::chunk}) {
      const ScriptedPeer client(listener);
      // A key of zeros is the identity, which would give the same shared secret for every token.
      client.write({kind});
      CHECK(refusal(client.read()) == disconnected(kind == Kind::hello ? "invalid public key" : "unexpected"));
    }
    std::list<ScriptedPeer> silent;
    for (int i = 0; i < 100; i++)
      silent.emplace_back(listener);
    CHECK(try_connect(port, token) == success);
    CHECK(serving.result() == success);
    CHECK_THROWS(silent.front().read());
  }
  dlf_ucx_listener_close(listener.get());
  CHECK(holdings() == before);
}

TEST_CASE("A proof is good only for its own connection and its own side") {
  const Listener listener = listen();
  const Meanwhile serving([&] { return try_accept(listener, patiently); });
  ScriptedPeer first(listener);
  first.say_hello();
  const ucx::Message response = first.response();
  for (const bool replays : {true, false}) {
    const ScriptedPeer second(listener);
    second.write(first.hello);
    const ucx::Message challenge = second.read();
    second.write(replays ? response : ucx::Message{.kind = Kind::response, .proof = challenge.proof});
    CHECK(refusal(second.read()) == invalid_argument("the token is wrong"));
  }
  first.write(response);
  CHECK(first.read().kind == Kind::admit);
  dlf_ucx_listener_close(listener.get());
}

TEST_CASE("A client gives no proof and no address to a listener that lacks the token") {
  const ucx::Socket listening = ucx::Socket::listen({"127.0.0.1", 0});
  Meanwhile connecting([&] { return try_connect(listening.port(), token); });
  const ScriptedPeer impostor = accept_scripted(listening);
  const ucx::Message hello = impostor.read();
  const ucx::KeyExchange guess(ucx::Role::server, "secreT", hello.nonce);
  impostor.write(
      {.kind = Kind::challenge, .public_key = guess.public_key(), .proof = guess.proofs(hello.public_key).ours});
  CHECK(refusal(impostor.read()) == invalid_argument("the token is wrong"));
  CHECK_THROWS(impostor.read());
  CHECK(connecting.result() == invalid_argument("is not the listener that was meant"));
}

TEST_CASE("A burst of clients that are slow to answer their challenges waits for room") {
  const Listener listener = listen();
  std::list<ScriptedPeer> clients;
  for (int i = 0; i < 70; i++)
    clients.emplace_back(listener).say_hello();
  const Meanwhile serving([&] { return try_accept(listener, patiently); });
  // The last gets its challenge only once the first six have used up their time.
  CHECK(clients.back().read().kind == Kind::challenge);
  CHECK(clients.front().read().kind == Kind::challenge);
  CHECK_THROWS(clients.front().read());
  const ScriptedPeer &kept = *std::next(clients.begin(), 6);
  kept.write(kept.response());
  CHECK(kept.read().kind == Kind::admit);
  dlf_ucx_listener_close(listener.get());
}

TEST_CASE("A client that stalls after its proof delays no other, and is dropped when its time is up") {
  const bool short_limit = GENERATE(false, true);
  const Listener listener =
      listen({.struct_size = sizeof patient, .silence_ns = short_limit ? 50 * millisecond : int64_t{-1}});
  Meanwhile serving([&] { return try_accept(listener, patiently); });
  ScriptedPeer stalled(listener);
  stalled.authenticate();
  if (short_limit) {
    CHECK(refusal(stalled.read()) == disconnected("silent"));
    dlf_ucx_listener_close(listener.get());
  } else {
    CHECK(try_connect(dlf_ucx_listener_port(listener.get()), token) == success);
    CHECK(serving.result() == success);
    // A later accept goes on with its handshake.
    stalled.write({Kind::address});
    CHECK(try_accept(listener, patiently) == success);
  }
}

#ifdef __SANITIZE_ADDRESS__
// UCX 1.22 loses this table when it cannot attach to a peer's shared memory. A lost endpoint would still be reported.
extern "C" [[gnu::visibility("default")]] const char *__lsan_default_suppressions() {
  return "leak:kh_resize_uct_mm_remote_seg";
}
#endif

TEST_CASE("A listener whose UCX cannot reach a client tells it to use the socket") {
  const Listener listener = listen();
  // The address of a worker that has gone.
  const ucx::Message address = [&] {
    ScriptedPeer unused(listener);
    ucx::Inboxes inboxes(*unused.channel);
    return ucx::UcxTransport(inboxes, ucx::UcxConfig(true)).address();
  }();
  Connection connection;
  Meanwhile serving([&] { return connection = accept(listener), success; });
  ScriptedPeer client(listener);
  client.authenticate();
  client.write(address);
  const ucx::Message notice = client.read();
  CHECK((notice.kind == Kind::address && notice.bytes.empty()));
  REQUIRE(serving.result() == success);
  Meanwhile receiving([&] { return receive(connection, {Memory::pageable, dense(dtype("uint8"), {1})}); });
  CHECK(client.offer(1, 1) == Kind::accept);
  uint8_t seven = 7;
  client.channel->write_chunk(1, {{&seven, 1}});
  client.write({Kind::sent, 1});
  CHECK(receiving.result() == success);
}

TEST_CASE("A side that is told to use the socket stops using UCX") {
  const Listener listener = listen();
  Connection connection;
  const ScriptedPeer peer(listener, connection);
  REQUIRE(peer.uses_ucx);
  peer.write({Kind::address});
  Meanwhile sending([&] { return send(connection, {Memory::pageable, dense(dtype("uint8"), {1})}); });
  peer.accept_with({{1, {1}, {0}}});
  CHECK(peer.read().kind == Kind::chunk);
  peer.write({Kind::done, 1});
  CHECK(sending.result() == success);
}

TEST_CASE("UCX carries the chunks where it can, and its TCP only for those who name it") {
  const auto [transports, uses_ucx] = GENERATE(std::pair{"all", true}, std::pair{"^cma", true}, std::pair{"^sm", false},
                                               std::pair{"self", false}, std::pair{"tcp", true});
  const Setting only("UCX_TLS", transports);
  const Listener listener = listen();
  Connection connection;
  CHECK(ScriptedPeer(listener, connection).uses_ucx == uses_ucx);
}

TEST_CASE("A sender may write to its receiver only where UCX has nothing but TCP") {
  const auto [transports, only_tcp] =
      GENERATE(std::pair{"tcp", true}, std::pair{"tcp,cuda_copy,self", true}, std::pair{"sm,tcp", false},
               std::pair{"tcp,cuda_ipc", false}, std::pair{"^sm", false}, std::pair{"all", false});
  const Setting only("UCX_TLS", transports);
  CHECK(ucx::UcxConfig(true).uses_only_tcp() == only_tcp);
}

TEST_CASE("Closing a listener ends an accept, even in the middle of a handshake") {
  const Listener listener = listen();
  Meanwhile waiting([&] { return try_accept(listener, -1); });
  ScriptedPeer stalled(listener);
  stalled.authenticate();
  CHECK(try_accept(listener, 0) == timed_out("another thread"));
  dlf_ucx_listener_close(listener.get());
  CHECK(waiting.result() == disconnected("closed"));
  CHECK(try_accept(listener, 0) == disconnected("closed"));
}

TEST_CASE("A connect tells a listener of version 1 from one that is not there") {
  const ucx::Socket older = ucx::Socket::listen({"127.0.0.1", 0});
  const int32_t port = older.port();
  Meanwhile connecting([&] { return try_connect(port, token); });
  const ScriptedPeer listener = accept_scripted(older);
  listener.write(from_hex("444c4655 0100 0700 00000000 0a000000 0200000000000000 6e6f"));
  CHECK(connecting.result() == unsupported("upgrade dlferry"));
  dlf_ucx_listener *second = nullptr;
  CHECK(outcome(dlf_ucx_listen(nullptr, port, token, nullptr, &second)) == unavailable("cannot listen"));
  older.shut_down();
  CHECK(try_connect(port, token) == unavailable("refused"));
}

TEST_CASE("A peer that has been admitted is still checked") {
  const Setting only("UCX_TLS", GENERATE(over_shared_memory, over_socket));
  const Listener listener = listen();
  const Operand tensor(Memory::pageable, dense(dtype("uint8"), {100}));
  const auto check = [&](bool sends, const std::function<void(ScriptedPeer &)> &script, const Outcome &expected) {
    Connection connection;
    ScriptedPeer peer(listener, connection);
    Meanwhile calling([&] { return sends ? send(connection, tensor) : receive(connection, tensor); });
    script(peer);
    CHECK(calling.result() == expected);
    CHECK(receive(connection, tensor) == disconnected(expected.message.c_str()));
  };
  const auto writing = [](const char *hex) {
    return [hex](ScriptedPeer &peer) { peer.write(from_hex(hex)), peer.channel->socket().shut_down(); };
  };
  check(false, writing("444c4655 0200 0b00 01000000 11000000 0108"), disconnected("truncated"));
  check(false, writing("444c4655 0200 0600 01000000 00000001"), disconnected("announces"));
  check(false, writing("444c4655 0300 0600 01000000 00000000"), unsupported("version 3"));
  check(false, writing("444c4655 0200 0e00 01000000 00000000"), disconnected("unexpected"));
  check(false, writing("444c4655 0200 0900 01000000 00000000"), disconnected("unexpected"));
  const auto asking_for = [](const std::vector<ucx::Cut> &cuts) {
    return [cuts](ScriptedPeer &peer) { peer.accept_with(cuts); };
  };
  check(true, asking_for({{1, {101}, {0}}}), disconnected("does not fit"));
  check(true, asking_for({{1, {100}, {0}, true}}), disconnected("does not fit"));
  check(true, asking_for({{2, {100}, {0}}}), disconnected("counts that do not fit"));
  check(true, asking_for({}), disconnected("counts that do not fit"));
  if (std::getenv("UCX_TLS") == std::string_view(over_socket))
    check(
        true, [](ScriptedPeer &peer) { peer.accept_with({{1, {100}, {0}}}, ucx::accept_shared_slots); },
        disconnected("shared slots"));
  else
    check(
        true, [](ScriptedPeer &peer) { peer.accept_with({{1, {100}, {0}}}, ucx::accept_spliced_slots); },
        disconnected("spliced slots"));
  const auto flooding = [](ScriptedPeer &peer) {
    for (int i = 0; i < 1100; i++)
      peer.write({Kind::done});
  };
  check(false, flooding, disconnected("unexpected"));
  Bytes bytes(101);
  const bool on_socket = std::getenv("UCX_TLS") == std::string_view(over_socket);
  for (const int64_t size : {99, 101}) {
    const auto miscounting = [&](ScriptedPeer &peer) {
      peer.offer(1, 100);
      peer.start_send(1, bytes, size);
      // UCX progresses until the receiver gives up.
      CHECK_THROWS(peer.transport->read_message(Direction::send));
    };
    check(false, miscounting, disconnected(on_socket ? "instead of 100" : size < 100 ? "lacks 1 bytes" : "truncated"));
  }
}

TEST_CASE("A receiver maps only slots that its sender has made, and only where UCX would take more copies") {
  const Listener listener = listen();
  const std::unique_ptr<ucx::SharedSlots> slots = ucx::SharedSlots::create();
  const auto takes = [&](const ucx::SlotsName &name, int64_t stride) {
    Connection connection;
    const ScriptedPeer peer(listener, connection);
    const Operand dst(Memory::pageable, strided(dtype("uint8"), {100}, {stride}));
    const Meanwhile receiving([&] { return receive(connection, dst); });
    ucx::Message description = vector_of(1, 100);
    description.slots = name;
    description.number = ucx::describe_all_dense;
    peer.offer(1);
    peer.write(description);
    const ucx::Message answer = peer.read();
    dlf_ucx_connection_close(connection.get());
    return ucx::require_kind(answer, Kind::accept).number == ucx::accept_shared_slots;
  };
  const auto [process, descriptor, key] = slots->name();
  CHECK(takes({process, descriptor, key}, 2));
  CHECK(!takes({process, descriptor, key}, 1));
  CHECK(!takes({process, descriptor, key + 2}, 2));
  CHECK(!takes({process, 0, key}, 2));
}

TEST_CASE("A receiver lets a large batch be spliced, unless it is sending, and reports each chunk") {
  const Setting only("UCX_TLS", over_socket);
  const Listener listener = listen();
  constexpr int64_t large = 32 << 20;
  const auto takes = [&](int64_t size, uint64_t bits, bool is_sending) {
    Connection connection;
    const ScriptedPeer peer(listener, connection);
    const Operand dst(Memory::pageable, dense(dtype("uint8"), {size}));
    Event sent;
    if (is_sending) {
      REQUIRE(send_batch(connection, {}, default_options, Into(sent)) == success);
      peer.write({Kind::ready, peer.read().serial});
      ucx::require_kind(peer.read(), Kind::describe);
    }
    const Meanwhile receiving([&] { return receive(connection, dst); });
    ucx::Message description = vector_of(1, size);
    description.number = bits;
    peer.offer(1);
    peer.write(description);
    const bool is_taken = peer.read().number == ucx::accept_spliced_slots;
    if (is_taken) {
      Bytes chunk(ucx::target_chunk_bytes);
      peer.start_send(1, chunk, ucx::target_chunk_bytes);
      CHECK(peer.read().kind == Kind::emptied);
    }
    dlf_ucx_connection_close(connection.get());
    return is_taken;
  };
  CHECK(takes(large, ucx::describe_may_splice, false));
  CHECK(!takes(large, ucx::describe_may_splice, true));
  CHECK(!takes(large, 0, false));
  CHECK(!takes(large - 1, ucx::describe_may_splice, false));
}

TEST_CASE("A splicing sender reuses no slot that is unread, and shows nothing of its tensor after a failure") {
  const Setting only("UCX_TLS", over_socket);
  const Listener listener = listen({.struct_size = sizeof patient, .silence_ns = 500 * millisecond});
  constexpr int64_t piece = 256 << 10, size = 16 * piece;
  const Operand src(Memory::pageable, dense(dtype("uint8"), {size}));
  auto *const data = static_cast<uint8_t *>(src->data) + src->byte_offset;
  const Bytes original(data, data + size);
  Connection connection;
  const ScriptedPeer peer(listener, connection);
  Meanwhile sending([&] { return send(connection, src); });
  peer.accept_with({{1, {piece}, {0}}}, ucx::accept_spliced_slots);
  CHECK(sending.result() == disconnected("silent"));
  std::memset(data, 0, size);
  Bytes received(piece);
  ucx::require_kind(peer.inboxes->read(Direction::receive), Kind::chunk);
  peer.channel->read_body({{received.data(), received.size()}});
  CHECK(std::equal(received.begin(), received.end(), original.begin()));
}

TEST_CASE("Splicing into a socket that has been shut down raises no signal") {
  const Setting only("UCX_TLS", over_socket);
  const Listener listener = listen();
  constexpr int64_t size = 32 << 20;
  const Operand src(Memory::pageable, dense(dtype("uint8"), {size}));
  Connection connection;
  const ScriptedPeer peer(listener, connection);
  Meanwhile sending([&] { return send(connection, src); });
  peer.accept_with({{1, {ucx::target_chunk_bytes}, {0}}}, ucx::accept_spliced_slots);
  // The socket fills up in the middle of a chunk.
  std::this_thread::sleep_for(std::chrono::milliseconds(200));
  const auto before = std::signal(SIGPIPE, SIG_DFL);
  dlf_ucx_connection_close(connection.get());
  CHECK(sending.result() == disconnected("has been closed"));
  std::signal(SIGPIPE, before);
}

TEST_CASE("Closing ends a receive in the middle of a tensor") {
  const Setting only("UCX_TLS", GENERATE(over_shared_memory, over_socket));
  const Listener listener = listen();
  Connection connection;
  const ScriptedPeer peer(listener, connection);
  Meanwhile receiving([&] { return receive(connection, {Memory::pageable, dense(dtype("uint8"), {100})}); });
  CHECK(peer.offer(1, 100) == Kind::accept);
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  dlf_ucx_connection_close(connection.get());
  CHECK(receiving.result() == disconnected("has been closed"));
}

TEST_CASE("A sender that wakes after its receiver has given up does not write to it, whatever UCX is told") {
  const Setting only("UCX_TLS", GENERATE(over_shared_memory, over_ucx_tcp)), pushing("UCX_RNDV_SCHEME", "put_zcopy");
  constexpr int64_t size = 1 << 20;
  const Listener listener = listen();
  Connection connection;
  ScriptedPeer peer(listener, connection);
  const Operand dst(Memory::pageable, dense(dtype("uint8"), {size}));
  Bytes sent(size, 7);
  Meanwhile receiving([&] { return receive(connection, dst), receive(connection, dst); });
  const auto begin = [&](uint32_t serial) {
    peer.offer(serial);
    peer.start_send(serial, sent, size);
    peer.write(vector_of(serial, size));
    CHECK(peer.read().kind == Kind::accept);
  };
  // UCX announces a chunk at once only if it has sent one before.
  begin(1);
  peer.transport->finish(Direction::send, 0);
  peer.write({Kind::sent, 1});
  CHECK(peer.transport->read_message(Direction::send).kind == Kind::done);
  std::ranges::fill(sent, 8);
  begin(2);
  // Time for the receiver to ask for the chunk.
  std::this_thread::sleep_for(std::chrono::milliseconds(200));
  dlf_ucx_connection_close(connection.get());
  CHECK(receiving.result() == disconnected("has been closed"));
  const Bytes returned = dst.bytes();
  // Starting a request is what lets the sender's UCX progress.
  for (int64_t chunk = 1; chunk < peer.transport->queue_depth(); chunk++)
    peer.transport->start_receive(0, chunk, {{{sent.data(), 1}}, 1});
  peer.transport.reset();
  CHECK((dst.bytes() == returned));
}

TEST_CASE("A sender that polls still reaches a peer whose replies take long") {
  const Listener listener = listen();
  Connection connection;
  const ScriptedPeer peer(listener, connection);
  const Meanwhile answering([&] {
    ucx::Message heard = peer.read();
    for (; heard.kind != Kind::describe; heard = peer.read())
      if (heard.kind == Kind::offer) {
        std::this_thread::sleep_for(std::chrono::milliseconds(50));
        peer.write({Kind::ready, heard.serial});
      }
    peer.write({.kind = Kind::refuse, .serial = heard.serial, .bytes = "at\nlast"});
    return success;
  });
  const Operand tensor(Memory::pageable, dense(dtype("uint8"), {1}));
  Outcome result = timed_out();
  for (int polls = 0; polls < 100 && result.code == DLF_ERROR_TIMEOUT; polls++)
    result = send(connection, tensor, 0);
  CHECK(result == invalid_argument("at?last"));
  dlf_ucx_connection_close(connection.get());
}

TEST_CASE("A receiver that polls now and then still reaches a peer whose replies take long") {
  const Listener listener = listen();
  Connection connection;
  const ScriptedPeer peer(listener, connection);
  peer.write({Kind::offer, 1});
  const Meanwhile answering([&] {
    while (peer.read().kind == Kind::query) {
      std::this_thread::sleep_for(std::chrono::milliseconds(30));
      peer.write({Kind::renew, 1});
    }
    return peer.write(vector_of(1, 2)), success;
  });
  const Operand tensor(Memory::pageable, dense(dtype("uint8"), {1}));
  Outcome result = timed_out();
  for (int polls = 0; polls < 100 && result.code == DLF_ERROR_TIMEOUT; polls++) {
    std::this_thread::sleep_for(std::chrono::milliseconds(40));
    result = receive(connection, tensor, 0);
  }
  CHECK(result == invalid_argument("refused the tensor"));
  dlf_ucx_connection_close(connection.get());
}

TEST_CASE("Wrong arguments for listening and connecting are named") {
  const auto listening = [](const char *host, int32_t port, const char *shown, const dlf_ucx_limits *limits) {
    auto *listener = stale<dlf_ucx_listener>();
    const Outcome result = outcome(dlf_ucx_listen(host, port, shown, limits, &listener));
    dlf_ucx_listener_release(listener);
    return result;
  };
  CHECK(listening(nullptr, 65536, token, nullptr) == invalid_argument("port is 65536"));
  CHECK(try_connect(0, token) == invalid_argument("port is 0"));
  CHECK(listening("", 0, token, nullptr) == invalid_argument("host is empty"));
  CHECK(listening(nullptr, 0, nullptr, nullptr) == invalid_argument("token is NULL"));
  CHECK(listening(nullptr, 0, "", nullptr) == invalid_argument("token is empty"));
  CHECK(listening(nullptr, 0, std::string(255, 'x').c_str(), nullptr) == success);
  CHECK(listening(nullptr, 0, std::string(256, 'x').c_str(), nullptr) == invalid_argument("too long"));
  std::array<dlf_ucx_limits, 2> longer{{{.struct_size = 2 * sizeof patient}}};
  CHECK(listening(nullptr, 0, token, longer.data()) == success);
  longer[1].max_bytes = 1;
  CHECK(listening(nullptr, 0, token, longer.data()) == unsupported("newer dlferry"));
  longer[0].struct_size = 16;
  CHECK(listening(nullptr, 0, token, longer.data()) == invalid_argument("struct_size is 16"));
}
