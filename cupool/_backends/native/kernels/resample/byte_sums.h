// A first pass over uint8 in integers. Two taps share a multiplication, and only the sums are converted to float.
// The sums are exact, so nothing is rounded between the passes.
#pragma once

#include "kernels/resample/shuffles.h"

namespace cupool {
namespace {

constexpr SegmentShape kByteSegments = {4, 16, 1, 0x8000};

struct ByteShuffler : Shuffler<kByteSegments.group_lanes> {
  using Sum = Ints;
  using Shuffler::Shuffler;
  CUPOOL_INLINE Ints add(const char* line, Ints sum) const {
    return sum + multiply_pairs(shuffle_segments(line, starts, control), weights);
  }
};

// Sums `kVectors` vectors of bytes from each line of a run.
template <int kVectors>
CUPOOL_INLINE void sum_byte_block(const LineSums& job, Run run, char* target, Index start) {
  const int16_t* weights = static_cast<const int16_t*>(job.taps.weights) + run.offset;
  Ints sums[kVectors][4] = {};
  Index upper = run.first * job.source_stride + start;
  for (Index left = run.count; left > 0; left -= 2, weights += 2, upper += 2 * job.source_stride) {
    const Index lower = left > 1 ? upper + job.source_stride : upper;
    if (left <= job.fresh + 1) {
      prefetch<kVectors * kVectorBytes>(job.source + upper, job.ahead);
      prefetch<kVectors * kVectorBytes>(job.source + lower, job.ahead);
    }
    const Ints pair = read<int32_t>(weights) + Ints{};
    CUPOOL_UNROLL
    for (int i = 0; i < kVectors; i++) {
      const Ints a = read<Ints>(job.source + upper + i * kVectorBytes),
                 b = read<Ints>(job.source + lower + i * kVectorBytes);
      const Ints front = zip_front_bytes(a, b), back = zip_back_bytes(a, b);
      sums[i][0] += multiply_pairs(zip_front_bytes(front, Ints{}), pair);
      sums[i][1] += multiply_pairs(zip_back_bytes(front, Ints{}), pair);
      sums[i][2] += multiply_pairs(zip_front_bytes(back, Ints{}), pair);
      sums[i][3] += multiply_pairs(zip_back_bytes(back, Ints{}), pair);
    }
  }
  CUPOOL_UNROLL
  for (int i = 0; i < kVectors; i++) {
    Floats results[4] = {to_floats(sums[i][0]), to_floats(sums[i][1]), to_floats(sums[i][2]), to_floats(sums[i][3])};
    order_zipped(results);
    store_vectors<Float32, 4>(target + (start + i * kVectorBytes) * sizeof(float), results);
  }
}

void sum_byte_lines(const LineSums& given) {
  const LineSums job = given;  // Stores cannot alias a copy, so its fields stay in registers.
  for (Index i = 0; i < job.outputs; i++) {
    char* target = job.target + i * job.target_stride;
    Index done = 0;
    for (; done + 2 * kVectorBytes <= job.length; done += 2 * kVectorBytes) {
      sum_byte_block<2>(job, job.taps.runs[i], target, done);
    }
    for (; done < job.length; done += kVectorBytes) {
      sum_byte_block<1>(job, job.taps.runs[i], target, lesser(done, job.length - kVectorBytes));
    }
  }
}

}  // namespace
}  // namespace cupool
