// The weighted sums of line_sums.h from float to float or uint8, with no test left inside a line.
//
// Lines whose source needs no prefetching are summed here, and so are short ones: all of their prefetches are issued at
// once.
#pragma once

#include "kernels/resample/line_sums.h"

namespace cupool {
namespace {

// A longer burst of prefetches would wait for its first ones.
constexpr Index kLongestPrefetchedAtOnce = 8 * kCacheLine;

// How the lines of a target are written.
template <class Element, Storing kGiven>
struct Destination {
  using Target = Element;
  static constexpr Storing kStoring = kGiven;
};

// Here and below, places and lengths count the bytes of the source's floats.
template <class To, int kVectors>
CUPOOL_INLINE void store_floats(char* line, Index at, const Floats* sums) {
  constexpr Storing kStoring = To::kStoring;
  char* target = line + size_t(at) / (sizeof(float) / To::Target::kSize);
#ifdef CUPOOL_CAN_STREAM
  if constexpr (kStoring == Storing::kStreamed) {
    CUPOOL_UNROLL
    for (int i = 0; i < kVectors; i++) stream(target + i * kVectorBytes, sums[i]);
    return;
  }
#endif
  if constexpr (kStoring == Storing::kPrefetched) prefetch<kVectors * kVectorBytes>(target, kTargetAhead);
  store_vectors<typename To::Target, kVectors>(target, sums);
}

// kCount is the count of taps where it is known, and else 0. The block starts `at` bytes into the lines, and its last
// vector `overlap` bytes early.
template <class To, Index kCount, int kVectors>
CUPOOL_INLINE void sum_float_block(const Tap<float>* taps, Index count, char* target, Index at, Index overlap = 0) {
  const auto place = [&](int i) CUPOOL_INLINE_LAMBDA { return at + i * kVectorBytes - (i == kVectors - 1) * overlap; };
  Floats sums[kVectors];
  CUPOOL_UNROLL
  for (int i = 0; i < kVectors; i++) sums[i] = read<Floats>(taps->line + place(i)) * taps->weight;
  const auto add = [&](const Tap<float>& tap) CUPOOL_INLINE_LAMBDA {
    CUPOOL_UNROLL
    for (int i = 0; i < kVectors; i++) {
      sums[i] = multiply_add(read<Floats>(tap.line + place(i)), splat(tap.weight), sums[i]);
    }
  };
  if constexpr (kCount > 0) {
    CUPOOL_UNROLL
    for (Index k = 1; k < kCount; k++) add(taps[k]);
  } else {
    for (const Tap<float>* tap = taps + 1; tap < taps + count; tap++) add(*tap);
  }
  if (__builtin_constant_p(overlap) && overlap == 0) return store_floats<To, kVectors>(target, at, sums);
  if constexpr (kVectors > 1) store_floats<To, kVectors - 1>(target, at, sums);
  store_floats<To, 1>(target, place(kVectors - 1), sums + kVectors - 1);
}

template <class To, Index kCount>
CUPOOL_INLINE void sum_float_line(const Tap<float>* taps, Index count, char* target, Index bytes) {
  const auto sum = [&](auto vectors, Index at)
                       CUPOOL_INLINE_LAMBDA { sum_float_block<To, kCount, vectors.kValue>(taps, count, target, at); };
  Index at = 0;
  for (; at <= bytes - 4 * kVectorBytes; at += 4 * kVectorBytes) sum(Constant<4>{}, at);
  // Four vectors of bytes are packed at once, in less time than two alone.
  if constexpr (To::Target::kSize == 1) return at < bytes ? sum(Constant<4>{}, bytes - 4 * kVectorBytes) : void();
  if (bytes - at >= 2 * kVectorBytes) {
    sum(Constant<2>{}, at);
    at += 2 * kVectorBytes;
  }
  if (bytes - at > kVectorBytes) sum(Constant<1>{}, at);
  if (bytes > at) sum(Constant<1>{}, bytes - kVectorBytes);
}

template <class To>
CUPOOL_INLINE void clear_line(char* target, Index bytes) {
  Floats zeros = {};
  for (Index at = 0; at < bytes - kVectorBytes; at += kVectorBytes) {
    asm("" : "+r"(at));  // Without this, the compiler turns the loop into a call of memset.
    store_floats<To, 1>(target, at, &zeros);
  }
  store_floats<To, 1>(target, bytes - kVectorBytes, &zeros);
}

// Each block waits for its sums at every tap, so the rest of a line is one block, however many vectors it has.
template <class To, int kVectors>
CUPOOL_INLINE void finish_float_line(const Tap<float>* taps, Index count, char* target, Index at, Index bytes) {
  const Index overlap = at + kVectors * kVectorBytes - bytes;
  if constexpr (kVectors > 1) {
    if (overlap >= kVectorBytes) return finish_float_line<To, kVectors - 1>(taps, count, target, at, bytes);
  }
  sum_float_block<To, 0, kVectors>(taps, count, target, at, overlap);
}

template <class To>
__attribute__((noinline)) void sum_listed_floats(const Tap<float>* taps, Index count, char* target, Index bytes) {
  if (count == 0) return clear_line<To>(target, bytes);
  Index at = 0;
  for (; bytes - at > 8 * kVectorBytes; at += 8 * kVectorBytes) sum_float_block<To, 0, 8>(taps, count, target, at);
  finish_float_line<To, 8>(taps, count, target, at, bytes);
}

// Twelve sums, two weights and an input fit in sixteen registers.
constexpr int kPairedVectors = 6;

// Makes two target lines whose runs overlap, as under an antialiasing filter, and loads what they share only once. Each
// has the bits that it would have alone. Returns false, with nothing written, if they do not suit that.
template <Storing kStoring>
__attribute__((noinline)) bool sum_two_lines(const LineSums& job, const Run* runs, char* target) {
  const Index bytes = job.length * sizeof(float), step = job.taps.step;
  const Index second = runs[1].first - runs[0].first, shared_end = runs[0].count, end = second + runs[1].count;
  if (second < 0 || 2 * second > shared_end + 1 || end < shared_end || bytes < kPairedVectors * kVectorBytes)
    return false;
  const char* lines[2 * kLongestRun];
  float weights[2][kLongestRun];
  for (Index i = 0; i < 2; i++) {
    for (Index k = 0; k < runs[i].count; k++) {
      weights[i][k] = static_cast<const float*>(job.taps.weights)[runs[i].offset + k * step];
      if (is_zero(weights[i][k])) return false;
    }
  }
  for (Index k = 0; k < end; k++)
    lines[k] = job.source + ((runs[0].first - job.origin + k) & job.mask) * job.source_stride;
  char* const other_target = target + job.target_stride;
  for (Index done = 0; done < bytes; done += kPairedVectors * kVectorBytes) {
    const Index at = lesser(done, bytes - kPairedVectors * kVectorBytes);
    Floats upper[kPairedVectors], lower[kPairedVectors];
    CUPOOL_UNROLL
    for (int i = 0; i < kPairedVectors; i++) upper[i] = lower[i] = splat(-0.0f);
    const auto add = [&](Index k, bool to_upper, bool to_lower) CUPOOL_INLINE_LAMBDA {
      CUPOOL_UNROLL
      for (int i = 0; i < kPairedVectors; i++) {
        Floats input = read<Floats>(lines[k] + at + i * kVectorBytes);
#if defined(__x86_64__)
        if (to_upper && to_lower) asm("" : "+v"(input));  // or it would be loaded for each of its uses
#endif
        if (to_upper) upper[i] = multiply_add(input, splat(weights[0][k]), upper[i]);
        if (to_lower) lower[i] = multiply_add(input, splat(weights[1][k - second]), lower[i]);
      }
    };
    for (Index k = 0; k < second; k++) add(k, true, false);
    for (Index k = second; k < shared_end; k++) add(k, true, true);
    for (Index k = shared_end; k < end; k++) add(k, false, true);
    if constexpr (kStoring == Storing::kPrefetched) {
      prefetch<kPairedVectors * kVectorBytes>(target + at, 2 * job.target_stride);
      prefetch<kPairedVectors * kVectorBytes>(other_target + at, 2 * job.target_stride);
    }
    store_vectors<Float32, kPairedVectors>(target + at, upper);
    store_vectors<Float32, kPairedVectors>(other_target + at, lower);
  }
  return true;
}

CUPOOL_INLINE void prefetch_line(const char* line, Index bytes, Index ahead) {
  for (Index at = 0; at < bytes; at += 2 * kCacheLine) prefetch<2 * kCacheLine>(line, ahead + at);
}

template <class To, bool kPrefetches>
void sum_whole_float_lines(const LineSums& given) {
  const LineSums job = given;  // Stores cannot alias a copy, so its fields stay in registers.
  const Index bytes = job.length * sizeof(float);
  char* target = job.target;
  for (const Run *run = job.taps.runs, *end = run + job.outputs; run < end; run++, target += job.target_stride) {
    const float* weights = static_cast<const float*>(job.taps.weights) + run->offset;
    const Index first = run->first - job.origin, count = run->count;
    const auto tap = [&](Index k) CUPOOL_INLINE_LAMBDA {
      return Tap<float>{job.source + ((first + k) & job.mask) * job.source_stride, weights[k * job.taps.step]};
    };
    const auto is_used = [&](Index k) CUPOOL_INLINE_LAMBDA { return !is_zero(weights[k * job.taps.step]); };
    const auto sum = [&](auto... given_taps) CUPOOL_INLINE_LAMBDA {
      const Tap<float> taps[] = {given_taps...};
      sum_float_line<To, sizeof...(given_taps)>(taps, 0, target, bytes);
    };
    if constexpr (kPrefetches) {
      for (Index k = greater(count - job.fresh, 0); k < count; k++) prefetch_line(tap(k).line, bytes, job.ahead);
    }
    if (count == 2) {
      sum(tap(0), tap(1));
    } else if (count == 1) {
      sum(tap(0));
    } else if (count == 0) {
      clear_line<To>(target, bytes);
    } else if (count == 3 && is_used(1)) {
      sum(tap(0), tap(1), tap(2));
    } else if (count == 4 && is_used(1) && is_used(2)) {
      sum(tap(0), tap(1), tap(2), tap(3));
    } else if (kIsFloat32<typename To::Target> && To::kStoring != Storing::kStreamed && !kPrefetches && run + 1 < end &&
               sum_two_lines<To::kStoring>(job, run, target)) {
      run++, target += job.target_stride;
    } else {
      Tap<float> taps[kLongestRun];
      Index used = 0;
      for (Index k = 0; k < count; k++) {
        taps[used] = tap(k);
        used += is_used(k);
      }
      sum_listed_floats<To>(taps, used, target, bytes);
    }
  }
}

template <Storing kStoring>
void sum_floats_stored(const LineSums& job) {
  using To = Destination<Float32, kStoring>;
  job.fresh > 0 ? sum_whole_float_lines<To, true>(job) : sum_whole_float_lines<To, false>(job);
}

void sum_float_lines(const LineSums& job) {
  const bool is_long = job.length * Index(sizeof(float)) > kLongestPrefetchedAtOnce;
  if (job.length < Float32::kLanes || (job.fresh > 0 && (is_long || job.storing == Storing::kStreamed)))
    return sum_lines<Float32, Float32>(job);
  if (job.storing == Storing::kStreamed)
    return sum_whole_float_lines<Destination<Float32, Storing::kStreamed>, false>(job);
  job.storing == Storing::kCached ? sum_floats_stored<Storing::kCached>(job)
                                  : sum_floats_stored<Storing::kPrefetched>(job);
}

void sum_float_lines_to_bytes(const LineSums& job) {
  if (job.length < 4 * Uint8::kLanes || job.fresh > 0 || job.storing != Storing::kCached || job.divisors)
    return sum_lines<Float32, Uint8>(job);
  sum_whole_float_lines<Destination<Uint8, Storing::kCached>, false>(job);
}

}  // namespace
}  // namespace cupool
