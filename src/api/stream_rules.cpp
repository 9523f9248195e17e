#include "api/stream_rules.hpp"

#include "backends/cuda/backend.hpp"
#include "backends/plugin/context.hpp"
#include "core/error.hpp"

namespace dlf {
namespace {

bool is_plugin(const Device *context) { return context && context->kind() == Device::Kind::plugin; }

template <class T, size_t N> void add_once(SmallVector<T, N> &values, const T &value) {
  if (std::ranges::find(values, value) == values.end())
    values.push_back(value);
}

} // namespace

Stream stream_of(Device *context, void *handle) {
  return is_plugin(context) ? plugin::Context::of(context).stream(handle) : cuda::find_stream(handle, context);
}

StreamRules::Operand StreamRules::operand_of(const View &view) {
  Device *context = view.place.owner == &host_device() ? nullptr : view.place.owner;
  const bool is_on_host = on_host(view.place.memory);
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): a view's name is a literal
  return {context, is_on_host, context && !(is_on_host && view.label.device_type == kDLCPU), view.name.data()};
}

// The context that a stream belongs to, given the tensor that it orders: the other one's, if that tensor is host
// memory.
Device *StreamRules::context_near(const Operand &ordered, const Operand &other) {
  for (const Operand *operand : {&ordered, &other})
    if (!operand->on_host)
      return operand->context;
  return ordered.context ? ordered.context : other.context;
}

void StreamRules::add_pair(const View &dst, const View &src) { add_once(pairs_, {operand_of(dst), operand_of(src)}); }

void StreamRules::add_input(const View &input, const View &dst, const View &src) {
  if (const Operand operand = operand_of(input); operand.context)
    add_once(inputs_, {operand, context_near(operand_of(dst), operand_of(src))});
}

void StreamRules::for_each_context(FunctionRef<void(Device &)> visit) const {
  for (const Pair &pair : pairs_)
    for (Device *context : {pair.dst.context, pair.src.context})
      if (context)
        visit(*context);
  for (const Input &input : inputs_)
    visit(*input.operand.context);
}

class StreamRules::Reader {
public:
  Reader(const RunOptions &options, Ordering &ordering) : options_(options), ordering_(ordering) {}

  void add_pair(const Operand &dst, const Operand &src) {
    Device *ordered = context_near(dst, src);
    const bool on_a_device = !dst.on_host || !src.on_host;
    if (options_.stream != DLF_STREAM_NONE && (options_.stream || on_a_device)) {
      const Stream stream = read(named_, options_.stream, ordered);
      if (on_a_device && !stream.device->shares_memory_with(*ordered))
        invalid("options.stream belongs to {}, but {} is on {}; another device's stream goes in options.source_stream",
                stream.device->info().name, ordered == dst.context ? dst.name : src.name, ordered->info().name);
      ordering_.add(stream);
      ordering_.named_context = named_ ? named_->device : nullptr;
    }
    add_default_stream(dst, ordered);

    if (!options_.source_stream)
      add_default_stream(src, ordered);
    else if (*options_.source_stream != DLF_STREAM_NONE)
      ordering_.add(read(named_source_, *options_.source_stream, context_near(src, dst)));
  }

  void add_default_stream(const Operand &operand, const Device *ordered) {
    if (!operand.has_default_stream || options_.stream == DLF_STREAM_NONE)
      return;
    // The caller's stream says nothing about another kind of device.
    if (ordered && !operand.context->shares_events_with(*ordered))
      ordering_.add(stream_of(operand.context, nullptr));
    else if (is_default_stream(options_.stream))
      ordering_.add(stream_of(operand.context, options_.stream));
  }

private:
  // A CUDA stream names its own context, which is asked for once in a batch.
  static Stream read(std::optional<Stream> &known, void *handle, Device *context) {
    if (is_default_stream(handle) || is_plugin(context))
      return stream_of(context, handle);
    if (!known)
      known = stream_of(nullptr, handle);
    return *known;
  }

  const RunOptions &options_;
  Ordering &ordering_;
  std::optional<Stream> named_, named_source_;
};

Ordering StreamRules::ordering(const RunOptions &options) const {
  Ordering ordering;
  Reader reader(options, ordering);
  for (const auto &[dst, src] : pairs_)
    reader.add_pair(dst, src);
  for (const auto &[operand, ordered] : inputs_)
    reader.add_default_stream(operand, ordered);
  return ordering;
}

} // namespace dlf
