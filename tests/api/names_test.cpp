#include "support/handles.hpp"
#include "support/layout.hpp"

#include <catch2/catch_test_macros.hpp>

#include <map>

using namespace suite;

namespace {

int32_t device_type(const char *name) {
  int32_t type = 0;
  must(dlf_device_type_parse(name, &type));
  return type;
}

DLDataType parsed(const std::string &name) {
  DLDataType type{};
  must(dlf_dtype_parse(name.c_str(), &type));
  return type;
}

std::string name_of(DLDataType type) {
  char text[32];
  must(dlf_dtype_name(&type, text, sizeof text));
  return text;
}

} // namespace

TEST_CASE("the version is the project's", "[api]") {
  const uint32_t version = dlf_version();
  CHECK(std::to_string(version >> 16) + '.' + std::to_string(version >> 8 & 255) + '.' +
            std::to_string(version & 255) ==
        PROJECT_VERSION);
}

TEST_CASE("device types have DLPack's numbers, and print as they parse", "[api]") {
  const std::map<int32_t, std::string> names{
      {kDLCPU, "cpu"},        {kDLCUDA, "cuda"},       {kDLCUDAHost, "cuda_host"},
      {kDLOpenCL, "opencl"},  {kDLVulkan, "vulkan"},   {kDLMetal, "metal"},
      {kDLVPI, "vpi"},        {kDLROCM, "rocm"},       {kDLROCMHost, "rocm_host"},
      {kDLExtDev, "ext_dev"}, {kDLOneAPI, "one_api"},  {kDLCUDAManaged, "cuda_managed"},
      {kDLWebGPU, "web_gpu"}, {kDLHexagon, "hexagon"}, {kDLMAIA, "maia"},
      {kDLTrn, "trn"}};
  for (int32_t type = -2; type < 300; type++) {
    CAPTURE(type);
    const char *name = dlf_device_type_name(type);
    REQUIRE((name != nullptr) == names.contains(type));
    if (name) {
      CHECK(name == names.at(type));
      CHECK(device_type(name) == type);
    }
  }
}

TEST_CASE("parsing a device type ignores case, underscores and blanks, and knows other names", "[api]") {
  CHECK(device_type(" \tCUDA_Host\r\n") == kDLCUDAHost);
  CHECK(device_type("cudahost") == kDLCUDAHost);
  CHECK(device_type("OneAPI") == kDLOneAPI);
  CHECK(device_type("open_cl") == kDLOpenCL);
  CHECK(device_type("gpu") == kDLCUDA);
  CHECK(device_type("nvptx") == kDLCUDA);
  CHECK(device_type("cl") == kDLOpenCL);
  CHECK(device_type("ext_device") == kDLExtDev);
  int32_t type = 0;
  for (const char *name : {"", " ", "_", "cu da", "cud", "cudas", "2", "\xff\xfe"}) {
    CAPTURE(name);
    CHECK(outcome(dlf_device_type_parse(name, &type)) == invalid_argument());
  }
  CHECK(outcome(dlf_device_type_parse(nullptr, &type)) == invalid_argument("name"));
  CHECK(outcome(dlf_device_type_parse("cpu", nullptr)) == invalid_argument("device_type"));
}

TEST_CASE("types are named as in NumPy and ml_dtypes, with xN for lanes", "[api]") {
  for (const Type &type : types())
    for (const uint16_t lanes : {1, 2, 32, 65535}) {
      const std::string name = type.name + (lanes > 1 ? 'x' + std::to_string(lanes) : "");
      CHECK(parsed(name) == type.dtype(lanes));
      CHECK(name_of(type.dtype(lanes)) == name);
    }
  CHECK(parsed("bfloat16").code == 4);
  CHECK(parsed(name_of(dtype("opaque"))) == dtype("opaque"));
}

TEST_CASE("an unknown type name, or too small a buffer for one, is refused", "[api]") {
  DLDataType type{};
  for (const char *name : {"", "x4", "float", "float33", "int3", "float8", "int8x", "int8x0", "int8x-1", "int8x65536",
                           "int8x4x4", "int8x4y", "unorm8"}) {
    CAPTURE(name);
    CHECK(outcome(dlf_dtype_parse(name, &type)) == invalid_argument(name));
  }
  CHECK(outcome(dlf_dtype_parse(nullptr, &type)) == invalid_argument("name"));
  CHECK(outcome(dlf_dtype_parse("int8", nullptr)) == invalid_argument("dtype"));

  type = dtype("int8");
  std::string text(8, '?');
  CHECK(outcome(dlf_dtype_name(&type, text.data(), 4)) == invalid_argument("capacity"));
  CHECK(text.substr(4) == "????");
  CHECK(outcome(dlf_dtype_name(&type, text.data(), 5)) == success);
  CHECK(text == std::string("int8") + '\0' + "???");
  CHECK(outcome(dlf_dtype_name(&type, nullptr, 5)) == invalid_argument("text"));
  CHECK(outcome(dlf_dtype_name(nullptr, text.data(), 5)) == invalid_argument("dtype"));
}

TEST_CASE("cuDNN's numbers map both ways, and what has no counterpart is unsupported", "[api]") {
  const std::map<int32_t, std::string> names{
      {0, "float32"},        {1, "float64"}, {2, "float16"},        {3, "int8"},         {4, "int32"},
      {5, "int8x4"},         {6, "uint8"},   {7, "uint8x4"},        {8, "int8x32"},      {9, "bfloat16"},
      {10, "int64"},         {11, "bool"},   {12, "float8_e4m3fn"}, {13, "float8_e5m2"}, {15, "float8_e8m0fnu"},
      {16, "float4_e2m1fn"}, {17, "int4"},   {18, "uint4"},         {19, "uint32"},      {20, "complex64"},
      {21, "complex128"}};
  std::map<std::string, int32_t> numbers{{"uint1", 11}};
  for (int32_t number = -1; number < 30; number++) {
    CAPTURE(number);
    DLDataType type{};
    CHECK(outcome(dlf_dtype_from_cudnn(number, &type)) == (names.contains(number) ? success : unsupported()));
    if (names.contains(number)) {
      CHECK(name_of(type) == names.at(number));
      numbers[names.at(number)] = number;
    }
  }
  for (const Type &scalar : types())
    for (const DLDataType type : {scalar.dtype(), scalar.dtype(4), scalar.dtype(32)}) {
      const std::string name = name_of(type);
      CAPTURE(name);
      int32_t number = -1;
      CHECK(outcome(dlf_dtype_to_cudnn(&type, &number)) == (numbers.contains(name) ? success : unsupported()));
      if (numbers.contains(name))
        CHECK(number == numbers.at(name));
    }
}
