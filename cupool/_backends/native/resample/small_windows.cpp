// Small windows over channels that fill vectors, straight from the source to the target.
//
// An item of work is a few columns and channels of one output row. The channels of a pass along a volume's depth are
// whole planes: cutting them keeps the inputs that neighbouring outputs share in the cache.
#include <cstring>
#include <utility>

#include "resample/methods.h"
#include "runtime/threads.h"
#include "runtime/views.h"

namespace cupool {
namespace {

constexpr Index kMostItemChannels = 4096;
// Enough for an item to outweigh its bookkeeping.
constexpr Index kItemElements = 65536;
// Results that are copied on from the buffer stay in the first-level cache.
constexpr Index kBufferedElements = 4096;
// Bytes along a source row: about what is read while memory answers.
constexpr Index kAhead = 2048;

// With reversed channels, one pass beats two and a reversal up to so many taps for each output.
constexpr double kMostTaps = 4, kMostConvertedTaps = 2;
// Beyond this the source is so small that reversing it costs next to nothing.
constexpr double kMostGrowth = 5;
// Bytes. The processor's own prefetching loses track of longer pixels, each of which is read backwards.
constexpr Index kShortestPrefetchedReversal = 512;
constexpr double kCyclesForEachVector = 2;  // of a tap or a store

bool has_reversed_pixels(const Geometry& geometry) {
  return geometry.channels.source_size > 1 && geometry.channels.source_stride == -geometry.source_bytes;
}

class SmallWindows final : public Step {
 public:
  SmallWindows(const Problem& problem, double cycles)
      : geometry_(problem.geometry),
        cycles_(cycles),
        rows_(problem.rows, geometry_.source_type),
        columns_(problem.columns, geometry_.source_type),
        from_(problem.kernels.typed[geometry_.source_type]),
        to_(problem.kernels.typed[geometry_.target_type]),
        is_buffered_(geometry_.channels.target_size > 1 && geometry_.channels.target_stride != geometry_.target_bytes),
        item_channels_(round_up(even_piece(geometry_.channels.target_size, kMostItemChannels), 64)),
        item_columns_(even_piece(geometry_.columns.target_size,
                                 (is_buffered_ ? kBufferedElements : kItemElements) / item_channels_)),
        sums_lines_(problem.row_summary.is_identity &&
                    (geometry_.source_type != geometry_.target_type || geometry_.source_type == kFloat32)),
        is_prefetched_(is_worth_prefetching(geometry_)),
        storing_(geometry_, geometry_.channels.target_size * geometry_.target_bytes % 16 == 0) {
    if (is_buffered_) layout_.reserve(kBufferedElements * geometry_.target_bytes);
    if (!problem.divides) return;
    row_divisors_ = problem.row_divisors->values;
    column_divisors_ = problem.column_divisors->values;
  }

  const char* method() const override { return is_reversed_ ? "reversed windows" : "windows"; }
  Index table_size() const override {
    return rows_.size() + columns_.size() + bytes_of(row_divisors_) + bytes_of(column_divisors_);
  }

  void run(const char* source, char* target, char*, char*) const override {
    const Index rows = geometry_.rows.target_size;
    const Index strips = divide_up(geometry_.columns.target_size, item_columns_);
    const Index in_row = strips * divide_up(geometry_.channels.target_size, item_channels_);
    parallel_for(plane_count(geometry_.batch) * rows * in_row, cycles_, [&](Index begin, Index end) {
      char* buffer = is_buffered_ ? layout_.thread_buffer() : nullptr;
      Planes planes(geometry_.batch, begin / in_row / rows);
      Index row = begin / in_row % rows, column = begin % strips * item_columns_;
      Index channel = begin % in_row / strips * item_channels_;
      for (Index item = begin; item < end; item++) {
        run_item(source + planes.source, target + planes.target, row, column, channel, buffer);
        if ((column += item_columns_) < geometry_.columns.target_size) continue;
        column = 0;
        if ((channel += item_channels_) < geometry_.channels.target_size) continue;
        channel = 0;
        if (++row < rows) continue;
        row = 0;
        planes.advance();
      }
      finish_streaming();
    });
  }

