#include "routes.hpp"

#include <array>
#include <bit>

namespace suite {
namespace {

Operand in_place_floats(const Operand &operand) {
  Layout layout = operand.layout();
  layout.dtype = dtype("float32");
  return operand.view(layout);
}

Operand half_of(const Operand &operand, int64_t which) {
  Layout layout = operand.layout();
  layout.shape[0] /= 2;
  layout.origin += which * layout.shape[0] * layout.strides[0] * sizeof(Word);
  return operand.view(layout);
}

} // namespace

bool is_on_host(Memory memory) {
  const DLDeviceType type = label_of(memory).device_type;
  return type == kDLCPU || type == kDLCUDAHost;
}

bool Route::direct() const {
  if (form == Form::overlapping || dst == Memory::pageable || src == Memory::pageable)
    return false;
  if (is_on_host(dst) || is_on_host(src))
    return is_on_host(dst) != is_on_host(src);
  return label_of(dst).device_id == label_of(src).device_id;
}

CUcontext Route::home() const { return context_holding(is_on_host(dst) ? src : dst); }

std::ostream &operator<<(std::ostream &stream, const Route &route) {
  constexpr std::array forms{"flat", "turned", "overlapping", "indexed", "batch"};
  return stream << forms[static_cast<size_t>(route.form)] << ", from " << route.src << " to " << route.dst;
}

std::vector<Route> routes() {
  std::vector<Route> all;
  for (const Memory dst : memories()) {
    all.push_back({dst, dst, Form::overlapping});
    for (const Memory src : memories())
      for (const Form form : {Form::flat, Form::turned, Form::indexed, Form::batch})
        all.push_back({dst, src, form});
  }
  return all;
}

std::vector<Route> direct_routes() {
  std::vector<Route> all = routes();
  std::erase_if(all, [](const Route &route) { return !route.direct(); });
  return all;
}

std::vector<Route> staged_routes() {
  std::vector<Route> all = routes();
  std::erase_if(all, [](const Route &route) { return route.direct(); });
  return all;
}

Trip::Trip(const Route &route)
    : route(route), src(words(route.src, 1, route.form == Form::turned)),
      dst(route.form == Form::overlapping ? in_place_floats(src) : words(route.dst, 0)) {}

dlf_error *Trip::call(const dlf_options &options, dlf_event **done) const {
  if (route.form == Form::indexed) {
    const Operand index(Memory::pageable, dense(dtype("int32"), {word_rows}), {7, 0, 6, 1, 5, 2, 4, 3});
    // No other transfer may need it after the call.
    if (options.flags & DLF_BACKGROUND)
      kept_index = index;
    return dlf_copy_indexed(dst.get(), index.get(), src.get(), nullptr, &options, done);
  }
  if (route.form == Form::batch) {
    const std::array halves{half_of(dst, 0), half_of(dst, 1), half_of(src, 0), half_of(src, 1)};
    const std::array<const dlf_tensor *, 4> tensors{halves[0].get(), halves[1].get(), halves[2].get(), halves[3].get()};
    return dlf_copy_batch(2, tensors.data(), &tensors[2], &options, done);
  }
  return dlf_copy(dst.get(), src.get(), &options, done);
}

Word Trip::arrival(Word value) const {
  return route.form == Form::overlapping ? std::bit_cast<Word>(static_cast<float>(value)) : value;
}

void Trip::warm_up(const dlf_options &options) const {
  const Bytes dst_before = dst.bytes();
  Event done;
  must(call(options, Into(done)));
  wait(done.get());
  dst.set_bytes(dst_before);
}

} // namespace suite
