#include "checks.hpp"

#ifdef CUDA_VERSION
#error "dlferry.hpp must need no CUDA header"
#endif

// The header passes the C structs themselves, so this checks them as a C++ compiler lays them out.
#define _Static_assert static_assert
#undef DLF_STREAM_NONE // as a pointer, it is no constant in C++
#define DLF_STREAM_NONE (-1)
#undef DLF_STREAM_ANY
#define DLF_STREAM_ANY (-2)
#include "../../abi/layout.c" // NOLINT(bugprone-suspicious-include)

using namespace dlferry;
using namespace std::chrono_literals;

template <class... T>
constexpr bool move_only = ((!std::is_copy_constructible_v<T> && !std::is_copy_assignable_v<T> &&
                             std::is_nothrow_move_constructible_v<T> && std::is_nothrow_move_assignable_v<T>) &&
                            ...);
static_assert(move_only<Context, Tensor, Array, Plan, Stream>);
static_assert(std::movable<Pair> && !std::is_copy_constructible_v<Event> && std::is_move_assignable_v<Event>);
static_assert(std::constructible_from<Tensor, Ints &> && std::constructible_from<Tensor, std::span<const float>>);
static_assert(!std::constructible_from<Tensor, Ints> && !std::constructible_from<Tensor, std::vector<void *> &>);

TEST_CASE("A copy transposes, converts and scales") {
  std::array<double, 6> result{};
  const std::array scale{0.5F}, bias{10.F};
  const Tensor scales(scale), biases(bias);
  copy(Tensor(result, {3, 2}), Tensor(matrix, {2, 3}), {.axes = {1, 0}, .scale = &scales, .bias = &biases});
  CHECK(result == std::array{10.5, 12., 11., 12.5, 11.5, 13.});
  CHECK_FALSE(explain(Tensor(result), Tensor(matrix)).empty());
}

TEST_CASE("Rounding and saturation are options") {
  const float fraction[] = {1.75F};
  const int large[] = {300};
  const Context cpu("cpu");
  constexpr DLDataType byte = dtype_of<uint8_t>;
  CHECK(values_of<int>(clone(Tensor(fraction), cpu, {.dtype = byte})) == Ints{1});
  CHECK(values_of<int>(clone(Tensor(fraction), cpu, {.dtype = byte, .round = true})) == Ints{2});
  CHECK(values_of<int>(clone(Tensor(large), cpu, {.dtype = byte})) == Ints{44});
  CHECK(values_of<int>(clone(Tensor(large), cpu, {.dtype = byte, .saturate = true})) == Ints{255});
}

TEST_CASE("Batches and indexed copies reach each destination") {
  Ints first(6), second(2), rows(3);
  const Tensor source(matrix), pair = source.view({.shape = {2}, .byte_offset = 16});
  copy_batch({{Tensor(first), source}, {Tensor(second), pair}});
  CHECK((first == matrix && second == Ints{5, 6}));
  CHECK_NOTHROW(copy_batch({}));

  const Ints from{5, 0}, to{0, 2};
  const Tensor src_index(from), dst_index(to);
  copy_indexed(Tensor(rows), &dst_index, source, &src_index);
  CHECK(rows == Ints{6, 0, 1});
}

TEST_CASE("A batch can be built from views that are gone before it runs") {
  Ints rows(6);
  std::vector<Pair> pairs;
  for (const int64_t offset : {0, 8, 16})
    pairs.emplace_back(Tensor(rows).view({.shape = {2}, .byte_offset = offset}),
                       Tensor(matrix).view({.shape = {2}, .byte_offset = 16 - offset}));
  copy_batch(pairs);
  CHECK(rows == Ints{5, 6, 3, 4, 1, 2});
  CHECK_FAILS(invalid_argument, "empty", Pair(Tensor(rows), Tensor()));
}

TEST_CASE("A batch reads its sources first, and refuses destinations that collide") {
  Ints rows{0, 1, 2};
  const auto row = [&](size_t i) { return Tensor(std::span(rows).subspan(i, 1)); };
  copy_batch({{row(1), row(0)}, {row(2), row(1)}});
  CHECK_FAILS(invalid_argument, "", copy_batch({{row(0), row(1)}, {row(0), row(2)}}));
  CHECK(rows == Ints{0, 0, 1});
}

TEST_CASE("Scaled integers need a type, and a mask is no index") {
  const std::array half{0.5F};
  const std::array mask{true, false};
  const Tensor scale(half), index(mask);
  Ints two(2);
  CHECK_FAILS(invalid_argument, "dtype", clone(Tensor(matrix), Context("cpu"), {.scale = &scale}));
  CHECK_FAILS(invalid_argument, "bool", copy_indexed(Tensor(two), nullptr, Tensor(matrix), &index));
}

