// A tap table whose weights are rounded to int16, in pairs.
#pragma once

#include <cmath>

#include "runtime/step.h"

namespace cupool {

inline Index most_pairs(const Taps& taps, Index alignment) {
  Index longest = 0;
  for (Index i = 0; i < taps.out_size; i++)
    longest = std::max<Index>(longest, (taps.first[i] & (alignment - 1)) + taps.count[i]);
  return divide_up(longest, 2);
}

struct FixedPointTable {
  // Each run is padded in front so that it starts on a multiple of `alignment`, which is 1 or 2.
  FixedPointTable(const Taps& taps, int most_bits, Index alignment)
      : first(taps.out_size),
        count(taps.out_size),
        pairs(most_pairs(taps, alignment)),
        weights(taps.out_size * pairs * 2) {
    double largest = 0x1p-32;
    for (Index i = 0; i < taps.weight_count; i++) largest = std::max(largest, std::abs(taps.weights[i]));
    bits = std::min(std::ilogb(INT16_MAX / largest), most_bits);
    const double factor = std::ldexp(1, bits);
    for (Index i = 0; i < taps.out_size; i++) {
      const Index length = taps.count[i], lead = taps.first[i] & (alignment - 1);
      first[i] = int32_t(taps.first[i] - lead);
      count[i] = int32_t(lead + length);
      int16_t* run = &weights[i * pairs * 2 + lead];
      const double* given = taps.weights + taps.offset[i];
      double magnitudes = 0, errors = 0, net_error = 0;
      for (Index k = 0, step = taps.step; k < length; k++) {
        const double weight = given[k * step] * factor;
        const int32_t whole = int32_t(weight + std::copysign(0.5, weight));
        run[k] = int16_t(whole);
        magnitudes += std::abs(weight), errors += std::abs(whole - weight), net_error += whole - weight;
      }
      gain = std::max(gain, magnitudes);
      error = std::max(error, errors + std::abs(net_error));
    }
    gain /= factor;
    error /= 2 * factor;
  }

  const int16_t* run(Index output) const { return &weights[output * pairs * 2]; }
  Index size() const { return bytes_of(first) + bytes_of(count) + bytes_of(weights); }

  std::vector<int32_t> first, count;
  Index pairs;
  std::vector<int16_t> weights;  // so many pairs for each output, with zeros around its run
  int bits;                      // of the weights' fraction
  double gain = 0;               // the largest sum of a run's magnitudes
  double error = 0;              // the most that the rounding changes a sum of inputs between 0 and 1
};

}  // namespace cupool
