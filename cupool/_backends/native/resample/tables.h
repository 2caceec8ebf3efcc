// A tap table as the kernels read it, and what the choice of a method needs to know of one.
#pragma once

#include "runtime/step.h"

namespace cupool {

// A table that was not given by Python.
class OwnedTaps : public Taps {
 public:
  static OwnedTaps identity(Index size);
  // For `count` rows that are laid end to end. It shares the weights of `columns`.
  static OwnedTaps repeated(const Taps& columns, Index count);
  OwnedTaps(OwnedTaps&&) = default;

 private:
  OwnedTaps(Index in_size, Index out_size, const double* weights, Index weight_count, Index step);

  std::vector<int64_t> first_, count_, offset_;
};

struct Summary {
  explicit Summary(const Taps& taps);

  Index longest = 0, shortest;
  Index taps = 0;           // of all outputs
  Index needed = 0;         // about how many inputs have a tap
  Index overlap = 0;        // the farthest that a run starts before the end of an earlier one
  Index largest_group = 0;  // of windows, as in a WindowTable
  bool is_identity;
  // Whether the runs are windows: neither end moves back, and each output or else each input has one weight.
  bool are_windows = true;
  bool is_halving;  // output i is the mean of inputs 2i and 2i + 1
};

// The outputs around the middle one whose runs are its run, shifted by one input each, as with windows of stride 1.
struct ShiftedRuns {
  explicit ShiftedRuns(const Taps& taps);

  Index begin, end;
};

// Weights are multiplied by `factor`, and as integers rounded. The second pass's factor undoes that of a first
// pass in integers.
struct Weighting {
  double factor = 1;
  bool is_integer = false;
};

// The factor that makes int16 of the weights of a first pass over uint8, or 0 if they would miss the tolerance.
double integer_factor(const Taps& first, Index longest, const Taps& second);

inline int16_t integer_weight(double weight) { return int16_t(weight + (weight < 0 ? -0.5 : 0.5)); }

class Table {
 public:
  Table() = default;
  Table(const Taps& taps, Type type, Weighting weighting = {});

  Runs from(Index output) const { return {runs.data() + output, weights(), step_}; }
  Index size() const { return bytes_of(runs) + bytes_of(floats_) + bytes_of(doubles_) + bytes_of(integers_); }

  std::vector<Run> runs;

 private:
  const void* weights() const;

  // Only one of these is filled.
  std::vector<float> floats_;
  std::vector<double> doubles_;
  std::vector<int16_t> integers_;
  Index step_ = 0;
};

// A table whose runs are windows. Those that start before the end of an earlier one form a *group* with it.
struct WindowTable {
  // With `has_headroom`, the inputs' weights are so small that no sum exceeds its largest input.
  WindowTable(const Taps&, bool has_headroom);

  Index stop(Index output) const { return Index(runs[output].first) + runs[output].count; }
  // An output is its factor times the sum of its weighted inputs.
  double input_weight(Index input) const { return weighs_inputs ? weights[input] : headroom; }
  double factor(Index output) const { return weighs_inputs ? 1 : weights[output] / headroom; }
  Index largest_group() const;
  Index size() const { return bytes_of(runs) + bytes_of(groups) + bytes_of(weights); }

  std::vector<Run> runs;        // An empty one lies at the end of the run before it.
  std::vector<int32_t> groups;  // the first output of each, and at last the number of outputs
  bool weighs_inputs;
  std::vector<double> weights;  // of the inputs or else of the outputs
  double headroom = 1;
};

// Neighbouring outputs along an axis, and the inputs that they read.
struct Strip {
  Index first_output, outputs;
  Index first_input, inputs;
};

struct StripLimits {
  Index most_outputs;
  Index most_inputs;  // exceeded by up to a quarter for the overlap with neighbours, or by a single output
  Index fewest_inputs = 1;
  Index fewest_outputs = 1;  // overrules the other limits, where the axis has that many
};

std::vector<Strip> cut_into_strips(const Taps& taps, StripLimits limits);

}  // namespace cupool
