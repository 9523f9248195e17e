// Queues strided jobs on USM: as launches of jobs/kernel.cl over OpenCL, and as 2-D copies over the other backends.
#pragma once
#include "jobs/opencl_source.hpp"
#include "jobs/rectangles.hpp"
#include "one_api/opencl_kernel.hpp"

#include <list>
#include <mutex>
#include <optional>

namespace dlf::plugins::one_api {

// Makes later commands wait for earlier ones, even if the queue is out of order.
inline void keep_order(sycl::queue &queue) {
  if (!queue.is_in_order())
    queue.ext_oneapi_submit_barrier();
}

// Any thread may call it.
class JobRunner {
public:
  explicit JobRunner(const sycl::device &device)
      : over_opencl_(device.get_backend() == sycl::backend::opencl),
        fits_groups_(device.get_info<sycl::info::device::max_work_group_size>() >= group_threads) {}
  JobRunner(const JobRunner &) = delete;
  ~JobRunner() {
    for (Table &table : tables_)
      table.last_use.wait();
  }

  bool accepts(const dlf_plugin_job &job) const {
    return over_opencl_ ? fits_groups_ : Rectangles(job).are_worthwhile();
  }

  // Returns the last command's event.
  sycl::event enqueue(sycl::queue &queue, const dlf_plugin_job &job) {
    sycl::event last;
    const Rectangles rectangles(job);
    if (over_opencl_ && rectangles.slices() * rectangles.per_slice() * rectangles.rows_each() > few_rows)
      for_each_launch(Nest(job, addresses_of(job)), opencl_limits,
                      [&](const Launch &one) { last = launch(queue, one); });
    else
      rectangles.for_each([&](const Rectangle &one) { last = copy(queue, one); });
    return last;
  }

private:
  // So few rows take a command each, which spares waiting for the compiler.
  static constexpr uint64_t few_rows = 8;

  // The entries of a launch, which must outlive it on both sides.
  struct Table {
    std::vector<Launch::Entry> entries;
    DeviceBytes on_device;
    sycl::event last_use;
  };

  // OpenCL has no 2-D copy for USM, and what SYCL would use in its place needs a SYCL compiler.
  sycl::event copy(sycl::queue &queue, const Rectangle &r) const {
    if (r.rows > 1 && !over_opencl_)
      return queue.submit([&](sycl::handler &handler) {
        handler.ext_oneapi_memcpy2d(r.dst, r.dst_pitch, r.src, r.src_pitch, r.bytes, r.rows);
      });
    sycl::event last;
    for (uint64_t row = 0; row < r.rows; row++)
      last = queue.submit([&](sycl::handler &handler) {
        handler.memcpy(r.dst + row * r.dst_pitch, r.src + row * r.src_pitch, r.bytes);
      });
    return last;
  }

  Table &upload(sycl::queue &queue, const std::vector<Launch::Entry> &entries) {
    tables_.remove_if([](const Table &table) {
      return table.last_use.get_info<sycl::info::event::command_execution_status>() ==
             sycl::info::event_command_status::complete;
    });
    const size_t bytes = std::span(entries).size_bytes();
    Table &table = tables_.emplace_back(entries, allocate_on(queue, bytes));
    table.last_use = queue.submit(
        [&](sycl::handler &handler) { handler.memcpy(table.on_device.get(), table.entries.data(), bytes); });
    keep_order(queue);
    return table;
  }

  sycl::event launch(sycl::queue &queue, const Launch &one) {
    const std::scoped_lock lock(mutex_);
    std::optional<sycl::kernel> &kernel = kernels_[one.variant.number()];
    if (!kernel)
      kernel = build_kernel(queue.get_context(), opencl_source, opencl_options(one.variant).c_str(), "run");
    Table *table = one.table.empty() ? nullptr : &upload(queue, one.table);
    sycl::event event = queue.submit([&](sycl::handler &handler) {
      handler.set_args(reinterpret_cast<void *>(one.dst.offset), uint64_t{0}, reinterpret_cast<void *>(one.src.offset),
                       uint64_t{0}, Parameters(one.parameters),
                       static_cast<void *>(table ? table->on_device.get() : nullptr));
      handler.parallel_for(sycl::nd_range<1>(size_t{one.groups} * group_threads, group_threads), *kernel);
    });
    if (table)
      table->last_use = event;
    return event;
  }

  bool over_opencl_, fits_groups_;
  std::mutex mutex_;
  std::array<std::optional<sycl::kernel>, Variant::count> kernels_;
  std::list<Table> tables_;
};

} // namespace dlf::plugins::one_api
