#include "resample/vertical/sliding_rows.h"

#include <cstring>

#include "resample/exact_means.h"

namespace cupool {

// One call's way down some rows.
struct SlidingRows::Walk {
  const SlidingRows& pass;
  const SourcePiece piece;
  char* const buffer;
  Progress& progress;
  const Index length = piece.columns * piece.channels;
  char *const zeros = buffer + pass.zeros_at_, *const running = buffer + pass.running_at_;
  char* const base = buffer + pass.base_at_;
  double* const totals = reinterpret_cast<double*>(buffer + pass.totals_at_);

  void start_at(Index input) {
    progress.first = progress.stop = input;
    progress.terms = 0;
    std::memset(running, 0, pass.line_stride_);
    if (pass.subtracts_) return;
    std::memset(base, 0, pass.line_stride_);
    std::fill_n(totals, length, 0);
  }

  // A row as a dense line, for which there are two slots.
  const char* line_of(Index input, Index slot) const {
    const char* row = piece.corner + input * pass.row_stride_;
    if (pass.is_dense_) return row;
    char* packed = buffer + pass.packed_at_ + slot * pass.line_stride_;
    copy_piece(row, pass.spacing_, packed, dense_spacing(piece.channels, pass.bytes_), piece.columns, piece.channels,
               pass.bytes_);
    return packed;
  }

  // Adds the rows that enter the window, and subtracts those that leave it.
  void by_difference(Index row, bool goes_on, char* line) {
    const Index first = pass.windows_.runs[row].first, stop = pass.windows_.stop(row);
    if (!goes_on || first >= progress.stop) start_at(first);
    do {
      const char* entering = progress.stop < stop ? line_of(progress.stop++, 0) : zeros;
      const char* leaving = progress.first < first ? line_of(progress.first++, 1) : zeros;
      pass.slide_line_(
          {entering, leaving, running, nullptr, nullptr, line, length, 1, pass.windows_.factor(row), pass.row_stride_});
    } while (progress.stop < stop || progress.first < first);
  }

  // Moves one end of the added inputs to `goal`. The target is their sum with this row's factor, plus `addend`.
  void extend(Index& end, Index goal, Index row, const char* addend, char* target) {
    const Index ahead = goal < end ? -pass.row_stride_ : pass.row_stride_;
    LineSlide job = {zeros, nullptr, running, base, addend, target, length, 0, pass.windows_.factor(row), ahead};
    if (end == goal) pass.slide_line_(job);
    for (; end != goal; progress.terms++) {
      if (progress.terms == kInnerRun) {
        pass.accumulator_.add_to_totals(running, length, totals);
        pass.accumulator_.round_totals(totals, length, base);
        std::memset(running, 0, pass.line_stride_);
        progress.terms = 0;
      }
      const Index input = goal < end ? --end : end++;
      job.entering = line_of(input, 0);
      job.weight = pass.windows_.input_weight(input);
      pass.slide_line_(job);
    }
  }

  // The first row of a group makes the suffixes of all its rows.
  void by_suffix_and_prefix(Index row, bool goes_on, char* line) {
    const WindowTable& windows = pass.windows_;
    const auto next_group = std::upper_bound(windows.groups.begin(), windows.groups.end(), row);
    const Index first_row = next_group[-1], pivot = windows.stop(first_row);
    const auto suffix = [&](Index i) { return buffer + pass.suffixes_at_ + (i - first_row) * pass.line_stride_; };
    if (!goes_on || row == first_row) {
      start_at(pivot);
      for (Index i = *next_group; i-- > row;) extend(progress.first, windows.runs[i].first, i, zeros, suffix(i));
      start_at(pivot);
    }
    extend(progress.stop, windows.stop(row), row, suffix(row), line);
  }
};

SlidingRows::SlidingRows(const Kernels& kernels, const Geometry& geometry, const Taps& taps, Index longest_line,
                         BufferLayout& layout)
    : accumulator_(accumulator_kernels(kernels, geometry.source_type)),
      slide_line_(kernels.typed[geometry.source_type].slide_line),
      windows_(taps, !peak(geometry.source_type)),
      row_stride_(geometry.rows.source_stride),
      bytes_(geometry.source_bytes),
      line_stride_(BufferLayout::padded(longest_line * accumulator_bytes(geometry.source_type))),
      spacing_(source_spacing(geometry)),
      is_dense_(has_dense_source_rows(geometry)),
      subtracts_(peak(geometry.source_type)),
      zeros_at_(layout.reserve(line_stride_)),
      running_at_(layout.reserve(line_stride_)) {
  if (!is_dense_) packed_at_ = layout.reserve(2 * line_stride_);
  if (subtracts_) return;
  base_at_ = layout.reserve(line_stride_);
  totals_at_ = layout.reserve(longest_line * sizeof(double));
  suffixes_at_ = layout.reserve(windows_.largest_group() * line_stride_);
}

void SlidingRows::run(SourcePiece piece, Index first_row, Index rows, char* lines, Index line_stride, char* buffer,
                      Progress& progress) const {
  Walk walk = {*this, piece, buffer, progress};
  for (Index row = first_row; row < first_row + rows; row++, lines += line_stride) {
    const bool goes_on = row > 0 && row == progress.next_row;
    if (!goes_on) std::memset(walk.zeros, 0, line_stride_);
    subtracts_ ? walk.by_difference(row, goes_on, lines) : walk.by_suffix_and_prefix(row, goes_on, lines);
    progress.next_row = row + 1;
  }
}

}  // namespace cupool
