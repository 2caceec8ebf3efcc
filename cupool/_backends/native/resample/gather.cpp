// Copies the chosen rows and columns, a *pixel* at a time: all channels where they are dense, else one element.
//
// An item of work is one strip of one output row. A row that repeats the one before it is copied from that.
// Small pixels that lie close together are shuffled into place a vector at a time.
#include <cstring>

#include "resample/column_pass.h"
#include "runtime/threads.h"
#include "runtime/views.h"

namespace cupool {
namespace {

// The row before is still in the cache after this many bytes.
constexpr Index kStripBytes = 32768;
constexpr double kCyclesForEachPixel = 1, kCyclesForEachByte = 0.1;

// Up to this many channels that are not dense are each copied along the row. More are copied a pixel at a time.
constexpr Index kMostChannelsApart = 16;

// Below this, one copy of the next power of two is faster than two that overlap.
constexpr Index kWidestOverrun = 16;

// Bytes. Rows this short take less time than their bookkeeping, so neighbouring planes of one such row are joined.
constexpr Index kLongestJoinedRow = 48, kMostJoinedPlanes = 32;

// A batch of longer rows would not stay in the first-level cache.
constexpr Index kLongestPrefetchedRow = 1024;

// A step of shuffling takes as long as copying this many pixels.
constexpr Index kPixelsForEachStep = 2;
// These bound the table, and the time to make it, which takes as many rows as a row has strips to repay.
constexpr Index kMostSteps = 6, kMostShuffledStrips = 8;

// Rows of up to so many small pixels are copied in one call, which takes less time than looking for repeats.
constexpr Index kMostPixelsInShortRow = 32, kWidestSmallPixel = 32;
// The same where a row might instead be one copy, of a source row or of the row before it.
constexpr Index kMostPixelsInShortCopy = 8;

constexpr int32_t kFirstRow = 0;

struct Pixels {
  const char* source;
  Index source_stride;
  const int32_t* columns;
  char* target;
  Index target_stride;
  Index count, bytes;
  // The same is done for each of these source rows, to target rows that follow each other.
  const int32_t* rows = &kFirstRow;
  Index row_count = 1, source_row_stride = 0, target_row_stride = 0;
};

// A pixel of kPiece to 2 * kPiece bytes is two copies of a fixed size, which may overlap.
template <Index kPiece, bool kIsOnePiece>
void copy_pixels(Pixels job) {
  const Index second = job.bytes - kPiece;
  for (Index row = 0; row < job.row_count; row++) {
    const char* source_row = job.source + job.rows[row] * job.source_row_stride;
    char* target = job.target + row * job.target_row_stride;
#pragma GCC unroll 4
    for (Index i = 0; i < job.count; i++) {
      const char* source = source_row + job.columns[i] * job.source_stride;
      std::memcpy(target + i * job.target_stride, source, kPiece);
      if (!kIsOnePiece) std::memcpy(target + i * job.target_stride + second, source + second, kPiece);
    }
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

// The table that shuffles a row of pixels into a dense one.
class Shuffles {
 public:
  Shuffles() = default;

  // Stays empty where copying each pixel is faster.
  Shuffles(const std::vector<int32_t>& columns, const Geometry& geometry, Index pixel_bytes, Index vector_bytes)
      : length_(columns.size() * geometry.channels.source_size * geometry.source_bytes) {
    const Index channels = geometry.channels.source_size, bytes = geometry.source_bytes;
    const Spacing spacing = source_spacing(geometry);
    const Index across = (geometry.columns.source_size - 1) * spacing.column, within = (channels - 1) * spacing.channel;
    const Index source_bytes = std::abs(across) + std::abs(within) + bytes;
    const Index most_steps = std::min(vector_bytes / pixel_bytes / kPixelsForEachStep, kMostSteps);
    if (most_steps == 0 || length_ < vector_bytes || source_bytes < kSegmentBytes || source_bytes > INT32_MAX) return;
    lowest = std::min<Index>(across, 0) + std::min<Index>(within, 0);
    std::vector<Index> offsets;
    offsets.reserve(length_);
    for (const Index column : columns) {
      for (Index channel = 0; channel < channels; channel++) {
        for (Index i = 0; i < bytes; i++)
          offsets.push_back(column * spacing.column + channel * spacing.channel + i - lowest);
      }
    }
    for (steps_ = 1; steps_ <= most_steps; steps_++) {
      if (try_to_cover(offsets, source_bytes - kSegmentBytes, vector_bytes)) return;
    }
    *this = {};
  }

  bool empty() const { return controls_.empty(); }
  GatherTable table() const { return {length_, steps_, 0, starts_.data(), controls_.data()}; }
  Index size() const { return bytes_of(starts_) + bytes_of(controls_); }

  Index lowest = 0;  // the offset of a source row's lowest byte, from which the table counts

 private:
  // Each segment starts at the earliest byte that its part of the block still lacks.
  bool try_to_cover(const std::vector<Index>& offsets, Index last_start, Index vector_bytes) {
    controls_.assign(round_up(length_, vector_bytes) * steps_, uint8_t(kShuffleZero));
    starts_.resize(controls_.size() / kSegmentBytes);
    for (Index part = 0; part < round_up(length_, vector_bytes); part += kSegmentBytes) {
      const Index in_block = part % vector_bytes, block = part - in_block;
      const Index* wanted = offsets.data() + std::min(block, length_ - vector_bytes) + in_block;
      Index covered = 0;
      for (Index step = 0; step < steps_; step++) {
        const Index at = block * steps_ + step * vector_bytes + in_block;
        Index start = last_start;
        for (Index i = 0; i < kSegmentBytes; i++) start = wanted[i] >= covered ? std::min(start, wanted[i]) : start;
        covered = start + kSegmentBytes;
        starts_[at / kSegmentBytes] = int32_t(start);
        for (Index i = 0; i < kSegmentBytes; i++) {
          if (wanted[i] >= start && wanted[i] < covered) controls_[at + i] = uint8_t(wanted[i] - start);
        }
      }
      if (*std::max_element(wanted, wanted + kSegmentBytes) >= covered) return false;
    }
    return true;
  }

  Index length_ = 0, steps_ = 0;
  std::vector<int32_t> starts_;
  std::vector<uint8_t> controls_;
};

class Gather final : public Step {
 public:
  Gather(const Kernels& kernels, const Geometry& geometry, const int64_t* rows, const int64_t* columns)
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
    const bool is_dense = is_target_dense_ && has_dense_source_rows(geometry);
    if (is_dense && pixel_bytes_ < kWidestOverrun && strip_ == geometry.columns.target_size) {
      Index wider = 1;
      while (wider < pixel_bytes_) wider *= 2;
      copy_with_overrun_ = copier_for(wider);
      while (wider > pixel_bytes_ && overrun_columns_ + 1 < strip_ &&
             columns_[overrun_columns_] + 1 < geometry.columns.source_size)
        overrun_columns_++;
    }
    reverses_pixels_ =
        can_reverse_pixels(source_spacing(geometry), target_spacing(geometry), channels.source_size, bytes);
    if (is_target_dense_) reversal_ = narrow_reversal(source_spacing(geometry), channels.source_size, bytes);
    while (reversal_ && overrun_columns_ < Index(columns_.size()) &&
           (geometry.columns.source_size - columns_[overrun_columns_]) * all_channels >= kSegmentBytes)
      overrun_columns_++;
    copies_whole_rows_ = is_dense;
    for (size_t i = 0; i < columns_.size(); i++) copies_whole_rows_ &= columns_[i] == columns_[0] + Index(i);
    const bool repeats_rows = geometry.rows.target_size > geometry.rows.source_size;
    has_short_rows_ = pixels_in_column_ == 1 && pixel_bytes_ <= kWidestSmallPixel &&
                      geometry.columns.target_size <=
                          (copies_whole_rows_ || repeats_rows ? kMostPixelsInShortCopy : kMostPixelsInShortRow);
    streams_rows_ = copies_whole_rows_ && strip_ * all_channels >= kShortestStreamed && is_too_large_to_cache(geometry);
    const Index rows_in_all = plane_count(geometry.batch) * geometry.rows.target_size;
    const Index longest_row = kStripBytes * std::clamp<Index>(rows_in_all, 1, kMostShuffledStrips);
    if (!is_target_dense_ || copies_whole_rows_ || geometry.columns.target_size * all_channels > longest_row) return;
    gather_lines_ = kernels.gather_lines;
    if (gather_lines_)
      shuffles_ = Shuffles(columns_, geometry, reverses_pixels_ ? all_channels : pixel_bytes_,
                           kernels.floats.lanes * sizeof(float));
    if (!shuffles_.empty()) strip_ = geometry.columns.target_size;
    const Index row_bytes = geometry.columns.target_size * all_channels;
    if (row_bytes <= kLongestPrefetchedRow && is_worth_prefetching(geometry)) prefetched_bytes_ = row_bytes;
  }

  const char* method() const override { return shuffles_.empty() ? "copy pixels" : "shuffle"; }
  Index table_size() const override { return bytes_of(rows_) + bytes_of(columns_) + shuffles_.size(); }

  void run(const char* source, char* target, char*, char*) const override {
    const Index rows = rows_.size(), all_rows = plane_count(geometry_.batch) * rows, columns = columns_.size();
    const double cycles =
        double(all_rows) * columns * pixels_in_column_ * (kCyclesForEachPixel + pixel_bytes_ * kCyclesForEachByte);
    parallel_for(divide_up(columns, strip_) * all_rows, cycles, [&](Index begin, Index end) {
      if (!shuffles_.empty()) return shuffle_rows(source, target, begin, end);
      if (has_short_rows_) return copy_short_rows(source, target, begin, end);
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
      finish_streaming();
    });
  }

 private:
  // Shuffles go with a single strip. Two like rows are shuffled as one.
  void shuffle_rows(const char* source, char* target, Index begin, Index end) const {
    const Axis rows = geometry_.rows;
    const int32_t* const numbers = rows_.data();
    LineBatch singles, twins;
    Index single_count = 0, twin_count = 0;
    const auto flush = [&](LineBatch& batch, Index& count, Index twin) {
      GatherTable table = shuffles_.table();
      table.twin = twin;
      gather_lines_({batch.sources, batch.targets, count, 0, 0, nullptr, 0}, table);
      count = 0;
    };
    Planes planes(geometry_.batch, begin / rows.target_size);
    for (Index row = begin % rows.target_size; begin < end; row = 0, planes.advance()) {
      const Index stop = std::min(rows.target_size, row + end - begin);
      const char* const corner = source + planes.source + shuffles_.lowest;
      char* line = target + planes.target + row * rows.target_stride;
      const auto add = [&](LineBatch& batch, Index& count, Index size) {
        batch.sources[count] = corner + numbers[row] * rows.source_stride;
        batch.targets[count] = line;
        for (Index i = 0; i < size && prefetched_bytes_; i++)
          prefetch_bytes(line + i * rows.target_stride, prefetched_bytes_);
        if (++count == LineBatch::kMostLines) flush(batch, count, (size - 1) * rows.target_stride);
        row += size;
        line += size * rows.target_stride;
      };
      for (begin += stop - row; row < stop;) {
        row + 1 < stop&& numbers[row + 1] == numbers[row] ? add(twins, twin_count, 2) : add(singles, single_count, 1);
      }
    }
    flush(singles, single_count, 0);
    flush(twins, twin_count, rows.target_stride);
  }

  void copy_short_rows(const char* source, char* target, Index begin, Index end) const {
    const Axis &rows = geometry_.rows, &columns = geometry_.columns;
    Planes planes(geometry_.batch, begin / rows.target_size);
    for (Index row = begin % rows.target_size; begin < end; row = 0, planes.advance()) {
      const Index count = std::min(rows.target_size - row, end - begin);
      copy_pixels_({source + planes.source, columns.source_stride, columns_.data(),
                    target + planes.target + row * rows.target_stride, columns.target_stride, columns.target_size,
                    pixel_bytes_, &rows_[row], count, rows.source_stride, rows.target_stride});
      begin += count;
    }
  }

  void copy_row(const char* source, char* target, Index row, Index column, bool is_repeat) const {
    const Axis &rows = geometry_.rows, &columns = geometry_.columns, &channels = geometry_.channels;
    const Index count = std::min(strip_, columns.target_size - column);
    const Index dense_bytes = count * pixels_in_column_ * pixel_bytes_;
    source += rows_[row] * rows.source_stride;
    target += row * rows.target_stride + column * columns.target_stride;
    if (is_repeat && is_target_dense_ && !streams_rows_) {
      std::memcpy(target, target - rows.target_stride, dense_bytes);
    } else if (copies_whole_rows_) {
      source += columns_[column] * columns.source_stride;
      streams_rows_ ? stream_bytes(target, source, dense_bytes) : void(std::memcpy(target, source, dense_bytes));
    } else if (reverses_pixels_) {
      const Index all_channels = pixels_in_column_ * pixel_bytes_;
      widest_kernels->reverse_pixels({source - (all_channels - pixel_bytes_), columns.source_stride, &columns_[column],
                                      target, columns.target_stride, count, all_channels, pixel_bytes_});
    } else if (pixels_in_column_ > std::min(count, kMostChannelsApart)) {
      for (Index i = 0; i < count; i++) {
        copy_piece(source + columns_[column + i] * columns.source_stride, source_spacing(geometry_),
                   target + i * columns.target_stride, target_spacing(geometry_), 1, pixels_in_column_, pixel_bytes_);
      }
    } else {
      const Index pixel = pixels_in_column_ * pixel_bytes_;
      Index done = overrun_columns_;
      if (reversal_) {
        done = std::max<Index>(std::min(done - column, count - divide_up(kSegmentBytes, pixel)), 0);
        widest_kernels->gather_segments(source + pixel_bytes_ - pixel, &columns_[column], pixel, target, done,
                                        reversal_);
      } else if (done > 0) {
        copy_with_overrun_({source, pixel, columns_.data(), target, pixel, done, 0});
      }
      for (Index i = 0; i < pixels_in_column_; i++) {
        copy_pixels_({source + i * channels.source_stride, columns.source_stride, columns_.data() + column + done,
                      target + i * channels.target_stride + done * pixel, columns.target_stride, count - done,
                      pixel_bytes_});
      }
    }
  }

  const Geometry geometry_;
  void (*gather_lines_)(const Lines&, const GatherTable&) = nullptr;
  const std::vector<int32_t> rows_, columns_;
  Shuffles shuffles_;
  Index pixel_bytes_, pixels_in_column_, strip_;
  CopyPixels copy_pixels_, copy_with_overrun_ = nullptr;
  const uint8_t* reversal_ = nullptr;  // the control of a shuffle, where narrow pixels have reversed channels
  Index prefetched_bytes_ = 0;         // of each target row that is shuffled
  Index overrun_columns_ = 0;          // the first ones, whose pixels can be copied along with some of the next
  bool is_target_dense_, has_short_rows_, copies_whole_rows_, streams_rows_, reverses_pixels_;
};

// With one row and one column, the batch's innermost axis serves as the columns.
class Copy final : public Step {
 public:
  explicit Copy(const Geometry& geometry) : geometry_(geometry) {
    geometry_.columns = geometry_.batch.back();
    geometry_.batch.pop_back();
  }

  const char* method() const override { return "copy"; }

  void run(const char* source, char* target, char*, char*) const override {
    const Axis& columns = geometry_.columns;
    const Index channels = geometry_.channels.target_size, bytes = geometry_.target_bytes;
    const Index strip = divide_up(kStripBytes, channels * bytes), strips = divide_up(columns.target_size, strip);
    const Index items = plane_count(geometry_.batch) * strips;
    parallel_for(items, items * std::min(strip, columns.target_size) * channels * bytes * kCyclesForEachByte,
                 [&](Index begin, Index end) {
                   Planes planes(geometry_.batch, begin / strips);
                   for (Index column = begin % strips * strip; begin < end; begin++) {
                     copy_(source + planes.source + column * columns.source_stride, source_spacing(geometry_),
                           target + planes.target + column * columns.target_stride, target_spacing(geometry_),
                           std::min(strip, columns.target_size - column), channels, bytes);
                     if ((column += strip) < columns.target_size) continue;
                     column = 0;
                     planes.advance();
                   }
                   finish_streaming();
                 });
  }

 private:
  Geometry geometry_;
  const CopyPiece copy_ = copier_to_target(geometry_);
};

}  // namespace

std::unique_ptr<Step> prepare_gather(const Kernels& kernels, const Geometry& geometry, const int64_t* rows,
                                     const int64_t* columns) {
  const auto is_unit = [](const Axis& axis) { return axis.source_size == 1 && axis.target_size == 1; };
  const Index row_bytes = geometry.columns.target_size * geometry.channels.target_size * geometry.target_bytes;
  const bool has_only_planes = is_unit(geometry.rows) && !geometry.batch.empty();
  if (has_only_planes && is_unit(geometry.columns) && row_bytes <= kStripBytes) return std::make_unique<Copy>(geometry);

  const auto prepare = [&](const Geometry& joined, Index count) -> std::unique_ptr<Step> {
    std::vector<int64_t> places;
    for (Index i = 0; i < count; i++) {
      for (Index j = 0; j < geometry.columns.target_size; j++)
        places.push_back(i * geometry.columns.source_size + columns[j]);
    }
    return std::make_unique<Gather>(narrower_of(kernels), joined, rows, places.data());
  };
  if (has_only_planes && row_bytes <= kLongestJoinedRow) {
    if (auto step = with_joined_planes(geometry, kMostJoinedPlanes, prepare)) return step;
  }
  return std::make_unique<Gather>(narrower_of(kernels), geometry, rows, columns);
}

}  // namespace cupool
