// Copies, fills and gates: the work that a stream does without a kernel.
#include "machine.hpp"

#include <atomic>
#include <cstring>

using namespace standin;

namespace {

// An upload of pageable memory up to this size is read during the call, which then does not wait for the stream.
constexpr size_t inline_upload = 64 << 10;

// One side of a copy, checked when the copy is queued and again when it runs.
struct Side {
  Side(uint64_t address, uint64_t size) : allocation(allocation_at(address)), address(address) {
    if (allocation)
      require(one_copy_covers(*allocation, address, size));
    else if (is_device_address(address))
      misuse(CUDA_ERROR_INVALID_VALUE, "a copy names device memory that is not allocated");
    else
      require(address != 0 && !overlaps_allocation(address, size));
  }

  bool on_host() const { return !allocation || allocation->on_host(); }

  std::byte *bytes() const {
    if (!allocation)
      return reinterpret_cast<std::byte *>(address);
    if (allocation->freed)
      throw Fault(CUDA_ERROR_ILLEGAL_ADDRESS, "queued work touches memory that was freed or unregistered");
    return allocation->region.bytes + (address - allocation->region.address);
  }

  std::shared_ptr<Allocation> allocation; // NULL for pageable memory
  uint64_t address;
};

void copy(uint64_t dst_address, uint64_t src_address, size_t size, Stream &stream) {
  if (size == 0)
    return;
  const Side dst(dst_address, size), src(src_address, size);
  if (dst_address - src_address < size || src_address - dst_address < size)
    misuse(CUDA_ERROR_INVALID_VALUE, "the two sides of a copy overlap");
  if (stream.capture && (!dst.allocation || !src.allocation)) {
    note_misuse("a copy of pageable memory is captured");
    invalidate(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  }

  if (!src.allocation && !dst.on_host()) {
    if (size > inline_upload)
      synchronize(stream);
    const auto upload = [dst, staged = std::vector(src.bytes(), src.bytes() + size)] {
      std::memcpy(dst.bytes(), staged.data(), staged.size());
      return true;
    };
    return enqueue(stream, {stream.context, upload});
  }
  const auto run = [dst, src, size] {
    std::memcpy(dst.bytes(), src.bytes(), size);
    return true;
  };
  enqueue(stream, {stream.context, run});
  // The driver's documentation makes a copy from host to host synchronous.
  if (!stream.capture && (!dst.allocation || (dst.on_host() && src.on_host())))
    synchronize(stream);
}

void copy_and_wait(uint64_t dst, uint64_t src, size_t size) {
  const std::shared_ptr<Stream> legacy = find_stream(nullptr);
  copy(dst, src, size, *legacy);
  synchronize(*legacy);
}

uint64_t device_side(CUdeviceptr address, size_t size) {
  require(size == 0 || allocation_at(address));
  return address;
}

uint64_t host_side(const void *pointer) {
  require(!is_device_address(reinterpret_cast<uint64_t>(pointer)));
  return reinterpret_cast<uint64_t>(pointer);
}

template <class Word> void fill(CUdeviceptr address, Word word, size_t count, Stream &stream) {
  if (count == 0)
    return;
  require(address % sizeof word == 0);
  const auto run = [dst = Side(device_side(address, count), count * sizeof word), word, count] {
    std::fill_n(reinterpret_cast<Word *>(dst.bytes()), count, word);
    return true;
  };
  enqueue(stream, {stream.context, run});
}

// Only a fill of host memory has finished on return.
template <class Word> void fill_on_legacy_stream(CUdeviceptr address, Word word, size_t count) {
  const std::shared_ptr<Stream> legacy = find_stream(nullptr);
  fill(address, word, count, *legacy);
  if (count != 0 && allocation_at(address)->on_host())
    synchronize(*legacy);
}

bool satisfies(uint32_t word, uint32_t value, unsigned flags) {
  switch (flags) {
  case CU_STREAM_WAIT_VALUE_GEQ:
    return static_cast<int32_t>(word - value) >= 0;
  case CU_STREAM_WAIT_VALUE_EQ:
    return word == value;
  case CU_STREAM_WAIT_VALUE_AND:
    return (word & value) != 0;
  default:
    return ~(word | value) != 0;
  }
}

} // namespace

CUresult cuMemcpyAsync(CUdeviceptr dst, CUdeviceptr src, size_t size, CUstream stream) {
  return enter(__func__, [&] { copy(dst, src, size, *find_stream(stream)); });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr dst, const void *src, size_t size, CUstream stream) {
  return enter(__func__, [&] { copy(device_side(dst, size), host_side(src), size, *find_stream(stream)); });
}

CUresult cuMemcpyDtoHAsync(void *dst, CUdeviceptr src, size_t size, CUstream stream) {
  return enter(__func__, [&] { copy(host_side(dst), device_side(src, size), size, *find_stream(stream)); });
}

CUresult cuMemcpyPeerAsync(CUdeviceptr dst, CUcontext dst_context, CUdeviceptr src, CUcontext src_context, size_t size,
                           CUstream stream) {
  const auto check = [&](CUdeviceptr address, CUcontext handle) {
    const std::shared_ptr<Context> context = find_context(handle);
    require_usable(*context);
    const std::shared_ptr<Allocation> found = allocation_at(address);
    if (size != 0 &&
        (!found || found->on_host() || (found->kind == Allocation::Kind::device && found->ordinal != context->ordinal)))
      misuse(CUDA_ERROR_INVALID_VALUE, "a peer copy names memory that is not on its context's GPU");
  };
  return enter(__func__, [&] {
    check(dst, dst_context);
    check(src, src_context);
    copy(dst, src, size, *find_stream(stream));
  });
}

CUresult cuMemcpy(CUdeviceptr dst, CUdeviceptr src, size_t size) {
  return enter(__func__, [&] { copy_and_wait(dst, src, size); });
}

CUresult cuMemcpyHtoD(CUdeviceptr dst, const void *src, size_t size) {
  return enter(__func__, [&] { copy_and_wait(device_side(dst, size), host_side(src), size); });
}

CUresult cuMemcpyDtoH(void *dst, CUdeviceptr src, size_t size) {
  return enter(__func__, [&] { copy_and_wait(host_side(dst), device_side(src, size), size); });
}

CUresult cuMemsetD8(CUdeviceptr dst, unsigned char value, size_t count) {
  return enter(__func__, [&] { fill_on_legacy_stream(dst, value, count); });
}

CUresult cuMemsetD32(CUdeviceptr dst, unsigned value, size_t count) {
  return enter(__func__, [&] { fill_on_legacy_stream(dst, value, count); });
}

CUresult cuMemsetD8Async(CUdeviceptr dst, unsigned char value, size_t count, CUstream stream) {
  return enter(__func__, [&] { fill(dst, value, count, *find_stream(stream)); });
}

CUresult cuMemsetD32Async(CUdeviceptr dst, unsigned value, size_t count, CUstream stream) {
  return enter(__func__, [&] { fill(dst, value, count, *find_stream(stream)); });
}

CUresult cuStreamWaitValue32(CUstream handle, CUdeviceptr address, cuuint32_t value, unsigned flags) {
  return enter(__func__, [&] {
    const std::shared_ptr<Stream> stream = find_stream(handle);
    require(address % 4 == 0 && flags <= CU_STREAM_WAIT_VALUE_NOR);
    const auto is_open = [gate = Side(device_side(address, 4), 4), value, flags] {
      return satisfies(std::atomic_ref(*reinterpret_cast<uint32_t *>(gate.bytes())).load(), value, flags);
    };
    enqueue(*stream, {stream->context, is_open, Action::Kind::bookkeeping});
  });
}

CUresult cuLaunchHostFunc(CUstream handle, CUhostFn function, void *user) {
  return enter(__func__, [&] {
    const std::shared_ptr<Stream> stream = find_stream(handle);
    require(function);
    const auto call = [function, user] {
      function(user);
      return true;
    };
    enqueue(*stream, {stream->context, call, Action::Kind::host_function});
  });
}
