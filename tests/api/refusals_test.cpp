// Bad tensors and options get the contract's error, with nothing written and the source still the caller's.
#include "support/pages.hpp"
#include "support/producer.hpp"
#include "support/reference.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators_range.hpp>

#include <cstring>

using namespace suite;

namespace {

constexpr int64_t limit = int64_t{1} << 56;

Operand good(Memory memory = Memory::pageable) { return {memory, dense(dtype("float32"), {2, 3})}; }

// Gives `src` and `options` to every call that takes a source.
void check_refused_source(const Operand &src, const dlf_options &options, const Outcome &expected) {
  const Operand dst = good();
  const Bytes before = dst.bytes();
  const Context cpu = open_context("cpu");
  CHECK(refusal_of({dst, src}, options) == expected);
  const dlf_tensor *to = dst.get(), *from = src.get();
  CHECK(outcome(dlf_copy_batch(1, &to, &from, &options, nullptr)) == expected);
  CHECK(outcome(dlf_copy_indexed(to, nullptr, from, nullptr, &options, nullptr)) == expected);
  char text[100];
  CHECK(outcome(dlf_explain(to, from, &options, text, sizeof text)) == expected);
  CHECK((dst.bytes() == before));

  auto *clone = stale<dlf_tensor>();
  auto *done = stale<dlf_event>();
  CHECK(outcome(dlf_clone(&clone, from, cpu.get(), &options, &done)) == expected);
  CHECK((!clone && !done));

  Producer producer(src);
  dlf_tensor *moved = producer.get();
  CHECK(outcome(dlf_move(&moved, cpu.get(), &options)) == expected);
  CHECK(moved == producer.get());
  if (from->version.major == DLPACK_MAJOR_VERSION) {
    DLManagedTensor *legacy = producer.legacy();
    CHECK(outcome(dlf_move_legacy(&legacy, cpu.get(), &options)) == expected);
    CHECK(legacy == producer.legacy());
  }
  CHECK(producer.deletions() == 0);
}

void check_refused_on_either_side(const Operand &bad, const Outcome &expected) {
  check_refused_source(bad, default_options, expected);
  CHECK(refusal_of({bad, good()}) == expected);
}

struct Fault {
  const char *name;
  void (*spoil)(DLTensor &);
  Outcome expected;
};

const std::vector<Fault> faults{
    {"no data", [](DLTensor &t) { t.data = nullptr; }, invalid_argument("data")},
    {"no shape", [](DLTensor &t) { t.shape = nullptr; }, invalid_argument("shape")},
    {"negative ndim", [](DLTensor &t) { t.ndim = -1; }, invalid_argument("-1")},
    {"65 axes", [](DLTensor &t) { t.ndim = 65; }, invalid_argument("65")},
    {"negative extent", [](DLTensor &t) { t.shape[1] = -3; }, invalid_argument("-3")},
    {"negative extent beside an empty one", [](DLTensor &t) { t.shape[0] = 0, t.shape[1] = -3; }, invalid_argument()},
    {"too many elements", [](DLTensor &t) { t.shape[0] = limit, t.strides[0] = 0; }, invalid_argument()},
    {"a count that wraps to 0", [](DLTensor &t) { t.shape[0] = t.shape[1] = int64_t{1} << 32, t.strides = nullptr; },
     invalid_argument()},
    {"too wide a span", [](DLTensor &t) { t.strides[0] = limit / 4; }, invalid_argument()},
    {"too wide a span backwards", [](DLTensor &t) { t.strides[0] = -limit / 4; }, invalid_argument()},
    {"a stride whose bytes wrap to 4", [](DLTensor &t) { t.strides[1] = (int64_t{1} << 62) + 1; }, invalid_argument()},
    {"the lowest stride", [](DLTensor &t) { t.strides[0] = INT64_MIN; }, invalid_argument()},
    {"too large an offset", [](DLTensor &t) { t.byte_offset = limit + 1; }, invalid_argument("byte_offset")},
    {"a negative offset", [](DLTensor &t) { t.byte_offset = UINT64_MAX - 3; }, invalid_argument("byte_offset")},
    {"no bits", [](DLTensor &t) { t.dtype.bits = 0; }, invalid_argument("bits")},
    {"no lanes", [](DLTensor &t) { t.dtype.lanes = 0; }, invalid_argument("lanes")},
    {"the next type code", [](DLTensor &t) { t.dtype.code = kDLFloat4_e2m1fn + 1; }, unsupported("18")},
    {"the last type code", [](DLTensor &t) { t.dtype = {255, 8, 1}; }, unsupported("255")},
    {"a device type in a gap", [](DLTensor &t) { t.device.device_type = DLDeviceType{5}; }, unsupported("5")},
    {"a device type beyond the last", [](DLTensor &t) { t.device.device_type = DLDeviceType{99}; }, unsupported("99")},
};

} // namespace

