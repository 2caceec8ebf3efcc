// The taps of a long axis away from its edges, a strip of outputs at a time.
#pragma once

#include <vector>

#include "coefficients/filters.h"

namespace cupool {

// Tap k of output i is input `origin + first[i] + k`, and has the weight `weights[k * outputs + i] / divisors[i]`.
// No weight is much above 1. `divisors` is null where they would all be 1, and a single tap has no weight either.
struct StripTaps {
  Index outputs, origin;
  int32_t* first;
  double *weights, *divisors, *spare;
};

// As in _tables/interior.py.
struct Interior {
  double start, step, unit;  // the grid
  double radius, width;
  bool rounds_to_float;
  // With neither of these, the weights form a trapezoid.
  const Filter* filter;
  std::vector<double> polynomials;  // [power][piece], with the highest power first
  Index pieces;

  Index taps() const;
  Index first_input(Index output) const;
  // Fills in the strip, whose first output is `skipped`. The weights are multiplied by `headroom`, a power of two.
  void weigh(Index skipped, double headroom, StripTaps&) const;
};

}  // namespace cupool
