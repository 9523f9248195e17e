#include "support/reference.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators_range.hpp>

using namespace suite;

namespace {

Operand tensor(Memory memory, const char *type, const Shape &shape) { return {memory, dense(dtype(type), shape)}; }

Operand index(const Values &slices, Memory memory = Memory::pageable, const char *type = "int64") {
  return {memory, dense(dtype(type), {std::ssize(slices)}), slices};
}

// Tries `factor` as the scale and as the bias.
void check_refused_factor(Transfer transfer, const Operand &factor, int32_t code) {
  CAPTURE(transfer, factor);
  transfer.scale = factor;
  CHECK(refusal_of(transfer) == Outcome{code, code == DLF_ERROR_INVALID_ARGUMENT ? "scale" : ""});
  std::swap(transfer.scale, transfer.bias);
  CHECK(refusal_of(transfer) == Outcome{code, code == DLF_ERROR_INVALID_ARGUMENT ? "bias" : ""});
}

} // namespace

TEST_CASE("a factor broadcasts against the result, after its axes are permuted", "[api]") {
  const Memory memory = GENERATE(from_range(memories()));
  const Transfer transfer{.dst = tensor(memory, "int8", {3, 2}),
                          .src{memory, dense(dtype("uint8"), {2, 3}), iota(6)},
                          .axes{1, 0},
                          .flags = DLF_ROUND,
                          .scale{{Memory::pageable, dense(dtype("float32"), {3, 1}), {0.5, 1, 100}}},
                          .bias{{Memory::pageable, dense(dtype("float32"), {2}), {-100, 1}}}};
  CHECK(run_and_compare(transfer) == "");
  CHECK(transfer.dst.values() == Values{-100, 2, -99, 5, 100, 127});
}

TEST_CASE("a factor must be real, broadcast, and lie apart from the result", "[api]") {
  const Memory memory = GENERATE(from_range(host_and_device()));
  const Transfer transfer{tensor(memory, "float32", {2, 3}), tensor(memory, "uint8", {2, 3})};
  for (const DLDataType type : {dtype("complex64"), dtype("opaque"), dtype("float32", 3)})
    check_refused_factor(transfer, {memory, dense(type, {})}, DLF_ERROR_INVALID_ARGUMENT);
  for (const Shape &shape : std::vector<Shape>{{2}, {3, 2}, {0}, {1, 2, 3}, {1, 1, 1}, {4, 3}})
    check_refused_factor(transfer, tensor(memory, "float32", shape), DLF_ERROR_INVALID_ARGUMENT);
  check_refused_factor(transfer, transfer.dst, DLF_ERROR_INVALID_ARGUMENT);

  const Operand no_data = tensor(memory, "float32", {3});
  no_data->data = nullptr;
  check_refused_factor(transfer, no_data, DLF_ERROR_INVALID_ARGUMENT);
}

TEST_CASE("factors are unsupported with complex types and opaque handles", "[api]") {
  constexpr Memory host = Memory::pageable;
  const Operand factor = tensor(host, "float32", {});
  for (const Transfer &transfer : std::vector<Transfer>{{tensor(host, "complex64", {2}), tensor(host, "float32", {2})},
                                                        {tensor(host, "bool", {2}), tensor(host, "complex64", {2})},
                                                        {tensor(host, "opaque", {2}), tensor(host, "opaque", {2})}})
    check_refused_factor(transfer, factor, DLF_ERROR_UNSUPPORTED);
}

TEST_CASE("a factor or an index on a GPU that does not run the transfer is refused", "[api]") {
  if (gpu_count() < 2)
    SKIP("needs two GPUs");
  Transfer transfer{tensor(Memory::device, "float32", {2}), tensor(Memory::device, "float32", {2})};
  check_refused_factor(transfer, tensor(Memory::second_gpu, "float32", {}), DLF_ERROR_INVALID_ARGUMENT);
  transfer.src_index = index({1, 0}, Memory::second_gpu);
  CHECK(refusal_of(transfer) == invalid_argument("src_index"));
}

