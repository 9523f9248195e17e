// Past each limit the refusal is quick and small. Pages and calls are counted, since a time would depend on the
// machine.
#include "standin/control.h"
#include "support/pages.hpp"
#include "support/reference.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <dlfcn.h>
#include <sys/resource.h>

#include <functional>

using namespace suite;

namespace {

constexpr int64_t limit = int64_t{1} << 56;

int64_t pages_touched() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_minflt;
}

// Zero without the stand-in.
int64_t driver_calls() {
  void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  const auto calls = reinterpret_cast<decltype(&standin_calls)>(driver ? dlsym(driver, "standin_calls") : nullptr);
  return calls ? calls(nullptr) : 0;
}

void check_cheap(const Outcome &expected, const std::function<dlf_error *()> &call) {
  // The first also pages in the code that refuses, and may empty caches.
  CHECK(outcome(call()) == expected);
  const int64_t calls = driver_calls(), pages = pages_touched();
  const Outcome result = outcome(call());
  CHECK(pages_touched() - pages < 256);
  CHECK(driver_calls() - calls < 256);
  CHECK(result == expected);
  CHECK(result.message.size() < 2048);
}

// A tensor of bytes, on a page that crashes whoever touches it.
struct Untouchable {
  Untouchable(Shape extents, Shape steps) : shape(std::move(extents)), strides(std::move(steps)) {
    pages.protect(0, PROT_NONE);
    tensor.dl_tensor = {pages.at(0),    {kDLCPU, 0},  static_cast<int32_t>(shape.size()),
                        dtype("uint8"), shape.data(), strides.data()};
  }

  Pages pages{1};
  Shape shape, strides;
  dlf_tensor tensor{.version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION}};
};

void check_boundary(const Untouchable &at, const Untouchable &past, const char *words) {
  Tensor made;
  CHECK(outcome(dlf_tensor_wrap(&at.tensor.dl_tensor, 0, nullptr, nullptr, Into(made))) == success);
  const Context to = context_of(host_and_device().back());
  check_cheap(invalid_argument(words),
              [&] { return dlf_tensor_wrap(&past.tensor.dl_tensor, 0, nullptr, nullptr, Into(made)); });
  check_cheap(invalid_argument(words), [&] { return dlf_copy(&past.tensor, &past.tensor, nullptr, nullptr); });
  check_cheap(invalid_argument(words), [&] { return dlf_clone(Into(made), &past.tensor, to.get(), nullptr, nullptr); });
}

} // namespace

TEST_CASE("a tensor at a limit is taken, and one past it is refused cheaply", "[api]") {
  check_boundary({Shape(64, 1), Shape(64)}, {Shape(65, 1), Shape(65)}, "axes");
  check_boundary({{limit}, {0}}, {{limit + 1}, {0}}, "2^56 elements");
  check_boundary({{2}, {limit - 1}}, {{2}, {limit}}, "2^56 bytes");
  check_boundary({{2}, {1 - limit}}, {{2}, {-limit}}, "2^56 bytes");
  Untouchable at({}, {}), past({}, {});
  at.tensor.dl_tensor.byte_offset = limit;
  past.tensor.dl_tensor.byte_offset = limit + 1;
  check_boundary(at, past, "byte_offset");
}

TEST_CASE("more memory than there is is refused cheaply, with the source unread", "[api]") {
  std::vector<Memory> kinds = memories();
  // A real driver lets managed memory exceed the GPU's own, and trying to provide this much can hang the GPU.
  if (has_real_gpu())
    std::erase(kinds, Memory::managed);
  const Context context = context_of(GENERATE_REF(from_range(kinds)));
  const Untouchable source({limit}, {0});
  const DLDataType type = dtype("uint8");
  Tensor made;
  check_cheap(out_of_memory(), [&] { return dlf_tensor_alloc(context.get(), &type, 1, &limit, Into(made)); });
  check_cheap(out_of_memory(), [&] { return dlf_clone(Into(made), &source.tensor, context.get(), nullptr, nullptr); });
}

