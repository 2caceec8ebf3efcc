// Copies the chosen rows and columns, a *pixel* at a time: all channels where they are dense, else one element.
//
// An item of work is one strip of one output row. A row that repeats the one before it is copied from that.
#include <cstring>

#include "threads.h"
#include "views.h"

namespace cupool {
namespace {

// The row before is still in the cache after this many bytes.
constexpr Index kStripBytes = 32768;
constexpr double kCyclesForEachPixel = 1, kCyclesForEachByte = 0.1;

struct Pixels {
  const char* source;
  Index source_stride;
  const int32_t* columns;
  char* target;
  Index target_stride;
  Index count, bytes;
};

// A pixel of kPiece to 2 * kPiece bytes is two copies of a fixed size, which may overlap.
template <Index kPiece, bool kIsOnePiece>
void copy_pixels(Pixels job) {
  const Index second = job.bytes - kPiece;
#pragma GCC unroll 4
  for (Index i = 0; i < job.count; i++) {
    const char* source = job.source + job.columns[i] * job.source_stride;
    char* target = job.target + i * job.target_stride;
    std::memcpy(target, source, kPiece);
    if (!kIsOnePiece) std::memcpy(target + second, source + second, kPiece);
  }
}

void copy_large_pixels(Pixels job) {
  for (Index i = 0; i < job.count; i++) {
    std::memcpy(job.target + i * job.target_stride, job.source + job.columns[i] * job.source_stride, job.bytes);
  }
}

using CopyPixels = void (*)(Pixels);

template <Index kPiece = 1>
CopyPixels copier_for(Index bytes) {
  if (bytes == kPiece) return copy_pixels<kPiece, true>;
  if (bytes < 2 * kPiece) return copy_pixels<kPiece, false>;
  if constexpr (kPiece < 32) return copier_for<2 * kPiece>(bytes);
  return copy_large_pixels;
}

class Gather final : public Step {
 public:
  Gather(const Geometry& geometry, const int64_t* rows, const int64_t* columns)
      : geometry_(geometry),
        rows_(rows, rows + geometry.rows.target_size),
        columns_(columns, columns + geometry.columns.target_size) {
    const Axis& channels = geometry.channels;
    const Index bytes = geometry.source_bytes, all_channels = channels.source_size * bytes;
    const bool has_dense_channels = channels.source_stride == bytes && channels.target_stride == bytes;
    pixel_bytes_ = has_dense_channels ? all_channels : bytes;
    pixels_in_column_ = all_channels / pixel_bytes_;
    copy_pixels_ = copier_for(pixel_bytes_);
    strip_ = even_piece(columns_.size(), divide_up(kStripBytes, all_channels));
    is_target_dense_ = has_dense_target_rows(geometry);
    copies_whole_rows_ = is_target_dense_ && has_dense_source_rows(geometry);
    for (size_t i = 0; i < columns_.size(); i++) copies_whole_rows_ &= columns_[i] == columns_[0] + Index(i);
  }

  const char* method() const override { return "gather"; }
  Index table_size() const override { return bytes_of(rows_) + bytes_of(columns_); }

  void run(const char* source, char* target, char*) const override {
    const Index rows = rows_.size(), all_rows = plane_count(geometry_.batch) * rows, columns = columns_.size();
    const double cycles =
        double(all_rows) * columns * pixels_in_column_ * (kCyclesForEachPixel + pixel_bytes_ * kCyclesForEachByte);
    parallel_for(divide_up(columns, strip_) * all_rows, cycles, [&](Index begin, Index end) {
      Planes planes(geometry_.batch, begin % all_rows / rows);
      Index row = begin % rows, left_in_strip = all_rows - begin % all_rows, column = begin / all_rows * strip_;
      for (Index item = begin; item < end; item++) {
        const bool is_repeat = item > begin && row > 0 && rows_[row] == rows_[row - 1];
        copy_row(source + planes.source, target + planes.target, row, column, is_repeat);
        if (++row == rows) {
          row = 0;
          planes.advance();
        }
        if (--left_in_strip == 0) {
          left_in_strip = all_rows;
          column += strip_;
        }
      }
    });
  }

 private:
  void copy_row(const char* source, char* target, Index row, Index column, bool is_repeat) const {
    const Axis &rows = geometry_.rows, &columns = geometry_.columns, &channels = geometry_.channels;
    const Index count = std::min(strip_, columns.target_size - column);
    const Index dense_bytes = count * pixels_in_column_ * pixel_bytes_;
    source += rows_[row] * rows.source_stride;
    target += row * rows.target_stride + column * columns.target_stride;
    if (is_repeat && is_target_dense_) {
      std::memcpy(target, target - rows.target_stride, dense_bytes);
    } else if (copies_whole_rows_) {
      std::memcpy(target, source + columns_[column] * columns.source_stride, dense_bytes);
    } else if (pixels_in_column_ > count) {
      for (Index i = 0; i < count; i++) {
        copy_piece(source + columns_[column + i] * columns.source_stride, source_spacing(geometry_),
                   target + i * columns.target_stride, target_spacing(geometry_), 1, pixels_in_column_, pixel_bytes_);
      }
    } else {
      for (Index i = 0; i < pixels_in_column_; i++) {
        copy_pixels_({source + i * channels.source_stride, columns.source_stride, columns_.data() + column,
                      target + i * channels.target_stride, columns.target_stride, count, pixel_bytes_});
      }
    }
  }

  const Geometry geometry_;
  const std::vector<int32_t> rows_, columns_;
  Index pixel_bytes_, pixels_in_column_, strip_;
  CopyPixels copy_pixels_;
  bool is_target_dense_, copies_whole_rows_;
};

}  // namespace

std::unique_ptr<Step> prepare_gather(const Geometry& geometry, const int64_t* rows, const int64_t* columns) {
  return std::make_unique<Gather>(geometry, rows, columns);
}

}  // namespace cupool
