// These need the stand-in driver.
#include "checks.hpp"
#include "standin/control.h"
#include "support/driver.hpp"

#include <atomic>
#include <thread>

using namespace dlferry;
using namespace std::chrono_literals;
using suite::cu, suite::must;

namespace {

// Holds a context's stream up until it is opened.
class Gate {
public:
  explicit Gate(const Context &context) {
    flag_.span<uint32_t>()[0] = 0;
    const suite::Current current(static_cast<CUcontext>(context.native()));
    must(cu().cuStreamWaitValue32(static_cast<CUstream>(context.stream()),
                                  reinterpret_cast<CUdeviceptr>(flag_.get()->dl_tensor.data), 1,
                                  CU_STREAM_WAIT_VALUE_EQ));
  }
  void open() const { std::atomic_ref(flag_.span<uint32_t>()[0]) = 1; }

private:
  Tensor flag_{Context("cuda_host"), dtype_of<uint32_t>, {1}};
};

standin_census census() {
  standin_census counts{};
  STANDIN(standin_take_census)(&counts);
  return counts;
}

// Pinned memory that is wiped when it is freed, as if it had been used again.
Tensor watched(const Ints &values, std::atomic<bool> &freed) {
  const auto pinned = std::make_shared<Tensor>(clone(Tensor(values), Context("cuda_host")));
  const std::shared_ptr<void> owner(nullptr, [pinned, &freed](void *) {
    std::ranges::fill(pinned->span<int32_t>(), 0);
    freed = true;
  });
  return Tensor::wrap(pinned->span<int32_t>().data(), pinned->device(),
                      {.dtype = dtype_of<int32_t>, .shape = {std::ssize(values)}}, owner);
}

} // namespace

TEST_CASE("A source that is dropped behind a gate lives until the copy ends") {
  const Context gpu("cuda");
  Tensor result(gpu, dtype_of<int32_t>, {6});
  const Options options{.stream = gpu.stream()};
  std::atomic<bool> freed = false;
  Tensor source = watched(matrix, freed);
  const Gate gate(gpu);
  Event event;
  SECTION("copy") { event = copy_async(result, source, options); }
  SECTION("batch") { event = copy_batch_async({{result, source}}, options); }
  SECTION("indexed") { event = copy_indexed_async(result, nullptr, source, nullptr, options); }
  SECTION("clone") { std::tie(result, event) = clone_async(source, gpu, options); }
  source = {};
  CHECK_FALSE(event.wait(1ms));
  CHECK_FALSE(freed);

  // Destroying the event must wait, however late the gate opens.
  const std::jthread opener([&] {
    std::this_thread::sleep_for(20ms);
    gate.open();
  });
  event = {};
  CHECK(freed);
  CHECK(values_of<int>(result) == matrix);
  CHECK(census().misuses == 0);
}

TEST_CASE("A source stream and an event order other streams, and detaching does not wait") {
  const std::vector<Context> parts = Context::partition(0, Mechanism::green, {8, 8, 8});
  const Context gpu("cuda");
  const Ints zeros(6);
  const Tensor source = clone(Tensor(matrix), gpu), first = clone(Tensor(zeros), gpu), second = clone(first, gpu),
               third = clone(first, gpu);
  const Gate gate(parts[0]);
  copy_async(first, source, {.stream = parts[0].stream()}).detach();
  const Event middle = copy_async(second, first, {.stream = parts[1].stream(), .source_stream = parts[0].stream()});
  middle.order(parts[2].stream());
  const Event last = copy_async(third, second, {.stream = parts[2].stream()});
  CHECK_FALSE(last.wait(5ms));
  gate.open();
  CHECK(last.wait());
  CHECK(values_of<int>(third) == matrix);
}

TEST_CASE("A tensor moves through every kind of context") {
  const Context gpu("cuda:1");
  CHECK((gpu.device().device_type == kDLCUDA && gpu.device().device_id == 1 && !gpu.description().empty()));
  CHECK(Context::adopt("cuda", gpu.native()).native() == gpu.native());
  Tensor tensor = move_to(Tensor(matrix, {2, 3}), gpu);
  tensor = move_to(std::move(tensor), Context::create_cuda(0), {.dtype = float16, .axes = {1, 0}});
  tensor = move_to(std::move(tensor), Context("cuda_host"), {.dtype = dtype_of<int32_t>});
  const int32_t *pinned = tensor.span<int32_t>().data();
  tensor = move_to(std::move(tensor), Context("cpu"));
  CHECK((tensor.device().device_type == kDLCPU && tensor.span<int32_t>().data() == pinned));
  CHECK(values_of<int>(tensor) == transposed);
}