TEST_CASE("a malformed tensor is refused by every call", "[api]") {
  const Memory memory = GENERATE(from_range(host_and_device()));
  for (const Fault &fault : faults) {
    CAPTURE(memory, fault.name);
    const Operand bad = good(memory);
    fault.spoil(bad.get()->dl_tensor);
    check_refused_on_either_side(bad, fault.expected);
  }
}

TEST_CASE("bits that the type code forbids are refused", "[api]") {
  for (const DLDataType type : std::vector<DLDataType>{{kDLInt, 3, 1},
                                                       {kDLUInt, 24, 1},
                                                       {kDLFloat, 8, 1},
                                                       {kDLBfloat, 32, 1},
                                                       {kDLComplex, 16, 1},
                                                       {kDLBool, 32, 1},
                                                       {kDLFloat8_e4m3fn, 16, 1},
                                                       {kDLFloat6_e2m3fn, 8, 1},
                                                       {kDLFloat4_e2m1fn, 8, 1}}) {
    CAPTURE(type);
    const Operand bad = good();
    bad->dtype = type;
    check_refused_on_either_side(bad, invalid_argument("bits"));
    dlf_options options = default_options;
    options.dtype = type;
    check_refused_source(good(), options, invalid_argument());
  }
}

TEST_CASE("another major version is refused, and nothing after its flags is read", "[api]") {
  const Operand other = good();
  other.get()->version.major = GENERATE(0U, 2U);
  check_refused_on_either_side(other, unsupported("version"));

  const Pages pages(2);
  pages.protect(1, PROT_NONE);
  constexpr size_t head = offsetof(dlf_tensor, dl_tensor);
  auto *cut = static_cast<dlf_tensor *>(std::memcpy(pages.at(1) - head, other.get(), head));
  CHECK(outcome(dlf_copy(good().get(), cut, nullptr, nullptr)) == unsupported());
  CHECK(outcome(dlf_copy(cut, good().get(), nullptr, nullptr)) == unsupported());
  CHECK(outcome(dlf_move(&cut, open_context("cpu").get(), nullptr)) == unsupported());
  DLManagedTensor *legacy = nullptr;
  CHECK(outcome(dlf_tensor_to_legacy(cut, &legacy)) == unsupported());
}

TEST_CASE("a CUDA tensor must stay inside its allocation", "[api]") {
  SKIP_WITHOUT_GPU();
  for (const Memory memory : {Memory::device, Memory::device_created, Memory::pinned, Memory::managed}) {
    CAPTURE(memory);
    const Layout exact = strided(dtype("float32"), {2, 3}, {1021, 1}).with_guards(0, 0);
    CHECK(run_and_compare({good(), {memory, exact}}) == "");
    for (void (*spoil)(DLTensor &) : {+[](DLTensor &t) { t.byte_offset = 1; }, +[](DLTensor &t) { t.strides[0]++; },
                                      +[](DLTensor &t) { t.strides[1] = -1; }}) {
      const Operand bad(memory, exact);
      spoil(bad.get()->dl_tensor);
      check_refused_on_either_side(bad, invalid_argument());
    }
  }
}

