// Sums and copies of pixels whose channels lie in reverse order. They are put in order while they are in registers.
#pragma once

#include "kernels/resample/line_sums.h"

namespace cupool {
namespace {

// Reverses the elements of a vector, each of which takes kWidth floats.
template <int kWidth>
struct Backwards {
  static constexpr int source(int lane) { return lane ^ (kVectorBytes / sizeof(float) - kWidth); }
};

// Makes the target's elements from `start` on, of a line of `length`.
template <class Element, int kVectors>
CUPOOL_INLINE void sum_reversed_block(const LineSums& job, const Tap<typename Element::Accumulator>* taps, Index count,
                                      char* target, Index start) {
  using Vector = typename Element::Vector;
  constexpr Index kBytes = Element::kLanes * Element::kSize;
  const Index last = (job.length - start) * Element::kSize - kBytes;
  Vector sums[kVectors];
  CUPOOL_UNROLL
  for (int i = 0; i < kVectors; i++) sums[i] = splat(typename Element::Accumulator(count ? -0.0 : 0.0));
  for (Index k = 0; k < count; k++) {
    if (job.fresh) prefetch<kVectors * kBytes>(taps[k].line + start * Element::kSize, job.ahead);
    CUPOOL_UNROLL
    for (int i = 0; i < kVectors; i++)
      sums[i] = multiply_add(Element::load(taps[k].line + last - i * kBytes), splat(taps[k].weight), sums[i]);
  }
  using Order = Backwards<sizeof(typename Element::Accumulator) / sizeof(float)>;
  CUPOOL_UNROLL
  for (int i = 0; i < kVectors; i++) sums[i] = Vector(rearrange<Order>(Floats(sums[i]), Floats(sums[i])));
  target += start * Element::kSize;
#ifdef CUPOOL_CAN_STREAM
  if (Element::kSize >= sizeof(float) && job.storing == Storing::kStreamed) {
    CUPOOL_UNROLL
    for (int i = 0; i < kVectors; i++) stream(target + i * kVectorBytes, Floats(sums[i]));
    return;
  }
#endif
  if (job.storing != Storing::kCached) prefetch<kVectors * kBytes>(target, kTargetAhead);
  store_vectors<Element, kVectors>(target, sums);
}

template <class Element>
void sum_reversed_windows(const LineSums& given, Runs rows, Index row_stride) {
  using Accumulator = typename Element::Accumulator;
  constexpr Index kLanes = Element::kLanes;
  const LineSums job = given;  // Stores cannot alias a copy, so its fields stay in registers.
  const Run row_run = *rows.runs;
  Tap<Accumulator> row_taps[kLongestRun], taps[kLongestRun];
  Index row_count = 0;
  for (Index k = 0; k < lesser(row_run.count, kLongestRun); k++) {
    const Accumulator weight = static_cast<const Accumulator*>(rows.weights)[row_run.offset + k * rows.step];
    if (!is_zero(weight)) row_taps[row_count++] = {job.source + (row_run.first + k) * row_stride, weight};
  }
  for (Index i = 0; i < job.outputs; i++) {
    const Run run = job.taps.runs[i];
    Index count = 0, done = 0;
    for (Index j = 0; j < run.count; j++) {
      const Accumulator weight = static_cast<const Accumulator*>(job.taps.weights)[run.offset + j * job.taps.step];
      for (Index k = 0; k < row_count && !is_zero(weight); k++)
        taps[count++] = {row_taps[k].line + (run.first + j) * job.source_stride, row_taps[k].weight * weight};
    }
    char* target = job.target + i * job.target_stride;
    for (; done + 8 * kLanes <= job.length; done += 8 * kLanes)
      sum_reversed_block<Element, 8>(job, taps, count, target, done);
    for (; done < job.length; done += kFewestReversedVectors * kLanes) {
      const Index start = lesser(done, job.length - kFewestReversedVectors * kLanes);
      sum_reversed_block<Element, kFewestReversedVectors>(job, taps, count, target, start);
    }
  }
}

#ifdef CUPOOL_CAN_SHUFFLE
void gather_segments(const char* source, const int32_t* columns, Index step, char* target, Index count,
                     const uint8_t* control) {
  const Segment order = read<Segment>(control);
#pragma GCC unroll 4
  for (Index i = 0; i < count; i++)
    write(target + i * step, shuffle_segment(read<Segment>(source + columns[i] * step), order));
}
#endif

}  // namespace
}  // namespace cupool
