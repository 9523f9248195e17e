// CUDA arrays and their formats. Part of <dlferry/dlferry.hpp>.
#pragma once
#include <dlferry/cpp/transfer.hpp>

namespace dlferry {

// Every CUarray_format that the library knows.
inline std::vector<uint32_t> array_formats() {
  std::vector<uint32_t> formats;
  while (const uint32_t format = dlf_cuda_format_at(formats.size()))
    formats.push_back(format);
  return formats;
}

inline dlf_cuda_format_info array_format_info(uint32_t format) {
  auto info = detail::sized<dlf_cuda_format_info>();
  check(dlf_cuda_format_get_info(format, &info));
  return info;
}

// `name` is that of cuda.h, without CU_AD_FORMAT_: "BC7_UNORM".
inline uint32_t parse_array_format(const std::string &name) {
  for (const uint32_t format : array_formats())
    if (name == array_format_info(format).name)
      return format;
  detail::invalid("\"" + name + "\" is no array format; names are those of cuda.h, as in UNORM_INT8X4");
}

inline uint32_t array_format_for(DLDataType dtype, uint32_t channels = 0, bool normalized = false) {
  uint32_t format = 0;
  check(dlf_cuda_format_for(&dtype, channels, normalized, &format));
  return format;
}

// The descriptions are those of cuda.h, whose struct_size is filled in here.
class Array {
public:
  using Origin = std::array<uint64_t, 3>; // x, y and z, in texels

  Array() = default;
  Array(Array &&) noexcept = default;
  Array &operator=(Array &&) noexcept = default;
  explicit Array(dlf_cuda_array *owned) : array_(owned, dlf_cuda_array_release) {}
  Array(const Context &context, dlf_cuda_array_desc desc) {
    desc = detail::sized(desc);
    *this = made(dlf_cuda_array_create, context.get(), &desc);
  }
  static Array adopt(const Context &context, void *cu_array) {
    return made(dlf_cuda_array_adopt, context.get(), cu_array);
  }

  Array part(uint32_t level, uint32_t plane = 0) const { return made(dlf_cuda_array_part, get(), level, plane); }
  dlf_cuda_array_desc desc() const { return described().first; }
  void *native() const { return described().second; }

  void write(const Tensor &src, const Origin &origin = {}, const Options &options = {}) const {
    const detail::Transfer transfer(options);
    check(dlf_cuda_array_write(get(), origin.data(), transfer.pass(&src), &transfer.options, nullptr));
  }
  void read(const Tensor &dst, const Origin &origin = {}, const Options &options = {}) const {
    const detail::Transfer transfer(options);
    check(dlf_cuda_array_read(transfer.pass(&dst), get(), origin.data(), &transfer.options, nullptr));
  }
  // These return before they have finished only with `background`. The event keeps the array too.
  Event write_async(const Tensor &src, const Origin &origin = {}, const Options &options = {}) const {
    detail::Transfer transfer(options, true);
    transfer.keep(array_);
    return transfer.started(
        dlf_cuda_array_write(get(), origin.data(), transfer.pass(&src), &transfer.options, transfer.done()));
  }
  Event read_async(const Tensor &dst, const Origin &origin = {}, const Options &options = {}) const {
    detail::Transfer transfer(options, true);
    transfer.keep(array_);
    return transfer.started(
        dlf_cuda_array_read(transfer.destination(dst), get(), origin.data(), &transfer.options, transfer.done()));
  }

  uint64_t texture(dlf_cuda_texture_desc desc = {}) const {
    desc = detail::sized(desc);
    uint64_t object = 0;
    check(dlf_cuda_array_get_texture(get(), &desc, &object));
    return object;
  }
  uint64_t surface() const {
    uint64_t object = 0;
    check(dlf_cuda_array_get_surface(get(), &object));
    return object;
  }

  dlf_cuda_array *get() const { return detail::alive(array_, "the array"); }
  explicit operator bool() const noexcept { return array_ != nullptr; }

private:
  static Array made(auto function, auto... arguments) {
    dlf_cuda_array *array = nullptr;
    check(function(arguments..., &array));
    return Array(array);
  }
  std::pair<dlf_cuda_array_desc, void *> described() const {
    std::pair<dlf_cuda_array_desc, void *> result{detail::sized<dlf_cuda_array_desc>(), nullptr};
    check(dlf_cuda_array_get_desc(get(), &result.first, &result.second));
    return result;
  }

  std::shared_ptr<dlf_cuda_array> array_; // shared with events only
};

} // namespace dlferry
