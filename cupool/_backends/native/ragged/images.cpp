// Shares a batch of images among threads, each of which owns bands of output rows, and the margins beside them.
#include <cstring>
#include <optional>

#include "ragged/image_passes.h"
#include "runtime/threads.h"

namespace cupool {
namespace {

// A whole number of tiles for every build.
constexpr Index kBandRows = 2 * kMostTileLines;
// The pixels and the bytes of a row that is narrow, and the rows that repay the setting up of a transposed image.
constexpr Index kWidestNarrowRow = 16, kMostNarrowBytes = 48, kFewestNarrowRows = 32;
// Of the rows that are transposed at once. Their buffers then stay in the second-level cache.
constexpr Index kNarrowTaps = 8192;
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

// Rows of a few pixels fill no vector, and each costs as much as a long one. Such images are resampled transposed,
// which changes no bit of Pillow's passes.
bool is_narrow(const ImageBatch& batch, const ImageStack& stack) {
  const Index span = stop_of(stack.columns, stack.columns.outputs - 1) - stack.columns.first[0];
  const Index widest = std::max(span, stack.columns.outputs);
  return widest <= kWidestNarrowRow && widest * batch.channels() <= kMostNarrowBytes &&
         std::max(stack.rows.outputs, stack.rows.longest) >= kFewestNarrowRows && !batch.affine &&
         !batch.patches.size && !stack.is_flipped;
}

// Of rows [begin, end) of one image, unless those lie in several blocks of memory.
std::optional<ImageArray> transposed(const ImageArray& array, Index image, Index begin, Index end) {
  const Index *sizes = array.sizes, *strides = array.strides;
  bool lie_evenly = true;
  for (Index y = begin + 1; y < end && array.rows; y++)
    lie_evenly &= uintptr_t(array.rows[y]) - uintptr_t(array.rows[y - 1]) == uintptr_t(strides[1]);
  if (begin == end || !lie_evenly) return {};
  return {{array.row(image, begin), {1, sizes[2], end - begin, sizes[3]}, {0, strides[2], strides[1], strides[3]}}};
}

// Output rows [begin, end) of one image.
void resample_narrow(const Kernels& kernels, const ImageBatch& batch, const ImageStack& stack, Index image, Index begin,
                     Index end) {
  const ImageTable& rows = stack.rows;
  const Index at_once = std::max(kNarrowTaps / (rows.longest + 1), kBandRows);
  std::vector<int32_t> words;
  for (Index top = begin; top < end; top += at_once) {
    const Index count = std::min(at_once, end - top), origin = rows.first[top];
    const auto source = transposed(stack.source, image, origin, stop_of(rows, top + count - 1));
    const auto target = transposed(batch.target, stack.first_image + image, stack.top + top, stack.top + top + count);
    if (!source || !target) {
      passes_in_bytes(kernels, batch, stack)->run(image, top, top + count);
      continue;
    }
    words.resize((1 + rows.longest) * count);
    for (Index i = 0; i < count; i++) words[i] = int32_t(rows.first[top + i] - origin);
    for (Index k = 0; k < rows.longest; k++)
      std::copy_n(rows.weights + k * rows.outputs + top, count, &words[(1 + k) * count]);
    const ImageTable across = {words.data(), rows.count + top, &words[count], count, rows.longest};
    const ImageStack turned = {*source,         stack.columns, across,    !stack.vertical_first,
                               stack.has_alpha, false,         stack.left};
    const ImageBatch alone = {{}, *target, batch.target_type, batch.target_bytes, batch.pixels, batch.levels};
    passes_in_bytes(kernels, alone, turned)->run(0, 0, stack.columns.outputs);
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
      const bool is_wide = batch.pixels != PixelType::kBytes;
      const auto passes = is_wide || is_narrow(batch, stack)
                              ? nullptr
                              : (batch.affine ? passes_in_floats : passes_in_bytes)(kernels, batch, stack);
      while (begin < stop) {
        const Index image = (begin - start) / bands, band = (begin - start) % bands;
        const Index count = std::min(bands - band, stop - begin);
        const Index top = band * kBandRows, bottom = std::min(stack.rows.outputs, (band + count) * kBandRows);
        if (batch.patches.size || stack.top < batch.target.sizes[1]) {
          passes    ? passes->run(image, top, bottom)
          : is_wide ? resample_wide(batch, stack, image, top, bottom)
                    : resample_narrow(kernels, batch, stack, image, top, bottom);
        }
        if (batch.fill) fill_margins(batch, stack, image, top, bottom);
        begin += count;
      }
    }
  });
}

}  // namespace cupool
