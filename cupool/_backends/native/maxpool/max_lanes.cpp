#include "maxpool/max_lanes.h"

namespace cupool {
namespace {

// A slot that is read with whole vectors costs less than half of one that is read lane by lane.
constexpr Index kMostSlotsForEachTap = 2;

}  // namespace

Regularity::Regularity(const PooledAxis& columns, Index largest_step) : taps(columns.radix) {
  Index fewest = kMostSlotsForEachTap * columns.radix + 1;
  for (Index tried = 1; tried <= largest_step; tried++) {
    Index earliest = columns.list[0].first, latest = 0;
    bool is_in_phase = true;
    for (Index i = 0; i < columns.target_size && latest - earliest < fewest * columns.dilation; i++) {
      const Window shifted = {columns.list[i].first - i * tried, columns.list[i].count};
      is_in_phase &= columns.dilation == 1 || (shifted.first - earliest) % columns.dilation == 0;
      earliest = std::min(earliest, shifted.first);
      latest = std::max(latest, columns.end_of(shifted) - 1);
    }
    const Index slots = (latest - earliest) / columns.dilation + 1;
    if (!is_in_phase || slots >= fewest) continue;
    step = tried;
    start = earliest;
    taps = fewest = slots;
  }
}

ColumnLanes::ColumnLanes(const PooledAxis& columns, Regularity regularity, Index lanes)
    : whole_{regularity.step, regularity.start, regularity.taps, 0, 0, nullptr, nullptr, nullptr},
      skips_(columns.target_size + lanes),
      counts_(skips_.size()),
      bases_(skips_.size()) {
  for (Index i = 0, run_begin = 0; i < columns.target_size; i++) {
    const Window window = columns.list[i];
    const Index before = regularity.step ? window.first - regularity.start - i * regularity.step : 0;
    const Index skip = before ? before / columns.dilation : 0;
    skips_[i] = uint32_t(skip);
    counts_[i] = uint32_t(window.count);
    bases_[i] = uint32_t(window.first * columns.first_unit - skip * columns.tap_unit);
    if (window.count < regularity.taps) run_begin = i + 1;
    if (i + 1 - run_begin > whole_.whole_end - whole_.whole_begin) {
      whole_.whole_begin = run_begin;
      whole_.whole_end = i + 1;
    }
  }
}

LaneTable ColumnLanes::from(Index output) const {
  return {whole_.step,
          whole_.start + output * whole_.step,
          whole_.taps,
          whole_.whole_begin - output,
          whole_.whole_end - output,
          &skips_[output],
          &counts_[output],
          &bases_[output]};
}

}  // namespace cupool
