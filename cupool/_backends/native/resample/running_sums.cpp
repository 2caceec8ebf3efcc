// Windows along the columns as running sums in double: long sliding windows, and exact means that float cannot hold.
//
// An item of work is one strip and some channels of one output row. The vertical pass, where there is one, adds rows
// with unit weights, and hands the kernel its inputs a line at a time.
#include <cmath>

#include "resample/methods.h"
#include "resample/strip_items.h"
#include "resample/vertical/row_pass.h"
#include "runtime/threads.h"

namespace cupool {
namespace {

// An item's totals stay in the second-level cache up to this many, and are allowed to reach the second number.
constexpr Index kCachedTotals = 1 << 15, kMostTotals = 1 << 21;
// An item has at least a cache line of channels, and at most a number that leaves a line room for some columns.
constexpr Index kFewestChannels = 16, kMostChannels = 1024;
// Short groups are joined into strips of about this many totals, which stay in the first-level cache.
constexpr Index kStripTotals = 2048;

class RunningSumStep final : public Step {
 public:
  RunningSumStep(const Problem& problem, double cycles)
      : geometry_(problem.geometry),
        cycles_(cycles),
        kernels_(problem.kernels),
        divides_(is_exact_mean(geometry_, problem.rows, problem.columns)),
        has_double_lines_(geometry_.source_type == kFloat64 ||
                          problem.row_summary.longest * peak(geometry_.source_type) > kLargestExactFloat),
        item_channels_(channels_for(problem)),
        line_columns_(kLongestLine / item_channels_),
        reads_in_place_(
            problem.row_summary.is_identity && geometry_.source_type == accumulator_type(geometry_.source_type) &&
            (geometry_.channels.source_size == 1 || geometry_.channels.source_stride == geometry_.source_bytes)),
        rows_(kernels_, geometry_, UnitTaps(problem.rows), {}, item_channels_,
              std::min(line_columns_, geometry_.columns.source_size) * item_channels_, layout_),
        row_factors_(factors_of(problem.rows)) {
    copy_runs(problem.columns);
    cut_strips();
    Index most_outputs = 0;
    for (const Strip& strip : strips_) most_outputs = std::max(most_outputs, strip.outputs);
    totals_at_ = layout_.reserve(most_outputs * item_channels_ * sizeof(double));
    sums_at_ = layout_.reserve(item_channels_ * sizeof(double));
    scans_at_ = layout_.reserve(kScannedInputs * sizeof(double));
    line_at_ = layout_.reserve(kLongestLine * sizeof(double));
    spare_at_ = layout_.reserve(kLongestLine * sizeof(double));
  }

  const char* method() const override { return "running sums"; }
  Index table_size() const override {
    return bytes_of(strips_) + rows_.table_size() + bytes_of(row_factors_) + bytes_of(runs_) + bytes_of(weights_);
  }

  void run(const char* source, char* target, char*, char*) const override {
    const auto visit = [&](const char* from, char* to, Index row, Index strip, Index channels, char* buffer) {
      Item item = {*this, from, row, channels, strips_[strip], buffer};
      run_item(item, to);
    };
    for_each_strip_item(geometry_, layout_, strips_.size(), item_channels_, cycles_, source, target, visit);
  }

 private:
  struct Item {
    const RunningSumStep& step;
    const char* source;
    Index row, channels;
    const Strip& strip;
    char* buffer;
    InputLine line = {};
  };

  static Index channels_for(const Problem& problem) {
    const Index outputs_in_group = divide_up(problem.column_summary.taps, problem.columns.in_size) + 1;
    const Index cached = kCachedTotals / outputs_in_group / kFewestChannels * kFewestChannels;
    const Index most = std::min(std::clamp(cached, kFewestChannels, kMostChannels), kMostTotals / outputs_in_group);
    return std::clamp<Index>(most, 1, problem.geometry.channels.source_size);
  }

  // The weight of each output of a uniform table or, for an exact mean, its divisor.
  std::vector<double> factors_of(const Taps& taps) const {
    std::vector<double> factors(taps.out_size, 1);
    for (Index i = 0; i < taps.out_size; i++) {
      if (taps.count[i]) factors[i] = divides_ ? divisor_of(taps.weight(i, 0)) : taps.weight(i, 0);
    }
    return factors;
  }

