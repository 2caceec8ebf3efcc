// The ways to find maxima. window_max.cpp chooses between them.
#pragma once

#include <cmath>

#include "runtime/staging.h"

namespace cupool {

// A list that its copies share, since that of a long axis is large.
class WindowList {
 public:
  WindowList() = default;
  explicit WindowList(std::vector<Window> windows)
      : windows_(std::make_shared<const std::vector<Window>>(std::move(windows))) {}

  bool empty() const { return !windows_; }
  const Window& operator[](Index output) const { return (*windows_)[output]; }
  Index bytes() const { return windows_ ? bytes_of(*windows_) : 0; }

 private:
  std::shared_ptr<const std::vector<Window>> windows_;
};

// A spatial axis, none of whose windows is empty. Without a list of windows, it is an axis of the batch.
struct PooledAxis : AuxAxis {
  WindowList list;
  Index dilation, radix;
  Index first_unit, tap_unit;  // as in a MaxAxis

  Index span() const { return (radix - 1) * dilation + 1; }
  Index end_of(Window window) const { return window.first + (window.count - 1) * dilation + 1; }
};

struct MaxProblem {
  const IndexedKernels &kernels, &narrower;  // the same twice, but for AVX-512
  const IndexedGeometry& geometry;
  std::vector<PooledAxis> axes;
};

// A method's step, and an estimate of its time on data in the cache.
struct Candidate {
  double cycles = INFINITY;
  std::unique_ptr<Step> step;
};

// A staging that is not a plain copy or conversion moves about a 16-byte segment in two cycles, or less.
constexpr double kCyclesForEachScatteredByte = 0.2;
// A block whose bytes outgrow the second-level cache takes this much longer.
constexpr double kLargestCachedBlock = 1 << 19, kUncachedSlowdown = 1.5;

// Each of these replaces the best candidate so far with its own, if that is faster.
// One window at a time, of any size. It always applies.
void try_reductions(const MaxProblem&, Candidate& best);
// One axis at a time, in a time that does not grow with the windows. Indices must be below 2**32.
void try_separable(const MaxProblem&, Candidate& best);
// Blocks of outputs whose inputs fit the cache, with whole windows in registers. Indices must be below 2**32.
void try_blocks(const MaxProblem&, Candidate& best);
// One window at a time along one axis, if there is a kernel of runs.
void try_runs(const MaxProblem&, Candidate& best);

// The kernel for windows along the last axis, or null if it does not apply, and its cycles for each window.
MaxOfRuns kernel_of_runs(const MaxProblem&);
double cycles_of_run(const MaxProblem&, Index taps);

inline Step::Aux indices_written(const IndexedGeometry& geometry) {
  return geometry.index_bytes ? Step::Aux::kWritten : Step::Aux::kNone;
}

}  // namespace cupool
