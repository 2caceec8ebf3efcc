// The last step of an exact mean: the division of its sums, and their rounding with ties to even.
#pragma once

#include "kernels/elements.h"

namespace cupool {
namespace {

// Adding and subtracting 1.5 * 2**k rounds a double to a multiple of 2**(k - 52), ties to even.
void round_means(const double* __restrict means, Index length, bool are_approximate, float* __restrict whole) {
  const double snap = are_approximate ? 0x1.8p22 : 0;
  for (Index i = 0; i < length; i++) whole[i] = float((((means[i] + snap) - snap) + 0x1.8p52) - 0x1.8p52);
}

// The quotient in float is at most one off, and the remainder tells in which direction.
template <bool kIsUnsigned>
CUPOOL_INLINE Floats rounded_quotient(Ints sums, Floats divisors) {
  constexpr float kNoFraction = 0x1.8p23f;  // Beside this, a float's last place is 1.
  const Floats about = kIsUnsigned ? 2 * to_floats(Ints(Bits(sums) >> 1)) : to_floats(sums);
  const Ints estimate = Ints(about / divisors + kNoFraction) - Ints(splat(kNoFraction));
  const Ints whole = __builtin_convertvector(divisors, Ints), is_odd = estimate & 1;
  const Ints twice_remainder = Ints(2 * (Bits(sums) - Bits(estimate) * Bits(whole)));
  return to_floats(estimate - (twice_remainder + is_odd > whole) + (twice_remainder - is_odd < -whole));
}

template <class Target, bool kIsWide>
void divide_line(const float* sums, const float* divisors, float common, Index length, char* target) {
  constexpr Index kLanes = Target::kLanes;
  const auto quotient = [&](Index start) CUPOOL_INLINE_LAMBDA {
    const Floats divisor = read<Floats>(divisors + start) * common;
    return kIsWide ? rounded_quotient<Target::kIsUnsigned>(read<Ints>(sums + start), divisor)
                   : read<Floats>(sums + start) / divisor;
  };
  const auto divide = [&](auto vectors, Index start) CUPOOL_INLINE_LAMBDA {
    Floats means[vectors.kValue];
    CUPOOL_UNROLL
    for (Index i = 0; i < vectors.kValue; i++) means[i] = quotient(start + i * kLanes);
    store_vectors<Target, vectors.kValue>(target + start * Target::kSize, means);
  };
  if (length < kLanes) return store_few<Target>(target, quotient(0), length);
  Index done = 0;
  for (; done + 4 * kLanes <= length; done += 4 * kLanes) divide(Constant<4>{}, done);
  for (; done < length; done += kLanes) divide(Constant<1>{}, lesser(done, length - kLanes));
}

void divide_line_to_doubles(const float* __restrict sums, const float* __restrict divisors, float common, Index length,
                            char* __restrict target) {
  for (Index i = 0; i < length; i++) write(target + i * sizeof(double), sums[i] / (double(divisors[i]) * common));
}

}  // namespace
}  // namespace cupool
