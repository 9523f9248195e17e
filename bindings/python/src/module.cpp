#include "array.hpp"
#include "array_format.hpp"
#include "context.hpp"
#include "event.hpp"
#include "names.hpp"
#include "plan.hpp"
#include "plugin.hpp"
#include "quantize.hpp"
#include "stream.hpp"
#include "tensor.hpp"
#include "texture.hpp"
#include "transfer.hpp"
#include "ucx.hpp"
#include "video.hpp"

NB_MODULE(_native, module) {
  using namespace dlf::python;

  // Transfers that are still in flight at exit keep their tensors on purpose.
  nb::set_leak_warnings(false);
  uint32_t version = dlf_version();
  module.attr("__version__") = nb::str("{}.{}.{}").format(version >> 16, version >> 8 & 255, version & 255);

  bind_names(module);
  bind_context(module);
  bind_plugins(module);
  bind_event(module);
  bind_tensor(module);
  bind_transfers(module);
  bind_quantize(module);
  bind_plan(module);
  bind_stream(module);
  bind_array_format(module);
  bind_array(module);
  bind_texture(module);
  bind_video(module);
  bind_ucx(module);
}
