// The tensors that the library allocates on a plugin's device, as a kind of memory. Flat copies fill and read them.
#pragma once
#include "support/added_memory.hpp"
#include "support/handles.hpp"

namespace suite {

class OwnMemory final : public AddedMemory {
public:
  explicit OwnMemory(std::string name) : name_(std::move(name)), context_(open_context(name_.c_str())) {}

  std::string name() const override { return name_; }
  DLDevice label() const override { return info_of(context()).device; }
  dlf_context *context() const override { return context_.get(); }
  bool has_handles() const override { return label().device_type != kDLOneAPI && label().device_type != kDLROCM; }

  std::shared_ptr<uint8_t> allocate(size_t size) const override {
    const int64_t extent = std::max<int64_t>(size, 1);
    const auto tensor = std::make_shared<Tensor>();
    must(dlf_tensor_alloc(context(), &byte_type, 1, &extent, Into(*tensor)));
    return {tensor, static_cast<uint8_t *>((*tensor)->dl_tensor.data)};
  }
  void read(void *data, Bytes &bytes) const override { copy(bytes.data(), {kDLCPU, 0}, data, label(), bytes.size()); }
  void write(void *data, const Bytes &bytes) const override {
    copy(data, label(), const_cast<uint8_t *>(bytes.data()), {kDLCPU, 0}, bytes.size());
  }

private:
  static constexpr DLDataType byte_type{kDLUInt, 8, 1};

  static void copy(void *dst, DLDevice to, void *src, DLDevice from, int64_t size) {
    const auto wrap = [&](void *data, DLDevice device) {
      const DLTensor view{data, device, 1, byte_type, &size};
      Tensor tensor;
      must(dlf_tensor_wrap(&view, 0, nullptr, nullptr, Into(tensor)));
      return tensor;
    };
    must(dlf_copy(wrap(dst, to).get(), wrap(src, from).get(), nullptr, nullptr));
  }

  std::string name_;
  Context context_;
};

} // namespace suite
