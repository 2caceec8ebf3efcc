// Adds a row of gradients to the sums that their indices name.
#pragma once

#include "maxpool/collisions.h"

namespace cupool {

struct GradientRow {
  const char *gradients, *indices;
  Spacing gradient_spacing, index_spacing;
  Index columns, channels;
  // For positions: each column's window, and the place of each position from its first tap. There are at least 256
  // offsets, and the last serves every later position too.
  const Window* windows;
  const uint64_t* offsets;
  uint64_t last_position;
  uint64_t base;  // adds to a place, to make it count from the first that has a sum
  uint64_t places;
  char* sums;
  Spacing sum_spacing;     // of places and of channels
  char* stray;             // the sum for all other places
  Collisions* collisions;  // for halves whose windows overlap
};

using Scatter = void (*)(const GradientRow&);

// Indices of 4 or 8 bytes are places, and those of 1 or 2 are positions. Values of 2 bytes are not converted.
Scatter scatter_for(Index value_bytes, Index sum_bytes, Index index_bytes, bool are_windows_apart);

}  // namespace cupool
