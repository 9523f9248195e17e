// The VPI module of bench.v. $load fills the design's memories, and $check reads them back.
#include <dlferry/dlferry.h>
#include <vpi_user.h>

#include <cstdio>
#include <cstdlib>
#include <memory>
#include <numeric>
#include <source_location>
#include <string>
#include <thread>
#include <vector>

namespace {

using Shape = std::vector<int64_t>;
using Tensor = std::unique_ptr<dlf_tensor, decltype(&dlf_tensor_release)>;
using Where = std::source_location;

constexpr DLDataType int4{kDLInt, 4, 1}, int8{kDLInt, 8, 1}, uint8{kDLUInt, 8, 1}, int32{kDLInt, 32, 1},
    float64{kDLFloat, 64, 1};

dlf_context *simulator;

void expect(bool condition, const std::string &complaint = "", Where where = Where::current()) {
  if (condition)
    return;
  std::fprintf(stderr, "%s:%u failed. %s\n", where.file_name(), where.line(), complaint.c_str());
  std::_Exit(1);
}

void must(dlf_error *error, Where where = Where::current()) {
  expect(!error, error ? dlf_error_message(error) : "", where);
}

void expect_error(dlf_error *error, int32_t code, const char *words, Where where = Where::current()) {
  const std::string message = error ? dlf_error_message(error) : "It succeeded.";
  expect(dlf_error_code(error) == code && message.find(words) != std::string::npos, message, where);
  dlf_error_release(error);
}

Tensor wrap(void *data, DLDeviceType device, DLDataType type, Shape shape, Shape strides, uint64_t offset) {
  const DLTensor view{data,  {device, 0},  static_cast<int32_t>(shape.size()),
                      type,  shape.data(), strides.empty() ? nullptr : strides.data(),
                      offset};
  dlf_tensor *tensor = nullptr;
  must(dlf_tensor_wrap(&view, 0, nullptr, nullptr, &tensor));
  return {tensor, dlf_tensor_release};
}

// A tensor's `data` is the handle of a memory.
Tensor in_design(const char *name, DLDataType type, Shape shape, Shape strides = {}, uint64_t offset = 0) {
  return wrap(vpi_handle_by_name(name, nullptr), kDLVPI, type, std::move(shape), std::move(strides), offset);
}

template <class T> Tensor on_host(std::vector<T> &values, DLDataType type, Shape shape, Shape strides = {}) {
  return wrap(values.data(), kDLCPU, type, std::move(shape), std::move(strides), 0);
}

dlf_error *copy(const Tensor &dst, const Tensor &src, uint32_t flags = 0) {
  const dlf_options options{.struct_size = sizeof options, .flags = flags};
  dlf_event *done = nullptr;
  dlf_error *error = dlf_copy(dst.get(), src.get(), &options, &done);
  dlf_event_release(done);
  return error;
}

int weight_at(int row, int column) { return (6 * row + column) % 16 - 8; }

void load() {
  must(dlf_context_open("vpi", &simulator));
  // The host has int32 in column-major order, and the design packed int4 in rows.
  std::vector<int32_t> weights(24), inputs{1, 2, 3, 4, 5, 6};
  for (int i = 0; i < 24; i++)
    weights[i] = weight_at(i % 4, i / 4);
  must(copy(in_design("bench.weights", int4, {4, 6}), on_host(weights, int32, {4, 6}, {1, 4}), DLF_SATURATE));
  must(copy(in_design("bench.inputs", int8, {6}), on_host(inputs, int32, {6}), DLF_SATURATE));

  std::vector<uint8_t> eight{1, 2, 3, 4, 5, 6, 7, 8}, nibbles{0x21, 0x43, 0x65, 0x87, 0x09};
  must(copy(in_design("bench.wide", uint8, {8}, {}, 5), on_host(eight, uint8, {8})));
  must(copy(in_design("bench.odd", uint8, {5}), on_host(nibbles, uint8, {5})));
  nibbles = {0, 0, 0, 0, 0x10};
  expect_error(copy(in_design("bench.odd", uint8, {5}), on_host(nibbles, uint8, {5})), DLF_ERROR_INVALID_ARGUMENT,
               "beyond the 36 bits of bench.odd");
}

void check_sums() {
  // The unknown words between them are not read.
  std::vector<double> sums(4);
  must(copy(on_host(sums, float64, {4}), in_design("bench.sums", int32, {4}, {2})));
  for (int row = 0; row < 4; row++) {
    int expected = 0;
    for (int column = 0; column < 6; column++)
      expected += weight_at(row, column) * (column + 1);
    expect(sums[row] == expected);
  }
}

void check_refusals() {
  std::vector<int32_t> words(9);
  const auto read = [&](const char *name, int64_t count, uint32_t flags = 0) {
    return copy(on_host(words, int32, {count}), in_design(name, int32, {count}), flags);
  };
  expect_error(read("bench.sums", 8), DLF_ERROR_INVALID_ARGUMENT, "bench.sums[1] has unknown bits");
  expect_error(read("bench.sums", 9), DLF_ERROR_INVALID_ARGUMENT, "of a buffer of 32");
  expect_error(read("bench.no_memory", 1), DLF_ERROR_INVALID_ARGUMENT, "array of regs");
  expect_error(read("bench.reals", 1), DLF_ERROR_UNSUPPORTED, "bench.reals are no vectors of bits");
  expect_error(read("bench.sums", 1, DLF_BACKGROUND), DLF_ERROR_UNSUPPORTED, "calling thread");
  const Tensor host = on_host(words, int32, {1}), first = in_design("bench.sums", int32, {1});
  std::thread([&] { expect_error(copy(host, first), DLF_ERROR_UNSUPPORTED, "its own thread"); }).join();
}

// It is large enough for the library's workers, which the plugin would refuse.
void check_large_transposes() {
  constexpr int64_t rows = 256, columns = 512;
  std::vector<int32_t> values(rows * columns), back(values.size());
  std::iota(values.begin(), values.end(), 0);
  const Tensor by_rows = in_design("bench.large_memory", int32, {rows, columns});
  const Tensor by_columns = in_design("bench.large_memory", int32, {rows, columns}, {1, rows});
  must(copy(by_columns, on_host(values, int32, {rows, columns})));
  must(copy(by_rows, by_columns));
  must(copy(on_host(back, int32, {rows, columns}), by_rows));
  expect(back == values);
}

void check() {
  check_sums();
  check_refusals();
  check_large_transposes();
  dlf_context_release(simulator);
  std::puts("passed");
}

template <void (*task)()> void add_task(const char *name) {
  s_vpi_systf_data about{.type = vpiSysTask, .tfname = name, .calltf = [](PLI_BYTE8 *) -> PLI_INT32 {
                           task();
                           return 0;
                         }};
  vpi_register_systf(&about);
}

void add_tasks() {
  add_task<load>("$load");
  add_task<check>("$check");
}

} // namespace

[[gnu::visibility("default")]] void (*vlog_startup_routines[])() = {add_tasks, nullptr};
