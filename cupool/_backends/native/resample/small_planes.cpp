// Planes whose rows are too short for vectors: each lane gets a plane of its own.
//
// An item of work is a band of rows of one plane for each lane. They are transposed into a tile, whose rows are then
// long lines. The column pass sees all rows of the result as one line, and transposes it back.
#include <set>

#include "resample/methods.h"
#include "runtime/threads.h"
#include "runtime/views.h"

namespace cupool {
namespace {

// The different numbers of rows that the bands make, in order.
std::vector<Index> heights_of(const std::vector<Strip>& bands) {
  std::set<Index> heights;
  for (const Strip& band : bands) heights.insert(band.outputs);
  return {heights.begin(), heights.end()};
}

// Applies the columns' table to rows that are laid end to end. It has a strip for each height.
ColumnPass for_rows_end_to_end(const Problem& problem, const std::vector<Index>& heights) {
  const Taps& columns = problem.columns;
  std::vector<Strip> strips;
  for (const Index height : heights) strips.push_back({0, height * columns.out_size, 0, height * columns.in_size});
  const Geometry& geometry = problem.geometry;
  return {problem.kernels,
          ColumnMethod::kTile,
          OwnedTaps::repeated(columns, heights.back()),
          1,
          strips,
          geometry.channels.source_size,
          geometry.source_type,
          problem.divides ? kFloat32 : geometry.target_type};
}

class SmallPlanes final : public Step {
 public:
  SmallPlanes(const Problem& problem, double cycles)
      : geometry_(problem.geometry),
        cycles_(cycles),
        load_tile_(problem.kernels.typed[geometry_.source_type].load_tile),
        sum_rows_(problem.kernels.typed[accumulator_type(geometry_.source_type)].sum_lines_to),
        lanes_(accumulator_kernels(problem.kernels, geometry_.source_type).lanes),
        row_length_(geometry_.columns.source_size * geometry_.channels.source_size),
        target_length_(geometry_.columns.target_size * geometry_.channels.source_size),
        tile_row_bytes_(row_length_ * lanes_ * accumulator_bytes(geometry_.source_type)),
        bands_(cut_into_strips(problem.rows, band_limits(problem))),
        heights_(heights_of(bands_)),
        rows_(problem.rows, geometry_.source_type),
        columns_(for_rows_end_to_end(problem, heights_)),
        summed_tile_at_(layout_.reserve(heights_.back() * tile_row_bytes_)),
        divide_line_(problem.kernels.typed[geometry_.target_type].divide_line) {
    Index most_inputs = lanes_;  // A tile has at least so many vectors.
    for (const Strip& band : bands_) most_inputs = std::max(most_inputs, band.inputs);
    source_tile_at_ = layout_.reserve(most_inputs * tile_row_bytes_);
    if (!problem.divides) return;
    for (const float row : problem.row_divisors->values) {
      for (const float column : problem.column_divisors->values)
        divisors_.insert(divisors_.end(), geometry_.channels.source_size, row * column);
    }
    sums_stride_ = BufferLayout::padded(heights_.back() * target_length_ * sizeof(float));
    sums_at_ = layout_.reserve(lanes_ * sums_stride_);
    divisors_.resize(divisors_.size() + lanes_, 1);
  }

  const char* method() const override { return "small planes"; }
  Index table_size() const override {
    return bytes_of(bands_) + rows_.size() + columns_.table_size() + bytes_of(divisors_);
  }

  void run(const char* source, char* target, char*, char*) const override {
    const Index all_planes = plane_count(geometry_.batch), bands = bands_.size();
    parallel_for(divide_up(all_planes, lanes_) * bands, cycles_, [&](Index begin, Index end) {
      char* buffer = layout_.thread_buffer();
      Planes planes(geometry_.batch, begin / bands * lanes_);
      for (Index first_plane = begin / bands * lanes_, band = begin % bands; begin < end; first_plane += lanes_) {
        LineBatch corners;
        for (Index lane = 0; lane < lanes_; lane++) {
          corners.sources[lane] = source + planes.source;
          corners.targets[lane] = target + planes.target;
          if (first_plane + lane + 1 < all_planes) planes.advance();  // Spare lanes do the last plane again.
        }
        for (; band < bands && begin < end; begin++) run_band(bands_[band++], corners, buffer);
        band = 0;
      }
    });
  }

 private:
  void run_band(const Strip& band, const LineBatch& corners, char* buffer) const {
    const Index source_row = row_length_ * geometry_.source_bytes, target_row = target_length_ * geometry_.target_bytes;
    const Index next_planes = geometry_.batch.empty() ? 0 : lanes_ * geometry_.batch.back().source_stride;
    const Index ahead =
        &band == &bands_.back() ? next_planes - band.first_input * source_row : band.inputs * source_row;
    LineBatch batch;
    for (Index lane = 0; lane < lanes_; lane++) {
      batch.sources[lane] = corners.sources[lane] + band.first_input * source_row;
      batch.targets[lane] = divisors_.empty() ? corners.targets[lane] + band.first_output * target_row
                                              : buffer + sums_at_ + lane * sums_stride_;
      batch.upcoming[lane] = address_of(batch.sources[lane]) + ahead;
    }
    Lines lines = {
        batch.sources,  batch.targets,           lanes_, band.inputs * row_length_, band.outputs * target_length_,
        batch.upcoming, band.inputs * source_row};
    load_tile_(lines, buffer + source_tile_at_);
    for (Index lane = 0; lane < lanes_ && is_prefetched_; lane++)
      prefetch_bytes(batch.targets[lane], band.outputs * target_row);
    sum_rows_({buffer + source_tile_at_, tile_row_bytes_, buffer + summed_tile_at_, tile_row_bytes_,
               rows_.from(band.first_output), band.outputs, row_length_ * lanes_, band.first_input});
    lines.upcoming_bytes = 0;
    const Index height = std::lower_bound(heights_.begin(), heights_.end(), band.outputs) - heights_.begin();
    columns_.sum_tile(height, lines, buffer + summed_tile_at_);
    for (Index lane = 0; lane < lanes_ && !divisors_.empty(); lane++) {
      divide_line_(reinterpret_cast<float*>(batch.targets[lane]), &divisors_[band.first_output * target_length_], 1,
                   lines.target_length, corners.targets[lane] + band.first_output * target_row);
    }
  }

  const Geometry geometry_;
  const double cycles_;
  void (*const load_tile_)(const Lines&, void*);
  void (*const sum_rows_)(const LineSums&);
  const Index lanes_, row_length_, target_length_, tile_row_bytes_;
  const std::vector<Strip> bands_;
  const std::vector<Index> heights_;
  const Table rows_;
  const ColumnPass columns_;
  BufferLayout layout_;
  const Index summed_tile_at_;
  const DivideLine divide_line_;
  const bool is_prefetched_ = is_worth_prefetching(geometry_);
  std::vector<float> divisors_;  // for each element of a target plane; empty unless the sums are divided
  Index source_tile_at_, sums_at_ = 0, sums_stride_ = 0;
};

}  // namespace

StripLimits band_limits(const Problem& problem) {
  const Index channels = problem.geometry.channels.source_size;
  const Index longer = std::max(problem.columns.in_size, problem.columns.out_size) * channels;
  return {kLargestBand / longer, kLargestBand / (problem.columns.in_size * channels)};
}

std::unique_ptr<Step> prepare_small_planes(const Problem& problem, double cycles) {
  return std::make_unique<SmallPlanes>(problem, cycles);
}

}  // namespace cupool
