// Maxima along one axis, with lanes along whole lines, in the elements' own width.
#pragma once

#include "kernels/maxpool/comparing.h"

namespace cupool {
namespace {

// Bytes. The last tap and the target are the two streams that may not be in the cache yet.
constexpr Index kTapsAhead = 2048;
// The processor's own prefetching follows this many long lines at once.
constexpr Index kMostStreams = 8;
// With their numbers, this many vectors fit sixteen registers.
constexpr int kVectorsAtOnce = 4;

// The running maxima of `kBytes` of a line. A number lies `apart` bytes after its value.
template <class Value, Ties kTies, Index kBytes>
struct Best {
  using Vector = typename VectorOf<Value, kBytes / sizeof(Value)>::Type;
  using Numbers = decltype(Vector{} > Vector{});

  CUPOOL_INLINE void start(const char* tap, Index apart) {
    values = last_nan = read<Vector>(tap);
    if constexpr (kTies == Ties::kNumbered) numbers = read<Numbers>(tap + apart);
  }

  CUPOOL_INLINE void update(const char* tap, Index apart) {
    const Vector later = read<Vector>(tap);
    if constexpr (kTies == Ties::kNumbered) {
      const Numbers wins = (later > values) | (later != later);
      values = wins ? later : values;
      numbers = wins ? read<Numbers>(tap + apart) : numbers;
    } else {
      values = later > values ? later : values;
      if constexpr (kTies == Ties::kOrdered) last_nan = later != later ? later : last_nan;
    }
  }

  CUPOOL_INLINE void store(char* target, Index apart) const {
    write(target, kTies == Ties::kOrdered ? (last_nan != last_nan ? last_nan : values) : values);
    if constexpr (kTies == Ties::kNumbered) write(target + apart, numbers);
  }

