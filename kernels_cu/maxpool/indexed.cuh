// The pooled array, the unpooled array and the indices of a pass that chooses elements, each seen as
// (batch..., spatial..., channels), with strides in elements.
//
// Index is int where every offset and position fits, and int64 otherwise. Rank and Spatial are the numbers of axes.
#pragma once

#include "common/geometry.cuh"

// Blocks that must fit in a multiprocessor's registers. Unless told, the assembler spills to fit more.
template <class Index>
constexpr int kIndexedBlocks = sizeof(Index) == 4 ? 4 : 2;

struct IndexedAxis {
  FastDivmod pooled_size;
  FastDivmod unpooled_size;
  int64 pooled_stride;
  int64 unpooled_stride;
  int64 index_stride;
};

// An offset into each of the three arrays.
template <class Index>
struct IndexedOffsets {
  Index pooled = 0;
  Index unpooled = 0;
  Index index = 0;

  __device__ void move_pooled(const IndexedAxis& axis, Index steps) {
    pooled += steps * Index(axis.pooled_stride);
    index += steps * Index(axis.index_stride);
  }
  __device__ void move_unpooled(const IndexedAxis& axis, Index steps) {
    unpooled += steps * Index(axis.unpooled_stride);
  }
  __device__ void move(const IndexedAxis& axis, Index steps) {
    move_pooled(axis, steps);
    move_unpooled(axis, steps);
  }
};

template <class Index>
struct alignas(2 * sizeof(Index)) Span {
  Index first, count;
};

// The windows along one axis.
struct WindowTable {
  const void* taps;    // a Span of inputs for each output
  const void* covers;  // a Span for each input that holds every output whose window has it, or null for all outputs
  FastDivmod radix;
  FastDivmod dilation;

  template <class Index>
  __device__ Span<Index> window(Index output) const {
    return static_cast<const Span<Index>*>(taps)[output];
  }
};

// Only the kernels for regular windows are compiled for each type of index.
struct IndexType {
  int size;  // in bytes, and 0 where there are no indices
  int is_flat;

  template <class Index>
  __device__ uint64 read(const void* indices, Index at) const {
    if (size == 1) return static_cast<const uint8*>(indices)[at];
    if (size == 8) return static_cast<const uint64*>(indices)[at];
    return size == 2 ? static_cast<const uint16*>(indices)[at] : static_cast<const uint32*>(indices)[at];
  }

  template <class Index>
  __device__ void write(void* indices, Index at, Index value) const {
    if (size == 1) static_cast<uint8*>(indices)[at] = value;
    if (size == 2) static_cast<uint16*>(indices)[at] = value;
    if (size == 4) static_cast<uint32*>(indices)[at] = value;
    if (size == 8) static_cast<int64*>(indices)[at] = value;
  }
};

template <int Rank, int Spatial>
struct IndexedGeometry {
  IndexedAxis batch[Rank];
  IndexedAxis spatial[Spatial];
  IndexedAxis channels;
  WindowTable windows[Spatial];
  IndexType index_type;

  // Where a channel starts, and its pixel's coordinates. Pixels are numbered through the batch and spatial axes.
  template <bool IsPooled, class Index>
  __device__ IndexedOffsets<Index> locate(Index pixel, Index channel, Index (&coordinates)[Spatial]) const {
#pragma unroll
    for (int axis = Spatial - 1; axis >= 0; --axis) {
      coordinates[axis] = (IsPooled ? spatial[axis].pooled_size : spatial[axis].unpooled_size).divmod(pixel);
    }
    IndexedOffsets<Index> offsets;
#pragma unroll
    for (int axis = Rank - 1; axis > 0; --axis) offsets.move(batch[axis], batch[axis].pooled_size.divmod(pixel));
    offsets.move(batch[0], pixel);
    offsets.move(channels, channel);
#pragma unroll
    for (int axis = 0; axis < Spatial; ++axis) {
      IsPooled ? offsets.move_pooled(spatial[axis], coordinates[axis])
               : offsets.move_unpooled(spatial[axis], coordinates[axis]);
    }
    return offsets;
  }

  // The row-major number of an element within the pooled or the unpooled spatial axes.
  template <bool IsPooled, class Index>
  __device__ Index flat(const Index (&coordinates)[Spatial]) const {
    Index number = 0;
#pragma unroll
    for (int axis = 0; axis < Spatial; ++axis) {
      const FastDivmod& size = IsPooled ? spatial[axis].pooled_size : spatial[axis].unpooled_size;
      number = number * Index(size.value) + coordinates[axis];
    }
    return number;
  }

  // Whether `index`, held by the pooled element at `output`, names an unpooled element, and its coordinates if so.
  template <class Index>
  __device__ bool decode(uint64 index, bool is_flat, const Index (&output)[Spatial], Index (&input)[Spatial]) const {
    bool is_named = index >> (8 * sizeof(Index) - 1) == 0;
    Index rest = is_named ? Index(index) : 0;
#pragma unroll
    for (int axis = Spatial - 1; axis >= 0; --axis) {
      if (is_flat) {
        input[axis] = spatial[axis].unpooled_size.divmod(rest);
        continue;
      }
      const Span<Index> window = windows[axis].window(output[axis]);
      const Index tap = windows[axis].radix.divmod(rest);
      is_named &= tap < window.count;
      input[axis] = window.first + tap * Index(windows[axis].dilation.value);
    }
    return is_named && rest == 0;
  }
};
