// DLPack's types: their checks, their names and cuDNN's numbers for them.
#pragma once
#include "core/types.hpp"

#include <string>
#include <string_view>

namespace dlf {

// The type of one lane. `name` says whose type it is, in an error.
Type type_of(DLDataType dtype, std::string_view name);
DLDataType dtype_of(Type type);

constexpr bool operator==(DLDataType a, DLDataType b) {
  return a.code == b.code && a.bits == b.bits && a.lanes == b.lanes;
}

std::string_view type_name(Type type);
std::string dtype_name(DLDataType dtype);
DLDataType parse_dtype(std::string_view name);

DLDataType dtype_from_cudnn(int32_t number);
int32_t dtype_to_cudnn(DLDataType dtype);

} // namespace dlf
