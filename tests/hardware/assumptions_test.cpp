// What the library assumes of the driver, although cuda.h does not promise it. The stand-in was written to agree, so
// only a real GPU can prove these wrong.
#include "backends/cuda/arrays.hpp"

#include <catch2/generators/catch_generators.hpp>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <future>
#include <set>
#include <utility>

using namespace suite;
using namespace std::chrono_literals;

namespace {

template <class Function> Function driver_function(const char *name, int version) {
  const auto find = reinterpret_cast<PFN_cuGetProcAddress_v12000>(driver_symbol("cuGetProcAddress_v2"));
  void *address = nullptr;
  must(find(name, &address, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM, nullptr));
  REQUIRE(address != nullptr);
  return reinterpret_cast<Function>(address);
}
#define DRIVER_FUNCTION(name, version) driver_function<PFN_##name##_v##version>(#name, version)

CUarray native_of(const Array &array) {
  dlf_cuda_array_desc desc{.struct_size = sizeof desc};
  void *native = nullptr;
  must(dlf_cuda_array_get_desc(array.get(), &desc, &native));
  return static_cast<CUarray>(native);
}

// While it lives, a forked child shares this process's private pages, so a write here makes the kernel copy a page.
class IdleChild {
public:
  IdleChild() : id_(fork()) {
    if (id_ == 0) {
      alarm(60);
      pause();
      _exit(0);
    }
    REQUIRE(id_ > 0);
  }
  IdleChild(const IdleChild &) = delete;
  ~IdleChild() {
    kill(id_, SIGKILL);
    waitpid(id_, nullptr, 0);
  }

private:
  pid_t id_;
};

} // namespace

TEST_CASE_METHOD(Cuda, "cuMemFree waits for a green context's streams") {
  // The driver cuts a small block from a larger one, and gives a large one its own pages.
  const size_t size = GENERATE(1, 8 << 20);
  CAPTURE(size);
  const Context partition = green_partition(16);
  const Stream stream = Stream::of(partition.get());
  const Operand dst = words(Memory::device, 0), src = words(Memory::device, 1, true);
  const dlf_options options = stream.options();
  must(dlf_copy(dst.get(), src.get(), &options, nullptr));
  // No work touches this block, so a driver that does not wait fails the test and not the context.
  CUdeviceptr block = 0;
  const Current current(primary_context());
  must(cu().cuMemAlloc(&block, size));

  Event done;
  const Gate gate(stream);
  must(dlf_copy(dst.get(), src.get(), &options, Into(done)));
  std::future<CUresult> freed = std::async(std::launch::async, [block] {
    const Current on_this_thread(primary_context());
    return cu().cuMemFree(block);
  });
  await_blocked_threads(1);
  CHECK(freed.wait_for(on_standin() ? 0ms : 500ms) == std::future_status::timeout);
  CHECK(gate.open());
  CHECK(freed.get() == CUDA_SUCCESS);
  wait(done.get());
}

TEST_CASE_METHOD(Cuda, "under cuMemcpy3DAsync, the origin in a compressed array counts rows of blocks") {
  const auto [format, block_bytes] =
      GENERATE(std::pair{CU_AD_FORMAT_BC1_UNORM, 8U}, std::pair{CU_AD_FORMAT_BC7_UNORM, 16U});
  CAPTURE(format);
  constexpr size_t blocks_across = 8, blocks_down = 16, first_column = 3, first_row = 4, rows = 2;
  const Array array = create(gpu.get(), {format, 4 * blocks_across, 4 * blocks_down});
  const Bytes stored = noise(blocks_across * blocks_down * block_bytes, 1);
  set_bytes(array, stored);

  // If the origin counted texels, this would read from the second row of blocks.
  Bytes column(rows * block_bytes), expected;
  CUDA_MEMCPY3D copy{.srcXInBytes = first_column * block_bytes,
                     .srcY = first_row,
                     .srcMemoryType = CU_MEMORYTYPE_ARRAY,
                     .srcArray = native_of(array),
                     .dstMemoryType = CU_MEMORYTYPE_HOST,
                     .dstHost = column.data(),
                     .dstPitch = block_bytes,
                     .dstHeight = rows,
                     .WidthInBytes = block_bytes,
                     .Height = rows,
                     .Depth = 1};
  const Current current(primary_context());
  must(cu().cuMemcpy3DAsync(&copy, nullptr));
  must(cu().cuStreamSynchronize(nullptr));
  for (size_t row = first_row; row < first_row + rows; ++row)
    std::copy_n(&stored[(row * blocks_across + first_column) * block_bytes], block_bytes, std::back_inserter(expected));
  CHECK(column == expected);
}

TEST_CASE_METHOD(Cuda, "the descriptor of a compressed array's level counts texels") {
  const Array levels = create(gpu.get(), {.format = CU_AD_FORMAT_BC1_UNORM, .width = 40, .height = 24, .levels = 4});
  for (uint32_t level = 0; level < 4; ++level) {
    CAPTURE(level);
    const Array part = part_of(levels, level, 0);
    CUDA_ARRAY3D_DESCRIPTOR descriptor{};
    const Current current(primary_context());
    must(DRIVER_FUNCTION(cuArray3DGetDescriptor, 3020)(&descriptor, native_of(part)));
    CHECK(descriptor.Width == 40U >> level);
    CHECK(descriptor.Height == 24U >> level);
  }
}

