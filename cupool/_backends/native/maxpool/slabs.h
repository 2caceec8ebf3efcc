// Cutting the axes of a max into blocks whose inputs fit the cache.
#pragma once

#include "maxpool/max_methods.h"

namespace cupool {

// A block reaches this many times as far as it overlaps its neighbour, while the buffer allows.
constexpr Index kReachForEachOverlap = 6;

// Neighbouring outputs along an axis, the inputs of their windows, and the inputs that a kernel touches.
struct Slab {
  Index first_output, outputs;
  Index first_input, inputs;
  Index touched_begin, touched_end;
};

// Slabs of `size` outputs. The last one also takes any remainder of fewer than `fewest`.
inline std::vector<Slab> cut_into_slabs(const PooledAxis& axis, Index size, Index fewest) {
  std::vector<Slab> slabs;
  for (Index first = 0, end; first < axis.target_size; first = end) {
    end = first + size + fewest > axis.target_size ? axis.target_size : first + size;
    Index low = first, high = end;
    if (!axis.list.empty()) {
      low = axis.source_size;
      high = 0;
      for (Index i = first; i < end; i++) {
        low = std::min(low, axis.list[i].first);
        high = std::max(high, axis.end_of(axis.list[i]));
      }
    }
    slabs.push_back({first, end - first, low, high - low, low, high});
  }
  return slabs;
}

inline Index largest(const std::vector<Slab>& slabs, Index Slab::* field) {
  Index most = 0;
  for (const Slab& slab : slabs) most = std::max(most, slab.*field);
  return most;
}

inline PooledAxis unpooled(const AuxAxis& axis) { return {axis, {}, 1, 1, 0, 0}; }

// How many outputs of an axis a block has.
struct Extent {
  explicit Extent(const PooledAxis& axis)
      : outputs(axis.target_size),
        span(axis.span()),
        in_size(axis.source_size),
        step(double(std::max<Index>(in_size - (span - 1) / 2, 1)) / axis.target_size) {}

  double inputs() const { return std::min<double>(span + (outputs - 1) * step, in_size); }
  Index fewest_worthwhile() const { return Index(kReachForEachOverlap * std::max(span - step, 0.0) / step) + 1; }

  Index outputs, span, in_size;
  double step;
};

inline MaxAxis max_axis(const PooledAxis& axis, const Slab& slab) {
  return {axis.list.empty() ? nullptr : &axis.list[slab.first_output],
          slab.outputs,
          slab.first_input,
          axis.source_stride,
          axis.dilation,
          axis.first_unit,
          axis.tap_unit};
}

}  // namespace cupool
