#include "backends/cuda/array.hpp"

#include "backends/cuda/array_rules.hpp"
#include "backends/cuda/kernels/table.hpp"
#include "backends/cuda/registry.hpp"
#include "backends/cuda/submit.hpp"
#include "core/error.hpp"

#include <map>

namespace dlf::cuda {
namespace {

// After our own checks, INVALID_VALUE means a rule that only this driver or GPU has.
void check_accepted(CUresult result, const char *function, const ArrayDesc &desc) {
  if (result == CUDA_SUCCESS)
    return;
  const std::string call = text("{} for a {} x {} x {} array of {} with the flags {:#x}", function, desc.width,
                                desc.height, desc.depth, desc.format->name, desc.flags);
  if (result == CUDA_ERROR_INVALID_VALUE)
    throw Error(Code::invalid_argument, text("the driver refuses {}", call), result);
  throw_result(result, call.c_str());
}

// A context is current.
void launch_over(const Stream &stream, KernelId kernel, const ArrayRectangle &rectangle) {
  launch(static_cast<CUstream>(stream.handle),
         {static_cast<size_t>(kernel), rectangle.blocks(), block_threads, &rectangle});
}

void copy_by_driver(const Stream &stream, const Array &array, const Box &cells, const Pitched &memory,
                    Direction direction) {
  const bool writes = direction == Direction::into_array;
  const CUmemorytype linear = on_host(memory.place.memory) ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
  const int64_t cell_bytes = array.desc().cell_bytes();
  CUDA_MEMCPY3D copy{.srcMemoryType = writes ? linear : CU_MEMORYTYPE_ARRAY,
                     .dstMemoryType = writes ? CU_MEMORYTYPE_ARRAY : linear};
  (writes ? copy.dstArray : copy.srcArray) = static_cast<CUarray>(array.native());
  (writes ? copy.dstXInBytes : copy.srcXInBytes) = cells.origin[0] * cell_bytes;
  (writes ? copy.dstY : copy.srcY) = cells.origin[1];
  (writes ? copy.dstZ : copy.srcZ) = cells.origin[2];
  // Each end reads only the address that its type names.
  copy.srcHost = copy.dstHost = memory.place.pointer();
  copy.srcDevice = copy.dstDevice = memory.place.address();
  (writes ? copy.srcPitch : copy.dstPitch) = memory.row_bytes;
  (writes ? copy.srcHeight : copy.dstHeight) = memory.slice_rows;
  copy.WidthInBytes = cells.extent[0] * cell_bytes;
  copy.Height = cells.extent[1];
  copy.Depth = cells.extent[2];
  driver().Memcpy3DAsync(&copy, static_cast<CUstream>(stream.handle));
}

class DriverArray final : public Array, public std::enable_shared_from_this<DriverArray> {
public:
  explicit DriverArray(Device &context, DriverArray *parent = nullptr)
      : hold_(Context::of(&context).home().hold()), parent_(parent) {}
  DriverArray(const DriverArray &) = delete;
  DriverArray &operator=(const DriverArray &) = delete;

  ~DriverArray() override {
    parts_.clear(); // their objects go before the memory
    // An array that is only borrowed, and has no objects, leaves nothing to do in a context that may be gone.
    if (!owned_ && !surface_ && textures_.empty())
      return;
    context().free([textures = std::move(textures_), surface = surface_, owned = owned_, levels = desc_.levels,
                    plain = handle(), mipmapped = mipmapped()] {
      if (surface || !textures.empty()) // which the application's queued kernels may use
        try_to_wait_for_current_context();
      for (const auto &[sampling, texture] : textures)
        driver().TexObjectDestroy.raw(texture);
      if (surface)
        driver().SurfObjectDestroy.raw(*surface);
      if (owned)
        levels ? driver().MipmappedArrayDestroy.raw(mipmapped) : driver().ArrayDestroy.raw(plain);
    });
  }

  void create(const ArrayDesc &wanted) {
    context().enter([&] {
      desc_ = checked_desc(wanted, context().ordinal());
      CUresult result = try_to_create();
      if (result == CUDA_ERROR_OUT_OF_MEMORY) {
        empty_all_caches();
        result = try_to_create();
      }
      check_accepted(result, desc_.levels ? driver().MipmappedArrayCreate.name : driver().Array3DCreate.name, desc_);
      owned_ = true;
    });
  }

  void borrow(CUarray array) {
    context().enter([&] {
      CUDA_ARRAY3D_DESCRIPTOR found{.Format = CU_AD_FORMAT_MAX};
      const CUresult result = driver().Array3DGetDescriptor.raw(&found, array);
      if (result == CUDA_ERROR_INVALID_HANDLE || result == CUDA_ERROR_INVALID_VALUE)
        throw Error(Code::invalid_argument, "cu_array is no live CUarray; of a mipmapped array, adopt a level", result);
      driver().Array3DGetDescriptor.check(result);
      desc_ = {&array_format(found.Format), found.Width, found.Height, found.Depth, found.NumChannels, found.Flags};
      native_ = array;
    });
  }

