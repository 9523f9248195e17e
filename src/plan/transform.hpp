// A transform is work that a Job cannot describe, because a result depends on several elements or on several tensors:
// quantising, compressing a texture, converting video. It covers a grid of points, and each of its operands follows
// that grid at its own rate.
//
// For example, NV12 to RGB has the grid (1920, 1080). Luma has one element for each point. Each chroma plane has one
// for every 2 along both axes, with a margin of 1 for interpolation. RGB has one for each point, of 3 channels.
//
// Any box of the grid can be run alone, given each operand's window for that box. So the transfer layer can cut a
// transform into chunks, and move the windows that its runner cannot reach, without knowing what it computes.
#pragma once
#include "convert/scaling.hpp"
#include "core/view.hpp"
#include "plan/job.hpp"

#include <variant>
#include <vector>

namespace dlf {

// The steps from `first` up to `last`.
struct Range {
  int64_t first, last;

  int64_t size() const { return last - first; }
};

// The fastest axis first, as in a nest.
using Region = SmallVector<Range, 8>;

struct Operand {
  // Grid step i falls on element i * times / over. A window also takes `margin` elements on both sides.
  struct Axis {
    int64_t extent, stride, times, over, margin;
  };
  enum class Picked : uint8_t { no, by_dst_index, by_src_index };

  // Of element 0, which need not exist: only the window of the transform's region does.
  Place place;
  Element element;
  SmallVector<Axis, 8> axes; // one for each of the grid's
  Dim channels{1, 0};        // never cut
  bool written = false;
  Picked picked = Picked::no; // along the last axis
  std::string_view name;      // a literal, for errors

  bool present() const { return !axes.empty(); }
};

// What is computed. Each rule says which operands it has, and has a `name()` for dlf_explain.
using Rule = std::variant<Scaling>;

struct Transform {
  Rule rule;
  Region region;                  // the part of the grid to run; never empty
  SmallVector<int64_t, 8> grains; // along each axis, a region starts at a multiple of this
  std::vector<Operand> operands;  // some may be absent
  // The operand whose device does the work, if that is a CUDA GPU; the host does it otherwise. It is the widest, so
  // that the others cross the link.
  size_t home = 0;
  // With either, the grid's last axis counts pairs of slices. These are as in a Job.
  std::optional<Index> dst_index, src_index;
  uintptr_t bad_index_flag = 0;

  bool indexed() const { return dst_index || src_index; }
  int64_t count() const {
    int64_t count = 1;
    for (const Range &range : region)
      count *= range.size();
    return count;
  }
};

// The elements of an operand that a region of the grid reads or writes.
Region window_of(const Operand &operand, const Region &region);

// A dense buffer for an operand's window, as an operand with the same coordinates. Channels are its fastest axis, or
// with `planar` its slowest. The buffer takes `window_count` elements.
Operand in_buffer(const Operand &operand, const Region &region, const Place &buffer, Element element,
                  bool planar = false);
int64_t window_count(const Operand &operand, const Region &region);

// The job that copies the window of `transform.region` between two forms of one operand, converting its type. With
// factors, which must be float32 and have the same coordinates, it applies them too. The job is normalised.
Job copy_window(const Transform &transform, const Operand &to, const Operand &from, const Operand *scale = nullptr,
                const Operand *bias = nullptr);

// Cuts a transform's region into boxes of at most `capacity` points, or of one grain along each axis if that is more.
// The fastest axes stay whole for as long as they fit.
class Regions {
public:
  // The transform outlives this.
  Regions(const Transform &transform, int64_t capacity);

  int64_t size() const { return size_; }
  Region operator[](int64_t number) const;
  // Whether two boxes may write one byte of a packed operand, and so must not run at once.
  bool share_bytes() const;

private:
  const Transform &transform_;
  SmallVector<int64_t, 8> steps_;
  int64_t size_ = 1;
};

} // namespace dlf