TEST_CASE("a snapshot that cannot fit is refused cheaply, with nothing written", "[api]") {
  const Untouchable whole({1 << 26, 1 << 26}, {1 << 26, 1});
  const std::vector<int32_t> axes{1, 0};
  const dlf_options turned{.struct_size = sizeof turned, .axis_count = 2, .axes = axes.data()};
  check_cheap(out_of_memory(), [&] { return dlf_copy(&whole.tensor, &whole.tensor, &turned, nullptr); });
}

TEST_CASE("an index that names more than 2^56 elements is refused cheaply", "[api]") {
  const Untouchable dst({1, 4}, {4, 1}), src({1, 4}, {4, 1});
  const Operand index(Memory::pageable, strided(dtype("int32"), {1}, {0}), {0});
  index->shape[0] = limit / 4 + 1;
  check_cheap(invalid_argument("2^56"),
              [&] { return dlf_copy_indexed(&dst.tensor, index.get(), &src.tensor, index.get(), nullptr, nullptr); });
}

TEST_CASE("a size or a count that is too large is refused before what it measures is read", "[api]") {
  const Pages pages(2);
  pages.protect(1, PROT_NONE);
  const Untouchable tensor({2}, {1});
  auto *size = reinterpret_cast<uint32_t *>(pages.at(1)) - 2;
  *size = 4097;
  check_cheap(invalid_argument("struct_size"), [&] {
    return dlf_copy(&tensor.tensor, &tensor.tensor, reinterpret_cast<const dlf_options *>(size), nullptr);
  });
  const dlf_options options{
      .struct_size = sizeof options, .axis_count = INT32_MAX, .axes = reinterpret_cast<int32_t *>(pages.at(1))};
  check_cheap(invalid_argument("options.axes has"),
              [&] { return dlf_copy(&tensor.tensor, &tensor.tensor, &options, nullptr); });
}

TEST_CASE("a very long name is refused cheaply", "[api]") {
  const std::string name(64 << 20, 'x');
  DLDataType type{};
  int32_t device = 0;
  Context context;
  check_cheap(invalid_argument(), [&] { return dlf_dtype_parse(name.c_str(), &type); });
  check_cheap(invalid_argument(), [&] { return dlf_device_type_parse(name.c_str(), &device); });
  check_cheap(invalid_argument(), [&] { return dlf_context_open(name.c_str(), Into(context)); });
}

TEST_CASE("an array, a tensor or a partition beyond the GPU's limits is refused cheaply", "[api]") {
  SKIP_WITHOUT_GPU();
  const Context gpu = open_context("cuda");
  std::unique_ptr<dlf_cuda_array, Release> array;
  dlf_cuda_array_desc desc{.struct_size = sizeof desc, .width = 1U << 31, .height = 1U << 31, .channels = 4};
  const DLDataType texel = dtype("float32");
  must(dlf_cuda_format_for(&texel, 4, 0, &desc.format));
  check_cheap(invalid_argument("limit"), [&] { return dlf_cuda_array_create(gpu.get(), &desc, Into(array)); });
  desc.width = desc.height = desc.depth = 16384;
  check_cheap(out_of_memory(), [&] { return dlf_cuda_array_create(gpu.get(), &desc, Into(array)); });

  const Untouchable source({limit}, {0});
  const Operand small(Memory::device, dense(dtype("uint8"), {1}));
  small->shape[0] = limit - 4096;
  source.tensor.dl_tensor.shape[0] = small->shape[0];
  check_cheap(invalid_argument("leaves its allocation"),
              [&] { return dlf_copy(small.get(), &source.tensor, nullptr, nullptr); });

  const uint32_t sms = UINT32_MAX;
  Context partition;
  check_cheap(unavailable("SMs"),
              [&] { return dlf_cuda_partition(0, DLF_CUDA_PARTITION_GREEN, 1, &sms, Into(partition)); });
  const std::vector<uint32_t> sm_counts(1 << 20, 1);
  std::vector<dlf_context *> partitions(sm_counts.size());
  check_cheap(unavailable("SMs"), [&] {
    return dlf_cuda_partition(0, DLF_CUDA_PARTITION_GREEN, sm_counts.size(), sm_counts.data(), partitions.data());
  });
}
