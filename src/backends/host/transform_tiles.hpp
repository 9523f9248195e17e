// Runs a transform on the host in tiles that fit the cache. A rule's kernels need only know dense rows of the types
// that suit them: ordinary jobs gather any other operand into a buffer, and scatter one out again, indexes included.
#pragma once
#include "core/function_ref.hpp"
#include "plan/transform.hpp"

#include <memory>

namespace dlf::host {

// One tile, and one thread's buffers.
class TransformTile : public Transform {
public:
  explicit TransformTile(const Transform &whole) : Transform(whole) {}

  // Moves on to another tile, and takes all buffers back.
  void start(const Region &box);
  // Whether a kernel can use the operand where it lies, as far as indexes go.
  bool is_unpicked(const Operand &operand) const;
  // A dense buffer for the operand's window, with undefined contents. It is aligned to a cache line, and a kernel may
  // run that far over its end.
  Operand room_for(const Operand &operand, Element element, bool planar = false);
  // The same, holding the operand's elements.
  Operand gather(const Operand &operand, Element element, bool planar = false);
  // Copies such a buffer to the operand.
  void scatter(const Operand &operand, const Operand &buffer) const;

private:
  struct Buffer {
    std::unique_ptr<std::byte[]> memory;
    int64_t bytes;
  };
  std::vector<Buffer> buffers_;
  size_t used_ = 0;
};

// The byte that holds the first bit of an operand's element. Coordinates that are left out are 0.
inline std::byte *address_of(const Operand &operand, std::span<const int64_t> coordinates) {
  Place place = operand.place;
  for (size_t i = 0; i < coordinates.size(); i++)
    place.offset_bits += coordinates[i] * operand.axes[i].stride * operand.element.bits;
  return place.pointer();
}

// Calls `run` with tiles of about `capacity` points, in the default floating-point environment. Each of up to `threads`
// threads gets neighbouring tiles in order.
void for_each_tile(const Transform &transform, int64_t capacity, int threads, FunctionRef<void(TransformTile &)> run);

// Each rule's kernels, for operands in host memory.
void run_rule(const Scaling &rule, const Transform &transform, int threads);

} // namespace dlf::host
