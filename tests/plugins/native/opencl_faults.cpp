#include "fault_sweep.hpp"

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

const char *const sweep::device_name = "opencl";
const std::set<std::string> sweep::must_fail{"clCreateContext",
                                             "clCreateCommandQueue",
                                             "clCreateBuffer",
                                             "clBuildProgram",
                                             "clCreateKernel",
                                             "clSetKernelArg",
                                             "clFinish",
                                             "clEnqueueNDRangeKernel",
                                             "clEnqueueMapBuffer",
                                             "clEnqueueCopyBuffer",
                                             "clEnqueueReadBuffer",
                                             "clEnqueueWriteBuffer",
                                             "clEnqueueMarkerWithWaitList",
                                             "clWaitForEvents"};

namespace {

using sweep::Call;

auto last_of(auto... arguments) { return std::get<sizeof...(arguments) - 1>(std::tuple(arguments...)); }

cl_int fallible(const Call &call, auto function, auto... arguments) {
  return call.fails() ? CL_OUT_OF_HOST_MEMORY : function(arguments...);
}

// A wait that fails has still waited, or nothing could be cleaned up.
cl_int waits(const Call &call, auto function, auto... arguments) {
  const cl_int status = function(arguments...);
  return call.fails() ? CL_OUT_OF_HOST_MEMORY : status;
}

// Its last argument takes an event, if one is wanted.
cl_int enqueues(const Call &call, auto function, auto... arguments) {
  const cl_int status = fallible(call, function, arguments...);
  call.count(status == CL_SUCCESS && last_of(arguments...));
  return status;
}

// Like a release, it cannot be allowed to fail.
cl_int unmaps(const Call &call, auto function, auto... arguments) {
  call.count(last_of(arguments...) ? 0 : -1);
  return function(arguments...);
}

// Its last argument takes the status.
auto creates(const Call &call, auto function, auto... arguments) -> decltype(function(arguments...)) {
  if (call.fails()) {
    *last_of(arguments...) = CL_OUT_OF_HOST_MEMORY;
    return nullptr;
  }
  call.count(1);
  return function(arguments...);
}

cl_int releases(const Call &call, auto function, auto object) {
  call.count(-1);
  return function(object);
}

} // namespace

INTERCEPT(creates, clCreateContext, 6)
INTERCEPT(creates, clCreateCommandQueue, 4)
INTERCEPT(creates, clCreateBuffer, 5)
INTERCEPT(creates, clCreateProgramWithSource, 5)
INTERCEPT(creates, clCreateKernel, 3)
INTERCEPT(creates, clEnqueueMapBuffer, 10)
INTERCEPT(unmaps, clEnqueueUnmapMemObject, 6)
INTERCEPT(releases, clReleaseContext, 1)
INTERCEPT(releases, clReleaseCommandQueue, 1)
INTERCEPT(releases, clReleaseMemObject, 1)
INTERCEPT(releases, clReleaseProgram, 1)
INTERCEPT(releases, clReleaseKernel, 1)
INTERCEPT(releases, clReleaseEvent, 1)
INTERCEPT(fallible, clGetDeviceInfo, 5)
INTERCEPT(fallible, clGetPlatformInfo, 5)
INTERCEPT(fallible, clGetMemObjectInfo, 5)
INTERCEPT(fallible, clGetCommandQueueInfo, 5)
INTERCEPT(fallible, clBuildProgram, 6)
INTERCEPT(fallible, clSetKernelArg, 4)
INTERCEPT(fallible, clFlush, 1)
INTERCEPT(enqueues, clEnqueueReadBuffer, 9)
INTERCEPT(enqueues, clEnqueueWriteBuffer, 9)
INTERCEPT(enqueues, clEnqueueCopyBuffer, 9)
INTERCEPT(enqueues, clEnqueueNDRangeKernel, 9)
INTERCEPT(enqueues, clEnqueueMarkerWithWaitList, 4)
INTERCEPT(waits, clFinish, 1)
INTERCEPT(waits, clWaitForEvents, 2)
