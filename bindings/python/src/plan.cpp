#include "plan.hpp"

#include "transfer.hpp"

#include <array>

namespace dlf::python {
namespace {

using namespace nb::literals;

struct Plan {
  Plan(dlf_plan *plan, Request::Prepared prepared) : plan(plan, dlf_plan_release), prepared(std::move(prepared)) {}
  Plan(Plan &&) = default;
  ~Plan() {
    if (!plan)
      return;
    WithoutGil released; // freeing a context or a tensor may wait
    plan.reset();
    prepared.operands.reset();
  }

  std::unique_ptr<dlf_plan, decltype(&dlf_plan_release)> plan;
  Request::Prepared prepared;
};

bool is_batch(nb::handle tensors) { return nb::isinstance<nb::list>(tensors) || nb::isinstance<nb::tuple>(tensors); }

Plan prepare(nb::handle dst, nb::handle src, nb::handle pairs, const nb::kwargs &keywords) {
  Request request(keywords, Mode::prepare);
  if (is_batch(dst) != is_batch(src))
    nb::raise_type_error("for a batch, dst and src must both be lists of tensors");
  if (!is_batch(dst) && !pairs.is_none())
    nb::raise_type_error("pairs is for a batch, whose dst and src are lists of tensors");

  dlf_plan *plan = nullptr;
  if (is_batch(dst)) {
    const Batch batch(request, dst, src, pairs);
    const dlf_options &options = request.describe(batch.ndim());
    check(without_gil(
        [&] { return dlf_plan_copy_batch(batch.to.size(), batch.to.data(), batch.from.data(), &options, &plan); }));
  } else {
    const dlf_tensor *to = request.destination(dst, "dst");
    const dlf_tensor *from = request.source_for(to, src, "src");
    const dlf_options &options = request.describe(from->dl_tensor.ndim);
    check(without_gil([&] { return dlf_plan_copy(to, from, &options, &plan); }));
  }
  return {plan, request.prepared()};
}

nb::object run(const Plan &self, bool non_blocking, bool background, const nb::kwargs &keywords) {
  for (auto [keyword, value] : keywords)
    if (const std::string name = text_of(keyword, "a keyword"); name != "stream" && name != "source_stream")
      nb::raise_type_error("unexpected keyword argument %s; a run takes non_blocking, background, stream and "
                           "source_stream, and prepare() takes the other options",
                           nb::repr(keyword).c_str());
  Request request(keywords, mode_of(non_blocking, background));
  request.repeat(self.prepared);
  const dlf_options &options = request.options(0);
  request.check(without_gil([&] { return dlf_plan_run(self.plan.get(), &options, request.done()); }));
  return request.finish();
}

nb::str explain(const Plan &self) {
  std::array<char, 4096> text{};
  check(without_gil([&] { return dlf_plan_explain(self.plan.get(), text.data(), text.size()); }));
  return nb::str(text.data());
}

} // namespace

void bind_plan(nb::module_ &module) {
  nb::class_<Plan>(module, "Plan", nb::is_final(),
                   "A transfer that has been checked and planned. It keeps its tensors, and any thread may run it.")
      .def("run", run, nb::kw_only(), "non_blocking"_a = false, "background"_a = false, "streams"_a,
           "Does what the unprepared call would, reading the source, and indexes and factors that are tensors, afresh. "
           "It takes `stream` and `source_stream` as copy() does.")
      .def("explain", explain, "Describes the route. The wording may change.");

  module.def("prepare", prepare, "dst"_a.none(), "src"_a.none(), nb::kw_only(), "pairs"_a = nb::none(), "options"_a,
             "Checks and plans a copy once, to run it many times. It moves nothing.\n\n"
             "Two lists of tensors make a batch, which may have `pairs`, and an index makes an indexed copy. It takes "
             "the options of copy(), "
             "except those that belong to a run: the streams, non_blocking and background.");
}

} // namespace dlf::python
