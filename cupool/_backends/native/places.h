// Which element an index names: its *place*, the row-major number within the unpooled spatial axes.
#pragma once

#include "indexed.h"

namespace cupool {

// Stays far outside every plane when places, or itself once, are added to it modulo 2**64.
constexpr uint64_t kNowhere = uint64_t(1) << 62;

// The place of a tap of the window at `outputs`, or kNowhere if the position names none.
inline uint64_t place_of(uint64_t position, const std::vector<Windows>& tables, const Index* outputs,
                         const Index* units) {
  uint64_t place = 0;
  for (size_t i = tables.size(); i-- > 0;) {
    const Window window = tables[i].list[outputs[i]];
    const uint64_t tap = i > 0 ? position % tables[i].radix : position;
    if (tap >= uint64_t(window.count)) return kNowhere;
    place += (window.first + tap * tables[i].dilation) * units[i];
    if (i > 0) position /= tables[i].radix;
  }
  return place;
}

// What a step along each spatial axis adds to a place.
inline std::vector<Index> place_units(const std::vector<TripleAxis>& spatial, Index TripleAxis::* unpooled_size) {
  std::vector<Index> units(spatial.size(), 1);
  for (size_t i = spatial.size() - 1; i > 0; i--) units[i - 1] = units[i] * (spatial[i].*unpooled_size);
  return units;
}

}  // namespace cupool
