#include "core/dtype.hpp"

#include "core/error.hpp"
#include "core/spelling.hpp"

#include <array>
#include <bit>

namespace dlf {
namespace {

struct Row {
  std::string_view name;
  uint8_t code;
};

constexpr std::array<Row, type_count> rows{{
#define DLF_TYPE(name, code, ...) {#name, code},
    DLF_TYPES(DLF_TYPE)
#undef DLF_TYPE
}};

constexpr int code_count = kDLFloat4_e2m1fn + 1;

// By code, and by the width of `bits - 1`: sizes that share a slot are told apart afterwards.
constexpr auto by_code = [] {
  std::array<std::array<Element, 9>, code_count> table{};
  for (size_t i = 0; i < type_count; i++) {
    const Element element = element_of(static_cast<Type>(i));
    if (rows[i].code != no_dlpack_code)
      table[rows[i].code][std::bit_width(element.bits - 1U)] = element;
  }
  return table;
}();

struct CudnnRow {
  int32_t number;
  Type type;
  uint16_t lanes = 1;
};

// cuDNN's frontend stores booleans one to a bit, so uint1 has their number too.
constexpr std::array<CudnnRow, 22> cudnn_rows{{
    {0, Type::float32},        {1, Type::float64},        {2, Type::float16},      {3, Type::int8},
    {4, Type::int32},          {5, Type::int8, 4},        {6, Type::uint8},        {7, Type::uint8, 4},
    {8, Type::int8, 32},       {9, Type::bfloat16},       {10, Type::int64},       {11, Type::bool8},
    {11, Type::uint1},         {12, Type::float8_e4m3fn}, {13, Type::float8_e5m2}, {15, Type::float8_e8m0fnu},
    {16, Type::float4_e2m1fn}, {17, Type::int4},          {18, Type::uint4},       {19, Type::uint32},
    {20, Type::complex64},     {21, Type::complex128},
}};

std::optional<DLDataType> parse_scalar(std::string_view name) {
  constexpr std::string_view opaque = "opaque";
  if (name.starts_with(opaque)) {
    const auto bits = parse_number(name.substr(opaque.size()), UINT8_MAX);
    if (!bits || *bits == 0 || *bits % 8 != 0)
      return std::nullopt;
    return DLDataType{kDLOpaqueHandle, static_cast<uint8_t>(*bits), 1};
  }
  for (size_t i = 0; i < type_count; i++)
    if (rows[i].code != no_dlpack_code && name == folded(type_name(static_cast<Type>(i))))
      return dtype_of(static_cast<Type>(i));
  return std::nullopt;
}

} // namespace

Type type_of(DLDataType dtype, std::string_view name) {
  if (dtype.bits == 0 || dtype.lanes == 0)
    invalid("{} has {} bits and {} lanes; both must be at least 1", name, dtype.bits, dtype.lanes);
  if (dtype.code >= code_count)
    fail(Code::unsupported, "{} has the type code {}, which this version does not know", name, dtype.code);
  if (dtype.code == kDLOpaqueHandle && dtype.bits % 8 == 0)
    return Type::opaque;
  const Element element = by_code[dtype.code][std::bit_width(dtype.bits - 1U)];
  if (element.bits != dtype.bits) {
    std::string sizes;
    for (const Element &other : by_code[dtype.code])
      if (other.bits)
        sizes += text("{}{}", sizes.empty() ? "" : ", ", other.bits);
    invalid("{} has {} bits, but the type code {} takes {}", name, dtype.bits, dtype.code,
            dtype.code == kDLOpaqueHandle ? "whole bytes" : sizes);
  }
  return element.type;
}

DLDataType dtype_of(Type type) { return {rows[static_cast<size_t>(type)].code, format_of(type).bits, 1}; }

std::string_view type_name(Type type) { return type == Type::bool8 ? "bool" : rows[static_cast<size_t>(type)].name; }

std::string dtype_name(DLDataType dtype) {
  const Type type = type_of(dtype, "dtype");
  std::string name(type_name(type));
  if (type == Type::opaque)
    name += std::to_string(dtype.bits);
  return dtype.lanes == 1 ? name : text("{}x{}", name, dtype.lanes);
}

DLDataType parse_dtype(std::string_view name) {
  const std::string spelling = folded(name);
  if (const auto scalar = parse_scalar(spelling))
    return *scalar;
  if (const size_t x = spelling.rfind('x'); x != std::string::npos) {
    const auto scalar = parse_scalar(spelling.substr(0, x));
    const auto lanes = parse_number(spelling.substr(x + 1), UINT16_MAX);
    if (scalar && lanes && *lanes > 0)
      return {scalar->code, scalar->bits, static_cast<uint16_t>(*lanes)};
  }
  invalid("{} names no type; use a name of NumPy or ml_dtypes, such as float32, bfloat16 or float8_e4m3fn, with xN for "
          "lanes",
          quote(name));
}

DLDataType dtype_from_cudnn(int32_t number) {
  for (const CudnnRow &row : cudnn_rows)
    if (row.number == number) {
      DLDataType dtype = dtype_of(row.type);
      dtype.lanes = row.lanes;
      return dtype;
    }
  fail(Code::unsupported, "the cudnnDataType_t {} has no DLPack type", number);
}

int32_t dtype_to_cudnn(DLDataType dtype) {
  const Type type = type_of(dtype, "dtype");
  for (const CudnnRow &row : cudnn_rows)
    if (row.type == type && row.lanes == dtype.lanes)
      return row.number;
  fail(Code::unsupported, "cuDNN has no type for {}", dtype_name(dtype));
}

} // namespace dlf
