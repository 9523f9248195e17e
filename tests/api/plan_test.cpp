// Prepared transfers. The random tests compare them with the reference on every route.
#include "support/reference.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators_range.hpp>

#include <future>

using namespace suite;

namespace {

Operand floats(Memory memory, const Values &values) {
  return {memory, dense(dtype("float32"), {std::ssize(values)}), values};
}

Operand index(Memory memory, const Values &values) {
  return {memory, dense(dtype("int32"), {std::ssize(values)}), values};
}

} // namespace

TEST_CASE("each run of a plan reads the source, the indexes and the factors afresh", "[api]") {
  const Memory to = GENERATE(from_range(host_and_device())), from = GENERATE(from_range(host_and_device()));
  const Memory inputs = GENERATE_COPY(Memory::pageable, to);
  CAPTURE(to, from, inputs);
  // The index is out of range for now, which preparing does not look at.
  const Transfer transfer{.dst = floats(to, {0, 0}),
                          .src = floats(from, {1, 2, 3}),
                          .scale = floats(inputs, {1}),
                          .src_index = index(inputs, {9, 9})};
  Plan plan;
  must(transfer.prepare(Into(plan)));
  CHECK(transfer.dst.values() == Values{0, 0});
  CHECK(outcome(dlf_plan_run(plan.get(), nullptr, nullptr)) == invalid_argument("out of range"));

  transfer.src_index->set_values({2, 0});
  must(dlf_plan_run(plan.get(), nullptr, nullptr));
  CHECK(transfer.dst.values() == Values{3, 1});

  transfer.src.set_values({4, 5, 6});
  transfer.scale->set_values({10});
  transfer.src_index->set_values({1, 1});
  must(dlf_plan_run(plan.get(), nullptr, nullptr));
  CHECK(transfer.dst.values() == Values{50, 50});
}

TEST_CASE("a plan needs no struct, shape or context after it is made, and runs on any thread", "[api]") {
  const Memory memory = GENERATE(from_range(memories()));
  const Operand dst = floats(memory, {0, 0, 0}), src = floats(Memory::pageable, {1, 2, 3});
  Plan plan;
  {
    const Operand to = dst.view(dst.layout()), from = src.view(src.layout());
    const Context context = context_of(memory);
    dlf_options options = default_options;
    options.run_on = dst->device.device_type == kDLCUDA ? context.get() : nullptr;
    must(dlf_plan_copy(to.get(), from.get(), &options, Into(plan)));
    to->shape[0] = from->shape[0] = 1;
  }
  std::async(std::launch::async, [&] { must(dlf_plan_run(plan.get(), nullptr, nullptr)); }).get();
  CHECK(dst.values() == Values{1, 2, 3});
}

TEST_CASE("preparing refuses what the call would, and explaining a plan describes all of it", "[api]") {
  const Operand three = floats(Memory::pageable, {1, 2, 3}), two = floats(Memory::pageable, {1, 2});
  auto *refused = stale<dlf_plan>();
  CHECK(outcome(dlf_plan_copy(three.get(), two.get(), nullptr, &refused)) == invalid_argument("shape"));
  CHECK(refused == nullptr);
  CHECK(outcome(dlf_plan_copy(three.get(), three.get(), nullptr, nullptr)) == invalid_argument("plan"));
  CHECK(outcome(dlf_plan_run(nullptr, nullptr, nullptr)) == invalid_argument("plan"));
  dlf_plan_release(nullptr);

  const std::vector<Transfer> pairs{{floats(Memory::pageable, {0, 0, 0}), three},
                                    {floats(Memory::pageable, {0, 0}), two}};
  const BatchLists lists(pairs);
  std::array<char, 256> text{};
  for (const auto &[count, words] : {std::pair{2, "2 pairs, on the host"}, {0, "nothing to copy"}}) {
    Plan plan;
    must(dlf_plan_copy_batch(count, lists.dst.data(), lists.src.data(), nullptr, Into(plan)));
    must(dlf_plan_explain(plan.get(), text.data(), text.size()));
    CHECK(Outcome{0, text.data()} == Outcome{0, words});
    CHECK(outcome(dlf_plan_run(plan.get(), nullptr, nullptr)) == success);
  }
  CHECK(pairs[1].dst.values() == two.values());
}
