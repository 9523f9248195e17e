// What a transfer asks of the driver. Counts stand in for timings, which belong to the benchmark.
#include "routes.hpp"

#include <catch2/generators/catch_generators.hpp>

using namespace suite;

namespace {

constexpr int64_t mib = 1 << 20;

int64_t allocations() {
  return calls("cuMemAlloc") + calls("cuMemAllocManaged") + calls("cuMemHostAlloc") + calls("cuMemHostRegister");
}

int64_t submissions() { return calls("cuLaunchKernel") + calls("cuMemcpyAsync") + calls("cuMemcpyPeerAsync"); }

// Copies every other piece of one buffer into another, in reverse, and checks the result.
void copy_pieces(const Route &route, int64_t count, int64_t bytes) {
  const Layout whole = dense(dtype("uint8"), {2 * count * bytes});
  const Operand dst(route.dst, whole), src(route.src, whole);
  Bytes expected = dst.bytes();
  const Bytes source = src.bytes();
  std::vector<dlf_tensor> pieces;
  std::vector<const dlf_tensor *> dst_list, src_list;
  pieces.reserve(2 * count);
  const auto piece = [&](const Operand &operand, int64_t index) {
    DLTensor &tensor = pieces.emplace_back(*operand.get()).dl_tensor;
    tensor.shape = &bytes;
    tensor.byte_offset += index * bytes;
    return &pieces.back();
  };
  for (int64_t i = 0; i < count; ++i) {
    const int64_t to = 2 * i, from = 2 * (count - 1 - i);
    dst_list.push_back(piece(dst, to));
    src_list.push_back(piece(src, from));
    std::copy_n(&source[whole.origin + from * bytes], bytes, &expected[whole.origin + to * bytes]);
  }
  STANDIN(standin_reset_counts)();
  must(dlf_copy_batch(count, dst_list.data(), src_list.data(), nullptr, nullptr));
  const int64_t all = calls(nullptr), submitted = submissions(), launched = calls("cuLaunchKernel");
  CHECK((dst.bytes() == expected));
  if (bytes >= mib) {
    CHECK(launched == 0);
  } else {
    const int64_t gpus = route.dst == Memory::second_gpu || route.src == Memory::second_gpu ? 2 : 1;
    CHECK(submitted <= gpus * count / 100);
    // Pageable memory has no range that one answer of the driver would cover.
    if (route.dst != Memory::pageable && route.src != Memory::pageable)
      CHECK(all <= count / 4);
  }
}

} // namespace

TEST_CASE_METHOD(Cuda, "after its first use, a direct transfer neither allocates nor waits") {
  SKIP_ON_REAL_GPU();
  const int kind = GENERATE(0, 1, 2, 3);
  for (const Route &route : direct_routes()) {
    CAPTURE(kind, route);
    const Trip trip(route);
    const Stream stream(route.home());
    const int ordinal = label_of(is_on_host(route.dst) ? route.src : route.dst).device_id;
    const Context green = kind == 3 ? green_partition(16, ordinal) : nullptr;
    dlf_options options = stream.options();
    options.stream = kind == 0 ? nullptr : kind == 1 ? DLF_STREAM_NONE : options.stream;
    options.run_on = green.get();
    trip.warm_up(options);
    STANDIN(standin_reset_counts)();
    Event done;
    for (int i = 0; i < 10; ++i) {
      done.reset();
      must(trip.call(options, Into(done)));
    }
    CHECK(allocations() == 0);
    CHECK(calls("cuStreamCreate") + calls("cuGreenCtxStreamCreate") + calls("cuEventCreate") == 0);
    CHECK(census().waits == 0);
    wait(done.get());
  }
}

TEST_CASE_METHOD(Cuda, "after its first use, a staged transfer allocates nothing") {
  SKIP_ON_REAL_GPU();
  for (const Route &route : staged_routes()) {
    CAPTURE(route);
    const Trip trip(route);
    trip.warm_up(default_options);
    STANDIN(standin_reset_counts)();
    must(trip.call(default_options));
    CHECK(allocations() + calls("cuStreamCreate") == 0);
  }
}

