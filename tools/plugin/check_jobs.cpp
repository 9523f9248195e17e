#include "checks.hpp"
#include "sample.hpp"

namespace dlf::tool {
namespace {

using Axes = std::vector<dlf_plugin_axis>;
using Index = std::vector<int64_t>;

// Each job fits one half of a buffer, from any of the offsets that are tried.
constexpr uint64_t half = 64 << 10;

struct Job {
  uint32_t element_bytes;
  Axes axes; // whose strides count elements
  uint64_t dst_offset, src_offset;
  Index dst_index = {}, src_index = {};

  std::string text() const {
    std::string text = "a job of " + std::to_string(element_bytes) + "-byte elements, from offset " +
                       std::to_string(src_offset) + " to " + std::to_string(dst_offset) + ", along";
    for (const dlf_plugin_axis &axis : axes_in_bytes())
      text += " {" + std::to_string(axis.extent) + ", " + std::to_string(axis.dst_stride) + ", " +
              std::to_string(axis.src_stride) + "}";
    return text;
  }

  Axes axes_in_bytes() const {
    Axes scaled = axes;
    for (dlf_plugin_axis &axis : scaled)
      axis = {axis.extent, axis.dst_stride * element_bytes, axis.src_stride * element_bytes};
    return scaled;
  }
};

void note_elements(Sample &dst, const Sample &src, const dlf_plugin_job &job, uint32_t axes, int64_t to, int64_t from) {
  if (axes == 0)
    return dst.note_copy(src, to, from, job.element_bytes);
  const dlf_plugin_axis &axis = job.axes[axes - 1];
  const bool picks = job.dst_index && axes == job.axis_count;
  for (int64_t i = 0; i < axis.extent; ++i)
    note_elements(dst, src, job, axes - 1, to + (picks ? job.dst_index[i] : i) * axis.dst_stride,
                  from + (picks ? job.src_index[i] : i) * axis.src_stride);
}

// Runs the job and notes its result, unless the plugin declines it.
bool offer(const PluginDevice &device, void *stream, Sample &dst, const Sample &src, Job job) {
  Axes axes = job.axes_in_bytes();
  dlf_plugin_job offered{.struct_size = sizeof(offered),
                         .flags = job.dst_index.empty() ? 0 : DLF_PLUGIN_JOB_INDEXED,
                         .element_bytes = job.element_bytes,
                         .axis_count = static_cast<uint32_t>(axes.size()),
                         .axes = axes.data(),
                         .dst = dst.data(),
                         .dst_offset = job.dst_offset,
                         .src = src.data(),
                         .src_offset = job.src_offset};
  const auto accepts = [&](const dlf_plugin_job &one) { return device.table.accepts_job(device.get(), &one) != 0; };
  dlf_plugin_job later = offered, moved = offered, planned = offered;
  later.flags |= 1U << 31;
  expect(!accepts(later), "accepts_job takes a job with a flag that no release has");
  moved.dst_offset++;
  moved.src_offset += 3;
  const bool accepted = accepts(offered);
  expect(accepts(moved) == accepted, "accepts_job changes its answer with the offsets of " + job.text());
  planned.dst = nullptr;
  expect(!accepted || accepts(planned), "accepts_job declines memory that has yet to be allocated for " + job.text());
  if (!accepted)
    return false;

  if (!job.dst_index.empty()) {
    offered.dst_index = job.dst_index.data();
    offered.src_index = job.src_index.data();
  }
  device.call(&dlf_plugin::run_job, stream, &offered);
  note_elements(dst, src, offered, offered.axis_count, job.dst_offset, job.src_offset);
  // The plugin may not look at these again.
  std::ranges::fill(axes, dlf_plugin_axis{1, 1, 1});
  std::ranges::fill(job.src_index, 0);
  return true;
}

// Between two buffers, and within one. The source starts in the middle of the upper half, so it may run backwards.
void try_everywhere(const PluginDevice &device, const std::vector<Job> &jobs) {
  Sample dst(device, 3 * half), other(device, 3 * half);
  for (const Sample *src : {&other, &dst})
    for (Job job : jobs) {
      job.src_offset += 2 * half;
      if (!offer(device, nullptr, dst, *src, job))
        continue;
      if (device.table.synchronize)
        device.call(&dlf_plugin::synchronize, nullptr);
      dst.verify(job.text() + (src == &dst ? " within one buffer" : ""));
    }
  other.verify("jobs that read it");
}

} // namespace

void check_jobs(const PluginDevice &device) {
  const std::vector<Axes> nests{
      {{1, 1, 1}},                         // one element
      {{301, 3, 1}},                       // gaps in the destination
      {{301, 1, -2}},                      // a source that runs backwards
      {{13, 1, 1}, {19, 17, 15}},          // rows
      {{37, 1, 45}, {45, 39, 1}},          // a transpose
      {{5, 1, 0}, {7, 6, 40}, {3, 50, 2}}, // a broadcast
      {{2, 1, 128}, {2, 2, 64}, {2, 4, 32}, {2, 8, 16}, {2, 16, 8}, {2, 32, 4}, {2, 64, 2}, {2, 128, 1}}, // many axes
  };
  std::vector<Job> jobs;
  for (uint32_t bytes : {1, 2, 4, 8, 16})
    for (const Axes &axes : nests)
      for (auto [to, from] : {std::pair<uint64_t, uint64_t>{256, 0}, {3, 1}})
        jobs.push_back({bytes, axes, to, from});
  try_everywhere(device, jobs);
}

void check_indexed_jobs(const PluginDevice &device) {
  const Index to{4, 0, 9, 2}, from{7, 7, 1, 3};
  try_everywhere(device, {{4, {{50, 1, 1}, {4, 64, 50}}, 0, 0, to, from},
                          {1, {{1, 1, 1}, {4, 1, -1}}, 1, 2, to, from},
                          {2, {{20, 1, 20}, {20, 20, 1}, {4, 401, 400}}, 2, 0, to, from},
                          {4, {{5, 1, 1}, {4, -8, 5}}, 512, 0, to, from},
                          {8, {{3, 2, 1}, {1, 8, 8}}, 0, 8, {5}, {2}}});
}

void check_job_order(const PluginDevice &device) {
  // Long enough for a queued job to be running still when its slot returns.
  constexpr int64_t rows = 1024, row = 1024;
  Sample first(device, 4 * (rows + 1) * row), second(device, 4 * (rows + 1) * row);
  const Job job{4, {{row - 1, 1, 1}, {rows, row, row}}, 0, 4};
  if (offer(device, DLF_STREAM_NONE, second, first, job))
    second.verify("a job with DLF_STREAM_NONE");
  // Each reads what the one before it wrote.
  offer(device, nullptr, first, second, job);
  offer(device, device.info.stream, second, first, job);
  offer(device, nullptr, first, second, job);
  device.call(&dlf_plugin::synchronize, nullptr);
  first.verify("jobs on one stream and synchronize");
}

} // namespace dlf::tool
