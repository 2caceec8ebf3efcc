// Sums whose order is fixed, so that every run gives the same bits, and whose error does not grow with their length.
#pragma once

#include "common/pack.cuh"

// Runs of 32 floats meet the tolerance; runs of 64 do not.
[[maybe_unused]] constexpr int kLongestRun = 32;

// Calls add_term(sum, k) for k = begin, begin + step, ... below end. Unless IsLong, that is one run at most.
template <class Value, int N, bool IsLong, class Index, class AddTerm>
__device__ inline Pack<Value, N> blocked_sum(Index begin, Index end, Index step, AddTerm add_term) {
  Pack<Value, N> sum{};
  if constexpr (!IsLong) {
    for (Index k = begin; k < end; k += step) add_term(sum, k);
  } else {
    // Doubles are slow on most cards, but only one addition in a run is one.
    Pack<double, N> total{};
    for (Index start = begin; start < end; start += kLongestRun * step) {
      add(total, blocked_sum<Value, N, false>(start, min(start + kLongestRun * step, end), step, add_term));
    }
#pragma unroll
    for (int i = 0; i < N; ++i) sum.at[i] = total.at[i];
  }
  return sum;
}

// Loads that a thread of a long sum has on their way at once.
[[maybe_unused]] constexpr int kLoadsInFlight = 4;

// The sum of weight * unpack(fetch(k), k) over the same k, of which there are about 256 at most. Runs of 16 terms are
// added up as Value, and the runs as Total. A few terms are fetched before the first is unpacked; one past the end is
// unpacked from zeros.
template <class Total, class Value, int N, class Index, class Fetch, class Unpack>
__device__ inline Pack<Total, N> streamed_sum(Index begin, Index end, Index step, Value weight, Fetch fetch,
                                              Unpack unpack) {
  // Only bytes come 16 to a pack. Their sum is exact in one run, and has no registers to spare.
  constexpr bool kIsBlocked = N < 16;
  constexpr int kBatchesInRun = kLongestRun / 2 / kLoadsInFlight;
  Pack<Value, N> sum{};
  Pack<Total, N> total{};
  uint32 batches = 0;
#pragma unroll 1
  for (Index k = begin; k < end; k += kLoadsInFlight * step) {
    decltype(fetch(k)) fetched[kLoadsInFlight]{};
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      if (k + i * step < end) fetched[i] = fetch(k + i * step);
    }
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) add(sum, unpack(fetched[i], k + i * step), weight);
    if (kIsBlocked && ++batches % kBatchesInRun == 0) {
      add(total, sum);
      sum = {};
    }
  }
  add(total, sum);
  return total;
}

// Adds up the lanes whose numbers differ only in the bits from `lowest` up to `limit`, both powers of two.
// The whole warp must call it, and each lane gets its group's total.
template <class Value, int N>
__device__ inline void add_across_lanes(Pack<Value, N>& sum, int lowest, int limit) {
  for (int distance = lowest; distance < limit; distance *= 2) {
#pragma unroll
    for (int i = 0; i < N; ++i) sum.at[i] += __shfl_xor_sync(0xffffffff, sum.at[i], distance);
  }
}
