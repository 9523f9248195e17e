// What the two ends of a connection promise, with both in this process.
#include "rig.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <dlferry/plugin.h>

#include <atomic>
#include <cstring>
#include <sys/wait.h>
#include <unistd.h>

using namespace suite;

namespace {

Operand host(const char *type, const Shape &shape) { return {Memory::pageable, dense(dtype(type), shape)}; }

Outcome in_slices(const std::function<Outcome()> &call) {
  Outcome result = call();
  while (result.code == DLF_ERROR_TIMEOUT)
    result = call();
  return result;
}

} // namespace

TEST_CASE("A call that times out has done nothing") {
  const Pair pair;
  for (int i = 0; i < 3; i++) {
    CHECK(receive(pair.accepted, host("int8", {1}), i * millisecond) == timed_out("did not send"));
    CHECK(send(pair.connected, host("int8", {1}), i * millisecond) == timed_out("did not receive"));
  }
  Meanwhile also_sending([&] { return send(pair.accepted, host("int8", {1}), 20 * millisecond); });
  CHECK(send(pair.connected, host("int8", {1}), 20 * millisecond) == timed_out());
  CHECK(also_sending.result() == timed_out());
  CHECK(try_out(pair.connected, pair.accepted) == "");
  CHECK(try_out(pair.accepted, pair.connected) == "");
}

TEST_CASE("Tensors arrive once and in order while both sides poll") {
  const Pair pair;
  const Layout layout = dense(dtype("int32"), {});
  Meanwhile sending([&] {
    Outcome result;
    for (int i = 0; i < 60 && !result.code; i++) {
      const Operand src(Memory::pageable, layout, {1.0L * i});
      result = in_slices([&] { return send(pair.connected, src, 0); });
    }
    return result;
  });
  const Operand dst(Memory::pageable, layout);
  for (int i = 0; i < 60; i++) {
    // About when the sender gives up.
    usleep(i % 2 ? 0 : 9000 + 50 * i);
    REQUIRE(in_slices([&] { return receive(pair.accepted, dst, i % 3 * millisecond); }) == success);
    REQUIRE(dst.values()[0] == i);
  }
  CHECK(sending.result() == success);
}

TEST_CASE("A tensor that does not fit is refused on both sides, and the next one follows") {
  const Pair pair({.struct_size = sizeof patient, .max_bytes = 100, .silence_ns = patiently});
  const auto check = [&](const Operand &src, const std::function<Outcome()> &receiving, const Outcome &expected) {
    const Bytes kept = src.bytes();
    Meanwhile sending([&] { return send(pair.connected, src); });
    CHECK(receiving() == expected);
    CHECK(sending.result() == (expected.code ? Outcome{DLF_ERROR_INVALID_ARGUMENT, expected.message} : success));
    CHECK((src.bytes() == kept));
    CHECK(try_out(pair.connected, pair.accepted) == "");
  };
  const Operand dst = host("float32", {20, 3});
  const Bytes before = dst.bytes();
  const auto into = [&] { return receive(pair.accepted, dst); };
  check(host("float32", {3, 20}), into, invalid_argument("[3, 20]"));
  check(host("complex64", {20, 3}), into, unsupported("complex64"));
  CHECK((dst.bytes() == before));
  check(host("float32", {20, 3}), into, success);

  dlf_options options = default_options;
  const auto anew = [&] {
    Tensor result;
    return outcome(dlf_ucx_receive(pair.accepted.get(), Into(result), open_context("cpu").get(), &options, patiently));
  };
  check(host("int8", {100}), anew, success);
  check(host("int8", {101}), anew, invalid_argument("101 bytes, but the receiver's limit, max_bytes, is 100"));
  check({Memory::pageable, strided(dtype("int8"), {int64_t{1} << 50}, {0})}, anew, invalid_argument("max_bytes"));
  options.dtype = dtype("int16");
  check(host("int8", {51}), anew, invalid_argument("102 bytes"));
  options.dtype = dtype("int8", 4);
  check(host("int8", {5}), anew, invalid_argument("lanes"));
}

