#include "backends/cuda/kernels/plan_general.hpp"

#include "backends/cuda/kernels/table.hpp"
#include "plan/shared_bytes.hpp"

#include <numeric>

namespace dlf::cuda {
namespace {

// Enough to fill any GPU many times over. A thread of a larger job takes several elements.
constexpr int64_t most_blocks = 1 << 16;

// For alignment: before each of the two indexes, and before the next task.
constexpr size_t padding_bytes = 3 * sizeof(int64_t);
static_assert(sizeof(General::Task) + padding_bytes + payload_bytes <= sizeof(General::Parameter::payload));

size_t task_bytes(const Job &job) {
  return sizeof(General::Task) + job.nest.size() * sizeof(General::Loop) + factor_bytes(job) +
         entry_bytes(job) * job.nest.back().extent + padding_bytes;
}

} // namespace

void GeneralLaunches::run_alone(const Job &job, Launcher launch) {
  GeneralLaunches launches(launch);
  launches.add(job);
  if (!job.indexed() || !may_share_bytes(job, SharedWith::anything))
    return launches.flush();
  const int step = std::gcd(job.conversion.to.bits, 8);
  for (int start_bit = job.dst.bit() % step; start_bit < General::start_bit_period; start_bit += step)
    launches.launch(start_bit);
}

void GeneralLaunches::flush() {
  if (tasks_ > 0)
    launch(General::any_start_bit);
  payload_ = Payload(parameter_);
  tasks_ = 0;
  blocks_ = 0;
}

void GeneralLaunches::add(const Job &job) {
  if (tasks_ == General::most_tasks || payload_.used() + task_bytes(job) > parameter_limit)
    flush();
  const int64_t elements = job.count(), slices = job.indexed() ? job.nest.back().extent : 1;
  const uint8_t dst_bits = job.conversion.to.bits, src_bits = job.conversion.from.bits;

  parameter_.bad_index_flag = job.bad_index_flag;
  parameter_.first_block[tasks_] = blocks_;
  blocks_ += std::min((elements + block_threads - 1) / block_threads, most_blocks);
  payload_.align(alignof(General::Task));
  parameter_.task_offset[tasks_++] = payload_.used();
  General::Task &task =
      payload_.add(General::Task{.dst = job.dst.address(),
                                 .src = job.src.address(),
                                 .slice_elements = static_cast<uint64_t>(slices > 1 ? elements / slices : elements),
                                 .elements = static_cast<uint64_t>(elements),
                                 .converter = Converter::of(job.conversion),
                                 .dst_bit = static_cast<uint8_t>(job.dst.bit()),
                                 .src_bit = static_cast<uint8_t>(job.src.bit()),
                                 .dst_bits = dst_bits,
                                 .src_bits = src_bits,
                                 .loop_count = static_cast<uint8_t>(job.nest.size() - job.indexed())});
  FactorStrides scale(job.scale, &Axis::scale), bias(job.bias, &Axis::bias);
  for (const Axis &axis : job.nest)
    payload_.add(General::Loop{static_cast<uint64_t>(axis.extent), axis.dst * dst_bits, axis.src * src_bits,
                               scale.next(axis), bias.next(axis)});
  task.scale = payload_.add_factor(job.nest, job.scale, &Axis::scale);
  task.bias = payload_.add_factor(job.nest, job.bias, &Axis::bias);
  task.dst_index = payload_.add_index(job.dst_index, slices);
  task.src_index = payload_.add_index(job.src_index, slices);
}

void GeneralLaunches::launch(int start_bit) {
  parameter_.first_block[tasks_] = blocks_;
  parameter_.start_bit = start_bit;
  launch_({static_cast<size_t>(KernelId::general), blocks_, block_threads, &parameter_});
}

} // namespace dlf::cuda
