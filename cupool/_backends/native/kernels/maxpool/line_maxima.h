// Maxima of long windows, with neighbouring taps in lanes.
//
// A first pass over a line finds only its largest value. A second finds its index, but only if it beats the maximum so
// far, which few lines of a long window do.
#pragma once

#include "kernels/maxpool/comparing.h"

namespace cupool {
namespace {

// Independent maxima that hide each other's latency.
constexpr int kReducedVectors = 4;
// Far enough for memory's latency, and near enough that a line of a few pages gains too.
constexpr Index kReduceAhead = 2048;

template <class Value>
CUPOOL_INLINE void update_one(Value candidate, Index number, Maximum* maximum) {
  if (candidate > read<Value>(maximum->value) || candidate != candidate) {
    write(maximum->value, candidate);
    maximum->number = number;
  }
}

// The line fills a vector and holds the value.
template <class As>
Index find_first(const char* line, Index length, typename As::Value value) {
  using Numbers = typename As::Numbers;
  Numbers starts = As::repeat(length), start = As::repeat(length - As::kLanes);
  for (Index at = length - As::kLanes; at > 0; at -= As::kLanes, start -= As::repeat(As::kLanes)) {
    starts = read<typename As::Vector>(line + at * As::kSize) == value ? start : starts;
  }
  starts = read<typename As::Vector>(line) == value ? Numbers{} : starts;
  Index first = length;
  CUPOOL_UNROLL
  for (Index lane = 0; lane < As::kLanes; lane++) first = lesser(first, starts[lane] + lane);
  return first;
}

template <class As>
void reduce_line(const char* line, Index length, Index first_number, Index tap_unit, bool wants_number,
                 Maximum* maximum) {
  using Value = typename As::Value;
  using Vector = typename As::Vector;
  const auto update_at = [&](Index at) {
    update_one(read<Value>(line + at * As::kSize), first_number + at * tap_unit, maximum);
  };
  if (length >= As::kLanes) {
    ArgMax<As, false> argmaxes[kReducedVectors];
    CUPOOL_UNROLL
    for (auto& argmax : argmaxes) argmax.start(As::repeat(0));
    const auto update_max = [&](int i, Index at) CUPOOL_INLINE_LAMBDA {
      argmaxes[i].template update_max<false>(read<Vector>(line + at * As::kSize), As::repeat(0));
    };
    Index at = 0;
    for (; at + kReducedVectors * As::kLanes <= length; at += kReducedVectors * As::kLanes) {
      prefetch<kReducedVectors * kVectorBytes>(line + at * As::kSize, kReduceAhead);
      CUPOOL_UNROLL
      for (int i = 0; i < kReducedVectors; i++) update_max(i, at + i * As::kLanes);
    }
    for (; at < length; at += As::kLanes) update_max(0, lesser(at, length - As::kLanes));
    CUPOOL_UNROLL
    for (int i = 1; i < kReducedVectors; i++) {
      argmaxes[0].values = argmaxes[0].larger_or_second(argmaxes[i].values, argmaxes[0].values);
      if constexpr (As::kHasNans) argmaxes[0].sum += argmaxes[i].sum;
    }

    if (needs_care<As>(argmaxes[0].sum)) {
      for (at = length - 1; at >= 0; at--) {
        const Value value = read<Value>(line + at * As::kSize);
        if (value != value) return update_at(at);
      }
    }
    Value largest = argmaxes[0].values[0];
    CUPOOL_UNROLL
    for (Index lane = 1; lane < As::kLanes; lane++)
      largest = argmaxes[0].values[lane] > largest ? argmaxes[0].values[lane] : largest;
    if (!(largest > read<Value>(maximum->value))) return;
    // The first of two zeros gives the sign.
    return wants_number || largest == 0 ? update_at(find_first<As>(line, length, largest))
                                        : write(maximum->value, largest);
  }
  for (Index at = 0; at < length; at++) update_at(at);
}

template <class As>
void update_each(const char* values, const char* numbers, Index count, Index groups, Index first_number, Index tap_unit,
                 Maximum* maxima) {
  using Value = typename As::Value;
  for (Index i = 0; i < count; i++) {
    const auto value_of = [&](Index group) { return read<Value>(values + (group * count + i) * As::kSize); };
    const auto tap_of = [&](Index group) {
      return numbers ? Index(read<typename As::Number>(numbers + (group * count + i) * As::kSize)) * groups + group : 0;
    };
    Value best = value_of(0);
    Index tap = tap_of(0);
    for (Index group = 1; group < groups; group++) {
      const Value value = value_of(group);
      if (value < best) continue;
      const bool is_later = tap_of(group) > tap;
      if (value != value ? best == best || is_later : value > best || (value == best && !is_later))
        best = value, tap = tap_of(group);
    }
    update_one(best, first_number + tap * tap_unit, maxima + i);
  }
}

}  // namespace
}  // namespace cupool
