#include "transfer/plugin_route.hpp"

#include "backends/host/allocation.hpp"
#include "backends/host/run.hpp"
#include "backends/plugin/context.hpp"
#include "core/error.hpp"
#include "plan/mirror.hpp"
#include "transfer/execute.hpp"

#include <vector>

namespace dlf {
namespace {

using plugin::Range;

// Large enough for the host to turn a chunk on all its threads, with streaming stores. On WebGPU over lavapipe that
// beat smaller chunks whose turning overlapped their sending.
constexpr int64_t chunk_bytes = 16 << 20, packed_chunk_elements = 1 << 20;
// Below this, one call to read or write beats two to map and unmap: on PoCL, mapping 4 MiB reached 0.7 of it.
constexpr int64_t least_mapped_bytes = 8 << 20;

// The side of a job that is dealt with first.
class PluginSide {
public:
  PluginSide(const Job &job, const Runners &runners)
      : job_(job), runners_(runners), writing_(on_plugin(job.dst.memory)), side_(writing_ ? &Axis::dst : &Axis::src),
        place_(writing_ ? job.dst : job.src), other_(writing_ ? job.src : job.dst),
        context_(plugin::Context::of(place_.owner)) {}

  void run() const {
    const int64_t flat = on_host(other_.memory) ? job_.flat_bytes() : 0;
    if ((flat == 0 || flat >= least_mapped_bytes) && run_mapped())
      return;
    if (flat && writing_)
      context_.write(Range::of(place_, place_.offset_bits, flat), other_.pointer());
    else if (flat)
      context_.read(Range::of(place_, place_.offset_bits, flat), other_.pointer());
    else if (job_.indexed())
      run_slices();
    else
      run_mirrored();
  }

  std::string describe() const {
    const int64_t flat = on_host(other_.memory) ? job_.flat_bytes() : 0;
    const std::string &name = context_.info().name;
    const char *verb = writing_ ? "written" : "read";
    Job rest = job_;
    if ((flat == 0 || flat >= least_mapped_bytes) && with_mapping([&](const Job &mapped) { rest = mapped; }))
      return text("{} is mapped; {}", name, dlf::describe(rest, runners_));
    if (flat)
      return text("{} is {} in one run", name, verb);
    rest = chunks()[0];
    const Mirror mirror(rest, side_);
    return text("{} is {} through a host buffer, in {} chunks; {}", name, verb, chunks().size(),
                dlf::describe(rest, runners_));
  }

private:
  // Runtimes do not let a buffer be read while it is mapped for writing.
  bool within_one_buffer() const { return other_.owner == place_.owner && other_.base == place_.base; }

  bool with_mapping(FunctionRef<void(const Job &)> use) const {
    if (within_one_buffer())
      return false;
    const auto [begin, end] = extent_of(job_, side_);
    const Range range = Range::of(place_, begin, ((end + 7) >> 3) - (begin >> 3));
    return context_.with_mapping(range, writing_, [&](std::byte *host) {
      Job mapped = job_;
      (writing_ ? mapped.dst : mapped.src) = {.base = reinterpret_cast<uintptr_t>(host),
                                              .offset_bits = place_.offset_bits - (begin >> 3) * 8};
      use(mapped);
    });
  }

  bool run_mapped() const {
    return with_mapping([&](const Job &mapped) { execute({&mapped, 1}, runners_); });
  }

  void run_slices() const {
    const Axis slices = job_.nest.back();
    const auto entry = [](const std::optional<Index> &index, int64_t i) {
      return reinterpret_cast<const int64_t *>(index.value().place.pointer())[i];
    };
    for (int64_t i = 0; i < slices.extent; i++) {
      const int64_t to = entry(job_.dst_index, i), from = entry(job_.src_index, i);
      if (to < 0)
        continue;
      Job slice = job_;
      narrow(slice, slice.nest.size() - 1, i, 1);
      slice.dst_index = slice.src_index = std::nullopt;
      slice.dst.offset_bits += to * slices.dst * slice.conversion.to.bits;
      slice.src.offset_bits += from * slices.src * slice.conversion.from.bits;
      normalise(slice);
      execute({&slice, 1}, runners_);
    }
  }

  Chunks chunks() const {
    const Element element = writing_ ? job_.conversion.to : job_.conversion.from;
    return {job_, side_, element.packed() ? packed_chunk_elements : chunk_bytes / element.bytes()};
  }

  void run_mirrored() const {
    const Chunks all = chunks();
    plugin::Context::Buffer buffer = context_.exchange_spare({});
    for (int64_t i = 0; i < all.size(); i++) {
      Job chunk = all[i];
      const Mirror mirror(chunk, side_);
      if (mirror.bytes() > buffer.bytes) {
        buffer = {};
        buffer = {host::allocate(mirror.bytes() * 8), mirror.bytes()};
      }
      (writing_ ? chunk.dst : chunk.src).base = buffer.block->place.base;
      writing_ ? write_through(mirror, chunk) : read_through(mirror, chunk);
    }
    context_.exchange_spare(std::move(buffer));
  }

  Range range_of(const Mirror::Rows &rows) const { return Range::of(place_, rows.original * 8, rows.bytes); }

  void read_through(const Mirror &mirror, const Job &chunk) const {
    auto *bytes = reinterpret_cast<std::byte *>(chunk.src.base);
    mirror.for_each(
        [&](const Mirror::Rows &rows) { context_.read(range_of(rows), bytes + rows.mirror, rows.count, rows.pitch); });
    execute({&chunk, 1}, runners_);
  }

  // The bits of the mirror that the chunk writes.
  static std::vector<std::byte> mask_of(const Mirror &mirror, const Job &chunk) {
    static constexpr std::byte ones{0xff};
    std::vector<std::byte> mask(mirror.bytes());
    Job fill{{.base = reinterpret_cast<uintptr_t>(mask.data()), .offset_bits = chunk.dst.offset_bits},
             {.base = reinterpret_cast<uintptr_t>(&ones)},
             {chunk.conversion.to, chunk.conversion.to}};
    for (const Axis &axis : chunk.nest)
      fill.nest.push_back({axis.extent, axis.dst, 0, 0, 0});
    normalise(fill);
    host::run({&fill, 1});
    return mask;
  }

  void write_through(const Mirror &mirror, const Job &chunk) const {
    auto *bytes = reinterpret_cast<std::byte *>(chunk.dst.base);
    execute({&chunk, 1}, runners_);
    // Bits that packed elements share a byte with are read just before each write, since two runs may share a byte too.
    const std::vector<std::byte> mask = mirror.has_gaps() ? mask_of(mirror, chunk) : std::vector<std::byte>();
    std::vector<std::byte> old;
    mirror.for_each([&](const Mirror::Rows &rows) {
      if (mirror.has_gaps()) {
        old.resize(rows.bytes * rows.count);
        context_.read(range_of(rows), old.data(), rows.count, rows.pitch);
        for (size_t i = 0, at = rows.mirror; i < old.size(); i++, at++)
          bytes[at] = (bytes[at] & mask[at]) | (old[i] & ~mask[at]);
      }
      context_.write(range_of(rows), bytes + rows.mirror, rows.count, rows.pitch);
    });
  }

  const Job &job_;
  const Runners &runners_;
  bool writing_;
  Side side_;
  const Place &place_, &other_;
  plugin::Context &context_;
};

} // namespace

void execute_on_plugin(const Job &job, const Runners &runners) { PluginSide(job, runners).run(); }

std::string describe_on_plugin(const Job &job, const Runners &runners) { return PluginSide(job, runners).describe(); }

} // namespace dlf