TEST_CASE("Axes that were cleared are none") {
  Options options{.axes = {1, 0}};
  options.axes.clear();
  CHECK(values_of<int>(clone(Tensor(matrix, {2, 3}), Context("cpu"), options)) == matrix);
}

TEST_CASE("An empty tensor gives an empty span, whatever its data") {
  Ints one(1);
  const Tensor misaligned = Tensor(one).view({.shape = {2, 0}, .strides = {-3, 5}, .byte_offset = 1});
  CHECK(misaligned.span<int32_t>().empty());
}

TEST_CASE("A move copies only if it must, and a failed one keeps its tensor") {
  const Context cpu("cpu");
  Tensor tensor = move_to(Tensor(matrix, {2, 3}), cpu);
  CHECK(tensor.span<const int32_t>().data() == matrix.data());
  CHECK_FAILS(invalid_argument, "axes", move_to(std::move(tensor), cpu, {.axes = {0, 0}}));
  tensor = move_to(std::move(tensor), cpu, {.axes = {1, 0}}); // NOLINT(bugprone-use-after-move)
  CHECK(std::ranges::equal(tensor.span<int32_t>(), transposed));
  CHECK(std::ranges::equal(tensor.shape(), std::array{3, 2}));
}

TEST_CASE("A move frees its source once, and not before the last view of it") {
  for (const bool viewed : {false, true}) {
    const auto memory = std::make_shared<Ints>(matrix);
    Tensor tensor = Tensor::wrap(memory->data(), {kDLCPU, 0}, {.dtype = dtype_of<int32_t>, .shape = {6}}, memory);
    Tensor part = viewed ? tensor.view({.shape = {2}}) : Tensor();
    tensor = move_to(std::move(tensor), Context("cpu"), {.dtype = float16});
    CHECK(values_of<int>(tensor) == matrix);
    CHECK(memory.use_count() == (viewed ? 2 : 1));
    part = {};
    CHECK(memory.use_count() == 1);
  }
}

TEST_CASE("A view stays within its tensor and keeps it alive") {
  auto memory = std::make_shared<Ints>(matrix);
  const std::weak_ptr<Ints> watch = memory;
  Tensor whole = Tensor::wrap(memory->data(), {kDLCPU, 0}, {.dtype = dtype_of<int32_t>, .shape = {6}}, memory);
  memory.reset();
  Tensor reversed = whole.view({.shape = {6}, .strides = {-1}, .byte_offset = 20});
  CHECK(values_of<int>(reversed.view({.shape = {2}, .byte_offset = -20})) == Ints{1, 2});
  CHECK(whole.view({.dtype = parse_dtype("int4"), .shape = {48}}).size() == 48);
  for (const Layout &layout : std::vector<Layout>{{.shape = {7}},
                                                  {.shape = {6}, .byte_offset = 1},
                                                  {.shape = {2}, .strides = {-1}},
                                                  {.shape = {1}, .byte_offset = INT64_MIN},
                                                  {.dtype = parse_dtype("int4"), .shape = {49}}})
    CHECK_FAILS(invalid_argument, "leaves", whole.view(layout));
  CHECK_FAILS(invalid_argument, "strides", whole.view({.shape = {2, 3}, .strides = {1}}));
  whole = {};
  CHECK(values_of<int>(reversed) == Ints{6, 5, 4, 3, 2, 1});
  CHECK_FALSE(watch.expired());
  reversed = {};
  CHECK(watch.expired());
}

TEST_CASE("A tensor goes to a consumer and comes back, and is freed once") {
  auto memory = std::make_shared<Ints>(matrix);
  Tensor tensor = Tensor::wrap(memory->data(), {kDLCPU, 0}, {.dtype = dtype_of<int32_t>, .shape = {6}}, memory);
  const dlf_tensor *original = tensor.get();
  tensor = Tensor(tensor.release());
  CHECK(tensor.get() == original);
  Tensor part = tensor.view({.shape = {2}});
  dlf_tensor_release(Tensor(tensor.release()).release());
  CHECK_FALSE(tensor);
  part = Tensor(part.release_legacy());
  CHECK(values_of<int>(part) == Ints{1, 2});
  CHECK(memory.use_count() == 2);
  part = {};
  CHECK(memory.use_count() == 1);

  Tensor read_only(matrix);
  CHECK_FAILS(unsupported, "read-only", read_only.release_legacy());
  CHECK(read_only);
  dlf_tensor newer{.version = {2, 0}};
  CHECK_FAILS(unsupported, "DLPack 2", Tensor(&newer));
  CHECK_FAILS(invalid_argument, "NULL", Tensor(static_cast<dlf_tensor *>(nullptr)));
}

