// Sums that leave out missing inputs, in one pass over the source.
//
// For each row of the target, the source's rows that it reads make two lines: the sums of their valid elements, and the
// sums of those elements' weights. An item of work is a band of such pairs. One plain step applies the columns' table
// to all its lines, and the results are divided on their way to the target.
#include "resample/masked_sums.h"

#include <cstring>
#include <numeric>

#include "resample/tables.h"
#include "runtime/cache_lines.h"
#include "runtime/staging.h"
#include "runtime/threads.h"

namespace cupool {
namespace {

// A band's lines stay in the second-level cache, and are enough for the kernels that work on several at once.
constexpr Index kBandBytes = 64 * 1024, kFewestLinesInBand = 2;
constexpr double kCyclesForEachTap = 0.5;

class MaskedSums final : public Step {
 public:
  MaskedSums(const Kernels& kernels, const Geometry& geometry, const Taps& layers, const Taps& rows,
             const Taps& columns, double nodata, const Converting& finish)
      : geometry_(geometry),
        outer_(geometry.batch.begin(), geometry.batch.end() - 1),
        layers_(layers, kFloat64),
        rows_(rows, kFloat64),
        nodata_(nodata),
        finish_(finish),
        sum_valid_lines_(kernels.typed[geometry.source_type].sum_valid_lines),
        convert_line_(kernels.indexed->convert_line),
        staging_(*kernels.indexed, geometry.target_bytes),
        lines_(plane_count(geometry.batch) * rows.out_size),
        source_length_(columns.in_size * geometry.channels.source_size),
        target_length_(columns.out_size * geometry.channels.source_size),
        pitch_(BufferLayout::padded(source_length_ * finish.source_bytes)),
        target_pitch_(BufferLayout::padded(target_length_ * finish.source_bytes)),
        band_(even_piece(lines_, std::max(kBandBytes / (2 * std::max(pitch_, target_pitch_)), kFewestLinesInBand))),
        cycles_(kCyclesForEachTap * lines_ *
                (Summary(layers).longest * Summary(rows).longest * source_length_ +
                 2 * Summary(columns).taps * geometry.channels.source_size)) {
    if (Summary(columns).is_identity) return;
    const Index bytes = finish.source_bytes, channels = geometry.channels.source_size, count = 2 * band_;
    const Type type = accumulator_type(geometry.source_type);
    const Geometry of_band = {{},
                              {count, count, pitch_, target_pitch_},
                              {columns.in_size, columns.out_size, channels * bytes, channels * bytes},
                              {channels, channels, channels > 1 ? bytes : 0, channels > 1 ? bytes : 0},
                              type,
                              type,
                              bytes,
                              bytes};
    std::vector<int64_t> numbers(count), ones(count, 1);
    std::iota(numbers.begin(), numbers.end(), 0);
    const std::vector<double> weights(count, 1);
    const Taps each_row = {count, count, numbers.data(), ones.data(), numbers.data(), weights.data(), count, 0};
    column_step_ = prepare_apply_tables(kernels, of_band, each_row, columns);
  }

  const char* method() const override { return "masked bands"; }
  Index table_size() const override {
    return layers_.size() + rows_.size() + (column_step_ ? column_step_->table_size() : 0);
  }

  void run(const char* source, char* target, char*, char*) const override {
    parallel_for(divide_up(lines_, band_), cycles_, [&](Index begin, Index end) {
      // The columns' step uses the buffer that steps share, so this one has its own.
      thread_local std::vector<char, OnCacheLines<char>> buffer;
      const Index results = 2 * band_ * pitch_, staged = results + 2 * band_ * target_pitch_;
      const Index scratch = staged + BufferLayout::padded(target_length_ * geometry_.target_bytes);
      const size_t needed = scratch + (column_step_ ? column_step_->scratch_size() : 0);
      if (buffer.size() < needed) buffer.resize(needed);
      char* const start = buffer.data();
      for (Index item = begin; item < end; item++)
        run_band(item * band_, source, target, start, start + results, start + staged, start + scratch);
    });
  }

 private:
  // A row of the target, and its plane of the source.
  struct Place {
    Index source, target, layer, row;
  };

  Place place_of(Index line) const {
    const Axis &layers = geometry_.batch.back(), &rows = geometry_.rows;
    const Index row = line % rows.target_size, layer = line / rows.target_size % layers.target_size;
    const Planes plane(outer_, line / rows.target_size / layers.target_size);
    return {plane.source, plane.target + layer * layers.target_stride + row * rows.target_stride, layer, row};
  }

  void run_band(Index first, const char* source, char* target, char* pairs, char* results, char* staged,
                char* scratch) const {
    const Index count = std::min(band_, lines_ - first);
    for (Index i = 0; i < count; i++) sum_rows(place_of(first + i), source, pairs + 2 * i * pitch_);
    std::memset(pairs + 2 * count * pitch_, 0, 2 * (band_ - count) * pitch_);
    if (column_step_) column_step_->run(pairs, results, nullptr, scratch);
    const Index pitch = column_step_ ? target_pitch_ : pitch_;
    const bool is_dense = has_dense_target_rows(geometry_);
    const Box box = {1, geometry_.columns.target_size, geometry_.channels.target_size, 0, target_spacing(geometry_)};
    for (Index i = 0; i < count; i++) {
      const char* sums = (column_step_ ? results : pairs) + 2 * i * pitch;
      char* row = target + place_of(first + i).target;
      convert_line_(finish_, sums, sums + pitch, is_dense ? row : staged, target_length_);
      if (!is_dense) staging_.store(staged, row, box, nullptr);
    }
  }

  // The rows are added in blocks, which keeps a long sum of floats accurate.
  void sum_rows(Place place, const char* source, char* pair) const {
    const Runs layers = layers_.from(place.layer), rows = rows_.from(place.row);
    const auto weight = [](Runs table, Index k) {
      return static_cast<const double*>(table.weights)[table.runs->offset + k * table.step];
    };
    ValidSums job;
    job.sums = pair, job.totals = pair + pitch_, job.length = source_length_, job.nodata = nodata_;
    for (Index i = 0; i < layers.runs->count; i++) {
      const char* layer = source + place.source + (layers.runs->first + i) * geometry_.batch.back().source_stride;
      for (Index j = 0; j < rows.runs->count; j++) {
        if (job.count == kMostValidLines) {
          sum_valid_lines_(job);
          job.count = 0, job.adds = true;
        }
        job.lines[job.count] = layer + (rows.runs->first + j) * geometry_.rows.source_stride;
        job.weights[job.count] = weight(layers, i) * weight(rows, j);
        job.count += job.weights[job.count] != 0;  // A tap of weight zero is not read, so an inf there cannot spread.
      }
    }
    sum_valid_lines_(job);
  }

  const Geometry geometry_;
  const std::vector<Axis> outer_;
  const Table layers_, rows_;
  const double nodata_;
  const Converting finish_;
  void (*const sum_valid_lines_)(const ValidSums&);
  const ConvertLine convert_line_;
  const Staging staging_;
  const Index lines_, source_length_, target_length_, pitch_, target_pitch_, band_;
  const double cycles_;
  std::unique_ptr<Step> column_step_;  // null where the columns stay as they are
};

}  // namespace

std::unique_ptr<Step> prepare_masked_sums(const Kernels& kernels, const Geometry& geometry, const Taps& layers,
                                          const Taps& rows, const Taps& columns, double nodata,
                                          const Converting& finish) {
  return std::make_unique<MaskedSums>(kernels, geometry, layers, rows, columns, nodata, finish);
}

}  // namespace cupool
