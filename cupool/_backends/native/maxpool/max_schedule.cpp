#include "maxpool/max_schedule.h"

#include <cmath>

namespace cupool {
namespace {

// A fold joins this many taps, which repays its store.
constexpr Index kTapsInFold = 6;
// A scan waits for its own stores unless its taps are this many bytes apart.
constexpr Index kShortestScanLag = 128;
// A scan costs about as much as two rounds.
constexpr Index kMostUnscannedTaps = kTapsInRound * kTapsInRound;
// With outputs more bytes apart than this, a round for every input costs more than shuffles save.
constexpr Index kLongestShuffledStep = 32;
// With more passes there are too many orders to compare.
constexpr size_t kMostOrderedPasses = 4;
// What max_of_taps spends beside its vectors, and what any call of a kernel does.
constexpr double kCyclesForEachOutput = 4, kCyclesForEachTap = 1, kCyclesForEachCall = 60;
// For each vector: comparing with ties ignored or ordered, screening, and copying.
constexpr double kCyclesOfPlainMax = 0.7, kCyclesOfOrderedMax = 1.1, kCyclesOfScreen = 1.5, kCyclesOfCopy = 1.5;
// Each tap waits for the one before it. Only a window's first few overlap in time with those of another window.
constexpr double kLatencyOfOrderedMax = 2.5, kOverlappedTaps = 8;

// One pass on a (lines, inputs, pixel) array.
class PassCost {
 public:
  PassCost(const BlockAxis& axis, const Comparison& comparison, double lines, Index inputs, Index outputs, Index pixel)
      : axis_(axis), comparison_(comparison), lines_(lines), inputs_(inputs), outputs_(outputs), pixel_(pixel) {}

  double cycles(Method method) const {
    if (method == Method::kTaps) return joining(lines_ * outputs_, axis_.radix, pixel_);
    if (method == Method::kShifts) return axis_.sliding.stride ? of_shifts() : INFINITY;
    return comparison_.ties == Ties::kIgnored && axis_.folded(axis_.radix) > 1 ? of_folds() : INFINITY;
  }

  // Of the largest array that the pass reads or writes. A scan runs over the end by less than one of its taps.
  double bytes(Method method) const {
    const Index longest = method == Method::kShifts  ? length() * (kMostUnscannedTaps + 1) / kMostUnscannedTaps + 1
                          : method == Method::kFolds ? outputs_ * ((axis_.folded(axis_.radix) - 1) * axis_.dilation + 1)
                                                     : outputs_;
    return lines_ * std::max(inputs_, longest) * pixel_;
  }

  Rounds rounds() const { return {axis_.sliding.taps, axis_.dilation * pixel_, axis_.sliding.stride * pixel_, pixel_}; }

 private:
  // Only a block with the whole axis has inputs beyond its last window.
  Index length() const { return axis_.padded(inputs_ == axis_.size ? -axis_.sliding.start : 0, inputs_, outputs_); }

  double joining(double outputs, double taps, double bytes) const {
    const double vectors = std::ceil(bytes / comparison_.vector_bytes);
    const double each_tap = std::max(vectors * comparison_.cycles_for_each_vector, kCyclesForEachTap);
    return kCyclesForEachCall + outputs * (kCyclesForEachOutput + (std::max(taps, 2.0) + 1) * each_tap);
  }

  double of_folds() const {
    double total = 0;
    for (Index taps = axis_.radix, left; taps > 1; taps = left) {
      left = axis_.folded(taps);
      total += joining(lines_ * outputs_, divide_up(taps, left), ((left - 1) * axis_.dilation + 1) * pixel_);
    }
    return total;
  }

  double of_shifts() const {
    const Index taps = axis_.sliding.taps, stride = axis_.sliding.stride, length = this->length();
    const Rounds rounds = this->rounds();
    const auto round = [&](double joined) { return joining(1, joined, lines_ * length * pixel_); };
    double total = length > inputs_ ? 2 * joining(lines_, std::log2(taps), (length - inputs_) * pixel_ / taps) : 0;
    for (Index covered = 1; covered < rounds.covered; covered *= kTapsInRound) total += round(kTapsInRound);
    if (rounds.scanned) total += (rounds.covered > 1 ? 3 : 2) * round(2);
    const Index left = rounds.scanned ? 2 : divide_up(taps, rounds.covered);
    if (!rounds.pixels_in_shuffle)
      return total + (stride > 1 ? joining(lines_ * outputs_, left, pixel_) : joining(lines_, left, outputs_ * pixel_));
    const double shuffles = lines_ * (2 * kCyclesForEachOutput + double(outputs_) / rounds.pixels_in_shuffle);
    return total + round(left) + shuffles * (comparison_.ties == Ties::kNumbered ? 2 : 1);
  }

