// Exact means of uint8 over small windows that move by one column, as in a box blur. The sums take 16 bits.
#include "resample/strip_items.h"

namespace cupool {
namespace {

// A window's sum plus half its divisor must fit an int16. One tap is left out to make room for that half.
constexpr Index kMostTaps = INT16_MAX / UINT8_MAX - 1, kLargestDivisor = 2 * UINT8_MAX;

class ByteBoxes final : public Step {
 public:
  ByteBoxes(const Problem& problem, double cycles)
      : geometry_(problem.geometry),
        cycles_(cycles),
        kernels_(problem.kernels.bytes),
        channels_(geometry_.channels.source_size),
        shifted_(problem.columns),
        rows_(windows_of(problem.rows, *problem.row_divisors)),
        columns_(windows_of(problem.columns, *problem.column_divisors)) {
    const Index most = kLongestLine / channels_;
    strips_ = cut_into_strips(problem.columns, {most, most, divide_up(kernels_.shortest_line, channels_)});
    Index longest = 0;
    for (const Strip& strip : strips_) longest = std::max(longest, strip.inputs);
    layout_.reserve(longest * channels_ * sizeof(uint16_t));
  }

  const char* method() const override { return "byte boxes"; }
  Index table_size() const override { return bytes_of(rows_) + bytes_of(columns_) + bytes_of(strips_); }

  void run(const char* source, char* target, char*, char*) const override {
    for_each_strip_item(geometry_, layout_, strips_.size(), channels_, cycles_, source, target,
                        [&](const char* from, char* to, Index row, Index strip, Index, char* buffer) {
                          run_strip(from, to + row * geometry_.rows.target_stride, rows_[row], strips_[strip],
                                    reinterpret_cast<uint16_t*>(buffer));
                        });
  }

 private:
  struct Window {
    int32_t first;
    uint16_t count, divisor;
  };

  static std::vector<Window> windows_of(const Taps& taps, const Divisors& divisors) {
    std::vector<Window> windows(taps.out_size);
    for (Index i = 0; i < taps.out_size; i++)
      windows[i] = {int32_t(taps.first[i]), uint16_t(taps.count[i]), uint16_t(divisors.values[i])};
    return windows;
  }

  void run_strip(const char* source, char* target, Window rows, const Strip& strip, uint16_t* sums) const {
    const Index stride = geometry_.rows.source_stride, stop = strip.first_output + strip.outputs;
    kernels_.add_lines(source + rows.first * stride + strip.first_input * channels_, stride, rows.count,
                       strip.inputs * channels_, sums);
    for (Index x = strip.first_output; x < stop;) {
      const Window columns = columns_[x];
      const Index alike = x >= shifted_.begin && x < shifted_.end ? std::min(shifted_.end, stop) - x : 1;
      const ShortMeans means = {sums + (columns.first - strip.first_input) * channels_,
                                channels_,
                                columns.count,
                                alike * channels_,
                                uint32_t(rows.divisor * columns.divisor),
                                target + x * channels_};
      means.length >= kernels_.shortest_line&& means.divisor > 1 ? kernels_.store_means(means) : store_few(means);
      x += alike;
    }
  }

  static void store_few(const ShortMeans& means) {
    for (Index i = 0; i < means.length; i++) {
      uint32_t dividend = means.divisor / 2;
      for (Index k = 0; k < means.count; k++) dividend += means.line[i + k * means.spacing];
      const bool is_tie = means.divisor % 2 == 0 && dividend % means.divisor == 0;
      means.target[i] = char(std::min<uint32_t>(dividend / means.divisor & ~uint32_t(is_tie), UINT8_MAX));
    }
  }

  const Geometry geometry_;
  const double cycles_;
  const ByteKernels& kernels_;
  const Index channels_;
  const ShiftedRuns shifted_;
  const std::vector<Window> rows_, columns_;
  std::vector<Strip> strips_;
  BufferLayout layout_;
};

}  // namespace

bool suits_byte_boxes(const Problem& problem, ShiftedRuns columns) {
  const Geometry& geometry = problem.geometry;
  const Summary &down = problem.row_summary, &across = problem.column_summary;
  const Divisors *row_divisors = problem.row_divisors, *column_divisors = problem.column_divisors;
  const Index channels = geometry.channels.source_size;
  return problem.kernels.bytes.add_lines && row_divisors && geometry.source_bytes == 1 && geometry.target_bytes == 1 &&
         has_dense_source_rows(geometry) && has_dense_target_rows(geometry) &&
         across.longest * channels <= kLongestLine && columns.end - columns.begin > 1 &&
         (columns.end - columns.begin) * channels >= problem.kernels.bytes.shortest_line &&
         std::min(down.shortest, across.shortest) > 0 && down.longest * across.longest <= kMostTaps &&
         row_divisors->are_positive && column_divisors->are_positive &&
         row_divisors->largest * column_divisors->largest <= kLargestDivisor;
}

std::unique_ptr<Step> prepare_byte_boxes(const Problem& problem, double cycles) {
  return std::make_unique<ByteBoxes>(problem, cycles);
}

}  // namespace cupool
