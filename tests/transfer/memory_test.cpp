// The host memory that a transfer works in, as the growth of its process.
#include "support/fresh_process.hpp"
#include "support/operand.hpp"

#include <catch2/catch_test_macros.hpp>

#include <algorithm>
#include <fstream>
#include <numeric>

// A sanitizer's own memory would be counted too.
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)

using namespace suite;

namespace {

constexpr int64_t mib = 1 << 20;

int64_t peak_resident_bytes() {
  std::ifstream status("/proc/self/status");
  int64_t kib = 0;
  for (std::string word; status >> word && word != "VmHWM:";) {
  }
  status >> kib;
  return kib * 1024;
}

dlf_tensor on_host(void *data, DLDataType type, int64_t *count, int64_t *stride = nullptr) {
  return {.version = {1, 0}, .dl_tensor = {data, {kDLCPU, 0}, 1, type, count, stride}};
}

} // namespace

TEST_CASE("a batch of a million pairs works in 64 MiB", "[transfer][host]") {
  if (!in_fresh_process())
    return;
  constexpr size_t count = 1'000'000;
  int64_t words = 4;
  // Sources and destinations alternate, so that none can be left out of the search for overlap.
  std::vector<int32_t> values(2 * count * words);
  std::iota(values.begin(), values.end(), 0);
  std::vector<dlf_tensor> tensors(2 * count);
  std::vector<const dlf_tensor *> dst(count), src(count);
  for (size_t i = 0; i < 2 * count; i++) {
    tensors[i] = on_host(&values[i * words], dtype("int32"), &words);
    (i % 2 ? src : dst)[i / 2] = &tensors[i];
  }
  const int64_t before = peak_resident_bytes();
  REQUIRE(before > 0);
  must(dlf_copy_batch(count, dst.data(), src.data(), nullptr, nullptr));
  CHECK(peak_resident_bytes() - before <= 64 * mib);
  size_t wrong = 0;
  for (size_t i = 0; i < values.size(); i++)
    wrong += values[i] != static_cast<int32_t>(i | 4);
  CHECK(wrong == 0);
}

TEST_CASE("pairs that read one overwritten source share a copy of it", "[transfer][host]") {
  if (!in_fresh_process({"DLFERRY_NUM_THREADS=2"}))
    return;
  constexpr size_t readers = 16;
  int64_t count = mib;
  // Block 0 is read into the later ones, and is replaced by block 1.
  std::vector<int32_t> values((readers + 2) * count, 1);
  std::fill_n(values.begin(), count, 7);
  std::vector<dlf_tensor> blocks(readers + 2);
  for (size_t i = 0; i < blocks.size(); i++)
    blocks[i] = on_host(&values[i * count], dtype("int32"), &count);
  std::vector<const dlf_tensor *> dst{blocks.data()}, src{&blocks[1]};
  for (size_t i = 2; i < blocks.size(); i++) {
    dst.push_back(&blocks[i]);
    src.push_back(blocks.data());
  }
  const int64_t before = peak_resident_bytes();
  must(dlf_copy_batch(dst.size(), dst.data(), src.data(), nullptr, nullptr));
  CHECK(peak_resident_bytes() - before <= 24 * mib); // of 64
  CHECK(std::count(values.begin(), values.begin() + 2 * count, 1) == 2 * count);
  CHECK(std::count(values.begin() + 2 * count, values.end(), 7) == int64_t{readers} * count);
}

TEST_CASE("shifting or scaling a tensor in place takes no copy of it", "[transfer][host]") {
  if (!in_fresh_process({"DLFERRY_NUM_THREADS=2"}))
    return;
  int64_t count = 16 * mib, shorter = count - 1, half = count / 2 - 1, two = 2, one = 1;
  std::vector<float> values(count);
  std::iota(values.begin(), values.end(), 0.0F);
  float factor = 2;
  const DLDataType type = dtype("float32");
  const dlf_tensor all = on_host(values.data(), type, &count), scale = on_host(&factor, type, &one);
  const dlf_tensor head = on_host(values.data(), type, &shorter), tail = on_host(&values[1], type, &shorter);
  const dlf_tensor even = on_host(values.data(), type, &half, &two), later = on_host(&values[2], type, &half, &two);
  dlf_options scaling = default_options;
  scaling.scale = &scale;

  const int64_t before = peak_resident_bytes();
  must(dlf_copy(&head, &tail, nullptr, nullptr));
  must(dlf_copy(&all, &all, &scaling, nullptr));
  must(dlf_copy(&later, &even, nullptr, nullptr));
  CHECK(peak_resident_bytes() - before <= 24 * mib); // of 64, with the code and the threads that it takes
  size_t wrong = 0;
  for (int64_t i = 1; i < shorter; i++)
    wrong += values[i] != static_cast<float>(2 * (i % 2 ? i + 1 : i - 1));
  CHECK(wrong == 0);
}

TEST_CASE("blocks of awkward sizes, and other factors in place, take no memory in proportion", "[transfer][host]") {
  if (!in_fresh_process({"DLFERRY_NUM_THREADS=2"}))
    return;
  std::array<int64_t, 3> shape{32, 1042, 1024}, blocks{32, 1, 1024}, block{1, -1, 1};
  std::vector<int8_t> values(shape[0] * shape[1] * shape[2], 1), quantized(values.size());
  std::vector<float> found(blocks[0] * blocks[2]);
  double factor = 3;
  int64_t one = 1;
  dlf_tensor src = on_host(values.data(), dtype("int8"), shape.data()),
             dst = on_host(quantized.data(), dtype("int8"), shape.data()),
             scales = on_host(found.data(), dtype("float32"), blocks.data());
  src.dl_tensor.ndim = dst.dl_tensor.ndim = scales.dl_tensor.ndim = 3;
  const dlf_tensor scale = on_host(&factor, dtype("float64"), &one);
  dlf_options quantizing = default_options, scaling = default_options;
  quantizing.block_count = 3;
  quantizing.block = block.data();
  quantizing.scale_out = &scales;
  scaling.scale = &scale;

  const int64_t before = peak_resident_bytes();
  must(dlf_copy(&dst, &src, &quantizing, nullptr));
  must(dlf_copy(&src, &src, &scaling, nullptr));
  CHECK(peak_resident_bytes() - before <= 32 * mib);
  CHECK(std::ranges::count(quantized, 127) == std::ssize(values));
  CHECK(std::ranges::count(values, 3) == std::ssize(values));
}

#endif
