// Shares a batch of images among threads, each of which owns bands of output rows, and the margins beside them.
#include <cstring>

#include "ragged/image_passes.h"
#include "runtime/threads.h"

namespace cupool {
namespace {

// A whole number of tiles for every build.
constexpr Index kBandRows = 2 * kMostTileLines;
constexpr double kCyclesForEachTap = 0.3;

template <class Bits>
void fill_row(const ImageBatch& batch, char* row, Index columns) {
  const Index stride = batch.target.strides[2];
  for (Index c = 0; c < batch.channels(); c++, row += batch.target.strides[3]) {
    const Bits value = reinterpret_cast<const Bits*>(batch.fill)[c];
    if (stride == sizeof(Bits)) {
      std::fill_n(reinterpret_cast<Bits*>(row), columns, value);
    } else {
      for (Index x = 0; x < columns; x++) std::memcpy(row + x * stride, &value, sizeof value);
    }
  }
}

// Beside output rows [begin, end) of an image, above them if they are its first, and below them if they are its last.
void fill_margins(const ImageBatch& batch, const ImageStack& stack, Index image, Index begin, Index end) {
  const Index *strides = batch.target.strides, height = batch.target.sizes[1], width = batch.target.sizes[2];
  const Index right = stack.left + stack.columns.outputs, bottom = stack.top + stack.rows.outputs;
  const auto fill = batch.target_bytes == 4   ? fill_row<uint32_t>
                    : batch.target_bytes == 2 ? fill_row<uint16_t>
                                              : fill_row<uint8_t>;
  for (Index y = begin ? stack.top + begin : 0; y < (end < stack.rows.outputs ? stack.top + end : height); y++) {
    char* row = batch.target.row(stack.first_image + image, y);
    const bool is_beside = stack.top <= y && y < bottom;
    fill(batch, row, is_beside ? stack.left : width);
    if (is_beside) fill(batch, row + right * strides[2], width - right);
  }
}

}  // namespace

void resample_images(const Kernels& kernels, const ImageBatch& batch) {
  const auto bands_of = [](const ImageStack& stack) { return divide_up(stack.rows.outputs, kBandRows); };
  Index total = 0;
  double taps = 0;
  for (const ImageStack& stack : batch.stacks) {
    const Index height = stack.rows.outputs;
    const double rows_read = stop_of(stack.rows, height - 1) - stack.rows.first[0];
    const double each_column = rows_read * (stack.columns.longest + 2) + double(height) * (stack.rows.longest + 2);
    taps += each_column * stack.columns.outputs * stack.source.sizes[0] * batch.channels();
    total += stack.source.sizes[0] * bands_of(stack);
  }
  parallel_for(total, taps * kCyclesForEachTap, [&](Index begin, Index end) {
    Index next_start = 0;
    for (const ImageStack& stack : batch.stacks) {
      const Index bands = bands_of(stack), start = next_start;
      next_start += stack.source.sizes[0] * bands;
      const Index stop = std::min(end, next_start);
      if (begin >= stop) continue;
      const auto passes = batch.pixels != PixelType::kBytes
                              ? nullptr
                              : (batch.affine ? passes_in_floats : passes_in_bytes)(kernels, batch, stack);
      while (begin < stop) {
        const Index image = (begin - start) / bands, band = (begin - start) % bands;
        const Index count = std::min(bands - band, stop - begin);
        const Index top = band * kBandRows, bottom = std::min(stack.rows.outputs, (band + count) * kBandRows);
        if (batch.patches.size || stack.top < batch.target.sizes[1]) {
          passes ? passes->run(image, top, bottom) : resample_wide(batch, stack, image, top, bottom);
        }
        if (batch.fill) fill_margins(batch, stack, image, top, bottom);
        begin += count;
      }
    }
  });
}

}  // namespace cupool
