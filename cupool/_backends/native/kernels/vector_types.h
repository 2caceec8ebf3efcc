// The vector types of a build that has defined CUPOOL_VECTOR_BYTES.
//
// Everything in this folder but kernels.h has internal linkage and uses nothing of the C++ library, so that no
// function built for one instruction set can stand in for another's.
#pragma once

#include "kernels/kernels.h"

#define CUPOOL_INLINE inline __attribute__((always_inline))
#define CUPOOL_INLINE_LAMBDA __attribute__((always_inline))
#define CUPOOL_UNROLL _Pragma("GCC unroll 16")

namespace cupool {
namespace {

constexpr Index kVectorBytes = CUPOOL_VECTOR_BYTES;

typedef float Floats __attribute__((vector_size(kVectorBytes)));
typedef float Quad __attribute__((vector_size(16)));
typedef uint8_t Segment __attribute__((vector_size(kSegmentBytes)));
typedef double Doubles __attribute__((vector_size(kVectorBytes)));
typedef int16_t Shorts __attribute__((vector_size(kVectorBytes)));
typedef int32_t Ints __attribute__((vector_size(kVectorBytes)));
typedef uint32_t Bits __attribute__((vector_size(kVectorBytes)));

template <class Scalar, Index kCount>
struct VectorOf {
  typedef Scalar Type __attribute__((vector_size(kCount * sizeof(Scalar))));
};

// Passes a constant to a lambda.
template <int kGiven>
struct Constant {
  static constexpr int kValue = kGiven;
};

// Arrays may have any alignment.
template <class Value>
CUPOOL_INLINE Value read(const void* address) {
  Value value;
  __builtin_memcpy(&value, address, sizeof value);
  return value;
}

template <class Value>
CUPOOL_INLINE void write(void* address, Value value) {
  __builtin_memcpy(address, &value, sizeof value);
}

// Lane i of the result is lane `Permutation::source(i)` of a and b laid end to end.
template <class Permutation, int... kLane>
CUPOOL_INLINE Floats rearrange(Floats a, Floats b) {
  if constexpr (sizeof...(kLane) < kVectorBytes / sizeof(float)) {
    return rearrange<Permutation, kLane..., sizeof...(kLane)>(a, b);
  } else {
#if defined(__clang__)
    return __builtin_shufflevector(a, b, Permutation::source(kLane)...);
#else
    constexpr Ints kSources = {Permutation::source(kLane)...};
    return __builtin_shuffle(a, b, kSources);
#endif
  }
}

CUPOOL_INLINE Index lesser(Index a, Index b) { return a < b ? a : b; }
CUPOOL_INLINE Index greater(Index a, Index b) { return a > b ? a : b; }

}  // namespace
}  // namespace cupool
