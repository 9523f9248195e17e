// Decides which jobs share a launch, and which need several.
#include "backends/cuda/kernels/launch.hpp"

#include "backends/cuda/kernels/plan_general.hpp"
#include "backends/cuda/kernels/plan_tuned.hpp"
#include "backends/cuda/kernels/table.hpp"
#include "plan/shared_bytes.hpp"

#include <algorithm>
#include <array>
#include <numeric>
#include <vector>

extern "C" const std::byte dlf_kernel_image[];

namespace dlf::cuda {
namespace {

// Room that factors must leave for indexes, so that a launch moves at least 16 slices.
constexpr size_t least_index_bytes = 256;
// A few jobs with this little work between them cost less in the general kernel than a launch of their own. Not
// measured.
constexpr int64_t little_work = 1 << 15;
constexpr size_t few_jobs = General::most_tasks / 2;
// This many elements, even packed ones, make whole vectors and tiles of any kernel.
constexpr int64_t whole_unit = 128;
// A shorter axis is halved exactly, since rounding to whole units would leave its halves too unequal.
constexpr int64_t long_axis = 1024;
// The different layouts of a batch that are collected at once. One more launches the group that has the fewest jobs.
constexpr size_t most_groups = 8;
// Limits for launch_packed. Each pass reads every cache line of the source, and passes that interleave within the
// destination's rows each write every one of its lines too. Not measured.
constexpr int64_t most_passes = 8, most_passes_in_a_row = 2;

// What any kernel has left for the job's factors and indexes.
size_t payload_room(const Job &job) { return payload_bytes - job.nest.size() * sizeof(General::Loop); }

// What counts against `most_work`. A misaligned copy is moved as bytes.
int64_t work_of(const Job &job) { return job.count() * (job.is_copy() ? std::max(job.conversion.to.bytes(), 1) : 1); }

Job part_of(const Job &job, size_t axis, int64_t first, int64_t count) {
  Job part = job;
  narrow(part, axis, first, count);
  normalise(part);
  return part;
}

// How many steps along an axis bring a packed source back to the same bit of a byte, or to the axis's end.
int64_t steps_to_same_bit(const Job &job, const Axis &axis) {
  return std::min(axis.extent, 8 / std::gcd<int64_t>(axis.src * job.conversion.from.bits, 8));
}

// The elements that a job's pass number `pass` takes: along each axis, one in every `steps_to_same_bit`.
Job pass_of(const Job &job, int64_t pass) {
  Job part = job;
  for (size_t k = 0; k < job.nest.size(); k++) {
    const Axis &axis = job.nest[k];
    const int64_t steps = steps_to_same_bit(job, axis), first = pass % steps;
    pass /= steps;
    narrow(part, k, first, 1);
    part.nest[k] = {(axis.extent - first + steps - 1) / steps, axis.dst * steps, axis.src * steps, axis.scale * steps,
                    axis.bias * steps};
  }
  normalise(part);
  return part;
}

void launch_uncut(const Job &job, Launcher launch) {
  if (!launch_tuned(std::array{&job}, launch))
    GeneralLaunches::run_alone(job, launch);
}

// Cuts a large job with a packed side into parts that tuned kernels take, if it can: rows without their ragged ends, or
// passes that each read one position in the source's bytes. A transposed int4 source takes two passes: one for the low
// half of each byte, and one for the high half.
bool launch_packed(const Job &job, Launcher launch) {
  if (const int64_t length = job.nest[0].extent, even = length / whole_unit * whole_unit; even > 0 && even < length) {
    if (const Job head = part_of(job, 0, 0, even); launch_tuned(std::array{&head}, launch)) {
      launch_uncut(part_of(job, 0, even, length - even), launch);
      return true;
    }
  }
  int64_t passes = 1;
  for (const Axis &axis : job.nest)
    passes = std::min(passes * steps_to_same_bit(job, axis), most_passes + 1);
  if (passes > most_passes || steps_to_same_bit(job, job.nest[0]) > most_passes_in_a_row)
    return false;
  if (const Job first = pass_of(job, 0); !launch_tuned(std::array{&first}, launch))
    return false;
  for (int64_t pass = 1; pass < passes; pass++)
    launch_uncut(pass_of(job, pass), launch);
  return true;
}

// Cuts the job until each part fits a launch, in its number of elements and in the pageable index entries that it
// carries.
void launch_alone(const Job &job, Launcher launch) {
  if (work_of(job) > most_work) {
    // Halves the longest axis, at a multiple of any tile and vector.
    const Axis *longest = std::ranges::max_element(job.nest, {}, &Axis::extent);
    const int64_t unit = longest->extent > long_axis ? whole_unit : 1,
                  half = (longest->extent / 2 + unit - 1) / unit * unit;
    launch_alone(part_of(job, longest - job.nest.begin(), 0, half), launch);
    launch_alone(part_of(job, longest - job.nest.begin(), half, longest->extent - half), launch);
    return;
  }
  if (const size_t each = entry_bytes(job)) {
    const int64_t slices = job.nest.back().extent, most = (payload_room(job) - factor_bytes(job)) / each;
    if (slices > most) {
      for (int64_t first = 0; first < slices; first += most)
        launch_alone(part_of(job, job.nest.size() - 1, first, std::min(most, slices - first)), launch);
      return;
    }
  }
  if (launch_tuned(std::array{&job}, launch))
    return;
  const bool packed = job.conversion.from.packed() || job.conversion.to.packed();
  if (!packed || job.indexed() || job.count() <= little_work || !launch_packed(job, launch))
    GeneralLaunches::run_alone(job, launch);
}

bool same_place(const std::optional<Place> &a, const std::optional<Place> &b) {
  return a ? b && a->address() == b->address() && a->memory == b->memory : !b;
}

bool same_index(const std::optional<Index> &a, const std::optional<Index> &b) {
  return a ? b && a->place == b->place && a->stride == b->stride && a->limit == b->limit : !b;
}

// An unaligned job stays apart, so that it does not slow the others down.
bool can_share_kernel(const Job &a, const Job &b) {
  const auto is_aligned = [](const Job &job) {
    return (job.dst.address() | job.src.address()) % most_vector_bytes == 0;
  };
  return a.nest.size() == b.nest.size() && a.conversion == b.conversion &&
         std::memcmp(a.nest.begin(), b.nest.begin(), a.nest.size() * sizeof(Axis)) == 0 &&
         is_aligned(a) == is_aligned(b) && same_place(a.scale, b.scale) && same_place(a.bias, b.bias) &&
         same_index(a.dst_index, b.dst_index) && same_index(a.src_index, b.src_index);
}

// Indexed jobs that differ only in their addresses. If their entries are pageable, each launch takes as many of their
// slices as it has room for.
void launch_indexed(std::span<const Job *const> jobs, Launcher launch) {
  const Job &job = *jobs[0];
  const size_t axis = job.nest.size() - 1, each = entry_bytes(job);
  const size_t room = payload_bytes - factor_bytes(job) - (jobs.size() + 1) * address_pair_bytes;
  const int64_t slices = job.nest[axis].extent, most = each ? static_cast<int64_t>(room / each) : slices;
  std::vector<Job> parts(jobs.size());
  std::vector<const Job *> pointers(jobs.size());
  for (int64_t first = 0; first < slices; first += most) {
    for (size_t i = 0; i < jobs.size(); i++)
      pointers[i] = &(parts[i] = part_of(*jobs[i], axis, first, std::min(most, slices - first)));
    if (!launch_tuned(pointers, launch))
      for (const Job &part : parts)
        launch_alone(part, launch);
  }
}

// Flat jobs share launches of the pieces kernel. Other jobs that differ only in their addresses are the slices of one
// launch of a tuned kernel, and those that are left share launches of the general kernel.
class Batch {
public:
  explicit Batch(Launcher launch) : launch_(launch), general_(launch) { pieces_.count = 0; }

