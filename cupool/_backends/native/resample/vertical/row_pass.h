// The vertical pass as the first of two: from a source of any strides to dense lines of the accumulator type.
#pragma once

#include "resample/tables.h"
#include "runtime/views.h"

namespace cupool {

// Some columns and channels of every row of a plane.
struct SourcePiece {
  const char* corner;
  Index columns, channels;
};

class RowPass {
 public:
  // Pieces have `channels` or, if that is not all of them, fewer. No piece has more than `longest_line` elements.
  RowPass(const Kernels&, const Geometry&, const Taps&, Weighting, Index channels, Index longest_line, BufferLayout&);

  void run(SourcePiece, Index first_row, Index rows, char* lines, Index line_stride, char* buffer) const;
  // The same for one row that is not dense or has a long run, without rounding its sums to the accumulator type.
  void sum_in_double(SourcePiece, Index row, double* totals, char* buffer) const;
  Index last_input(Index row) const { return table_.runs[row].first + table_.runs[row].count - 1; }
  Index table_size() const { return table_.size(); }

 private:
  Index rows_at_once() const;
  void sum_part(SourcePiece, Index row, Index first_tap, char* line, char* buffer) const;
  void sum_in_runs(SourcePiece, Index row, char* line, char* buffer) const;

  const AccumulatorKernels& accumulator_;
  void (*sum_lines_)(const LineSums&);
  void (*add_lines_)(const LineSums&);
  Type type_;
  Table table_;
  Index row_stride_, bytes_;
  Spacing spacing_;
  bool is_dense_, is_long_;
  Index ahead_, fresh_;  // as in LineSums
  Index packed_stride_ = 0, packed_at_ = 0, part_stride_ = 0, parts_at_ = 0, totals_at_ = 0;
};

}  // namespace cupool
