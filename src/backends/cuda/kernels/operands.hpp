// Factors and indexes, as a kernel finds them: in memory, or at the end of its own parameter.
#pragma once
#include "backends/cuda/kernels/machine.hpp"

namespace dlf::cuda {

// Every kernel that takes factors or indexes has this much room for them.
inline constexpr size_t payload_bytes = 2912;

enum class Where { absent, memory, parameter };

struct Operand {
  uint64_t at; // an address, or an offset into the parameter
  Where where;

  DLF_DEVICE bool present() const { return where != Where::absent; }
  DLF_DEVICE uint64_t address(const void *parameter) const {
    return at + (where == Where::parameter ? reinterpret_cast<uint64_t>(parameter) : 0);
  }
};

// An index: entry i names the slice of one side that pair i moves. Without entries, that is slice i.
struct IndexOperand {
  Operand entries;
  int64_t stride; // in bytes
  uint64_t limit; // read as unsigned, so that one comparison finds every bad entry
  bool wide;      // int64, or else int32
};

DLF_DEVICE uint64_t widen_entry(uint32_t entry) { return static_cast<int64_t>(static_cast<int32_t>(entry)); }

// The index entry -1, which skips its pair of slices and is no error.
inline constexpr uint64_t padding_entry = ~uint64_t{0};

// For a pair of entries of which at least one is out of range. `flag` is Job::bad_index_flag.
DLF_DEVICE void report_unless_padding(uint64_t flag, uint64_t dst_entry, uint64_t src_entry) {
  if (flag && dst_entry != padding_entry && src_entry != padding_entry)
    set_flag(flag);
}

} // namespace dlf::cuda