  Vector values;
  Vector last_nan;  // if there is any. Kept apart, it does not lengthen the wait from one tap to the next.
  Numbers numbers;
};

// Joins `first` with taps `begin` to `end` of a window, of which none lies beyond tap `last`. Vector i is at
// `place(i)`.
template <class Running, int kVectors, class Place>
CUPOOL_INLINE void join_taps(const TapMaxima& job, const char* first, const char* window, Index begin, Index end,
                             Index last, char* target, const Place& place) {
  Running best[kVectors];
  CUPOOL_UNROLL
  for (int i = 0; i < kVectors; i++) best[i].start(first + place(i), job.numbers_apart);
  for (Index k = begin;; k += job.covered) {
    const char* tap = window + lesser(k, last) * job.spacing;
    CUPOOL_UNROLL
    for (int i = 0; i < kVectors; i++) best[i].update(tap + place(i), job.numbers_apart);
    if (k >= end) break;
  }
  CUPOOL_UNROLL
  for (int i = 0; i < kVectors; i++) best[i].store(target + place(i), job.numbers_apart);
}

// Calls `visit(window, last_tap, target)` for each output.
template <class Visit>
CUPOOL_INLINE void for_each_window(const TapMaxima& job, const Visit& visit) {
  for (Index line = 0; line < job.lines.count; line++) {
    const char* source = job.source + line * job.lines.source_stride;
    char* target = job.target + line * job.lines.target_stride;
    for (Index i = 0; i < job.outputs.count; i++) {
      const Window window =
          job.windows ? Window{job.windows[i].first - job.origin, job.windows[i].count} : Window{i, job.taps};
      visit(source + window.first * job.outputs.source_stride, window.count - job.covered,
            target + i * job.outputs.target_stride);
    }
  }
}

// Short windows repeat their last tap, since loops of uneven lengths would be mispredicted.
template <class Running, int kVectors>
__attribute__((noinline)) void max_of_short_lines(const TapMaxima& given) {
  const TapMaxima job = given;  // Stores cannot alias a copy, so its fields stay in registers.
  const Index second = job.bytes - Index(sizeof(typename Running::Vector));
  for_each_window(job, [&](const char* window, Index last, char* target) CUPOOL_INLINE_LAMBDA {
    join_taps<Running, kVectors>(job, window, window, job.covered, job.taps - job.covered, last, target,
                                 [&](int i) CUPOOL_INLINE_LAMBDA { return i * second; });
  });
}

template <class Running>
__attribute__((noinline)) void max_of_long_lines(const TapMaxima& given) {
  constexpr Index kGroup = kVectorsAtOnce * kVectorBytes;
  const TapMaxima job = given;
  const bool is_one_stream = job.bytes == kGroup && job.covered * job.spacing == kGroup;
  for_each_window(job, [&](const char* window, Index last, char* target) CUPOOL_INLINE_LAMBDA {
    const char* first = window;
    for (Index begin = job.covered, end;; begin = end + job.covered, first = target) {
      end = is_one_stream ? last : lesser(begin + (kMostStreams - 1) * job.covered, last);
      Index at = 0;
      for (; at + kGroup <= job.bytes; at += kGroup) {
        if (job.prefetches) {
          prefetch<kGroup>(window + end * job.spacing + at, kTapsAhead);
          prefetch<kGroup>(target + at, kTapsAhead);
        }
        join_taps<Running, kVectorsAtOnce>(job, first + at, window + at, begin, end, last, target + at,
                                           [](int i) CUPOOL_INLINE_LAMBDA { return i * kVectorBytes; });
      }
      // A tap that is joined twice changes nothing, so the last vectors may overlap.
      for (; at < job.bytes; at += 2 * kVectorBytes) {
        join_taps<Running, 2>(job, first, window, begin, end, last, target, [&](int i) CUPOOL_INLINE_LAMBDA {
          return lesser(at + i * kVectorBytes, job.bytes - kVectorBytes);
        });
      }
      if (end == last) break;
    }
  });
}

template <class Value, Ties kTies, Index kBytes = kShortestExactLine>
void max_of_taps(const TapMaxima& job) {
  using Running = Best<Value, kTies, kBytes>;
  if constexpr (kBytes == kShortestExactLine) {
    if (job.bytes <= kBytes) return max_of_short_lines<Running, 1>(job);
  }
  if (job.bytes <= 2 * kBytes) return max_of_short_lines<Running, 2>(job);
  if constexpr (kBytes < kVectorBytes) {
    max_of_taps<Value, kTies, 2 * kBytes>(job);
  } else {
    max_of_long_lines<Running>(job);
  }
}

// `Signed` is the integer of the floats' width, and kInfinity has the bits of +inf.
template <class Signed, Signed kInfinity, Index kBytes = kVectorBytes>
bool screen_floats(const char* source, char* keys, Index bytes) {
  using Vector = typename VectorOf<Signed, kBytes / sizeof(Signed)>::Type;
  if constexpr (kBytes > sizeof(Signed)) {
    if (bytes < kBytes) return screen_floats<Signed, kInfinity, sizeof(Signed)>(source, keys, bytes);
  }
  constexpr Signed kSign = Signed(uint64_t(1) << (8 * sizeof(Signed) - 1)), kMagnitude = ~kSign;
  Vector found = {};
  const auto screen = [&](Index at) CUPOOL_INLINE_LAMBDA {
    const Vector bits = read<Vector>(source + at);
    found |= ((bits & kMagnitude) > kInfinity) | (bits == kSign);
    if constexpr (sizeof(Signed) == 2) write(keys + at, bits ^ (bits >> 15 & kMagnitude));
  };
  Index at = 0;
  for (; at + 2 * kBytes < bytes; at += 2 * kBytes) {
    prefetch<2 * kBytes>(source + at, kTapsAhead);
    screen(at);
    screen(at + kBytes);
  }
  screen(lesser(at, bytes - kBytes));
  screen(bytes - kBytes);
  if constexpr (kBytes == kVectorBytes) {
    return !any_nan(Floats(Ints(found) != 0));  // A true mask has all bits set, which is a NaN.
  } else {
    return !found[0];
  }
}

}  // namespace
}  // namespace cupool
