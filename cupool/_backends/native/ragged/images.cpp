// Shares a batch of images among threads, each of which owns bands of output rows.
#include "ragged/image_passes.h"
#include "runtime/threads.h"

namespace cupool {
namespace {

// A whole number of tiles for every build.
constexpr Index kBandRows = 2 * kMostTileLines;
constexpr double kCyclesForEachTap = 0.3;

}  // namespace

void resample_images(const Kernels& kernels, const ImageBatch& batch) {
  const Index height = batch.target.sizes[1], bands = divide_up(height, kBandRows);
  double taps = 0;
  for (const ImageStack& stack : batch.stacks) {
    const double rows_read = stop_of(stack.rows, height - 1) - stack.rows.first[0];
    const double each_column = rows_read * (stack.columns.longest + 2) + double(height) * (stack.rows.longest + 2);
    taps += each_column * stack.columns.outputs * stack.source.sizes[0] * stack.source.sizes[3];
  }
  parallel_for(batch.target.sizes[0] * bands, taps * kCyclesForEachTap, [&](Index begin, Index end) {
    for (const ImageStack& stack : batch.stacks) {
      const Index start = stack.first_image * bands, stop = std::min(end, start + stack.source.sizes[0] * bands);
      if (begin >= stop) continue;
      const auto passes = (batch.affine ? passes_in_floats : passes_in_bytes)(kernels, batch, stack);
      while (begin < stop) {
        const Index band = begin % bands, count = std::min(bands - band, stop - begin);
        passes->run((begin - start) / bands, band * kBandRows, std::min(height, (band + count) * kBandRows));
        begin += count;
      }
    }
  });
}

}  // namespace cupool
