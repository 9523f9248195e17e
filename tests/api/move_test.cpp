#include "support/producer.hpp"
#include "support/reference.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators_range.hpp>

#include <thread>

using namespace suite;

namespace {

Operand rows(Memory memory) { return {memory, dense(dtype("float32"), {2, 3}), iota(6)}; }
Operand columns(Memory memory) { return {memory, strided(dtype("float32"), {2, 3}, {1, 2}), iota(6)}; }

Tensor moved(Producer &producer, Memory to, const dlf_options &options = default_options) {
  dlf_tensor *tensor = producer.get();
  must(dlf_move(&tensor, context_of(to).get(), &options));
  return Tensor(tensor);
}

const void *address_of(const DLTensor &tensor) { return static_cast<const char *>(tensor.data) + tensor.byte_offset; }

} // namespace

TEST_CASE("a move copies only what is in another memory", "[api]") {
  const Memory to = GENERATE(from_range(memories()));
  const Memory from = GENERATE(from_range(memories()));
  CAPTURE(to, from);
  // The context of pool memory is the primary one, and pinned memory is good as cpu memory.
  const auto context = [](Memory memory) { return memory == Memory::device_pool ? Memory::device : memory; };
  const bool to_cpu = label_of(to).device_type == kDLCPU;
  const bool stays =
      to_cpu ? label_of(from).device_type == kDLCPU || from == Memory::pinned : context(to) == context(from);
  // Whether pinned memory that is labelled cpu counts as cuda_host's is left open.
  const bool open = to == Memory::pinned && from == Memory::pinned_as_cpu;

  const Operand source = rows(from);
  source.get()->flags = DLPACK_FLAG_BITMASK_READ_ONLY;
  Producer producer(source);
  Tensor result = moved(producer, to);
  CHECK(result->dl_tensor.device == label_of(to));
  CHECK(Operand(to, *result).values() == iota(6));
  if (!open) {
    CHECK((address_of(result->dl_tensor) == source->data) == stays);
    CHECK(result->flags == (stays ? DLPACK_FLAG_BITMASK_READ_ONLY : DLPACK_FLAG_BITMASK_IS_COPIED));
    CHECK(producer.deletions() == (stays ? 0 : 1));
  }
  result.reset();
  CHECK(producer.deletions() == 1);
}

TEST_CASE("a move keeps a tensor that is dense in an unusual way", "[api]") {
  const Memory memory = GENERATE(from_range(host_and_device()));
  Layout layout = strided(dtype("float32"), {2, 1, 3}, {3, -77, 1}).with_guards(13, 0);
  layout.byte_offset = 8;
  const Operand source(memory, layout);
  if (GENERATE(false, true))
    source->strides = nullptr;
  // Options that ask for what is so already.
  const std::vector<int32_t> axes{0, 1, 2};
  const dlf_options options{sizeof options, DLF_SATURATE, layout.dtype, 3, axes.data()};
  Producer producer(source);
  const Tensor result = moved(producer, memory, options);
  CHECK(address_of(result->dl_tensor) == address_of(source.get()->dl_tensor));
  CHECK(producer.deletions() == 0);
}

TEST_CASE("a move copies a tensor whose layout, type or values change", "[api]") {
  const Memory memory = GENERATE(from_range(host_and_device()));
  const auto check_copied = [&](const Operand &source, const dlf_options &options, const Values &expected) {
    Producer producer(source);
    const Tensor tensor = moved(producer, memory, options);
    const Operand result(memory, *tensor);
    CHECK(producer.deletions() == 1);
    CHECK(tensor->flags == DLPACK_FLAG_BITMASK_IS_COPIED);
    CHECK(result.layout().strides == dense_strides(result.layout().shape));
    CHECK(result.values() == expected);
    CHECK(source.values() == iota(6));
  };
  check_copied(columns(memory), default_options, iota(6));

  const std::vector<int32_t> axes{1, 0};
  check_copied(rows(memory), {.struct_size = sizeof(dlf_options), .axis_count = 2, .axes = axes.data()},
               {0, 3, 1, 4, 2, 5});
  check_copied(rows(memory), {.struct_size = sizeof(dlf_options), .dtype = dtype("int32")}, iota(6));
  const Operand one(Memory::pageable, dense(dtype("float32"), {}), {1});
  check_copied(rows(memory), {.struct_size = sizeof(dlf_options), .bias = one.get()}, {1, 2, 3, 4, 5, 6});
}

