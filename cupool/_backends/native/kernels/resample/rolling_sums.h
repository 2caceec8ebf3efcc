// The vertical pass where rows shrink under a filter, so that each row belongs to the runs of a few outputs.
//
// The sums of those outputs stay in registers while a block of columns goes down the rows. So each input is loaded and
// converted once, and the rows are read in the order of memory.
#pragma once

#include "kernels/elements.h"

namespace cupool {
namespace {

// The result may lie outside every array.
CUPOOL_INLINE const char* moved(const char* address, Index bytes) {
  return reinterpret_cast<const char*>(reinterpret_cast<uintptr_t>(address) + bytes);
}

// Adds one row of a block to each sum. Of the inputs and the weights, the fewer are held in registers.
template <class Source, int kSums, int kVectors>
CUPOOL_INLINE void add_to_each_sum(const char* row, const typename Source::Accumulator* weights,
                                   typename Source::Vector (&sums)[kSums][kVectors]) {
  using Vector = typename Source::Vector;
  constexpr bool kHoldsWeights = kSums < kVectors;
  constexpr int kHeld = kHoldsWeights ? kSums : kVectors, kPassing = kHoldsWeights ? kVectors : kSums;
  const auto input = [&](int i) CUPOOL_INLINE_LAMBDA {
    Vector loaded = Source::load(row + i * Source::kLanes * Source::kSize);
#if defined(__x86_64__)
    asm("" : "+v"(loaded));  // or it would be loaded for each of its uses
#endif
    return loaded;
  };
  Vector held[kHeld];
  CUPOOL_UNROLL
  for (int i = 0; i < kHeld; i++) held[i] = kHoldsWeights ? splat(weights[i]) : input(i);
  CUPOOL_UNROLL
  for (int j = 0; j < kPassing; j++) {
    const Vector passing = kHoldsWeights ? input(j) : splat(weights[j]);
    CUPOOL_UNROLL
    for (int i = 0; i < kHeld; i++) {
      Vector& sum = sums[kHoldsWeights ? i : j][kHoldsWeights ? j : i];
      sum = multiply_add(passing, held[i], sum);
    }
  }
}

template <class Source, int kSums, bool kRestarts>
uint32_t roll_blocks(const RollingSums& given) {
  using Vector = typename Source::Vector;
  using Accumulator = typename Source::Accumulator;
  constexpr int kVectors = kRollingRegisters / kSums;
  constexpr Index kBlock = kVectors * Source::kLanes;
  const RollingSums job = given;  // Stores cannot alias a copy, so its fields stay in registers.
  const Vector nothing = splat(Accumulator(-0.0));
  Vector* carried = static_cast<Vector*>(job.carried);
  Index ahead = job.ahead;
  uint32_t nans = 0;

  for (Index done = 0; done < job.length; done += kBlock, carried += (kSums - 1) * kVectors) {
    const Index start = lesser(done, job.length - kBlock);
    Vector sums[kSums][kVectors];
    CUPOOL_UNROLL
    for (int i = 0; i < (kSums - 1) * kVectors; i++)
      sums[i / kVectors][i % kVectors] = kRestarts ? nothing : carried[i];
    const char* row = job.source + start * Source::kSize;
    const Accumulator* weights = static_cast<const Accumulator*>(job.weights);
    char* target = job.target + start * sizeof(Accumulator);
    const char* upcoming = moved(job.source, ahead);
    for (Index segment = 0; segment < (kRestarts ? 1 : job.segments); segment++, target += job.target_stride) {
      CUPOOL_UNROLL
      for (int i = 0; i < kVectors; i++) sums[kSums - 1][i] = nothing;
      for (Index left = job.rows[segment]; left > 0; left--) {
        prefetch<kBlock * Source::kSize>(upcoming, 0);
        add_to_each_sum<Source>(row, weights, sums);
        row = moved(row, job.source_stride), upcoming = moved(upcoming, job.ahead_for_row), weights += kSums;
        asm("" : "+r"(row), "+r"(weights), "+r"(upcoming));  // else GCC works them out again after each segment
      }
      CUPOOL_UNROLL
      for (int i = 0; i < (kSums - 1) * kVectors * kRestarts; i++) sums[i / kVectors][i % kVectors] += carried[i];
      CUPOOL_UNROLL
      for (int i = 0; i < kVectors; i++) write(target + i * sizeof(Vector), sums[0][i]);
      if (job.seeks_nans) {
        Vector all = sums[0][0];
        CUPOOL_UNROLL
        for (int i = 1; i < kVectors; i++) all += sums[0][i];
        nans |= uint32_t(any_nan(all)) << segment;
      }
      CUPOOL_UNROLL
      for (int i = 0; i < (kSums - 1) * kVectors; i++)
        sums[i / kVectors][i % kVectors] = sums[i / kVectors + 1][i % kVectors];
    }
    CUPOOL_UNROLL
    for (int i = 0; i < (kSums - 1) * kVectors; i++) carried[i] = sums[i / kVectors][i % kVectors];
    ahead += job.ahead_for_block;
  }
  return nans;
}

template <class Source, int kSums = 2>
uint32_t roll_lines(const RollingSums& job) {
  if constexpr (kSums < kMostRollingSums) {
    if (job.sums > kSums) return roll_lines < Source, kSums<4 ? kSums + 1 : kMostRollingSums>(job);
  }
  return job.restarts ? roll_blocks<Source, kSums, true>(job) : roll_blocks<Source, kSums, false>(job);
}

}  // namespace
}  // namespace cupool
