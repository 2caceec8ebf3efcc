// A ragged batch of 8-bit images, as _backends/images.py describes it. Strides count bytes.
//
// Each stack has an axis of its *first pass* and one of its *second*, whichever of rows and columns those are.
#pragma once

#include "common/addresses.cuh"
#include "common/geometry.cuh"

constexpr int kFractionBits = 22;
[[maybe_unused]] constexpr int kHalfUnit = 1 << (kFractionBits - 1);

// What becomes of the second pass's sums. With kWide the pixels are uint16 or int32, and the weights doubles.
using Store = int;
[[maybe_unused]] constexpr Store kBytes = 0, kLevels = 1, kAffine = 2, kWide = 3;

// The kernels get one block of tables, which starts with the stacks. Places in it count bytes from that start.
struct Tables {
  const uint8* start;

  template <class T>
  __device__ const T* at(int64 place) const {
    return reinterpret_cast<const T*>(start + place);
  }
};

struct ImageAxis {
  int64 table;  // the place of its part of a RaggedTaps
  int64 source_stride, target_stride;
  int outputs, longest;
  int tile, tiles;  // outputs of a tile, and tiles along the axis

  __device__ const int* first(Tables tables) const { return tables.at<int>(table); }
  __device__ const int* count(Tables tables) const { return first(tables) + outputs; }
  // Tap k of output i is at `k * outputs + i`. For kAffine these are the bits of floats.
  __device__ const int* weights(Tables tables) const { return count(tables) + outputs; }
};

struct ImageStack {
  int64 source;                     // of the first image, from the kernel's `source`
  int64 source_start, source_stop;  // from there to the lowest element, and to the end of the highest
  int64 target;  // of the first image, from the kernel's `target`. A flipped target has a negative stride
  int64 image_stride, channel_stride;
  ImageAxis first_pass, second_pass;
  int channels;  // of the source
  int vertical_first, has_alpha;
  int chunk;  // 32 or 64 lines
  // A tile's shared memory, in bytes: the runs of each pass, the lines between the passes, and a chunk of source lines.
  int between_pitch, staged_pitch;
  int second_runs_start, between_start, staged_start, shared_size;
};

struct ImageParameters {
  const uint8* tables;  // or null where they are in the scratch
  int64 first_blocks;   // the place of each stack's first block, and then their total
  int64 levels;
  int64 image_stride, channel_stride;  // of the target
  int64 repeat_stride;
  float scales[4], offsets[4];
  int stack_count;
  uint32 patch, merge, repeat;

  // The stack that a block works on. Leaves the block's number within it.
  __device__ const ImageStack& find(Tables tables, int& block) const {
    const int* firsts = tables.at<int>(first_blocks);
    int low = 0;
    for (int high = stack_count; high - low > 1;) {
      const int middle = (low + high) / 2;
      (__ldg(firsts + middle) <= block ? low : high) = middle;
    }
    block -= __ldg(firsts + low);
    return tables.at<ImageStack>(0)[low];
  }

  // The bytes from an image's first patch to output i of its first pass and output j of its second.
  __device__ int64 in_patches(const ImageStack& stack, uint32 i, uint32 j) const {
    const uint32 width = (stack.vertical_first ? stack.second_pass : stack.first_pass).outputs;
    const uint32 patch_i = i / patch, patch_j = j / patch;
    const uint32 down = stack.vertical_first ? patch_i : patch_j, right = stack.vertical_first ? patch_j : patch_i;
    const uint32 inner_down = down % merge, inner_right = right % merge;
    const int64 number = int64(down - inner_down) * (width / patch) + int64(right - inner_right + inner_down) * merge;
    return (number + inner_right) * image_stride + (i - patch_i * patch) * stack.first_pass.target_stride +
           (j - patch_j * patch) * stack.second_pass.target_stride;
  }

  template <bool kPatches, class Value>
  __device__ void store(uint64 address, Value value) const {
    GlobalAddress{address}.store(value);
#pragma unroll 1
    for (uint32 copy = 1; kPatches && copy < repeat; ++copy) GlobalAddress{address + copy * repeat_stride}.store(value);
  }

  template <class Target, Store kStore, bool kPatches>
  __device__ void store_byte(Tables tables, uint64 address, int channel, uint32 byte) const {
    using Bits = Vec<Target, 1>;
    store<kPatches>(address, kStore == kBytes ? Bits(byte) : __ldg(tables.at<Bits>(levels) + 256 * channel + byte));
  }

  template <class Target, bool kPatches>
  __device__ void store_sum(uint64 address, int channel, float sum) const {
    Target value;
    round_into(value, fmaf(sum, scales[channel], offsets[channel]));
    store<kPatches>(address, value);
  }
};

// A pixel of `given` channels, converted among L, LA, RGB and RGBA as Pillow does it.
template <int Channels>
__device__ inline void load_pixel(GlobalAddress pixel, int64 channel_stride, int given, uint32 (&values)[Channels]) {
  const auto load = [&](int c) -> uint32 { return (pixel + c * channel_stride).template load<uint8>(); };
  const uint32 red = load(0), green = given > 2 ? load(1) : red, blue = given > 2 ? load(2) : red;
  if constexpr (Channels > 2) {
    values[0] = red, values[1] = green, values[2] = blue;
  } else {
    values[0] = (red * 19595 + green * 38470 + blue * 7471 + 0x8000) >> 16;
  }
  if constexpr (Channels % 2 == 0) values[Channels - 1] = given % 2 ? 255 : load(given - 1);
}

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
