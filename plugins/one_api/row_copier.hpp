// Copies rows between the host and USM, in a time that follows their span and not their number.
//
// Over Level Zero, CUDA and HIP, SYCL's 2-D copy is one command. OpenCL has no 2-D copy for USM, so there SYCL queues a
// command for each row, and a small kernel of ours takes its place.
#pragma once
#include "failure.hpp"
#include "one_api/opencl_kernel.hpp"
#include "rows.hpp"

#include <sycl/sycl.hpp>

#include <memory>
#include <mutex>
#include <optional>

namespace dlf::plugins::one_api {

// Moves rows between their places and a dense buffer on the device, which one ordinary copy fills or empties. A thread
// must queue all commands of a call before another thread begins.
class RowKernel {
public:
  explicit RowKernel(const sycl::queue &queue)
      : queue_(queue), kernel_(build_kernel(queue.get_context(), source, "", "copy_rows")),
        dense_(allocate_on(queue, dense_bytes)) {}

  // Both keep `last` at the latest command that they have queued.
  void read(std::byte *device, const Rows &rows, std::byte *host, sycl::event &last) {
    for_each_piece(rows, dense_bytes, rows.count, [&](const Rows &piece, uint64_t at) {
      last = launch(dense_.get(), piece.bytes, device + piece.offset, piece.pitch, piece);
      last = queue_.memcpy(host + at, dense_.get(), piece.total());
    });
  }

  void write(std::byte *device, const Rows &rows, const std::byte *host, sycl::event &last) {
    for_each_piece(rows, dense_bytes, rows.count, [&](const Rows &piece, uint64_t at) {
      last = queue_.memcpy(dense_.get(), host + at, piece.total());
      last = launch(device + piece.offset, piece.pitch, dense_.get(), piece.bytes, piece);
    });
  }

private:
  // Not tuned on a GPU.
  static constexpr uint64_t dense_bytes = 2 << 20;
  static constexpr uint32_t bytes_per_item = 32, items_per_group = 256;

  // Each work-item copies up to `each` bytes of one row. Stores of single bytes leave the gaps untouched.
  static constexpr const char *source = R"(
    kernel void copy_rows(global uchar *to, ulong to_pitch, global const uchar *from, ulong from_pitch,
                          uint bytes, uint rows, uint each) {
      const uint item = get_global_id(0), items_per_row = (bytes + each - 1) / each;
      const uint row = item / items_per_row, first = item % items_per_row * each;
      if (row < rows)
        for (uint i = first; i < min(first + each, bytes); i++)
          to[row * to_pitch + i] = from[row * from_pitch + i];
    })";

  sycl::event launch(std::byte *to, uint64_t to_pitch, std::byte *from, uint64_t from_pitch, const Rows &rows) {
    const uint64_t items = (rows.bytes + bytes_per_item - 1) / bytes_per_item * rows.count;
    // The runtime picks a group size that divides the range, so the range is made a round number.
    const sycl::range<1> range((items + items_per_group - 1) / items_per_group * items_per_group);
    return queue_.submit([&](sycl::handler &handler) {
      handler.set_args(to, to_pitch, from, from_pitch, static_cast<uint32_t>(rows.bytes),
                       static_cast<uint32_t>(rows.count), uint32_t{bytes_per_item});
      handler.parallel_for(range, kernel_);
    });
  }

  sycl::queue queue_;
  sycl::kernel kernel_;
  DeviceBytes dense_;
};

// Any thread may call it, and each call has finished on return.
class RowCopier {
public:
  // `queue` is in order, and has none of the application's work.
  explicit RowCopier(const sycl::queue &queue) : queue_(queue) {}

  void read(std::byte *device, const Rows &rows, std::byte *host) {
    copy(
        rows, [&](sycl::event &last) { kernel_->read(device, rows, host, last); },
        [&](const Rows &piece, uint64_t at) {
          return copy_2d(host + at, piece.bytes, device + piece.offset, piece.pitch, piece);
        });
  }

  void write(std::byte *device, const Rows &rows, const std::byte *host) {
    copy(
        rows, [&](sycl::event &last) { kernel_->write(device, rows, host, last); },
        [&](const Rows &piece, uint64_t at) {
          return copy_2d(device + piece.offset, piece.pitch, host + at, piece.bytes, piece);
        });
  }

private:
  // A command takes about as long as the kernel needs for a row of this size.
  static constexpr uint64_t long_row_bytes = 16 << 10;
  // Building the kernel takes about as long as this many commands. Both are from Intel's CPU runtime on an EPYC 7003.
  static constexpr uint64_t rows_that_repay_building = 16 << 10;
  // Level Zero describes a 2-D copy in numbers of 32 bits.
  static constexpr uint64_t max_2d_span = INT32_MAX;

  template <class WithKernel, class WithCopy> void copy(const Rows &rows, WithKernel with_kernel, WithCopy with_copy) {
    // The queue is in order, so the last command stands for all.
    sycl::event last;
    try {
      const std::scoped_lock lock(mutex_);
      if (prepare_kernel(rows))
        with_kernel(last);
      else
        for_each_piece(rows, max_2d_span, std::max<uint64_t>(max_2d_span / std::max(rows.pitch, rows.bytes), 1),
                       [&](const Rows &piece, uint64_t at) { last = with_copy(piece, at); });
    } catch (...) {
      last.wait();
      throw;
    }
    last.wait_and_throw();
  }

  // Whether the kernel is to copy these rows. It is built only once single commands have cost as much as building it
  // does, so that a program which copies a few rows never waits for a compiler.
  bool prepare_kernel(const Rows &rows) {
    if (rows.count == 1 || rows.bytes >= long_row_bytes || queue_.get_backend() != sycl::backend::opencl)
      return false;
    short_rows_ += rows.count;
    if (!kernel_ && short_rows_ >= rows_that_repay_building)
      kernel_.emplace(queue_);
    return kernel_.has_value();
  }

  sycl::event copy_2d(std::byte *to, uint64_t to_pitch, const std::byte *from, uint64_t from_pitch, const Rows &rows) {
    return rows.count == 1 ? queue_.memcpy(to, from, rows.bytes)
                           : queue_.ext_oneapi_memcpy2d(to, to_pitch, from, from_pitch, rows.bytes, rows.count);
  }

  sycl::queue queue_;
  std::mutex mutex_; // for queueing a call's commands, and for the members below
  uint64_t short_rows_ = 0;
  std::optional<RowKernel> kernel_;
};

} // namespace dlf::plugins::one_api
