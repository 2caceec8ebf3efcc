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
  Index first_image;  // its place in the target
};

struct ImageBatch {
  std::vector<ImageStack> stacks;
  ImageArray target;
  Type target_type;
  const char* levels;   // or null
  const float* affine;  // or null

  Index target_bytes() const { return target_type == kUint8 ? 1 : target_type == kFloat32 ? 4 : 2; }
};

void resample_images(const Kernels&, const ImageBatch&);

}  // namespace cupool
