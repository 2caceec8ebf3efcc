// A first pass over uint8 in integers. Two taps share a multiplication, and only the sums are converted to float.
// The sums are exact, so nothing is rounded between the passes.
#pragma once

#include "elements.h"

namespace cupool {
namespace {

constexpr Picking kBytePicking = {4, 16, 1, 0x8000};

struct BytePicker {
  using Sum = Ints;
  static constexpr Index kGroups = Float32::kLanes / kBytePicking.group_lanes;
  static constexpr Index kSize = 1;
  static CUPOOL_INLINE Ints add(const char* line, const Index* starts, Ints control, Ints weights, Ints sum) {
    return sum + multiply_pairs(pick_bytes(line, starts, control), weights);
  }
  static CUPOOL_INLINE Floats finish(Ints sum) { return to_floats(sum); }
};

void sum_byte_lines(const LineSums& given) {
  const LineSums job = given;
  for (Index i = 0; i < job.outputs; i++) {
    const Run run = job.taps.runs[i];
    const int16_t* weights = static_cast<const int16_t*>(job.taps.weights) + run.offset;
    char* target = job.target + i * job.target_stride;
    for (Index done = 0; done < job.length; done += kVectorBytes) {
      const Index start = lesser(done, job.length - kVectorBytes);
      Ints sums[4] = {};
      for (Index k = 0; k < run.count; k += 2) {
        const char* upper = job.source + ((run.first + k) * job.source_stride + start);
        const char* lower = k + 1 < run.count ? upper + job.source_stride : upper;
        if (k + 2 > run.count - job.fresh) {
          prefetch<1>(upper, job.ahead);
          prefetch<1>(lower, job.ahead);
        }
        const Ints pair = read<int32_t>(weights + k) + Ints{};
        const Ints front = zip_front_bytes(read<Ints>(upper), read<Ints>(lower));
        const Ints back = zip_back_bytes(read<Ints>(upper), read<Ints>(lower));
        sums[0] += multiply_pairs(zip_front_bytes(front, Ints{}), pair);
        sums[1] += multiply_pairs(zip_back_bytes(front, Ints{}), pair);
        sums[2] += multiply_pairs(zip_front_bytes(back, Ints{}), pair);
        sums[3] += multiply_pairs(zip_back_bytes(back, Ints{}), pair);
      }
      Floats results[4] = {to_floats(sums[0]), to_floats(sums[1]), to_floats(sums[2]), to_floats(sums[3])};
      order_zipped(results);
      CUPOOL_UNROLL
      for (Index j = 0; j < 4; j++) write(target + start * sizeof(float) + j * kVectorBytes, results[j]);
    }
  }
}

}  // namespace
}  // namespace cupool
