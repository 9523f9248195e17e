// OpenCL's calls, with errors as exceptions.
#pragma once
#include "failure.hpp"

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <CL/cl_ext.h>

#include <vector>

namespace dlf::plugins {

inline void require(cl_int status, const char *call) {
  if (status == CL_SUCCESS)
    return;
  const auto failure = [&](int32_t code, const char *meaning) {
    return Failure(code, std::string(call) + " failed with " + std::to_string(status) + meaning, status);
  };
  switch (status) {
  case CL_MEM_OBJECT_ALLOCATION_FAILURE:
  case CL_OUT_OF_HOST_MEMORY:
    throw failure(DLF_ERROR_OUT_OF_MEMORY, ": out of memory");
  case CL_DEVICE_NOT_AVAILABLE:
    throw failure(DLF_ERROR_UNAVAILABLE, ": the device is not available");
  case CL_INVALID_CONTEXT:
    throw failure(DLF_ERROR_INVALID_ARGUMENT, ": the cl_context is invalid, or not that of the buffer or the queue");
  case CL_INVALID_COMMAND_QUEUE:
    throw failure(DLF_ERROR_INVALID_ARGUMENT, ": the stream is no cl_command_queue");
  case CL_INVALID_MEM_OBJECT:
    throw failure(DLF_ERROR_INVALID_ARGUMENT, ": data is no cl_mem buffer");
  default:
    throw failure(DLF_ERROR_DEVICE, "; CL/cl.h names the codes");
  }
}

template <class T, class Query, class Object> T property(Query query, Object object, cl_uint name) {
  T value{};
  // NOLINTNEXTLINE(bugprone-sizeof-expression): some properties are handles
  require(query(object, name, sizeof(T), &value, nullptr), "a query of an object's properties");
  return value;
}

template <class T, class Query, class Object> std::vector<T> properties(Query query, Object object, cl_uint name) {
  size_t bytes = 0;
  require(query(object, name, 0, nullptr, &bytes), "a query of an object's properties");
  std::vector<T> values(bytes / sizeof(T)); // NOLINT(bugprone-sizeof-expression)
  require(query(object, name, bytes, values.data(), nullptr), "a query of an object's properties");
  return values;
}

inline cl_mem buffer(void *data) { return static_cast<cl_mem>(data); }

} // namespace dlf::plugins
