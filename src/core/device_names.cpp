#include "core/device_names.hpp"

#include "core/error.hpp"
#include "core/spelling.hpp"

#include <array>

namespace dlf {
namespace {

struct Row {
  DLDeviceType type;
  const char *name;
};

// A type prints as its first row.
constexpr std::array<Row, 20> rows{{
    {kDLCPU, "cpu"},
    {kDLCUDA, "cuda"},
    {kDLCUDAHost, "cuda_host"},
    {kDLOpenCL, "opencl"},
    {kDLVulkan, "vulkan"},
    {kDLMetal, "metal"},
    {kDLVPI, "vpi"},
    {kDLROCM, "rocm"},
    {kDLROCMHost, "rocm_host"},
    {kDLExtDev, "ext_dev"},
    {kDLCUDAManaged, "cuda_managed"},
    {kDLOneAPI, "one_api"},
    {kDLWebGPU, "web_gpu"},
    {kDLHexagon, "hexagon"},
    {kDLMAIA, "maia"},
    {kDLTrn, "trn"},
    {kDLCUDA, "gpu"},
    {kDLCUDA, "nvptx"},
    {kDLOpenCL, "cl"},
    {kDLExtDev, "ext_device"},
}};

} // namespace

const char *device_type_name(int32_t type) {
  for (const Row &row : rows)
    if (row.type == type)
      return row.name;
  return nullptr;
}

std::optional<DLDeviceType> find_device_type(std::string_view name) {
  const std::string spelling = folded(name);
  for (const Row &row : rows)
    if (spelling == folded(row.name))
      return row.type;
  return std::nullopt;
}

ContextName parse_context_name(std::string_view name) {
  const size_t mark = name.find_first_of(":(");
  if (mark == std::string_view::npos)
    return {name, std::nullopt};
  std::string_view digits = trimmed(name.substr(mark + 1));
  if (name[mark] == '(')
    digits = digits.ends_with(')') ? trimmed(digits.substr(0, digits.size() - 1)) : "";
  const auto index = parse_number(digits, INT32_MAX);
  if (!index)
    invalid("{} has no valid index; write it as in \"cuda:1\" or \"cuda(1)\"", quote(name));
  return {name.substr(0, mark), index};
}

} // namespace dlf
