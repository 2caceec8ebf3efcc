// Sums of windows in double, in a time that does not depend on the windows' length.
//
// Windows that overlap form a group around a *pivot*, the end of the first of them. Each is then a suffix of the inputs
// before the pivot plus a prefix of those after it. Nothing is subtracted, so an inf or a NaN stays in its own windows.
#pragma once

#include "kernels/resample/reductions.h"

namespace cupool {
namespace {

// Lanes 4 to 7 are zeros.
#if defined(__clang__)
#define CUPOOL_SHUFFLE_FOUR(v, ...) __builtin_shufflevector(v, Four{}, __VA_ARGS__)
#else
#define CUPOOL_SHUFFLE_FOUR(v, ...) __builtin_shuffle(v, Four{}, VectorOf<int64_t, 4>::Type{__VA_ARGS__})
#endif

// One running sum for each channel. With kChannels above 0 they stay in registers, and with 0 they are in the job.
template <class Value, Index kChannels, bool kWeighsInputs>
class RunningSum {
 public:
  CUPOOL_INLINE explicit RunningSum(const RunningSums& job) : job_(job), line_(*job.line) {}

  CUPOOL_INLINE Index channels() const { return kChannels ? kChannels : job_.channels; }
  CUPOOL_INLINE double* sums() { return kChannels ? few_ : job_.sums; }

  CUPOOL_INLINE void clear() {
    for (Index c = 0; c < channels(); c++) sums()[c] = 0;
  }

  // Whether the line holds inputs [first, stop) densely, if need be after one fetch.
  CUPOOL_INLINE bool holds(Index first, Index stop) {
    if (first < line_.first || stop > line_.stop) {
      job_.fetch(job_.context, first, false);
      line_ = *job_.line;
    }
    return stop <= line_.stop && line_.stride == sizeof(Value);
  }

  // For one channel: sums[j] is the sum of the first j of `count` inputs from `first` on or, backward, of the rest.
  template <bool kIsBackward>
  CUPOOL_INLINE void scan(Index first, Index count, double* sums) const {
    using Four = VectorOf<double, 4>::Type;
    Four carry = {};
    Index done = 0;
    sums[kIsBackward ? count : 0] = 0;
    for (; done + 4 <= count; done += 4) {
      const Index at = kIsBackward ? count - done - 4 : done;
      typename VectorOf<Value, 4>::Type x;
      __builtin_memcpy(&x, pixel(first + at), sizeof x);
      Four v = {x[0], x[1], x[2], x[3]}, weights;
      prefetch<1>(pixel(first + at), kStreamAhead);
      if (kWeighsInputs) __builtin_memcpy(&weights, job_.input_weights + first + at, sizeof weights), v *= weights;
      v += kIsBackward ? CUPOOL_SHUFFLE_FOUR(v, 1, 5, 3, 7) : CUPOOL_SHUFFLE_FOUR(v, 4, 0, 6, 2);
      v += kIsBackward ? CUPOOL_SHUFFLE_FOUR(v, 2, 2, 6, 7) : CUPOOL_SHUFFLE_FOUR(v, 4, 5, 1, 1);
      const Four scanned = v + carry;
      __builtin_memcpy(sums + at + !kIsBackward, &scanned, sizeof scanned);
      carry += v[kIsBackward ? 0 : 3];
    }
    for (double sum = carry[0]; done < count; done++) {
      const Index at = kIsBackward ? count - done - 1 : done;
      sum += (kWeighsInputs ? job_.input_weights[first + at] : 1) * read<Value>(pixel(first + at));
      sums[at + !kIsBackward] = sum;
    }
  }

  // Adds inputs [first, stop). A walk that goes backward fetches its lines in that order too.
  template <bool kIsBackward>
  CUPOOL_INLINE void add(Index first, Index stop) {
    while (first < stop) {
      const Index next = kIsBackward ? stop - 1 : first;
      if (__builtin_expect(next < line_.first || next >= line_.stop, false)) {
        job_.fetch(job_.context, next, kIsBackward);
        line_ = *job_.line;
      }
      if (__builtin_expect(stop - first == 1, true)) return add_one(next);
      const Index low = greater(first, line_.first), high = lesser(stop, line_.stop);
      add_many(low, high);
      kIsBackward ? stop = low : first = high;
    }
  }

 private:
  CUPOOL_INLINE const char* pixel(Index input) const { return line_.elements + (input - line_.first) * line_.stride; }

  CUPOOL_INLINE void add_one(Index input) {
    const char* __restrict values = pixel(input);
    double* __restrict totals = sums();
    const double weight = kWeighsInputs ? job_.input_weights[input] : 1;
    for (Index c = 0; c < channels(); c++) totals[c] += weight * read<Value>(values + c * sizeof(Value));
  }

