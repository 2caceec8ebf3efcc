// Turns positions within windows into flat indices. The code in this folder calls a flat index a *place*: an element's
// row-major number within the unpooled spatial axes.
#pragma once

#include "runtime/staging.h"

namespace cupool {

// The place of a position that names no tap. It stays outside every plane when real places, or itself once, are added
// to it modulo 2**64.
constexpr uint64_t kNowhere = uint64_t(1) << 62;

struct PositionRow {
  const char* positions;
  Index bytes;
  Spacing spacing;
  Index columns, channels;
};

// The spatial axes from that of a position's lowest digit on. That is from the last, unless they have been reordered.
using Digits = std::vector<size_t>;

inline Digits row_major_digits(size_t rank) {
  Digits digits(rank);
  for (size_t i = 0; i < rank; i++) digits[i] = rank - 1 - i;
  return digits;
}

// Writes the place of each position, or kNowhere if it names no tap. The row's first window is that at `outputs`.
void decode_positions(const PositionRow&, const std::vector<Windows>&, const Digits&, const std::vector<Index>& units,
                      const Index* outputs, uint64_t* places);

// What a step along each spatial axis adds to a place.
inline std::vector<Index> place_units(const std::vector<AuxAxis>& spatial, Index AuxAxis::* unpooled_size) {
  std::vector<Index> units(spatial.size(), 1);
  for (size_t i = spatial.size() - 1; i > 0; i--) units[i - 1] = units[i] * (spatial[i].*unpooled_size);
  return units;
}

}  // namespace cupool
