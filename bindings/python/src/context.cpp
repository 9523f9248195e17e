#include "context.hpp"

#include "names.hpp"

#include <dlferry/cuda.h>

#include <array>
#include <map>
#include <memory>
#include <utility>

namespace dlf::python {
namespace {

using namespace nb::literals;

constexpr std::array<std::pair<int32_t, const char *>, 2> mechanisms{
    {{DLF_CUDA_PARTITION_GREEN, "green"}, {DLF_CUDA_PARTITION_EXEC_AFFINITY, "exec_affinity"}}};

class Context {
public:
  explicit Context(ContextRef context) : context_(std::move(context)) {}

  ContextRef retain() const {
    if (!context_)
      invalid("the context is closed");
    return context_;
  }
  bool closed() const { return !context_; }
  void close() { context_.reset(); }

private:
  ContextRef context_;
};

// For contexts that are destroyed with their last reference, which waits for their kernels.
void release_without_gil(dlf_context *context) {
  WithoutGil released;
  dlf_context_release(context);
}

template <class Make> ContextRef make_context(const Make &make, void (*release)(dlf_context *) = dlf_context_release) {
  dlf_context *context = nullptr;
  check(without_gil([&] { return make(&context); }));
  return {context, release};
}

// The plugin devices that calls have named, since one takes many milliseconds to start. They are never closed at exit,
// when their runtimes may be gone. The GIL guards it.
std::map<std::string, ContextRef> &named_devices() {
  static auto &devices = *std::make_unique<std::map<std::string, ContextRef>>().release();
  return devices;
}

// Opening the host costs more than a small copy. A GPU's context is opened afresh, since the program may reset it.
const ContextRef &cpu_context() {
  static const ContextRef cpu = [] {
    dlf_context *context = nullptr;
    check(dlf_context_open("cpu", &context));
    return ContextRef(context, dlf_context_release);
  }();
  return cpu;
}

ContextRef open_context(const std::string &name) {
  if (name == "cpu")
    return cpu_context();
  return make_context([&](dlf_context **context) { return dlf_context_open(name.c_str(), context); });
}

dlf_context_info info_of(const ContextRef &context) {
  dlf_context_info info{.struct_size = sizeof(info), .device = {kDLCPU, 0}};
  check(without_gil([&] { return dlf_context_get_info(context.get(), &info); }));
  return info;
}

nb::str description_of(const Context &self) {
  ContextRef context = self.retain();
  return nb::str(info_of(context).description);
}

struct Sms {
  uint32_t count = 0;
  int32_t mechanism = DLF_CUDA_PARTITION_NONE;
};

Sms sms_of(const Context &self) {
  Sms sms;
  check(dlf_cuda_context_get_sms(self.retain().get(), &sms.count, &sms.mechanism));
  return sms;
}

nb::object mechanism_of(const Context &self) {
  int32_t mechanism = sms_of(self).mechanism;
  for (auto [code, name] : mechanisms)
    if (code == mechanism)
      return nb::str(name);
  return nb::none();
}

int32_t mechanism_named(const nb::str &mechanism) {
  for (auto [code, name] : mechanisms)
    if (mechanism.equal(nb::str(name)))
      return code;
  invalid("mechanism is {!r:.80}; it must be 'green' or 'exec_affinity'", mechanism);
}

Context adopt(nb::handle device, uintptr_t native) {
  std::string name = device_name_of(device);
  // One that is open only for our sake would compete with this one for the program's own buffers.
  named_devices().clear();
  return Context(make_context(
      [&](dlf_context **context) { return dlf_context_adopt(name.c_str(), std::bit_cast<void *>(native), context); },
      release_without_gil));
}

Context create(int32_t gpu, uint32_t flags) {
  return Context(make_context([&](dlf_context **context) { return dlf_cuda_context_create(gpu, flags, context); },
                              release_without_gil));
}

nb::list partition(nb::handle sm_counts, int32_t gpu, const nb::str &mechanism) {
  int32_t code = mechanism_named(mechanism);
  std::vector<int64_t> asked = integers_of(sm_counts, "sm_counts", 0, UINT32_MAX);
  std::vector<uint32_t> counts(asked.begin(), asked.end());
  std::vector<dlf_context *> made(counts.size());
  check(without_gil([&] { return dlf_cuda_partition(gpu, code, counts.size(), counts.data(), made.data()); }));
  nb::list contexts;
  for (dlf_context *context : made)
    contexts.append(Context({context, release_without_gil}));
  return contexts;
}

void trim(const Context &self) {
  ContextRef context = self.retain();
  check(without_gil([&] { return dlf_context_trim(context.get()); }));
}

} // namespace

ContextRef context_of(nb::handle device) {
  if (nb::isinstance<Context>(device))
    return nb::cast<const Context &>(device).retain();
  std::string name = device_name_of(device);
  // The library shares a device that is still open, and replaces one that was lost.
  ContextRef context = open_context(name);
  std::string_view kind = std::string_view(name).substr(0, name.find(':'));
  if (kind != "cpu" && kind != "cuda" && kind != "cuda_host" && kind != "cuda_managed")
    named_devices()[name] = context;
  return context;
}

bool is_cpu(const dlf_context *context) { return context == cpu_context().get(); }

void bind_context(nb::module_ &module) {
  nb::class_<Context>(module, "Context", nb::is_final(), "A place where tensors live and transfers run.")
      .def(
          "__init__",
          [](Context *self, nb::handle device) {
            std::construct_at(self, nb::isinstance<Context>(device) ? context_of(device)
                                                                    : open_context(device_name_of(device)));
          },
          "device"_a,
          "Opens 'cpu', 'cuda', 'cuda_host' or 'cuda_managed', with an index if need be, as in 'cuda:1'. The CUDA "
          "names use the primary context, as PyTorch and CuPy do.")
      .def_static("adopt", adopt, "device"_a, "native"_a,
                  "Borrows the program's own CUcontext, which must outlive everything that is made from it.")
      .def_static("create", create, "gpu"_a = 0, nb::kw_only(), "flags"_a = 0,
                  "A new CUcontext, made with cuCtxCreate's flags.")
      .def_static("partition", partition, "sm_counts"_a, "gpu"_a = 0, nb::kw_only(), "mechanism"_a = "green",
                  "One context for each count of SMs, or none. Counts are rounded up, and one may be 0 for all the "
                  "SMs that are left. 'green' reserves them; 'exec_affinity' is only a cap, and needs MPS.")
      .def_prop_ro(
          "device", [](const Context &self) { return name_of(info_of(self.retain()).device); },
          "The label of the tensors that are allocated here.")
      .def_prop_ro("description", description_of)
      .def_prop_ro(
          "native", [](const Context &self) { return std::bit_cast<uintptr_t>(info_of(self.retain()).native); },
          "The CUcontext; 0 for the CPU.")
      .def_prop_ro(
          "stream", [](const Context &self) { return std::bit_cast<uintptr_t>(info_of(self.retain()).stream); },
          "The context's own non-blocking stream, which lives as long as it does; 0 for the CPU.")
      .def_prop_ro(
          "sm_count", [](const Context &self) { return sms_of(self).count; }, "The SMs that were granted.")
      .def_prop_ro("mechanism", mechanism_of, "What limits the SMs; None for a context that has the whole GPU.")
      .def("trim", trim, "Gives cached memory back to the driver. It may wait for running kernels.")
      .def("close", &Context::close, "Releases the context, and a partition's SMs. Its tensors stay valid.")
      .def("__enter__", [](nb::handle_t<Context> self) { return nb::borrow(self); })
      .def("__exit__", [](Context &self, const nb::args &) { self.close(); })
      .def("__repr__", [](const Context &self) {
        return nb::str("<dlferry.Context: {}>").format(self.closed() ? nb::str("closed") : description_of(self));
      });
}

} // namespace dlf::python
