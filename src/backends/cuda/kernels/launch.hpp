// The GPU's planner: jobs in, kernel launches out. It is pure, and needs no driver and no CUDA header.
//
// launch.cpp cuts up a job that is too large for one launch, and collects the small jobs of a batch. Each part then
// goes to a tuned kernel if one suits its layout (plan_tuned.hpp, which has a worked example), and else to the general
// kernel, which runs anything but moves only one element a thread (plan_general.hpp).
//
// Words that have one meaning throughout this folder:
//
// - vector: the elements that a thread loads or stores in one access, of at most 16 bytes. Its width is their number.
// - run: elements that follow one another in memory on one side. It may cover several axes.
// - slice: what one entry of an index selects, or one job of a batch. All slices of a launch have the same layout.
// - item: the work of one thread, or in tiles and bricks of one block. Items are numbered through all slices.
// - linear: an element's number in its slice, counting through the nest's axes from the fastest.
// - packed: of elements that are narrower than a byte, and share bytes.
// - parameter: the one struct that a kernel is passed by value. Its payload is the room at its end for data that no
//   kernel could read where it lies, such as pageable factors and indexes.
#pragma once
#include "core/function_ref.hpp"
#include "plan/job.hpp"

#include <cstdint>
#include <span>
#include <string>

namespace dlf::cuda {

// The fatbin that holds every kernel, and their extern "C" names.
const void *kernel_image();
std::span<const char *const> kernel_names();

// Every kernel takes one parameter, a struct of at most 4096 bytes, and runs on a one-dimensional grid.
struct Launch {
  size_t kernel; // in kernel_names()
  uint32_t blocks, threads;
  const void *parameter; // valid during the call that receives the launch
};

using Launcher = FunctionRef<void(const Launch &)>;

// Source and destination are the GPU's own or pinned. Factors and indexes may also be pageable, and then travel in the
// parameter: indexes always fit, over several launches, and this says whether the factors do.
bool factors_fit(const Job &job);

// Calls `launch` for each launch that the jobs need, to be queued in that order on one stream. Small jobs share
// launches.
void plan_launches(std::span<const Job> jobs, Launcher launch);

// Names the kernel that would run this job alone, or the bulk of it, for a person: "tiles".
std::string describe_kernel(const Job &job);

} // namespace dlf::cuda
