#include "backends/cuda/kernels/launch.hpp"
#include "rig.hpp"

#include <catch2/catch_test_macros.hpp>

#include <algorithm>
#include <numeric>
#include <set>

using namespace dlf;
using namespace rig;

namespace {

enum class Pattern : uint8_t { rows, odd_rows, tiles, small_tiles, odd_tiles, split, join, short_axes };

class Generator {
public:
  explicit Generator(uint64_t seed) : random_(seed) {}

  // Tidy transfers, whose extents, strides and addresses are multiples of large powers of two, take other kernels.
  Transfer transfer(int64_t most_elements) {
    tidy_ = one_in(2);
    Transfer t{.shape = shape(most_elements), .saturate = one_in(3), .round = one_in(3)};
    t.src.element = element();
    t.dst.element = one_in(3) ? t.src.element : element();
    const Family from = format_of(t.src.element.type).family, to = format_of(t.dst.element.type).family;
    if (from == Family::opaque || to == Family::opaque || (from == Family::complex && to != Family::boolean))
      t.dst.element = t.src.element;
    if (one_in(4))
      add_indexes(t);
    lay_out(t.dst, t.shape, t.dst_index, false);
    lay_out(t.src, t.shape, t.src_index, true);
    add_factors(t);
    return t;
  }

  // A layout of the kind that one form of kernel is for, with sizes that leave its last blocks part empty.
  Transfer suited(Pattern pattern, Type from, Type to, bool with_options) {
    tidy_ = true;
    const int64_t slices = 2 + below(2), channels = 2 + below(3);
    const auto whole = [&](int64_t least, int64_t most) { return least + 16 * below((most - least) / 16 + 1); };
    const auto odd = [&](int64_t least, int64_t most) { return (least + below(most - least)) | 1; };
    const auto permuted = [&](const Numbers &shape, const Numbers &axes) { return permutation(shape, axes, from, to); };
    Transfer t;
    switch (pattern) {
    case Pattern::rows:
      t = permuted({slices, 3, 5, whole(128, 400)}, {0, 2, 1, 3});
      break;
    case Pattern::odd_rows:
      t = permuted({slices, 3, 5, odd(128, 400)}, {0, 2, 1, 3});
      break;
    case Pattern::tiles:
      t = permuted({slices, whole(96, 128), one_in(2) ? whole(96, 128) : 240}, {0, 2, 1});
      break;
    case Pattern::small_tiles:
      t = permuted({slices, element_of(from).bits < 32 ? 64 : 32, whole(32, 64)}, {0, 2, 1});
      break;
    case Pattern::odd_tiles:
      t = permuted({slices, one_in(3) ? 128 : odd(180, 208), odd(100, 128)}, {0, 2, 1});
      t.dst.offset_bits = one_in(2) ? 0 : static_cast<int>(below(16) * t.dst.element.bits);
      t.src.offset_bits = static_cast<int>(below(16) * t.src.element.bits);
      break;
    case Pattern::split:
      t = permuted({slices, whole(16, 2000), channels}, {0, 2, 1});
      break;
    case Pattern::join:
      t = permuted({slices, channels, whole(16, 2000)}, {0, 2, 1});
      break;
    case Pattern::short_axes:
      t = permuted({slices, odd(3, 12), odd(100, 300), odd(3, 8)},
                   one_in(2) ? Numbers{0, 3, 2, 1} : Numbers{0, 2, 1, 3});
      break;
    }
    if (one_in(4))
      t.src.strides[1] *= -1;
    if (with_options && (from == to || one_in(2)))
      add_indexes(t);
    if (with_options)
      add_factors(t);
    return t;
  }

  // Just large enough for more launches than one to pay.
  Transfer packed() {
    using enum Type;
    tidy_ = one_in(2);
    const auto extent = [&] { return tidy_ ? 192 + 16 * below(4) : 185 + below(30); };
    Transfer t{.shape = {extent(), extent()}};
    t.src.element = element_of(any({int4, float4_e2m1fn, uint2, uint1, float6_e2m3fn, float16}));
    t.dst.element = one_in(4) ? t.src.element : element_of(any({int4, int8, bfloat16, float32}));
    if (one_in(4))
      t.shape = {t.shape[0] * t.shape[1]};
    lay_out(t.dst, t.shape, {}, false);
    lay_out(t.src, t.shape, {}, true);
    add_factors(t);
    return t;
  }

