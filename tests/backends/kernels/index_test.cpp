// Index entries that are out of range: each form of kernel skips them, and reports all but the padding.
#include "rig.hpp"

#include <catch2/catch_test_macros.hpp>

#include <cstring>

using namespace dlf;
using namespace rig;
using enum dlf::Type;

namespace {

constexpr int64_t slices = 3;

struct Form {
  std::string kernel;
  Transfer transfer;
};

std::vector<Form> forms() {
  return {{"dlf_rows", permutation({slices, 256}, {0, 1}, float32, float16)},
          {"dlf_gather", permutation({slices, 251}, {0, 1}, float32, float16)},
          {"dlf_tiles", permutation({slices, 64, 64}, {0, 2, 1}, float32, float16)},
          {"dlf_channels_split", permutation({slices, 64, 3}, {0, 2, 1}, float32, float16)},
          {"dlf_channels_join", permutation({slices, 3, 64}, {0, 2, 1}, float32, float16)},
          {"dlf_bricks", permutation({slices, 40, 5, 7}, {0, 1, 3, 2}, float32, float16)},
          {"dlf_general", permutation({slices, 5}, {0, 1}, complex128, complex64)},
          {"dlf_general", permutation({slices, 5}, {0, 1}, int8, int4)}};
}

// Runs the form with these entries for its last pair of slices. Rig::run compares the destination.
uint32_t flag_after(Form form, Memory memory, bool wide, int64_t dst_entry, int64_t src_entry) {
  form.transfer.dst_index = Indexes{{2, 0, dst_entry}, slices, memory, wide};
  form.transfer.src_index = Indexes{{1, 2, src_entry}, slices, memory, wide};
  Rig rig;
  const uint64_t address = rig.add(form.transfer).bad_index_flag;
  CHECK(rig.run().at(0).starts_with(form.kernel));
  uint32_t flag = 0;
  std::memcpy(&flag, rig.at(address), sizeof flag);
  return flag;
}

} // namespace

TEST_CASE("every form of kernel reports an entry that is out of range, unless its pair holds a -1") {
  for (const Form &form : forms())
    for (const Memory memory : {Memory::device, Memory::pageable})
      for (const bool wide : {false, true}) {
        CAPTURE(form.kernel, memory, wide);
        CHECK(flag_after(form, memory, wide, 1, 0) == 0);
        CHECK(flag_after(form, memory, wide, -1, 0) == 0);
        CHECK(flag_after(form, memory, wide, 1, -1) == 0);
        // The low half of the last one is an int32's -1.
        for (const int64_t bad : {slices, int64_t{-2}, wide ? int64_t{UINT32_MAX} : INT32_MAX}) {
          CAPTURE(bad);
          CHECK(flag_after(form, memory, wide, bad, 0) == 1);
          CHECK(flag_after(form, memory, wide, 1, bad) == 1);
          CHECK(flag_after(form, memory, wide, bad, -1) == 0);
          CHECK(flag_after(form, memory, wide, -1, bad) == 0);
        }
      }
}

TEST_CASE("a job without a flag only skips a bad entry") {
  for (Form &form : forms()) {
    form.transfer.src_index = Indexes{{1, 7, 0}, slices};
    form.transfer.reports_bad_indexes = false;
    Rig rig;
    rig.add(form.transfer);
    CHECK(rig.run().at(0).starts_with(form.kernel));
  }
}