TEST_CASE("A move from a context that was reset says so") {
  Tensor tensor = clone(Tensor(matrix), Context("cuda:1"));
  must(cu().cuDevicePrimaryCtxReset(1));
  CHECK_FAILS(device_lost, "", move_to(std::move(tensor), Context("cpu")));
}

TEST_CASE("Kernels run in the partition that is named") {
  const std::vector<Context> parts = Context::partition(0, Mechanism::green, {10, 0});
  CHECK((parts[0].sm_count() == 16 && parts[1].sm_count() == 116 && parts[0].mechanism() == Mechanism::green));
  CHECK_FAILS(unavailable, "SM", Context::partition(0, Mechanism::green, {8}));
  const Context gpu("cuda");
  const Tensor source = clone(Tensor(matrix, {2, 3}), gpu);
  STANDIN(standin_reset_counts)();
  CHECK(values_of<int>(clone(source, gpu, {.axes = {1, 0}, .run_on = parts.data()})) == transposed);
  standin_launch launch{};
  STANDIN(standin_launches)(&launch, 1);
  CHECK(launch.sm_count == 16);
}

TEST_CASE("An array takes a box and gives it back, and owners free what they own") {
  const Context gpu("cuda");
  gpu.trim();
  const standin_census before = census();
  {
    const Array array(gpu, {.format = array_format_for(dtype_of<int32_t>, 1),
                            .width = 8,
                            .height = 4,
                            .cu_flags = CUDA_ARRAY3D_SURFACE_LDST});
    CHECK((array.desc().width == 8 && array.part(0).native() == array.native()));
    array.write(Tensor(matrix, {2, 3}), {5, 2});
    const Tensor back(gpu, dtype_of<int32_t>, {3, 2});
    back.view({.shape = {6}}).record_stream(gpu.stream());
    Array::adopt(gpu, array.native()).read(back, {5, 2}, {.axes = {1, 0}});
    CHECK(values_of<int>(back) == transposed);
    CHECK(array.texture() != array.texture({.address_modes = {CU_TR_ADDRESS_MODE_BORDER}}));
    CHECK(array.surface() != 0);
    CHECK_FAILS(invalid_argument, "", array.write(back, {7, 0}));
    CHECK(census().device_bytes > before.device_bytes);
  }
  gpu.trim();
  CHECK(census().device_bytes == before.device_bytes);
  CHECK(census().array_objects == before.array_objects);
}

TEST_CASE("A driver's failure carries its code") {
  const Context gpu("cuda");
  gpu.trim();
  STANDIN(standin_fail)("cuMemAlloc", 1, CUDA_ERROR_NOT_PERMITTED, 0);
  try {
    const Tensor tensor(gpu, float16, {1 << 20});
    FAIL("nothing was thrown");
  } catch (const Error &error) {
    CHECK((error.code() == Code::device && error.native_code() == CUDA_ERROR_NOT_PERMITTED));
  }
}

TEST_CASE("Every alias of a tensor waits for the transfer that writes it") {
  const Context gpu("cuda");
  const Ints zeros(12);
  const Tensor source = clone(Tensor(matrix), gpu), pinned = clone(Tensor(zeros), Context("cuda_host"));
  Tensor alias = move_to(pinned.view({.shape = {6}}), Context("cpu"));
  const Tensor other_half = pinned.view({.shape = {6}, .byte_offset = 24});
  const Gate gate(gpu);
  const Event event = copy_async(pinned.view({.shape = {6}}), source, {.stream = gpu.stream()});
  CHECK(other_half.span<int32_t>()[0] == 0);
  CHECK_FALSE(event.done());
  gate.open(); // the stand-in runs the copy only once something waits for it
  SECTION("span") { CHECK(std::ranges::equal(alias.span<int32_t>(), matrix)); }
  SECTION("copy") { CHECK(values_of<int>(alias) == matrix); }
  SECTION("release") { CHECK(values_of<int>(Tensor(alias.release())) == matrix); }
}

