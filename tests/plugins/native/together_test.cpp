// SYCL runs on OpenCL here, and WebGPU on Vulkan, so the plugins share drivers. This program links no runtime.
#include "support/fresh_process.hpp"
#include "support/handles.hpp"

#include <catch2/catch_test_macros.hpp>

#include <vector>

using namespace suite;

namespace {

void upload_to_each(std::initializer_list<const char *> names) {
  for (const char *name : names) {
    CAPTURE(name);
    const DLDataType type{kDLUInt, 8, 1};
    int64_t size = 255;
    Tensor tensor;
    CHECK(outcome(dlf_tensor_alloc(open_context(name).get(), &type, 1, &size, Into(tensor))) == success);
    // WebGPU compiles a shader to write part of a word, so lavapipe then calls its LLVM.
    std::vector<uint8_t> bytes(size);
    const dlf_tensor host{.version = {1, 0}, .dl_tensor = {bytes.data(), {kDLCPU, 0}, 1, type, &size, nullptr, 0}};
    CHECK(outcome(dlf_copy(tensor.get(), &host, nullptr, nullptr)) == success);
  }
}

} // namespace

TEST_CASE("oneAPI works once OpenCL has started") {
  if (in_fresh_process())
    upload_to_each({"opencl:0", "opencl:1", "one_api"});
}

TEST_CASE("OpenCL works once oneAPI has started") {
  if (in_fresh_process())
    upload_to_each({"one_api", "opencl:0", "opencl:1"});
}

// The other way round, PoCL crashes lavapipe: see docs/devices.md.
TEST_CASE("all work once Vulkan has started") {
  if (in_fresh_process())
    upload_to_each({"vulkan", "opencl:0", "opencl:1", "one_api", "web_gpu", "vulkan"});
}

TEST_CASE("all work once WebGPU has started") {
  if (in_fresh_process())
    upload_to_each({"web_gpu", "opencl:0", "opencl:1", "one_api", "vulkan", "web_gpu"});
}
