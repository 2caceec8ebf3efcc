// What the direct kernels share. A thread of one computes a small tile of outputs straight from global memory, with
// no barrier, and the caches serve the inputs that neighbouring threads have in common.
//
// The arrays are seen as (batch..., layers, rows, columns, channels). A pass on fewer than three axes puts batch axes
// in the place of those that it lacks.
#pragma once

#include "common/addresses.cuh"
#include "common/geometry.cuh"

// The largest block. Small blocks spread even a small array over all multiprocessors.
constexpr int kDirectBlockSize = 128;
// Blocks that must fit in a multiprocessor's registers, which allows a thread 128. Most kernels need half of that.
constexpr int kDirectBlocks = 4;

// In bytes. The strides of the rows, columns and channels fit an int, which makes a step along them one instruction.
struct alignas(8) Stride {
  int narrow, high;

  __device__ int64 wide() const { return same_bits<int64>(*this); }
};

struct DirectAxis {
  FastDivmod32 tiles;
  int source_size;
  int target_size;
  Stride source_stride;
  Stride target_stride;
  Stride index_stride;
};

// Rank is the number of batch axes, and may be 0.
template <int Rank>
struct DirectGeometry {
  DirectAxis axes[Rank + 4];
  int threads;

  // 0 gives the layers, 1 the rows, 2 the columns and 3 the channels.
  __device__ const DirectAxis& operator[](int axis) const { return axes[Rank + axis]; }
};

__device__ inline int direct_thread() { return blockIdx.x * blockDim.x + threadIdx.x; }

// A thread's tile: its number along the layers, rows, columns and channels, and the byte offsets of its batch entry.
struct DirectTile {
  int number[4] = {};
  int64 source = 0, target = 0, index = 0;

  template <int Rank>
  __device__ DirectTile(const DirectGeometry<Rank>& geometry, bool splits_channels) {
    int rest = direct_thread();
#pragma unroll
    for (int axis = Rank + (splits_channels ? 3 : 2); axis >= 0; --axis) {
      const DirectAxis& along = geometry.axes[axis];
      const int at = axis ? along.tiles.divmod(rest) : rest;
      if (axis >= Rank) {
        number[axis - Rank] = at;
      } else {
        source += at * along.source_stride.wide();
        target += at * along.target_stride.wide();
        index += at * along.index_stride.wide();
      }
    }
  }
};
