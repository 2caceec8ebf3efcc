#include "row_pass.h"

#include <cmath>

namespace cupool {
namespace {

// Strided rows are copied together this many at a time.
constexpr Index kPackedRows = 8;
// Reading this much takes about as long as memory takes to answer.
constexpr Index kBytesInFlight = 2048;

}  // namespace

Prefetching::Prefetching(const Taps& taps, Index stride, Index line_bytes) {
  const double ratio = double(taps.in_size) / taps.out_size;
  fresh = Index(std::ceil(ratio));
  const Index outputs = divide_up(kBytesInFlight, fresh * line_bytes);
  ahead = std::max<Index>(std::lround(outputs * ratio), 1) * stride;
}

RowPass::RowPass(const Kernels& kernels, const Geometry& geometry, const Taps& taps, Weighting weighting,
                 Index channels, Index longest_line, BufferLayout& layout)
    : work_(work_kernels(kernels, geometry.source_type)),
      sum_lines_(weighting.is_integer ? kernels.bytes.sum_lines : kernels.typed[geometry.source_type].sum_lines_from),
      table_(taps, geometry.source_type, weighting),
      row_stride_(geometry.rows.source_stride),
      bytes_(geometry.source_bytes),
      spacing_(source_spacing(geometry)),
      is_dense_(has_dense_source_rows(geometry) && channels == geometry.channels.source_size),
      is_long_(*std::max_element(taps.count, taps.count + taps.out_size) > kLongestRun) {
  const Prefetching prefetching(taps, row_stride_, longest_line * bytes_);
  ahead_ = prefetching.ahead;
  fresh_ = prefetching.fresh;
  if (!is_dense_) {
    packed_stride_ = BufferLayout::padded(longest_line * bytes_);
    packed_at_ = layout.reserve(kPackedRows * packed_stride_);
  }
  if (!is_dense_ || is_long_) totals_at_ = layout.reserve(longest_line * sizeof(double));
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
  const Index length = piece.columns * piece.channels, at_once = is_dense_ ? kLongestRun : kPackedRows;
  double* totals = reinterpret_cast<double*>(buffer + totals_at_);
  Run part = {};
  LineSums job = {piece.corner, row_stride_, line, 0, table_.from(row), 1, length};
  job.taps.runs = &part;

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
  std::fill_n(totals, length, 0);
  for (Index k = 0; k < whole.count; k += at_once) {
    sum_from(k);
    work_.add_to_totals(line, length, totals);
  }
  work_.round_totals(totals, length, line);
}

}  // namespace cupool
