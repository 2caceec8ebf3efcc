// The method that takes anything: runs of columns of any length, and any number of channels.
//
// An item of work is one strip and some channels of one output row. The row pass delivers the strip's inputs a line at
// a time, and each output adds its part of that line to a total in double.
#include "resample/methods.h"
#include "resample/strip_items.h"
#include "resample/vertical/row_pass.h"
#include "runtime/threads.h"

namespace cupool {
namespace {

// Leaves room in a line for some columns.
constexpr Index kMostChannels = 1024;
// sum_lines adds up a line of so many vectors side by side, and a shorter one a vector at a time.
constexpr Index kVectorsAtOnce = 4;

class LongRuns final : public Step {
 public:
  LongRuns(const Problem& problem, double cycles)
      : geometry_(problem.geometry),
        cycles_(cycles),
        kernels_(problem.kernels),
        accumulator_(accumulator_kernels(kernels_, geometry_.source_type)),
        item_channels_(even_piece(geometry_.channels.source_size, kMostChannels)),
        line_columns_(kLongestLine / item_channels_),
        strips_(cut_into_strips(problem.columns,
                                {line_columns_, std::max(line_columns_ / 2, 2 * problem.column_summary.longest)})),
        reads_in_place_(problem.row_summary.is_identity && can_read_in_place()),
        columns_(problem.columns, geometry_.source_type),
        rows_(kernels_, geometry_, problem.rows, {}, item_channels_,
              std::min(line_columns_, geometry_.columns.source_size) * item_channels_, layout_),
        line_at_(layout_.reserve(kLongestLine * sizeof(double))),
        sums_at_(layout_.reserve(kLongestLine * sizeof(double))),
        totals_at_(layout_.reserve(kLongestLine * sizeof(double))) {}

  const char* method() const override { return "long runs"; }
  Index table_size() const override { return bytes_of(strips_) + rows_.table_size() + columns_.size(); }

  void run(const char* source, char* target, char*, char*) const override {
    const auto visit = [&](const char* from, char* to, Index row, Index strip, Index channels, char* buffer) {
      run_item(from, to, row, strips_[strip], channels, buffer);
    };
    for_each_strip_item(geometry_, layout_, strips_.size(), item_channels_, cycles_, source, target, visit);
  }

 private:
  // Inputs [first, stop) of a row.
  struct Line {
    const char* elements;
    Index column_stride;
    Index first, stop;
    Index channel_stride = 0;  // where each has a dense line of its own
  };

  bool has_few_channels() const { return are_few_channels(geometry_.channels.source_size, accumulator_.lanes); }

  Line split_channels(const Line& line, Index channels, char* lines) const {
    const Index bytes = accumulator_bytes(geometry_.source_type), columns = line.stop - line.first;
    copy_piece(line.elements, dense_spacing(channels, bytes), lines, {bytes, columns * bytes}, columns, channels,
               bytes);
    return {lines, bytes, line.first, line.stop, columns * bytes};
  }

  bool can_read_in_place() const {
    const Axis& channels = geometry_.channels;
    if (channels.source_size > 1) {
      return channels.source_size >= accumulator_.lanes && channels.source_stride == geometry_.source_bytes;
    }
    return has_dense_source_rows(geometry_) && geometry_.source_type == accumulator_type(geometry_.source_type);
  }

  // A pixel is summed along with what follows it: the next pixels, or the buffer's slack.
  Index padded_channels() const {
    const Index channels = geometry_.channels.source_size, lanes = accumulator_.lanes;
    if (reads_in_place_ && !has_dense_source_rows(geometry_)) return 0;
    const Index slack = BufferLayout::kSlack / accumulator_bytes(geometry_.source_type);
    return channels <= lanes ? lanes : std::min(kVectorsAtOnce * lanes, channels + slack);
  }

  void run_item(const char* source, char* target, Index row, const Strip& strip, Index channels, char* buffer) const {
    const Index length = strip.outputs * channels, stop = strip.first_input + strip.inputs;
    const Index column_stride = geometry_.columns.source_stride;
    double* totals = reinterpret_cast<double*>(buffer + totals_at_);
    std::fill_n(totals, length, 0);
    for (Index first = strip.first_input; first < stop;) {
      const char* corner = source + first * column_stride;
      Line line = {buffer + line_at_, channels * accumulator_bytes(geometry_.source_type), first,
                   std::min(first + line_columns_, stop)};
      if (reads_in_place_) {
        line = {corner + row * geometry_.rows.source_stride, column_stride, first, stop};
      } else {
        rows_.run({corner, line.stop - first, channels}, row, 1, buffer + line_at_, 0, buffer);
        if (channels > 1 && has_few_channels()) line = split_channels(line, channels, buffer + sums_at_);
      }
      for (Index i = 0; i < strip.outputs; i++) {
        add_part(line, strip.first_output + i, channels, totals + i * channels, buffer + sums_at_);
      }
      first = line.stop;
    }

    const Index bytes = geometry_.target_bytes;
    accumulator_.round_totals(totals, length, buffer + sums_at_);
    scale_line(kernels_.typed[geometry_.target_type].sum_lines_to, geometry_.target_type, buffer + sums_at_,
               buffer + line_at_, length, 1);
    target += row * geometry_.rows.target_stride + strip.first_output * geometry_.columns.target_stride;
    copy_piece(buffer + line_at_, dense_spacing(channels, bytes), target, target_spacing(geometry_), strip.outputs,
               channels, bytes);
  }

  void add_part(const Line& line, Index output, Index channels, double* totals, char* sums) const {
    Runs taps = columns_.from(output);
    const Run whole = *taps.runs;
    const Index first = std::max<Index>(whole.first, line.first);
    const Index stop = std::min<Index>(Index(whole.first) + whole.count, line.stop);
    if (first >= stop) return;
    const auto offset_of = [&](Index input) { return whole.offset + (input - whole.first) * taps.step; };

    if (has_few_channels()) {
      const char* weights =
          static_cast<const char*>(taps.weights) + offset_of(first) * accumulator_bytes(geometry_.source_type);
      const char* values = line.elements + (first - line.first) * line.column_stride;
      for (Index c = 0; c < channels; c++)
        totals[c] += accumulator_.dot(values + c * line.channel_stride, weights, taps.step, stop - first);
      return;
    }
    const bool is_near_end = reads_in_place_ && stop + kVectorsAtOnce > geometry_.columns.source_size;
    const Index length = is_near_end ? channels : std::max(channels, padded_channels_);
    const Type type = reads_in_place_ ? geometry_.source_type : accumulator_type(geometry_.source_type);
    for (Index input = first; input < stop; input += kLongestRun) {
      const Run part = {int32_t(input), int32_t(std::min(kLongestRun, stop - input)), offset_of(input)};
      taps.runs = &part;
      kernels_.typed[type].sum_lines_from({line.elements, line.column_stride, sums, 0, taps, 1, length, line.first});
      accumulator_.add_to_totals(sums, channels, totals);
    }
  }

  const Geometry geometry_;
  const double cycles_;
  const Kernels& kernels_;
  const AccumulatorKernels& accumulator_;
  const Index item_channels_, line_columns_;
  const std::vector<Strip> strips_;
  const bool reads_in_place_;
  const Index padded_channels_ = padded_channels();
  const Table columns_;
  BufferLayout layout_;
  const RowPass rows_;
  const Index line_at_, sums_at_, totals_at_;
};

}  // namespace

std::unique_ptr<Step> prepare_long_runs(const Problem& problem, double cycles) {
  return std::make_unique<LongRuns>(problem, cycles);
}

}  // namespace cupool
