// Tensors in memory that the application has put together from several of the driver's ranges.
#include "application.hpp"
#include "support/pages.hpp"

#include <catch2/generators/catch_generators.hpp>
#include <dlferry/cuda.h>

using namespace suite;

namespace {

// The driver's granule for reservations and pools.
constexpr int64_t granule = 2 << 20;
// The tensors here are uint8 [rows, columns]. They start this far before a range's end, which so falls inside a row.
constexpr int64_t columns = 1024, lead = 1500;

struct Straddling {
  Straddling(uintptr_t boundary, DLDeviceType label, int64_t rows) : shape{rows, columns} {
    tensor.dl_tensor = {reinterpret_cast<void *>(boundary - lead), {label, 0}, 2, dtype("uint8"), shape.data()};
  }
  Straddling(const Straddling &) = delete;

  std::array<int64_t, 2> shape;
  dlf_tensor tensor{.version = {1, 0}};
};

// Writes the tensor from each kind of memory and reads it back, by a copy engine and by a kernel.
void check_round_trips(const Straddling &straddling) {
  const Shape shape{straddling.shape[0], columns};
  for (const Memory memory : memories())
    for (const Layout &layout : {dense(dtype("uint8"), shape), strided(dtype("uint8"), shape, {1, shape[0]})}) {
      CAPTURE(memory, layout.strides);
      const Operand sent(memory, layout), back(memory, layout);
      REQUIRE(outcome(dlf_copy(&straddling.tensor, sent.get(), nullptr, nullptr)) == success);
      REQUIRE(outcome(dlf_copy(back.get(), &straddling.tensor, nullptr, nullptr)) == success);
      CHECK(back.codes() == sent.codes());
    }
}

void check_array_round_trip(dlf_context *gpu, const Straddling &straddling) {
  const dlf_cuda_array_desc desc{sizeof desc, CU_AD_FORMAT_UNSIGNED_INT8, columns,
                                 static_cast<uint64_t>(straddling.shape[0])};
  dlf_cuda_array *array = nullptr;
  must(dlf_cuda_array_create(gpu, &desc, &array));
  const Operand sent(Memory::pageable, dense(dtype("uint8"), {straddling.shape[0], columns}));
  const Operand back(Memory::pageable, sent.layout());
  CHECK(outcome(dlf_cuda_array_write(array, nullptr, sent.get(), nullptr, nullptr)) == success);
  CHECK(outcome(dlf_cuda_array_read(&straddling.tensor, array, nullptr, nullptr, nullptr)) == success);
  CHECK(outcome(dlf_cuda_array_write(array, nullptr, back.get(), nullptr, nullptr)) == success);
  CHECK(outcome(dlf_cuda_array_write(array, nullptr, &straddling.tensor, nullptr, nullptr)) == success);
  CHECK(outcome(dlf_cuda_array_read(back.get(), array, nullptr, nullptr, nullptr)) == success);
  dlf_cuda_array_release(array);
  CHECK(back.codes() == sent.codes());
}

Outcome reading(const Straddling &straddling) {
  const Operand back(Memory::device, dense(dtype("uint8"), {straddling.shape[0], columns}));
  return outcome(dlf_copy(back.get(), &straddling.tensor, nullptr, nullptr));
}

// Returns its start. On the stand-in, it begins where the one before it ends.
CUdeviceptr reserve_and_map(int64_t mapped_bytes, int ordinal = 0) {
  const Current current(primary_context(ordinal));
  CUdeviceptr start = 0;
  must(STANDIN(cuMemAddressReserve)(&start, granule, 0, 0, 0));
  must(STANDIN(cuMemMap)(start, mapped_bytes, 0, 0, 0));
  return start;
}

} // namespace

