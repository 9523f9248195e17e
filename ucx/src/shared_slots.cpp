#include "shared_slots.hpp"

#include "error.hpp"
#include "key_exchange.hpp"

#include <cstring>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <utility>

namespace dlf::ucx {
namespace {

constexpr int64_t total_bytes = SharedSlots::count * SharedSlots::bytes_each;
// A file that could shrink would end the process that maps it with SIGBUS.
constexpr int seals = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;

// The key is in the file's name, so a process of another namespace that has the sender's id is never mistaken for it.
std::string file_name(const SlotsName &name) { return text("dlferry-", name.key); }

// Takes the descriptor, and keeps it only for a sender.
std::unique_ptr<SharedSlots> map(int descriptor, bool is_usable, bool for_sender, const SlotsName &name) {
  const int protection = for_sender ? PROT_READ | PROT_WRITE : PROT_READ;
  void *const memory = is_usable ? mmap(nullptr, total_bytes, protection, MAP_SHARED, descriptor, 0) : MAP_FAILED;
  if (descriptor >= 0 && (memory == MAP_FAILED || !for_sender))
    close(std::exchange(descriptor, -1));
  if (memory == MAP_FAILED)
    return nullptr;
  try {
    return std::make_unique<SharedSlots>(descriptor, memory, name);
  } catch (const std::bad_alloc &) {
    const SharedSlots freed(descriptor, memory, name);
    throw;
  }
}

} // namespace

std::unique_ptr<SharedSlots> SharedSlots::create() {
  SlotsName name{static_cast<uint32_t>(getpid())};
  std::memcpy(&name.key, random_nonce().data(), sizeof name.key);
  name.key |= 1;
  const int descriptor = memfd_create(file_name(name).c_str(), MFD_CLOEXEC | MFD_ALLOW_SEALING);
  name.descriptor = descriptor;
  const bool is_usable =
      descriptor >= 0 && ftruncate(descriptor, total_bytes) == 0 && fcntl(descriptor, F_ADD_SEALS, seals) == 0;
  return map(descriptor, is_usable, true, name);
}

std::unique_ptr<SharedSlots> SharedSlots::open(const SlotsName &name) {
  const std::string path = text("/proc/", name.process, "/fd/", name.descriptor);
  const std::string expected = text("/memfd:", file_name(name), " (deleted)");
  std::array<char, 128> target{};
  if (readlink(path.c_str(), target.data(), target.size() - 1) < 0 || target.data() != expected)
    return nullptr;
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
  const int found = descriptor < 0 ? -1 : fcntl(descriptor, F_GET_SEALS);
  struct stat status{};
  const bool is_usable =
      found >= 0 && (found & seals) == seals && fstat(descriptor, &status) == 0 && status.st_size == total_bytes;
  return map(descriptor, is_usable, false, name);
}

SharedSlots::~SharedSlots() {
  munmap(memory_, total_bytes);
  if (descriptor_ >= 0)
    close(descriptor_);
}

} // namespace dlf::ucx
