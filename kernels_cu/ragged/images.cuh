// A ragged batch of 8-bit images, as _backends/images.py describes it. Strides count bytes.
//
// Each stack has an axis of its *first pass* and one of its *second*, whichever of rows and columns those are.
#pragma once

#include "common/addresses.cuh"
#include "common/geometry.cuh"

constexpr int kFractionBits = 22;
[[maybe_unused]] constexpr int kHalfUnit = 1 << (kFractionBits - 1);

// What becomes of the second pass's sums.
using Store = int;
[[maybe_unused]] constexpr Store kBytes = 0, kLevels = 1, kAffine = 2;

struct ImageAxis {
  const int* first;
  const int* count;
  const int* weights;  // tap k of output i is at `k * outputs + i`. For kAffine, the bits of floats
  int64 source_stride, target_stride;
  int outputs, longest;
  int tile, tiles;  // outputs of a tile, and tiles along the axis
};

struct ImageStack {
  ImageAxis first_pass, second_pass;
  uint64 source, target;             // of the first image. A flipped target has a negative stride
  uint64 source_start, source_stop;  // the bytes from the source's lowest element to its highest
  int64 image_stride, channel_stride;
  int vertical_first, has_alpha;
  // A tile's shared memory, in bytes: the runs of each pass, the lines between the passes, and a chunk of source lines.
  int second_runs_start, between_start, staged_start, shared_size;
  int between_pitch, staged_pitch;
  int chunk;  // 32 or 64 lines
};

struct ImageParameters {
  const ImageStack* stacks;
  const int* first_blocks;  // of each stack, and then their total
  const void* levels;
  int64 image_stride, channel_stride;  // of the target
  float scales[4], offsets[4];
  int stack_count;

  // The stack that a block works on. Leaves the block's number within it.
  __device__ const ImageStack& find(int& block) const {
    int low = 0;
    for (int high = stack_count; high - low > 1;) {
      const int middle = (low + high) / 2;
      (__ldg(first_blocks + middle) <= block ? low : high) = middle;
    }
    block -= __ldg(first_blocks + low);
    return stacks[low];
  }

  template <class Target, Store kStore>
  __device__ void store_byte(uint64 address, int channel, uint32 byte) const {
    using Bits = Vec<Target, 1>;
    GlobalAddress{address}.store(kStore == kBytes ? Bits(byte)
                                                  : __ldg(static_cast<const Bits*>(levels) + 256 * channel + byte));
  }

  template <class Target>
  __device__ void store_sum(uint64 address, int channel, float sum) const {
    Target value;
    round_into(value, fmaf(sum, scales[channel], offsets[channel]));
    GlobalAddress{address}.store(value);
  }
};

// Divides numbers below 2^15 by one below 2^15.
struct SmallDivisor {
  uint32 multiplier;

  __device__ explicit SmallDivisor(uint32 value) : multiplier(0x80000000u / max(value, 1u) + 1) {}
  __device__ int quotient(int n) const { return __umulhi(2 * n, multiplier); }
};

// A sum that started at kHalfUnit.
__device__ inline uint32 clipped_byte(int sum) {
  uint32 byte;
  asm("cvt.sat.u8.s32 %0, %1;" : "=r"(byte) : "r"(sum >> kFractionBits));
  __builtin_assume(byte < 256);
  return byte;
}

__device__ inline uint32 multiplied_by_alpha(uint32 value, uint32 alpha) {
  const uint32 product = value * alpha + 128;
  return (product + (product >> 8)) >> 8;
}

template <int Channels>
__device__ inline void divide_by_alpha(uint32 (&pixel)[Channels]) {
  const uint32 alpha = pixel[Channels - 1];
  // The quotients are at least 1 / 510 from an integer with the half added, so an approximate reciprocal serves.
  const float reciprocal = __fdividef(1, alpha ? alpha : 255);
#pragma unroll
  for (int c = 0; c + 1 < Channels; ++c) pixel[c] = min(__float2uint_rz(fmaf(pixel[c], 255, 0.5f) * reciprocal), 255u);
}
