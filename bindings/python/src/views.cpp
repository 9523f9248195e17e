#include "views.hpp"

#include "transfer.hpp"

#include <algorithm>
#include <numeric>

namespace dlf::python {
namespace {

using namespace nb::literals;

// What a view changes of its parent. Strides and the offset count elements.
struct Layout {
  explicit Layout(const Memory &parent) : dtype(parent.view().dtype), flags(parent.tensor->flags) {}

  void add_axis(int64_t extent, int64_t stride) {
    shape.push_back(extent);
    strides.push_back(stride);
  }

  DLDataType dtype;
  uint64_t flags;
  std::vector<int64_t> shape, strides;
  int64_t offset = 0;
};

nb::tuple tuple_of(std::span<const int64_t> numbers) {
  nb::list list;
  for (int64_t number : numbers)
    list.append(number);
  return nb::tuple(list);
}

bool is_empty(std::span<const int64_t> shape) { return std::ranges::count(shape, 0) != 0; }

Tensor view_of(const Tensor &parent, Layout layout) {
  struct Part {
    Layout layout;
    dlf_tensor tensor;
  };
  const int64_t offset_bits = is_empty(layout.shape) ? 0 : layout.offset * element_bits(layout.dtype, layout.flags);
  if (offset_bits % 8 != 0)
    fail(DLF_ERROR_UNSUPPORTED,
         nb::str("the view would start at element {} of packed {}, inside a byte, which DLPack cannot say; start on a "
                 "byte, or pick the elements with copy_indexed")
             .format(layout.offset, name_of(layout.dtype)));

  // The root's struct tells the library whose memory this is.
  const auto part = std::make_shared<Part>(std::move(layout), *parent.memory->root().tensor);
  part->tensor.flags = part->layout.flags;
  DLTensor &view = part->tensor.dl_tensor = parent.memory->view();
  view.dtype = part->layout.dtype;
  view.ndim = static_cast<int32_t>(part->layout.shape.size());
  view.shape = part->layout.shape.data();
  view.strides = part->layout.strides.data();
  // A plugin's `data` may be a handle. Elsewhere the offset goes into the address, since not every consumer reads
  // byte_offset.
  if (is_plugin(view.device.device_type))
    view.byte_offset += offset_bits / 8;
  else
    view.data = std::bit_cast<void *>(std::bit_cast<intptr_t>(view.data) + offset_bits / 8);
  alias(view, part->tensor.flags); // has the library check its limits, such as the number of axes

  MemoryRef memory = share(nullptr, parent.memory);
  memory->tensor = &part->tensor;
  memory->kept.push_back(part);
  return Tensor(std::move(memory));
}

template <class... Args> [[noreturn]] void bad_index(const char *format, const Args &...arguments) {
  throw nb::index_error(nb::str(format).format(arguments...).c_str());
}

int64_t position_of(nb::handle index, int32_t axis, int64_t extent) {
  // An array with axes has __index__ too, which raises.
  if (!PyIndex_Check(index.ptr()) || nb::isinstance<nb::iterable>(index))
    bad_index("an index must be an integer, a slice, None or ..., not {}; copy_indexed takes a list of positions",
              nb::inst_name(index));
  const int64_t position = integer_of(index, "an index");
  if (position < -extent || position >= extent)
    bad_index("index {} is out of range for axis {}, which has the extent {}", position, axis, extent);
  return position < 0 ? position + extent : position;
}

Tensor get_item(const Tensor &self, nb::handle key) {
  const DLTensor &whole = self.memory->view();
  const nb::tuple indexes = nb::isinstance<nb::tuple>(key) ? nb::borrow<nb::tuple>(key) : nb::make_tuple(key);
  int64_t named_axes = 0, ellipses = 0;
  for (nb::handle index : indexes)
    if (!index.is_none())
      ++(index.is(Py_Ellipsis) ? ellipses : named_axes);
  if (ellipses > 1)
    bad_index("an index may have only one ..., and this has {}", ellipses);
  if (named_axes > whole.ndim)
    bad_index("the index names {} axes, but the tensor has {}", named_axes, whole.ndim);

  Layout layout(*self.memory);
  const bool has_elements = !is_empty(std::span(whole.shape, whole.ndim)); // or else its strides may be anything
  int32_t axis = 0;
  const auto keep_axes = [&](int64_t count) {
    for (; count > 0; --count, ++axis)
      layout.add_axis(whole.shape[axis], whole.strides[axis]);
  };
  for (nb::handle index : indexes) {
    if (index.is_none()) {
      layout.add_axis(1, 0);
    } else if (index.is(Py_Ellipsis)) {
      keep_axes(whole.ndim - named_axes);
    } else {
      const int64_t stride = has_elements ? whole.strides[axis] : 0;
      if (nb::isinstance<nb::slice>(index)) {
        const auto [start, stop, step, length] = nb::borrow<nb::slice>(index).compute(whole.shape[axis]);
        layout.add_axis(static_cast<int64_t>(length), length > 1 ? stride * step : stride);
        layout.offset += length > 0 ? stride * start : 0;
      } else {
        layout.offset += stride * position_of(index, axis, whole.shape[axis]);
      }
      ++axis;
    }
  }
  keep_axes(whole.ndim - axis);
  return view_of(self, std::move(layout));
}

int64_t length(const Tensor &self) {
  if (self.memory->view().ndim == 0)
    nb::raise_type_error("a tensor without axes has no length");
  return self.memory->view().shape[0];
}

// Takes f(2, 3) and f((2, 3)) alike.
std::vector<int64_t> integers_in(const nb::args &arguments, const char *name) {
  const bool is_one_sequence = arguments.size() == 1 && nb::isinstance<nb::iterable>(arguments[0]);
  return integers_of(is_one_sequence ? nb::handle(arguments[0]) : nb::handle(arguments), name);
}

Tensor permuted(const Tensor &self, std::span<const int64_t> axes) {
  const DLTensor &whole = self.memory->view();
  Layout layout(*self.memory);
  std::vector<bool> is_taken(whole.ndim);
  for (int64_t axis : axes) {
    axis += axis < 0 ? whole.ndim : 0;
    if (axis < 0 || axis >= whole.ndim || is_taken[axis])
      break;
    is_taken[axis] = true;
    layout.add_axis(whole.shape[axis], whole.strides[axis]);
  }
  if (layout.shape.size() != axes.size() || std::ssize(axes) != whole.ndim)
    invalid("axes is {}; it must name each of the tensor's {} axes once", tuple_of(axes), whole.ndim);
  return view_of(self, std::move(layout));
}

Tensor reversed_axes(const Tensor &self) {
  std::vector<int64_t> axes(self.memory->view().ndim);
  std::iota(axes.rbegin(), axes.rend(), 0);
  return permuted(self, axes);
}

Tensor transpose(const Tensor &self, const nb::args &axes) {
  const bool has_axes = axes.size() > 1 || (axes.size() == 1 && !axes[0].is_none());
  return has_axes ? permuted(self, integers_in(axes, "axes")) : reversed_axes(self);
}

// Works out the extent that is given as -1.
std::vector<int64_t> completed(std::vector<int64_t> shape, int64_t elements) {
  const auto unknown = std::ranges::find(shape, -1);
  int64_t known = is_empty(shape) ? 0 : 1;
  bool fits = true;
  for (auto extent = shape.begin(); extent != shape.end(); ++extent)
    fits = fits && (extent == unknown || (*extent >= 0 && !__builtin_mul_overflow(known, *extent, &known)));
  if (!fits || (unknown == shape.end() ? known != elements : known == 0 || elements % known != 0))
    invalid("shape is {}, which does not fit the tensor's {} elements; one extent may be -1", tuple_of(shape),
            elements);
  if (unknown != shape.end())
    *unknown = elements / known;
  return shape;
}

// The strides that give `whole` another shape, if any do. Neighbouring axes that step evenly form a run, and each run
// must be shared out among whole new axes. [4, 6] with the strides [12, 1] has the runs 4 and 6, so it can become
// [2, 2, 6], but not [24] or [3, 8].
std::optional<std::vector<int64_t>> strides_for(const DLTensor &whole, std::span<const int64_t> shape) {
  std::vector<int64_t> strides(shape.size(), 1);
  if (is_empty(shape))
    return strides;
  int32_t unused_axes = whole.ndim;
  int64_t left_in_run = 1, stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (left_in_run == 1 && shape[axis] != 1)
      for (; unused_axes > 0; --unused_axes) {
        const int64_t old_extent = whole.shape[unused_axes - 1], old_stride = whole.strides[unused_axes - 1];
        if (old_extent != 1 && left_in_run == 1)
          stride = old_stride;
        else if (old_extent != 1 && old_stride != stride * left_in_run)
          break;
        left_in_run *= old_extent;
      }
    if (left_in_run % shape[axis] != 0)
      return std::nullopt;
    strides[axis] = stride;
    stride *= shape[axis];
    left_in_run /= shape[axis];
  }
  return strides;
}

Tensor reshape(const Tensor &self, const nb::args &shape) {
  if (shape.empty())
    nb::raise_type_error("reshape() needs a shape; () is that of a tensor without axes");
  const DLTensor &whole = self.memory->view();
  Layout layout(*self.memory);
  layout.shape = completed(integers_in(shape, "shape"), element_count(whole));
  std::optional<std::vector<int64_t>> strides = strides_for(whole, layout.shape);
  if (!strides)
    invalid("a tensor of the shape {} and the strides {} has no view of the shape {}; make it dense first, with "
            "dlferry.to(tensor, tensor.device)",
            shape_of(self), tuple_of(std::span(whole.strides, whole.ndim)), tuple_of(layout.shape));
  layout.strides = std::move(*strides);
  return view_of(self, std::move(layout));
}

Tensor view_as(const Tensor &self, nb::handle dtype) {
  const DLTensor &whole = self.memory->view();
  Layout layout(*self.memory);
  layout.dtype = dtype_of(dtype);
  if (layout.dtype.bits >= 8 || whole.dtype.bits >= 8)
    layout.flags &= ~DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED;
  layout.shape.assign(whole.shape, whole.shape + whole.ndim);
  layout.strides.assign(whole.strides, whole.strides + whole.ndim);
  const int64_t old_bits = element_bits(whole.dtype, self.memory->tensor->flags);
  const int64_t new_bits = element_bits(layout.dtype, layout.flags);
  if (old_bits == new_bits)
    return view_of(self, std::move(layout));

  const auto refuse = [&](const char *reason) {
    invalid("cannot view {} {} as {}, whose elements have {} bits and not {}: {}", name_of(whole.dtype), shape_of(self),
            name_of(layout.dtype), new_bits, old_bits, reason);
  };
  const auto rescale = [&](int64_t &count) {
    const bool is_whole = !__builtin_mul_overflow(count, old_bits, &count) && count % new_bits == 0;
    count /= new_bits;
    return is_whole;
  };
  const bool has_elements = !is_empty(layout.shape);
  if (whole.ndim == 0 || (has_elements && layout.shape.back() != 1 && layout.strides.back() != 1))
    refuse("that needs a last axis with the stride 1");
  if (!rescale(layout.shape.back()))
    refuse("the last axis holds no whole number of them");
  layout.strides.back() = 1;
  for (int32_t axis = 0; axis < whole.ndim - 1; ++axis)
    if (!rescale(layout.strides[axis]) && has_elements && layout.shape[axis] != 1)
      refuse("a stride is no whole number of them");
  return view_of(self, std::move(layout));
}

} // namespace

