#include "backends/cuda/locator.hpp"

#include "backends/cuda/backend.hpp"
#include "backends/cuda/registry.hpp"
#include "core/device_names.hpp"
#include "core/error.hpp"

namespace dlf::cuda {
namespace {

struct Pointer {
  CUcontext context = nullptr;
  unsigned type = 0, managed = 0;
  int ordinal = 0;
  CUdeviceptr start = 0;
  size_t size = 0;

  uintptr_t end() const { return start + size; }
};

Pointer pointer_at(uintptr_t address) {
  Pointer p;
  std::array attributes{CU_POINTER_ATTRIBUTE_CONTEXT,          CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                        CU_POINTER_ATTRIBUTE_IS_MANAGED,       CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                        CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE};
  std::array<void *, attributes.size()> values{&p.context, &p.type, &p.managed, &p.ordinal, &p.start, &p.size};
  driver().PointerGetAttributes(attributes.size(), attributes.data(), values.data(), address);
  return p;
}

// As write-combined memory may. The answer depends on the current context, and there need be none.
bool has_other_device_address(uintptr_t pinned) {
  CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_DEVICE_POINTER;
  CUdeviceptr address = 0;
  void *value = &address;
  return driver().PointerGetAttributes.raw(1, &attribute, &value, pinned) == CUDA_SUCCESS && address &&
         address != pinned;
}

bool is_from_pool(uintptr_t address) {
  CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE;
  CUmemoryPool pool = nullptr;
  void *value = static_cast<void *>(&pool);
  driver().PointerGetAttributes(1, &attribute, &value, address);
  return pool != nullptr;
}

// The range that starts where this one ends, if a tensor may go on there. An application joins registrations, and
// reservations for cuMemMap, on purpose. Any other neighbour is somebody else's allocation.
std::optional<Pointer> continuation_of(const Pointer &range) {
  const bool on_host = range.type == CU_MEMORYTYPE_HOST;
  if (range.managed || (!on_host && range.context))
    return std::nullopt;
  const uintptr_t boundary = range.end();
  const Pointer next = pointer_at(boundary);
  if (next.type != range.type || next.managed || next.end() <= boundary)
    return std::nullopt;
  const bool joined = on_host ? !has_other_device_address(boundary)
                              : !next.context && next.ordinal == range.ordinal && pointer_at(boundary - 1).type != 0 &&
                                    !is_from_pool(boundary - 1) && !is_from_pool(boundary);
  return joined ? std::optional(next) : std::nullopt;
}

const char *memory_text(Memory memory) {
  constexpr std::array names{"no CUDA memory", "pinned host memory", "device memory", "managed memory"};
  return names[static_cast<size_t>(memory)];
}

// The labels cpu and cuda only say who can reach the memory: PyTorch gives them to pinned and managed memory too.
bool fits_label(DLDeviceType label, Memory memory) {
  switch (label) {
  case kDLCPU:
    return memory != Memory::device;
  case kDLCUDAHost:
    return memory == Memory::pinned;
  case kDLCUDAManaged:
    return memory == Memory::managed;
  default:
    return memory != Memory::pageable;
  }
}

} // namespace

Device &Locator::owner_of(void *cu_context, int ordinal) {
  const auto owns = [&](const Device *context) { return cu_context && context->info().native == cu_context; };
  if (Device **known = std::ranges::find_if(alive_, owns); known != alive_.end())
    return **known;
  // Memory from a pool or from cuMemMap has no context.
  Context &owner =
      (cu_context ? context_of(static_cast<CUcontext>(cu_context)) : primary_context(std::max(ordinal, 0)))->home();
  if (std::ranges::find(alive_, &owner) == alive_.end())
    alive_.push_back(&owner);
  return owner;
}

Locator::Allocation Locator::ask(uintptr_t first, uintptr_t last) {
  const Pointer p = pointer_at(first);
  if (p.type == 0)
    return {first, last + 1, nullptr, Memory::pageable};
  const Memory memory = p.managed ? Memory::managed : p.type == CU_MEMORYTYPE_HOST ? Memory::pinned : Memory::device;
  Context &owner = Context::of(&owner_of(p.context, p.ordinal));
  if (memory == Memory::pinned && (!owner.maps_pinned() || has_other_device_address(first))) {
    // Our kernels cannot reach it at the host's address, so it is staged like pageable memory.
    return {first, last + 1, &owner, Memory::pageable};
  }
  Pointer range = p;
  while (last >= range.end()) {
    const std::optional<Pointer> next = continuation_of(range);
    if (!next)
      break;
    range = *next;
  }
  const uintptr_t end = range.end();
  const bool spans_ranges = end != p.end();
  // The range of cuMemMap memory is its reservation, of which the end need not be mapped.
  if (!p.context && last < end && (pointer_at(end - 1).type == 0 || pointer_at(last).type == 0))
    return {first, pointer_at(last).type == 0 ? first + 1 : last + 1, &owner, memory, spans_ranges};
  return {p.start, end, &owner, memory, spans_ranges};
}

void Locator::locate(View &view) {
  // After a reset, a tensor's address may be another allocation's.
  if (Device *owner = view.place.owner; owner && std::ranges::find(alive_, owner) == alive_.end()) {
    owner->require_usable();
    alive_.push_back(owner);
  }
  const uintptr_t first = view.place.address() + view.begin, last = view.place.address() + view.end - 1;
  const Allocation *known = std::ranges::find_if(
      recent_, [&](const Allocation &a) { return a.begin <= first && first <= last && last < a.end; });
  const Allocation found = known != recent_.end() ? *known : ask(first, last);
  if (known == recent_.end() && found.owner) {
    if (recent_.size() == 4)
      recent_.erase(recent_.begin());
    recent_.push_back(found);
  }

  const DLDeviceType label = view.label.device_type;
  const bool unmapped_pinned = found.owner && found.memory == Memory::pageable;
  if (!fits_label(label, found.memory) && !(unmapped_pinned && label == kDLCUDAHost))
    invalid("{} is labelled {}, but its first byte, at {:#x}, is {}", view.name, device_type_name(label), first,
            memory_text(found.memory));
  if (label == kDLCUDA && found.memory == Memory::device && view.label.device_id != found.owner->ordinal())
    invalid("{} is labelled cuda:{}, but its memory is on cuda:{}", view.name, view.label.device_id,
            found.owner->ordinal());
  if (last >= found.end || last < first) {
    // Host memory that is only partly registered is pageable to us.
    if (label == kDLCPU && found.memory == Memory::pinned)
      return;
    invalid("{} leaves its allocation: it spans {} bytes from {:#x}, but the allocation does not reach that far; check "
            "its shape, strides and byte_offset",
            view.name, view.end - view.begin, first);
  }
  view.place.owner = found.owner;
  view.place.memory = found.memory;
  view.place.spans_ranges = found.spans_ranges;
}

int64_t bytes_in_one_range(const Place &place, int64_t offset, int64_t bytes) {
  if (!place.spans_ranges)
    return bytes;
  const uintptr_t address = place.address() + offset, end = pointer_at(address).end();
  // If the memory has gone since it was located, the copy reports that.
  return end > address ? std::min(bytes, static_cast<int64_t>(end - address)) : bytes;
}

} // namespace dlf::cuda
