// The one-pass form of sums that leave out missing inputs.
#pragma once

#include "runtime/indexed.h"

namespace cupool {

// `layers` belongs to the last batch axis, and the source's rows are dense. `finish` makes the target's elements of the
// sums, with the sums of the weights as its aux array.
std::unique_ptr<Step> prepare_masked_sums(const Kernels&, const Geometry&, const Taps& layers, const Taps& rows,
                                          const Taps& columns, double nodata, const Converting& finish);

}  // namespace cupool