TEST_CASE("an indexed copy gathers and scatters slices, and scales the slices moved", "[api]") {
  const Memory memory = GENERATE(from_range(memories()));
  const Transfer transfer{.dst{memory, dense(dtype("int32"), {4, 2}), Values(8, -1)},
                          .src{memory, dense(dtype("float32"), {5, 2}), iota(10)},
                          .scale{{Memory::pageable, dense(dtype("float32"), {3, 1}), {1, 10, 100}}},
                          .dst_index = index({3, 0, 1}),
                          .src_index = index({4, 1, 4}, Memory::pageable, "int32")};
  CHECK(run_and_compare(transfer) == "");
  CHECK(transfer.dst.values() == Values{20, 30, 800, 900, -1, -1, 8, 9});

  REQUIRE(
      outcome(dlf_copy_indexed(transfer.src.get(), nullptr, Operand(memory, transfer.src.layout(), Values(10, 7)).get(),
                               nullptr, nullptr, nullptr)) == success);
  CHECK(transfer.src.values() == Values(10, 7));
}

TEST_CASE("a bad index labelled cpu is refused, with nothing written", "[api]") {
  const Memory memory = GENERATE(from_range(memories()));
  const Memory place = memory == Memory::pageable ? memory : Memory::pinned_as_cpu;
  const Operand dst = tensor(memory, "float32", {4, 8}), src = tensor(memory, "float32", {4, 8});
  for (const long double bad : {-1.0L, 4.0L, 0x1p32L, -0x1p63L})
    for (const Memory where : {Memory::pageable, place}) {
      CAPTURE(memory, where, bad);
      const Operand slices = index({0, 1, 2, bad}, where);
      CHECK(refusal_of({.dst = dst, .src = src, .src_index = slices}) == invalid_argument("src_index"));
      CHECK(refusal_of({.dst = dst, .src = src, .dst_index = slices}) == invalid_argument("dst_index"));
    }
}

