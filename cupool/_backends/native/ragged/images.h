// A ragged batch of 8-bit images, as _backends/images.py describes it. Strides count bytes.
#pragma once

#include "runtime/views.h"

namespace cupool {

inline Index stop_of(const ImageTable& table, Index output) { return Index(table.first[output]) + table.count[output]; }

// Of a table of doubles.
inline double wide_weight(const ImageTable& table, Index output, Index k) {
  return read_as<double>(table.weights + 2 * (k * table.outputs + output));
}

constexpr Index kRowsByAddress = -(Index(1) << 62);  // ROWS_BY_ADDRESS in _backends/images.py

// An (N, H, W, C) array.
struct ImageArray {
  char* data;
  Index sizes[4], strides[4];
  // In place of `data`, for one image whose rows lie in several blocks. Their stride then holds only within a block.
  char* const* rows = nullptr;

  char* row(Index image, Index y) const { return rows ? rows[y] : data + image * strides[0] + y * strides[1]; }
};

// All but bytes are wide, and have doubles as their weights.
enum class PixelType { kBytes, kUint16, kSwappedUint16, kInt32, kFloat };

struct ImageStack {
  ImageArray source;
  ImageTable rows, columns;
  bool vertical_first, has_alpha, is_flipped;
  Index top, left;
  Index first_image;  // its place in the target, or its first patch
};

struct Patches {
  Index size = 0;  // or 0 for a target of whole images
  Index merge, repeat, repeat_stride;
};

struct ImageBatch {
  std::vector<ImageStack> stacks;
  ImageArray target;
  Type target_type;  // meaningless to wide pixels
  Index target_bytes;
  PixelType pixels;
  // Each of these may be null.
  const char *levels, *fill;
  const float* affine;
  Patches patches;

  Index channels() const { return target.sizes[3]; }
  // Where an output row of one of a stack's images starts.
  char* target_row(const ImageStack& stack, Index image, Index y) const {
    return target.row(stack.first_image + image, stack.top + y) + stack.left * target.strides[2];
  }
};

void resample_images(const Kernels&, const ImageBatch&);
// Output rows [begin, end) of one image of wide pixels.
void resample_wide(const ImageBatch&, const ImageStack&, Index image, Index begin, Index end);

}  // namespace cupool
