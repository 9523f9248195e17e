#include "limits.hpp"

#include "../plugin/device.hpp"
#include "pattern.hpp"

#include <algorithm>
#include <array>
#include <cstring>

namespace dlf::tool {
namespace {

bool on_gpu(const std::string &memory) { return memory == "cuda" || memory == "cuda_created"; }

// Two buffers whose pages have been touched.
struct Flat {
  Flat(Machine &machine, const std::string &to_memory, const std::string &from_memory, int64_t bytes)
      : to(allocate(machine.context(to_memory), dtype_named("uint8"), std::array{bytes})),
        from(allocate(machine.context(from_memory), dtype_named("uint8"), std::array{bytes})), bytes(bytes) {
    for (const dlf_tensor *tensor : {to.get(), from.get()})
      if (tensor->dl_tensor.device.device_type != kDLCUDA)
        fill_guard(machine.crew, static_cast<std::byte *>(tensor->dl_tensor.data), bytes);
  }
  void copy(int64_t begin, int64_t end) const {
    std::memcpy(static_cast<std::byte *>(to->dl_tensor.data) + begin,
                static_cast<std::byte *>(from->dl_tensor.data) + begin, end - begin);
  }

  Tensor to, from;
  int64_t bytes;
};

std::vector<Contender> host_limits(Machine &machine, int64_t bytes) {
  auto flat = std::make_shared<Flat>(machine, "cpu", "cpu", bytes);
  std::vector<Contender> limits{
      {"memcpy", [flat] { flat->copy(0, flat->bytes); }},
      {"flat dlf_copy", [flat] { check(dlf_copy(flat->to.get(), flat->from.get(), nullptr, nullptr)); }}};
  // Waking threads takes microseconds, which one thread needs for less than this.
  constexpr int64_t worth_threads = 64 << 10;
  if (bytes >= worth_threads)
    limits.push_back({"threaded memcpy", [flat, &machine] {
                        machine.crew.share(flat->bytes, [&](int64_t begin, int64_t end) { flat->copy(begin, end); });
                      }});
  return limits;
}

std::vector<Contender> flat_limits(Machine &machine, const std::string &to, const std::string &from, int64_t bytes) {
  auto flat = std::make_shared<Flat>(machine, to, from, bytes);
  const Driver &driver = machine.driver();
  dlf_options options{.struct_size = sizeof(options), .stream = info_of(machine.context("cuda")).stream};
  std::string kind = to == from ? "flat " : "pinned ";
  return {
      {kind + "cuMemcpyAsync",
       [flat, &driver] {
         driver.copy(flat->to->dl_tensor.data, flat->from->dl_tensor.data, flat->bytes);
         driver.wait();
       }},
      {kind + "dlf_copy", [flat, options] { check(dlf_copy(flat->to.get(), flat->from.get(), &options, nullptr)); }}};
}

// The job as flat pieces: one, or one for each scattered row.
std::vector<Contender> driver_limits(const Driver &driver, const Case &one, const dlf_tensor &to,
                                     const dlf_tensor &from) {
  struct Pieces {
    std::vector<void *> to, from;
    std::vector<size_t> bytes;
  };
  auto pieces = std::make_shared<Pieces>();
  auto add = [&](int64_t to_row, int64_t from_row, int64_t bytes) {
    pieces->to.push_back(static_cast<std::byte *>(to.dl_tensor.data) + to_row * bytes);
    pieces->from.push_back(static_cast<std::byte *>(from.dl_tensor.data) + from_row * bytes);
    pieces->bytes.push_back(bytes);
  };
  if (one.from.rows.empty())
    add(0, 0, bytes_of(from));
  for (size_t i = 0; i < one.from.rows.size(); ++i)
    add(one.to.rows[i], one.from.rows[i], bytes_of(from) / one.from.stored.front());

  std::vector<Contender> limits{{"cuMemcpyAsync", [pieces, &driver] {
                                   for (size_t i = 0; i < pieces->to.size(); ++i)
                                     driver.copy(pieces->to[i], pieces->from[i], pieces->bytes[i]);
                                   driver.wait();
                                 }}};
  if (pieces->to.size() > 1 && driver.has_batches())
    limits.push_back({"cuMemcpyBatchAsync", [pieces, &driver] {
                        driver.copy_batch(pieces->to, pieces->from, pieces->bytes);
                        driver.wait();
                      }});
  return limits;
}

// The plugin's plain slot, which is its runtime's own copy call, on a device and a buffer of its own.
std::vector<Contender> plugin_limits(const dlf_plugin &table, const dlf_tensor &host, bool upload) {
  struct Far {
    Far(const dlf_plugin &table, int64_t bytes) : device(table, 0), buffer(device.allocate(bytes)) {}
    PluginDevice device;
    PluginDevice::Buffer buffer;
  };
  auto far = std::make_shared<Far>(table, bytes_of(host));
  auto with = [&](auto slot) {
    return [far, slot, &host] { far->device.call(slot, far->buffer.get(), 0, bytes_of(host), host.dl_tensor.data); };
  };
  // Pages that were never written might all be one page of zeros.
  with (&dlf_plugin::write)();
  return {upload ? Contender{"the plugin's write", with(&dlf_plugin::write)}
                 : Contender{"the plugin's read", with(&dlf_plugin::read)}};
}

} // namespace

std::vector<Contender> limits_of(Machine &machine, const Workload &workload, const Case &one, const dlf_tensor &to,
                                 const dlf_tensor &from) {
  if (bool upload = workload.from == "cpu"; workload.plugin)
    return plugin_limits(*workload.plugin, upload ? from : to, upload);
  if (workload.against_driver)
    return driver_limits(machine.driver(), one, to, from);
  int64_t read = one.from.count() * from.dl_tensor.dtype.bits / 8,
          written = one.to.count() * to.dl_tensor.dtype.bits / 8;
  if (on_gpu(workload.from) && on_gpu(workload.to))
    return flat_limits(machine, "cuda", "cuda", (read + written) / 2);
  // Only the narrower type has to cross the link.
  if (on_gpu(workload.to))
    return flat_limits(machine, "cuda", "cuda_host", std::min(read, written));
  if (on_gpu(workload.from))
    return flat_limits(machine, "cuda_host", "cuda", std::min(read, written));
  return host_limits(machine, (read + written) / 2);
}

} // namespace dlf::tool