TEST_CASE("working memory is cached in a primary context that only the application has opened") {
  if (!in_fresh_process())
    return;
  SKIP_WITHOUT_GPU();
  SKIP_ON_REAL_GPU();
  // The two overlap, and are too large for a staging slot.
  int64_t bytes = 6 * mib;
  CUdeviceptr address = 0;
  const Current current(primary_context());
  must(cu().cuMemAlloc(&address, bytes + 256));
  dlf_tensor src{.version = {1, 0}};
  src.dl_tensor = {reinterpret_cast<void *>(address), {kDLCUDA, 0}, 1, dtype("uint8"), &bytes};
  dlf_tensor dst = src;
  dst.dl_tensor.byte_offset = 256;
  must(dlf_copy(&dst, &src, nullptr, nullptr));
  STANDIN(standin_reset_counts)();
  must(dlf_copy(&dst, &src, nullptr, nullptr));
  CHECK(allocations() + calls("cuMemFree") == 0);
  must(cu().cuMemFree(address));
}

TEST_CASE_METHOD(Cuda, "a flat copy is one call to a copy engine") {
  SKIP_ON_REAL_GPU();
  for (const Route &route : direct_routes()) {
    if (route.form != Form::flat)
      continue;
    CAPTURE(route);
    const Trip trip(route);
    STANDIN(standin_reset_counts)();
    must(trip.call(default_options));
    CHECK(calls("cuMemcpyAsync") == 1);
    CHECK(submissions() == 1);
  }
}

TEST_CASE_METHOD(Cuda, "a batch's small pieces share launches, and its large ones go to the copy engines") {
  SKIP_ON_REAL_GPU();
  for (const Memory other : memories()) {
    for (const Route &route : {Route{Memory::device, other}, Route{other, Memory::device}}) {
      CAPTURE(route);
      copy_pieces(route, 2048, 32);
      if (route.direct() || other == Memory::second_gpu)
        copy_pieces(route, 2, mib);
    }
  }
}

TEST_CASE_METHOD(Cuda, "staging reuses its slots only when the GPU has finished with them") {
  // With two threads, these sizes take each slot several times.
  if (!in_fresh_process({"DLFERRY_NUM_THREADS=2"}))
    return;
  constexpr int64_t rows = 96, columns = 4096;
  const Layout flat = dense(dtype("int64"), {rows, columns});
  const Layout padded = strided(dtype("int64"), {rows, columns}, {columns + 2, 1});
  for (const Memory other : memories()) {
    if (other != Memory::pageable && other != Memory::second_gpu)
      continue;
    for (const Layout &between : {flat, padded}) {
      CAPTURE(other, between);
      const Operand src(other, flat), middle(Memory::device, between), dst(other, flat);
      const Bytes sent = src.bytes();
      must(dlf_copy(middle.get(), src.get(), nullptr, nullptr));
      CHECK(census().queued == 0);
      must(dlf_copy(dst.get(), middle.get(), nullptr, nullptr));
      CHECK(census().queued == 0);
      CHECK(std::equal(&sent[flat.origin], &sent[flat.origin] + rows * columns * 8, &dst.bytes()[flat.origin]));
    }
  }
}

TEST_CASE_METHOD(Cuda, "staging memory does not grow with the tensor") {
  SKIP_ON_REAL_GPU();
  if (!in_fresh_process({"DLFERRY_NUM_THREADS=2"}))
    return;
  const Tensor on_host = allocate_bytes(cpu.get(), 64 * mib), on_gpu = allocate_bytes(gpu.get(), 64 * mib);
  STANDIN(standin_reset_counts)();
  const standin_census before = census();
  must(dlf_copy(on_host.get(), on_gpu.get(), nullptr, nullptr));
  must(dlf_copy(on_gpu.get(), on_host.get(), nullptr, nullptr));
  CHECK(census().peak_pinned_bytes - before.pinned_bytes <= 16 * mib);
  CHECK(census().peak_device_bytes - before.device_bytes <= 16 * mib);
}
