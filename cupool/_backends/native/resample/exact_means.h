// Means of integers are exact: a sum with unit weights, one division, and ties to even. These are the shared parts.
#pragma once

#include <cmath>

#include "resample/tables.h"
#include "runtime/views.h"

namespace cupool {

// A float holds every whole number up to this.
constexpr double kLargestExactFloat = 0x1p24;

// The largest magnitude of an integer type, rounded up to a power of two. It is 0 for the floats.
inline double peak(Type type) {
  return type == kUint8 || type == kSnappedUint8 ? 0x1p8 : type == kInt16 ? 0x1p15 : type == kUint16 ? 0x1p16 : 0;
}

// The weights of such a pass are the reciprocals of whole numbers. See `Backend` in interface.py.
inline bool is_exact_mean(const Geometry& geometry, const Taps& rows, const Taps& columns) {
  return peak(geometry.target_type) && rows.step == 0 && columns.step == 0;
}

// Whether this is a pass to or from the float64 that keeps an integer mean exact between passes.
inline bool is_wide_mean(const Geometry& g) {
  return (peak(g.source_type) && g.target_type == kFloat64) || (g.source_type == kFloat64 && peak(g.target_type));
}

inline double divisor_of(double weight) { return std::round(1 / weight); }

// A uniform table's runs, with every weight 1.
struct UnitTaps : Taps {
  explicit UnitTaps(const Taps& taps) : Taps(taps), ones(taps.weight_count, 1) { weights = ones.data(); }
  UnitTaps(const UnitTaps&) = delete;

  std::vector<double> ones;
};

// What divides the sums of each output along an axis.
struct Divisors {
  explicit Divisors(const Taps&);

  std::vector<float> values;
  double largest = 1;   // magnitude
  double gain = 0;      // the largest count of taps over its divisor
  double multiple = 1;  // the least common one, which makes int16 of the weights; or 0 if it is too large for that
  bool are_odd = true, are_powers_of_two = true, are_positive = true;
  bool are_exact = true;  // Each weight is the reciprocal of its divisor.
};

// Some columns and channels of a target's row.
struct TargetPiece {
  char* corner;
  Spacing spacing;
  Index columns, channels;
};

// Rounds dense totals to the target's type, and stores them. Both spare lines have room for them as floats.
void store_totals(const Kernels&, const Geometry&, bool are_exact_means, const double* totals, TargetPiece, char* spare,
                  char* other_spare);

}  // namespace cupool
