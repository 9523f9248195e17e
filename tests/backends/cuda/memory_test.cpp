// Who may use a block of memory when, and how much the library keeps.
#include "routes.hpp"

#include <catch2/generators/catch_generators.hpp>

using namespace suite;

namespace {

constexpr int64_t mib = 1 << 20;

// With nothing cached, so that a test knows which block it gets.
struct Trimmed : Cuda {
  Trimmed() { must(dlf_context_trim(gpu.get())); }
  ~Trimmed() {
    if (on_standin())
      STANDIN(standin_limit_memory)(-1);
  }

  const Operand ones = words(Memory::device, 1), sevens = words(Memory::device, 7);
  const Operand result = words(Memory::device, 0);
};

void queue_copy(const dlf_tensor *dst, const dlf_tensor *src, const Stream &stream) {
  const dlf_options options = stream.options();
  Event done;
  must(dlf_copy(dst, src, &options, Into(done)));
}

Tensor queue_clone(const Operand &src, dlf_context *to, const Stream &stream) {
  Event done;
  return clone(src.get(), to, stream.options(), Into(done));
}

int64_t allocated_bytes() { return census().device_bytes + census().managed_bytes + census().pinned_bytes; }

} // namespace

TEST_CASE_METHOD(Trimmed, "a released block is not reused while a recorded stream still reads it") {
  const Stream a, b(context_holding(GENERATE(Memory::device, Memory::device_created)));
  Tensor first = clone(ones.get(), gpu.get(), a.options());
  queue_copy(result.get(), sevens.get(), b);
  must(dlf_tensor_record_stream(first.get(), b.get()));
  const Gate gate(b);
  queue_copy(result.get(), first.get(), b);
  first.reset();
  const Tensor second = clone(sevens.get(), gpu.get(), a.options());
  REQUIRE(gate.open());
  CHECK(b.read(result.get()) == 1);
  CHECK(word_in(second.get()) == 7);
}

TEST_CASE_METHOD(Trimmed, "a default stream may be recorded, and the block released on another thread") {
  const Stream a, b = Stream::borrow(primary_context(), reinterpret_cast<void *>(GENERATE(intptr_t{0}, 1, 2)));
  Tensor first = clone(ones.get(), gpu.get(), a.options());
  must(dlf_tensor_record_stream(first.get(), b.get()));
  b.delay();
  queue_copy(result.get(), first.get(), b);
  std::thread([&] { first.reset(); }).join();
  const Tensor second = clone(sevens.get(), gpu.get(), a.options());
  CHECK(b.read(result.get()) == 1);
}

TEST_CASE_METHOD(Trimmed, "a recorded stream's earlier work is honoured while that stream captures") {
  const Stream a, b;
  Tensor first = clone(ones.get(), gpu.get(), a.options());
  must(dlf_tensor_record_stream(first.get(), b.get()));
  b.delay();
  queue_copy(result.get(), first.get(), b);
  const Graph graph(b, [&] { first.reset(); });
  const Tensor second = clone(sevens.get(), gpu.get(), a.options());
  CHECK(b.read(result.get()) == 1);
}

TEST_CASE_METHOD(Trimmed, "a recorded stream is honoured through the legacy struct and back") {
  const Stream a, b;
  Tensor first = clone(ones.get(), gpu.get(), a.options());
  DLManagedTensor *legacy = nullptr;
  must(dlf_tensor_to_legacy(first.release(), &legacy));
  must(dlf_tensor_from_legacy(legacy, Into(first)));
  must(dlf_tensor_record_stream(first.get(), b.get()));
  b.delay();
  queue_copy(result.get(), first.get(), b);
  first.reset();
  const Tensor second = clone(sevens.get(), gpu.get(), a.options());
  CHECK(b.read(result.get()) == 1);
}

TEST_CASE_METHOD(Trimmed, "a block is freed only after the work on its own and its recorded streams") {
  const bool recorded = GENERATE(false, true);
  const Memory where = GENERATE(Memory::device, Memory::device_created);
  CAPTURE(recorded, where);
  const Stream reader(context_holding(where));
  Tensor tensor = clone(ones.get(), gpu.get(), recorded ? default_options : reader.options());
  if (recorded)
    must(dlf_tensor_record_stream(tensor.get(), reader.get()));
  reader.delay();
  queue_copy(result.get(), tensor.get(), reader);
  tensor.reset();
  must(dlf_context_trim(gpu.get()));
  CHECK(reader.read(result.get()) == 1);
}