  // Adds dense pixels, `kPixels` at a time in lanes of their own, which hides the latency of the additions.
  template <Index kPixels>
  CUPOOL_INLINE void add_in_lanes(Index& first, Index stop) {
    constexpr Index kLanes = kPixels * kChannels;
    if (stop - first < 2 * kPixels) return;
    double lanes[kLanes] = {};
    for (; first + kPixels <= stop; first += kPixels) {
      for (Index i = 0; i < kLanes; i++) lanes[i] += read<Value>(pixel(first) + i * sizeof(Value));
    }
    CUPOOL_UNROLL
    for (Index half = kLanes / 2; half >= kChannels; half /= 2) {
      for (Index i = 0; i < half; i++) lanes[i] += lanes[i + half];
    }
    for (Index c = 0; c < kChannels; c++) few_[c] += lanes[c];
  }

  CUPOOL_INLINE void add_many(Index first, Index stop) {
    if constexpr (kChannels > 0 && !kWeighsInputs) {
      if (line_.stride == kChannels * Index(sizeof(Value))) {
        add_in_lanes<kChannels == 1 ? 32 : 8>(first, stop);
        if (kChannels == 1) add_in_lanes<4>(first, stop);
      }
    }
    for (; first < stop; first++) add_one(first);
  }

  const RunningSums& job_;
  InputLine line_;
  double few_[kChannels ? kChannels : 1];
};

// Makes outputs [begin, end) of one channel from whole scans on either side of the pivot, which vectorise.
template <class Running>
CUPOOL_INLINE void sum_by_scans(const RunningSums& job, const Running& running, Index begin, Index end, Index pivot) {
  const Run *runs = job.runs + begin, last = job.runs[end - 1];
  const Index count = end - begin, first = runs->first, stop = Index(last.first) + last.count;
  double *suffixes = job.scans, *prefixes = suffixes + (pivot - first) + 1, *__restrict totals = job.totals + begin;
  running.template scan<true>(first, pivot - first, suffixes);
  running.template scan<false>(pivot, stop - pivot, prefixes);
  if (job.has_unit_stride && last.first - first == count - 1 && stop - pivot == count - 1) {
    for (Index i = 0; i < count; i++) totals[i] = suffixes[i] + prefixes[i];
  } else {
    for (Index i = 0; i < count; i++)
      totals[i] = suffixes[runs[i].first - first] + prefixes[runs[i].first + (runs[i].count - pivot)];
  }
  if (job.input_weights) {
    for (Index i = 0; i < count; i++) totals[i] *= job.factor;
  } else if (job.divides) {
    for (Index i = 0; i < count; i++) totals[i] /= job.factor * job.factors[begin + i];
  } else {
    for (Index i = 0; i < count; i++) totals[i] *= job.factor * job.factors[begin + i];
  }
}

template <class Value, Index kChannels, bool kWeighsInputs>
void sum_groups(const RunningSums& given) {
  const RunningSums job = given;  // Stores cannot alias a copy, so its fields stay in registers.
  RunningSum<Value, kChannels, kWeighsInputs> running(job);
  const Index channels = running.channels();
  for (Index begin = 0, end; begin < job.outputs; begin = end) {
    const Index pivot = Index(job.runs[begin].first) + job.runs[begin].count;
    // At a stride of 1, the group has at least as many outputs as its first window has inputs.
    end = job.has_unit_stride ? lesser(begin + greater(job.runs[begin].count, 1), job.outputs) : begin + 1;
    while (end < job.outputs && job.runs[end].first < pivot) end++;
    if constexpr (kChannels == 1) {
      constexpr Index kFewestScannedOutputs = 8;
      const Index first = job.runs[begin].first, stop = Index(job.runs[end - 1].first) + job.runs[end - 1].count;
      if (end - begin >= kFewestScannedOutputs && stop - first + 2 <= kScannedInputs && running.holds(first, stop)) {
        sum_by_scans(job, running, begin, end, pivot);
        continue;
      }
    }

    running.clear();
    for (Index i = end - 1, reached = pivot; i >= begin; reached = job.runs[i--].first) {
      running.template add<true>(job.runs[i].first, reached);
      double* __restrict total = job.totals + i * channels;
      for (Index c = 0; c < channels; c++) total[c] = running.sums()[c];
    }
    running.clear();
    for (Index i = begin, reached = pivot; i < end; i++) {
      const Index stop = Index(job.runs[i].first) + job.runs[i].count;
      running.template add<false>(reached, stop);
      reached = stop;
      double* __restrict total = job.totals + i * channels;
      const double factor = kWeighsInputs ? job.factor : job.factor * job.factors[i];
      if (job.divides) {
        for (Index c = 0; c < channels; c++) total[c] = (total[c] + running.sums()[c]) / factor;
      } else {
        for (Index c = 0; c < channels; c++) total[c] = (total[c] + running.sums()[c]) * factor;
      }
    }
  }
}

template <class Value, Index kChannels = 4>
void sum_running(const RunningSums& job) {
  if constexpr (kChannels > 0) {
    if (job.channels != kChannels) return sum_running<Value, kChannels - 1>(job);
  }
  job.input_weights ? sum_groups<Value, kChannels, true>(job) : sum_groups<Value, kChannels, false>(job);
}

}  // namespace
}  // namespace cupool
