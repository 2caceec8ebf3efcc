#include "resample/vertical/row_pass.h"

#include <cmath>

namespace cupool {
namespace {

// Strided rows are copied together this many at a time.
constexpr Index kPackedRows = 8;
// A long run is read this many rows at a time: prefetchers lose track of more.
constexpr Index kMostStreams = 16;
// The sums of so few parts of a run are added in the accumulator type, and those of more in double.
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
    : accumulator_(accumulator_kernels(kernels, geometry.source_type)),
      sum_lines_(weighting.is_integer ? kernels.bytes.sum_lines : kernels.typed[geometry.source_type].sum_lines_from),
      add_lines_(kernels.typed[accumulator_type(geometry.source_type)].sum_lines_to),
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
  part_stride_ = BufferLayout::padded(longest_line * accumulator_bytes(type_));
  parts_at_ = layout.reserve(kMostParts * part_stride_);
  totals_at_ = layout.reserve(longest_line * sizeof(double));
}

void RowPass::run(SourcePiece piece, Index first_row, Index rows, char* lines, Index line_stride, char* buffer) const {
  if (is_dense_ && !is_long_) {
    LineSums job = {piece.corner, row_stride_, lines, line_stride, table_.from(first_row), rows, 0};
    job.length = piece.columns * piece.channels;
    job.ahead = ahead_;
    job.fresh = fresh_;
    return sum_lines_(job);
  }
  for (Index i = 0; i < rows; i++) sum_in_runs(piece, first_row + i, lines + i * line_stride, buffer);
}

Index RowPass::rows_at_once() const { return is_dense_ ? kMostStreams : kPackedRows; }

// Sums as many of an output row's taps as are read at once.
void RowPass::sum_part(SourcePiece piece, Index row, Index first_tap, char* line, char* buffer) const {
  LineSums job = {piece.corner, row_stride_, line, 0, table_.from(row), 1, piece.columns * piece.channels};
  const Run whole = table_.runs[row];
  const Run part = {int32_t(whole.first + first_tap), int32_t(std::min(rows_at_once(), whole.count - first_tap)),
                    whole.offset + first_tap * job.taps.step};
  job.taps.runs = &part;
  if (!is_dense_) {
    char* packed = buffer + packed_at_;
    for (Index i = 0; i < part.count; i++) {
      copy_piece(piece.corner + (part.first + i) * row_stride_, spacing_, packed + i * packed_stride_,
                 dense_spacing(piece.channels, bytes_), piece.columns, piece.channels, bytes_);
    }
    job.source = packed;
    job.source_stride = packed_stride_;
    job.origin = part.first;
  } else if (fresh_ > 0) {
    job.ahead = kAheadAlongLine;
    job.fresh = kMostStreams;
  }
  sum_lines_(job);
}

void RowPass::sum_in_runs(SourcePiece piece, Index row, char* line, char* buffer) const {
  const Index length = piece.columns * piece.channels, parts = divide_up(table_.runs[row].count, rows_at_once());
  if (parts <= 1) return sum_part(piece, row, 0, line, buffer);
  if (parts <= kMostParts) {
    for (Index i = 0; i < parts; i++)
      sum_part(piece, row, i * rows_at_once(), buffer + parts_at_ + i * part_stride_, buffer);
    return sum_alike(add_lines_, type_, buffer + parts_at_, part_stride_, parts, line, length, 1);
  }
  double* totals = reinterpret_cast<double*>(buffer + totals_at_);
  sum_in_double(piece, row, totals, buffer);
  accumulator_.round_totals(totals, length, line);
}

void RowPass::sum_in_double(SourcePiece piece, Index row, double* totals, char* buffer) const {
  const Index length = piece.columns * piece.channels;
  std::fill_n(totals, length, 0);
  for (Index k = 0; k < table_.runs[row].count; k += rows_at_once()) {
    sum_part(piece, row, k, buffer + parts_at_, buffer);
    accumulator_.add_to_totals(buffer + parts_at_, length, totals);
  }
}

}  // namespace cupool
