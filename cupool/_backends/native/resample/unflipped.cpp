// Reads a source whose columns or channels are reversed, such as BGR seen as RGB, in the order of its memory.
//
// The fast methods need dense source rows, but can write any target. So the reversal is moved to the target.
#include "resample/methods.h"

namespace cupool {

Corner unflip(Geometry& geometry) {
  Corner corner;
  for (Axis* axis : {&geometry.columns, &geometry.channels}) {
    if (axis->source_stride >= 0) continue;
    corner.source += (axis->source_size - 1) * axis->source_stride;
    corner.target += (axis->target_size - 1) * axis->target_stride;
    axis->source_stride *= -1;
    axis->target_stride *= -1;
  }
  return corner;
}

std::unique_ptr<Step> prepare_unflipped(const Kernels& kernels, Geometry geometry, const Taps& rows, Taps columns) {
  const bool mirrors = geometry.columns.source_stride < 0;
  const Corner corner = unflip(geometry);
  std::vector<int64_t> first, count, offset;
  std::vector<double> weights;
  if (mirrors) {
    for (Index i = columns.out_size; i-- > 0;) {
      first.push_back(columns.in_size - columns.first[i] - columns.count[i]);
      count.push_back(columns.count[i]);
      offset.push_back(columns.weight_count - columns.offset[i] - (columns.step ? columns.count[i] : 1));
    }
    weights.resize(columns.weight_count);
    std::reverse_copy(columns.weights, columns.weights + columns.weight_count, weights.begin());
    columns = {columns.in_size, columns.out_size, first.data(),         count.data(),
               offset.data(),   weights.data(),   columns.weight_count, columns.step};
  }
  return from_corner(prepare_apply_tables(kernels, geometry, rows, columns), corner);
}

}  // namespace cupool
