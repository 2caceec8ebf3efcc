#include "maxpool/flat_indices.h"

namespace cupool {

void decode_positions(const PositionRow& row, const std::vector<Windows>& tables, const Digits& digits,
                      const std::vector<Index>& units, const Index* outputs, uint64_t* places) {
  const auto place_of = [&](uint64_t position, Index column) {
    uint64_t place = 0;
    for (const size_t i : digits) {
      const Window window = tables[i].list[outputs[i] + (i + 1 == tables.size() ? column : 0)];
      const uint64_t tap = i != digits.back() ? position % tables[i].radix : position;
      if (tap >= uint64_t(window.count)) return kNowhere;
      place += (window.first + tap * tables[i].dilation) * units[i];
      if (i != digits.back()) position /= tables[i].radix;
    }
    return place;
  };
  for (Index column = 0; column < row.columns; column++) {
    for (Index channel = 0; channel < row.channels; channel++) {
      *places++ = place_of(
          read_index(row.positions + column * row.spacing.column + channel * row.spacing.channel, row.bytes), column);
    }
  }
}

void reorder_indices(const PositionRow& given, const Unpooled& unpooled, uint64_t* places) {
  const PositionRow row = given;  // Stores cannot alias these copies.
  const Locator locator = unpooled.locator();
  const uint64_t count = unpooled.places;
  for (Index column = 0; column < row.columns; column++) {
    for (Index channel = 0; channel < row.channels; channel++) {
      const auto index = read_as<uint64_t>(row.positions + column * row.spacing.column + channel * row.spacing.channel);
      *places++ = index < count ? locator.offset_of(index) : kNowhere;
    }
  }
}

}  // namespace cupool
