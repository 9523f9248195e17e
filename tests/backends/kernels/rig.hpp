// Makes jobs, runs their launches on the executor, and compares the bytes with a plain loop's.
#pragma once
#include "plan/job.hpp"
#include "standin/kernels.hpp"

#include <cfenv>
#include <deque>
#include <optional>
#include <random>
#include <span>
#include <string>
#include <vector>

namespace rig {

using Numbers = std::vector<int64_t>;

// Strides count elements, the slowest axis first. With no strides, a layout is dense and row-major.
struct Layout {
  dlf::Element element = dlf::element_of(dlf::Type::uint8);
  Numbers strides;
  int offset_bits = 0; // of the lowest element, from a 256-byte boundary
};

struct Factor {
  Numbers strides;
  dlf::Memory memory = dlf::Memory::device;
  int offset_bytes = 0;
};

struct Indexes {
  Numbers entries;
  int64_t limit;
  dlf::Memory memory = dlf::Memory::device;
  bool wide = false;
  int64_t stride = 1;
  int offset_bytes = 0;
};

// With indexes, axis 0 counts the slices moved.
struct Transfer {
  Numbers shape;
  Layout dst, src;
  bool saturate = false, round = false;
  std::optional<Factor> scale, bias;
  std::optional<Indexes> dst_index, src_index;
  bool reports_bad_indexes = true;
};

// What numpy.transpose(source, axes) copies into a dense result.
Transfer permutation(const Numbers &source_shape, const Numbers &axes, dlf::Type from, dlf::Type to);

// The kernels that would run these jobs, in order.
std::vector<std::string> kernels_of(std::span<const dlf::Job> jobs);

// A job whose tensors have addresses but no memory, so it can be planned at any size.
dlf::Job unbacked(const Transfer &transfer);

// A GPU on which each tensor's allocation is exactly its span, so that any access outside it faults.
class Rig : public standin::Gpu {
public:
  // Fills source and destination with random bytes. A source of given bytes is dense.
  dlf::Job &add(const Transfer &transfer, std::span<const std::byte> source = {});
  // Runs the jobs as one batch, requires the plain loop's bytes, and returns the kernels that ran.
  std::vector<std::string> run();

  standin::Region region(uint64_t address) override;
  uint64_t allocate(size_t bytes, size_t offset = 0);
  std::byte *at(uint64_t address);

  std::vector<dlf::Job> jobs;
  int rounding_mode = FE_TONEAREST; // while the jobs are planned and run

private:
  dlf::Place place(const Numbers &shape, const Numbers &strides, int bits, int offset_bits, dlf::Memory memory);
  std::byte *at(const dlf::Place &place, int64_t bits = 0);
  void move_plainly(const dlf::Job &job);
  void accept_nans(const dlf::Job &job, const std::deque<std::vector<std::byte>> &actual);

  std::deque<std::vector<std::byte>> allocations_, pageable_;
  std::vector<size_t> offsets_;
  std::mt19937_64 random_{1}; // NOLINT(bugprone-random-generator-seed): a failure must repeat
};

} // namespace rig
