// Finds the scales and biases of a vector from its linear number alone, so no kernel's loops depend on them.
#pragma once
#include "backends/cuda/kernels/loops.hpp"
#include "backends/cuda/kernels/operands.hpp"

#include <cmath>

namespace dlf::cuda {

// How a scale or a bias varies within a slice: along at most three axes, each of which is a term. Element n has the
// value at the sum over the terms of n / repeats % period * stride. One scale for each channel of a dense [3, 224, 224]
// is one term, which repeats 50176 times and has a period of 3.
struct Variation {
  // Each value serves `repeats` elements in a row, and after `period` values they start again.
  struct Term {
    Divisor repeats, period;
    int32_t stride; // in bytes

    bool operator==(const Term &) const = default;
  };

  // Of a vector's first value.
  struct Cursor {
    int32_t cycle, offset; // in bytes: to the first term's cycle, and within it
    uint32_t left;         // elements that it still applies to
  };

  Term term[3]; // no vector crosses a step of any but the first
  int terms;
  // Whole cycles of the first term. Adding them makes the linear number positive where a vector starts before its row.
  int32_t lead;

  bool operator==(const Variation &) const = default;

  DLF_DEVICE Cursor cursor_at(int32_t linear) const {
    if (terms == 0)
      return {0, 0, ~0U};
    uint32_t steps = linear + lead;
    const uint32_t left = term[0].repeats.value - term[0].repeats.split(steps);
    Cursor cursor{0, static_cast<int32_t>(term[0].period.split(steps)) * term[0].stride, left};
    DLF_NO_UNROLL
    for (int k = 1; k < terms; k++) {
      steps = term[k].repeats.quotient(linear);
      cursor.cycle += static_cast<int32_t>(term[k].period.split(steps)) * term[k].stride;
    }
    return cursor;
  }
};

struct Factor {
  Operand values;
  int64_t slice_stride;
  Variation variation;

  static DLF_DEVICE float value_at(uint64_t address) { return same_bits<float>(load_generic<4>(address).words[0]); }

  DLF_DEVICE uint64_t cycle_of(const void *parameter, uint32_t slice, const Variation::Cursor &cursor) const {
    return values.address(parameter) + slice * slice_stride + cursor.cycle;
  }

  DLF_DEVICE float first(const void *parameter, uint32_t slice, const Variation::Cursor &cursor,
                         float otherwise) const {
    return values.present() ? value_at(cycle_of(parameter, slice, cursor) + cursor.offset) : otherwise;
  }

  template <int count>
  DLF_SHARED_CODE void each(const void *parameter, uint32_t slice, Variation::Cursor cursor, float first,
                            float (&out)[count]) const {
    constexpr int wide = count < 4 ? count : 4;
    const Variation::Term &term = variation.term[0];
    const uint64_t cycle = cycle_of(parameter, slice, cursor);
    const int32_t end = static_cast<int32_t>(term.period.value) * term.stride;
    if (cursor.left >= count) {
      DLF_EACH (i, count)
        out[i] = first;
    } else if (term.repeats.value == 1 && term.stride == 4 && cursor.offset <= end - 4 * count &&
               (cycle + cursor.offset) % (4 * wide) == 0) {
      DLF_EACH (k, count / wide) {
        const auto part = load_generic<4 * wide>(cycle + cursor.offset + 4 * wide * k);
        DLF_EACH (i, wide)
          out[k * wide + i] = same_bits<float>(part.words[i]);
      }
    } else {
      DLF_EACH (i, count) {
        out[i] = i == 0 ? first : value_at(cycle + cursor.offset);
        cursor.offset += --cursor.left == 0 ? term.stride : 0;
        cursor.offset = cursor.offset == end ? 0 : cursor.offset;
        cursor.left = cursor.left == 0 ? term.repeats.value : cursor.left;
      }
    }
  }
};

struct Factors {
  Factor scale, bias;
  bool any, vary_alike;

  template <int count>
  DLF_SHARED_CODE void apply(const void *parameter, uint32_t slice, int32_t linear, float (&values)[count]) const {
    const Variation::Cursor scale_at = scale.variation.cursor_at(linear);
    const Variation::Cursor bias_at = vary_alike ? scale_at : bias.variation.cursor_at(linear);
    const float first_scale = scale.first(parameter, slice, scale_at, 1);
    const float first_bias = bias.first(parameter, slice, bias_at, -0.0F);
    if (smaller(scale_at.left, bias_at.left) >= count) {
      DLF_EACH (i, count)
        values[i] = fmaf(values[i], first_scale, first_bias);
      return;
    }
    float scales[count], biases[count];
    scale.each(parameter, slice, scale_at, first_scale, scales);
    bias.each(parameter, slice, bias_at, first_bias, biases);
    DLF_EACH (i, count)
      values[i] = fmaf(values[i], scales[i], biases[i]);
  }
};

} // namespace dlf::cuda
