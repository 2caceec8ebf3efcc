// The ways to find maxima. window_max.cpp chooses between them.
#pragma once

#include "runtime/staging.h"

namespace cupool {

// A spatial axis, none of whose windows is empty. Without a list of windows, it is an axis of the batch.
struct PooledAxis : AuxAxis, Windows {
  Index first_unit, tap_unit;  // as in a MaxAxis

  Index span() const { return (radix - 1) * dilation + 1; }
};

struct MaxProblem {
  const IndexedKernels& kernels;
  const IndexedGeometry& geometry;
  std::vector<PooledAxis> axes;
};

// Blocks of outputs whose inputs fit the cache. Null, with the problem unchanged, if one window is too large for that.
// Indices must be below 2**32.
std::unique_ptr<Step> prepare_max_blocks(MaxProblem&);

// One window at a time, of any size.
std::unique_ptr<Step> prepare_max_reductions(MaxProblem&);

// One axis at a time: for long sliding windows, narrow elements or pixels, and axes that are not in memory order.
bool has_long_overlap(const MaxProblem&);
bool suits_separable(const MaxProblem&);
std::unique_ptr<Step> prepare_max_separable(MaxProblem&);

// The bits of -inf or of the lowest integer.
inline uint64_t lowest_bits(Stored type) {
  constexpr uint64_t kBits[kStoredCount] = {0xFC00, 0xFF80,          0xFF800000, 0,          0x80, 0,
                                            0x8000, 0xFFF0ull << 48, 0,          0x80000000, 0,    1ull << 63};
  return kBits[int(type)];
}

// Whether the elements can be compared in their own width.
inline bool is_narrow_integer(const IndexedGeometry& geometry) {
  return geometry.type >= Stored::kUint8 && geometry.type <= Stored::kInt16 && !geometry.index_bytes;
}

inline const SeparableKernels& narrow_kernels(const IndexedKernels& kernels, Stored type) {
  return kernels.narrow[int(type) - int(Stored::kUint8)];
}

inline Step::Aux indices_written(const IndexedGeometry& geometry) {
  return geometry.index_bytes ? Step::Aux::kWritten : Step::Aux::kNone;
}

}  // namespace cupool
