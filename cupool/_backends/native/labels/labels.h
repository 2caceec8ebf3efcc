// The primitives whose results are labels.
#pragma once

#include "kernels/labels/label_kernels.h"
#include "runtime/indexed.h"

namespace cupool {

// There is a table, or null, for each axis. Labels whose weights differ by at most `tie` count as equal.
std::unique_ptr<Step> prepare_vote(const LabelKernels&, const std::vector<Axis>&, const std::vector<const Taps*>&,
                                   Index label_bytes, bool is_signed, double tie);
// As `prepare_without_table`, forward, for a rule with no negative weight and with two taps or more.
std::unique_ptr<Step> prepare_vote_without_table(const LabelKernels&, const Geometry&, Interior, Index begin, Index end,
                                                 bool is_signed, double tie);
std::unique_ptr<Step> prepare_argmax(const LabelKernels&, const Geometry&, Stored source_type);

}  // namespace cupool
