// The two arrays of a pass, each seen as (batch..., rows, columns, channels), with strides in elements.
//
// Index is int where every offset fits, and int64 otherwise. Rank is the number of batch axes.
#pragma once

#include "common/elements.cuh"

[[maybe_unused]] constexpr int kWarpSize = 32;
constexpr int kBlockSize = 256;
// Blocks that must fit in a multiprocessor's registers: 32 warps hide the latency of memory.
[[maybe_unused]] constexpr int kResidentBlocks = 4;
// Sums of doubles take twice the registers.
template <class T>
constexpr int kResidentBlocksFor = sizeof(T) == 8 ? kResidentBlocks / 2 : kResidentBlocks;

// A number to divide by. Where Index is int, a multiplication and a shift stand in for the division.
struct FastDivmod {
  int64 value;
  uint32 multiplier;
  uint32 shift;

  // Returns the remainder, and leaves the quotient in n.
  template <class Index>
  __device__ Index divmod(Index& n) const {
    const Index whole = n;
    if constexpr (sizeof(Index) == 4) {
      n = (__umulhi(whole, multiplier) + uint32(whole)) >> shift;
    } else {
      n = uint64(whole) / uint64(value);
    }
    return whole - n * Index(value);
  }
};

// The same for numbers that are known to fit an int.
struct FastDivmod32 {
  int value;
  uint32 multiplier;
  uint32 shift;

  __device__ int divmod(int& n) const {
    const int whole = n;
    n = (__umulhi(whole, multiplier) + uint32(whole)) >> shift;
    return whole - n * value;
  }
};

struct Axis {
  int64 source_size;
  FastDivmod target_size;
  int64 source_stride;
  int64 target_stride;
};

template <class Index>
struct Offsets {
  Index source = 0;
  Index target = 0;

  __device__ void move(const Axis& axis, Index steps) {
    source += steps * Index(axis.source_stride);
    target += steps * Index(axis.target_stride);
  }
};

template <int Rank>
struct Geometry {
  Axis batch[Rank];
  Axis rows;
  Axis columns;
  Axis channels;

  // Where a plane starts; planes are numbered through all batch axes.
  template <class Index>
  __device__ Offsets<Index> of_plane(Index plane) const {
    Offsets<Index> offsets;
#pragma unroll
    for (int axis = Rank - 1; axis > 0; --axis) offsets.move(batch[axis], batch[axis].target_size.divmod(plane));
    offsets.move(batch[0], plane);
    return offsets;
  }
};

template <class Index>
__device__ inline Index thread_number() {
  return Index(blockIdx.x) * kBlockSize + Index(threadIdx.x);
}
