// The taps of a long axis away from its edges, a strip of outputs at a time.
#pragma once

#include <vector>

#include "coefficients/filters.h"
#include "runtime/step.h"

namespace cupool {

// As in _tables/interior.py.
struct Interior {
  double start, step, unit;  // the grid
  double radius, width;
  bool rounds_to_float;
  // With neither of these, the weights form a trapezoid.
  const Filter* filter;
  std::vector<double> polynomials;  // [power][piece], with the highest power first
  Index pieces;

  // On a grid of fractions, rounding may move an output's first input by this much from one strip to another.
  static constexpr Index kDoubt = 1;

  Index taps() const;
  // Whether these outputs exist, and all their taps lie inside the axis.
  bool is_inside(Index begin, Index end, const Axis&) const;
  Index first_input(Index output) const;
  // Fills in the strip, whose first output is `skipped`. The weights are multiplied by `headroom`, a power of two.
  // A single tap gets no weight.
  void weigh(Index skipped, double headroom, StripTaps&) const;
};

}  // namespace cupool
