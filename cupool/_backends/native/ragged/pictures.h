// Pillow's resize from one PIL image to another, tables included.
#pragma once

#include "coefficients/filter_tables.h"
#include "ragged/images.h"

namespace cupool {

struct PictureResize {
  ImageArray source, target;  // both with the addresses of their rows
  PixelType pixels;
  const Filter* filter;
  Stretch rows, columns;  // of all outputs
  bool vertical_first, has_alpha;
};

void resize_picture(const Kernels&, const PictureResize&);

}  // namespace cupool
