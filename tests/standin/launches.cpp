// Libraries and kernel launches. Whatever binary image is loaded, its kernels are those of kernels.hpp.
#include "arrays.hpp"

using namespace standin;

namespace {

constexpr size_t launches_kept = 4096;

// PTX text is a program's own, such as a neighbour that keeps SMs busy. Its kernels are launched, but do nothing.
constexpr Kernel idle_kernel{"ptx", 0, [](const void *, uint32_t, uint32_t, Gpu &) {}};

// A binary image has a zero byte within its header.
bool is_ptx(const void *image) {
  return std::string_view(static_cast<const char *>(image)).find(".entry") != std::string_view::npos;
}

// What one launch can reach: its own GPU's memory, managed and pinned memory, as they were when it was queued.
class Reach final : public Gpu {
public:
  Reach(Context &context, uint64_t queued_at) : context_(context), queued_at_(queued_at) {}

  Region region(uint64_t address) override {
    const std::shared_ptr<Allocation> found = allocation_at(address & ~device_pointer_offset);
    if (!found || found->serial > queued_at_)
      throw Fault(CUDA_ERROR_ILLEGAL_ADDRESS, "a kernel touches memory that is pageable, freed or unregistered");
    if (found->kind == Allocation::Kind::device && found->ordinal != context_.ordinal)
      throw Fault(CUDA_ERROR_ILLEGAL_ADDRESS, "a kernel touches another GPU's memory");
    if ((address & device_pointer_offset) != kernel_offset(*found))
      throw Fault(CUDA_ERROR_ILLEGAL_ADDRESS, "a kernel touches memory at another address than its device pointer");
    return {found->region.address + kernel_offset(*found), found->region.size, found->region.bytes};
  }

  uint64_t surface_address(uint64_t surface, uint32_t x_bytes, uint32_t y) override {
    return address_in_surface(context_, surface, x_bytes, y);
  }
  std::array<float, 4> texel(uint64_t texture, uint32_t x, uint32_t y) override {
    return sample_texel(context_, texture, x, y);
  }

private:
  Context &context_;
  uint64_t queued_at_;
};

void log_launch(const Kernel &kernel, const Context &context) {
  Machine &state = machine();
  ++state.launch_count;
  if (state.launches.size() == launches_kept)
    return;
  standin_launch launch{kernel.name, context.handle, context.ordinal, static_cast<uint32_t>(context.sms.count())};
  for (size_t sm = 0; sm < sms_per_gpu; ++sm)
    launch.sms[sm / 64] |= uint64_t{context.sms[sm]} << sm % 64;
  state.launches.push_back(launch);
}

// A library is loaded into a context on first use, which waits for everything that is running there.
void load(CUlibrary library, Context &context) {
  Context &root = context.root();
  if (!machine().libraries.contains(library))
    misuse(CUDA_ERROR_INVALID_HANDLE, "a kernel is used after its library was unloaded");
  if (root.loaded.contains(library))
    return;
  wait_for(root.queued);
  require_usable(context);
  root.loaded.insert(library);
}

CUfunction publish(const Function &function) {
  for (const auto &[handle, known] : machine().functions)
    if (known.kernel == function.kernel && known.library == function.library && known.context == function.context)
      return handle;
  return machine().functions.emplace(machine().new_handle<CUfunction>(), function).first->first;
}

} // namespace

CUresult cuLibraryLoadData(CUlibrary *result, const void *image, CUjit_option *, void **, unsigned, CUlibraryOption *,
                           void **, unsigned) {
  return enter(__func__, [&] {
    require(result && image);
    *result = *machine().libraries.insert(machine().new_handle<CUlibrary>()).first;
    if (is_ptx(image))
      machine().ptx_libraries.insert(*result);
  });
}

CUresult cuLibraryUnload(CUlibrary library) {
  return enter(__func__, [&] { require(machine().libraries.erase(library) == 1); }, Call::completes);
}

CUresult cuLibraryGetKernel(CUkernel *result, CUlibrary library, const char *name) {
  return enter(__func__, [&] {
    require(machine().libraries.contains(library), CUDA_ERROR_INVALID_HANDLE);
    const Kernel *kernel = machine().ptx_libraries.contains(library) ? &idle_kernel : find_kernel(&out(name));
    require(kernel, CUDA_ERROR_NOT_FOUND);
    out(result) = reinterpret_cast<CUkernel>(publish({kernel, library, nullptr}));
  });
}

CUresult cuKernelGetFunction(CUfunction *result, CUkernel kernel) {
  return enter(__func__, [&] {
    const std::shared_ptr<Context> context = current_context();
    Function function = look_up(machine().functions, reinterpret_cast<CUfunction>(kernel), "kernel");
    load(function.library, *context);
    function.context = context->root().shared_from_this();
    out(result) = publish(function);
  });
}

CUresult cuLaunchKernel(CUfunction handle, unsigned blocks, unsigned blocks_y, unsigned blocks_z, unsigned threads,
                        unsigned threads_y, unsigned threads_z, unsigned shared_bytes, CUstream stream_handle,
                        void **parameters, void **extra) {
  return enter(__func__, [&] {
    const std::shared_ptr<Stream> stream = find_stream(stream_handle);
    const std::shared_ptr<Context> context = stream->context;
    const Function function = look_up(machine().functions, handle, "kernel");
    require(!function.context || function.context.get() == &context->root(), CUDA_ERROR_INVALID_HANDLE);
    require(blocks >= 1 && blocks <= INT32_MAX && threads >= 1 && threads <= 1024 && shared_bytes <= 48 << 10);
    if (blocks_y != 1 || blocks_z != 1 || threads_y != 1 || threads_z != 1 || extra)
      misuse(CUDA_ERROR_NOT_SUPPORTED, "only one-dimensional launches with a parameter array are modelled");
    require(parameters && parameters[0]);
    load(function.library, *context);

    const auto *first = static_cast<const std::byte *>(parameters[0]);
    const auto run = [kernel = function.kernel, parameter = std::vector(first, first + function.kernel->parameter_size),
                      blocks, threads, context, queued_at = machine().serial] {
      Reach reach(*context, queued_at);
      log_launch(*kernel, *context);
      kernel->run(parameter.data(), blocks, threads, reach);
      return true;
    };
    enqueue(*stream, {context, run});
  });
}
