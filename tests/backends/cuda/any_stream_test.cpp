// Blocks that a consumer uses on streams which the library cannot name: DLF_STREAM_ANY.
#include "application.hpp"

#include <catch2/generators/catch_generators.hpp>

#include <algorithm>
#include <future>
#include <set>

using namespace suite;

namespace {

constexpr int64_t mib = 1 << 20;
// More releases than one wait is put off for.
constexpr int many_steps = 600;

struct Consumer : Cuda {
  Consumer() { must(dlf_context_trim(gpu.get())); }
  ~Consumer() {
    if (on_standin())
      STANDIN(standin_limit_memory)(-1);
  }

  static Tensor shared(Tensor tensor) {
    must(dlf_tensor_record_stream(tensor.get(), DLF_STREAM_ANY));
    return tensor;
  }

  // Releases a tensor of ones while a copy of it into `result` is queued on `reader`.
  void release_while_read(Tensor tensor, const Stream &reader) const {
    reader.delay();
    must(cu().cuMemcpyAsync(reinterpret_cast<CUdeviceptr>(result->data) + result->byte_offset,
                            reinterpret_cast<CUdeviceptr>(tensor->dl_tensor.data),
                            word_rows * word_columns * sizeof(Word), reader.get()));
  }

  // Overwrites whichever blocks the cache hands out.
  void churn(dlf_context *context) const {
    for (int step = 0; step < many_steps; step++)
      shared(clone(sevens.get(), context, default_options));
  }

  const Operand ones = words(Memory::device, 1), sevens = words(Memory::device, 7);
  const Operand result = words(Memory::device, 0);
};

} // namespace

TEST_CASE_METHOD(Consumer, "a block is not reused or freed while a stream that is gone still reads it") {
  const std::string memory = GENERATE(as<std::string>{}, "cuda", "cuda_host", "cuda_managed", "a created context");
  const int reader_kind = GENERATE(0, 1, 2);
  const bool trim = GENERATE(false, true);
  CAPTURE(memory, reader_kind, trim);
  const Context owner = memory.starts_with("cuda") ? open_context(memory.c_str()) : create_context();
  const Context other = reader_kind == 0   ? open_context("cuda")
                        : reader_kind == 1 ? green_partition(8)
                                           : create_context();
  release_while_read(shared(clone(ones.get(), owner.get(), default_options)),
                     Stream(static_cast<CUcontext>(info_of(other.get()).native)));
  if (!trim)
    churn(owner.get());
  must(dlf_context_trim(owner.get()));
  CHECK(word_in(result.get()) == 1);
}

TEST_CASE_METHOD(Consumer, "a stream that is recorded for pinned or managed memory is honoured, and may go first") {
  const Context owner = open_context(GENERATE("cuda_host", "cuda_managed"));
  Tensor tensor = clone(ones.get(), owner.get(), default_options);
  const Stream reader;
  must(dlf_tensor_record_stream(tensor.get(), Stream().get()));
  must(dlf_tensor_record_stream(tensor.get(), reader.get()));
  release_while_read(std::move(tensor), reader);
  const Tensor next = clone(sevens.get(), owner.get(), default_options);
  CHECK(reader.read(result.get()) == 1);
}

TEST_CASE_METHOD(Consumer, "a loop that shares each block waits rarely, and then reuses them") {
  SKIP_ON_REAL_GPU();
  const auto [bytes, most_waits] = GENERATE(table<int64_t, int64_t>({{4096, 2}, {16 * mib, 20}}));
  const int64_t before = census().device_bytes;
  STANDIN(standin_reset_counts)();
  std::set<const void *> addresses;
  for (int step = 0; step < many_steps; step++)
    addresses.insert(shared(allocate_bytes(gpu.get(), bytes))->dl_tensor.data);
  CHECK(census().waits > 0);
  CHECK(census().waits <= most_waits);
  CHECK(addresses.size() <= 256);
  CHECK(census().peak_device_bytes - before <= 1024 * mib + bytes + 1);
  must(dlf_context_trim(gpu.get()));
  CHECK(census().device_bytes == before);
}

TEST_CASE_METHOD(Consumer, "blocks that are set aside make room on a GPU that has no byte left") {
  SKIP_ON_REAL_GPU();
  const Stream reader;
  release_while_read(shared(clone(ones.get(), gpu.get(), default_options)), reader);
  shared(allocate_bytes(gpu.get(), 4 * mib));
  STANDIN(standin_limit_memory)(0);
  CHECK(allocate_bytes(gpu.get(), 3 * mib) != nullptr);
  CHECK(word_in(result.get()) == 1);
}

TEST_CASE_METHOD(Consumer, "a block stays set aside if the wait for it fails") {
  SKIP_ON_REAL_GPU();
  const Context pinned = open_context("cuda_host");
  const Stream reader;
  const int64_t before = census().pinned_bytes;
  release_while_read(shared(clone(ones.get(), pinned.get(), default_options)), reader);
  STANDIN(standin_fail)("cuMemAlloc", 1, CUDA_ERROR_UNKNOWN, 1);
  must(dlf_context_trim(pinned.get()));
  CHECK(STANDIN(standin_stop_failing)() > 0);
  CHECK(reader.read(result.get()) == 1);
  must(dlf_context_trim(pinned.get()));
  CHECK(census().pinned_bytes == before);
}

TEST_CASE_METHOD(Consumer, "the wait for shared blocks breaks no thread's capture") {
  const bool on_this_thread = GENERATE(false, true);
  const Stream capturing(primary_context(), GENERATE(as<unsigned>{}, CU_STREAM_NON_BLOCKING, CU_STREAM_DEFAULT));
  std::vector<Tensor> tensors(many_steps);
  std::ranges::generate(tensors, [&] { return shared(allocate_bytes(gpu.get(), 100)); });
  const auto launch = on_this_thread ? std::launch::deferred : std::launch::async;
  CHECK_NOTHROW(Graph(capturing, [&] { std::async(launch, [&] { tensors.clear(); }).get(); }));
}

TEST_CASE_METHOD(Consumer, "only recording takes DLF_STREAM_ANY") {
  dlf_options options = default_options;
  options.stream = DLF_STREAM_ANY;
  CHECK(outcome(dlf_copy(result.get(), ones.get(), &options, nullptr)) ==
        invalid_argument("options.stream stands for any"));
  options = default_options;
  options.flags = DLF_SOURCE_STREAM;
  options.source_stream = DLF_STREAM_ANY;
  CHECK(outcome(dlf_copy(result.get(), ones.get(), &options, nullptr)) ==
        invalid_argument("source_stream stands for any"));
  Event done;
  must(dlf_copy(result.get(), ones.get(), nullptr, Into(done)));
  CHECK(outcome(dlf_event_order(done.get(), DLF_STREAM_ANY)) == invalid_argument("any stream"));
  wait(done.get());
  CHECK(outcome(dlf_tensor_record_stream(ones.get(), DLF_STREAM_ANY)) == success);
}
