// The vote of windows with few taps, one in each lane. No branch depends on the labels.
#pragma once

#include "kernels/labels/label_kernels.h"
#include "kernels/vector_types.h"

namespace cupool {
namespace {

void vote_by_pairs(Votes& votes) {
  // Weights are added as integers with this unit, so the only errors are those of the products: 2e-7 in all.
  constexpr float kWhole = 0x1p30f;
  const Index taps = votes.rows * votes.columns;
  for (Index first = 0; first < votes.count; first += kVectorBytes / sizeof(float)) {
    const auto labels = [&](Index tap) { return read<Bits>(&votes.labels[tap][first]); };
    Ints totals[kMostPairedTaps], most = {};
    for (Index column = 0, tap = 0; column < votes.columns; column++) {
      const Floats weights = read<Floats>(&votes.column_weights[column][first]) * kWhole;
      for (Index row = 0; row < votes.rows; row++) {
        totals[tap++] = __builtin_convertvector(weights * votes.row_weights[row], Ints);
      }
    }
    // Each tap adds the weights of the later ones with its label, so a label's first tap gets its whole weight.
    for (Index tap = 0; tap < taps; tap++) {
      const Bits label = labels(tap);
      Ints total = totals[tap];
#pragma GCC unroll 4
      for (Index later = tap + 1; later < taps; later++) total += totals[later] & (labels(later) == label);
      totals[tap] = total;
      most = total > most ? total : most;
    }
    for (int i = 0; i < 2; i++) {
      const Ints enough = most - int32_t(votes.ties[i] * kWhole);
      Bits winner = ~Bits{};
      for (Index tap = 0; tap < taps; tap++) {
        const Bits label = labels(tap) | Bits(totals[tap] < enough);
        winner = label < winner ? label : winner;
      }
      write(&votes.winners[i][first], winner);
    }
  }
}

}  // namespace
}  // namespace cupool