  // An empty run is put at the end of the run before it, where it forms a group of its own.
  void copy_runs(const Taps& columns) {
    runs_.resize(columns.out_size);
    for (Index i = 0, stop = 0; i < columns.out_size; i++) {
      runs_[i] = {int32_t(columns.count[i] ? columns.first[i] : stop), int32_t(columns.count[i]), 0};
      const Index next = Index(runs_[i].first) + runs_[i].count;
      has_unit_stride_ &= i == 0 || (runs_[i].first - runs_[i - 1].first <= 1 && next - stop <= 1);
      stop = next;
    }
    weighs_inputs_ = columns.step != 0;
    weights_ = weighs_inputs_ ? std::vector<double>(columns.weights, columns.weights + columns.weight_count)
                              : factors_of(columns);
  }

  // A strip ends with a group where it can, since a group that is cut has to sum its first window twice.
  void cut_strips() {
    const Index outputs = runs_.size(), fewest = divide_up(kStripTotals, item_channels_);
    const auto stop_of = [&](Index i) { return Index(runs_[i].first) + runs_[i].count; };
    for (Index begin = 0, end = 0; begin < outputs; begin = end) {
      const Index last = std::min(begin + kMostTotals / item_channels_, outputs);
      do {
        for (const Index pivot = stop_of(end++); end < last && runs_[end].first < pivot;) end++;
      } while (end < last && end - begin < fewest && stop_of(end) - runs_[begin].first <= line_columns_);
      strips_.push_back({begin, end - begin, runs_[begin].first, stop_of(end - 1) - runs_[begin].first});
    }
  }

  // Makes the item's line hold `input`, and as many as fit of the inputs that the walk will need next.
  static void fetch(void* context, Index input, bool is_backward) {
    Item& item = *static_cast<Item*>(context);
    const RunningSumStep& step = item.step;
    const Index low = item.strip.first_input, high = low + item.strip.inputs;
    const Index first = is_backward ? std::max(input + 1 - step.line_columns_, low) : input;
    const Index stop = std::min(first + step.line_columns_, high);
    const SourcePiece piece = {item.source + first * step.geometry_.columns.source_stride, stop - first, item.channels};
    char* line = item.buffer + step.line_at_;
    if (step.has_double_lines_ && step.geometry_.source_type != kFloat64) {
      step.rows_.sum_in_double(piece, item.row, reinterpret_cast<double*>(line), item.buffer);
    } else {
      step.rows_.run(piece, item.row, 1, line, 0, item.buffer);
    }
    item.line = {line, item.channels * Index(step.has_double_lines_ ? sizeof(double) : sizeof(float)), first, stop};
  }

  void run_item(Item& item, char* target) const {
    const Strip& strip = item.strip;
    double* totals = reinterpret_cast<double*>(item.buffer + totals_at_);
    if (reads_in_place_) {
      item.line = {item.source + item.row * geometry_.rows.source_stride, geometry_.columns.source_stride, 0,
                   geometry_.columns.source_size};
    }
    (has_double_lines_ ? kernels_.doubles : kernels_.floats)
        .sum_running({&runs_[strip.first_output], strip.outputs, item.channels, &item.line, fetch, &item,
                      weighs_inputs_ ? weights_.data() : nullptr,
                      weighs_inputs_ ? nullptr : &weights_[strip.first_output], row_factors_[item.row], divides_,
                      reinterpret_cast<double*>(item.buffer + sums_at_), totals,
                      reinterpret_cast<double*>(item.buffer + scans_at_), has_unit_stride_});

    target += item.row * geometry_.rows.target_stride + strip.first_output * geometry_.columns.target_stride;
    for (Index done = 0; done < strip.outputs; done += line_columns_) {
      store_totals(kernels_, geometry_, divides_, totals + done * item.channels,
                   {target + done * geometry_.columns.target_stride, target_spacing(geometry_),
                    std::min(line_columns_, strip.outputs - done), item.channels},
                   item.buffer + line_at_, item.buffer + spare_at_);
    }
  }

  const Geometry geometry_;
  const double cycles_;
  const Kernels& kernels_;
  const bool divides_, has_double_lines_;
  const Index item_channels_, line_columns_;
  const bool reads_in_place_;
  BufferLayout layout_;
  const RowPass rows_;
  const std::vector<double> row_factors_;
  std::vector<Run> runs_;
  bool weighs_inputs_;
  std::vector<double> weights_;  // of the columns' inputs if `weighs_inputs_`, and else the factors of their outputs
  std::vector<Strip> strips_;
  Index totals_at_, sums_at_, line_at_, spare_at_, scans_at_;
  bool has_unit_stride_ = true;
};

}  // namespace

std::unique_ptr<Step> prepare_running_sums(const Problem& problem, double cycles) {
  return std::make_unique<RunningSumStep>(problem, cycles);
}

}  // namespace cupool