TEST_CASE_METHOD(Cuda, "cuCtxGetId tells green contexts apart") {
  const std::vector<Context> two = partition(DLF_CUDA_PARTITION_GREEN, {8, 8});
  std::set<unsigned long long> ids;
  for (dlf_context *context : {gpu.get(), two[0].get(), two[1].get()}) {
    unsigned long long id = 0;
    must(DRIVER_FUNCTION(cuCtxGetId, 12000)(static_cast<CUcontext>(info_of(context).native), &id));
    ids.insert(id);
  }
  CHECK(ids.size() == 3);
}

TEST_CASE_METHOD(Cuda, "kernels that were loaded in the primary context serve a green one without a wait") {
  // An earlier test case could have launched on the same green context, since the library reuses them.
  if (!in_fresh_process())
    return;
  const Context partition = green_partition(16);
  const Operand dst = words(Memory::device, 0), src = words(Memory::device, 1, true);
  const Stream busy;
  const dlf_options options = Stream::of(partition.get()).options();
  const Gate gate(busy);
  must(dlf_copy(dst.get(), src.get(), &options, nullptr));
  CHECK(gate.open());
  CHECK(word_in(dst.get()) == 1);
}

TEST_CASE_METHOD(Cuda, "16-byte surface stores and loads work on texels of every size") {
  const auto [format, channels] =
      GENERATE(std::pair{CU_AD_FORMAT_UNSIGNED_INT8, 1U}, std::pair{CU_AD_FORMAT_UNSIGNED_INT8, 2U},
               std::pair{CU_AD_FORMAT_HALF, 1U}, std::pair{CU_AD_FORMAT_FLOAT, 1U}, std::pair{CU_AD_FORMAT_HALF, 4U},
               std::pair{CU_AD_FORMAT_FLOAT, 2U}, std::pair{CU_AD_FORMAT_FLOAT, 4U});
  CAPTURE(format, channels);
  const Array array = create(gpu.get(), {format, 256, 40, 0, channels, CUDA_ARRAY3D_SURFACE_LDST});
  // The origin and the width are whole 16-byte steps at every texel size, which is when the library takes its kernel.
  const Operand tensor(Memory::device, dense(layout_of(array).dtype, {33, 208, channels}).with_guards(64, 64));
  const ArrayTransfer transfer{array, {32, 5, 0}, tensor.layout().shape};
  if (on_standin())
    STANDIN(standin_reset_counts)();
  CHECK(transfer.write_and_compare(tensor) == "");
  CHECK(transfer.read_and_compare(tensor) == "");
  if (on_standin())
    CHECK(std::ranges::count_if(launches(), [](const standin_launch &launch) {
            return std::string_view(launch.kernel).ends_with("_surface");
          }) == 2);
}

TEST_CASE_METHOD(Cuda, "the pages that the library pins stay coherent in the parent after fork") {
  constexpr size_t size = 4 << 20;
  const Tensor pinned = allocate_bytes(open_context("cuda_host").get(), size);
  auto *pages = static_cast<uint8_t *>(pinned->dl_tensor.data);
  const std::shared_ptr<uint8_t> device = allocate(Memory::device, size);
  std::fill_n(pages, size, 1);

  const IdleChild child;
  Bytes seen(size);
  std::fill_n(pages, size, 2);
  copy_bytes(Memory::device, device.get(), pages, size);
  copy_bytes(Memory::device, seen.data(), device.get(), size);
  CHECK(std::cmp_equal(std::ranges::count(seen, 2), size));

  std::ranges::fill(seen, 3);
  copy_bytes(Memory::device, device.get(), seen.data(), size);
  copy_bytes(Memory::device, pages, device.get(), size);
  CHECK(std::cmp_equal(std::count(pages, pages + size, 3), size));
}

TEST_CASE_METHOD(Cuda, "cuStreamQuery finds the legacy stream busy while a blocking stream has work") {
  const auto query = DRIVER_FUNCTION(cuStreamQuery, 2000);
  const Stream blocking(primary_context(), CU_STREAM_DEFAULT);
  const Operand tensor = words(Memory::device, 0);
  const Current current(primary_context());
  // Nothing is queued on the legacy stream itself from here on.
  must(cu().cuStreamSynchronize(CU_STREAM_LEGACY));
  REQUIRE(query(CU_STREAM_LEGACY) == CUDA_SUCCESS);

  const Gate gate(blocking);
  blocking.fill(tensor.get(), 1);
  CHECK(query(CU_STREAM_LEGACY) == CUDA_ERROR_NOT_READY);
  CHECK(gate.open());
  blocking.synchronize();
  CHECK(query(CU_STREAM_LEGACY) == CUDA_SUCCESS);
}
