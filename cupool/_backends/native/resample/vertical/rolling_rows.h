// The vertical pass for rows that shrink under a filter: from dense rows to dense lines of the accumulator type, with
// each row read once.
#pragma once

#include "resample/vertical/row_pass.h"

namespace cupool {

class RollingRows {
 public:
  // What the cost model needs to know of a table. Without `sums`, it does not suit this pass.
  struct Shape {
    explicit Shape(const Taps&);

    Index sums = 0;  // as in RollingSums
    Index vectors() const { return kRollingRegisters / sums; }
    // How many outputs one call of the kernel makes.
    Index outputs_at_once(const Geometry&, const Summary& rows, Index line_bytes) const;
  };

  // No line is shorter than the shape's vectors.
  RollingRows(const Kernels&, const Geometry&, const Taps&, const Summary&, Index longest_line, BufferLayout&);

  // `goes_on` if this thread's last call ended just above. The bits of a row do not depend on that. `careful` has the
  // same table, and makes the rows again in which a zero weight may have met an inf or a NaN.
  void run(SourcePiece, Index first_row, Index rows, char* lines, Index line_stride, char* buffer, bool goes_on,
           const RowPass& careful) const;
  Index table_size() const { return bytes_of(bounds_) + bytes_of(heights_) + bytes_of(has_zero_) + bytes_of(weights_); }

 private:
  template <class Accumulator>
  void lay_out_weights(const Taps&);
  uint32_t roll(SourcePiece, Index first_segment, Index segments, RollingSums&) const;

  uint32_t (*const roll_lines_)(const RollingSums&);
  const Shape shape_;
  const Index row_stride_, bytes_, weight_bytes_, block_bytes_, at_once_;
  const bool restarts_;
  std::vector<int32_t> bounds_, heights_;  // Output i is the sum of segments i to i + sums - 1.
  std::vector<char> has_zero_, weights_;
  Index carried_at_;
};

}  // namespace cupool
