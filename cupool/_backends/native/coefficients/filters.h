// The built-in filters, as _tables/filters.py, resampling.py and pillow.py state them. Tests hold the two equal.
#pragma once

#include "kernels/kernels.h"

namespace cupool {

struct Filter {
  enum class Kind {
    kPlain,
    kArea,     // `weigh` is not used
    kPillows,  // its distances and weights round as in Pillow
  };

  const char* name;
  Kind kind;
  double support;  // 0 for nearest, which has no `weigh` either
  // Turns distances into weights, in place.
  void (*weigh)(double* values, Index count);
  // Only for Pillow's, or null. The same inside the support to within 1e-14, in much less time.
  void (*estimate)(double* values, Index count) = nullptr;
};

// Or null.
const Filter* filter_named(const char* name);

}  // namespace cupool