  void add(const Job &job) {
    const int64_t work = work_of(job);
    // A kernel finds factors by the launch's slices, which would count on from one indexed job into the next.
    const bool has_own_slices = job.indexed() && (job.nest.back().scale != 0 || job.nest.back().bias != 0 ||
                                                  factor_bytes(job) > payload_bytes / 2);
    if (has_own_slices || may_share_bytes(job, SharedWith::anything) || work > most_work / 2)
      launch_alone(job, launch_);
    else if (const int64_t bytes = job.flat_bytes())
      add_piece(job, bytes);
    else
      add_to_group(job, work);
  }

  void finish() {
    flush_pieces();
    for (Group &group : groups_)
      flush(group);
    general_.flush();
  }

private:
  // Jobs that differ only in their addresses.
  struct Group {
    std::array<const Job *, payload_bytes / address_pair_bytes> jobs;
    size_t size = 0, capacity = 0;
    int64_t work = 0; // of each job, which tells most groups apart at once
  };

  void add_piece(const Job &job, int64_t bytes) {
    Pieces::Piece &piece = pieces_.piece[pieces_.count++];
    piece = {job.dst.address(), job.src.address(), static_cast<int32_t>(bytes), piece_blocks_};
    piece_blocks_ += Pieces::blocks_of(piece);
    if (pieces_.count == Pieces::most_pieces)
      flush_pieces();
  }

