#include "checks.hpp"
#include "sample.hpp"

#include <array>

namespace dlf::tool {
namespace {

Context context_of(const PluginDevice &device) {
  return open_context(device.table.name + (':' + std::to_string(device.info.index)));
}

// A matrix of bytes within another tensor's memory.
Tensor matrix(DLTensor within, std::array<int64_t, 2> shape, std::array<int64_t, 2> strides, uint64_t offset) {
  DLTensor view{within.data, within.device, 2, dtype_named("uint8"), shape.data(), strides.data(), offset};
  dlf_tensor *tensor = nullptr;
  check(dlf_tensor_wrap(&view, 0, nullptr, nullptr, &tensor));
  return Tensor(tensor);
}

Tensor matrix(Bytes &bytes, int64_t rows) {
  int64_t columns = std::ssize(bytes) / rows;
  return matrix({bytes.data(), {kDLCPU, 0}}, {rows, columns}, {columns, 1}, 0);
}

void copy(const Tensor &dst, const Tensor &src) { check(dlf_copy(dst.get(), src.get(), nullptr, nullptr)); }

} // namespace

void check_empty_tensors(const PluginDevice &device) {
  std::array<int64_t, 2> shape{3, 0};
  Tensor there = allocate(context_of(device).get(), dtype_named("float32"), shape);
  Tensor here = allocate(open_context("cpu").get(), dtype_named("int8"), shape);
  expect(!there->dl_tensor.data, "an empty tensor has data");
  copy(there, here);
  copy(here, there);
}

void check_strided_tensors(const PluginDevice &device) {
  constexpr int64_t size = 1031, rows = 7, columns = 13, offset = 501;
  Tensor whole = allocate(context_of(device).get(), dtype_named("uint8"), std::array<int64_t, 2>{1, size});
  Bytes expected = noise(size), found(size);
  copy(whole, matrix(expected, 1));
  for (std::array strides : {std::array<int64_t, 2>{columns, 1}, {1, rows}, {17, 1}, {-31, 2}}) {
    std::string what = "a matrix with the strides " + std::to_string(strides[0]) + " and " + std::to_string(strides[1]);
    Tensor part = matrix(whole->dl_tensor, {rows, columns}, strides, offset);
    Bytes values = noise(rows * columns), back(values.size());
    for (int64_t i = 0; i < rows * columns; ++i)
      expected[offset + i / columns * strides[0] + i % columns * strides[1]] = values[i];
    copy(part, matrix(values, rows));
    copy(matrix(found, 1), whole);
    expect_equal(found, expected, "after writing " + what + ", its buffer");
    copy(matrix(back, rows), part);
    expect_equal(back, values, "a copy of " + what);
  }
}

// The transfers are large enough for the library's workers, were the flag not seen.
void check_calling_thread(const PluginDevice &device) {
  constexpr int64_t side = 1024;
  Tensor whole = allocate(context_of(device).get(), dtype_named("uint8"), std::array{side, side});
  Tensor transposed = matrix(whole->dl_tensor, {side, side}, {1, side}, 0);
  Bytes values = noise(side * side), back(values.size());
  copy(transposed, matrix(values, side));
  copy(matrix(back, side), transposed);
  expect_equal(back, values, "a copy of a transposed matrix");

  const dlf_options options{.struct_size = sizeof(options), .flags = DLF_BACKGROUND};
  dlf_event *done = nullptr;
  std::unique_ptr<dlf_error, Release> error(dlf_copy(whole.get(), matrix(values, side).get(), &options, &done));
  if (done)
    dlf_error_release(dlf_event_wait(done, -1, nullptr));
  dlf_event_release(done);
  expect(dlf_error_code(error.get()) == DLF_ERROR_UNSUPPORTED, "a transfer in the background was not refused");
}

} // namespace dlf::tool
