// Weighted sums of whole lines: the pass along rows, and the pass along columns where channels fill vectors.
//
// A block of vectors stays in registers while the taps go by, so a weight is broadcast once for the block and each
// output is stored once. A line's last vector overlaps the one before it rather than run over the end.
#pragma once

#include "elements.h"

namespace cupool {
namespace {

// Enough independent sums to hide the latency of two multiply-add units.
constexpr int kWidestBlock = 8;

// `for_each_tap(add)` calls `add(line, weight, ahead)` for each tap.
template <class Source, class Target, int kVectors, class ForEachTap>
CUPOOL_INLINE void sum_block(const ForEachTap& for_each_tap, char* target, Index start) {
  constexpr Index kSourceBytes = Source::kLanes * Source::kSize;
  typename Source::Vector sums[kVectors] = {};
  for_each_tap([&](const char* line, typename Source::Work weight, Index ahead) CUPOOL_INLINE_LAMBDA {
    const char* block = line + start * Source::kSize;
    if (ahead) prefetch<kVectors * kSourceBytes>(block, ahead);
    CUPOOL_UNROLL
    for (int i = 0; i < kVectors; i++) {
      sums[i] = multiply_add(Source::load(block + i * kSourceBytes), splat(weight), sums[i]);
    }
  });
  CUPOOL_UNROLL
  for (int i = 0; i < kVectors; i++) Target::store(target + (start + i * Target::kLanes) * Target::kSize, sums[i]);
}

template <class Source, class Target, class ForEachTap>
CUPOOL_INLINE void sum_line(const ForEachTap& for_each_tap, char* target, Index length) {
  constexpr Index kLanes = Source::kLanes;
  if (__builtin_expect(length < kLanes, false)) {
    typename Source::Vector sum = {};
    for_each_tap([&](const char* line, typename Source::Work weight, Index)
                     CUPOOL_INLINE_LAMBDA { sum = multiply_add(load_few<Source>(line, length), splat(weight), sum); });
    return store_few<Target>(target, sum, length);
  }
  Index done = 0;
  for (; done + kWidestBlock * kLanes <= length; done += kWidestBlock * kLanes) {
    sum_block<Source, Target, kWidestBlock>(for_each_tap, target, done);
  }
  while (length >= 4 * kLanes && length - done > 2 * kLanes) {
    sum_block<Source, Target, 4>(for_each_tap, target, lesser(done, length - 4 * kLanes));
    done += 4 * kLanes;
  }
  for (; done < length; done += kLanes) {
    sum_block<Source, Target, 1>(for_each_tap, target, lesser(done, length - kLanes));
  }
}

template <class Source, class Target>
void sum_lines(const LineSums& given) {
  const LineSums job = given;  // a copy, which stores cannot alias
  for (Index i = 0; i < job.outputs; i++) {
    const Run run = job.taps.runs[i];
    const auto* weights = static_cast<const typename Source::Work*>(job.taps.weights) + run.offset;
    const auto for_each_tap = [&](const auto& add) CUPOOL_INLINE_LAMBDA {
      for (Index k = 0; k < run.count; k++) {
        const auto weight = weights[k * job.taps.step];
        if (__builtin_expect(weight == 0, false)) continue;
        const char* line = job.source + ((run.first + k - job.origin) & job.mask) * job.source_stride;
        add(line, weight, k >= run.count - job.fresh ? job.ahead : 0);
      }
    };
    sum_line<Source, Target>(for_each_tap, job.target + i * job.target_stride, job.length);
  }
}

template <class Element>
void sum_windows(const LineSums& given, Runs rows, Index row_stride) {
  using Work = typename Element::Work;
  const LineSums job = given;
  const Run row_run = *rows.runs;
  const Work* row_weights = static_cast<const Work*>(rows.weights) + row_run.offset;
  struct Tap {
    const char* line;
    Work weight;
    Index ahead;
  } taps[kLongestRun];

  for (Index i = 0; i < job.outputs; i++) {
    const Run run = job.taps.runs[i];
    const Work* weights = static_cast<const Work*>(job.taps.weights) + run.offset;
    Tap* end = taps;
    for (Index row = 0; row < row_run.count; row++) {
      const Index row_offset = (row_run.first + row) * row_stride;
      const Index ahead = row >= row_run.count - job.fresh ? job.ahead : 0;
      for (Index k = 0; k < run.count; k++) {
        const Work weight = row_weights[row * rows.step] * weights[k * job.taps.step];
        if (weight != 0) *end++ = {job.source + (row_offset + (run.first + k) * job.source_stride), weight, ahead};
      }
    }
    const auto for_each_tap = [&](const auto& add) CUPOOL_INLINE_LAMBDA {
      for (const Tap* tap = taps; tap < end; tap++) add(tap->line, tap->weight, tap->ahead);
    };
    sum_line<Element, Element>(for_each_tap, job.target + i * job.target_stride, job.length);
  }
}

}  // namespace
}  // namespace cupool
