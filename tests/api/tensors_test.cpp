// Contexts, and the tensors that the library makes.
#include "support/producer.hpp"
#include "support/reference.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators_range.hpp>

#include <cstring>

using namespace suite;

namespace {

Outcome try_open(const char *name) {
  auto *context = stale<dlf_context>();
  const Outcome result = outcome(dlf_context_open(name, &context));
  CHECK((context == nullptr) == (result.code != 0));
  dlf_context_release(context);
  return result;
}

Outcome try_alloc(dlf_context *context, DLDataType type, const Shape &shape) {
  auto *tensor = stale<dlf_tensor>();
  const Outcome result =
      outcome(dlf_tensor_alloc(context, &type, static_cast<int32_t>(shape.size()), shape.data(), &tensor));
  CHECK((tensor == nullptr) == (result.code != 0));
  dlf_tensor_release(tensor);
  return result;
}

void count_release(void *count) { ++*static_cast<int *>(count); }

} // namespace

TEST_CASE("a context's name may be spelt in several ways, and carry an index", "[api]") {
  std::vector<std::pair<const char *, DLDevice>> names{
      {"cpu", {kDLCPU, 0}}, {" CPU\n", {kDLCPU, 0}}, {"cpu:0", {kDLCPU, 0}}, {"cpu(0)", {kDLCPU, 0}}};
  if (gpu_count() > 0)
    names.insert(names.end(), {{"cuda", {kDLCUDA, 0}},
                               {"GPU:0", {kDLCUDA, 0}},
                               {"CudaHost", {kDLCUDAHost, 0}},
                               {"cuda_managed", {kDLCUDAManaged, 0}}});
  if (gpu_count() > 1)
    names.insert(names.end(), {{"cuda:1", {kDLCUDA, 1}}, {" nvptx(1) ", {kDLCUDA, 1}}});
  for (const auto &[name, device] : names) {
    CAPTURE(name);
    const Context context = open_context(name);
    const dlf_context_info info = info_of(context.get());
    CHECK(info.device == device);
    CHECK(std::strlen(info.description) > 0);
    if (device.device_type == kDLCPU || device.device_type == kDLCUDA) {
      CHECK((info.native != nullptr) == (device.device_type == kDLCUDA));
      CHECK((info.stream != nullptr) == (device.device_type == kDLCUDA));
    }
  }
}

TEST_CASE("a name that is no device is invalid, and a device that is not here is unavailable", "[api]") {
  for (const char *name : {"", "tpu", "cuda:", "cuda:x", "cuda:-1", "cuda(1", "cuda:1)", "cuda:0:0", "cuda:1.5", ":0",
                           "cuda:99999999999999999999"}) {
    CAPTURE(name);
    CHECK(try_open(name) == invalid_argument());
  }
  CHECK(try_open("{}%s%n") == invalid_argument("{}%s%n"));
  CHECK(try_open(nullptr) == invalid_argument("name"));
  CHECK(outcome(dlf_context_open("cpu", nullptr)) == invalid_argument("context"));
  CHECK(try_open("cuda:999") == unavailable());
  CHECK(try_open("cpu:1") == unavailable());
  CHECK(try_open("hexagon") == unavailable("hexagon"));

  auto *adopted = stale<dlf_context>();
  CHECK(outcome(dlf_context_adopt("cuda", nullptr, &adopted)) == invalid_argument("native"));
  CHECK(adopted == nullptr);
}

TEST_CASE("a context's info stops at the caller's size", "[api]") {
  const Context cpu = open_context("cpu");
  struct {
    dlf_context_info info{};
    uint8_t future[8]{}, beyond[8]{1, 1, 1, 1, 1, 1, 1, 1};
  } larger;
  for (const size_t size : {size_t{0}, sizeof(dlf_context_info) - 1, size_t{4097}}) {
    larger.info.struct_size = size;
    CHECK(outcome(dlf_context_get_info(cpu.get(), &larger.info)) == invalid_argument("struct_size"));
    CHECK(larger.info.description == nullptr);
  }
  larger.info.struct_size = sizeof larger.info + sizeof larger.future;
  CHECK(outcome(dlf_context_get_info(cpu.get(), &larger.info)) == success);
  CHECK(larger.info.device == DLDevice{kDLCPU, 0});
  CHECK(Bytes(larger.future, larger.future + 8) == Bytes(8, 0));
  CHECK(Bytes(larger.beyond, larger.beyond + 8) == Bytes(8, 1));
  CHECK(outcome(dlf_context_get_info(cpu.get(), nullptr)) == invalid_argument("info"));
  CHECK(outcome(dlf_context_get_info(nullptr, &larger.info)) == invalid_argument("context"));
}