  Device &owner() const override { return *hold_; }

  std::shared_ptr<Array> part(uint32_t level, uint32_t plane) override {
    if (level >= std::max(desc_.levels, 1U))
      invalid("level is {}, but the array's last level is {}", level, std::max(desc_.levels, 1U) - 1);
    if (plane >= desc_.format->planes)
      invalid("plane is {}, but the last plane of {} is {}", plane, desc_.format->name, desc_.format->planes - 1);
    if (desc_.levels == 0 && !planar())
      return {whole().shared_from_this(), this};
    CUarray array = nullptr;
    context().enter([&] {
      planar() ? driver().ArrayGetPlane(&array, handle(), plane)
               : driver().MipmappedArrayGetLevel(&array, mipmapped(), level);
    });
    auto made = std::make_unique<DriverArray>(context(), this);
    made->borrow(array);
    const std::scoped_lock lock(mutex_);
    return {whole().shared_from_this(), parts_.try_emplace({level, plane}, std::move(made)).first->second.get()};
  }

  uint64_t surface() override {
    if (desc_.levels > 0 || planar())
      invalid("a surface is one {}; use that part of the array", planar() ? "plane" : "level");
    if (!(desc_.flags & CUDA_ARRAY3D_SURFACE_LDST))
      invalid("the array is no surface; make it as one, with CUDA_ARRAY3D_SURFACE_LDST");
    CUsurfObject object = 0;
    context().enter([&] {
      const std::scoped_lock lock(mutex_);
      if (!surface_) {
        const CUDA_RESOURCE_DESC source = resource();
        check_accepted(driver().SurfObjectCreate.raw(&object, &source), driver().SurfObjectCreate.name, desc_);
        surface_ = object;
      }
      object = *surface_;
    });
    return object;
  }

  uint64_t texture(Sampling sampling) override {
    if (planar())
      invalid("a texture is one plane of {}; use that part of the array", desc_.format->name);
    sampling = checked_sampling(sampling, desc_);
    CUtexObject object = 0;
    context().enter([&] {
      const std::scoped_lock lock(mutex_);
      // The entry comes first, so that nothing can fail once the object exists.
      const auto [entry, is_new] = textures_.try_emplace(sampling);
      if (const CUresult result = is_new ? try_to_create(entry->second, sampling) : CUDA_SUCCESS) {
        textures_.erase(entry);
        check_accepted(result, driver().TexObjectCreate.name, desc_);
      } else {
        object = entry->second;
      }
    });
    return object;
  }

  bool reaches(const Pitched &memory) const override {
    const Place &place = memory.place;
    if (place.memory != Memory::pinned && !(on_gpu(place.memory) && place.owner->shares_memory_with(context())))
      return false;
    return !place.spans_ranges && (place.address() | memory.row_bytes) % desc_.cell_bytes() == 0 &&
           std::max(memory.row_bytes, memory.slice_rows) <=
               device_attribute(context().ordinal(), CU_DEVICE_ATTRIBUTE_MAX_PITCH);
  }

  void copy(const Stream &stream, const Box &cells, const Pitched &memory, Direction direction) override {
    // Whatever has become of the stream's context, the array's must still be there.
    context().require_usable();
    Context &runner = Context::of(stream.device);
    if (!suits_kernel(runner, cells, memory)) {
      runner.enter([&] { copy_by_driver(stream, *this, cells, memory, direction); });
      return;
    }
    const auto vectors = [&](int64_t count) { return count * desc_.cell_bytes() / ArrayRectangle::step_bytes; };
    const Box box{{vectors(cells.origin[0]), cells.origin[1]}, {vectors(cells.extent[0]), cells.extent[1]}};
    const ArrayRectangle rectangle = rectangle_of(surface(), box, memory);
    const KernelId kernel = direction == Direction::into_array ? KernelId::store_surface : KernelId::load_surface;
    runner.enter([&] { launch_over(stream, kernel, rectangle); });
  }

  bool decodes_on(Device &runner) override {
    return desc_.two_dimensional() && &runner.home() == &context() && can_make([&] { texture({}); });
  }

