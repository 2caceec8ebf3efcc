// What the kernels for integer weights share with those for floats.
#pragma once

#include "kernels/elements.h"

namespace cupool {
namespace {

constexpr Index kTileLines = Float32::kLanes;
// A long run has more rows than the processor's own prefetching follows.
constexpr Index kAheadAlongRow = 256;

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "a lane's lowest byte must be its first");

CUPOOL_INLINE void prefetch_fresh_rows(const RowSum& job, Index start) {
  if (job.fresh == 0) return;
  const char* last = job.rows[job.count - 1] + start;
  for (Index k = 1; k <= job.fresh; k++) prefetch<1>(last, k * job.stride);
}

constexpr int kLongestUnrolled = 8;

// Calls `body(count)`, with a constant if it is small: on short runs a loop costs as much as the sums.
template <int kTried = 1, class Body>
CUPOOL_INLINE void with_count(Index count, const Body& body) {
  if constexpr (kTried > kLongestUnrolled) {
    body(count);
  } else {
    count == kTried ? body(kTried) : with_count<kTried + 1>(count, body);
  }
}

}  // namespace
}  // namespace cupool