 private:
  void run_item(const char* source, char* target, Index row, Index column, Index channel, char* buffer) const {
    const Axis &rows = geometry_.rows, &columns = geometry_.columns;
    LineSums job = {
        source + channel * geometry_.channels.source_stride,
        columns.source_stride,
        target + row * rows.target_stride + column * columns.target_stride + channel * geometry_.channels.target_stride,
        columns.target_stride,
        columns_.from(column),
        std::min(item_columns_, columns.target_size - column),
        std::min(item_channels_, geometry_.channels.target_size - channel)};
    if (!buffer) return sum(job, row, column, storing_.at(target));
    const Spacing dense = dense_spacing(job.length, geometry_.target_bytes);
    target = std::exchange(job.target, buffer);
    job.target_stride = dense.column;
    sum(job, row, column, Storing::kCached);
    deliver_(buffer, dense, target, target_spacing(geometry_), job.outputs, job.length, geometry_.target_bytes);
  }

  void sum(LineSums job, Index row, Index column, Storing storing) const {
    const Axis &rows = geometry_.rows, &columns = geometry_.columns;
    const Index pixel_bytes = job.length * geometry_.target_bytes;
    if (rows_.runs[row].count == 0 && job.target_stride == pixel_bytes) {
      std::memset(job.target, 0, job.outputs * pixel_bytes);
      return;
    }
    if (!row_divisors_.empty()) {
      job.divisors = &column_divisors_[column];
      job.divisor = row_divisors_[row];
    }
    job.ahead = kAhead;
    job.storing = storing;
    if (is_reversed_) {
      job.source -= (job.length - 1) * geometry_.source_bytes;
      job.fresh = is_prefetched_ || pixel_bytes >= kShortestPrefetchedReversal;
      return from_.sum_reversed_windows(job, rows_.from(row), rows.source_stride);
    }
    if (!sums_lines_) {
      job.fresh = is_prefetched_ ? new_rows(row) : 0;
      return from_.sum_windows(job, rows_.from(row), rows.source_stride);
    }
    job.source += row * rows.source_stride;
    job.fresh = is_prefetched_ ? divide_up(columns.source_size, columns.target_size) : 0;
    (geometry_.source_type == accumulator_type(geometry_.source_type) ? to_.sum_lines_to : from_.sum_lines_from)(job);
  }

  // How many of a run's rows the run before it did not read.
  Index new_rows(Index row) const {
    const Run& run = rows_.runs[row];
    return row == 0 ? run.count : run.first + run.count - (rows_.runs[row - 1].first + rows_.runs[row - 1].count);
  }

  const Geometry geometry_;
  const double cycles_;
  const Table rows_, columns_;
  const TypedKernels &from_, &to_;
  const bool is_buffered_;  // where the target's channels are not dense
  const Index item_channels_, item_columns_;
  const bool sums_lines_;  // where the rows stay as they are, and the types have a kernel for that
  const bool is_prefetched_;
  const bool is_reversed_ = has_reversed_pixels(geometry_);
  const TargetStoring storing_;
  const CopyPiece deliver_ = copier_to_target(geometry_);
  BufferLayout layout_;
  std::vector<float> row_divisors_, column_divisors_;  // empty unless the sums are divided
};

}  // namespace

std::unique_ptr<Step> prepare_reversed_windows(const Kernels& widest, const Geometry& geometry, const Taps& rows,
                                               const Taps& columns) {
  const Kernels& kernels = narrower_of(widest);
  const Index channels = geometry.channels.source_size,
              lanes = accumulator_kernels(kernels, geometry.source_type).lanes;
  if (!has_reversed_pixels(geometry) || geometry.channels.target_stride != geometry.target_bytes ||
      geometry.source_type != geometry.target_type || is_exact_mean(geometry, rows, columns) ||
      channels < kFewestReversedVectors * lanes || channels > kMostItemChannels)
    return nullptr;
  const Problem problem = {kernels, geometry, rows, columns, Summary(rows), Summary(columns)};
  const Summary &down = problem.row_summary, &across = problem.column_summary;
  const double taps = double(down.taps) * across.taps, outputs = double(rows.out_size) * columns.out_size;
  const double inputs = double(down.needed) * across.needed;
  const double most_taps = (geometry.source_bytes < Index(sizeof(float)) ? kMostConvertedTaps : kMostTaps) * outputs;
  if (down.longest * across.longest > kLongestRun || taps > most_taps || outputs > kMostGrowth * inputs) return nullptr;
  const double vectors = plane_count(geometry.batch) * (taps + outputs) * channels / lanes;
  return with_rescue(prepare_small_windows(problem, vectors * kCyclesForEachVector), kernels, geometry, rows, columns);
}

std::unique_ptr<Step> prepare_small_windows(const Problem& problem, double cycles) {
  return std::make_unique<SmallWindows>(problem, cycles);
}

}  // namespace cupool