TEST_CASE("A failure that nothing has thrown comes from the end of its event, once") {
  const Context doomed = Context::create_cuda(0);
  const Tensor source = clone(Tensor(matrix), doomed), result = clone(source, doomed);
  Event event = copy_async(result, source, {.stream = doomed.stream()});
  STANDIN(standin_fault_next_work)(CUDA_ERROR_ILLEGAL_ADDRESS);
  SECTION("destroyed") { CHECK_FAILS(device_lost, "", (void)Event(std::move(event))); }
  SECTION("assigned to") { CHECK_FAILS(device_lost, "", (void)(event = {})); }
  SECTION("waited for") {
    CHECK_FAILS(device_lost, "", event.wait());
    CHECK_NOTHROW(event = {});
  }
  SECTION("behind another exception") {
    const auto fail = [](Event) { return Context("abacus"); };
    CHECK_FAILS(invalid_argument, "abacus", fail(std::move(event)));
  }
}

TEST_CASE("A view of a context that was reset says so") {
  const Tensor part = clone(Tensor(matrix), Context("cuda:1")).view({.shape = {2}});
  must(cu().cuDevicePrimaryCtxReset(1));
  CHECK_FAILS(device_lost, "", values_of<int>(part));
}

TEST_CASE("A bad index on the GPU comes from the call, or from the end of its event") {
  const Context gpu("cuda");
  const Ints entries{1, 7};
  const Tensor source = clone(Tensor(matrix), gpu), index = clone(Tensor(entries), gpu), result = clone(index, gpu);
  CHECK_FAILS(invalid_argument, "index", copy_indexed(result, nullptr, source, &index));
  CHECK_FAILS(invalid_argument, "index", (void)copy_indexed_async(result, nullptr, source, &index));
}

