// The ways to apply two tables. cost_model.cpp chooses among them.
#pragma once

#include "resample/column_pass.h"
#include "resample/exact_means.h"

namespace cupool {

struct Problem {
  const Kernels& kernels;
  const Geometry& geometry;
  const Taps &rows, &columns;
  Summary row_summary, column_summary;
  const Divisors *row_divisors = nullptr, *column_divisors = nullptr;  // null unless this is an exact mean
  bool divides = false;  // The tables have unit weights, and the method divides their sums by the divisors.
  bool is_wide = false;  // Those sums are too large for a float, though the sums along the rows are not.

  Problem on(const Kernels& other) const {
    return {other,        geometry,        rows,    columns, row_summary, column_summary,
            row_divisors, column_divisors, divides, is_wide};
  }
  Scanned scanned() const {
    return is_wide                                 ? Scanned::kWideIntegers
           : divides && peak(geometry.source_type) ? Scanned::kIntegers
                                                   : Scanned::kFloats;
  }
};

// The fastest method on the problem's own axes, with its rescue.
std::unique_ptr<Step> prepare_on_given_axes(const Problem&);
// The method that the model takes to be fastest. `given` is the problem before any change for an exact mean.
std::unique_ptr<Step> prepare_cheapest(const Problem&, const Problem& given);
// Running sums, whatever they cost.
std::unique_ptr<Step> prepare_in_double(const Problem&);

// The most elements in a line between two passes, which bounds each thread's buffer.
constexpr Index kLongestLine = 8192;

enum class PassOrder {
  kVerticalFirst,
  // The same, with running sums down the rows, whose runs are windows.
  kSlidingFirst,
  // The same, with each row added to all of its outputs at once. The source's rows are dense.
  kRollingFirst,
  // Neither a run of rows nor their overlap is longer than kLongestRun.
  kHorizontalFirst,
  // Horizontal first, but the sums of a run's one or two rows stay in registers. The source is read in place, the types
  // are equal, the method takes steps, and a target row fills a vector.
  kBlended,
};

// Two passes, with a few lines between them. A run of columns fits a line, and has at most kLongestRun taps or, in
// tiles, kLongestTileRun. Scans take windows of any length.
struct TwoPasses {
  PassOrder order;
  ColumnMethod method;
  StepForm steps;
  bool reads_in_place;  // The horizontal pass reads the source itself. With kVerticalFirst, the rows then stay as they
                        // are.
  double integer_factor;  // of the first pass, or 0 if it is in floats

  bool is_vertical_first() const { return order <= PassOrder::kRollingFirst; }
  bool rolls_rows() const { return order == PassOrder::kRollingFirst; }
  bool slides_rows() const { return order == PassOrder::kSlidingFirst; }
};
std::unique_ptr<Step> prepare_two_passes(const Problem&, TwoPasses, double cycles);

// One pass with channels in lanes, for windows of at most kLongestRun elements. The source's channels are dense.
// The types are equal unless the rows stay as they are.
std::unique_ptr<Step> prepare_small_windows(const Problem&, double cycles);
// The same for wide pixels whose channels are reversed in the source. Null where another method is faster.
std::unique_ptr<Step> prepare_reversed_windows(const Kernels&, const Geometry&, const Taps& rows, const Taps& columns);

// A plane for each lane. Planes are dense on both sides, and runs have at most kLongestRun taps. Planes are cut into
// bands of rows, which have about kLargestBand elements at most before, between and after the passes.
constexpr Index kLargestBand = 1024;
StripLimits band_limits(const Problem&);
std::unique_ptr<Step> prepare_small_planes(const Problem&, double cycles);

// Both tables halve, and the geometry has a kernel for that.
Downsample2x2Kernel downsample_2x2_kernel(const Kernels&, const Geometry&);
std::unique_ptr<Step> prepare_downsample_2x2(const Problem&, double cycles);

// Exact means of uint8 whose windows move by one column, and are small enough for sums in 16 bits.
bool suits_byte_boxes(const Problem&, ShiftedRuns columns);
std::unique_ptr<Step> prepare_byte_boxes(const Problem&, double cycles);

// For uint8 photos whose rows are best filtered first, and null for all else. Where it applies, no other method is much
// faster, and weighing them would take longer than a small photo does.
std::unique_ptr<Step> prepare_int16_fixed_point(const Problem&);

// For floats with one or two taps, where most inputs have none or most outputs are zeros or repeats. Null for all else.
std::unique_ptr<Step> prepare_pointwise(const Problem&);

// The rows are uniform, and the columns' runs are windows. Any strides, and any two types.
std::unique_ptr<Step> prepare_running_sums(const Problem&, double cycles);

// Any tables and any strides. A few channels are each taken as a line, whose lanes hold taps.
inline bool are_few_channels(Index channels, Index lanes) { return channels < std::min<Index>(lanes, 8); }
std::unique_ptr<Step> prepare_long_runs(const Problem&, double cycles);

// For a source with a negative stride along its columns or channels. `unflip` reverses those axes on both sides, and
// gives the offsets of the elements that then come first.
Corner unflip(Geometry&);
std::unique_ptr<Step> prepare_unflipped(const Kernels&, Geometry, const Taps& rows, Taps columns);

// The same sums with wide pixels taken as rows, or short rows joined. Null where neither is faster.
std::unique_ptr<Step> prepare_on_other_axes(const Problem&);

// Follows a step with the recomputation of any output that overflowed on the way.
std::unique_ptr<Step> with_rescue(std::unique_ptr<Step>, const Kernels&, const Geometry&, const Taps& rows,
                                  const Taps& columns);

}  // namespace cupool
