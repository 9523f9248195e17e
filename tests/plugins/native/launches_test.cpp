// The planner of launches, under limits so tight that a small job meets all of them.
#include "jobs/launches.hpp"
#include "support/generator.hpp"

#include <catch2/catch_get_random_seed.hpp>
#include <catch2/catch_test_macros.hpp>

#include <algorithm>

using namespace dlf::plugins;

namespace {

// For each byte that is written: its offset, and that of its source.
using Moves = std::vector<std::pair<int64_t, int64_t>>;

void add_moves(Moves &moves, const dlf_plugin_job &job, uint32_t axes, int64_t to, int64_t from) {
  for (uint32_t byte = 0; axes == 0 && byte < job.element_bytes; byte++)
    moves.emplace_back(to + byte, from + byte);
  const bool picks = job.dst_index && axes == job.axis_count;
  for (int64_t i = 0; axes > 0 && i < job.axes[axes - 1].extent; i++)
    add_moves(moves, job, axes - 1, to + (picks ? job.dst_index[i] : i) * job.axes[axes - 1].dst_stride,
              from + (picks ? job.src_index[i] : i) * job.axes[axes - 1].src_stride);
}

void add_moves(Moves &moves, const Launch &launch, uint32_t axes, uint32_t to, uint32_t from) {
  const uint64_t unit = launch.variant.unit_bytes;
  if (axes == 0) {
    if ((to + 1ULL) * unit > launch.dst.bytes || (from + 1ULL) * unit > launch.src.bytes)
      FAIL("a unit lies outside its window");
    for (uint64_t byte = 0; byte < unit; byte++)
      moves.emplace_back(launch.dst.offset + to * unit + byte, launch.src.offset + from * unit + byte);
    return;
  }
  const Parameters::Axis &axis = launch.parameters.axes.at(axes - 1);
  for (uint32_t i = 0; i < axis.extent; i++)
    add_moves(moves, launch, axes - 1, to + (axis.dst ? i * axis.dst : launch.table.at(i)[0]),
              from + (axis.dst ? i * axis.src : launch.table.at(i)[1]));
}

} // namespace

TEST_CASE("the launches of a job keep to the device's limits, and together move each byte once") {
  suite::Generator random(Catch::getSeed());
  int split = 0;
  for (int round = 0; round < 200; round++) {
    const int64_t element = random.pick({1, 2, 4, 8, 16}), rank = random.pick({1, 2, 3, 9});
    std::vector<dlf_plugin_axis> axes;
    for (int64_t stride = element; std::ssize(axes) < rank; stride *= axes.back().extent + random.between(0, 1))
      axes.push_back({rank > 3 ? 2 : random.between(1, rank == 3 ? 9 : 40), stride, element * random.between(-50, 50)});
    const std::vector<int32_t> order = random.permutation(axes.back().extent);
    const std::vector<int64_t> to(order.begin(), order.end()), from(order.rbegin(), order.rend());
    const bool indexed = random.one_in(2);
    const dlf_plugin_job job{.flags = indexed ? DLF_PLUGIN_JOB_INDEXED : 0,
                             .element_bytes = static_cast<uint32_t>(element),
                             .axis_count = static_cast<uint32_t>(rank),
                             .axes = axes.data(),
                             .dst_offset = random.pick<uint64_t>({0, 3, uint64_t{5} << 32}),
                             .src_offset = random.pick<uint64_t>({1 << 20, (1 << 20) + 2}),
                             .dst_index = indexed ? to.data() : nullptr,
                             .src_index = indexed ? from.data() : nullptr};
    const KernelLimits limits{random.pick<uint64_t>({1024, 1 << 30}), random.pick<uint32_t>({1, 1000}),
                              random.one_in(2)};

    Moves expected, found;
    add_moves(expected, job, job.axis_count, job.dst_offset, job.src_offset);
    int launches = 0;
    for_each_launch(Nest(job), limits, [&](const Launch &launch) {
      REQUIRE(launch.groups <= limits.groups);
      for (const Window &window : {launch.dst, launch.src})
        REQUIRE((window.bytes <= limits.window_bytes &&
                 (!limits.is_shader || window.offset % 256 + window.bytes % 4 == 0)));
      add_moves(found, launch, launch.parameters.axis_count, launch.parameters.dst, launch.parameters.src);
      launches++;
    });
    split += launches > 1;
    std::ranges::sort(expected);
    std::ranges::sort(found);
    REQUIRE((found == expected));
  }
  CHECK(split > 50);
}
