// Finite inputs give a finite sum wherever the exact one is in range.
//
// The host scales the weights down by a power of two, so that no partial sum can overflow, and the kernel multiplies
// each finished sum by a gain that undoes it. Only that product can overflow, and if it does so by no more than the
// sum's rounding errors, the result is the largest finite number.
#pragma once

#include "common/pack.cuh"

template <class Result, class Value>
__device__ inline Result saturating_product(Value sum, Value gain) {
  constexpr Value kLessTolerance = sizeof(Result) == 4 ? 1 - 2e-6 : 1 - 1e-10;
  constexpr Result kLargest = sizeof(Result) == 4 ? 0x1.fffffep127 : 0x1.fffffffffffffp1023;
  const Result product = multiply(sum, gain);
  return isinf(product) && !isinf(Result(sum * (gain * kLessTolerance))) ? copysign(kLargest, product) : product;
}

// A single sum times its gain, rounded to an element.
template <class Target, class Total>
__device__ inline void store_total(Target& to, Total total, double gain) {
  if constexpr (kMayOverflow<Target>) {
    round_into(to, saturating_product<Sum<Target>>(total, Total(gain)));
  } else {
    round_into(to, total * Total(gain));
  }
}

// Sum i times gain_of(i), for sums of elements of type Source. The usual case costs half an instruction beyond each
// product.
template <class Source, class Value, int N, class GainOf>
__device__ inline Pack<Value, N> amplified(const Pack<Value, N>& sums, GainOf gain_of) {
  Pack<Value, N> products;
#pragma unroll
  for (int i = 0; i < N; ++i) products.at[i] = multiply(sums.at[i], gain_of(i));
  // The probe is not finite if any product is not. Where it overflows by itself, the careful way only takes longer.
  Value probe = N % 2 ? products.at[N - 1] : 0;
#pragma unroll
  for (int i = 1; i < N; i += 2) probe = multiply_add(products.at[i - 1], products.at[i], probe);
  if (kMayOverflow<Source> && __builtin_expect(probe - probe != 0, false)) {
#pragma unroll
    for (int i = 0; i < N; ++i) products.at[i] = saturating_product<Value>(sums.at[i], gain_of(i));
  }
  return products;
}

// Undoes the scaling of the weights. Types whose sums cannot overflow have none.
template <class Source, class Value, int N>
__device__ inline Pack<Value, N> restored(const Pack<Value, N>& sums, float gain) {
  if constexpr (kMayOverflow<Source>) return amplified<Source>(sums, [&](int) { return Value(gain); });
  return sums;
}
