// The order in which elements win a window: the first of equal maxima, but a NaN before any number, and the last NaN.
#pragma once

#include "common/pack.cuh"

// The value of an element, in the type in which it is compared. Small integers become int.
template <class T>
__device__ inline auto key_of(T x) {
  return +x;
}
__device__ inline float key_of(float16 x) { return widen(x); }
__device__ inline float key_of(bfloat16 x) { return widen(x); }

template <class T>
using Key = decltype(key_of(T{}));

template <class T>
__device__ inline void from_key(T& to, Key<T> key) {
  to = key;
}
__device__ inline void from_key(float16& to, float key) { round_into(to, key); }
__device__ inline void from_key(bfloat16& to, float key) { to.bits = __float_as_uint(key) >> 16; }

template <class T>
__device__ inline Key<T> lowest_key() {
  if constexpr (Key<T>(0.5) != 0) {
    return __uint_as_float(0xff800000);
  } else {
    return T(-1) < 0 ? T(uint64(1) << (8 * sizeof(T) - 1)) : T(0);
  }
}

// Whether an element beats the best of those that come before it.
template <class Value>
__device__ inline bool beats(Value later, Value best) {
  return (later > best) | (later != later);
}

// Where no index is kept. One instruction does it for floats, though it keeps neither a NaN's payload nor a zero's
// sign.
template <class Value>
__device__ inline Value max_or_nan(Value best, Value later) {
  return beats(later, best) ? later : best;
}
#if __CUDA_ARCH__ >= 800
__device__ inline float max_or_nan(float best, float later) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(best) : "f"(later));
  return best;
}
#endif

// The best of some of a window's taps. It starts at position 0, which is right if nothing beats the lowest value.
template <class T, class Index>
struct ArgMax {
  Key<T> value = lowest_key<T>();
  Index position = 0;

  // For a tap that comes after all earlier ones.
  __device__ void update_max(Key<T> other, Index other_position) {
    const bool is_beaten = beats(other, value);
    value = is_beaten ? other : value;
    position = is_beaten ? other_position : position;
  }

  // For taps in any order.
  __device__ void merge(const ArgMax& other) {
    if (other.position > position ? beats(other.value, value) : !beats(value, other.value)) *this = other;
  }

  // Among the lanes whose numbers differ only in the bits from `lowest` up to `limit`. The whole warp must call it.
  __device__ void warp_reduce(int lowest, int limit) {
    for (int distance = lowest; distance < limit; distance *= 2) {
      merge({__shfl_xor_sync(0xffffffff, value, distance), __shfl_xor_sync(0xffffffff, position, distance)});
    }
  }
};