void bind_views(nb::class_<Tensor> &tensor) {
  tensor.def_prop_ro("ndim", [](const Tensor &self) { return self.memory->view().ndim; })
      .def_prop_ro(
          "strides",
          [](const Tensor &self) { return tuple_of(std::span(self.memory->view().strides, self.memory->view().ndim)); },
          "In elements, as in DLPack, and not in bytes.")
      .def_prop_ro(
          "nbytes", [](const Tensor &self) { return byte_count(self.memory->view(), self.memory->tensor->flags); },
          "The bytes that its elements take, without the gaps between them.")
      .def("__len__", length)
      // Otherwise the length would decide, and raise where there are no axes.
      .def("__bool__", [](const Tensor &) { return true; })
      .def("__iter__",
           [](nb::handle_t<Tensor> self) {
             const nb::dict builtins = nb::builtins();
             return builtins["map"](self.attr("__getitem__"), builtins["range"](nb::len(self)));
           })
      // Otherwise iterating would decide, and never find anything.
      .def(
          "__contains__",
          [](const Tensor &, nb::handle) -> bool {
            throw nb::type_error("a Tensor cannot be searched; give it to NumPy or PyTorch first");
          },
          "value"_a.none())
      .def("__getitem__", get_item, "key"_a.none(), "A view, by NumPy's basic indexing: integers, slices, None and ...")
      .def(
          "__setitem__",
          [](const Tensor &self, nb::handle key, nb::handle value) {
            copy(nb::cast(get_item(self, key)), value, false, false, nb::kwargs());
          },
          "key"_a.none(), "value"_a.none(), "copy(self[key], value)")
      .def("reshape", reshape, "shape"_a, "A view with another shape, in which one extent may be -1. It never copies.")
      .def("transpose", transpose, "axes"_a, "A view whose axis i is axis axes[i]. By default they are reversed.")
      .def_prop_ro("T", reversed_axes, "A view with the axes reversed.")
      .def("view", view_as, "dtype"_a,
           "A view of the same bits as another type. One of another size changes the length of the last axis.");
}

} // namespace dlf::python
