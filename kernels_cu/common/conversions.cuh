// Elements of any real type as those of any other, by the rules of `Conversion` in interface.py.
#pragma once

#include "common/elements.cuh"

template <class T>
constexpr bool kIsHalf = kIsSame<T, float16> || kIsSame<T, bfloat16>;
template <class T>
constexpr bool kIsInteger = !(kIsHalf<T> || kIsSame<T, float32> || kIsSame<T, float64>);

// The value of an element, in a type that C++ can compute with.
template <class T>
__device__ inline auto number(T x) {
  if constexpr (kIsHalf<T>) {
    return widen(x);
  } else {
    return x;
  }
}

template <class T>
__device__ inline T from_bits(int64 bits) {
  T element;
  memcpy(&element, &bits, sizeof element);
  return element;
}

template <class Target, class Value>
__device__ inline Target converted(Value x, bool rounds_away) {
  if constexpr (kIsHalf<Target>) {
    Target result;
    round_into(result, float(x));
    return result;
  } else if constexpr (!kIsInteger<Target>) {
    return x;
  } else {
    constexpr bool kIsSigned = Target(-1) < Target(1);
    constexpr Target kHighest = Target(~uint64(0) >> (64 - 8 * sizeof(Target) + kIsSigned)),
                     kLowest = Target(~kHighest);
    const double value = x, half = floor(value) + 0.5;
    const bool is_tie = fabs(value - half) <= 0x1p-30 + fmin(fabs(value), 0x1p40) * 0x1p-50;
    const double whole = rint(!is_tie ? value : !rounds_away ? half : half < 0 ? half - 0.25 : half + 0.25);
    return whole >= double(kHighest)  ? kHighest
           : whole <= double(kLowest) ? kLowest
           : whole == whole           ? Target(whole)
                                      : 0;
  }
}
