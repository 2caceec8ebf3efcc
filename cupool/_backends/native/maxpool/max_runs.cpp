// Maxima without indices along one axis whose windows are dense runs, such as those of a global max of small planes. An
// item of work is some windows of one line, or some whole lines.
#include "maxpool/max_methods.h"
#include "runtime/threads.h"

namespace cupool {
namespace {

// Bytes. An item repays a call of the kernel. A few windows beyond the second size would not be enough for the threads.
constexpr Index kItemBytes = 1 << 16, kLongestWindow = 1 << 18;
constexpr double kCyclesForEachWindow = 3, kCyclesForEachWindowOfFloats = 5, kCyclesForEachChannel = 2;

class MaxRuns final : public Step {
 public:
  MaxRuns(const MaxProblem& problem, Index fewest_taps, double cycles)
      : kernel_(kernel_of_runs(problem)),
        axis_(problem.axes[0]),
        channels_(problem.geometry.channels),
        batch_(problem.geometry.batch),
        lines_(pop_or_unit(batch_)),
        fewest_taps_(fewest_taps),
        outputs_in_item_(divide_up(kItemBytes, axis_.radix * axis_.source_stride)),
        lines_in_item_(divide_up(outputs_in_item_, axis_.target_size)),
        cycles_(cycles),
        sizes_(sizes_of(batch_)) {
    sizes_.push_back(divide_up(lines_.target_size, lines_in_item_));
    sizes_.push_back(divide_up(axis_.target_size, outputs_in_item_));
  }

  const char* method() const override { return "runs"; }
  Index table_size() const override { return axis_.list.bytes(); }

  void run(const char* source, char* target, char*, char*) const override {
    parallel_for(product(sizes_), cycles_, [&](Index begin, Index end) {
      Counter counter(sizes_, begin);
      for (Index item = begin; item < end; item++, counter.advance()) {
        const Index* digits = counter.digits() + batch_.size();
        const Index line = digits[0] * lines_in_item_, output = digits[1] * outputs_in_item_;
        Offsets at = counter.along(batch_);
        at.move(lines_, line);
        at.move(axis_, 0, output);
        kernel_({source + at.source,
                 target + at.target,
                 channels_.target_size,
                 channels_.target_stride,
                 &axis_.list[output],
                 {std::min(outputs_in_item_, axis_.target_size - output), 0, axis_.target_stride},
                 {std::min(lines_in_item_, lines_.target_size - line), lines_.source_stride, lines_.target_stride},
                 fewest_taps_});
      }
    });
  }

 private:
  const MaxOfRuns kernel_;
  const PooledAxis axis_;
  const AuxAxis channels_;
  std::vector<AuxAxis> batch_;  // without `lines_`, its innermost axis
  const AuxAxis lines_;
  const Index fewest_taps_, outputs_in_item_, lines_in_item_;
  const double cycles_;
  std::vector<Index> sizes_;  // of the batch, and the items along the lines and the outputs
};

}  // namespace

MaxOfRuns kernel_of_runs(const MaxProblem& problem) {
  const IndexedGeometry& geometry = problem.geometry;
  const PooledAxis& axis = problem.axes.back();
  const Index channels = geometry.channels.source_size;
  const Spacing spacing = {axis.source_stride, geometry.channels.source_stride};
  const bool is_run = axis.dilation == 1 && is_dense(spacing, 2, channels, geometry.bytes) &&
                      kShortestExactLine % (channels * geometry.bytes) == 0;
  // It waits for memory, so it gains nothing by the widest vectors.
  return is_run && !geometry.index_bytes ? problem.narrower.max_of_runs[int(geometry.type)] : nullptr;
}

double cycles_of_run(const MaxProblem& problem, Index taps) {
  const IndexedGeometry& geometry = problem.geometry;
  const Index channels = geometry.channels.source_size;
  const double vectors =
      double(taps) * channels * geometry.bytes / problem.narrower.compared[kAsFloat].lanes / sizeof(float);
  return (problem.kernels.screens[int(geometry.type)] ? kCyclesForEachWindowOfFloats : kCyclesForEachWindow) +
         channels * kCyclesForEachChannel + vectors * (geometry.type >= Stored::kUint64 ? 1.1 : 0.7);
}

void try_runs(const MaxProblem& problem, Candidate& best) {
  const PooledAxis& axis = problem.axes[0];
  if (problem.axes.size() > 1 || !kernel_of_runs(problem) || axis.radix * axis.source_stride > kLongestWindow) return;
  const double cycles = double(product(problem.geometry.batch, &AuxAxis::target_size)) * axis.target_size *
                        cycles_of_run(problem, axis.radix);
  if (cycles >= best.cycles) return;
  Index fewest_taps = axis.radix;
  for (Index i = 0; i < axis.target_size; i++) fewest_taps = std::min(fewest_taps, axis.list[i].count);
  if (fewest_taps * axis.source_stride >= kShortestExactLine)
    best = {cycles, std::make_unique<MaxRuns>(problem, fewest_taps, cycles)};
}

}  // namespace cupool
