// The CUDA back end of a build without CUDA.
#include "backends/cuda/array.hpp"
#include "backends/cuda/backend.hpp"
#include "core/error.hpp"

namespace dlf::cuda {
namespace {

[[noreturn]] void absent() {
  fail(Code::unavailable, "this build of dlferry has no CUDA support; build it again with nvcc on the PATH");
}

} // namespace

std::shared_ptr<Device> open_primary(int32_t) { absent(); }
std::shared_ptr<Device> adopt(void *) { absent(); }
std::shared_ptr<Device> create(int32_t, uint32_t) { absent(); }
std::vector<std::shared_ptr<Device>> partition_green(int32_t, std::span<const uint32_t>) { absent(); }
std::vector<std::shared_ptr<Device>> partition_by_affinity(int32_t, std::span<const uint32_t>) { absent(); }
std::shared_ptr<Array> create_array(Device &, const ArrayDesc &) { absent(); }
std::shared_ptr<Array> adopt_array(Device &, void *) { absent(); }
std::unique_ptr<Lease> lease_for_application(Device &) { absent(); }
Memory pinned_memory_of(Device &) { absent(); }
Stream find_stream(void *, Device *) { absent(); }
void Locator::locate(View &) { absent(); }

} // namespace dlf::cuda
