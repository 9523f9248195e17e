// Queues jobs as launches of jobs/kernel.cl, each variant of which is compiled on first use. Any thread may call it.
#pragma once
#include "jobs/opencl_source.hpp"
#include "opencl/api.hpp"
#include "owned.hpp"

#include <mutex>

namespace dlf::plugins {

class Kernel {
public:
  // Keeps `last` at the latest launch. It is always given the same context.
  void enqueue(cl_context context, cl_command_queue queue, const dlf_plugin_job &job,
               Owned<cl_event, clReleaseEvent> &last) {
    KernelLimits limits = opencl_limits;
    // A buffer over the application's memory may be no better aligned than that is.
    for (void *data : {job.dst, job.src})
      limits.unit_bytes |= property<uintptr_t>(clGetMemObjectInfo, buffer(data), CL_MEM_HOST_PTR) % 16;
    for_each_launch(Nest(job), limits, [&](const Launch &launch) {
      // The runtime keeps the table until the launch has run.
      const Owned<cl_mem, clReleaseMemObject> table(launch.table.empty() ? nullptr : upload(context, launch.table));
      const cl_ulong unit = launch.variant.unit_bytes;
      const size_t group = group_threads, all = group * launch.groups;
      // A kernel holds its arguments until it is queued.
      const std::scoped_lock lock(mutex_);
      cl_kernel kernel = kernel_for(context, launch.variant);
      set_arguments(kernel, job.dst, launch.dst.offset / unit, job.src, launch.src.offset / unit, launch.parameters,
                    static_cast<void *>(table.get()));
      cl_event queued = nullptr;
      require(clEnqueueNDRangeKernel(queue, kernel, 1, nullptr, &all, &group, 0, nullptr, &queued),
              "clEnqueueNDRangeKernel");
      last.reset(queued);
    });
  }

private:
  static cl_mem upload(cl_context context, std::span<const Launch::Entry> table) {
    cl_int status = CL_SUCCESS;
    cl_mem made = clCreateBuffer(context, CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR, table.size_bytes(),
                                 const_cast<Launch::Entry *>(table.data()), &status);
    require(status, "clCreateBuffer");
    return made;
  }

  template <class... Arguments> static void set_arguments(cl_kernel kernel, const Arguments &...arguments) {
    cl_uint position = 0;
    (require(clSetKernelArg(kernel, position++, sizeof(Arguments), &arguments), "clSetKernelArg"), ...);
  }

  cl_kernel kernel_for(cl_context context, Variant variant) {
    auto &kernel = kernels_[variant.number()];
    if (kernel)
      return kernel.get();
    cl_int status = CL_SUCCESS;
    const char *source = opencl_source;
    const Owned<cl_program, clReleaseProgram> program(clCreateProgramWithSource(context, 1, &source, nullptr, &status));
    require(status, "clCreateProgramWithSource");
    require(clBuildProgram(program.get(), 0, nullptr, opencl_options(variant).c_str(), nullptr, nullptr),
            "clBuildProgram");
    kernel.reset(clCreateKernel(program.get(), "run", &status));
    require(status, "clCreateKernel");
    return kernel.get();
  }

  std::mutex mutex_;
  std::array<Owned<cl_kernel, clReleaseKernel>, Variant::count> kernels_;
};

} // namespace dlf::plugins
