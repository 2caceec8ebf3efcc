#include "resample/vertical/rolling_rows.h"

namespace cupool {
namespace {

// The processor's own prefetching does well along a few rows of at least a page, with a little help. Shorter rows are
// prefetched a call ahead, in the order of memory if nothing lies between them.
constexpr Index kShortestStream = 4096, kMostStreams = 10, kAheadAlongRow = 384;
constexpr Index kMostBytesAtOnce = 1 << 16;
// Two sums cost little to carry, and wait for their rows unless the prefetched ones stay in the first-level cache.
constexpr Index kMostBytesOfTwoSums = 12 << 10;
// Of the weights. With more zeros, as where windows barely overlap, the plain sums are faster.
constexpr double kLeastUsedShare = 0.7;

// Where a segment starts. The first `sums` lie in the first output's run, and each later one ends the next output's.
Index bound(const Taps& taps, Index sums, Index segment) {
  const Index output = std::max<Index>(segment - sums, 0), stop = taps.first[output] + taps.count[output];
  return segment < std::min(sums, taps.out_size) ? std::min<Index>(taps.first[segment], stop) : stop;
}

}  // namespace

RollingRows::Shape::Shape(const Taps& taps) {
  const auto stop = [&](Index i) { return taps.first[i] + taps.count[i]; };
  Index most = 2;
  for (Index i = 0, oldest = 0; i < taps.out_size; i++) {
    const bool follows = i == 0 || (taps.first[i] >= taps.first[i - 1] && taps.first[i] <= stop(i - 1) &&
                                    stop(i) >= stop(i - 1) && stop(i) - stop(i - 1) <= kLongestRun);
    if (taps.count[i] == 0 || !follows) return;
    while (stop(oldest) <= taps.first[i]) oldest++;
    most = std::max(most, i - oldest + 1);
  }
  if (most > kMostRollingSums) return;
  const Index rounded = most <= 4 ? most : kMostRollingSums;
  for (Index i = 1; i <= rounded; i++) {
    if (bound(taps, rounded, i) - bound(taps, rounded, i - 1) > kLongestRun) return;
  }
  Index used = 0;
  for (Index i = 0; i < taps.out_size; i++) {
    for (Index k = 0; k < taps.count[i]; k++) used += taps.weight(i, k) != 0;
  }
  if (used >= kLeastUsedShare * rounded * (stop(taps.out_size - 1) - taps.first[0])) sums = rounded;
}

Index RollingRows::Shape::outputs_at_once(const Geometry& geometry, const Summary& rows, Index line_bytes) const {
  const Index most_bytes = sums == 2 ? kMostBytesOfTwoSums : kMostBytesAtOnce;
  const Index most_rows = line_bytes >= kShortestStream ? kMostStreams : most_bytes / line_bytes;
  return rows.longest > kLongestRun
             ? 1
             : std::clamp<Index>(most_rows * geometry.rows.target_size / rows.needed, 1, kMostRollingSegments);
}

RollingRows::RollingRows(const Kernels& kernels, const Geometry& geometry, const Taps& taps, const Summary& summary,
                         Index longest_line, BufferLayout& layout)
    : roll_lines_(kernels.typed[geometry.source_type].roll_lines),
      shape_(taps),
      row_stride_(geometry.rows.source_stride),
      bytes_(geometry.source_bytes),
      weight_bytes_(accumulator_bytes(geometry.source_type)),
      block_bytes_(shape_.vectors() * accumulator_kernels(kernels, geometry.source_type).lanes * bytes_),
      at_once_(shape_.outputs_at_once(geometry, summary, longest_line * bytes_)),
      restarts_(summary.longest > kLongestRun),
      carried_at_(layout.reserve((shape_.sums - 1) * round_up(longest_line, block_bytes_ / bytes_) * weight_bytes_)) {
  for (Index i = 0; i < shape_.sums + taps.out_size; i++) bounds_.push_back(int32_t(bound(taps, shape_.sums, i)));
  for (size_t i = 1; i < bounds_.size(); i++) heights_.push_back(bounds_[i] - bounds_[i - 1]);
  geometry.source_type == kFloat64 ? lay_out_weights<double>(taps) : lay_out_weights<float>(taps);
}

template <class Accumulator>
void RollingRows::lay_out_weights(const Taps& taps) {
  const Index sums = shape_.sums;
  weights_.resize((bounds_.back() - bounds_[0]) * sums * sizeof(Accumulator));
  has_zero_.resize(taps.out_size);
  for (Index output = 0; output < taps.out_size; output++) {
    for (Index segment = output; segment < output + sums; segment++) {
      for (Index row = bounds_[segment]; row < bounds_[segment + 1]; row++) {
        const Accumulator weight = row < taps.first[output] ? 0 : taps.weight(output, row - taps.first[output]);
        write_as(&weights_[((row - bounds_[0]) * sums + output - segment + sums - 1) * sizeof weight], weight);
        has_zero_[output] |= weight == 0;
      }
    }
  }
}

uint32_t RollingRows::roll(SourcePiece piece, Index first_segment, Index segments, RollingSums& job) const {
  const Index top = bounds_[first_segment], rows = bounds_[first_segment + segments] - top;
  const Index line_bytes = job.length * bytes_;
  job.source = piece.corner + (rows ? top * row_stride_ : 0);
  job.rows = &heights_[first_segment];
  job.segments = segments;
  job.weights = weights_.data() + (top - bounds_[0]) * shape_.sums * weight_bytes_;
  const bool is_stream = line_bytes >= kShortestStream && rows <= 2 * kMostStreams;
  const bool is_in_order = !is_stream && row_stride_ == line_bytes;
  job.ahead = is_stream ? kAheadAlongRow : rows * row_stride_;
  job.ahead_for_row = is_in_order ? block_bytes_ : row_stride_;
  job.ahead_for_block = is_in_order ? rows * block_bytes_ : block_bytes_;
  return roll_lines_(job);
}

void RollingRows::run(SourcePiece piece, Index first_row, Index rows, char* lines, Index line_stride, char* buffer,
                      bool goes_on, const RowPass& careful) const {
  RollingSums job = {};
  job.source_stride = row_stride_, job.length = piece.columns * piece.channels;
  job.sums = shape_.sums, job.restarts = restarts_, job.carried = buffer + carried_at_;
  // The segments above end the runs of outputs that are not wanted, whose lines the first wanted one overwrites.
  job.target = lines;
  for (Index i = 0; i < shape_.sums - 1 && !goes_on; i++) roll(piece, first_row + i, 1, job);

  job.target_stride = line_stride;
  for (Index done = 0; done < rows; done += at_once_) {
    const Index count = std::min(at_once_, rows - done);
    const char* has_zero = &has_zero_[first_row + done];
    job.target = lines + done * line_stride;
    job.seeks_nans = std::count(has_zero, has_zero + count, true);
    const uint32_t nans = roll(piece, first_row + done + shape_.sums - 1, count, job);
    for (Index i = 0; nans && i < count; i++) {
      if (has_zero[i] && nans >> i & 1)
        careful.run(piece, first_row + done + i, 1, job.target + i * line_stride, 0, buffer);
    }
  }
}

}  // namespace cupool