TEST_CASE("an allocated tensor is dense and aligned, and outlives its context", "[api]") {
  const Memory memory = GENERATE(from_range(memories()));
  for (const Shape &shape : std::vector<Shape>{{}, {1}, {2, 3, 5}, {700, 900}, {4, 0, 2}})
    for (const DLDataType type : {dtype("float32"), dtype("int4"), dtype("int8", 4)}) {
      CAPTURE(memory, shape, type);
      Tensor tensor;
      REQUIRE(outcome(dlf_tensor_alloc(context_of(memory).get(), &type, static_cast<int32_t>(shape.size()),
                                       shape.data(), Into(tensor))) == success);
      const DLTensor &view = tensor->dl_tensor;
      CHECK(tensor->version.major == 1);
      CHECK(tensor->flags == 0);
      CHECK(view.device == label_of(memory));
      CHECK(view.dtype == type);
      CHECK(view.byte_offset == 0);
      CHECK(reinterpret_cast<uintptr_t>(view.data) % 256 == 0);
      CHECK((view.data == nullptr) == (count_of(shape) == 0));
      const Operand operand(memory, *tensor);
      CHECK(operand.layout().shape == shape);
      if (!view.data)
        continue;
      CHECK(operand.layout().strides == dense_strides(shape));
      const Bytes bytes = noise(operand.layout().size, 1);
      operand.set_bytes(bytes);
      CHECK((operand.bytes() == bytes));
    }
}

TEST_CASE("a retained context outlives one release", "[api]") {
  const Context context = context_of(GENERATE(from_range(memories())));
  dlf_context_retain(context.get());
  dlf_context_release(context.get());
  CHECK(try_alloc(context.get(), dtype("int8"), {10}) == success);
  CHECK(outcome(dlf_context_trim(context.get())) == success);
}

TEST_CASE("an allocation that is malformed or too large is refused", "[api]") {
  const Context context = context_of(GENERATE(from_range(host_and_device())));
  const DLDataType type = dtype("float32");
  CHECK(try_alloc(context.get(), type, {2, -1}) == invalid_argument("-1"));
  CHECK(try_alloc(context.get(), type, Shape(65, 1)) == invalid_argument("65"));
  CHECK(try_alloc(context.get(), type, {int64_t{1} << 32, int64_t{1} << 32}) == invalid_argument());
  CHECK(try_alloc(context.get(), type, {int64_t{1} << 55}) == invalid_argument());
  CHECK(try_alloc(context.get(), type, {int64_t{1} << 50}) == out_of_memory());
  CHECK(try_alloc(context.get(), {kDLFloat, 32, 0}, {1}) == invalid_argument("lanes"));
  CHECK(try_alloc(context.get(), {99, 32, 1}, {1}) == unsupported());
  CHECK(try_alloc(nullptr, type, {1}) == invalid_argument("context"));
  Tensor tensor;
  CHECK(outcome(dlf_tensor_alloc(context.get(), nullptr, 0, nullptr, Into(tensor))) == invalid_argument("dtype"));
  CHECK(outcome(dlf_tensor_alloc(context.get(), &type, 1, nullptr, Into(tensor))) == invalid_argument("shape"));
  CHECK(outcome(dlf_tensor_alloc(context.get(), &type, 0, nullptr, nullptr)) == invalid_argument("tensor"));
}