TEST_CASE("The event of a captured transfer ends without a failure") {
  const Context gpu("cuda");
  const Tensor source = clone(Tensor(matrix), gpu), result(gpu, dtype_of<int32_t>, {6});
  const Plan plan = Plan::copy(result, source);
  const Stream stream(gpu);
  const suite::Current current(static_cast<CUcontext>(gpu.native()));
  auto *const native = static_cast<CUstream>(stream.native());
  must(cu().cuStreamBeginCapture(native, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
  CHECK_NOTHROW((void)plan.run_async({.stream = native}));
  CUgraph graph = nullptr;
  must(cu().cuStreamEndCapture(native, &graph));
  must(cu().cuGraphDestroy(graph));
}

TEST_CASE("A plan reads its indexes and factors afresh") {
  const Context gpu("cuda");
  Ints entries{5, 0}, rows(2), first(6), second(6);
  std::array scale{1.F};
  const Tensor index(entries), scales(scale);
  const Plan gather = Plan::copy_indexed(Tensor(rows), nullptr, clone(Tensor(matrix), gpu), &index, {.scale = &scales});
  gather.run();
  CHECK(rows == Ints{6, 1});
  entries[0] = 1;
  scale[0] = 10;
  gather.run_async({.background = true}).wait();
  CHECK(rows == Ints{20, 10});
  CHECK_FALSE(gather.explain().empty());
  CHECK_FAILS(invalid_argument, "", gather.run({.round = true}));
  CHECK_FAILS(invalid_argument, "stream", Plan::copy(Tensor(rows), index, {.stream = gpu.stream()}));

  Plan::copy_batch({{Tensor(first), Tensor(matrix)}, {Tensor(second), Tensor(transposed)}}).run();
  CHECK((first == matrix && second == transposed));
}

TEST_CASE("A plan's tensors live until it is gone and its runs have ended") {
  const Context gpu("cuda");
  const Tensor result(gpu, dtype_of<int32_t>, {6});
  std::atomic<bool> freed = false;
  Plan plan = Plan::copy(result, watched(matrix, freed));
  const Gate gate(gpu);
  Event event = plan.run_async({.stream = gpu.stream()});
  plan = {};
  CHECK_FALSE(freed);
  gate.open();
  CHECK(values_of<int>(result) == matrix);
  event = {};
  CHECK(freed);
}

TEST_CASE("A background transfer returns at once, and keeps its tensors and its array") {
  const Context gpu("cuda");
  const Options options{.stream = gpu.stream(), .background = true};
  auto memory = std::make_shared<Ints>(6);
  const Tensor result = Tensor::wrap(memory->data(), {kDLCPU, 0}, {.dtype = dtype_of<int32_t>, .shape = {6}}, memory);
  Tensor source = clone(Tensor(matrix), gpu);
  Array array(gpu, {.format = array_format_for(dtype_of<int32_t>, 1), .width = 6});
  array.write_async(source, {}, options).wait();
  CHECK_FAILS(invalid_argument, "background", copy(result, source, options));
  const Gate gate(gpu);
  Event event;
  SECTION("copy") { event = copy_async(result, source, options); }
  SECTION("array") {
    event = array.read_async(result, {}, options);
    array = {};
  }
  source = {};
  CHECK_FALSE(event.wait(1ms));
  CHECK_FAILS(invalid_argument, "background", event.detach());
  gate.open();
  CHECK(std::ranges::equal(result.span<int32_t>(), matrix));
  CHECK(census().misuses == 0);
}

TEST_CASE("A stream of one's own runs while another is held up, and is given back") {
  const Context gpu("cuda");
  const Tensor source = clone(Tensor(matrix), gpu), pinned(Context("cuda_host"), dtype_of<int32_t>, {6});
  Stream stream(gpu);
  const Gate gate(gpu);
  copy_async(pinned, source, {.stream = stream.native()}).detach();
  stream.wait();
  CHECK(std::ranges::equal(pinned.span<int32_t>(), matrix));
  gate.open();
  const int64_t streams = census().streams;
  stream = {};
  for (int64_t i = 0; i <= streams; i++)
    Stream(gpu).wait();
  CHECK(census().streams == streams);
  CHECK_THROWS_AS(Stream(Context("cpu")), Error);
}

TEST_CASE("Memory that a consumer releases is not reused while its stream may read it") {
  const Context gpu("cuda");
  gpu.trim();
  dlf_tensor *given = Tensor(gpu, float16, {6}).release();
  const void *address = given->dl_tensor.data;
  dlf_tensor_release(given);
  CHECK(Tensor(gpu, float16, {6}).get()->dl_tensor.data != address);
}

TEST_CASE("Derived scales know of the transfer that writes them") {
  const Context gpu("cuda");
  const Ints large{254, 8};
  const Tensor src = clone(Tensor(large), gpu, {.dtype = float16}), values(gpu, dtype_of<int8_t>, {2});
  const Tensor scales(Context("cuda_host"), dtype_of<float>, {1});
  const Plan plan = Plan::copy_batch({{values, src, {.block = {2}, .scale_out = &scales}}});
  plan.run();
  scales.span<float>()[0] = 0;

  const Gate gate(gpu);
  Event event;
  SECTION("in a copy") {
    event = copy_async(values, src, {.block = {2}, .scale_out = &scales, .stream = gpu.stream()});
  }
  SECTION("in a pair of a plan") { event = plan.run_async({.stream = gpu.stream()}); }
  const std::jthread opener([&] {
    std::this_thread::sleep_for(20ms);
    gate.open();
  });
  CHECK(scales.span<float>()[0] == 2);
}

TEST_CASE("A whole array takes RGB as video, and an image as every level") {
  const Context gpu("cuda");
  const Tensor grey(gpu, dtype_of<uint8_t>, {2, 2, 3}), back(gpu, dtype_of<uint8_t>, {2, 2, 3});
  fill(grey, 128);
  const Array frame(gpu, {.format = parse_array_format("NV12"), .width = 2, .height = 2});
  frame.write(grey, {}, {.color = Color{Color::Matrix::bt709}});
  frame.read(back, {}, {.color = Color{.matrix = Color::Matrix::bt709, .range = Color::Range::full}});
  CHECK(values_of<int32_t>(back) == Ints(12, 126));

  const std::vector<float> image{1, 2, 3, 6};
  const Array mipmapped(gpu, {.format = parse_array_format("FLOAT"), .width = 2, .height = 2, .levels = 2});
  mipmapped.write(Tensor(image, {2, 2}));
  Ints mean{0};
  mipmapped.part(1).read(Tensor(mean, {1, 1}));
  CHECK(mean == Ints{3});
}
