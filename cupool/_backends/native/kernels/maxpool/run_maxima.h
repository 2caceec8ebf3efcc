// Maxima without indices of windows that are dense runs, with neighbouring taps in lanes, in the elements' own width.
#pragma once

#include "kernels/maxpool/line_maxima.h"

namespace cupool {
namespace {

// Bytes. A longer run is read with aligned vectors, though that makes the count of them vary from run to run.
constexpr Index kLongestUnalignedRun = 1024;
// Bytes. Memory delivers more to several streams than to one, so from here on a run's quarters are read side by side.
constexpr Index kShortestCutRun = 16384;

// Joins the halves of a vector until 16 bytes are left.
template <class Value, Index kBytes, class Join>
CUPOOL_INLINE auto fold_to_segment(const void* vector, const Join& join) {
  if constexpr (kBytes == kShortestExactLine) {
    return read<typename VectorOf<Value, kBytes / sizeof(Value)>::Type>(vector);
  } else {
    const char* bytes = static_cast<const char*>(vector);
    return join(fold_to_segment<Value, kBytes / 2>(bytes, join),
                fold_to_segment<Value, kBytes / 2>(bytes + kBytes / 2, join));
  }
}

// The same within 16 bytes, until the first pixel has the result.
template <Index kHalf, class Vector, class Join>
CUPOOL_INLINE Vector fold_to_pixel(Vector values, Index pixel, const Join& join) {
  if constexpr (kHalf < Index(sizeof values[0])) {
    return values;
  } else {
    if (pixel > kHalf) return values;
    auto words = VectorOf<uint64_t, 2>::Type(values);
    if constexpr (kHalf == sizeof(uint64_t)) {
      words = decltype(words){words[1], words[0]};
    } else {
      words = __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? words >> 8 * kHalf : words << 8 * kHalf;
    }
    return fold_to_pixel<kHalf / 2>(join(values, Vector(words)), pixel, join);
  }
}

// The last NaN of one channel if it may have any, or else the first tap that equals `largest`, which may be a zero.
template <class Value>
__attribute__((noinline)) Value settle_ties(const char* taps, Index bytes, Index pixel, Value largest,
                                            bool may_have_nan) {
  for (Index at = bytes - pixel; may_have_nan && at >= 0; at -= pixel) {
    if (const Value value = read<Value>(taps + at); value != value) return value;
  }
  while (read<Value>(taps) != largest) taps += pixel;
  return read<Value>(taps);
}

template <class Value, Index kBytes, bool kIsOneChannel>
void max_of_runs_by(const RunMaxima& given) {
  using Vector = typename VectorOf<Value, kBytes / sizeof(Value)>::Type;
  constexpr bool kHasNans = Value(0.5) != 0;
  const RunMaxima job = given;  // Stores cannot alias a copy, so its fields stay in registers.
  const Index channels = kIsOneChannel ? 1 : job.channels, pixel = channels * sizeof(Value);
  const auto larger = [](auto a, auto b) CUPOOL_INLINE_LAMBDA { return a > b ? a : b; };
  const auto add = [](auto a, auto b) CUPOOL_INLINE_LAMBDA { return a + b; };

  const auto reduce = [&](const char* run, Index bytes, char* target) CUPOOL_INLINE_LAMBDA {
    // A tap that is read twice changes nothing. As in an ArgMax, a sum of the taps shows whether one may be a NaN.
    const Vector first = read<Vector>(run), last = read<Vector>(run + bytes - kBytes);
    Vector best = larger(first, last), sum = {};
    if constexpr (kHasNans) sum = first + last;
    Index at = kBytes - (bytes > kLongestUnalignedRun ? uintptr_t(run) % kBytes & -pixel : 0);
    if (at + 4 * kBytes < bytes) {
      Vector others[] = {best, best, best};
      const auto join_four = [&](Index apart) CUPOOL_INLINE_LAMBDA {
        const Vector a = read<Vector>(run + at), b = read<Vector>(run + at + apart);
        const Vector c = read<Vector>(run + at + 2 * apart), d = read<Vector>(run + at + 3 * apart);
        best = larger(best, a), others[0] = larger(others[0], b);
        others[1] = larger(others[1], c), others[2] = larger(others[2], d);
        if constexpr (kHasNans) sum += (a + b) + (c + d);
      };
      if (bytes >= kShortestCutRun) {
        const Index quarter = (bytes - at) / (4 * kBytes) * kBytes;
        for (const Index stop = at + quarter; at < stop; at += kBytes) join_four(quarter);
        at += 3 * quarter;
      }
      for (; at + 4 * kBytes < bytes; at += 4 * kBytes) {
        prefetch<4 * kBytes>(run + at, kReduceAhead);
        join_four(kBytes);
      }
      best = larger(larger(best, others[0]), larger(others[1], others[2]));
    }
    prefetch<1>(run, kReduceAhead);
    for (; at + kBytes < bytes; at += kBytes) {
      best = larger(best, read<Vector>(run + at));
      if constexpr (kHasNans) sum += read<Vector>(run + at);
    }

    const auto maxima = fold_to_pixel<8>(fold_to_segment<Value, kBytes>(&best, larger), pixel, larger);
    Value total = 0;
    if constexpr (kHasNans) total = fold_to_pixel<8>(fold_to_segment<Value, kBytes>(&sum, add), sizeof(Value), add)[0];
    for (Index i = 0; i < channels; i++) {
      Value largest = maxima[i];
      if constexpr (kHasNans) {
        if (__builtin_expect(total != total || largest == 0, false))
          largest = settle_ties(run + i * sizeof(Value), bytes, pixel, largest, total != total);
      }
      write(target + i * job.channel_stride, largest);
    }
  };
  for (Index line = 0; line < job.lines.count; line++) {
    const char* source = job.source + line * job.lines.source_stride;
    char* target = job.target + line * job.lines.target_stride;
    for (Index i = 0; i < job.outputs.count; i++)
      reduce(source + job.windows[i].first * pixel, job.windows[i].count * pixel,
             target + i * job.outputs.target_stride);
  }
}

template <class Value, Index kBytes = kVectorBytes>
void max_of_runs(const RunMaxima& job) {
  if constexpr (kBytes > kShortestExactLine) {
    if (job.fewest_taps * job.channels * Index(sizeof(Value)) < kBytes)
      return max_of_runs<Value, kShortestExactLine>(job);
  }
  return job.channels == 1 ? max_of_runs_by<Value, kBytes, true>(job) : max_of_runs_by<Value, kBytes, false>(job);
}

}  // namespace
}  // namespace cupool