TEST_CASE("Unusual tensors cross like any other") {
  const Pair pair;
  const auto check = [&](const Transfer &transfer) {
    const Expected expected(transfer);
    Meanwhile sending([&] { return send(pair.connected, transfer.src); });
    CHECK(receive(pair.accepted, transfer.dst) == success);
    CHECK(sending.result() == success);
    CHECK(expected.mismatch() == "");
  };
  Shape most(64, 1);
  most[7] = 3;
  const Layout with_lanes = dense(dtype("int8", 4), most);
  check({{Memory::pageable, with_lanes}, {Memory::pageable, dense(dtype("int16", 4), most)}});
  const Operand from_cupy(Memory::pageable, strided(dtype("float32"), {9}, {-1}));
  from_cupy->strides[0] = (int64_t{1} << 62) - 1;
  check({host("float32", {9}), from_cupy});
  const Transfer empty{host("int8", {1, 1, 0}), host("int8", {1, 1, 0})};
  for (const Operand &side : {empty.dst, empty.src})
    side->shape[0] = side->shape[1] = INT64_MAX;
  check(empty);
}

TEST_CASE("Several chunks go from and to a plugin's buffers") {
  must(dlf_plugin_load(std::getenv("DLFERRY_EXAMPLE_PLUGIN"), nullptr));
  const Pair pair;
  const Operand first = host("int64", {700, 500}), last = host("int64", {700, 500});
  last.set_bytes(first.bytes());
  std::memset(static_cast<char *>(last->data) + last->byte_offset, 0, 700 * 500 * 8);
  Tensor there, here;
  must(dlf_clone(Into(there), first.get(), open_context("example:0").get(), nullptr, nullptr));
  Meanwhile sending([&] { return outcome(dlf_ucx_send(pair.connected.get(), there.get(), nullptr, patiently)); });
  must(dlf_ucx_receive(pair.accepted.get(), Into(here), open_context("example:1").get(), nullptr, patiently));
  CHECK(sending.result() == success);
  must(dlf_copy(last.get(), here.get(), nullptr, nullptr));
  CHECK((last.bytes() == first.bytes()));
}

TEST_CASE("A wrong call is refused before any peer is waited for") {
  const Pair pair;
  dlf_ucx_connection *const connection = pair.connected.get();
  const Operand tensor = host("int8", {2, 2});
  const Context cpu = open_context("cpu");
  const auto check = [&](const std::function<void(dlf_options &)> &spoil, const Outcome &expected) {
    dlf_options options = default_options;
    spoil(options);
    auto *result = stale<dlf_tensor>();
    CHECK(outcome(dlf_ucx_send(connection, tensor.get(), &options, patiently)) == expected);
    CHECK(outcome(dlf_ucx_receive_into(connection, tensor.get(), &options, patiently)) == expected);
    CHECK(outcome(dlf_ucx_receive(connection, &result, cpu.get(), &options, patiently)) == expected);
    CHECK(!result);
  };
  const std::array<int32_t, 2> axes{0, 2};
  check([](dlf_options &options) { options.struct_size = 8; }, invalid_argument("struct_size"));
  check([](dlf_options &options) { options.flags = 1 << 20; }, unsupported("flags"));
  check([](dlf_options &options) { options.dtype = {kDLFloat, 7, 1}; }, invalid_argument("options.dtype"));
  check([](dlf_options &options) { options.axis_count = 2; }, invalid_argument("options.axes"));
  check([](dlf_options &options) { options.axis_count = -1; }, invalid_argument("axis_count"));
  check([&](dlf_options &options) { options.axis_count = 2, options.axes = axes.data(); }, invalid_argument("axes[1]"));
  check([](dlf_options &options) { options.flags = DLF_BACKGROUND; }, invalid_argument("background"));
  check([&](dlf_options &options) { options.tensor_scale_out = tensor.get(); }, unsupported("whole tensor"));
  check([](dlf_options &options) { options.block_count = 2; }, invalid_argument("block_count"));

  CHECK(outcome(dlf_ucx_send(nullptr, tensor.get(), nullptr, 0)) == invalid_argument("connection is NULL"));
  CHECK(outcome(dlf_ucx_send(connection, nullptr, nullptr, 0)) == invalid_argument("src is NULL"));
  CHECK(outcome(dlf_ucx_receive_into(connection, nullptr, nullptr, 0)) == invalid_argument("dst is NULL"));
  Tensor result;
  CHECK(outcome(dlf_ucx_receive(connection, Into(result), nullptr, nullptr, 0)) == invalid_argument("to is NULL"));
  dlf_options uncounted = default_options;
  uncounted.axes = axes.data();
  CHECK(outcome(dlf_ucx_send(connection, tensor.get(), &uncounted, patiently)) == invalid_argument("axis_count"));
  dlf_tensor without_memory = *tensor.get();
  without_memory.dl_tensor.data = nullptr;
  CHECK(outcome(dlf_ucx_send(connection, &without_memory, nullptr, patiently)) == invalid_argument("NULL"));
  CHECK(outcome(dlf_ucx_receive_into(connection, &without_memory, nullptr, patiently)) == invalid_argument("NULL"));
  tensor.get()->flags = DLPACK_FLAG_BITMASK_READ_ONLY;
  CHECK(receive(pair.connected, tensor) == invalid_argument("read-only"));
  tensor->ndim = 65;
  CHECK(send(pair.connected, tensor) == invalid_argument("65 axes"));
  tensor.get()->version.major = 2;
  CHECK(send(pair.connected, tensor) == unsupported("DLPack 2"));
  CHECK(try_out(pair.connected, pair.accepted) == "");
}