  int64_t below(int64_t limit) { return static_cast<int64_t>(random_() % limit); }
  bool one_in(int64_t count) { return below(count) == 0; }

private:
  template <class T> T any(std::initializer_list<T> values) { return values.begin()[below(std::ssize(values))]; }

  Element element() {
    if (one_in(2))
      return element_of(any({Type::uint8, Type::float8_e4m3fn, Type::float16, Type::bfloat16, Type::float32,
                             Type::int32, Type::float64, Type::int4}));
    Element element = element_of(static_cast<Type>(below(type_count)));
    if (element.packed() && one_in(3))
      element.bits = 8;
    return element;
  }

  Numbers shape(int64_t most_elements) {
    Numbers shape(one_in(30) ? 9 : 1 + below(4));
    for (int64_t &extent : shape) {
      const int64_t tidy = one_in(3) ? 2 + below(3) : 16 * (1 + below(9));
      extent = tidy_ ? tidy : 1 + below(any({4, 20, 300}));
      extent = extent <= most_elements ? extent : std::min<int64_t>(most_elements, 2 + below(3));
      most_elements /= extent;
    }
    std::ranges::shuffle(shape, random_);
    return shape;
  }

  // Axes in a random order, some with gaps, some reversed, and some of a source broadcast.
  Numbers strides(const Numbers &shape, bool may_broadcast) {
    Numbers order(shape.size()), strides(shape.size());
    std::iota(order.rbegin(), order.rend(), 0);
    if (!one_in(3))
      std::ranges::shuffle(order, random_);
    const int64_t oddness = tidy_ ? 24 : 6;
    int64_t span = one_in(2 * oddness) ? any({2, 3, 7}) : 1;
    for (const int64_t k : order) {
      if (may_broadcast && one_in(2 * oddness))
        continue;
      strides[k] = one_in(oddness) ? -span : span;
      span = span * shape[k] + (one_in(5) ? (1 + below(3)) * (tidy_ ? 16 : 1) : 0);
    }
    return strides;
  }

  void lay_out(Layout &layout, Numbers shape, const std::optional<Indexes> &index, bool is_source) {
    if (index)
      shape[0] = index->limit;
    layout.strides = strides(shape, is_source);
    if (!tidy_ && one_in(2))
      layout.offset_bits = static_cast<int>(below(16) * layout.element.bits + (one_in(8) ? 8 * below(8) : 0));
  }

  Memory memory() { return one_in(3) ? Memory::pageable : Memory::device; }
  int misalignment() { return one_in(12) ? 1 : 0; }

  Factor factor(const Numbers &shape) {
    Numbers own = shape;
    for (int64_t &extent : own)
      extent = one_in(3) ? extent : 1;
    Factor factor{strides(own, true), memory(), misalignment() + (one_in(4) ? 4 : 0)};
    for (size_t k = 0; k < own.size(); k++)
      factor.strides[k] *= own[k] > 1;
    if (std::reduce(own.begin(), own.end(), int64_t{1}, std::multiplies()) > 256)
      factor.memory = Memory::pinned;
    return factor;
  }

  Indexes indexes(int64_t slices) {
    Indexes index{Numbers(slices + below(4)), 0, memory(), one_in(2), any({1, 1, 2, -1}), misalignment()};
    index.limit = std::ssize(index.entries);
    std::iota(index.entries.begin(), index.entries.end(), 0);
    std::ranges::shuffle(index.entries, random_);
    for (int64_t &entry : index.entries)
      if (one_in(10))
        entry = any<int64_t>({-1, index.limit, INT32_MIN, index.wide ? int64_t{1} << 32 : INT32_MAX});
    return index;
  }

