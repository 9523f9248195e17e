#include "backends/host/allocation.hpp"

#include "core/error.hpp"

#include <cstdlib>
#include <sys/mman.h>

namespace dlf::host {
namespace {

class HeapBlock final : public Block {
public:
  explicit HeapBlock(size_t bytes) {
    constexpr size_t huge_page = 2 << 20;
    const bool large = bytes >= 2 * huge_page;
    void *data = nullptr;
    if (posix_memalign(&data, large ? huge_page : 256, bytes) != 0)
      fail(Code::out_of_memory, "cannot allocate {} bytes of host memory", bytes);
    // Faulting in small pages takes longer than the copy that fills them.
    if (large)
      madvise(data, bytes / huge_page * huge_page, MADV_HUGEPAGE);
    place.base = reinterpret_cast<uintptr_t>(data);
  }
  ~HeapBlock() override { std::free(place.pointer()); } // NOLINT(cppcoreguidelines-no-malloc): this is its owner
};

} // namespace

std::unique_ptr<Block> allocate(int64_t bits) {
  auto block = std::make_unique<HeapBlock>((bits + 7) / 8);
  if (bits % 8 != 0)
    block->place.pointer()[bits / 8] = {};
  return block;
}

} // namespace dlf::host
