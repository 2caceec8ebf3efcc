// The vector types of a build that has defined CUPOOL_VECTOR_BYTES.
//
// Everything in this folder but kernels.h has internal linkage and uses nothing of the C++ library, so that no
// function built for one instruction set can stand in for another's.
#pragma once

#include "kernels.h"

#define CUPOOL_INLINE inline __attribute__((always_inline))
#define CUPOOL_INLINE_LAMBDA __attribute__((always_inline))
#define CUPOOL_UNROLL _Pragma("GCC unroll 16")

namespace cupool {
namespace {

constexpr Index kVectorBytes = CUPOOL_VECTOR_BYTES;

typedef float Floats __attribute__((vector_size(kVectorBytes)));
typedef float Quad __attribute__((vector_size(16)));
typedef double Doubles __attribute__((vector_size(kVectorBytes)));
typedef int32_t Ints __attribute__((vector_size(kVectorBytes)));
typedef uint32_t Bits __attribute__((vector_size(kVectorBytes)));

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

CUPOOL_INLINE Index lesser(Index a, Index b) { return a < b ? a : b; }
CUPOOL_INLINE Index greater(Index a, Index b) { return a > b ? a : b; }

}  // namespace
}  // namespace cupool
