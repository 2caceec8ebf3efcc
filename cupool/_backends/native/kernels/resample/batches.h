// What the horizontal passes share: each works on a few lines at once, a block of each at a time.
#pragma once

#include "kernels/elements.h"

namespace cupool {
namespace {

// Spreads the prefetching of some lines' upcoming bytes evenly over the turns of a loop.
template <Index kLines>
class Upcoming {
 public:
  CUPOOL_INLINE Upcoming(const Lines& lines, Index first_line, Index turns)
      : addresses_(lines.upcoming + first_line),
        each_turn_(lines.upcoming_bytes ? uint32_t(lines.upcoming_bytes + turns - 1) / uint32_t(turns) : 0) {}

  CUPOOL_INLINE void fetch_next(Index turns = 1) {
    for (due_ += turns * each_turn_; __builtin_expect(fetched_ < due_, false); fetched_ += kCacheLine) {
      CUPOOL_UNROLL
      for (Index i = 0; i < kLines; i++) __builtin_prefetch(reinterpret_cast<const void*>(addresses_[i] + fetched_));
    }
  }

 private:
  const uintptr_t* addresses_;
  Index each_turn_, due_ = 0, fetched_ = 0;
};

// Stores one block of each of `kLines` lines.
template <class Target, Index kLines>
CUPOOL_INLINE void store_blocks(char* const* targets, const typename Target::Vector* sums, Index start, Index length) {
  if (length < Target::kLanes) {
    typename Target::Vector spilled[kLines];  // indexing `sums` in a loop would keep it out of registers
    CUPOOL_UNROLL
    for (Index i = 0; i < kLines; i++) spilled[i] = sums[i];
    for (Index i = 0; i < kLines; i++) store_few<Target>(targets[i], spilled[i], length);
    return;
  }
  const Index offset = lesser(start, length - Target::kLanes) * Target::kSize;
  CUPOOL_UNROLL
  for (Index i = 0; i < kLines; i++) Target::store(targets[i] + offset, sums[i]);
}

// Turns the sums of kLinesInBatch lines into the weighted sums of their pairs, in the first half of `sums`.
template <class Vector>
CUPOOL_INLINE void blend_pairs(Vector* sums, const float* weights) {
  CUPOOL_UNROLL
  for (Index i = 0; i < kLinesInBatch; i += 2) {
    sums[i / 2] = multiply_add(sums[i + 1], weights[i + 1] - Vector{}, sums[i] * weights[i]);
  }
}

}  // namespace
}  // namespace cupool
