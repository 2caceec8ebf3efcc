// The pass along rows as the first of two: from a source of any strides to dense lines of the work type.
#pragma once

#include "resample/tables.h"
#include "runtime/views.h"

namespace cupool {

// Some columns and channels of every row of a plane.
struct Piece {
  const char* corner;
  Index columns, channels;
};

class RowPass {
 public:
  // Pieces have `channels` or, if that is not all of them, fewer. No piece has more than `longest_line` elements.
  RowPass(const Kernels&, const Geometry&, const Taps&, Weighting, Index channels, Index longest_line, BufferLayout&);

  void run(Piece, Index first_row, Index rows, char* lines, Index line_stride, char* buffer) const;
  // The same for one row that is not dense or has a long run, without rounding its sums to the work type.
  void sum_in_double(Piece, Index row, double* totals, char* buffer) const;
  Index last_input(Index row) const { return table_.runs[row].first + table_.runs[row].count - 1; }
  Index table_size() const { return table_.size(); }

 private:
  Index rows_at_once() const;
  void sum_part(Piece, Index row, Index first_tap, char* line, char* buffer) const;
  void sum_in_runs(Piece, Index row, char* line, char* buffer) const;

  const WorkKernels& work_;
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
