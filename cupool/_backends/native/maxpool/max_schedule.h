// The passes of max_separable.cpp: one for each axis, their methods, their order, and what they cost.
#pragma once

#include <array>

#include "maxpool/slabs.h"

namespace cupool {

// The axes of a block are its planes, the pooled axes in the source's memory order, and its channels.
constexpr size_t kMostBlockAxes = 8;
using PerAxis = std::array<Index, kMostBlockAxes>;

// Windows of `taps` taps, the first of which starts at input `start`, but for what the ends of the axis cut off.
struct Sliding {
  explicit Sliding(const PooledAxis&);

  Index start = 0, stride = 0, taps = 0;  // The stride is 0 if the windows are not like that.
};

struct BlockAxis {
  explicit BlockAxis(const PooledAxis&);

  // The length of a line with its padding, of which so much lies before its inputs.
  Index padded(Index before, Index inputs, Index outputs) const {
    return std::max(before + inputs, (outputs - 1) * sliding.stride + (sliding.taps - 1) * dilation + 1);
  }
  // Into how many taps a fold turns so many.
  Index folded(Index taps) const;

  Index size, dilation, radix, fewest_taps;
  Sliding sliding;
};

// How one type's elements are compared, and in which form they lie in the buffer.
struct Comparison {
  Comparison(const MaxProblem&, Ties);

  // Unless a job's lines start on cache lines, each access of 64 bytes touches two, which takes longer than twice as
  // many of 32 bytes.
  void run(const TapMaxima& job) const {
    const Index strides = job.covered * job.spacing | job.outputs.source_stride | job.lines.source_stride;
    ((uintptr_t(job.source) | strides) % 64 ? max_of_unaligned_taps : max_of_taps)(job);
  }
  // Halves are compared as int16 keys.
  bool has_keys() const { return screen && bytes == 2; }

  Ties ties;
  Staging staging;
  Index bytes, vector_bytes;
  MaxOfTaps max_of_taps, max_of_unaligned_taps;
  Screen screen;                               // or null
  MaxOfTaps max_of_unscreened_taps = nullptr;  // for floats that have no keys: it orders ties
  double cycles_for_each_vector;
};

// A *pixel* here is all that lies inside a pass's axis.
enum class Method {
  kTaps,    // Each output's pixel is the maximum of its taps'.
  kFolds,   // Each window is laid over itself until one tap is left, which mixes up their order.
  kShifts,  // Every input of a padded line gets the window that starts there, in a few rounds.
};

struct Pass {
  size_t axis;
  Method method;
  bool scans;  // in the largest block
  // A first pass of plain taps may order its ties, and leave the screening to its results, which are fewer. If a
  // window's first zero or any NaN matters, it is among those.
  bool is_unscreened;
};

// In a round of shifts each input becomes the maximum of this many, which each cover as many taps as it did.
constexpr Index kTapsInRound = 4;

// What the rounds do with windows of `taps` that are `spacing` bytes apart, in lines whose outputs are `step` apart.
struct Rounds {
  Rounds(Index taps, Index spacing, Index step, Index pixel);

  Index covered = 1;  // taps, after all rounds but the last
  // If not 0, this many of those then become one, from the prefix and suffix maxima of blocks of them. So the number of
  // rounds has a bound.
  Index scanned = 0;
  Index pixels_in_shuffle = 0;  // If not 0, the last round too is for every input, and shuffles pick the outputs.
};

struct Schedule {
  Schedule() = default;
  // For blocks of at most these sizes. `ordered` has the axes that need a pass, in the order that settles ties.
  Schedule(const std::vector<BlockAxis>&, std::vector<size_t> ordered, const Comparison&, const PerAxis& inputs,
           const PerAxis& outputs);

  bool screens_source() const { return passes.empty() || !passes[0].is_unscreened; }

  std::vector<Pass> passes;
  double cycles = 0;
  double largest_array = 0;  // bytes
};

}  // namespace cupool
