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

// A plugin's device apart from the library's, with buffers of one size.
struct PluginBuffers {
  PluginBuffers(const dlf_plugin &table, int64_t bytes, int count) : device(table, 0) {
    // Pages that were never written might all be one page of zeros.
    const Bytes ones(std::min<int64_t>(bytes, 4 << 20), 1);
    for (int i = 0; i < count; ++i) {
      void *data = buffers.emplace_back(device.allocate(bytes)).get();
      for (int64_t at = 0; at < bytes; at += std::ssize(ones))
        device.call(&dlf_plugin::write, data, at, std::min(std::ssize(ones), bytes - at), ones.data());
    }
  }

  PluginDevice device;
  std::vector<PluginDevice::Buffer> buffers;
};

// The plugin's plain slot, which is its runtime's own copy call. `host` is kept alive.
Contender plugin_link_limit(const dlf_plugin &table, const std::shared_ptr<void> &host, int64_t bytes, bool upload) {
  auto far = std::make_shared<PluginBuffers>(table, bytes, 1);
  auto with = [&](auto slot) {
    return [far, slot, host, bytes] { far->device.call(slot, far->buffers[0].get(), 0, bytes, host.get()); };
  };
  return upload ? Contender{"the plugin's write", with(&dlf_plugin::write)}
                : Contender{"the plugin's read", with(&dlf_plugin::read)};
}

Contender plugin_copy_limit(const dlf_plugin &table, int64_t bytes) {
  auto far = std::make_shared<PluginBuffers>(table, bytes, 2);
  return {"the plugin's copy", [far, bytes] {
            far->device.call(&dlf_plugin::copy, nullptr, far->buffers[0].get(), 0, far->buffers[1].get(), 0, bytes);
            if (far->device.table.synchronize)
              far->device.call(&dlf_plugin::synchronize, nullptr);
          }};
}

Contender plugin_limit(const Workload &workload, const Case &one, const dlf_tensor &to, const dlf_tensor &from) {
  if (workload.from == workload.to)
    return plugin_copy_limit(*workload.plugin, one.to.count() * to.dl_tensor.dtype.bits / 8);
  const bool upload = workload.from == "cpu";
  const dlf_tensor &host = upload ? from : to;
  if (!workload.against_whole)
    return plugin_link_limit(*workload.plugin, {std::shared_ptr<void>(), host.dl_tensor.data}, bytes_of(host), upload);
  auto whole = std::make_shared<Bytes>(bytes_of(upload ? to : from), 1);
  return plugin_link_limit(*workload.plugin, {whole, whole->data()}, std::ssize(*whole), upload);
}

} // namespace

std::vector<Contender> limits_of(Machine &machine, const Workload &workload, const Case &one, const dlf_tensor &to,
                                 const dlf_tensor &from) {
  if (workload.plugin)
    return {plugin_limit(workload, one, to, from)};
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