TEST_CASE_METHOD(Trimmed, "a block with work queued on its own stream serves only that stream") {
  std::optional<Stream> maker(std::in_place);
  const Gate gate(*maker);
  const void *address = queue_clone(ones, gpu.get(), *maker)->dl_tensor.data;
  CHECK(queue_clone(ones, gpu.get(), *maker)->dl_tensor.data == address);
  maker.reset();
  const Stream next; // which the driver may give the same handle
  CHECK(queue_clone(sevens, gpu.get(), next)->dl_tensor.data != address);
  CHECK(allocate_bytes(gpu.get(), word_rows * word_columns * sizeof(Word))->dl_tensor.data != address);
  CHECK(gate.open());
}

TEST_CASE_METHOD(Trimmed, "an allocated tensor may be released with work queued on the legacy stream") {
  const Stream legacy = Stream::borrow(primary_context(), nullptr), other;
  Tensor tensor = allocate_bytes(gpu.get(), word_rows * word_columns * sizeof(Word));
  const Gate gate(legacy);
  legacy.fill(tensor.get(), 3);
  tensor.reset();
  const Tensor next = clone(sevens.get(), gpu.get(), other.options());
  REQUIRE(gate.open());
  CHECK(legacy.read(next.get()) == 7);
}

TEST_CASE_METHOD(Trimmed, "the spare bits of a packed tensor are zero, whatever is queued on its stream") {
  const Operand src(Memory::device, dense(dtype("uint4"), {3}), {15, 15, 15});
  const Operand full(Memory::device, dense(dtype("uint8"), {2}), {255, 255});
  const Stream stream;
  stream.delay();
  queue_clone(full, gpu.get(), stream); // leaves a block whose write is still queued
  const Tensor copy = clone(src.get(), gpu.get(), stream.options());
  CHECK(census().queued == 0);
  CHECK(Operand(Memory::device, *copy).bytes() == Bytes{0xFF, 0x0F});
}

TEST_CASE_METHOD(Trimmed, "recording a stream does nothing for another producer's tensor") {
  const Stream stream;
  CHECK(outcome(dlf_tensor_record_stream(ones.get(), stream.get())) == success);
  CHECK(outcome(dlf_tensor_record_stream(allocate_bytes(cpu.get(), 8).get(), stream.get())) == success);
}

TEST_CASE_METHOD(Trimmed, "released memory is reused without the driver, until a trim gives it back") {
  SKIP_ON_REAL_GPU();
  const Context context = open_context(GENERATE("cuda", "cuda_host", "cuda_managed"));
  const int64_t before = allocated_bytes();
  const void *address = allocate_bytes(context.get(), mib)->dl_tensor.data;
  STANDIN(standin_reset_counts)();
  CHECK(allocate_bytes(context.get(), mib)->dl_tensor.data == address);
  CHECK(calls("cuMemAlloc") + calls("cuMemAllocManaged") + calls("cuMemHostRegister") + census().waits == 0);
  must(dlf_context_trim(context.get()));
  CHECK(allocated_bytes() == before);
}

TEST_CASE_METHOD(Trimmed, "a block is reused once its recorded streams have passed its release") {
  SKIP_ON_REAL_GPU();
  const Stream stream;
  Tensor tensor = clone(ones.get(), gpu.get(), default_options);
  const void *address = tensor->dl_tensor.data;
  must(dlf_tensor_record_stream(tensor.get(), stream.get()));
  queue_copy(result.get(), tensor.get(), stream);
  tensor.reset();
  stream.synchronize();
  CHECK(clone(ones.get(), gpu.get(), default_options)->dl_tensor.data == address);
}

TEST_CASE_METHOD(Trimmed, "the cache is bounded") {
  SKIP_ON_REAL_GPU();
  const int64_t before = census().device_bytes;
  for (int64_t size = 200; size < 520; size += 40)
    allocate_bytes(gpu.get(), size * mib);
  CHECK(census().device_bytes - before <= 1024 * mib);
  must(dlf_context_trim(gpu.get()));
}

TEST_CASE_METHOD(Trimmed, "every cache is emptied before memory is reported to have run out") {
  SKIP_ON_REAL_GPU();
  const Context other = create_context();
  STANDIN(standin_limit_memory)(10 * mib);
  allocate_bytes(gpu.get(), 4 * mib);
  allocate_bytes(other.get(), 5 * mib);
  const Tensor most = allocate_bytes(gpu.get(), 8 * mib);

  const DLDataType type = dtype("uint8");
  const int64_t size = 3 * mib;
  Tensor refused;
  const Outcome failure = outcome(dlf_tensor_alloc(gpu.get(), &type, 1, &size, Into(refused)));
  CHECK(failure == out_of_memory("3145728 bytes"));
  CHECK(failure.native == CUDA_ERROR_OUT_OF_MEMORY);
  CHECK(allocate_bytes(gpu.get(), mib) != nullptr);
}