TEST_CASE("a CUDA tensor must be the memory that its label says", "[api]") {
  SKIP_WITHOUT_GPU();
  std::vector<std::pair<Memory, Memory>> impostors{{Memory::pageable, Memory::device},
                                                   {Memory::pageable, Memory::pinned},
                                                   {Memory::pageable, Memory::managed},
                                                   {Memory::device, Memory::pinned}};
  if (gpu_count() > 1)
    impostors.emplace_back(Memory::device, Memory::second_gpu);
  for (const auto &[memory, label] : impostors) {
    CAPTURE(memory, label);
    const Operand bad = good(memory);
    bad->device = label_of(label);
    check_refused_on_either_side(bad, invalid_argument());
  }
}

TEST_CASE("shapes must be equal: nothing broadcasts by itself", "[api]") {
  for (const Shape &shape : std::vector<Shape>{{3, 2}, {6}, {1, 3}, {3}, {}, {2, 3, 1}, {1, 2, 3}, {2, 0}, {2, 4}}) {
    CAPTURE(shape);
    const Operand other(Memory::pageable, dense(dtype("float32"), shape));
    CHECK(refusal_of({good(), other}) == invalid_argument("shape"));
    CHECK(refusal_of({other, good()}) == invalid_argument("shape"));
  }
  CHECK(refusal_of({good(), good(), {1, 0}}) == invalid_argument("shape"));
  CHECK(refusal_of({{Memory::pageable, dense(dtype("float32", 2), {2, 3})}, good()}) == invalid_argument("shape"));
}

TEST_CASE("a destination whose elements collide is refused", "[api]") {
  const Memory memory = GENERATE(from_range(host_and_device()));
  for (const Shape &strides : std::vector<Shape>{{0, 1}, {3, 0}, {2, 1}, {1, 1}, {-2, 1}, {2, -2}}) {
    CAPTURE(memory, strides);
    CHECK(refusal_of({{memory, strided(dtype("float32"), {2, 3}, strides)}, good()}) == invalid_argument("stride"));
  }
}

TEST_CASE("axes must be a permutation of the source's", "[api]") {
  for (const std::vector<int32_t> &axes :
       std::vector<std::vector<int32_t>>{{0}, {0, 0}, {0, 2}, {0, -1}, {0, 1, 2}, {0, 65}, {0, INT32_MIN}}) {
    CAPTURE(axes);
    const Transfer transfer{good(), good(), axes};
    check_refused_source(transfer.src, transfer.options(), invalid_argument("ax"));
  }
  dlf_options options = default_options;
  options.axis_count = GENERATE(2, -1);
  check_refused_source(good(), options, invalid_argument("ax"));
}

TEST_CASE("a copy's dtype option is zero or the destination's", "[api]") {
  const Transfer transfer{{Memory::pageable, dense(dtype("float16"), {2, 3})}, good()};
  dlf_options options = default_options;
  options.dtype = dtype("float32");
  CHECK(refusal_of(transfer, options) == invalid_argument("dtype"));
  options.dtype = dtype("float16");
  CHECK(outcome(transfer.call(options)) == success);
}

TEST_CASE("a source stream needs its flag, and unknown flags are unsupported", "[api]") {
  dlf_options options = default_options;
  options.source_stream = DLF_STREAM_NONE;
  check_refused_source(good(), options, invalid_argument("DLF_SOURCE_STREAM"));
  options = default_options;
  options.flags = GENERATE(128U, 1U << 31);
  check_refused_source(good(), options, unsupported("flags"));
}

TEST_CASE("options of version 0.1 are read no further than they go", "[api]") {
  const Transfer transfer{good(), good()};
  dlf_options options = default_options;
  options.struct_size = offsetof(dlf_options, dst_index);
  options.dst_index = options.scale_out = stale<dlf_tensor>();
  const Expected expected(transfer);
  CHECK(expected.mismatch(outcome(transfer.call(options))) == "");
}