  void add_factors(Transfer &t) {
    const auto is_real = [](const Layout &layout) {
      const Family family = format_of(layout.element.type).family;
      return family != Family::complex && family != Family::opaque;
    };
    if (!is_real(t.src) || !is_real(t.dst) || !one_in(3))
      return;
    if (!one_in(4))
      t.scale = factor(t.shape);
    if (one_in(2))
      t.bias = factor(t.shape);
  }

  void add_indexes(Transfer &t) {
    const int64_t sides = 1 + below(3);
    if (sides & 1)
      t.dst_index = indexes(t.shape[0]);
    if (sides & 2)
      t.src_index = indexes(t.shape[0]);
  }

  std::mt19937_64 random_;
  bool tidy_ = false;
};

} // namespace

TEST_CASE("random jobs equal a plain loop") {
  for (uint64_t seed = 0; seed < 3000; seed++) {
    CAPTURE(seed);
    Rig rig;
    rig.add(Generator(seed).transfer(seed % 4 ? 4000 : 60000));
    rig.run();
  }
}

TEST_CASE("random jobs of each size and pattern reach every tuned kernel") {
  using enum Type;
  std::set<std::string> missed(cuda::kernel_names().begin(), cuda::kernel_names().end());
  uint64_t seed = 0;
  const auto try_sizes = [&](Type from, Type to, int rounds) {
    for (int round = 0; round < rounds; round++)
      for (int pattern = 0; pattern <= static_cast<int>(Pattern::short_axes); pattern++) {
        CAPTURE(from, to, pattern, seed);
        Rig rig;
        rig.add(Generator(seed++).suited(static_cast<Pattern>(pattern), from, to, round % 2));
        for (const std::string &name : rig.run())
          missed.erase(name);
      }
  };
  for (const Type from : {int8, bfloat16, float32, int64})
    for (const Type to : {float8_e4m3fn, float16, int32, float64})
      try_sizes(from, to, 2);
  for (const Type type : {uint8, float16, float32, float64, complex128})
    try_sizes(type, type, 6);
  for (const auto &[packed, other] :
       {std::pair{uint1, bool8}, {int4, int8}, {float4_e2m1fn, float16}, {uint4, float32}}) {
    try_sizes(packed, other, 1);
    try_sizes(other, packed, 1);
  }
  for (const Type from : {int8, float16})
    try_sizes(from, int4, 2);

  Transfer every_other{.shape = Numbers(7, 3), .dst = {element_of(complex128)}, .src = {element_of(complex128)}};
  every_other.src.strides = {4000, 1300, 400, 130, 40, 13, 4};
  Rig rig;
  rig.add(every_other);
  missed.erase(rig.run().at(0));
  // Transforms have tests of their own.
  std::erase_if(missed, [](const std::string &name) {
    return std::ranges::any_of(std::array{"_blocks", "_halve_", "_pack_texels", "_quantize_", "_scale_", "_video_"},
                               [&](const char *part) { return name.find(part) != std::string::npos; });
  });
  // Only batches and arrays take these.
  CHECK(missed == std::set<std::string>{"dlf_pieces", "dlf_store_surface", "dlf_load_surface", "dlf_fetch_texels"});
}

TEST_CASE("random packed jobs that are large enough to be cut up equal a plain loop") {
  int cut = 0;
  for (uint64_t seed = 0; seed < 160; seed++) {
    CAPTURE(seed);
    Rig rig;
    rig.add(Generator(seed).packed());
    cut += rig.run().size() > 1;
  }
  CHECK(cut > 20);
}

TEST_CASE("random batches equal a plain loop") {
  for (uint64_t seed = 0; seed < 60; seed++) {
    CAPTURE(seed);
    Generator generator(seed);
    std::vector<Transfer> kinds(1 + generator.below(seed % 2 ? 3 : 30));
    std::ranges::generate(kinds, [&] { return generator.transfer(generator.one_in(3) ? 4000 : 200); });
    Rig rig;
    for (int64_t count = 2 + generator.below(200); count > 0; count--) {
      Transfer transfer = kinds[generator.below(std::ssize(kinds))];
      if (generator.one_in(40))
        transfer.src.offset_bits += 8;
      rig.add(transfer);
    }
    rig.run();
  }
}