  const BlockAxis& axis_;
  const Comparison& comparison_;
  const double lines_;
  const Index inputs_, outputs_, pixel_;
};

}  // namespace

// Where an end of the axis cuts a window, that side moves on by less than the stride.
Sliding::Sliding(const PooledAxis& axis) {
  const WindowList& list = axis.list;
  if (list.empty()) return;
  Index step = 0, end = 0;
  for (Index i = 1; i < axis.target_size; i++)
    step = std::max({step, list[i].first - list[i - 1].first, axis.end_of(list[i]) - axis.end_of(list[i - 1])});
  if (step == 0) step = axis.dilation;
  start = list[0].first;
  for (Index i = 0; i < axis.target_size; i++) {
    start = std::min(start, list[i].first - i * step);
    end = std::max(end, axis.end_of(list[i]) - i * step);
  }
  for (Index i = 0; i < axis.target_size; i++) {
    const Index before = list[i].first - (start + i * step), after = end + i * step - axis.end_of(list[i]);
    if (before && (before % axis.dilation || list[i].first >= axis.dilation)) return;
    if (after && (after % axis.dilation || axis.end_of(list[i]) - 1 + axis.dilation < axis.source_size)) return;
  }
  stride = step;
  taps = (end - 1 - start) / axis.dilation + 1;
}

BlockAxis::BlockAxis(const PooledAxis& axis)
    : size(axis.source_size), dilation(axis.dilation), radix(axis.radix), fewest_taps(axis.radix), sliding(axis) {
  for (Index i = 0; i < axis.target_size && !axis.list.empty(); i++)
    fewest_taps = std::min(fewest_taps, axis.list[i].count);
}

Index BlockAxis::folded(Index taps) const { return std::min(divide_up(taps, kTapsInFold), fewest_taps); }

Comparison::Comparison(const MaxProblem& problem, Ties given)
    : ties(given),
      staging(ties == Ties::kIgnored ? Staging(problem.kernels, problem.geometry.bytes)
                                     : Staging(problem.kernels, problem.geometry.type)),
      bytes(staging.buffer_bytes()) {
  const Stored type = problem.geometry.type;
  const IndexedKernels& kernels = problem.kernels;
  const auto kernel_of = [&](const IndexedKernels& set) {
    const ComparedKernels& compared = set.compared[compared_type(type)];
    return ties == Ties::kIgnored   ? set.max_of_taps[int(type)]
           : ties == Ties::kOrdered ? compared.max_of_ordered_taps
                                    : compared.max_of_numbered_taps;
  };
  vector_bytes = problem.narrower.compared[kAsFloat].lanes * sizeof(float);  // as few lines start on cache lines
  max_of_taps = kernel_of(kernels), max_of_unaligned_taps = kernel_of(problem.narrower);
  screen = ties == Ties::kIgnored ? kernels.screens[int(type)] : nullptr;
  if (screen && !has_keys())
    max_of_unscreened_taps = problem.narrower.compared[compared_type(type)].max_of_ordered_taps;
  // Below AVX-512 no one instruction has the maximum of 64-bit integers.
  cycles_for_each_vector = ties == Ties::kNumbered                             ? 2
                           : ties == Ties::kOrdered || type >= Stored::kUint64 ? kCyclesOfOrderedMax
                                                                               : kCyclesOfPlainMax;
}

Rounds::Rounds(Index taps, Index spacing, Index step, Index pixel) {
  while (covered * kTapsInRound < taps) {
    if (covered * spacing >= kShortestScanLag && taps > covered * kMostUnscannedTaps) {
      scanned = taps / covered;
      break;
    }
    covered *= kTapsInRound;
  }
  if (widest_kernels->copy_segments && step > pixel && step <= kLongestShuffledStep && pixel <= kSegmentBytes)
    pixels_in_shuffle = (kSegmentBytes - pixel) / step + 1;
}

Schedule::Schedule(const std::vector<BlockAxis>& axes, std::vector<size_t> order, const Comparison& comparison,
                   const PerAxis& inputs, const PerAxis& outputs)
    : cycles(INFINITY) {
  const bool is_any_order = comparison.ties == Ties::kIgnored;
  const auto screening = [&](double bytes) {
    return comparison.screen ? kCyclesOfScreen * bytes / comparison.vector_bytes : 0;
  };
  Comparison ordered = comparison;
  ordered.cycles_for_each_vector = kCyclesOfOrderedMax;
  if (is_any_order) std::sort(order.begin(), order.end());
  do {
    Schedule tried;
    PerAxis shape = inputs;
    tried.largest_array = comparison.bytes;
    for (size_t i = 0; i < axes.size(); i++) tried.largest_array *= shape[i];
    tried.cycles = screening(tried.largest_array);
    for (const size_t axis : order) {
      double lines = 1;
      Index pixel = comparison.bytes;
      for (size_t i = 0; i < axis; i++) lines *= shape[i];
      for (size_t i = axis + 1; i < axes.size(); i++) pixel *= shape[i];
      const PassCost cost(axes[axis], comparison, lines, inputs[axis], outputs[axis], pixel);
      // Shifts work in place, so as the first pass they need a copy of the source.
      const double copy = tried.passes.empty() ? kCyclesOfCopy * tried.largest_array / comparison.vector_bytes : 0;
      const double each[] = {cost.cycles(Method::kTaps), cost.cycles(Method::kFolds),
                             cost.cycles(Method::kShifts) + copy};
      const Method method = Method(std::min_element(each, std::end(each)) - each);
      Pass pass = {axis, method, method == Method::kShifts && cost.rounds().scanned, false};
      tried.cycles += each[int(method)];
      if (tried.passes.empty() && comparison.max_of_unscreened_taps) {
        const double unscreened =
            std::max(PassCost(axes[axis], ordered, lines, inputs[axis], outputs[axis], pixel).cycles(Method::kTaps),
                     lines * outputs[axis] * (axes[axis].radix - kOverlappedTaps) * kLatencyOfOrderedMax) +
            (order.size() > 1 ? screening(lines * outputs[axis] * pixel) : 0);
        if (unscreened < tried.cycles) pass = {axis, Method::kTaps, false, true}, tried.cycles = unscreened;
      }
      tried.passes.push_back(pass);
      tried.largest_array = std::max(tried.largest_array, cost.bytes(pass.method));
      shape[axis] = outputs[axis];
    }
    if (tried.cycles < cycles) *this = std::move(tried);
  } while (is_any_order && order.size() <= kMostOrderedPasses && std::next_permutation(order.begin(), order.end()));
}

}  // namespace cupool
