// No option is silently ignored.
#include "support/reference.hpp"

#include <catch2/catch_test_macros.hpp>

using namespace suite;

namespace {

Transfer flat(Memory to, Memory from) {
  return {{to, dense(dtype("int32"), {3, 3})}, {from, dense(dtype("int32"), {3, 3})}};
}

} // namespace

TEST_CASE("axes without their count are refused, unless there is no axis", "[api]") {
  const Transfer transfer = flat(Memory::pageable, Memory::pageable);
  const std::array axes{1, 0};
  dlf_options options = default_options;
  options.axes = axes.data();
  CHECK(refusal_of(transfer, options) == invalid_argument("axis_count"));

  const Operand scalar(Memory::pageable, dense(dtype("int32"), {}));
  CHECK(outcome(dlf_copy(scalar.get(), scalar.get(), &options, nullptr)) == success);
  // An empty slice of Rust's points to its type's alignment.
  options.axes = reinterpret_cast<const int32_t *>(alignof(int32_t));
  CHECK(outcome(transfer.call(options)) == success);
}

TEST_CASE("a context that can take no part in a transfer is refused as run_on", "[api]") {
  SKIP_WITHOUT_GPU();
  const Context gpu = open_context("cuda"), cpu = open_context("cpu");
  dlf_options options = default_options;
  options.run_on = gpu.get();
  CHECK(refusal_of(flat(Memory::pageable, Memory::pageable), options) == invalid_argument("run_on"));
  CHECK(refusal_of(flat(Memory::pinned, Memory::pageable), options) == invalid_argument("run_on"));
  options.run_on = cpu.get();
  CHECK(outcome(flat(Memory::pinned, Memory::pageable).call(options)) == success);
  CHECK(refusal_of(flat(Memory::device, Memory::pageable), options) == invalid_argument("run_on"));
}

TEST_CASE("DLF_BACKGROUND is refused where there is no event to wait for", "[api]") {
  const Transfer transfer = flat(Memory::pageable, Memory::pageable);
  dlf_options options = default_options;
  options.flags = DLF_BACKGROUND;
  CHECK(outcome(transfer.call(options, nullptr)) == invalid_argument("needs an event"));
  dlf_tensor *tensor = transfer.src.get();
  CHECK(outcome(dlf_move(&tensor, open_context("cpu").get(), &options)) == invalid_argument("background"));
  CHECK(outcome(dlf_copy_await(transfer.dst.get(), tensor, &options)) == invalid_argument("background"));
}

TEST_CASE("a plan and its runs each refuse the other's options", "[api]") {
  const Transfer transfer = flat(Memory::pageable, Memory::pageable);
  const Context cpu = open_context("cpu");
  const std::array axes{1, 0};
  Plan plan;
  for (dlf_options options : {dlf_options{.flags = DLF_BACKGROUND}, dlf_options{.flags = DLF_SOURCE_STREAM},
                              dlf_options{.stream = DLF_STREAM_NONE}}) {
    options.struct_size = sizeof options;
    CHECK(outcome(dlf_plan_copy(transfer.dst.get(), transfer.src.get(), &options, Into(plan))) ==
          invalid_argument("when you run the plan"));
  }

  must(transfer.prepare(Into(plan)));
  const Bytes before = transfer.dst.bytes();
  for (dlf_options options : {dlf_options{.flags = DLF_SATURATE}, dlf_options{.flags = DLF_ROUND},
                              dlf_options{.flags = DLF_ONE_THREAD}, dlf_options{.dtype = dtype("int32")},
                              dlf_options{.axis_count = 2, .axes = axes.data()}, dlf_options{.run_on = cpu.get()},
                              dlf_options{.scale = transfer.src.get()}, dlf_options{.bias = transfer.src.get()}}) {
    options.struct_size = sizeof options;
    CHECK(outcome(dlf_plan_run(plan.get(), &options, nullptr)) == invalid_argument("fixed"));
  }
  CHECK(transfer.dst.bytes() == before);
}

TEST_CASE("dlf_copy_await checks a copy, even against memory that is elsewhere, and moves nothing", "[api]") {
  for (const Memory memory : host_and_device()) {
    const Transfer transfer = flat(memory, Memory::pageable);
    const Bytes before = transfer.dst.bytes();
    CHECK(outcome(dlf_copy_await(transfer.dst.get(), transfer.src.get(), nullptr)) == success);
    transfer.src->data = nullptr;
    CHECK(outcome(dlf_copy_await(transfer.dst.get(), transfer.src.get(), nullptr)) == success);
    CHECK(outcome(dlf_copy_await(transfer.src.get(), transfer.dst.get(), nullptr)) == success);
    transfer.src->shape[0] = 2;
    CHECK(outcome(dlf_copy_await(transfer.dst.get(), transfer.src.get(), nullptr)) == invalid_argument("shape"));
    CHECK(transfer.dst.bytes() == before);
  }
}