TEST_CASE("A wrong shape, type or device throws our message") {
  Ints five(5);
  const Tensor read_only(matrix), strided = read_only.view({.shape = {3}, .strides = {2}});
  CHECK_FAILS(invalid_argument, "[5]", copy(Tensor(five), read_only));
  CHECK_FAILS(invalid_argument, "read-only", copy(strided, strided));
  CHECK_FAILS(invalid_argument, "has 6 elements", Tensor(five, {2, 3}));
  CHECK_FAILS(invalid_argument, "negative", Tensor(five, {-1, -5}));
  CHECK_FAILS(invalid_argument, "float7", parse_dtype("float7"));
  CHECK_FAILS(invalid_argument, "abacus", Context("abacus"));
  CHECK_FAILS(invalid_argument, "NUL", Context(std::string("cpu\0x", 5)));
  CHECK_FAILS(invalid_argument, "not float32", read_only.span<const float>());
  CHECK_FAILS(invalid_argument, "read-only", read_only.span<int32_t>());
  CHECK_FAILS(invalid_argument, "dense", strided.span<const int32_t>());
}

// NOLINTBEGIN(bugprone-use-after-move)
TEST_CASE("Use of a moved-from owner throws") {
  Context context("cpu");
  Tensor tensor(context, float16, {});
  Event event = copy_async(tensor, tensor);
  const auto kept = std::tuple(std::move(context), std::move(tensor), std::move(event));
  CHECK_FAILS(invalid_argument, "moved from", context.device());
  CHECK_FAILS(invalid_argument, "moved from", tensor.shape());
  CHECK_FAILS(invalid_argument, "moved from", tensor.release());
  CHECK_FAILS(invalid_argument, "moved from", tensor.record_stream(nullptr));
  CHECK_FAILS(invalid_argument, "moved from", event.wait());
  CHECK_FAILS(invalid_argument, "moved from", Array().desc());
  const Tensor &live = std::get<Tensor>(kept);
  CHECK_FAILS(invalid_argument, "moved from", copy(live, live, {.scale = &tensor}));
  CHECK_FAILS(invalid_argument, "moved from", copy(live, live, {.run_on = &context}));
  CHECK(std::get<Event>(kept).done());
}
// NOLINTEND(bugprone-use-after-move)

TEST_CASE("A timeout of any unit neither overflows nor turns into for ever") {
  CHECK(Timeout(1.5ms).nanoseconds() == 1'500'000);
  CHECK(Timeout(-1s).nanoseconds() == 0);
  CHECK(Timeout(std::chrono::hours::max()).nanoseconds() == -1);
  CHECK(Timeout().nanoseconds() == -1);
}

TEST_CASE("Types, devices and formats have the library's names") {
  CHECK(name_of(dtype_of<bool>) + name_of(dtype_of<int16_t>) + name_of(dtype_of<uint64_t>) == "boolint16uint64");
  CHECK(name_of(dtype_of<const bool>) + name_of(dtype_of<const std::complex<double>>) == "boolcomplex128");
  CHECK(name_of(dtype_from_cudnn(2)) == name_of(float16));
  CHECK(dtype_to_cudnn(bfloat16) == 9);
  CHECK(name_of(parse_device_type("GPU")) == "cuda");
  CHECK(name_of(static_cast<DLDeviceType>(99)).empty());
  const uint32_t format = array_format_for(dtype_of<uint8_t>, 4, true);
  CHECK(std::string(array_format_info(format).name) == "UNORM_INT8X4");
  CHECK(std::ranges::count(array_formats(), format) == 1);
}

TEST_CASE("A loaded plugin takes tensors") {
  const char *file = std::getenv("DLFERRY_EXAMPLE_PLUGIN");
  REQUIRE(file);
  const Plugin plugin = load_plugin(file);
  CHECK((plugin.name == "example" && plugin.device_type == kDLExtDev && plugin.skipped.empty()));
  CHECK(std::ranges::count(plugins(), plugin.path, &Plugin::path) == 1);
  const Tensor there = clone(Tensor(matrix, {2, 3}), Context("example"), {.axes = {1, 0}});
  CHECK(values_of<int>(there) == transposed);
  CHECK_FAILS(invalid_argument, "ext_dev", there.span<int32_t>());
}
