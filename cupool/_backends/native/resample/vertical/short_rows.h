// The two vertical passes from uint8 to int16 in fixed point.
#pragma once

#include "resample/fixed_point_table.h"

namespace cupool {

// Of fraction in the results. Leaves an int16 room for a gain of nearly 2.
constexpr int kMostBitsBetween = 6;

// Output rows [first, first + count) of a dense piece of a plane.
struct ShortBand {
  const char* source;
  Index stride, length;
  Index first, count;
  char* lines;
  Index line_stride;
  char* carried;  // room for a line and a vector
  bool goes_on;   // from the band above it, with the same `carried`
};

// For any table. Each output reads all of its rows.
class PairedRows {
 public:
  static constexpr int kFewestBits = 5;
  static constexpr const char* kMethod = "int16 fixed point";

  PairedRows(const Taps& taps, int bits) : table_(taps, kFractionBits, 1), bits_(bits) {}

  double gain() const { return table_.gain; }
  // The most that a result is off, in grey levels.
  double error() const { return table_.bits > bits_ ? UINT8_MAX * table_.error + std::ldexp(0.5, -bits_) : INFINITY; }
  Index table_size() const { return table_.size(); }
  void run(const ShortImageKernels&, const ShortBand&) const;

 private:
  FixedPointTable table_;
  int bits_;
};

// For a triangle filter that shrinks. Between two outputs' centres, the weights of one fall and those of the other rise
// along straight lines. So the rows there are read once, and summed exactly, in int16, into two moments.
class MomentRows {
 public:
  static constexpr int kFewestBits = kMostBitsBetween;
  static constexpr const char* kMethod = "int16 moments";

  // Whether the runs overlap as that filter's do. If the weights are another's, the error is large.
  static bool suits(const Taps&);
  MomentRows(const Taps&, int bits);

  double gain() const { return gain_; }
  double error() const { return error_; }
  Index table_size() const { return bytes_of(bounds_) + bytes_of(weights_); }
  void run(const ShortImageKernels&, const ShortBand&) const;

 private:
  // Segment i starts output i and ends output i - 1.
  std::vector<int32_t> bounds_;
  std::vector<MomentWeights> weights_;
  double gain_ = 0, error_ = 0;
};

}  // namespace cupool