  void decode(const Stream &stream, const Box &texels, const Place &to) override {
    const ArrayRectangle rectangle =
        rectangle_of(texture({}), texels, Pitched::dense(to, texels, ArrayRectangle::step_bytes));
    Context &runner = Context::of(stream.device);
    runner.load_kernels();
    runner.enter([&] { launch_over(stream, KernelId::fetch_texels, rectangle); });
  }

private:
  Context &context() const { return Context::of(hold_.get()); }
  CUarray handle() const { return static_cast<CUarray>(native_); }
  CUmipmappedArray mipmapped() const { return static_cast<CUmipmappedArray>(native_); }
  bool planar() const { return desc_.format->kind == ArrayFormat::planar; }
  DriverArray &whole() { return parent_ ? parent_->whole() : *this; }

  // An adopted array may be another context's. The driver copies to and from that, but makes no object for it here.
  bool can_make(FunctionRef<void()> object) {
    try {
      object();
      return true;
    } catch (const Error &error) {
      if (whole().owned_ || error.code == Code::device_lost)
        throw;
      return false;
    }
  }

  static ArrayRectangle rectangle_of(uint64_t object, const Box &box, const Pitched &memory) {
    const auto narrow = [](int64_t value) { return static_cast<uint32_t>(value); };
    return {object,
            memory.place.address(),
            static_cast<uint64_t>(memory.row_bytes),
            narrow(box.origin[0]),
            narrow(box.origin[1]),
            narrow(box.extent[0]),
            narrow(box.extent[1])};
  }

  CUresult try_to_create() {
    const CUDA_ARRAY3D_DESCRIPTOR wanted{desc_.width,    desc_.height,
                                         desc_.depth,    static_cast<CUarray_format>(desc_.format->number),
                                         desc_.channels, desc_.flags};
    CUarray array = nullptr;
    CUmipmappedArray levels = nullptr;
    const CUresult result = desc_.levels ? driver().MipmappedArrayCreate.raw(&levels, &wanted, desc_.levels)
                                         : driver().Array3DCreate.raw(&array, &wanted);
    native_ = desc_.levels ? static_cast<void *>(levels) : array;
    return result;
  }

  CUresult try_to_create(CUtexObject &object, const Sampling &sampling) const {
    CUDA_TEXTURE_DESC wanted{};
    for (size_t i = 0; i < sampling.address_modes.size(); i++)
      wanted.addressMode[i] = static_cast<CUaddress_mode>(sampling.address_modes[i]);
    wanted.filterMode = wanted.mipmapFilterMode = static_cast<CUfilter_mode>(sampling.filter);
    wanted.flags = sampling.flags;
    wanted.maxMipmapLevelClamp = static_cast<float>(std::max(desc_.levels, 1U) - 1);
    const CUDA_RESOURCE_DESC source = resource();
    return driver().TexObjectCreate.raw(&object, &source, &wanted, nullptr);
  }

  CUDA_RESOURCE_DESC resource() const {
    CUDA_RESOURCE_DESC resource{};
    resource.resType = desc_.levels ? CU_RESOURCE_TYPE_MIPMAPPED_ARRAY : CU_RESOURCE_TYPE_ARRAY;
    if (desc_.levels)
      resource.res.mipmap.hMipmappedArray = mipmapped();
    else
      resource.res.array.hArray = handle();
    return resource;
  }

  // In a prototype on an H100, 16-byte surface stores were nearly three times as fast as the driver's copy from device
  // memory.
  bool suits_kernel(Context &runner, const Box &cells, const Pitched &memory) {
    const int64_t x_bytes = (cells.origin[0] | cells.extent[0]) * desc_.cell_bytes();
    if (!(desc_.flags & CUDA_ARRAY3D_SURFACE_LDST) || !desc_.two_dimensional() || desc_.format->video ||
        &runner.home() != &context() || on_host(memory.place.memory) ||
        (memory.place.address() | memory.row_bytes | x_bytes) % ArrayRectangle::step_bytes != 0)
      return false;
    try {
      runner.load_kernels();
    } catch (const Error &error) {
      // Arrays work even on a GPU that cannot run our kernels.
      if (error.code == Code::device_lost)
        throw;
      return false;
    }
    return can_make([&] { surface(); });
  }

  std::shared_ptr<Device> hold_;
  DriverArray *parent_;
  bool owned_ = false;
  std::mutex mutex_;
  std::optional<CUsurfObject> surface_;
  std::map<Sampling, CUtexObject> textures_;
  std::map<std::pair<uint32_t, uint32_t>, std::unique_ptr<DriverArray>> parts_; // by level and plane
};

} // namespace

std::shared_ptr<Array> create_array(Device &context, const ArrayDesc &wanted) {
  auto array = std::make_shared<DriverArray>(context);
  array->create(wanted);
  return array;
}

std::shared_ptr<Array> adopt_array(Device &context, void *cu_array) {
  auto array = std::make_shared<DriverArray>(context);
  array->borrow(static_cast<CUarray>(cu_array));
  return array;
}

} // namespace dlf::cuda
