// The table by which neighbouring outputs of a row share a vector.
#pragma once

#include "maxpool/max_methods.h"

namespace cupool {

// Describes the windows as `taps` slots that move on by `step` for each output. The step is 0 if they are too irregular
// for that.
struct Regularity {
  Regularity(const PooledAxis& columns, Index largest_step);

  Index step = 0, start = 0, taps;  // as in a LaneTable
};

class ColumnLanes {
 public:
  ColumnLanes() = default;
  ColumnLanes(const PooledAxis& columns, Regularity, Index lanes);

  LaneTable from(Index output) const;
  Index size() const { return bytes_of(skips_) + bytes_of(counts_) + bytes_of(bases_); }

 private:
  LaneTable whole_ = {};
  std::vector<uint32_t> skips_, counts_, bases_;
};

}  // namespace cupool
