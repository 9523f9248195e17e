// Kernels in OpenCL C, for SYCL's OpenCL backend, and their working memory. The plugin is built without a SYCL
// compiler.
#pragma once
#include "failure.hpp"

#include <dlfcn.h>
#include <sycl/backend/opencl.hpp>
#include <sycl/sycl.hpp>

#include <memory>

namespace dlf::plugins::one_api {

struct Free {
  sycl::context context;
  void operator()(std::byte *data) const { sycl::free(data, context); }
};

using DeviceBytes = std::unique_ptr<std::byte, Free>;

inline DeviceBytes allocate_on(const sycl::queue &queue, uint64_t bytes) {
  DeviceBytes made(sycl::malloc_device<std::byte>(bytes, queue), {queue.get_context()});
  if (!made)
    throw Failure(DLF_ERROR_OUT_OF_MEMORY, "cannot allocate " + std::to_string(bytes) + " bytes of USM");
  return made;
}

// The plugin does not link to OpenCL's loader, which only this backend of SYCL needs and has loaded.
template <class Function> Function *find(const char *name) {
  static void *const loader = dlopen("libOpenCL.so.1", RTLD_NOW);
  void *function = loader ? dlsym(loader, name) : nullptr;
  if (!function)
    throw Failure(DLF_ERROR_UNAVAILABLE, std::string(name) + " was not found in libOpenCL.so.1");
  return reinterpret_cast<Function *>(function);
}

inline sycl::kernel build_kernel(const sycl::context &context, const char *source, const char *options,
                                 const char *name) {
#define OPENCL(function) find<decltype(function)>(#function)
  cl_int status = CL_SUCCESS;
  const auto require = [&](const char *call) {
    if (status != CL_SUCCESS)
      throw Failure(status == CL_OUT_OF_HOST_MEMORY ? DLF_ERROR_OUT_OF_MEMORY : DLF_ERROR_DEVICE,
                    std::string(call) + " failed with " + std::to_string(status), status);
  };
  const std::unique_ptr<_cl_context, decltype(&clReleaseContext)> native(
      sycl::get_native<sycl::backend::opencl>(context), OPENCL(clReleaseContext));
  const std::unique_ptr<_cl_program, decltype(&clReleaseProgram)> program(
      OPENCL(clCreateProgramWithSource)(native.get(), 1, &source, nullptr, &status), OPENCL(clReleaseProgram));
  require("clCreateProgramWithSource");
  status = OPENCL(clBuildProgram)(program.get(), 0, nullptr, options, nullptr, nullptr);
  require("clBuildProgram");
  const std::unique_ptr<_cl_kernel, decltype(&clReleaseKernel)> kernel(
      OPENCL(clCreateKernel)(program.get(), name, &status), OPENCL(clReleaseKernel));
  require("clCreateKernel");
  return sycl::make_kernel<sycl::backend::opencl>(kernel.get(), context);
#undef OPENCL
}

} // namespace dlf::plugins::one_api
