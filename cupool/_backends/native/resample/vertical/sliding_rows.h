// The vertical pass for long windows: from a source of any strides to dense lines of the accumulator type, in a time
// that does not depend on the windows' length.
#pragma once

#include "resample/vertical/row_pass.h"

namespace cupool {

class SlidingRows {
 public:
  // The runs are windows. For a source of integers the table is uniform, and a float holds each window's sum exactly.
  SlidingRows(const Kernels&, const Geometry&, const Taps&, Index longest_line, BufferLayout&);

  // How far a thread has come down a plane. The sums themselves are in its buffer.
  struct Progress {
    Index next_row = 0;
    Index first = 0, stop = 0;  // the inputs that have been added
    Index terms = 0;            // of those, how many are not yet in the totals
  };

  // The bits of a row do not depend on where its thread started.
  void run(SourcePiece, Index first_row, Index rows, char* lines, Index line_stride, char* buffer, Progress&) const;
  Index table_size() const { return windows_.size(); }

 private:
  struct Walk;

  const AccumulatorKernels& accumulator_;
  void (*const slide_line_)(const LineSlide&);
  const WindowTable windows_;
  const Index row_stride_, bytes_, line_stride_;
  const Spacing spacing_;
  const bool is_dense_, subtracts_;
  Index zeros_at_, running_at_, packed_at_ = 0, base_at_ = 0, totals_at_ = 0, suffixes_at_ = 0;
};

}  // namespace cupool