TEST_CASE("a bad entry is found anywhere in a long index", "[api]") {
  constexpr int64_t count = 100'001;
  const Operand dst = tensor(Memory::pageable, "uint8", {count}), src = tensor(Memory::pageable, "uint8", {4});
  Values slices(count, 3);
  slices[GENERATE(0, 10'000, 20'000, 32'767, 32'768, 100'000)] = 4;
  const Operand bad = index(slices, Memory::pageable, GENERATE("int32", "int64"));
  CHECK(refusal_of({.dst = dst, .src = src, .src_index = bad}) == invalid_argument("out of range"));
}

TEST_CASE("any other bad index skips its pair, and is reported unless it is -1", "[api]") {
  SKIP_WITHOUT_GPU();
  const Memory place = GENERATE(Memory::pinned, Memory::device);
  const Memory to = GENERATE(Memory::device, Memory::pinned, Memory::pageable);
  const long double entry = GENERATE(-1.0L, 7.0L, 3.0L, -2.0L, 0x1p32L + 1, -0x1p63L);
  const bool in_source = GENERATE(false, true), with_event = GENERATE(false, true);
  CAPTURE(place, to, entry, in_source, with_event);
  Transfer transfer{.dst{to, dense(dtype("int32"), {3}), Values(3, 0)},
                    .src{Memory::device, dense(dtype("int32"), {3}), {1, 2, 3}},
                    .dst_index = index({0, in_source ? 1 : entry}, place),
                    .src_index = index({1, in_source ? entry : 2}, place)};
  Event done;
  Outcome result = outcome(with_event ? transfer.call(Into(done)) : transfer.call());
  if (done)
    result = outcome(dlf_event_wait(done.get(), -1, nullptr));
  CHECK(result == (entry == -1 ? success : invalid_argument("out of range")));
  CHECK(transfer.dst.values() == Values{2, 0, 0});

  // The report is that transfer's alone.
  transfer.dst_index = transfer.src_index = index({0, 1}, place);
  CHECK(run_and_compare(transfer) == "");
}

TEST_CASE("where an index labelled cpu repeats a destination, the last entry wins", "[api]") {
  const Memory to = GENERATE(from_range(memories())), from = GENERATE(from_range(host_and_device()));
  // The second has far more slices than entries.
  const int64_t slices = GENERATE(4, 5000);
  CAPTURE(to, from, slices);
  const Transfer transfer{.dst{to, dense(dtype("int32"), {slices, 2}), Values(2 * slices, -1)},
                          .src{from, dense(dtype("int32"), {4, 2}), iota(8)},
                          .dst_index = index({0, 0, 1, 0})};
  REQUIRE(outcome(transfer.call()) == success);
  Values expected{6, 7, 4, 5};
  expected.resize(2 * slices, -1);
  CHECK(transfer.dst.values() == expected);
}

TEST_CASE("a repeated destination is refused where only a GPU could tell which entry is the last", "[api]") {
  SKIP_WITHOUT_GPU();
  CHECK(refusal_of({.dst = tensor(Memory::device, "int32", {2}),
                    .src = tensor(Memory::device, "int32", {2}),
                    .dst_index = index({0, 0}),
                    .src_index = index({1, -1}, Memory::device)}) == invalid_argument("repeats"));
}

TEST_CASE("an indexed copy takes tensors that interleave without touching", "[api]") {
  // From a[::2, 0::4] to a[:1500, 1:3], where a is [3000, 5].
  const Memory memory = GENERATE(from_range(host_and_device()));
  const Operand whole = tensor(memory, "float32", {3000, 5});
  Layout to = whole.layout(), from = to;
  to.shape = from.shape = {1500, 2};
  from.strides = {10, 4};
  to.origin += sizeof(float);
  CHECK(run_and_compare({.dst = whole.view(to), .src = whole.view(from), .src_index = index(iota(1500))}) == "");
}

TEST_CASE("factors on integers need the result's type to be named", "[api]") {
  const Operand factor(Memory::pageable, dense(dtype("float32"), {}), {1.0L / 256});
  const Context cpu = open_context("cpu");
  for (const auto option : {&dlf_options::scale, &dlf_options::bias}) {
    dlf_options options = default_options;
    options.*option = factor.get();
    Tensor result;
    for (const char *type : {"uint8", "int64", "bool"}) {
      const Operand src = tensor(Memory::pageable, type, {3});
      dlf_tensor *moved = src.get();
      CHECK(outcome(dlf_clone(Into(result), src.get(), cpu.get(), &options, nullptr)) == invalid_argument("dtype"));
      CHECK(outcome(dlf_move(&moved, cpu.get(), &options)) == invalid_argument("dtype"));
    }
    CHECK(outcome(dlf_clone(Into(result), tensor(Memory::pageable, "float16", {3}).get(), cpu.get(), &options,
                            nullptr)) == success);
    options.dtype = dtype("uint8");
    CHECK(outcome(dlf_clone(Into(result), tensor(Memory::pageable, "uint8", {3}).get(), cpu.get(), &options,
                            nullptr)) == success);
  }
}

TEST_CASE("an indexed copy refuses indexes and tensors that do not fit", "[api]") {
  const Memory memory = GENERATE(from_range(host_and_device()));
  const Operand dst = tensor(memory, "float32", {4, 4}), src = tensor(memory, "float32", {4, 4});
  const Operand two = index({0, 1}), three = index({0, 1, 2});
  CHECK(refusal_of({.dst = dst, .src = src, .dst_index = two, .src_index = three}) == invalid_argument());
  CHECK(refusal_of({.dst = dst, .src = src, .dst_index = two}) == invalid_argument());
  CHECK(refusal_of({.dst = dst, .src = src, .src_index = three}) == invalid_argument());
  CHECK(refusal_of({.dst = dst, .src = src, .axes{1, 0}, .dst_index = two, .src_index = two}) ==
        invalid_argument("axes"));
  CHECK(refusal_of({.dst = dst, .src = tensor(memory, "float32", {4, 5}), .dst_index = two, .src_index = two}) ==
        invalid_argument("shape"));
  // A factor is for the two slices moved, not for the four that each side has.
  CHECK(refusal_of(
            {.dst = dst, .src = src, .scale = tensor(memory, "float32", {4, 1}), .dst_index = two, .src_index = two}) ==
        invalid_argument("scale"));
  CHECK(refusal_of(
            {.dst = tensor(memory, "float32", {}), .src = tensor(memory, "float32", {}), .src_index = index({0})}) ==
        invalid_argument());

  for (const Layout &layout : {dense(dtype("int16"), {2}), dense(dtype("uint32"), {2}), dense(dtype("float32"), {2}),
                               dense(dtype("int32", 2), {1}), dense(dtype("int64"), {2, 1})}) {
    CAPTURE(layout);
    const Operand bad(Memory::pageable, layout, {0, 1});
    CHECK(refusal_of({.dst = dst, .src = src, .dst_index = bad, .src_index = two}) == invalid_argument("dst_index"));
    CHECK(refusal_of({.dst = dst, .src = src, .dst_index = two, .src_index = bad}) == invalid_argument("src_index"));
  }
}
