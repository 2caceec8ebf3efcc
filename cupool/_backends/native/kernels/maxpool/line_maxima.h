// Maxima of long windows, with neighbouring taps in lanes.
//
// A first look at a line finds only its largest value. Where that lies is sought only if it beats the winner so far,
// which few lines of a long window do.
#pragma once

#include "kernels/maxpool/comparing.h"

namespace cupool {
namespace {

// Independent maxima that hide each other's latency.
constexpr int kScannedVectors = 4;
// Far enough for memory's latency, and near enough that a line of a few pages gains too.
constexpr Index kScanAhead = 2048;

template <class Value>
CUPOOL_INLINE void offer_one(Value rival, Index number, Winner* winner) {
  if (rival > read<Value>(winner->value) || rival != rival) {
    write(winner->value, rival);
    winner->number = number;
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
void scan_line(const char* line, Index length, Index first_number, Index tap_unit, bool wants_number, Winner* winner) {
  using Value = typename As::Value;
  using Vector = typename As::Vector;
  const auto offer_at = [&](Index at) {
    offer_one(read<Value>(line + at * As::kSize), first_number + at * tap_unit, winner);
  };
  if (length >= As::kLanes) {
    Contest<As, false> contests[kScannedVectors];
    CUPOOL_UNROLL
    for (auto& contest : contests) contest.start(As::repeat(0));
    const auto offer = [&](int i, Index at) CUPOOL_INLINE_LAMBDA {
      contests[i].template offer<false>(read<Vector>(line + at * As::kSize), As::repeat(0));
    };
    Index at = 0;
    for (; at + kScannedVectors * As::kLanes <= length; at += kScannedVectors * As::kLanes) {
      prefetch<kScannedVectors * kVectorBytes>(line + at * As::kSize, kScanAhead);
      CUPOOL_UNROLL
      for (int i = 0; i < kScannedVectors; i++) offer(i, at + i * As::kLanes);
    }
    for (; at < length; at += As::kLanes) offer(0, lesser(at, length - As::kLanes));
    CUPOOL_UNROLL
    for (int i = 1; i < kScannedVectors; i++) {
      contests[0].values = contests[0].larger_or_second(contests[i].values, contests[0].values);
      if constexpr (As::kHasNans) contests[0].sum += contests[i].sum;
    }

    if (needs_care<As>(contests[0].sum)) {
      for (at = length - 1; at >= 0; at--) {
        const Value value = read<Value>(line + at * As::kSize);
        if (value != value) return offer_at(at);
      }
    }
    Value largest = contests[0].values[0];
    CUPOOL_UNROLL
    for (Index lane = 1; lane < As::kLanes; lane++)
      largest = contests[0].values[lane] > largest ? contests[0].values[lane] : largest;
    if (!(largest > read<Value>(winner->value))) return;
    // The first of two zeros gives the sign.
    return wants_number || largest == 0 ? offer_at(find_first<As>(line, length, largest))
                                        : write(winner->value, largest);
  }
  for (Index at = 0; at < length; at++) offer_at(at);
}

template <class As>
void offer_each(const char* values, const char* numbers, Index count, Index first_number, Index tap_unit,
                Winner* winners) {
  for (Index i = 0; i < count; i++) {
    const Index tap = numbers ? read<typename As::Number>(numbers + i * As::kSize) : 0;
    offer_one(read<typename As::Value>(values + i * As::kSize), first_number + tap * tap_unit, winners + i);
  }
}

}  // namespace
}  // namespace cupool
