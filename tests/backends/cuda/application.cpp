#include "application.hpp"

#include <algorithm>
#include <array>
#include <condition_variable>
#include <cstdlib>
#include <map>
#include <mutex>

namespace suite {
namespace {

using namespace std::chrono_literals;

constexpr size_t word_count = word_rows * word_columns;
using Words = std::array<Word, word_count>;

// Streams that share one of a real GPU's hardware queues would also share their gates.
const int enough_queues = setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);

// Pinned once, since pinning waits for closed gates.
struct Pinned {
  std::array<Words, 16> patterns;
  // A gate's word is never used again: the stand-in may look at it long after it was opened.
  std::array<Word, 1 << 16> gates;
  std::atomic<size_t> gates_used;
};

Pinned &pinned() {
  static Pinned &memory = []() -> Pinned & {
    static Pinned pages;
    for (Word value = 0; value < pages.patterns.size(); ++value)
      pages.patterns[value].fill(value);
    const Current current(primary_context());
    must(cu().cuMemHostRegister(&pages, sizeof pages, CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP));
    return pages;
  }();
  return memory;
}

CUdeviceptr address(const void *pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

Word *first_word(const dlf_tensor *tensor) {
  return reinterpret_cast<Word *>(static_cast<char *>(tensor->dl_tensor.data) + tensor->dl_tensor.byte_offset);
}

bool on_host(const dlf_tensor *tensor) {
  const DLDeviceType type = tensor->dl_tensor.device.device_type;
  return type == kDLCPU || type == kDLCUDAHost;
}

} // namespace

Cuda::Cuda() {
  SKIP_WITHOUT_GPU();
  cpu = open_context("cpu");
  gpu = open_context("cuda");
}

const char *in_fresh_processes(const std::string &variable, const std::vector<std::string> &values) {
  const std::string assignment = variable + '=';
  for (const std::string &value : values)
    if (in_fresh_process({assignment + value}))
      return std::getenv(variable.c_str());
  return nullptr;
}

standin_census census() {
  standin_census result{};
  if (on_standin())
    STANDIN(standin_take_census)(&result);
  return result;
}

int64_t calls(const char *function) {
  const int64_t count = STANDIN(standin_calls)(function);
  if (count < 0)
    throw std::invalid_argument(function);
  return count;
}

std::vector<standin_launch> launches() {
  std::vector<standin_launch> result(4096);
  result.resize(std::min(STANDIN(standin_launches)(result.data(), std::ssize(result)), std::ssize(result)));
  return result;
}

Operand words(Memory memory, Word value, bool turned) {
  const Shape strides = turned ? Shape{1, word_rows} : Shape{word_columns, 1};
  const Operand operand(memory, strided(dtype("int32"), {word_rows, word_columns}, strides));
  Words all;
  all.fill(value);
  copy_bytes(memory, first_word(operand.get()), all.data(), sizeof all);
  return operand;
}

Word word_in(const dlf_tensor *tensor) {
  Words all{};
  if (on_host(tensor)) {
    std::copy_n(first_word(tensor), word_count, all.begin());
  } else {
    const Stream unrelated(primary_context(tensor->dl_tensor.device.device_id));
    must(cu().cuMemcpyAsync(address(all.data()), address(first_word(tensor)), sizeof all, unrelated.get()));
    unrelated.synchronize();
  }
  return std::ranges::count(all, all[0]) == word_count ? all[0] : mixed_words;
}

CUcontext context_holding(Memory memory) { return static_cast<CUcontext>(gpu::native_context(memory)); }

Stream::Stream(CUcontext context, unsigned flags) : context_(context) {
  const Current current(context);
  must(cu().cuStreamCreate(&handle_, flags));
  owner_ = std::shared_ptr<CUstream_st>(handle_, cu().cuStreamDestroy);
}

Stream Stream::of(dlf_context *context) {
  const dlf_context_info info = info_of(context);
  return borrow(static_cast<CUcontext>(info.native), info.stream);
}

dlf_options Stream::options() const {
  dlf_options options = default_options;
  options.stream = handle_;
  return options;
}

void Stream::fill(const dlf_tensor *tensor, Word value) const {
  const Words &pattern = pinned().patterns.at(value);
  const Current current(context_);
  if (!on_host(tensor))
    return must(cu().cuMemcpyAsync(address(first_word(tensor)), address(&pattern), sizeof pattern, handle_));
  // The driver would make a copy from host to host at once.
  using Fill = std::pair<Word *, Word>;
  const auto write = [](void *user) {
    const std::unique_ptr<Fill> fill(static_cast<Fill *>(user));
    std::fill_n(fill->first, word_count, fill->second);
  };
  must(cu().cuLaunchHostFunc(handle_, write, std::make_unique<Fill>(first_word(tensor), value).release()));
}

void Stream::delay() const {
  const Current current(context_);
  if (!on_standin())
    must(cu().cuLaunchHostFunc(handle_, [](void *) { std::this_thread::sleep_for(1ms); }, nullptr));
}

void Stream::synchronize() const {
  const Current current(context_);
  must(cu().cuStreamSynchronize(handle_));
}

Word Stream::read(const dlf_tensor *tensor) const {
  synchronize();
  return word_in(tensor);
}

Gate::Gate(const Stream &stream) : word_(&pinned().gates.at(pinned().gates_used++)) {
  const Current current(stream.context_);
  must(cu().cuStreamWaitValue32(stream.handle_, address(word_), 1, CU_STREAM_WAIT_VALUE_EQ));
  watchdog_ = std::jthread([this](const std::stop_token &stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any().wait_for(lock, stop, 10s, [] { return false; });
    open();
  });
}

void await_blocked_threads(int64_t count) {
  if (!on_standin())
    return std::this_thread::sleep_for(50ms);
  const auto deadline = std::chrono::steady_clock::now() + 10s;
  while (census().blocked_threads < count) {
    if (std::chrono::steady_clock::now() > deadline)
      throw std::runtime_error("no call waits for the gate");
    std::this_thread::sleep_for(100us);
  }
}

Graph::Graph(const Stream &stream, const std::function<void()> &work) {
  pinned(); // its first use registers memory, which a capture does not allow
  const auto in_context = [&](auto call) {
    const Current current(stream.context_);
    return call();
  };
  CUgraph graph = nullptr;
  const auto end = [&] { return cu().cuStreamEndCapture(stream.handle_, &graph); };
  must(in_context([&] { return cu().cuStreamBeginCapture(stream.handle_, CU_STREAM_CAPTURE_MODE_GLOBAL); }));
  try {
    work();
  } catch (...) {
    in_context(end); // or else it would break every later test
    throw;
  }
  must(in_context(end));
  const std::shared_ptr<CUgraph_st> owner(graph, cu().cuGraphDestroy);
  CUgraphExec executable = nullptr;
  must(in_context([&] { return cu().cuGraphInstantiateWithFlags(&executable, graph, 0); }));
  executable_.reset(executable, cu().cuGraphExecDestroy);
}

void Graph::launch(const Stream &stream) const {
  const Current current(stream.context_);
  must(cu().cuGraphLaunch(executable_.get(), stream.handle_));
}

std::vector<Context> partition(int32_t mechanism, const std::vector<uint32_t> &sm_counts, int32_t ordinal) {
  std::vector<dlf_context *> made(sm_counts.size());
  must(dlf_cuda_partition(ordinal, mechanism, sm_counts.size(), sm_counts.data(), made.data()));
  return {made.begin(), made.end()};
}

Context green_partition(uint32_t sm_count, int32_t ordinal) {
  return std::move(partition(DLF_CUDA_PARTITION_GREEN, {sm_count}, ordinal)[0]);
}

Context create_context() {
  Context context;
  must(dlf_cuda_context_create(0, 0, Into(context)));
  return context;
}

Tensor allocate_bytes(dlf_context *context, int64_t size) {
  const DLDataType type = dtype("uint8");
  Tensor tensor;
  must(dlf_tensor_alloc(context, &type, 1, &size, Into(tensor)));
  return tensor;
}

Tensor clone(const dlf_tensor *src, dlf_context *to, const dlf_options &options, dlf_event **done) {
  Tensor result;
  must(dlf_clone(Into(result), src, to, &options, done));
  return result;
}

bool has_finished(dlf_event *event) {
  int32_t finished = -1;
  must(dlf_event_wait(event, 0, &finished));
  return finished != 0;
}

void wait(dlf_event *event) { must(dlf_event_wait(event, -1, nullptr)); }

} // namespace suite