  void flush_pieces() {
    if (pieces_.count > 0)
      launch_({static_cast<size_t>(KernelId::pieces), piece_blocks_, block_threads, &pieces_});
    pieces_.count = 0;
    piece_blocks_ = 0;
  }

  void add_to_group(const Job &job, int64_t work) {
    Group *group = std::ranges::find_if(
        groups_, [&](const Group &g) { return g.work == work && g.size > 0 && can_share_kernel(*g.jobs[0], job); });
    if (group == std::end(groups_)) {
      group = std::ranges::min_element(groups_, {}, &Group::size);
      flush(*group);
      group->work = work;
      // The launches are fewest if addresses and pageable entries take half of the room each.
      const size_t room = (payload_bytes - factor_bytes(job)) / (entry_bytes(job) ? 2 : 1);
      group->capacity = std::min<size_t>(room / address_pair_bytes - job.indexed(), most_work / work);
    }
    group->jobs[group->size++] = &job;
    if (group->size == group->capacity)
      flush(*group);
  }

  void flush(Group &group) {
    const std::span jobs = std::span(group.jobs).first(std::exchange(group.size, 0));
    if (jobs.empty())
      return;
    if (jobs[0]->indexed())
      return jobs.size() > 1 ? launch_indexed(jobs, launch_) : launch_alone(*jobs[0], launch_);
    const bool small = jobs.size() <= few_jobs && jobs[0]->count() * std::ssize(jobs) <= little_work;
    if (small || !launch_tuned(jobs, launch_))
      for (const Job *job : jobs)
        general_.add(*job);
  }

  Launcher launch_;
  GeneralLaunches general_;
  Pieces::Parameter pieces_;
  uint32_t piece_blocks_ = 0;
  Group groups_[most_groups];
};

} // namespace

const void *kernel_image() { return dlf_kernel_image; }

std::span<const char *const> kernel_names() {
  static constexpr const char *names[] = {
#define DLF_KERNEL(name, ...) "dlf_" #name,
      DLF_KERNELS(DLF_KERNEL)
#undef DLF_KERNEL
  };
  return names;
}

bool factors_fit(const Job &job) { return factor_bytes(job) + least_index_bytes <= payload_room(job); }

void plan_launches(std::span<const Job> jobs, Launcher launch) {
  if (jobs.size() == 1)
    return launch_alone(jobs[0], launch);
  Batch batch(launch);
  for (const Job &job : jobs)
    batch.add(job);
  batch.finish();
}

std::string describe_kernel(const Job &job) {
  // As if its factors and indexes lay on the GPU, so that none is read.
  Job moved = job;
  for (Place *place :
       {moved.scale ? &*moved.scale : nullptr, moved.bias ? &*moved.bias : nullptr,
        moved.dst_index ? &moved.dst_index->place : nullptr, moved.src_index ? &moved.src_index->place : nullptr})
    if (place && place->memory == Memory::pageable)
      *place = {.memory = Memory::device};

  std::string_view name;
  launch_alone(moved, [&](const Launch &launch) { name = name.empty() ? kernel_names()[launch.kernel] : name; });
  name.remove_prefix(name.find('_') + 1);
  return std::string(name.substr(0, name.find('_')));
}

} // namespace dlf::cuda
