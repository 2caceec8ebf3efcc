// Weighted sums of whole lines: the vertical pass, and the horizontal pass where channels fill vectors.
//
// A block of vectors stays in registers while the taps go by, so each output is stored once. Up to four taps stay in
// registers too. A line's last block overlaps the one before it rather than run over the end.
#pragma once

#include "kernels/elements.h"

namespace cupool {
namespace {

// Bytes. Farther ahead gains nothing, since stores do not wait.
constexpr Index kTargetAhead = 512;

template <class Accumulator>
struct Tap {
  const char* line;
  Accumulator weight;
};

// The taps of one output line. Those from `first_fresh` on are prefetched.
template <class Accumulator>
struct TapList {
  const Tap<Accumulator>* taps;
  Index count;
  Index first_fresh, ahead;
  Storing storing;
  float divisor;  // of an exact mean, or 0
};

template <class Source, class Target, int kVectors>
CUPOOL_INLINE void sum_block(TapList<typename Source::Accumulator> list, char* target, Index start) {
  constexpr Index kSourceBytes = Source::kLanes * Source::kSize;
  // Adding to -0 leaves the first product as it is, like the kernels that start with it.
  typename Source::Vector sums[kVectors];
  CUPOOL_UNROLL
  for (int i = 0; i < kVectors; i++) sums[i] = splat(typename Source::Accumulator(list.count ? -0.0 : 0.0));
  const auto add = [&](Index k) CUPOOL_INLINE_LAMBDA {
    const char* block = list.taps[k].line + start * Source::kSize;
    if (k >= list.first_fresh) prefetch<kVectors * kSourceBytes>(block, list.ahead);
    CUPOOL_UNROLL
    for (int i = 0; i < kVectors; i++) {
      sums[i] = multiply_add(Source::load(block + i * kSourceBytes), splat(list.taps[k].weight), sums[i]);
    }
  };
  if (__builtin_constant_p(list.count)) {
    CUPOOL_UNROLL
    for (Index k = 0; k < list.count; k++) add(k);
  } else {
    for (Index k = 0; k < list.count; k++) add(k);
  }
  if constexpr (Target::kIsInteger) {
    if (list.divisor != 0) {
      CUPOOL_UNROLL
      for (int i = 0; i < kVectors; i++) sums[i] /= list.divisor;
    }
  }
  target += start * Target::kSize;
  if (list.storing != Storing::kCached) {
#ifdef CUPOOL_CAN_STREAM
    if constexpr (Target::kSize == sizeof(float)) {
      if (list.storing == Storing::kStreamed) {
        CUPOOL_UNROLL
        for (int i = 0; i < kVectors; i++) stream(target + i * kVectorBytes, sums[i]);
        return;
      }
    }
#endif
    prefetch<kVectors * Target::kLanes * Target::kSize>(target, kTargetAhead);
  }
  store_vectors<Target, kVectors>(target, sums);
}

// The rest of a line that has at least one vector.
template <class Source, class Target>
CUPOOL_INLINE void finish_line(TapList<typename Source::Accumulator> list, char* target, Index done, Index length) {
  constexpr Index kLanes = Source::kLanes;
  if (length >= 4 * kLanes) {
    for (; length - done > 2 * kLanes; done += 4 * kLanes) {
      sum_block<Source, Target, 4>(list, target, lesser(done, length - 4 * kLanes));
    }
  }
  for (; done < length; done += kLanes) sum_block<Source, Target, 1>(list, target, lesser(done, length - kLanes));
}

template <class Source, class Target, Index kCount>
CUPOOL_INLINE void sum_few_taps(TapList<typename Source::Accumulator> list, char* target, Index length) {
  Tap<typename Source::Accumulator> taps[kCount];  // Stores cannot alias a copy, so its fields stay in registers.
  CUPOOL_UNROLL
  for (Index k = 0; k < kCount; k++) taps[k] = {list.taps[k].line, list.taps[k].weight};
  finish_line<Source, Target>({taps, kCount, list.first_fresh, list.ahead, list.storing, list.divisor}, target, 0,
                              length);
}

// Counts from `kFewest` to four get code of their own.
template <class Source, class Target, Index kFewest>
CUPOOL_INLINE void sum_line(TapList<typename Source::Accumulator> list, char* target, Index length) {
  // Enough independent sums to hide the latency of two multiply-add units.
  constexpr Index kWidestBlock = 8, kLanes = Source::kLanes;
  if (__builtin_expect(length < kLanes, false)) {
    typename Source::Vector sum = {};
    for (Index k = 0; k < list.count; k++) {
      sum = multiply_add(load_few<Source>(list.taps[k].line, length), splat(list.taps[k].weight), sum);
    }
    return store_few<Target>(target, Target::kIsInteger && list.divisor != 0 ? sum / list.divisor : sum, length);
  }
  if (kFewest <= 1 && list.count == 1) return sum_few_taps<Source, Target, 1>(list, target, length);
  if (kFewest <= 2 && list.count == 2) return sum_few_taps<Source, Target, 2>(list, target, length);
  if (list.count == 3) return sum_few_taps<Source, Target, 3>(list, target, length);
  if (list.count == 4) return sum_few_taps<Source, Target, 4>(list, target, length);
  Index done = 0;
  for (; done + kWidestBlock * kLanes <= length; done += kWidestBlock * kLanes) {
    sum_block<Source, Target, kWidestBlock>(list, target, done);
  }
  finish_line<Source, Target>(list, target, done, length);
}

// In integer registers, which the sums leave idle.
CUPOOL_INLINE bool is_zero(float weight) { return read<uint32_t>(&weight) << 1 == 0; }
CUPOOL_INLINE bool is_zero(double weight) { return read<uint64_t>(&weight) << 1 == 0; }

template <class Source, class Target>
void sum_lines(const LineSums& job) {
  using Accumulator = typename Source::Accumulator;
  char* target = job.target;
  for (const Run *run = job.taps.runs, *end = run + job.outputs; run < end; run++, target += job.target_stride) {
    const Accumulator* weights = static_cast<const Accumulator*>(job.taps.weights) + run->offset;
    const Index first = run->first - job.origin;
    const float divisor = job.divisors ? job.divisors[run - job.taps.runs] * job.divisor : 0;
    const auto tap = [&](Index k) CUPOOL_INLINE_LAMBDA {
      return Tap<Accumulator>{job.source + ((first + k) & job.mask) * job.source_stride, weights[k * job.taps.step]};
    };
    // The commonest runs have no room for a zero. On short lines, listing their taps would take as long as the sums.
    if (run->count == 2 && job.length >= Source::kLanes) {
      const Tap<Accumulator> taps[] = {tap(0), tap(1)};
      finish_line<Source, Target>({taps, 2, 2 - job.fresh, job.ahead, job.storing, divisor}, target, 0, job.length);
    } else if (run->count == 1 && job.length >= Source::kLanes) {
      const Tap<Accumulator> taps[] = {tap(0)};
      finish_line<Source, Target>({taps, 1, 1 - job.fresh, job.ahead, job.storing, divisor}, target, 0, job.length);
    } else {
      Tap<Accumulator> taps[kLongestRun];
      Index count = 0;
      for (Index k = 0; k < run->count; k++) {
        if (!is_zero(weights[k * job.taps.step])) taps[count++] = tap(k);
      }
      sum_line<Source, Target, 3>({taps, count, count - job.fresh, job.ahead, job.storing, divisor}, target,
                                  job.length);
    }
  }
}

template <class Element>
void sum_windows(const LineSums& job, Runs rows, Index row_stride) {
  using Accumulator = typename Element::Accumulator;
  const Run row_run = *rows.runs;
  Tap<Accumulator> row_taps[kLongestRun], taps[kLongestRun];
  Index row_count = 0;
  for (Index k = 0; k < lesser(row_run.count, kLongestRun); k++) {
    const Accumulator weight = static_cast<const Accumulator*>(rows.weights)[row_run.offset + k * rows.step];
    if (!is_zero(weight)) row_taps[row_count++] = {job.source + (row_run.first + k) * row_stride, weight};
  }

  Index columns_read = 0;
  for (Index i = 0; i < job.outputs; i++) {
    const Run run = job.taps.runs[i];
    const Accumulator* weight = static_cast<const Accumulator*>(job.taps.weights) + run.offset;
    const Index stop = Index(run.first) + run.count;
    const Index fresh = job.fresh > 0 ? (stop - columns_read) * row_count : 0;
    char* target = job.target + i * job.target_stride;
    const float divisor = job.divisors ? job.divisors[i] * job.divisor : 0;
    columns_read = stop;
    if (run.count == 2 && row_count == 2 && job.length >= Element::kLanes) {  // as in sum_lines
      const auto tap = [&](Index column, Index k) CUPOOL_INLINE_LAMBDA {
        return Tap<Accumulator>{row_taps[k].line + (run.first + column) * job.source_stride,
                                row_taps[k].weight * weight[column * job.taps.step]};
      };
      const Tap<Accumulator> four[] = {tap(0, 0), tap(0, 1), tap(1, 0), tap(1, 1)};
      finish_line<Element, Element>({four, 4, 4 - fresh, job.ahead, job.storing, divisor}, target, 0, job.length);
      continue;
    }
    Index count = 0;
    for (Index column = run.first; column < stop; column++, weight += job.taps.step) {
      if (is_zero(*weight)) continue;
      for (Index k = 0; k < row_count; k++) {
        taps[count++] = {row_taps[k].line + column * job.source_stride, row_taps[k].weight * *weight};
      }
    }
    sum_line<Element, Element, 1>({taps, count, count - fresh, job.ahead, job.storing, divisor}, target, job.length);
  }
}

}  // namespace
}  // namespace cupool
