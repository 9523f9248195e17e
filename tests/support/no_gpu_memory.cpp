// For a build without CUDA, where memories() offers only pageable memory.
#include "support/memory.hpp"

#include <stdexcept>

namespace suite::gpu {
namespace {

[[noreturn]] void refuse() { throw std::logic_error("this build has no CUDA: the test lacks SKIP_WITHOUT_GPU()"); }

} // namespace

int count() { return 0; }
bool is_real() { return false; }
void *native_context(Memory) { refuse(); }
std::shared_ptr<uint8_t> allocate(Memory, size_t) { refuse(); }
void copy_bytes(Memory, void *, const void *, size_t) { refuse(); }

} // namespace suite::gpu