TEST_CASE("a result's lanes come from the last axis, or become it", "[api]") {
  const Context cpu = open_context("cpu");
  const auto clone = [&](const dlf_tensor *source, DLDataType type, Tensor &result) {
    const dlf_options options{.struct_size = sizeof options, .dtype = type};
    return outcome(dlf_clone(Into(result), source, cpu.get(), &options, nullptr));
  };
  Tensor vectors, scalars, refused;
  REQUIRE(clone(rows(Memory::pageable).get(), dtype("int8", 3), vectors) == success);
  CHECK(Operand(Memory::pageable, *vectors).layout().shape == Shape{2});
  REQUIRE(clone(vectors.get(), dtype("float64"), scalars) == success);
  CHECK(Operand(Memory::pageable, *scalars).layout().shape == Shape{2, 3});
  CHECK(Operand(Memory::pageable, *scalars).values() == iota(6));

  CHECK(clone(scalars.get(), dtype("int8", 2), refused) == invalid_argument("lanes"));
  CHECK(clone(vectors.get(), dtype("int8", 2), refused) == invalid_argument("lanes"));
  CHECK(clone(Operand(Memory::pageable, dense(dtype("int8"), {})).get(), dtype("int8", 2), refused) ==
        invalid_argument());
  // The lanes would be a 65th axis.
  CHECK(clone(Operand(Memory::pageable, dense(dtype("int8", 2), Shape(64, 1))).get(), dtype("int8"), refused) ==
        invalid_argument());
}

TEST_CASE("a legacy tensor moves as a versioned one does", "[api]") {
  const Memory to = GENERATE(from_range(memories()));
  const Memory from = GENERATE(from_range(memories()));
  CAPTURE(to, from);
  for (const Operand &source : {rows(from), columns(from)}) {
    Producer producer(source);
    DLManagedTensor *legacy = producer.legacy();
    REQUIRE(outcome(dlf_move_legacy(&legacy, context_of(to).get(), nullptr)) == success);
    CHECK(legacy->dl_tensor.device == label_of(to));
    CHECK(Operand(to, {.dl_tensor = legacy->dl_tensor}).values() == iota(6));
    CHECK(producer.deletions() == (address_of(legacy->dl_tensor) == source->data ? 0 : 1));
    legacy->deleter(legacy);
    CHECK(producer.deletions() == 1);
  }
}

TEST_CASE("a tensor without a deleter can be moved and released", "[api]") {
  const Operand source = columns(Memory::pageable);
  dlf_tensor *tensor = source.get();
  REQUIRE(outcome(dlf_move(&tensor, open_context("cpu").get(), nullptr)) == success);
  CHECK(Operand(Memory::pageable, *Tensor(tensor)).values() == iota(6));
  dlf_tensor_release(source.get());
}

TEST_CASE("a deleter runs on the caller's thread, and may call the library and free GPU memory", "[api]") {
  const Memory to = GENERATE(from_range(host_and_device()));
  const Memory from = GENERATE(from_range(host_and_device()));
  const Context context = context_of(to);
  const Operand large(from, strided(dtype("float32"), {500, 600}, {1, 500}));
  std::thread::id deleted_on;
  std::string nested = "not called";
  Producer producer(large, [&] {
    deleted_on = std::this_thread::get_id();
    Tensor clone;
    must(dlf_clone(Into(clone), large.get(), context.get(), nullptr, nullptr));
    nested = run_and_compare({rows(to), columns(from)});
    clone.reset();
    must(dlf_context_trim(context.get()));
  });
  const Tensor result = moved(producer, to);
  CHECK(deleted_on == std::this_thread::get_id());
  CHECK(nested == "");
}
