// A tensor of this side's, paired with the tensor on the wire that it is copied to or from. It knows which part of the
// tensor, of its index and of its factors goes with each region of the wire. libdlferry makes all checks and copies.
#pragma once
#include "chunks.hpp"
#include "options.hpp"

namespace dlf::ucx {

// A type and a shape.
struct Form {
  DLDataType dtype;
  Shape shape;
};

// What dlf_clone would make of a tensor of this form.
Form converted(const Form &from, DLDataType dtype, const TensorOptions &options);

class Operand {
public:
  // The arguments for copying one region.
  struct Part {
    View own, wire; // the second has no address yet
    TensorOptions options;
  };
  // Equally long ranges of memory, as offsets in bytes from the tensor's first element.
  struct Ranges {
    Shape offsets;
    int64_t bytes_each;
  };

  // All the references must outlive it. This one throws what dlf_clone would.
  static Operand source(const View &src, const TensorOptions &own, const Options &options);
  // This one throws what dlf_copy would for the tensor that was sent.
  static Operand destination(const View &dst, const TensorOptions &own, const Options &options, const Form &sent);

  const Form &wire() const { return wire_; }
  const Shape &own_shape() const { return view_->shape(); }
  DLDeviceType device_type() const { return view_->device_type(); }
  // These are in the axes of the wire, as are all regions and orders here.
  Shape alignments() const;
  Order order() const;
  std::optional<size_t> indexed_axis() const { return indexed_axis_; }

  // Whether all of it lies in memory as it would on the wire, in its own order.
  bool is_dense() const;

  Part part(const Region &region, const Order &order) const;
  // Where the region lies in memory, if it needs no conversion and is one range, or ranges of at least `min_bytes`.
  std::optional<Ranges> ranges(const Region &region, const Order &order, int64_t min_bytes) const;

private:
  // Says that an axis of the tensor or of a factor follows one of the wire's: the index i there is i * times / per
  // here. Lanes and blocks make those two other than 1.
  struct Link {
    std::optional<size_t> factor; // none for the tensor itself
    size_t axis, wire_axis;
    int64_t times = 1, per = 1;
  };

  Operand(const View &view, const TensorOptions &own, const Options &options, Form wire);
  void check() const;
  void link_axis(size_t result_axis);
  void link_block(const Link &quantised, int64_t lanes, int64_t extent);

  const View *view_;
  const TensorOptions *own_;
  const Options *options_;
  Form wire_;
  std::vector<Link> links_;
  Shape strides_; // of the tensor, in elements
  Shape whole_axes_;
  std::optional<size_t> indexed_axis_;
};

// The axis that the index picks along, in a tensor of this many.
size_t indexed_axis_of(const TensorOptions &options, size_t ndim);

} // namespace dlf::ucx
