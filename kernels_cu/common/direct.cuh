// What the direct kernels share. A thread of one computes a small tile of outputs straight from global memory, with
// no shared memory and no barrier, and the caches serve the inputs that neighbouring threads have in common.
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

// Loads `value` if position < limit, and otherwise leaves it as it is. A negative position counts as a large one.
// With an `if` the compiler branches around the loads, and then waits for each before it issues the next.
template <class T>
__device__ inline void load_if_below(T& value, GlobalAddress address, uint32 position, uint32 limit) {
  auto bits = same_bits<Vec<T, 1>>(value);
  if constexpr (sizeof(T) == 16) {
    asm("{ .reg .pred p; setp.lt.u32 p, %5, %6; @p ld.global.nc.v4.b32 {%0, %1, %2, %3}, [%4]; }"
        : "+r"(bits.x), "+r"(bits.y), "+r"(bits.z), "+r"(bits.w)
        : "l"(address.bits), "r"(position), "r"(limit));
  } else if constexpr (sizeof(T) == 8) {
    asm("{ .reg .pred p; setp.lt.u32 p, %3, %4; @p ld.global.nc.v2.b32 {%0, %1}, [%2]; }"
        : "+r"(bits.x), "+r"(bits.y)
        : "l"(address.bits), "r"(position), "r"(limit));
  } else if constexpr (sizeof(T) == 4) {
    asm("{ .reg .pred p; setp.lt.u32 p, %2, %3; @p ld.global.nc.b32 %0, [%1]; }"
        : "+r"(bits)
        : "l"(address.bits), "r"(position), "r"(limit));
  } else if constexpr (sizeof(T) == 2) {
    asm("{ .reg .pred p; setp.lt.u32 p, %2, %3; @p ld.global.nc.b16 %0, [%1]; }"
        : "+h"(bits)
        : "l"(address.bits), "r"(position), "r"(limit));
  } else {
    uint16 wide = bits;
    asm("{ .reg .pred p; setp.lt.u32 p, %2, %3; @p ld.global.nc.u8 %0, [%1]; }"
        : "+h"(wide)
        : "l"(address.bits), "r"(position), "r"(limit));
    bits = wide;
  }
  value = same_bits<T>(bits);
}

// The same for a store. With an `if` the compiler works out each address anew inside its branch.
template <class T>
__device__ inline void store_if_below(const T& value, GlobalAddress address, int position, int limit) {
  const auto bits = same_bits<Vec<T, 1>>(value);
  if constexpr (sizeof(T) == 16) {
    asm volatile(
        "{ .reg .pred p; setp.lt.s32 p, %1, %2; @p st.global.v4.b32 [%0], {%3, %4, %5, %6}; }" ::"l"(address.bits),
        "r"(position), "r"(limit), "r"(bits.x), "r"(bits.y), "r"(bits.z), "r"(bits.w));
  } else if constexpr (sizeof(T) == 8) {
    asm volatile("{ .reg .pred p; setp.lt.s32 p, %1, %2; @p st.global.v2.b32 [%0], {%3, %4}; }" ::"l"(address.bits),
                 "r"(position), "r"(limit), "r"(bits.x), "r"(bits.y));
  } else if constexpr (sizeof(T) == 4) {
    asm volatile("{ .reg .pred p; setp.lt.s32 p, %1, %2; @p st.global.b32 [%0], %3; }" ::"l"(address.bits),
                 "r"(position), "r"(limit), "r"(bits));
  } else if constexpr (sizeof(T) == 2) {
    asm volatile("{ .reg .pred p; setp.lt.s32 p, %1, %2; @p st.global.b16 [%0], %3; }" ::"l"(address.bits),
                 "r"(position), "r"(limit), "h"(bits));
  } else {
    asm volatile("{ .reg .pred p; setp.lt.s32 p, %1, %2; @p st.global.u8 [%0], %3; }" ::"l"(address.bits),
                 "r"(position), "r"(limit), "h"(uint16(bits)));
  }
}
