// For ratios so large that the taps of one output overflow a tile, and weights too large for its integers: a warp
// owns a pixel.
//
// The lanes share out the taps of the second pass, and each works out the first pass for its own. Neighbouring pixels
// repeat some of that work, but no scratch is needed.
#include "ragged/images.cuh"

// Integer weights give exact sums. Those of float weights are kept in double, since a run may have any length.
template <Store kStore>
struct Arithmetic {
  using Sum = int;
  __device__ static Sum weight(int bits) { return bits; }
  __device__ static Sum between_passes(Sum sum) { return clipped_byte(sum + kHalfUnit); }
};

template <>
struct Arithmetic<kAffine> {
  using Sum = double;
  __device__ static Sum weight(int bits) { return __int_as_float(bits); }
  __device__ static Sum between_passes(Sum sum) { return sum; }
};

template <class Target, Store kStore, int Channels>
__global__ void __launch_bounds__(kBlockSize)
    image_pixels(const uint8* source, uint8* batch, const uint8* scratch, const ImageParameters parameters) {
  using Sum = typename Arithmetic<kStore>::Sum;
  const Tables tables{parameters.tables ? parameters.tables : scratch};
  int block = blockIdx.x;
  const ImageStack& stack = parameters.find(tables, block);
  const ImageAxis &inner = stack.first_pass, &outer = stack.second_pass;
  const int i = block % inner.tiles * inner.tile + threadIdx.x / 32;
  const int j = block / inner.tiles % outer.tiles, image = block / inner.tiles / outer.tiles;
  if (i >= inner.outputs) return;

  const uint64 corner =
      uint64(source) + stack.source + image * stack.image_stride + inner.first(tables)[i] * inner.source_stride;
  const int inner_count = inner.count(tables)[i], outer_count = outer.count(tables)[j];
  Sum totals[Channels] = {};
  for (int64 line = threadIdx.x % 32; line < outer_count; line += 32) {
    Sum sums[Channels] = {};
    GlobalAddress pixel{corner + (outer.first(tables)[j] + line) * outer.source_stride};
    for (int64 k = 0; k < inner_count; ++k, pixel = pixel + inner.source_stride) {
      const Sum weight = Arithmetic<kStore>::weight(inner.weights(tables)[k * inner.outputs + i]);
      uint32 values[Channels];
#pragma unroll
      for (int c = 0; c < Channels; ++c) values[c] = (pixel + c * stack.channel_stride).load<uint8>();
#pragma unroll
      for (int c = 0; c < Channels; ++c) {
        const bool is_scaled = Channels % 2 == 0 && c + 1 < Channels && stack.has_alpha;
        sums[c] += weight * Sum(is_scaled ? multiplied_by_alpha(values[c], values[Channels - 1]) : values[c]);
      }
    }
    const Sum weight = Arithmetic<kStore>::weight(outer.weights(tables)[line * outer.outputs + j]);
#pragma unroll
    for (int c = 0; c < Channels; ++c) totals[c] += weight * Arithmetic<kStore>::between_passes(sums[c]);
  }
#pragma unroll
  for (int c = 0; c < Channels; ++c) {
    for (int distance = 16; distance > 0; distance /= 2) totals[c] += __shfl_xor_sync(~0u, totals[c], distance);
  }
  if (threadIdx.x % 32 > 0) return;

  const uint64 target = uint64(batch) + stack.target + image * parameters.image_stride + i * inner.target_stride +
                        j * outer.target_stride;
  uint32 bytes[Channels];
#pragma unroll
  for (int c = 0; c < Channels; ++c) bytes[c] = clipped_byte(int(totals[c]) + kHalfUnit);
  if (Channels % 2 == 0 && stack.has_alpha) divide_by_alpha(bytes);
#pragma unroll
  for (int c = 0; c < Channels; ++c) {
    if constexpr (kStore == kAffine) {
      parameters.store_sum<Target>(target + c * parameters.channel_stride, c, totals[c]);
    } else {
      parameters.store_byte<Target, kStore>(tables, target + c * parameters.channel_stride, c, bytes[c]);
    }
  }
}