TEST_CASE_METHOD(Cuda, "a tensor keeps its memory and its context alive") {
  const int64_t contexts = census().contexts;
  const Operand src = words(Memory::pageable, 7), back = words(Memory::pageable, 0);
  Tensor tensor = clone(src.get(), create_context().get(), default_options);
  must(dlf_copy(back.get(), tensor.get(), nullptr, nullptr));
  CHECK(word_in(back.get()) == 7);
  tensor.reset();
  CHECK(census().contexts == contexts);
}

TEST_CASE_METHOD(Trimmed, "a cached block keeps no context alive through a recorded stream") {
  SKIP_ON_REAL_GPU();
  const bool in_own_cache = GENERATE(false, true);
  const int64_t contexts = census().contexts;
  {
    const Context created = create_context();
    const Tensor tensor = allocate_bytes(in_own_cache ? created.get() : gpu.get(), 100);
    must(dlf_tensor_record_stream(tensor.get(), info_of(created.get()).stream));
  }
  CHECK(census().contexts == contexts);
}

TEST_CASE_METHOD(Trimmed, "a block outlives the context of a stream that made it or was recorded") {
  const bool recorded = GENERATE(false, true);
  CUcontext own = nullptr;
  must(cu().cuCtxCreate(&own, nullptr, 0, 0, 0));
  Tensor tensor;
  {
    const Stream stream(own);
    tensor = clone(ones.get(), gpu.get(), recorded ? default_options : stream.options());
    if (recorded) {
      must(dlf_tensor_record_stream(tensor.get(), stream.get()));
      tensor.reset();
    }
    stream.synchronize();
  }
  must(cu().cuCtxDestroy(own));
  tensor.reset();
  CHECK(word_in(clone(sevens.get(), gpu.get(), default_options).get()) == 7);
}

TEST_CASE_METHOD(Trimmed, "a block from another context's stream is released safely when the GPU is full") {
  SKIP_ON_REAL_GPU();
  const Stream reader(context_holding(Memory::device_created));
  Tensor tensor = clone(ones.get(), gpu.get(), reader.options());
  queue_copy(result.get(), tensor.get(), reader);
  STANDIN(standin_limit_memory)(0);
  tensor.reset();
  must(dlf_context_trim(gpu.get()));
  CHECK(reader.read(result.get()) == 1);
}

TEST_CASE_METHOD(Trimmed, "a tensor that fits is allocated, even if its size class does not") {
  SKIP_ON_REAL_GPU();
  const Context other = create_context();
  STANDIN(standin_limit_memory)(66 * mib);
  CHECK(allocate_bytes(other.get(), 65 * mib) != nullptr);
}

TEST_CASE_METHOD(Trimmed, "releasing an event does not wait, even as the last hold on its context") {
  const Stream stream;
  const int64_t contexts = census().contexts;
  Context created = create_context();
  dlf_options options = stream.options();
  options.run_on = created.get();
  const Gate gate(stream);
  Event done;
  must(dlf_copy(result.get(), sevens.get(), &options, Into(done)));
  created.reset();
  done.reset();
  REQUIRE(gate.open());
  must(dlf_context_trim(gpu.get()));
  CHECK(census().contexts == contexts);
  CHECK(stream.read(result.get()) == 7);
}

TEST_CASE_METHOD(Trimmed, "a pair of pinned tensors does not make a batch wait") {
  const Operand from = words(Memory::pinned, 3), to = words(Memory::pinned, 0);
  const std::array<const dlf_tensor *, 2> dst{to.get(), result.get()}, src{from.get(), sevens.get()};
  const Stream stream;
  const dlf_options options = stream.options();
  const Gate gate(stream);
  Event done;
  must(dlf_copy_batch(2, dst.data(), src.data(), &options, Into(done)));
  REQUIRE(gate.open());
  CHECK(stream.read(to.get()) == 3);
  CHECK(word_in(result.get()) == 7);
}

TEST_CASE_METHOD(Cuda, "an adopted context is left as it was found") {
  SKIP_ON_REAL_GPU();
  CUcontext own = nullptr;
  must(cu().cuCtxCreate(&own, nullptr, 0, 0, 0));
  const standin_census before = census();
  {
    Context adopted;
    must(dlf_context_adopt("cuda", own, Into(adopted)));
    CHECK(info_of(adopted.get()).native == own);
    Event done;
    const Tensor tensor = clone(words(Memory::pageable, 7, true).get(), adopted.get(), default_options, Into(done));
    CHECK(owner_of(tensor->dl_tensor.data) == own);
  }
  const standin_census after = census();
  must(cu().cuCtxDestroy(own));
  CHECK(after.contexts == before.contexts);
  CHECK(after.streams == before.streams);
  CHECK(after.events == before.events);
  CHECK(after.device_bytes == before.device_bytes);
  CHECK(after.pinned_bytes == before.pinned_bytes);
}