TEST_CASE("a wrapped tensor has its own shape and strides, and releases once", "[api]") {
  const Operand source(Memory::pageable, strided(dtype("int16"), {2, 3}, {1, 2}), iota(6));
  int releases = 0;
  Tensor tensor;
  REQUIRE(outcome(dlf_tensor_wrap(&source.get()->dl_tensor, DLPACK_FLAG_BITMASK_READ_ONLY, count_release, &releases,
                                  Into(tensor))) == success);
  source->shape[0] = source->strides[0] = -1;
  CHECK(tensor->flags == DLPACK_FLAG_BITMASK_READ_ONLY);
  CHECK(tensor->dl_tensor.data == source->data);
  CHECK(Operand(Memory::pageable, *tensor).values() == iota(6));
  CHECK(outcome(dlf_tensor_record_stream(tensor.get(), nullptr)) == success);
  CHECK(releases == 0);
  tensor.reset();
  CHECK(releases == 1);

  CHECK(outcome(dlf_tensor_wrap(&source.get()->dl_tensor, 0, count_release, &releases, Into(tensor))) ==
        invalid_argument());
  CHECK(outcome(dlf_tensor_wrap(nullptr, 0, count_release, &releases, Into(tensor))) == invalid_argument("view"));
  CHECK(releases == 1);
}

TEST_CASE("a tensor goes from the legacy struct and back without a copy", "[api]") {
  const Operand source(Memory::pageable, strided(dtype("float32"), {2, 3}, {1, 2}), iota(6));
  Producer producer(source);
  dlf_tensor *tensor = nullptr;
  REQUIRE(outcome(dlf_tensor_from_legacy(producer.legacy(), &tensor)) == success);
  CHECK(tensor->version.major == 1);
  CHECK(tensor->flags == 0);
  DLManagedTensor *legacy = nullptr;
  REQUIRE(outcome(dlf_tensor_to_legacy(tensor, &legacy)) == success);
  CHECK(legacy->dl_tensor.data == source->data);
  CHECK(Operand(Memory::pageable, {.dl_tensor = legacy->dl_tensor}).values() == iota(6));
  CHECK(producer.deletions() == 0);
  legacy->deleter(legacy);
  CHECK(producer.deletions() == 1);
}

TEST_CASE("the legacy struct takes no read-only or padded tensor, and a refusal takes no ownership", "[api]") {
  Producer producer({Memory::pageable, strided(dtype("int4"), {4}, {1}, true)});
  producer.get()->flags = GENERATE(DLPACK_FLAG_BITMASK_READ_ONLY, DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED);
  auto *legacy = stale<DLManagedTensor>();
  CHECK(outcome(dlf_tensor_to_legacy(producer.get(), &legacy)) == unsupported());
  CHECK(legacy == nullptr);
  CHECK(outcome(dlf_tensor_to_legacy(nullptr, &legacy)) == invalid_argument("tensor"));
  CHECK(outcome(dlf_tensor_from_legacy(producer.legacy(), nullptr)) == invalid_argument("tensor"));
  CHECK(producer.deletions() == 0);
}

TEST_CASE("NULL is no error, and releasing it does nothing", "[api]") {
  dlf_error_release(nullptr);
  dlf_context_release(nullptr);
  dlf_tensor_release(nullptr);
  dlf_event_release(nullptr);
  CHECK(dlf_error_code(nullptr) == 0);
  CHECK(dlf_error_native_code(nullptr) == 0);
  CHECK(std::string(dlf_error_message(nullptr)).empty());
}

TEST_CASE("the event of a host copy has finished on return", "[api]") {
  const Layout layout = dense(dtype("float32"), {100});
  const Transfer transfer{{Memory::pageable, layout}, {Memory::pageable, layout}};
  const Expected expected(transfer);
  Event done;
  REQUIRE(outcome(transfer.call(Into(done))) == success);
  CHECK(expected.mismatch() == "");
  int32_t finished = 0;
  CHECK(outcome(dlf_event_wait(done.get(), 0, &finished)) == success);
  CHECK(finished == 1);
  CHECK(outcome(dlf_event_wait(done.get(), -1, nullptr)) == success);
  CHECK(outcome(dlf_event_wait(done.get(), 0, nullptr)) == invalid_argument("finished"));
}