TEST_CASE_METHOD(Cuda, "a tensor may lie over registrations that follow one another") {
  const DLDeviceType label = GENERATE(kDLCUDAHost, kDLCPU);
  const int64_t page = getpagesize();
  const Pages pages(4);
  const Current current(primary_context());
  for (size_t i = 0; i < 3; i++)
    must(cu().cuMemHostRegister(pages.at(i), page, CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP));
  const auto boundary = reinterpret_cast<uintptr_t>(pages.at(1));
  const Straddling over_three(boundary, label, page / columns + 3);
  check_round_trips(over_three);
  check_array_round_trip(gpu.get(), over_three);
  {
    // It is pinned like any other, so its upload is only queued.
    const Operand on_gpu(Memory::device, dense(dtype("uint8"), {over_three.shape[0], columns}));
    const Stream stream;
    const dlf_options options = stream.options();
    const Gate gate(stream);
    Event done;
    must(dlf_copy(on_gpu.get(), &over_three.tensor, &options, Into(done)));
    CHECK(gate.open());
    wait(done.get());
  }
  CHECK(reading({boundary, label, 2 * page / columns + 3}) ==
        (label == kDLCPU ? success : invalid_argument("leaves its")));
  for (size_t i = 0; i < 3; i++)
    must(cu().cuMemHostUnregister(pages.at(i)));
}

TEST_CASE_METHOD(Cuda, "a tensor may lie over reservations that follow one another, as far as they are mapped") {
  SKIP_ON_REAL_GPU();
  if (!in_fresh_process())
    return;
  reserve_and_map(granule);
  const CUdeviceptr second = reserve_and_map(granule - 4096), third = reserve_and_map(granule);
  const CUdeviceptr on_other_gpu = gpu_count() > 1 ? reserve_and_map(granule, 1) : third + granule;
  check_round_trips({second, kDLCUDA, 4});
  check_array_round_trip(gpu.get(), {second, kDLCUDA, 4});
  if (gpu_count() > 1) {
    // Large enough for a peer copy.
    const Straddling large(second, kDLCUDA, 1100);
    const Operand sent(Memory::second_gpu, dense(dtype("uint8"), {1100, columns})), back(sent.memory(), sent.layout());
    must(dlf_copy(&large.tensor, sent.get(), nullptr, nullptr));
    must(dlf_copy(back.get(), &large.tensor, nullptr, nullptr));
    CHECK(back.codes() == sent.codes());
  }
  CHECK(reading({second, kDLCUDA, granule / columns}) == invalid_argument("leaves its"));
  CHECK(reading({third - 4096, kDLCUDA, 8}) == invalid_argument("leaves its"));
  CHECK(reading({on_other_gpu, kDLCUDA, 4}) == invalid_argument("leaves its"));
}

TEST_CASE_METHOD(Cuda, "a tensor may not run on into a neighbour from a pool") {
  SKIP_ON_REAL_GPU();
  if (!in_fresh_process())
    return;
  const Stream stream;
  std::array<CUdeviceptr, 2> pooled{};
  const CUdeviceptr before = reserve_and_map(granule);
  for (CUdeviceptr &address : pooled)
    must(cu().cuMemAllocAsync(&address, granule, stream.get()));
  const CUdeviceptr after = reserve_and_map(granule);
  REQUIRE(after == before + 3 * granule);
  for (const CUdeviceptr boundary : {pooled[0], pooled[1], after})
    CHECK(reading({boundary, kDLCUDA, 4}) == invalid_argument("leaves its"));
}

TEST_CASE_METHOD(Cuda, "a tensor in a reserved range of addresses must end in the part that is mapped") {
  SKIP_ON_REAL_GPU();
  if (!in_fresh_process())
    return;
  int64_t bytes = 4096;
  CUdeviceptr start = 0;
  const Current current(primary_context());
  must(STANDIN(cuMemAddressReserve)(&start, 4 * bytes, 0, 0, 0));
  must(STANDIN(cuMemMap)(start, 2 * bytes, 0, 0, 0));
  const Operand sent(Memory::pageable, dense(dtype("uint8"), {bytes})), back(Memory::pageable, sent.layout());
  dlf_tensor inside = *sent.get();
  inside.dl_tensor = {reinterpret_cast<void *>(start + bytes), {kDLCUDA, 0}, 1, sent->dtype, &bytes};
  dlf_tensor beyond = inside;
  beyond.dl_tensor.byte_offset = 1;
  must(dlf_copy(&inside, sent.get(), nullptr, nullptr));
  must(dlf_copy(back.get(), &inside, nullptr, nullptr));
  CHECK(back.values() == sent.values());
  // What is known of the first pair's range must not vouch for the second.
  const std::array<const dlf_tensor *, 2> dst{back.get(), sent.get()}, src{&inside, &beyond};
  CHECK(outcome(dlf_copy_batch(2, dst.data(), src.data(), nullptr, nullptr)) == invalid_argument("leaves its"));
}
