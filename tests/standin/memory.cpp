// Allocations. A device address lies in a range that the host cannot touch, is never used twice, and stands for bytes
// that are kept elsewhere.
#include "machine.hpp"

#include <algorithm>
#include <cstring>
#include <new>
#include <sys/mman.h>

using namespace standin;

namespace {

using Kind = Allocation::Kind;

constexpr std::align_val_t page{4096};
constexpr uint64_t alignment = 256; // all that cuMemAlloc promises
constexpr uint64_t arena_size = uint64_t{4} << 30;
constexpr uint64_t poisoned_bytes = 256 << 10; // so that a large allocation costs nothing until it is used

// Reservations and pool allocations whose size is a multiple of this lie end to end. Anything else has a gap behind it,
// so that a kernel's access past its end is noticed.
constexpr uint64_t granule = 2 << 20;

uint64_t new_device_address(uint64_t size, bool gap = true) {
  Machine &state = machine();
  const uint64_t span = (size + (gap ? 2 : 1) * alignment - 1) / alignment * alignment;
  if (state.arena_end - state.arena_next < span) {
    const uint64_t length = std::max(span, arena_size);
    void *start = mmap(nullptr, length, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    require(start != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY);
    state.arena_next = reinterpret_cast<uint64_t>(start);
    state.arena_end = state.arena_next + length;
    state.arenas[state.arena_next] = length;
  }
  return std::exchange(state.arena_next, state.arena_next + span);
}

// A range from cuMemAddressReserve. The pieces that are mapped in it keep their bytes here.
struct Reservation {
  uint64_t start, size;
  Allocation::Storage storage;
};

std::deque<Reservation> &reservations() {
  static auto *const ranges = std::make_unique<std::deque<Reservation>>().release();
  return *ranges;
}

const Reservation *reservation_at(uint64_t address) {
  for (const Reservation &reservation : reservations())
    if (address - reservation.start < reservation.size)
      return &reservation;
  return nullptr;
}

// As recorded, that of memory from cuMemMap is its whole reservation.
std::pair<uint64_t, uint64_t> range_of(const Allocation *allocation) {
  if (!allocation)
    return {};
  if (const Reservation *reservation = reservation_at(allocation->region.address))
    return {reservation->start, reservation->size};
  return {allocation->region.address, allocation->region.size};
}

void account(const Allocation &allocation, int64_t sign) {
  standin_census &census = machine().census;
  const int64_t bytes = sign * static_cast<int64_t>(allocation.region.size);
  if (allocation.kind == Kind::device) {
    device(allocation.ordinal).used += bytes;
    census.device_bytes += bytes;
  } else {
    (allocation.on_host() ? census.pinned_bytes : census.managed_bytes) += bytes;
  }
  census.peak_device_bytes = std::max(census.peak_device_bytes, census.device_bytes);
  census.peak_pinned_bytes = std::max(census.peak_pinned_bytes, census.pinned_bytes);
}

Allocation &add(Kind kind, const Region &region, Context &context) {
  const auto allocation =
      std::make_shared<Allocation>(kind, region, ++machine().serial, context.ordinal, &context.root());
  account(*allocation, 1);
  return *(machine().allocations[region.address] = allocation);
}

Allocation &allocate(Kind kind, uint64_t size, Context &context, bool gap = true) {
  const Device &gpu = device(context.ordinal);
  const int64_t room = kind == Kind::device ? std::max<int64_t>(gpu.limit - gpu.used, 0) : machine().settings.memory;
  require(size != 0);
  require(size <= static_cast<uint64_t>(room), CUDA_ERROR_OUT_OF_MEMORY);
  Allocation::Storage storage = Allocation::new_storage(size);
  require(storage != nullptr, CUDA_ERROR_OUT_OF_MEMORY);
  std::memset(storage.get(), 0xCD, std::min(size, poisoned_bytes));
  const uint64_t address =
      kind == Kind::device ? new_device_address(size, gap) : reinterpret_cast<uint64_t>(storage.get());
  Allocation &allocation = add(kind, {address, size, storage.get()}, context);
  allocation.storage = std::move(storage);
  return allocation;
}

void release(Allocation &allocation) {
  if (std::exchange(allocation.freed, true))
    return;
  account(allocation, -1);
  allocation.storage = nullptr;
  machine().allocations.erase(uint64_t{allocation.region.address});
}

std::shared_ptr<Allocation> starting_at(uint64_t address, std::initializer_list<Kind> kinds, CUresult otherwise) {
  const std::shared_ptr<Allocation> allocation = allocation_at(address);
  if (!allocation || allocation->region.address != address || std::ranges::count(kinds, allocation->kind) == 0)
    misuse(otherwise, "memory is freed twice, from an inner address, or by the wrong function");
  return allocation;
}

// Waits for everything that the owner has queued. Launches there wait meanwhile.
void drain_and_release(Allocation &allocation) {
  const std::shared_ptr<Context> current = current_context();
  refuse_during_capture();
  const std::shared_ptr<Context> owner =
      allocation.owner ? find_context(allocation.owner->handle) : current->root().shared_from_this();
  ++owner->freeing;
  wait_for(owner->queued);
  --owner->freeing;
  require_usable(*owner);
  release(allocation);
}

void read_attribute(CUpointer_attribute which, void *result, uint64_t address) {
  const std::shared_ptr<Allocation> found = allocation_at(address);
  const auto give = [&]<class T>(T value) { out(static_cast<T *>(result)) = value; };
  switch (which) {
  case CU_POINTER_ATTRIBUTE_CONTEXT:
    return give(found && found->owner ? found->owner->handle : nullptr);
  case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
    return give(!found ? 0U : found->on_host() ? unsigned{CU_MEMORYTYPE_HOST} : unsigned{CU_MEMORYTYPE_DEVICE});
  case CU_POINTER_ATTRIBUTE_IS_MANAGED:
    return give(unsigned{found && found->kind == Kind::managed});
  case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
    return give(found ? found->ordinal : CU_DEVICE_INVALID);
  case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
    return give(CUdeviceptr{found ? address + kernel_offset(*found) : 0});
  case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
    return give(reinterpret_cast<CUmemoryPool>(found && found->pooled ? &device(found->ordinal) : nullptr));
  case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
    return give(CUdeviceptr{range_of(found.get()).first});
  case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
    return give(size_t{range_of(found.get()).second});
  case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
    return give(unsigned{found && found->kind == Kind::device && found->owner});
  case CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE:
    return give(0U);
  case CU_POINTER_ATTRIBUTE_BUFFER_ID:
    return give(static_cast<unsigned long long>(found ? found->serial : 0));
  default:
    misuse(CUDA_ERROR_INVALID_VALUE, "pointer attribute " + std::to_string(which) + " is not modelled");
  }
}

} // namespace

namespace standin {

void Allocation::Free::operator()(std::byte *bytes) const { operator delete(bytes, page); }

Allocation::Storage Allocation::new_storage(uint64_t size) {
  return Storage(static_cast<std::byte *>(operator new(size, page, std::nothrow)));
}

std::shared_ptr<Allocation> allocate_for_array(uint64_t size, Context &context) {
  return allocation_at(allocate(Kind::device, size, context).region.address);
}

void free_for_array(Allocation &allocation) { drain_and_release(allocation); }

std::shared_ptr<Allocation> allocation_at(uint64_t address) {
  const auto next = machine().allocations.upper_bound(address);
  if (next == machine().allocations.begin())
    return nullptr;
  const auto &[start, allocation] = *std::prev(next);
  return address - start < allocation->region.size ? allocation : nullptr;
}

// As recorded, a copy may span the pieces of one reservation. It may not go on into another range.
bool one_copy_covers(const Allocation &allocation, uint64_t address, uint64_t size) {
  const auto [start, range_size] = range_of(&allocation);
  if (size > range_size - (address - start))
    return false;
  for (uint64_t at = address; at < address + size;) {
    const std::shared_ptr<Allocation> piece = allocation_at(at);
    if (!piece)
      return false;
    at = piece->region.address + piece->region.size;
  }
  return true;
}

uint64_t kernel_offset(const Allocation &allocation) {
  return allocation.kind == Kind::registered && machine().settings.other_pointers ? device_pointer_offset : 0;
}

bool is_device_address(uint64_t address) {
  return std::ranges::any_of(machine().arenas, [&](const auto &arena) { return address - arena.first < arena.second; });
}

bool overlaps_allocation(uint64_t address, uint64_t size) {
  const auto next = machine().allocations.upper_bound(address);
  return allocation_at(address) || (next != machine().allocations.end() && next->first - address < size);
}

void free_memory_of(const Context &context) {
  for (const auto &[address, allocation] : std::map(machine().allocations))
    if (allocation->owner == &context)
      release(*allocation);
}

} // namespace standin

CUresult cuMemAlloc(CUdeviceptr *result, size_t size) {
  return enter(__func__, [&] {
    const std::shared_ptr<Context> context = current_context();
    require(result);
    refuse_during_capture();
    *result = allocate(Kind::device, size, *context).region.address;
  });
}

CUresult cuMemAllocManaged(CUdeviceptr *result, size_t size, unsigned flags) {
  return enter(__func__, [&] {
    const std::shared_ptr<Context> context = current_context();
    require(result && (flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST));
    refuse_during_capture();
    *result = allocate(Kind::managed, size, *context).region.address;
  });
}

CUresult cuMemFree(CUdeviceptr address) {
  const auto body = [&] {
    current_context();
    if (address)
      drain_and_release(*starting_at(address, {Kind::device, Kind::managed}, CUDA_ERROR_INVALID_VALUE));
  };
  return enter(__func__, body, Call::completes);
}

CUresult cuMemHostAlloc(void **result, size_t size, unsigned /*flags*/) {
  return enter(__func__, [&] {
    const std::shared_ptr<Context> context = current_context();
    require(result);
    refuse_during_capture();
    wait_for(context->root().queued);
    require_usable(*context);
    *result = allocate(Kind::pinned, size, *context).region.bytes;
  });
}

CUresult cuMemFreeHost(void *pointer) {
  const auto body = [&] {
    drain_and_release(*starting_at(reinterpret_cast<uint64_t>(pointer), {Kind::pinned}, CUDA_ERROR_INVALID_VALUE));
  };
  return enter(__func__, body, Call::completes);
}

CUresult cuMemHostRegister(void *pointer, size_t size, unsigned /*flags*/) {
  return enter(__func__, [&] {
    const std::shared_ptr<Context> context = current_context();
    const auto address = reinterpret_cast<uint64_t>(pointer);
    require(pointer && size && !is_device_address(address));
    refuse_during_capture();
    require(!overlaps_allocation(address, size), CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
    add(Kind::registered, {address, size, static_cast<std::byte *>(pointer)}, *context);
  });
}

// The record does not say that this waits, so work that still needs the pages faults.
CUresult cuMemHostUnregister(void *pointer) {
  const auto body = [&] {
    current_context();
    refuse_during_capture();
    release(
        *starting_at(reinterpret_cast<uint64_t>(pointer), {Kind::registered}, CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED));
  };
  return enter(__func__, body, Call::completes);
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr *result, void *pointer, unsigned flags) {
  return enter(__func__, [&] {
    current_context();
    const std::shared_ptr<Allocation> found = allocation_at(reinterpret_cast<uint64_t>(pointer));
    require(flags == 0 && found && found->on_host());
    out(result) = reinterpret_cast<uint64_t>(pointer) + kernel_offset(*found);
  });
}

CUresult cuMemAllocAsync(CUdeviceptr *result, size_t size, CUstream handle) {
  return enter(__func__, [&] {
    const std::shared_ptr<Stream> stream = find_stream(handle);
    if (stream->capture)
      misuse(CUDA_ERROR_NOT_SUPPORTED, "allocation in a graph is not modelled");
    refuse_during_capture();
    out(result) = 0;
    if (size == 0)
      return;
    Allocation &allocation = allocate(Kind::device, size, *stream->context, size % granule != 0);
    allocation.owner = nullptr;
    allocation.pooled = true;
    *result = allocation.region.address;
  });
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream handle) {
  const auto body = [&] {
    const std::shared_ptr<Stream> stream = find_stream(handle);
    refuse_during_capture();
    const auto free = [allocation = starting_at(address, {Kind::device}, CUDA_ERROR_INVALID_VALUE)] {
      release(*allocation);
      return true;
    };
    enqueue(*stream, {stream->context, free, Action::Kind::bookkeeping});
  };
  return enter(__func__, body, Call::completes);
}

CUresult cuMemAddressReserve(CUdeviceptr *result, size_t size, size_t, CUdeviceptr, unsigned long long) {
  return enter(__func__, [&] {
    Allocation::Storage storage = Allocation::new_storage(size);
    require(storage != nullptr, CUDA_ERROR_OUT_OF_MEMORY);
    out(result) = new_device_address(size, size % granule != 0);
    reservations().push_back({*result, size, std::move(storage)});
  });
}

// Its handle is not modelled: each mapping is new memory on the current context's GPU, which that may use at once.
CUresult cuMemMap(CUdeviceptr address, size_t size, size_t, CUmemGenericAllocationHandle, unsigned long long) {
  return enter(__func__, [&] {
    const Reservation *range = reservation_at(address);
    require(range && size <= range->size - (address - range->start) && !overlaps_allocation(address, size));
    const Region region{address, size, range->storage.get() + (address - range->start)};
    add(Kind::device, region, *current_context()).owner = nullptr;
  });
}

CUresult cuMemGetInfo(size_t *free, size_t *total) {
  return enter(__func__, [&] {
    const Device &gpu = device(current_context()->ordinal);
    out(free) = std::max<int64_t>(gpu.limit - gpu.used, 0);
    out(total) = machine().settings.memory;
  });
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **results, CUdeviceptr address) {
  return enter(__func__, [&] {
    require(count > 0 && attributes && results);
    for (unsigned i = 0; i < count; ++i)
      read_attribute(attributes[i], results[i], address);
  });
}

CUresult cuPointerGetAttribute(void *result, CUpointer_attribute attribute, CUdeviceptr address) {
  return enter(__func__, [&] {
    require(allocation_at(address) != nullptr);
    read_attribute(attribute, result, address);
  });
}
