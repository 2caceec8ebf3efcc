// Poses two tables as a problem for the cost model: without reversed axes, and so that a mean of integers is exact.
#include "resample/methods.h"

namespace cupool {
namespace {

// Where so many windows share an input, scanning them as integers is worth the division that it entails.
constexpr Index kShortestScannedInIntegers = 8;

// Takes the fastest way that provably gives the exact mean: the weights as they are, the same with a snap to ties, unit
// weights and a division in float or in 32-bit integers, or running sums in double.
std::unique_ptr<Step> prepare_exact_mean(const Problem& given) {
  Geometry geometry = given.geometry;
  const Divisors rows(given.rows), columns(given.columns);
  const Summary &down = given.row_summary, &across = given.column_summary;
  const Problem problem = {given.kernels, geometry, given.rows, given.columns, down, across, &rows, &columns};
  const double divisor = rows.largest * columns.largest, input = peak(geometry.source_type);
  const Index taps = down.longest * across.longest;
  const bool are_sums_exact = taps * input <= kLargestExactFloat;  // A float32 source is sure to have such sums.
  const auto prepare_divided = [&](bool is_wide) {
    const UnitTaps unit_rows(given.rows), unit_columns(given.columns);
    Problem sums = {given.kernels, geometry, unit_rows, unit_columns, down, across, &rows, &columns, true, is_wide};
    sums.row_summary.is_halving = false;
    return prepare_cheapest(sums, given);
  };
  if (geometry.target_type == kFloat64) {
    return are_sums_exact && rows.are_exact && columns.are_exact ? prepare_divided(false) : prepare_in_double(given);
  }
  // A quotient in the target's range is then rounded by less than its distance from a tie.
  const bool can_divide = are_sums_exact && divisor * peak(geometry.target_type) <= kLargestExactFloat;
  if (input && can_divide && across.taps >= kShortestScannedInIntegers * across.needed) return prepare_divided(false);
  if (are_sums_exact && rows.are_powers_of_two && columns.are_powers_of_two) return prepare_cheapest(problem, given);

  // A mean is a tie, or at least 1 / (2 * divisor) away from one. Each addition and each weight is rounded once. Terms
  // of one sign add up to no more than the result, which matters only within the target's range.
  const Index roundings = 4 + std::max(down.longest + across.longest, std::min(taps, kLongestRun));
  const double terms = geometry.target_type != kInt16 ? peak(geometry.target_type)
                       : input                        ? input * rows.gain * columns.gain
                                                      : kLargestExactFloat;
  const double error = roundings * terms / kLargestExactFloat;
  if (rows.are_odd && columns.are_odd && error < 0.5 / divisor) return prepare_cheapest(problem, given);
  if (geometry.target_type == kUint8 && error < kSnapRadius && error + kSnapRadius < 0.5 / divisor) {
    geometry.target_type = kSnappedUint8;
    if (geometry.source_type == kUint8) geometry.source_type = kSnappedUint8;
    return prepare_cheapest(problem, given);
  }

  if (can_divide) return prepare_divided(false);
  const bool has_wide_sums = input && down.longest * input <= kLargestExactFloat &&
                             taps * input <= (geometry.source_type == kInt16 ? 0x1p31 : 0x1p32);
  const bool has_small_quotients = rows.gain * columns.gain <= 2 && rows.are_positive && columns.are_positive;
  return has_wide_sums && has_small_quotients && divisor <= kLargestExactFloat ? prepare_divided(true)
                                                                               : prepare_in_double(given);
}

}  // namespace

std::unique_ptr<Step> prepare_on_given_axes(const Problem& problem) {
  const Kernels& kernels = problem.kernels;
  const Geometry& geometry = problem.geometry;
  const Taps &rows = problem.rows, &columns = problem.columns;
  const bool is_uniform = !rows.step && !columns.step && problem.column_summary.are_windows;
  if (is_wide_mean(geometry) && (geometry.source_type == kFloat64 || !is_uniform)) return prepare_in_double(problem);
  const bool is_exact = is_uniform && (peak(geometry.target_type) || is_wide_mean(geometry));
  auto sums = is_exact ? prepare_exact_mean(problem) : prepare_pointwise(problem);
  return with_rescue(sums ? std::move(sums) : prepare_cheapest(problem, problem), kernels, geometry, rows, columns);
}

std::unique_ptr<Step> prepare_apply_tables(const Kernels& kernels, const Geometry& geometry, const Taps& rows,
                                           const Taps& columns) {
  if (auto step = prepare_reversed_windows(kernels, geometry, rows, columns)) return step;
  // The smaller side pays for a reversal. A source's rows are copied more than once, and lose the integer kernels.
  constexpr double kTargetOverSource = 2;
  const bool is_target_small =
      double(rows.out_size) * columns.out_size <= kTargetOverSource * rows.in_size * columns.in_size;
  if (is_target_small && (geometry.columns.source_stride < 0 || geometry.channels.source_stride < 0))
    return prepare_unflipped(kernels, geometry, rows, columns);
  const Problem problem = {kernels, geometry, rows, columns, Summary(rows), Summary(columns)};
  if (auto step = prepare_on_other_axes(problem)) return step;
  return prepare_on_given_axes(problem);
}

}  // namespace cupool
