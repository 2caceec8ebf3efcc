// A ragged batch of 8-bit images, as _backends/images.py describes it. Strides count bytes.
#pragma once

#include "runtime/step.h"

namespace cupool {

inline Index stop_of(const ImageTable& table, Index output) { return Index(table.first[output]) + table.count[output]; }

// An (N, H, W, C) array.
struct ImageArray {
  char* data;
  Index sizes[4], strides[4];
};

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
  bool is_wide;  // its pixels are uint16 or int32, and its weights doubles
  // Each of these may be null.
  const char *levels, *fill;
  const float* affine;
  Patches patches;

  Index channels() const { return target.sizes[3]; }
  // Where the outputs of one of a stack's images start.
  char* target_of(const ImageStack& stack, Index image) const {
    const Index* strides = target.strides;
    return target.data + (stack.first_image + image) * strides[0] + stack.top * strides[1] + stack.left * strides[2];
  }
};

void resample_images(const Kernels&, const ImageBatch&);
// Output rows [begin, end) of one image of wide pixels.
void resample_integers(const ImageBatch&, const ImageStack&, Index image, Index begin, Index end);

}  // namespace cupool
