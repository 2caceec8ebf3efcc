// The tables of the built-in filters, for a small part of what NumPy's calls cost on a photo's few hundred outputs.
//
// _tables/ states the conventions, and also builds whatever these functions decline: very large tables, whose memory it
// checks, and those that end in an error.
#pragma once

#include <optional>
#include <vector>

#include "coefficients/filters.h"

namespace cupool {

// The arguments of `filtered_taps` in _tables/resampling.py.
struct Sampling {
  Index in_size, out_size;
  double start, step, unit;  // the grid
  double width;
  bool clamps;
};

// The arrays of a general Taps.
struct FilteredTaps {
  std::vector<int64_t> first, count, offset;
  std::vector<double> weights;
};

std::optional<FilteredTaps> filtered_taps(const Filter&, const Sampling&);

// As in _tables/ragged.py.
struct Stretch {
  Index origin, in_size, out_size, skipped, outputs;
  double start, step;
  bool is_copy;
};

struct RaggedTaps {
  std::vector<int32_t> words;
  std::vector<std::pair<Index, Index>> tables;  // of each: its first word, and its longest run
};

// Integers round as Pillow's do.
enum class WeightType { kInteger, kFloat, kDouble };

// Whether the tables are small enough to be built without a check of the memory.
bool are_small(const Filter&, const std::vector<Stretch>&);
RaggedTaps ragged_taps(const Filter&, const std::vector<Stretch>&, bool antialias, WeightType);
// The input that each output of a nearest resize copies, or the axis's size where it has none.
void find_nearest(const Filter&, const Stretch&, int32_t* inputs);

}  // namespace cupool
