// A fork makes private pages copy-on-write. Unless Linux copies the pinned ones for the child at once, the parent's
// next write moves it to new pages, while the GPU keeps the old ones.
#include "machine.hpp"

#include <cstring>
#include <fstream>

namespace standin {
namespace {

// False if the mapping that holds the address is shared, or is kept from children by MADV_DONTFORK.
bool is_copy_on_write(uint64_t address) {
  std::ifstream mappings("/proc/self/smaps");
  bool inside = false;
  for (std::string line; std::getline(mappings, line);) {
    if (inside && line.starts_with("VmFlags:"))
      return line.find(" sh") == std::string::npos && line.find(" dc") == std::string::npos;
    if (const size_t dash = line.find('-'); dash < line.find(' '))
      inside = std::stoull(line, nullptr, 16) <= address && address < std::stoull(line.substr(dash + 1), nullptr, 16);
  }
  return true;
}

} // namespace

void strand_private_pages() {
  const std::scoped_lock lock(machine().mutex);
  for (const auto &[address, allocation] : machine().allocations) {
    if (allocation->kind != Allocation::Kind::registered || allocation->storage || !is_copy_on_write(address))
      continue;
    Region &region = allocation->region;
    allocation->storage = Allocation::new_storage(region.size);
    region.bytes = static_cast<std::byte *>(std::memcpy(allocation->storage.get(), region.bytes, region.size));
  }
}

} // namespace standin
