// Fills what the images of a padded batch leave of their target. A warp owns a row.
#include "common/addresses.cuh"
#include "common/geometry.cuh"

struct MarginParameters {
  const uint8* tables;  // or null where they are in the scratch
  int64 frames;         // bytes from their start to each image's top, bottom, left and right
  int64 image_stride, row_stride, column_stride, channel_stride;
  uint32 fill[4];
  int height, width, channels;
};

template <class Bits>
__global__ void __launch_bounds__(kBlockSize)
    image_margins(uint8* batch, const uint8* scratch, const __grid_constant__ MarginParameters parameters) {
  constexpr int kWarps = kBlockSize / 32;
  const uint32 bands = (uint32(parameters.height) + kWarps - 1) / kWarps, image = blockIdx.x / bands;
  const uint32 y = (blockIdx.x - image * bands) * kWarps + threadIdx.x / 32;
  if (y >= parameters.height) return;
  const uint8* tables = parameters.tables ? parameters.tables : scratch;
  const uint32* frame = reinterpret_cast<const uint32*>(tables + parameters.frames) + 4 * uint64(image);
  const uint32 left = __ldg(frame + 2);
  const uint32 covered = __ldg(frame) <= y && y < __ldg(frame + 1) ? __ldg(frame + 3) - left : 0;
  const GlobalAddress row{uint64(batch) + image * parameters.image_stride + y * parameters.row_stride};
  for (uint32 i = threadIdx.x % 32; i < parameters.width - covered; i += 32) {
    const GlobalAddress pixel = row + (i < left ? i : i + covered) * parameters.column_stride;
#pragma unroll
    for (int c = 0; c < 4; ++c) {
      if (c < parameters.channels) (pixel + c * parameters.channel_stride).store(Bits(parameters.fill[c]));
    }
  }
}
