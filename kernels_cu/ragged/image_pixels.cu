// For what image_tiles.cu cannot take: ratios so large that the taps of one output overflow a tile, weights too large
// for its integers, and wide pixels. A warp owns a pixel.
//
// The lanes share out the taps of the second pass, and each works out the first pass for its own. Neighbouring pixels
// repeat some of that work, but no scratch is needed.
#include "ragged/images.cuh"

// Integer weights give exact sums. Those of float weights are kept in double, since a run may have any length.
template <class Target, Store kStore>
struct Arithmetic {
  using Weight = int;
  using Sum = int;
  __device__ static Sum add(Sum sum, Sum weight, Sum value) { return sum + weight * value; }
  __device__ static Sum after_pass(Sum sum) { return clipped_byte(sum + kHalfUnit); }
};

template <class Target>
struct Arithmetic<Target, kAffine> {
  using Weight = float;
  using Sum = double;
  __device__ static Sum add(Sum sum, Sum weight, Sum value) { return sum + weight * value; }
  __device__ static Sum after_pass(Sum sum) { return sum; }
};

template <class Target>
struct Arithmetic<Target, kWide> {
  using Weight = double;
  using Sum = double;
  // A fused product would round a tie of the first pass otherwise than Pillow does.
  __device__ static Sum add(Sum sum, Sum weight, Sum value) { return __dadd_rn(sum, __dmul_rn(weight, value)); }
  // The conversion to int clips.
  __device__ static Sum after_pass(Sum sum) {
    const int rounded = __double2int_rz(sum + (sum < 0 ? -0.5 : 0.5));
    return sizeof(Target) == 2 ? min(max(rounded, 0), 65535) : rounded;
  }
};

template <class Target, Store kStore, int Channels, bool kPatches>
__global__ void __launch_bounds__(kBlockSize)
    image_pixels(const uint8* source, uint8* batch, const uint8* scratch, const ImageParameters parameters) {
  using Math = Arithmetic<Target, kStore>;
  using Sum = typename Math::Sum;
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
  const auto* inner_weights = reinterpret_cast<const typename Math::Weight*>(inner.weights(tables));
  const auto* outer_weights = reinterpret_cast<const typename Math::Weight*>(outer.weights(tables));
  Sum totals[Channels] = {};
  for (int64 line = threadIdx.x % 32; line < outer_count; line += 32) {
    Sum sums[Channels] = {};
    GlobalAddress pixel{corner + (outer.first(tables)[j] + line) * outer.source_stride};
    for (int64 k = 0; k < inner_count; ++k, pixel = pixel + inner.source_stride) {
      const Sum weight = inner_weights[k * inner.outputs + i];
      uint32 values[Channels];
      if constexpr (kStore != kWide) load_pixel(pixel, stack.channel_stride, stack.channels, values);
#pragma unroll
      for (int c = 0; c < Channels; ++c) {
        if constexpr (kStore == kWide) {
          sums[c] = Math::add(sums[c], weight, *reinterpret_cast<const Target*>(pixel.bits + c * stack.channel_stride));
        } else {
          const bool is_scaled = Channels % 2 == 0 && c + 1 < Channels && stack.has_alpha;
          sums[c] =
              Math::add(sums[c], weight, is_scaled ? multiplied_by_alpha(values[c], values[Channels - 1]) : values[c]);
        }
      }
    }
    const Sum weight = outer_weights[line * outer.outputs + j];
#pragma unroll
    for (int c = 0; c < Channels; ++c) totals[c] = Math::add(totals[c], weight, Math::after_pass(sums[c]));
  }
#pragma unroll
  for (int c = 0; c < Channels; ++c) {
    for (int distance = 16; distance > 0; distance /= 2) totals[c] += __shfl_xor_sync(~0u, totals[c], distance);
  }
  if (threadIdx.x % 32 > 0) return;

  const int64 place = kPatches ? parameters.in_patches(stack, i, j) : i * inner.target_stride + j * outer.target_stride;
  const uint64 target = uint64(batch) + stack.target + image * parameters.image_stride + place;
  uint32 bytes[Channels];
#pragma unroll
  for (int c = 0; c < Channels; ++c) bytes[c] = clipped_byte(int(totals[c]) + kHalfUnit);
  if (Channels % 2 == 0 && stack.has_alpha) divide_by_alpha(bytes);
#pragma unroll
  for (int c = 0; c < Channels; ++c) {
    const uint64 address = target + c * parameters.channel_stride;
    if constexpr (kStore == kWide) {
      *reinterpret_cast<Target*>(address) = Target(int(Math::after_pass(totals[c])));
    } else if constexpr (kStore == kAffine) {
      parameters.store_sum<Target, kPatches>(address, c, totals[c]);
    } else {
      parameters.store_byte<Target, kStore, kPatches>(tables, address, c, bytes[c]);
    }
  }
}