TEST_CASE("Closing ends the calls of other threads and of the peer") {
  const Pair pair;
  Meanwhile first([&] { return receive(pair.accepted, host("int8", {1}), -1); });
  Meanwhile second([&] { return receive(pair.accepted, host("int8", {1}), -1); });
  Meanwhile peer([&] { return receive(pair.connected, host("int8", {1}), -1); });
  usleep(20000);
  dlf_ucx_connection_close(pair.accepted.get());
  dlf_ucx_connection_close(pair.accepted.get());
  for (const Outcome &ended :
       {first.result(), second.result(), peer.result(), send(pair.connected, host("int8", {1}))}) {
    CHECK(ended == disconnected("closed"));
    CHECK(ended.native == 0);
  }
}

TEST_CASE("Either side may close while chunks are being copied") {
  const Setting only("UCX_TLS", GENERATE(over_shared_memory, over_socket, over_ucx_tcp));
  const DLDataType type = dtype("uint8");
  const int64_t size = 32 << 20;
  const Context cpu = open_context("cpu");
  for (int round = 0; round < 16; round++) {
    const Pair pair;
    std::atomic<bool> flowing = false;
    // The tensor is freed as soon as a call has failed.
    const auto until_failure = [&](const std::function<dlf_error *(const dlf_tensor *)> &call) {
      Tensor tensor;
      Outcome result = outcome(dlf_tensor_alloc(cpu.get(), &type, 1, &size, Into(tensor)));
      for (; !result.code; flowing = true)
        result = outcome(call(tensor.get()));
      return result;
    };
    Meanwhile sending([&] {
      return until_failure([&](auto *src) { return dlf_ucx_send(pair.connected.get(), src, nullptr, patiently); });
    });
    Meanwhile receiving([&] {
      return until_failure(
          [&](auto *dst) { return dlf_ucx_receive_into(pair.accepted.get(), dst, nullptr, patiently); });
    });
    while (!flowing)
      usleep(100);
    usleep(500 + 150 * round);
    dlf_ucx_connection_close((round % 2 ? pair.accepted : pair.connected).get());
    CHECK(sending.result() == disconnected());
    CHECK(receiving.result() == disconnected());
  }
}

TEST_CASE("A forked child neither uses nor harms its parent's connections") {
  const Listener listener = listen();
  Pair pair(listener);
  const Operand tensor = host("int8", {1});
  const pid_t child = fork();
  if (child == 0) {
    const bool refused = send(pair.connected, tensor) == disconnected("forked");
    pair.connected.reset();
    dlf_ucx_listener_close(listener.get());
    dlf_ucx_connection *made = nullptr;
    const int32_t port = dlf_ucx_listener_port(listener.get());
    _exit(refused && outcome(dlf_ucx_connect(nullptr, port, token, nullptr, 0, &made)) == unavailable("forked") ? 0
                                                                                                                : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
  CHECK(try_out(pair.connected, pair.accepted) == "");
  const Pair next(listener);
}
