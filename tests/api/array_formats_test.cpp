// The table of array formats, and cuDNN's vectorised layouts. Neither needs a GPU.
#include "recorded/assumed_arrays.hpp"
#include "support/operand.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include <set>

using namespace suite;

namespace {

dlf_cuda_format_info format_info(uint32_t format) {
  dlf_cuda_format_info info{.struct_size = sizeof info};
  must(dlf_cuda_format_get_info(format, &info));
  return info;
}

std::string format_for(DLDataType type, uint32_t channels, bool normalized) {
  uint32_t format = 0;
  must(dlf_cuda_format_for(&type, channels, normalized, &format));
  return format_info(format).name;
}

} // namespace

TEST_CASE("the library lists the formats of cuda.h, and describes each as it was recorded or assumed", "[api][host]") {
  std::multiset<uint32_t> listed, wanted;
  for (size_t i = 0; dlf_cuda_format_at(i) != 0; i++)
    listed.insert(dlf_cuda_format_at(i));
  std::vector<recorded::Format> formats = recorded::formats();
  formats.insert(formats.end(), recorded::assumed_formats().begin(), recorded::assumed_formats().end());
  for (const recorded::Format &format : formats) {
    CAPTURE(format.name);
    wanted.insert(format.number);
    const dlf_cuda_format_info info = format_info(format.number);
    CHECK(info.name == format.name);
    CHECK(info.cu_flags == format.flags);
    CHECK(info.channels == (format.channels.size() == 1 ? std::stoul(format.channels[0]) : 0));
    CHECK(info.block_edge == format.block_edge);
    CHECK(info.planes == std::max<size_t>(format.planes.size(), 1));
    CHECK(info.normalized == (format.name.find("NORM_INT") == 1 && format.name.find('X') != std::string::npos));
    if (format.planes.empty())
      CHECK(std::max(info.values, 1U) * info.dtype.bits / 8 == format.cell_bytes);
    else
      CHECK(info.dtype == format_info(format.planes[0].format).dtype);
  }
  CHECK(wanted.size() == 65);
  CHECK(listed == wanted);
  CHECK(dlf_cuda_format_at(SIZE_MAX) == 0);
}

TEST_CASE("an unknown format is unsupported", "[api][host]") {
  dlf_cuda_format_info info{.struct_size = sizeof info};
  for (const uint32_t number : {0U, 4U, 0xa0U, 0x7fffffffU})
    CHECK(outcome(dlf_cuda_format_get_info(number, &info)) == unsupported("CUarray_format"));
  CHECK(outcome(dlf_cuda_format_get_info(1, nullptr)) == invalid_argument("info"));
}

TEST_CASE("a type and a count of channels name a format", "[api][host]") {
  const std::pair<const char *, const char *> plain[] = {
      {"uint8", "UNSIGNED_INT8"}, {"uint16", "UNSIGNED_INT16"}, {"uint32", "UNSIGNED_INT32"}, {"int8", "SIGNED_INT8"},
      {"int16", "SIGNED_INT16"},  {"int32", "SIGNED_INT32"},    {"float16", "HALF"},          {"float32", "FLOAT"}};
  const std::pair<const char *, std::string> scaled[] = {
      {"uint8", "UNORM_INT8X"}, {"uint16", "UNORM_INT16X"}, {"int8", "SNORM_INT8X"}, {"int16", "SNORM_INT16X"}};
  for (uint16_t channels = 1; channels <= 4; channels++) {
    for (const auto &[type, name] : plain)
      CHECK(format_for(dtype(type), channels, false) == name);
    for (const auto &[type, name] : scaled) {
      CHECK(format_for(dtype(type), channels, true) == name + std::to_string(channels == 3 ? 4 : channels));
      CHECK(format_for(dtype(type, channels), 0, true) == format_for(dtype(type), channels, true));
    }
  }

  const auto refusal = [](DLDataType type, uint32_t channels, bool normalized) {
    uint32_t format = 0;
    return outcome(dlf_cuda_format_for(&type, channels, normalized, &format));
  };
  CHECK(refusal(dtype("float64"), 1, false) == unsupported("float64"));
  CHECK(refusal(dtype("float32"), 1, true) == unsupported("normalised"));
  CHECK(refusal(dtype("uint32"), 4, true) == unsupported("normalised"));
  CHECK(refusal(dtype("uint8"), 5, false) == invalid_argument("1 to 4"));
  CHECK(refusal(dtype("uint8", 4), 2, false) == invalid_argument("lanes"));
}

TEST_CASE("one move turns NCHW into cuDNN's NCHW_VECT_C", "[api]") {
  const uint16_t lanes = GENERATE(4, 32);
  constexpr int64_t n = 2, c = 64, h = 3, w = 5;
  for (const Memory memory : host_and_device()) {
    Values values;
    for (int64_t i = 0; i < n * c * h * w; i++)
      values.push_back(i % 251 - 125);
    const Operand nchw(Memory::pageable, dense(dtype("float32"), {n, c / lanes, lanes, h, w}), values);
    const int32_t axes[] = {0, 1, 3, 4, 2};
    const dlf_options options{sizeof options, 0, dtype("int8", lanes), 5, axes};
    dlf_tensor *moved = nullptr;
    must(dlf_tensor_wrap(&nchw.get()->dl_tensor, 0, nullptr, nullptr, &moved));
    const Outcome result = outcome(dlf_move(&moved, context_of(memory).get(), &options));
    const Tensor owner(moved);
    REQUIRE(result == success);

    const Operand vectorised(memory, *moved);
    int32_t cudnn_type = 0;
    must(dlf_dtype_to_cudnn(&moved->dl_tensor.dtype, &cudnn_type));
    CHECK(cudnn_type == (lanes == 4 ? 5 : 8));
    CHECK(vectorised.layout().shape == Shape{n, c / lanes, h, w});
    Values wanted(values.size());
    for (int64_t i = 0; i < n * c * h * w; i++) {
      const int64_t pixel = i % (h * w), channel = i / (h * w); // counted across the images
      wanted[(channel / lanes * h * w + pixel) * lanes + channel % lanes] = values[i];
    }
    CHECK(vectorised.values() == wanted);
  }
}
