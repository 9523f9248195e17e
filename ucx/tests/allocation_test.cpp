// Fails each of the library's own allocations in turn. UCX and libdlferry allocate by other means.
#include "rig.hpp"

#include <catch2/catch_test_macros.hpp>

#include <atomic>
#include <cstdlib>

using namespace suite;

namespace {

constinit std::atomic<int64_t> live_blocks = 0;
// How many more of this thread's allocations succeed; negative is all.
constinit thread_local int64_t allowance = -1;
constinit thread_local bool for_good = false, refused = false;

struct Fault {
  int64_t after;
  bool for_good;
};

int32_t code_under(Fault fault, const std::function<dlf_error *()> &call) {
  refused = false, for_good = fault.for_good, allowance = fault.after;
  dlf_error *const error = call();
  allowance = -1;
  const int32_t code = dlf_error_code(error);
  dlf_error_release(error);
  return code;
}

// `attempt` makes one call under the fault, lets go of all that it made, and returns that call's code.
void fail_each_step(const std::function<int32_t(Fault)> &attempt) {
  REQUIRE(attempt({-1, false}) == 0);
  const std::string held = holdings();
  for (Fault fault{0, false};; fault.after += fault.for_good, fault.for_good = !fault.for_good) {
    const int64_t before = live_blocks;
    const int32_t code = attempt(fault);
    const int64_t leaked = live_blocks - before;
    INFO("allocation " << fault.after << (fault.for_good ? " and all later ones" : ""));
    CHECK(code == (refused ? DLF_ERROR_OUT_OF_MEMORY : 0));
    CHECK(leaked == 0);
    if (!refused) {
      CHECK(fault.after > 0);
      break;
    }
  }
  CHECK(holdings() == held);
}

// The other side runs until its peer has ended one way or the other.
int32_t transfer_under(Fault fault, bool of_sender, bool into_new) {
  const Pair pair;
  const Operand src(Memory::pageable, strided(dtype("int8"), {3, 2}, {1, 3})),
      dst(Memory::pageable, dense(dtype("int16"), {3, 2}));
  const Context cpu = open_context("cpu");
  Tensor made;
  const std::function sending = [&] { return dlf_ucx_send(pair.connected.get(), src.get(), nullptr, patiently); };
  const std::function receiving = [&] {
    return into_new ? dlf_ucx_receive(pair.accepted.get(), Into(made), cpu.get(), nullptr, patiently)
                    : dlf_ucx_receive_into(pair.accepted.get(), dst.get(), nullptr, patiently);
  };
  const Meanwhile other([&] { return outcome(of_sender ? receiving() : sending()); });
  const int32_t code = code_under(fault, of_sender ? sending : receiving);
  dlf_ucx_connection_close((of_sender ? pair.connected : pair.accepted).get());
  return code;
}

} // namespace

// NOLINTBEGIN(cppcoreguidelines-no-malloc): these are the allocator
void *operator new(size_t size) {
  if (allowance == 0) {
    refused = true;
    allowance = for_good ? 0 : -1;
    throw std::bad_alloc();
  }
  allowance -= allowance > 0;
  void *const block = std::malloc(size);
  if (!block)
    throw std::bad_alloc();
  live_blocks++;
  return block;
}

void *operator new(size_t size, const std::nothrow_t &) noexcept {
  live_blocks++;
  return std::malloc(size);
}

void operator delete(void *block) noexcept {
  live_blocks -= block != nullptr;
  std::free(block);
}
// NOLINTEND(cppcoreguidelines-no-malloc)

void operator delete(void *block, size_t) noexcept { operator delete(block); }

TEST_CASE("A send or receive that runs out of memory says so and leaks nothing", "[faults]") {
  const Setting lightest("UCX_TLS", over_socket);
  fail_each_step([](Fault fault) { return transfer_under(fault, true, false); });
  fail_each_step([](Fault fault) { return transfer_under(fault, false, false); });
  fail_each_step([](Fault fault) { return transfer_under(fault, false, true); });
}

TEST_CASE("Starting a call in the background without memory says so and leaks nothing", "[faults]") {
  const Setting lightest("UCX_TLS", over_socket);
  fail_each_step([](Fault fault) {
    const Pair pair;
    const Context cpu = open_context("cpu");
    dlf_ucx_batch *batch = nullptr;
    Event done;
    const int32_t code = code_under(fault, [&] {
      return dlf_ucx_receive_batch(pair.accepted.get(), -1, &batch, cpu.get(), nullptr, -1, Into(done));
    });
    dlf_ucx_batch_release(batch);
    return code;
  });
}

TEST_CASE("A listen, accept or connect that runs out of memory says so and leaks nothing", "[faults]") {
  const Setting lightest("UCX_TLS", over_socket);
  fail_each_step([](Fault fault) {
    dlf_ucx_listener *listener = nullptr;
    const int32_t code = code_under(fault, [&] { return dlf_ucx_listen(nullptr, 0, token, nullptr, &listener); });
    dlf_ucx_listener_release(listener);
    return code;
  });
  for (const bool of_listener : {true, false})
    fail_each_step([&](Fault fault) {
      const Listener listener = listen();
      const int32_t port = dlf_ucx_listener_port(listener.get());
      dlf_ucx_connection *accepted = nullptr, *connected = nullptr;
      const std::function accepting = [&] { return dlf_ucx_accept(listener.get(), patiently, &accepted); };
      const std::function connecting = [&] {
        return dlf_ucx_connect(nullptr, port, token, &patient, patiently, &connected);
      };
      Meanwhile other([&] { return outcome(of_listener ? connecting() : accepting()); });
      const int32_t code = code_under(fault, of_listener ? accepting : connecting);
      dlf_ucx_listener_close(listener.get());
      other.result();
      dlf_ucx_connection_release(accepted);
      dlf_ucx_connection_release(connected);
      return code;
    });
}
