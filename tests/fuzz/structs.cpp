// Option and array structs. A refusal changes nothing, what is accepted is obeyed, and the driver refuses nothing that
// the library has let through.
#include "fuzz/descriptor.hpp"
#include "fuzz/sized.hpp"
#include "support/reference.hpp"

#include <array>

using namespace suite;

namespace fuzz {
namespace {

using Array = std::unique_ptr<dlf_cuda_array, Release>;

// Mostly `usual`.
template <class T> T or_edge(Input &input, T usual) { return input.one_in(16) ? static_cast<T>(input.edge()) : usual; }

bool check_options(Input &input) {
  // Every order of its axes has the same shape.
  static const Shape shape{2, 2, 2};
  static const Context cpu = open_context("cpu");
  const DLDataType to = types()[input.index(types().size())].dtype(), from = dtype("float32");
  Transfer transfer{{Memory::pageable, dense(to, shape)}, {Memory::pageable, dense(from, shape)}};
  transfer.flags = or_edge<uint32_t>(input, input.between(0, 7));
  if (input.one_in(2))
    transfer.axes =
        input.pick<std::vector<int32_t>>({{0, 1, 2}, {2, 0, 1}, {1, 0, 2}, {2, 1, 0}, {0, 1}, {0, 1, 2, 3}});
  for (int32_t &axis : transfer.axes)
    axis = input.one_in(16) ? static_cast<int32_t>(input.between(-1, 3)) : or_edge(input, axis);

  dlf_options fields = transfer.options();
  fields.axis_count = or_edge(input, fields.axis_count);
  fields.axes = input.one_in(16) ? nullptr : fields.axes;
  fields.dtype = input.one_in(8) ? draw_any_dtype(input) : input.pick({DLDataType{}, to});
  fields.run_on = input.one_in(4) ? cpu.get() : nullptr;
  fields.stream = input.pick<void *>({nullptr, DLF_STREAM_NONE});
  // With its flag, NULL names the legacy stream, which needs a GPU.
  const bool lacks_stream = (fields.flags & DLF_SOURCE_STREAM) && gpu_count() == 0;
  fields.source_stream = input.one_in(8) || lacks_stream ? DLF_STREAM_NONE : nullptr;
  // The library cannot know that a count which fits the tensor is more than the array holds.
  if (fields.axis_count == 3)
    transfer.axes.resize(3), fields.axes = fields.axes ? transfer.axes.data() : nullptr;
  if (fields.axis_count == 0)
    transfer.axes.clear();
  Sized options(input, fields, offsetof(dlf_options, dst_index));

  Faults faults = options.faults_as_input();
  faults.unsupported_if(fields.flags > 127);
  faults.invalid_if(fields.flags & DLF_SCALE_UP);   // without `scale_out`
  faults.invalid_if(fields.flags & DLF_BACKGROUND); // without `done`
  faults.invalid_if(fields.axis_count == 0 && fields.axes);
  faults.invalid_if(fields.source_stream && !(fields.flags & DLF_SOURCE_STREAM));
  faults.invalid_if(fields.axis_count != 0 && (fields.axis_count != 3 || !fields.axes ||
                                               !std::ranges::is_permutation(transfer.axes, std::array{0, 1, 2})));
  if (fields.dtype != DLDataType{} && fields.dtype != to) {
    faults.add(faults_of(fields.dtype));
    faults.invalid_if(true);
  }
  const Bytes before = transfer.dst.bytes();
  const std::optional<Expected> expected = faults ? std::nullopt : std::optional<Expected>(transfer);
  if (!accepted(outcome(dlf_copy(transfer.dst.get(), transfer.src.get(), options.get(), nullptr)), faults)) {
    require(transfer.dst.bytes() == before);
    return false;
  }
  const std::string mismatch = expected->mismatch();
  require(mismatch.empty(), mismatch);
  Sized info(input, dlf_context_info{});
  return info.filled_by([](dlf_context_info *result) { return dlf_context_get_info(cpu.get(), result); });
}

// A native code means that the driver found the fault, and not the library.
bool accepted_by_library(dlf_error *error, std::source_location where = std::source_location::current()) {
  const Outcome result = outcome(error);
  require(result.native == 0 || result == out_of_memory(), result.message, where);
  return accepted(result, where);
}

dlf_cuda_array_desc draw_desc(Input &input) {
  // CUDA_ARRAY3D_*
  constexpr uint32_t layered = 1, surface = 2, cubemap = 4, gather = 8;
  const auto extent = [&] { return or_edge<uint64_t>(input, input.pick({2, 2, 1, 4}) * input.between(1, 12)); };
  dlf_cuda_array_desc desc{.format = or_edge(input, dlf_cuda_format_at(input.between(0, 71))), .width = extent()};
  desc.height = input.one_in(8) ? 0 : extent();
  desc.depth = input.one_in(3) ? extent() : 0;
  desc.channels = or_edge<uint32_t>(input, input.one_in(3) ? input.between(1, 4) : 0);
  desc.cu_flags = or_edge(input, input.pick({0U, surface, 0U, surface, layered, cubemap, layered | cubemap, gather}));
  desc.levels = or_edge<uint32_t>(input, input.one_in(8) ? input.between(1, 6) : 0);
  desc.reserved = or_edge(input, 0U);
  if ((desc.cu_flags & cubemap) && !input.one_in(4))
    desc.height = desc.width, desc.depth = 6;
  return desc;
}

void check_objects(Input &input, dlf_cuda_array *array) {
  const auto mode = [&](int64_t last) { return or_edge<uint32_t>(input, input.between(0, last)); };
  Sized desc(input, dlf_cuda_texture_desc{
                        0, or_edge(input, input.any<uint8_t>() & 0x73U), mode(1), {mode(3), mode(3), mode(3)}});
  uint64_t texture = 1, again = 0, surface = 1;
  if (accepted_by_library(dlf_cuda_array_get_texture(array, desc.get(), &texture)))
    must(dlf_cuda_array_get_texture(array, desc.get(), &again));
  require(texture == again && (texture == 0 || !desc.faults_as_input()));
  const bool is_surface = accepted_by_library(dlf_cuda_array_get_surface(array, &surface));
  require(is_surface == (surface != 0));
}

// A box of stored values is accepted only inside the array, and is read back as it was written.
void check_box(Input &input, dlf_cuda_array *array, const dlf_cuda_array_desc &desc) {
  dlf_cuda_format_info format{.struct_size = sizeof format};
  must(dlf_cuda_format_get_info(desc.format, &format));
  const std::array sizes{desc.width, desc.height, desc.depth};
  std::array<uint64_t, 3> origin{};
  Shape shape{format.values ? format.values : desc.channels};
  Faults faults;
  faults.invalid_if(format.planes > 1);
  bool is_whole = true;
  for (size_t i = 0; i < sizes.size(); i++) {
    const uint64_t edge = i < 2 ? format.block_edge : 1, cells = (std::max<uint64_t>(sizes[i], 1) + edge - 1) / edge;
    const uint64_t extent = sizes[i] ? 1 + input.index(std::min<uint64_t>(cells, 8)) : 1;
    origin[i] = or_edge(input, (cells - extent - input.index(std::min<uint64_t>(cells - extent, 8) + 1)) * edge);
    faults.invalid_if(origin[i] % edge != 0 || origin[i] / edge > cells - extent);
    is_whole &= extent == cells && origin[i] == 0;
    if (sizes[i])
      shape.insert(shape.begin(), static_cast<int64_t>(extent));
  }
  const Layout layout = dense(format.dtype, shape);
  const Operand written(input.pick({Memory::pageable, Memory::device}), layout), read(Memory::pageable, layout);
  dlf_error *const error = dlf_cuda_array_write(array, origin.data(), written.get(), nullptr, nullptr);
  faults.invalid_if(desc.levels > 1);
  faults.unsupported_if(desc.levels > 1);
  // Writing a whole mipmapped array generates its levels, in most formats.
  desc.levels > 1 && is_whole ? accepted_by_library(error) : accepted(outcome(error), faults);
  faults.invalid_if(desc.levels > 0);
  if (accepted(outcome(dlf_cuda_array_read(read.get(), array, origin.data(), nullptr, nullptr)), faults))
    require(read.codes() == written.codes());
}

bool check_array(Input &input) {
  static const Context gpu = open_context("cuda");
  const dlf_cuda_array_desc wanted = draw_desc(input);
  Sized desc(input, wanted);
  auto *made = stale<dlf_cuda_array>();
  // An array may fill the GPU, and the box still needs room there.
  auto room = allocate(Memory::device, 8 << 20);
  if (!accepted_by_library(dlf_cuda_array_create(gpu.get(), desc.get(), &made))) {
    require(!made);
    return false;
  }
  Array array(made), part;
  require(!desc.faults_as_input() && wanted.reserved == 0);
  Sized told(input, dlf_cuda_array_desc{});
  if (!told.filled_by([&](dlf_cuda_array_desc *result) { return dlf_cuda_array_get_desc(made, result, nullptr); }))
    return false;
  dlf_cuda_array_desc own = *told.get();
  require(own.format == wanted.format && own.width == wanted.width && own.height == wanted.height &&
          own.depth == wanted.depth && own.levels == wanted.levels && (~own.cu_flags & wanted.cu_flags) == 0 &&
          (own.channels == wanted.channels || wanted.channels == 0));

  const auto number = [&] { return or_edge<uint32_t>(input, input.one_in(2) ? input.between(1, 3) : 0); };
  const uint32_t level = number(), plane = number();
  if (accepted_by_library(dlf_cuda_array_part(made, level, plane, Into(part))); part) {
    array = std::move(part);
    own = {.struct_size = sizeof own};
    must(dlf_cuda_array_get_desc(array.get(), &own, nullptr));
  }
  check_objects(input, array.get());
  room.reset();
  check_box(input, array.get(), own);
  return true;
}

} // namespace

bool try_input(Input &input) { return input.one_in(2) && gpu_count() > 0 ? check_array(input) : check_options(input); }

} // namespace fuzz