TEST_CASE("options may be larger than ours only by zeros", "[api]") {
  struct {
    dlf_options options = default_options;
    uint8_t future[5000]{};
  } larger;
  for (const size_t size :
       {size_t{0}, size_t{4}, offsetof(dlf_options, dst_index) - 1, size_t{4097}, size_t{UINT32_MAX}}) {
    CAPTURE(size);
    larger.options.struct_size = size;
    check_refused_source(good(), larger.options, invalid_argument("struct_size"));
  }
  larger.future[4096 - sizeof(dlf_options)] = 1;
  for (const size_t size : {sizeof(dlf_options) + 1, size_t{4096}}) {
    CAPTURE(size);
    larger.options.struct_size = size;
    CHECK(outcome(Transfer{good(), good()}.call(larger.options)) == success);
    uint8_t &last = larger.future[size - sizeof(dlf_options) - 1];
    last = 1;
    check_refused_source(good(), larger.options, unsupported());
    last = 0;
  }
}

TEST_CASE("a NULL that is needed is named", "[api]") {
  const Operand operand = good();
  const Context cpu = open_context("cpu");
  dlf_tensor *tensor = operand.get(), *none = nullptr;
  DLManagedTensor *no_legacy = nullptr;
  CHECK(outcome(dlf_copy(nullptr, tensor, nullptr, nullptr)) == invalid_argument("dst"));
  CHECK(outcome(dlf_copy(tensor, nullptr, nullptr, nullptr)) == invalid_argument("src"));
  CHECK(outcome(dlf_copy_indexed(nullptr, nullptr, tensor, nullptr, nullptr, nullptr)) == invalid_argument("dst"));
  CHECK(outcome(dlf_copy_batch(1, nullptr, &tensor, nullptr, nullptr)) == invalid_argument("dst"));
  CHECK(outcome(dlf_copy_batch(1, &tensor, &none, nullptr, nullptr)) == invalid_argument("src"));
  CHECK(outcome(dlf_clone(nullptr, tensor, cpu.get(), nullptr, nullptr)) == invalid_argument("result"));
  CHECK(outcome(dlf_clone(&none, nullptr, cpu.get(), nullptr, nullptr)) == invalid_argument("src"));
  CHECK(outcome(dlf_clone(&none, tensor, nullptr, nullptr, nullptr)) == invalid_argument("to"));
  CHECK(outcome(dlf_move(nullptr, cpu.get(), nullptr)) == invalid_argument("tensor"));
  CHECK(outcome(dlf_move(&none, cpu.get(), nullptr)) == invalid_argument("tensor"));
  CHECK(outcome(dlf_move(&tensor, nullptr, nullptr)) == invalid_argument("to"));
  CHECK(outcome(dlf_move_legacy(nullptr, cpu.get(), nullptr)) == invalid_argument("tensor"));
  CHECK(outcome(dlf_move_legacy(&no_legacy, cpu.get(), nullptr)) == invalid_argument("tensor"));
  CHECK(outcome(dlf_event_wait(nullptr, -1, nullptr)) == invalid_argument("event"));
  CHECK(outcome(dlf_event_order(nullptr, nullptr)) == invalid_argument("event"));
  CHECK(tensor == operand.get());
}

TEST_CASE("a batch is checked whole before anything is written, and its error names the pair", "[api]") {
  const Memory memory = GENERATE(from_range(memories()));
  std::vector<Operand> destinations;
  std::vector<Bytes> before;
  std::vector<const dlf_tensor *> dst;
  for (int i = 0; i < 40; i++) {
    dst.push_back(destinations.emplace_back(good(memory)).get());
    before.push_back(destinations.back().bytes());
  }
  destinations[37].get()->flags = DLPACK_FLAG_BITMASK_READ_ONLY;
  const Operand source = good();
  const std::vector<const dlf_tensor *> src(dst.size(), source.get());
  CHECK(outcome(dlf_copy_batch(dst.size(), dst.data(), src.data(), nullptr, nullptr)) == invalid_argument("37"));
  for (size_t i = 0; i < dst.size(); i++)
    CHECK((destinations[i].bytes() == before[i]));
  CHECK(outcome(dlf_copy_batch(0, nullptr, nullptr, nullptr, nullptr)) == success);
}
