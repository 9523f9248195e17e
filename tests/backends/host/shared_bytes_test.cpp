#include "plan/shared_bytes.hpp"

#include "trial.hpp"

#include <catch2/catch_test_macros.hpp>

#include <algorithm>
#include <map>
#include <numeric>
#include <vector>

namespace dlf::host {
namespace {

using Extents = std::vector<int64_t>;

Job job_into(Type type, const Nest &nest, int64_t offset_bits = 0) {
  return {.dst = {.offset_bits = offset_bits}, .conversion = {element_of(type), element_of(type)}, .nest = nest};
}

// Visits every bit of the destination. An indexed job's slice i lands in `slices[i]`.
bool shares_bytes(const Job &job, SharedWith others, const Extents &piece_extents, const Extents &slices) {
  std::map<int64_t, std::map<int64_t, int>> bits_by_byte_and_piece;
  const int bits = job.conversion.to.bits;
  for (int64_t element = 0; element < job.count(); element++) {
    int64_t rest = element, first_bit = job.dst.offset_bits, piece = 0;
    for (size_t i = 0; i < job.nest.size(); i++) {
      const Axis &axis = job.nest[i];
      const int64_t step = rest % axis.extent;
      rest /= axis.extent;
      first_bit += (job.indexed() && i + 1 == job.nest.size() ? slices[step] : step) * axis.dst * bits;
      piece = piece * axis.extent + step / piece_extents[i];
    }
    for (int64_t bit = first_bit; bit < first_bit + bits; bit++)
      bits_by_byte_and_piece[bit >> 3][piece]++;
  }
  return std::ranges::any_of(bits_by_byte_and_piece, [&](const auto &byte) {
    return byte.second.size() > 1 || (others == SharedWith::anything && byte.second.begin()->second < 8);
  });
}

TEST_CASE("pieces that are said to share no byte share none") {
  Random random = seeded(8);
  const auto up_to = [&](int64_t most) { return 1 + static_cast<int64_t>(random() % most); };
  std::map<SharedWith, int> apart;
  for (int i = 0; i < 20'000; i++) {
    const Type type = std::array{Type::uint2, Type::int4, Type::int4, Type::float6_e2m3fn}[i % 4];
    Job job = job_into(type, {}, up_to(8) == 1 ? 4 : 0);
    for (int64_t axes = up_to(3), span = 1; axes > 0; axes--) {
      const Axis axis{1 + up_to(5), span + up_to(2) - 1, 0, 0, 0};
      job.nest.push_back(axis);
      span += (axis.extent - 1) * axis.dst;
    }
    Extents slices;
    if (up_to(2) == 1) {
      Axis *const picked = job.nest.begin() + up_to(std::ssize(job.nest)) - 1;
      picked->dst *= up_to(2) == 1 ? 1 : -1;
      slices.resize(picked->extent);
      std::iota(slices.begin(), slices.end(), 0);
      std::ranges::shuffle(slices, random);
      std::rotate(picked, picked + 1, job.nest.end());
      job.dst_index.emplace();
    }
    normalise(job);
    Extents piece_extents;
    for (const Axis &axis : job.nest)
      piece_extents.push_back(up_to(2) == 1 ? axis.extent : up_to(axis.extent));
    for (const SharedWith others : {SharedWith::other_pieces, SharedWith::anything}) {
      if (may_share_bytes(job, others, piece_extents))
        continue;
      CAPTURE(i, others);
      REQUIRE_FALSE(shares_bytes(job, others, piece_extents, slices));
      apart[others]++;
    }
  }
  CHECK(apart[SharedWith::other_pieces] > 5000);
  CHECK(apart[SharedWith::anything] > 200);
}

TEST_CASE("rows that start on a byte share none with each other, but may with the gap after them") {
  const Job job = job_into(Type::uint4, {{5, 1, 1, 0, 0}, {4, 6, 5, 0, 0}});
  CHECK_FALSE(may_share_bytes(job, SharedWith::other_pieces));
  CHECK_FALSE(may_share_bytes(job, SharedWith::other_pieces, Extents{5, 1}));
  CHECK_FALSE(may_share_bytes(job, SharedWith::other_pieces, Extents{2, 4}));
  CHECK(may_share_bytes(job, SharedWith::other_pieces, Extents{3, 4}));
  CHECK(may_share_bytes(job, SharedWith::anything));
  CHECK_FALSE(may_share_bytes(job_into(Type::uint4, {{4, 1, 1, 0, 0}, {4, 6, 5, 0, 0}}), SharedWith::anything));
  CHECK_FALSE(may_share_bytes(job_into(Type::uint8, job.nest), SharedWith::anything, Extents{3, 4}));
}

TEST_CASE("slices that start on a byte still share one if they interleave") {
  // Slice 0 is the elements 0 and 3, and slice 1 is 2 and 5.
  Job job = job_into(Type::uint4, {{2, 3, 1, 0, 0}, {2, 2, 2, 0, 0}});
  job.src_index.emplace();
  CHECK(may_share_bytes(job, SharedWith::other_pieces, Extents{2, 1}));
}

} // namespace
} // namespace dlf::host
