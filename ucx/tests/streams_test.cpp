// The stand-in runs queued work as late as it may, so a missing wait gives the old bytes.
#include "backends/cuda/application.hpp"
#include "rig.hpp"

#include <catch2/catch_test_macros.hpp>

using namespace suite;

TEST_CASE("A send in the background returns while its stream is held, and follows the work queued so far", "[cuda]") {
  SKIP_WITHOUT_GPU();
  const Pair pair;
  const Context gpu = open_context("cuda");
  dlf_options on_stream = default_options;
  on_stream.stream = info_of(gpu.get()).stream;
  const Layout layout = dense(dtype("int32"), {1000});
  const Operand fresh(Memory::device, layout, iota(1000)), src(Memory::device, layout), dst(Memory::pageable, layout);
  Event copied, sent;
  // The first copy loads the kernels, which a held stream would block.
  must(dlf_copy(dst.get(), src.get(), nullptr, nullptr));
  {
    const Gate gate(Stream::of(gpu.get()));
    must(dlf_copy(src.get(), fresh.get(), &on_stream, Into(copied)));
    const dlf_tensor *tensor = src.get();
    must(dlf_ucx_send_batch(pair.connected.get(), 1, &tensor, &on_stream, patiently, Into(sent)));
    CHECK(receive(pair.accepted, dst, 30 * millisecond) == timed_out());
  }
  CHECK(receive(pair.accepted, dst) == success);
  CHECK(outcome(dlf_event_wait(sent.get(), -1, nullptr)) == success);
  CHECK((dst.values() == iota(1000)));
}

TEST_CASE("An index on the GPU is checked before anything crosses", "[cuda]") {
  SKIP_WITHOUT_GPU();
  const Pair pair;
  const Layout three = dense(dtype("int32"), {3});
  const Operand pool(Memory::device, three, {7, 8, 9}), plain(Memory::pageable, three, {1, 2, 3});
  const Operand padded(Memory::device, three, {2, -1, 0}), wild(Memory::device, three, {2, 3, 0});
  dlf_options sending = default_options, receiving = default_options;
  sending.src_index = padded.get();
  CHECK(outcome(dlf_ucx_send(pair.accepted.get(), pool.get(), &sending, 0)) == invalid_argument("src_index[1] is -1"));
  const auto receiving_with = [&](const Operand &index) {
    receiving.dst_index = index.get();
    return outcome(dlf_ucx_receive_into(pair.accepted.get(), pool.get(), &receiving, patiently));
  };
  const Meanwhile peer([&] { return send(pair.connected, plain); });
  CHECK(receiving_with(wild) == invalid_argument("dst_index[1] is 3"));
  CHECK(receiving_with(padded) == success);
  CHECK(pool.values() == Values{3, 8, 1});
}

TEST_CASE("Sending and receiving come after the work that is queued on the stream", "[cuda]") {
  SKIP_WITHOUT_GPU();
  const Pair pair;
  const Context gpu = open_context("cuda");
  dlf_options on_stream = default_options;
  on_stream.stream = info_of(gpu.get()).stream;
  const Layout layout = dense(dtype("int32"), {1000});
  const Operand fresh(Memory::device, layout, iota(1000)), other(Memory::device, layout);
  const auto queue_copy = [&](const Operand &dst, const Operand &src) {
    Event done;
    must(dlf_copy(dst.get(), src.get(), &on_stream, Into(done)));
  };
  // UCX takes pinned memory as it is, and device memory here is packed.
  for (const Memory memory : {Memory::pinned, Memory::device}) {
    const Operand src(memory, layout), dst(memory, layout);
    queue_copy(src, fresh);
    const Operand plain(Memory::pageable, layout);
    Meanwhile sending([&] { return outcome(dlf_ucx_send(pair.connected.get(), src.get(), &on_stream, patiently)); });
    REQUIRE(receive(pair.accepted, plain) == success);
    REQUIRE(sending.result() == success);
    CHECK((plain.values() == iota(1000)));

    queue_copy(dst, other);
    const Meanwhile again([&] { return send(pair.connected, plain); });
    CHECK(outcome(dlf_ucx_receive_into(pair.accepted.get(), dst.get(), &on_stream, patiently)) == success);
    must(cu().cuStreamSynchronize(static_cast<CUstream>(on_stream.stream)));
    CHECK((dst.values() == iota(1000)));
  }
}
