#include "resample/row_pass.h"

#include <cmath>

namespace cupool {
namespace {

// Strided rows are copied together this many at a time.
constexpr Index kPackedRows = 8;
// A long run is read this many rows at a time: prefetchers lose track of more.
constexpr Index kMostStreams = 16;
// The sums of so few parts of a run are added in the work type, and those of more in double.
constexpr Index kMostParts = 6;
// Reading this much takes about as long as memory takes to answer.
constexpr Index kBytesInFlight = 2048;
// Where the next output's rows have more bytes than this, they would push this one's out of the cache. The prefetching
// then runs along the rows being read.
constexpr Index kMostBytesInFlight = 16384;
constexpr Index kAheadAlongLine = 512;

}  // namespace

RowPass::RowPass(const Kernels& kernels, const Geometry& geometry, const Taps& taps, Weighting weighting,
                 Index channels, Index longest_line, BufferLayout& layout)
    : work_(work_kernels(kernels, geometry.source_type)),
      sum_lines_(weighting.is_integer ? kernels.bytes.sum_lines : kernels.typed[geometry.source_type].sum_lines_from),
      add_lines_(kernels.typed[work_type(geometry.source_type)].sum_lines_to),
      type_(geometry.source_type),
      table_(taps, geometry.source_type, weighting),
      row_stride_(geometry.rows.source_stride),
      bytes_(geometry.source_bytes),
      spacing_(source_spacing(geometry)),
      is_dense_(has_dense_source_rows(geometry) && channels == geometry.channels.source_size),
      is_long_(!weighting.is_integer && *std::max_element(taps.count, taps.count + taps.out_size) > kLongestRun) {
  const double ratio = double(taps.in_size) / taps.out_size;
  const Index line_bytes = longest_line * bytes_;
  fresh_ = Index(std::ceil(ratio));
  if (fresh_ * line_bytes > kMostBytesInFlight && line_bytes >= 4 * kAheadAlongLine) {
    ahead_ = kAheadAlongLine;
  } else {
    const Index outputs_ahead = divide_up(kBytesInFlight, fresh_ * line_bytes);
    ahead_ = std::max<Index>(std::lround(outputs_ahead * ratio), 1) * row_stride_;
  }
  if (!is_worth_prefetching(geometry)) fresh_ = 0;

  if (!is_dense_) {
    packed_stride_ = BufferLayout::padded(longest_line * bytes_);
    packed_at_ = layout.reserve(kPackedRows * packed_stride_);
  }
  if (is_dense_ && !is_long_) return;
  part_stride_ = BufferLayout::padded(longest_line * work_bytes(type_));
  parts_at_ = layout.reserve(kMostParts * part_stride_);
  totals_at_ = layout.reserve(longest_line * sizeof(double));
}

void RowPass::run(Piece piece, Index first_row, Index rows, char* lines, Index line_stride, char* buffer) const {
  if (is_dense_ && !is_long_) {
    LineSums job = {piece.corner, row_stride_, lines, line_stride, table_.from(first_row), rows, 0};
    job.length = piece.columns * piece.channels;
    job.ahead = ahead_;
    job.fresh = fresh_;
    return sum_lines_(job);
  }
  for (Index i = 0; i < rows; i++) sum_in_runs(piece, first_row + i, lines + i * line_stride, buffer);
}

void RowPass::sum_in_runs(Piece piece, Index row, char* line, char* buffer) const {
  const Run whole = table_.runs[row];
  const Index length = piece.columns * piece.channels, at_once = is_dense_ ? kMostStreams : kPackedRows;
  double* totals = reinterpret_cast<double*>(buffer + totals_at_);
  Run part = {};
  LineSums job = {piece.corner, row_stride_, line, 0, table_.from(row), 1, length};
  job.taps.runs = &part;
  if (is_dense_ && fresh_ > 0) {
    job.ahead = kAheadAlongLine;
    job.fresh = at_once;
  }

  const auto sum_from = [&](Index k) {
    part = {int32_t(whole.first + k), int32_t(std::min(at_once, whole.count - k)), whole.offset + k * job.taps.step};
    if (!is_dense_) {
      char* packed = buffer + packed_at_;
      for (Index i = 0; i < part.count; i++) {
        copy_piece(piece.corner + (part.first + i) * row_stride_, spacing_, packed + i * packed_stride_,
                   dense_spacing(piece.channels, bytes_), piece.columns, piece.channels, bytes_);
      }
      job.source = packed;
      job.source_stride = packed_stride_;
      job.origin = part.first;
    }
    sum_lines_(job);
  };

  if (whole.count <= at_once) return sum_from(0);
  if (const Index parts = divide_up(whole.count, at_once); parts <= kMostParts) {
    for (Index i = 0; i < parts; i++) {
      job.target = buffer + parts_at_ + i * part_stride_;
      sum_from(i * at_once);
    }
    return sum_alike(add_lines_, type_, buffer + parts_at_, part_stride_, parts, line, length, 1);
  }
  std::fill_n(totals, length, 0);
  for (Index k = 0; k < whole.count; k += at_once) {
    sum_from(k);
    work_.add_to_totals(line, length, totals);
  }
  work_.round_totals(totals, length, line);
}

}  // namespace cupool
