#include "application.hpp"

#include "support/fresh_process.hpp"

#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <dlferry/plugin.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <future>
#include <random>
#include <string_view>

namespace suite {
namespace {

constexpr DLDataType byte_type{kDLUInt, 8, 1};

Tensor wrap(void *data, DLDevice device, uint64_t offset, std::vector<int64_t> shape, std::vector<int64_t> strides) {
  const DLTensor view{data,      device,       static_cast<int32_t>(shape.size()),
                      byte_type, shape.data(), strides.empty() ? nullptr : strides.data(),
                      offset};
  Tensor tensor;
  must(dlf_tensor_wrap(&view, 0, nullptr, nullptr, Into(tensor)));
  return tensor;
}

void copy(const Tensor &dst, const Tensor &src, const dlf_options &options = default_options) {
  must(dlf_copy(dst.get(), src.get(), &options, nullptr));
}

// Where two runs of bytes first differ, or -1: Catch2 would print all of them.
int64_t first_difference(const Bytes &a, const Bytes &b) {
  return a == b ? -1 : std::ranges::mismatch(a, b).in1 - a.begin();
}

// A matrix of bytes within a buffer.
struct Window {
  int64_t offset, rows, columns, row_stride, column_stride;

  int64_t at(int64_t i) const { return offset + i / columns * row_stride + i % columns * column_stride; }
  size_t count() const { return rows * columns; }
  // With bytes to spare at the end.
  size_t buffer_size() const { return (std::max(at(count() - 1), at(columns - 1)) + 512) / 256 * 256; }
};

// The larger ones fill a staging buffer several times, by their bytes or by their rows.
constexpr Window windows[] = {
    {0, 1, 1, 1, 1},
    {1, 1, 2, 2, 1},
    {3, 1, 6, 6, 1},
    {256, 1, 1024, 1024, 1},
    {1, 1, 9'000'002, 1, 1},
    {5, 40, 33, 50, 1},
    {8, 40, 32, 64, 1},
    {2, 31, 45, 1, 31},
    {1, 1, 500, 1, 2},
    {3, 20'000, 3, 13, 1},
    {7, 3, 300'001, 400'000, 1},
    {4000, 30, 70, -101, 1},
};

} // namespace

const dlf_plugin &plugin_table() {
  for (size_t index = 0;; index++) {
    dlf_plugin_info info{.struct_size = sizeof info};
    must(dlf_plugin_get_info(index, &info));
    if (info.name && std::string_view(info.name) == device_name)
      return *info.table;
  }
}

Tensor Application::view(void *data, uint64_t offset, std::vector<int64_t> shape, std::vector<int64_t> strides) {
  return wrap(data, info_of(context()).device, offset, std::move(shape), std::move(strides));
}

std::vector<int32_t> device_indexes() {
  static const std::vector<int32_t> indexes = [] {
    std::vector<int32_t> found;
    for (Context context;; found.push_back(found.size())) {
      const std::string name = device_name + (":" + std::to_string(found.size()));
      if (const Outcome opened = outcome(dlf_context_open(name.c_str(), Into(context))); opened != success) {
        REQUIRE(opened == unavailable());
        return found;
      }
    }
  }();
  if (indexes.empty() && !std::getenv("DLFERRY_TEST_RUNTIMES"))
    SKIP("this machine has no such device");
  REQUIRE(!indexes.empty());
  return indexes;
}

Context adopt_context(void *native) {
  Context context;
  must(dlf_context_adopt(device_name, native, Into(context)));
  return context;
}

Tensor host_view(Bytes &bytes, std::vector<int64_t> shape) {
  if (shape.empty())
    shape.push_back(bytes.size());
  return wrap(bytes.data(), {kDLCPU, 0}, 0, std::move(shape), {});
}

Bytes pattern(size_t size, uint32_t seed) {
  Bytes bytes(size);
  std::minstd_rand random(seed);
  for (uint8_t &byte : bytes)
    byte = random() >> 8;
  return bytes;
}

dlf_options on_stream(void *stream) { return {.struct_size = sizeof(dlf_options), .stream = stream}; }

void require_kernels(dlf_context *context) {
  const std::string_view description = info_of(context).description;
  if (description.find("no shaders") != std::string_view::npos && !std::getenv("DLFERRY_TEST_RUNTIMES"))
    SKIP(description);
}

std::string route_of(const Tensor &dst, const Tensor &src) {
  std::array<char, 1024> text{};
  must(dlf_explain(dst.get(), src.get(), nullptr, text.data(), text.size()));
  return text.data();
}

bool has_finished(const Event &event) {
  int32_t finished = 0;
  must(dlf_event_wait(event.get(), 0, &finished));
  return finished != 0;
}

CommandCounts write_and_read_rows(Application &application, void *data, const Bytes &before, uint64_t offset,
                                  uint64_t bytes, uint64_t pitch, uint64_t rows) {
  CAPTURE(offset, bytes, pitch, rows);
  const dlf_plugin &table = plugin_table();
  const dlf_context_info about = info_of(application.context());
  dlf_plugin_device_info info{.struct_size = sizeof info, .index = about.device.device_id};
  dlf_plugin_device *device = nullptr;
  must(table.adopt ? table.adopt(about.native, &device, &info) : table.open(info.index, &device, &info));
  const std::unique_ptr<dlf_plugin_device, decltype(table.close)> closer(device, table.close);

  const Bytes written = pattern(bytes * rows, 6);
  Bytes expected = before, read(written.size());
  for (uint64_t row = 0; row < rows; row++)
    std::copy_n(&written[row * bytes], bytes, &expected[offset + row * pitch]);
  CommandCounts counts{};
  commands_queued = 0;
  must(table.write_rows(device, data, offset, bytes, pitch, rows, written.data()));
  counts.write = commands_queued.exchange(0);
  must(table.read_rows(device, data, offset, bytes, pitch, rows, read.data()));
  counts.read = commands_queued;
  CHECK(first_difference(read, written) == -1);
  CHECK(first_difference(application.contents_of(data, expected.size()), expected) == -1);
  return counts;
}

CommandCounts write_and_read_alternate_words(Application &application, uint64_t words) {
  const Bytes before = pattern(8 * words, 7);
  return write_and_read_rows(application, application.make_buffer(before), before, 4, 4, 8, words);
}

TEST_CASE("rows of any length and pitch are written and read, and the gaps between them keep their bytes") {
  const auto application = start_application(GENERATE(from_range(device_indexes())));
  for (const auto [offset, bytes, pitch, rows] :
       {std::array<uint64_t, 4>{1, 1, 2, 70'000}, {259, 37, 41, 60'000}, {2, 301, 2001, 50}, {4, 20'001, 70'000, 3}}) {
    const Bytes before = pattern((offset + pitch * rows + 255) / 256 * 256, 8);
    write_and_read_rows(*application, application->make_buffer(before), before, offset, bytes, pitch, rows);
  }
}

TEST_CASE("the application's buffer is read, and written in the tensor's own bytes only") {
  const int32_t index = GENERATE(from_range(device_indexes()));
  const auto application = start_application(index);
  for (const Window &window : windows) {
    CAPTURE(index, window.offset, window.rows, window.columns);
    Bytes whole = pattern(window.buffer_size(), 1), elements(window.count()), expected(window.count());
    void *data = application->make_buffer(whole);
    const Tensor theirs = application->view(data, window.offset, {window.rows, window.columns},
                                            {window.row_stride, window.column_stride});
    const Tensor host = host_view(elements, {window.rows, window.columns});

    copy(host, theirs);
    for (size_t i = 0; i < window.count(); i++)
      expected[i] = whole[window.at(i)];
    CHECK(first_difference(elements, expected) == -1);

    for (size_t i = 0; i < window.count(); i++)
      whole[window.at(i)] = elements[i] = ~elements[i];
    copy(theirs, host);
    CHECK(first_difference(application->contents_of(data, whole.size()), whole) == -1);
  }
}

TEST_CASE("the application reads a tensor that we made from its buffer") {
  const auto application = start_application(GENERATE(from_range(device_indexes())));
  constexpr int64_t rows = 96, columns = 40;
  const Bytes source = pattern(rows * columns, 2);
  const Tensor theirs = application->view(application->make_buffer(source), 0, {rows, columns});

  Tensor same, turned;
  must(dlf_clone(Into(same), theirs.get(), application->context(), nullptr, nullptr));
  CHECK(first_difference(application->contents_of(same->dl_tensor.data, source.size()), source) == -1);

  const int32_t axes[] = {1, 0};
  const dlf_options turning{.struct_size = sizeof turning, .axis_count = 2, .axes = axes};
  must(dlf_clone(Into(turned), theirs.get(), application->context(), &turning, nullptr));
  Bytes expected(source.size());
  for (size_t i = 0; i < source.size(); i++)
    expected[i % columns * rows + i / columns] = source[i];
  CHECK(first_difference(application->contents_of(turned->dl_tensor.data, source.size()), expected) == -1);
}

TEST_CASE("a copy on the device takes any offsets, between two buffers or within one") {
  const auto application = start_application(GENERATE(from_range(device_indexes())));
  const Bytes first = pattern(1024, 3);
  void *source = application->make_buffer(first);
  for (const bool within : {false, true}) {
    Bytes expected = within ? first : pattern(1024, 4);
    void *target = within ? source : application->make_buffer(expected);
    for (const auto [to, from, bytes] :
         {std::array<int64_t, 3>{512, 0, 256}, {601, 5, 2}, {703, 11, 102}, {800, 1, 99}, {1021, 2, 3}}) {
      CAPTURE(within, to, from, bytes);
      copy(application->view(target, to, {bytes}), application->view(source, from, {bytes}));
      std::copy_n(first.begin() + from, bytes, expected.begin() + to);
      CHECK(first_difference(application->contents_of(target, 1024), expected) == -1);
    }
  }
}

TEST_CASE("threads that write alternate bytes do not undo each other's") {
  const auto application = start_application(GENERATE(from_range(device_indexes())));
  constexpr int64_t threads = 4, each = 64, rounds = 25;
  void *data = application->make_buffer(Bytes(threads * each));
  const auto rounds_undone = [&](int64_t thread) {
    const Tensor mine = application->view(data, thread, {each}, {threads});
    int undone = 0;
    for (int round = 1; round <= rounds; round++) {
      Bytes sent(each, round * threads + thread), received(each);
      copy(mine, host_view(sent));
      copy(host_view(received), mine);
      undone += received != sent;
    }
    return undone;
  };
  std::vector<std::future<int>> results(threads);
  for (int64_t thread = 0; thread < threads; thread++)
    results[thread] = std::async(std::launch::async, rounds_undone, thread);
  for (std::future<int> &result : results)
    CHECK(result.get() == 0);

  Bytes expected(threads * each);
  for (size_t i = 0; i < expected.size(); i++)
    expected[i] = rounds * threads + i % threads;
  CHECK(first_difference(application->contents_of(data, expected.size()), expected) == -1);
}

TEST_CASE("a tensor that leaves the application's buffer is refused, with nothing written") {
  const auto application = start_application(GENERATE(from_range(device_indexes())));
  const Bytes before = pattern(256, 5);
  void *data = application->make_buffer(before);
  Bytes two(2);
  const Tensor beyond = application->view(data, 0, {2}, {int64_t{1} << 44});
  CHECK(outcome(dlf_copy(beyond.get(), host_view(two).get(), nullptr, nullptr)) == invalid_argument("byte"));
  copy(host_view(two), application->view(data, 254, {2}));
  CHECK(two == Bytes{before[254], before[255]});
  CHECK(first_difference(application->contents_of(data, before.size()), before) == -1);
}

TEST_CASE("more than the device holds is out of memory, and the context still works") {
  const auto application = start_application(GENERATE(from_range(device_indexes())));
  Tensor tensor;
  const int64_t too_many = int64_t{1} << 50, few = 3;
  CHECK(outcome(dlf_tensor_alloc(application->context(), &byte_type, 1, &too_many, Into(tensor))) == out_of_memory());
  CHECK(outcome(dlf_tensor_alloc(application->context(), &byte_type, 1, &few, Into(tensor))) == success);
}

TEST_CASE("a tensor may be released after the runtime's exit handlers") {
  if (!in_fresh_process())
    return;
  // This is constructed before the runtime starts, and so destroyed after it has stopped.
  static std::vector<Tensor> tensors;
  for (const int32_t index : device_indexes()) {
    Bytes bytes(1000);
    const Context context = open_context((device_name + (":" + std::to_string(index))).c_str());
    must(dlf_clone(Into(tensors.emplace_back()), host_view(bytes).get(), context.get(), nullptr, nullptr));
  }
}

} // namespace suite
