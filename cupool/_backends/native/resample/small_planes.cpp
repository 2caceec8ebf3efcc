// Planes whose rows are too short for vectors: each lane gets a whole plane.
//
// An item of work is one plane for each lane. They are transposed into a tile, whose rows are then long lines. The
// column pass sees all rows of the result as one line, and transposes it back.
#include "resample/methods.h"
#include "runtime/threads.h"
#include "runtime/views.h"

namespace cupool {
namespace {

// The table that applies `columns` to each of `rows` rows laid end to end.
ColumnPass for_rows_end_to_end(const Problem& problem, const Strip& plane) {
  const Taps& columns = problem.columns;
  std::vector<int64_t> first, count, offset;
  for (Index row = 0; row < problem.rows.out_size; row++) {
    for (Index i = 0; i < columns.out_size; i++) {
      first.push_back(row * columns.in_size + columns.first[i]);
      count.push_back(columns.count[i]);
      offset.push_back(columns.offset[i]);
    }
  }
  const Taps taps = {plane.inputs,  plane.outputs,   first.data(),         count.data(),
                     offset.data(), columns.weights, columns.weight_count, columns.step};
  const Geometry& geometry = problem.geometry;
  return {problem.kernels,
          ColumnMethod::kTile,
          taps,
          1,
          {plane},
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
        tile_row_bytes_(row_length_ * lanes_ * accumulator_bytes(geometry_.source_type)),
        plane_{0, problem.rows.out_size * problem.columns.out_size, 0, problem.rows.out_size * problem.columns.in_size},
        rows_(problem.rows, geometry_.source_type),
        columns_(for_rows_end_to_end(problem, plane_)),
        source_tile_at_(layout_.reserve(problem.rows.in_size * tile_row_bytes_)),
        summed_tile_at_(layout_.reserve(problem.rows.out_size * tile_row_bytes_)),
        divide_line_(problem.kernels.typed[geometry_.target_type].divide_line) {
    if (!problem.divides) return;
    for (const float row : problem.row_divisors->values) {
      for (const float column : problem.column_divisors->values)
        divisors_.insert(divisors_.end(), geometry_.channels.source_size, row * column);
    }
    sums_stride_ = BufferLayout::padded(divisors_.size() * sizeof(float));
    sums_at_ = layout_.reserve(lanes_ * sums_stride_);
    divisors_.resize(divisors_.size() + lanes_, 1);
  }

  const char* method() const override { return "small planes"; }
  Index table_size() const override { return rows_.size() + columns_.table_size() + bytes_of(divisors_); }

  void run(const char* source, char* target, char*, char*) const override {
    const Index all_planes = plane_count(geometry_.batch), length = geometry_.rows.source_size * row_length_;
    const Index ahead = geometry_.batch.empty() ? 0 : lanes_ * geometry_.batch.back().source_stride;
    parallel_for(divide_up(all_planes, lanes_), cycles_, [&](Index begin, Index end) {
      char* buffer = layout_.thread_buffer();
      Planes planes(geometry_.batch, begin * lanes_);
      for (Index item = begin; item < end; item++) {
        LineBatch batch;
        char* targets[LineBatch::kMostLines];
        for (Index lane = 0; lane < lanes_; lane++) {
          batch.sources[lane] = source + planes.source;
          targets[lane] = target + planes.target;
          batch.targets[lane] = divisors_.empty() ? targets[lane] : buffer + sums_at_ + lane * sums_stride_;
          batch.upcoming[lane] = address_of(batch.sources[lane]) + ahead;
          if (item * lanes_ + lane + 1 < all_planes) planes.advance();  // spare lanes do the last plane again
        }
        Lines lines = {batch.sources,
                       batch.targets,
                       lanes_,
                       length,
                       plane_.outputs * geometry_.channels.source_size,
                       batch.upcoming,
                       length * geometry_.source_bytes};
        load_tile_(lines, buffer + source_tile_at_);
        sum_rows_({buffer + source_tile_at_, tile_row_bytes_, buffer + summed_tile_at_, tile_row_bytes_, rows_.from(0),
                   geometry_.rows.target_size, row_length_ * lanes_});
        lines.upcoming_bytes = 0;
        columns_.sum_tile(0, lines, buffer + summed_tile_at_);
        for (Index lane = 0; lane < lanes_ && !divisors_.empty(); lane++) {
          divide_line_(reinterpret_cast<float*>(batch.targets[lane]), divisors_.data(), 1, lines.target_length,
                       targets[lane]);
        }
      }
    });
  }

 private:
  const Geometry geometry_;
  const double cycles_;
  void (*const load_tile_)(const Lines&, void*);
  void (*const sum_rows_)(const LineSums&);
  const Index lanes_, row_length_, tile_row_bytes_;
  const Strip plane_;
  const Table rows_;
  const ColumnPass columns_;
  BufferLayout layout_;
  const Index source_tile_at_, summed_tile_at_;
  const decltype(TypedKernels::divide_line) divide_line_;
  std::vector<float> divisors_;  // for each element of a target plane; empty unless the sums are divided
  Index sums_at_ = 0, sums_stride_ = 0;
};

}  // namespace

std::unique_ptr<Step> prepare_small_planes(const Problem& problem, double cycles) {
  return std::make_unique<SmallPlanes>(problem, cycles);
}

}  // namespace cupool
