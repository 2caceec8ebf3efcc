// The inner loops of the vote and of the argmax. Like kernels.h, this must hold no function body.
#pragma once

#include "kernels/maxpool/indexed_kernels.h"

namespace cupool {

// Comparing each pair of more taps than this takes longer than a hash table does.
constexpr Index kMostPairedTaps = 64;
// A multiple of every vector's lanes.
constexpr Index kVotesAtOnce = 32;

// The windows of several outputs, side by side. Their taps are numbered by column and then by row.
struct Votes {
  Index count, rows, columns;
  uint32_t labels[kMostPairedTaps][kVotesAtOnce];
  float row_weights[kMostPairedTaps], column_weights[kMostPairedTaps][kVotesAtOnce];
  // The result for each of two tolerances of a tie.
  float ties[2];
  uint32_t winners[2][kVotesAtOnce];
};

// Winner i is the number of the first line whose element i is largest. A NaN is larger than any number.
struct ArgmaxLines {
  const char* source;
  Index stride, length;  // of a line, which has at most kArgmaxBlock elements
  Index line_stride, lines;
};
using ArgmaxOfLines = void (*)(const ArgmaxLines&, uint32_t* winners);
constexpr Index kArgmaxBlock = 512;

struct LabelKernels {
  void (*vote_by_pairs)(Votes&);
  ArgmaxOfLines argmax[kStoredCount];
};

}  // namespace cupool
