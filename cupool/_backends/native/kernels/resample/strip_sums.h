// Sums in double by a strip of taps that is used once, for one line or for four that lie side by side.
//
// In both directions a tap with weight zero is left out where it might meet an inf or a NaN.
#pragma once

#include "kernels/elements.h"

namespace cupool {
namespace {

// A narrower build makes two of its vectors of this.
typedef double FourDoubles __attribute__((vector_size(kBundledLines * sizeof(double))));

template <class Value, bool kIsBundle>
struct StripPixel {
  double sum;

  static CUPOOL_INLINE StripPixel load(const char* source) { return {read<Value>(source)}; }
  CUPOOL_INLINE bool has_nan() const { return sum != sum; }
};

template <class Value>
struct StripPixel<Value, true> {
  FourDoubles sum;

  static CUPOOL_INLINE StripPixel load(const char* source) {
    Value four[kBundledLines];
    __builtin_memcpy(four, source, sizeof four);
    return {FourDoubles{four[0], four[1], four[2], four[3]}};
  }
  CUPOOL_INLINE bool has_nan() const { return __builtin_isnan(sum[0] + sum[1] + sum[2] + sum[3]); }
};

// Calls `body(taps)`, with a constant for the commonest.
template <class Body>
CUPOOL_INLINE void with_taps(Index taps, const Body& body) {
  taps == 1 ? body(1) : taps == 2 ? body(2) : taps == 3 ? body(3) : taps == 4 ? body(4) : body(taps);
}

template <class Pixel>
void sum_strip(const StripSums& given) {
  const StripSums job = given;  // Stores cannot alias a copy, so its fields stay in registers.
  const StripTaps& strip = job.strip;
  Pixel all = {};
  const auto sum_each = [&](Index taps, bool skips_zeros) CUPOOL_INLINE_LAMBDA {
    for (Index i = 0; i < strip.outputs; i++) {
      const char* run = job.source + strip.first[i] * job.source_stride;
      Pixel pixel = {-Pixel{}.sum};  // Adding to -0 leaves the first product as it is.
#pragma GCC unroll 4
      for (Index k = 0; k < taps; k++) {
        const double weight = strip.weights[k * strip.outputs + i];
        if (!skips_zeros || weight != 0) pixel.sum += Pixel::load(run + k * job.source_stride).sum * weight;
      }
      all.sum += pixel.sum;
      if (strip.divisors) pixel.sum /= strip.divisors[i];
      __builtin_memcpy(job.sums + i * job.pitch, &pixel.sum, sizeof pixel);
    }
  };
  with_taps(job.taps, [&](Index taps) CUPOOL_INLINE_LAMBDA { sum_each(taps, false); });
  if (all.has_nan()) sum_each(job.taps, true);
}

// Neighbouring outputs add to the same sums, and would wait for each other. So a few that lie far apart take turns.
template <class Pixel>
void scatter_strip(const StripSums& given) {
  constexpr Index kTurns = 8;
  const StripSums job = given;
  const StripTaps& strip = job.strip;
  const auto scatter_each = [&](Index taps, bool skips_zeros) CUPOOL_INLINE_LAMBDA {
    const Index apart = (strip.outputs + kTurns - 1) / kTurns;
    for (Index start = 0; start < apart; start++) {
      for (Index i = start; i < strip.outputs; i += apart) {
        Pixel gradient = Pixel::load(job.source + i * job.source_stride);
        gradient.sum *= strip.divisors ? job.scale / strip.divisors[i] : job.scale;
        double* run = job.sums + strip.first[i] * job.pitch;
#pragma GCC unroll 4
        for (Index k = 0; k < taps; k++, run += job.pitch) {
          const double weight = strip.weights[k * strip.outputs + i];
          if (skips_zeros && weight == 0) continue;
          Pixel pixel;
          __builtin_memcpy(&pixel.sum, run, sizeof pixel);
          pixel.sum += gradient.sum * weight;
          __builtin_memcpy(run, &pixel.sum, sizeof pixel);
        }
      }
    }
  };
  Pixel probes[2] = {};
  for (Index i = 0; i < strip.outputs; i += 2) {
    probes[0].sum += Pixel::load(job.source + i * job.source_stride).sum * 0;
    probes[1].sum += Pixel::load(job.source + lesser(i + 1, strip.outputs - 1) * job.source_stride).sum * 0;
  }
  if (probes[0].has_nan() || probes[1].has_nan()) return scatter_each(job.taps, true);
  with_taps(job.taps, [&](Index taps) CUPOOL_INLINE_LAMBDA { scatter_each(taps, false); });
}

template <class Value>
constexpr StripKernels kStripKernels = {
    {sum_strip<StripPixel<Value, false>>, sum_strip<StripPixel<Value, true>>},
    {scatter_strip<StripPixel<Value, false>>, scatter_strip<StripPixel<Value, true>>}};

}  // namespace
}  // namespace cupool
