// Poses a problem on other axes, where its own are too wide or too short for the methods that suit its tables.
#include "resample/methods.h"
#include "resample/vertical/rolling_rows.h"

namespace cupool {
namespace {

// With fewer channels or taps, one pass over the pixels is faster. Longer windows take running sums in double.
constexpr Index kFewestIntegers = 64, kFewestFloats = 192, kFewestTaps = 13, kFewestByteTaps = 5, kLongestWindow = 256;
// More channels than the first of these are grouped into pixels, which keeps their table small.
constexpr Index kFewColumns = 1 << 13, kMostColumns = 1 << 16, kWidestPixel = 256;
// Elements. Shorter rows take less time than their bookkeeping. Joined planes must leave some lines to share a table.
constexpr Index kShortestRow = 32, kLongestJoinedLine = 512, kFewestJoinedLines = 8;

bool has_one_row(const Problem& problem) { return problem.rows.in_size == 1 && problem.row_summary.is_identity; }

// Rows can roll, slide and sum in integers, which pixels cannot.
bool suits_rows(const Problem& problem) {
  const Geometry& geometry = problem.geometry;
  const Summary& runs = problem.column_summary;
  const bool has_wide_pixels =
      geometry.channels.source_size >= (peak(geometry.source_type) ? kFewestIntegers : kFewestFloats) &&
      geometry.channels.source_stride == geometry.source_bytes &&
      std::abs(geometry.channels.target_stride) == geometry.target_bytes;
  if (!has_one_row(problem) || !has_wide_pixels || is_wide_mean(geometry)) return false;
  if (runs.longest > kLongestRun) return runs.longest <= kLongestWindow || !runs.are_windows;
  if (geometry.source_bytes == 1 && geometry.target_bytes == 1)
    return runs.overlap > 0 && runs.longest >= kFewestByteTaps;
  // Rolling gains little with two sums, and with six it has too few vectors for each.
  const auto rolls_well = [](Index sums) { return sums == 3 || sums == 4; };
  return runs.longest >= kFewestTaps &&
         (runs.are_windows ? runs.taps >= 3 * runs.needed : rolls_well(RollingRows::Shape(problem.columns).sums));
}

// The channels become columns that stay as they are.
std::unique_ptr<Step> prepare_as_rows(const Problem& problem) {
  Geometry geometry = problem.geometry;
  const Index elements = geometry.channels.source_size;
  const Index pixel = elements <= kFewColumns ? 1 : largest_factor(elements, kWidestPixel), columns = elements / pixel;
  if (columns > kMostColumns) return nullptr;
  geometry.rows = geometry.columns;
  geometry.columns = {columns, columns, pixel * geometry.source_bytes, pixel * geometry.channels.target_stride};
  geometry.channels.source_size = geometry.channels.target_size = pixel;
  return prepare_apply_tables(problem.kernels, geometry, problem.columns, OwnedTaps::identity(columns));
}

// Planes of one short row that lie end to end become one line.
std::unique_ptr<Step> prepare_joined(const Problem& problem) {
  const Geometry& geometry = problem.geometry;
  const Index channels = geometry.channels.source_size;
  const Index source_row = geometry.columns.source_size * channels,
              target_row = geometry.columns.target_size * channels;
  if (!has_one_row(problem) || target_row >= kShortestRow || source_row > 2 * kShortestRow || is_wide_mean(geometry))
    return nullptr;
  const Index most =
      std::min(kLongestJoinedLine / std::max(source_row, target_row), plane_count(geometry.batch) / kFewestJoinedLines);
  return with_joined_planes(geometry, most, [&](const Geometry& joined, Index count) {
    const OwnedTaps columns = OwnedTaps::repeated(problem.columns, count);
    return prepare_on_given_axes(
        {problem.kernels, joined, problem.rows, columns, problem.row_summary, Summary(columns)});
  });
}

}  // namespace

std::unique_ptr<Step> prepare_on_other_axes(const Problem& problem) {
  return suits_rows(problem) ? prepare_as_rows(problem) : prepare_joined(problem);
}

}  // namespace cupool
