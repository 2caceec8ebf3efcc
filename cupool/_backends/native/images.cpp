// Streams each image through two passes, a tile's worth of rows at a time.
//
// A thread owns bands of output rows. Where columns go first, their results wait in a ring for the pass down the rows.
// Where rows go first, the source is read in place, or through such a ring if it needs packing or has alpha.
#include "images.h"

#include <cstring>

#include "threads.h"
#include "views.h"

namespace cupool {
namespace {

// Of the widest build. A line of the buffer can be read and written this far past its end.
constexpr Index kWidestVector = 64;
constexpr Index kMostTileLines = kWidestVector / sizeof(float);
// A strip's tile and sums should stay in the first-level cache.
constexpr Index kStripBytes = 20 << 10;
// Threads share out bands of this many output rows: a whole number of tiles for every build.
constexpr Index kBandRows = 2 * kMostTileLines;
// A larger buffer, which only extreme ratios need, is not kept after the call.
constexpr Index kLargestKeptBuffer = 8 << 20;
constexpr double kCyclesForEachTap = 0.3;

bool is_copy(const ImageTable& table) {
  for (Index i = 0; i < table.outputs; i++) {
    if (table.count[i] != 1 || table.first[i] != table.first[0] + i || table.weights[i] != 1 << kFractionBits) {
      return false;
    }
  }
  return true;
}

template <class Level>
void look_up(const char* line, const char* levels, char* target, Spacing spacing, Index columns, Index channels) {
  for (Index c = 0; c < channels; c++) {
    const Level* table = reinterpret_cast<const Level*>(levels) + 256 * c;
    const uint8_t* byte = reinterpret_cast<const uint8_t*>(line) + c;
    char* place = target + c * spacing.channel;
#pragma GCC unroll 4
    for (Index x = 0; x < columns; x++)
      std::memcpy(place + x * spacing.column, table + byte[x * channels], sizeof(Level));
  }
}

// Rows of one length, of which row j starts at `data + (j & mask) * stride`.
struct Rows {
  char* data;
  Index stride, mask;

  char* operator[](Index row) const { return data + (row & mask) * stride; }
};

// One thread's work on one stack.
class Resampler {
 public:
  Resampler(const Kernels& kernels, const ImageBatch& batch, const ImageStack& stack)
      : kernels_(kernels.images),
        batch_(batch),
        stack_(stack),
        rows_(stack.rows),
        columns_(stack.columns),
        lanes_(kernels.floats.lanes),
        vector_bytes_(lanes_ * sizeof(float)),
        channels_(batch.target.sizes[3]),
        origin_(columns_.first[0]),
        span_((columns_.stop(columns_.outputs - 1) - origin_) * channels_),
        width_(columns_.outputs * channels_),
        target_bytes_(batch.target_bytes()),
        source_spacing_{stack.source.strides[2], stack.source.strides[3]},
        target_spacing_{batch.target.strides[2], batch.target.strides[3]},
        copies_columns_(!batch.affine && is_copy(columns_)),
        rows_first_(stack.rows_first || batch.affine || copies_columns_),
        reads_in_place_(!stack.has_alpha && span_ >= vector_bytes_ && is_dense(source_spacing_, 2, channels_, 1)),
        writes_in_place_(batch.target_type == kUint8 && !stack.has_alpha && width_ >= vector_bytes_ &&
                         is_dense(target_spacing_, 2, channels_, 1)) {
    choose_strips();
    lay_out_buffer();
    for (Index i = 0; i < columns_.outputs; i++) {
      kernels_.encode_weights(columns_.weights + i, columns_.outputs, columns_.count[i], batch.affine,
                              column_weights_ + i * (columns_.longest + 1));
    }
  }

  // Output rows [begin, end) of one of the stack's images.
  void run(Index image, Index begin, Index end) {
    source_ = stack_.source.data + image * stack_.source.strides[0];
    target_ = batch_.target.data + (stack_.first_image + image) * batch_.target.strides[0];
    ready_ = 0;
    rows_first_ ? run_rows_first(begin, end) : run_columns_first(begin, end);
  }

 private:
  void choose_strips() {
    const Index vectors_for_each = divide_up(span_, columns_.outputs) + channels_;
    const Index unit = batch_.affine ? 1 : vector_bytes_;  // bytes are stored in whole vectors
    strip_ = std::max<Index>(kStripBytes / vector_bytes_ / vectors_for_each / unit, 1) * unit;
    tile_length_ = vector_bytes_;
    for (Index x = 0; x < columns_.outputs; x += strip_) {
      const Index last = std::min(x + strip_, columns_.outputs) - 1;
      tile_length_ = std::max(tile_length_, (columns_.stop(last) - columns_.first[x]) * channels_);
    }
  }

  void lay_out_buffer() {
    Index ring_rows = 1;
    while (ring_rows < rows_.longest + lanes_) ring_rows *= 2;
    const Index ring_stride = BufferLayout::padded(rows_first_ ? span_ : width_);
    const Index line_stride =
        BufferLayout::padded(std::max(span_, vector_bytes_) * (batch_.affine ? sizeof(float) : 1));
    const Index result_stride = BufferLayout::padded(width_ * (batch_.affine ? target_bytes_ : 1));
    const Index sums = (batch_.affine ? width_ + lanes_ * channels_ : strip_ * channels_) + vector_bytes_;

    BufferLayout layout;
    const Index tile = layout.reserve((tile_length_ + vector_bytes_) * vector_bytes_);
    const Index sums_start = layout.reserve(sums * vector_bytes_);
    const Index column_weights = layout.reserve(columns_.outputs * (columns_.longest + 1) * sizeof(int32_t));
    const Index row_weights = layout.reserve(rows_.longest * sizeof(int32_t));
    const Index lines = layout.reserve(lanes_ * line_stride), results = layout.reserve(lanes_ * result_stride);
    const Index ring = layout.reserve(rows_first_ && reads_in_place_ ? 0 : ring_rows * ring_stride);
    const Index size = layout.reserve(0);
    if (size > kLargestKeptBuffer) own_buffer_.resize(size + kWidestVector);
    char* buffer = own_buffer_.empty() ? layout.thread_buffer() : own_buffer_.data();
    buffer += -reinterpret_cast<uintptr_t>(buffer) % kWidestVector;

    tile_ = buffer + tile;
    sums_ = buffer + sums_start;
    column_weights_ = reinterpret_cast<int32_t*>(buffer + column_weights);
    row_weights_ = reinterpret_cast<int32_t*>(buffer + row_weights);
    lines_ = {buffer + lines, line_stride, -1};
    results_ = {buffer + results, result_stride, -1};
    ring_ = {buffer + ring, ring_stride, ring_rows - 1};
  }

  void run_columns_first(Index begin, Index end) {
    const Index last = rows_.stop(end - 1) - 1;
    for (Index y = begin; y < end; y++) {
      for (ready_ = std::max<Index>(ready_, rows_.first[y]); ready_ < rows_.stop(y); ready_ += lanes_) {
        const char* sources[kMostTileLines];
        char* targets[kMostTileLines];
        for (Index i = 0; i < lanes_; i++) {
          const Index row = std::min(ready_ + i, last);
          sources[i] = reads_in_place_ ? source_row(row) : packed(row, lines_[i]);
          targets[i] = ring_[ready_ + i];
        }
        sum_byte_columns(sources, targets, reads_in_place_ ? lanes_ * stack_.source.strides[1] : 0);
      }
      char* result = writes_in_place_ ? target_row(y) : results_[0];
      kernels_.sum_rows_to_bytes(row_sum(ring_, y, width_, result));
      if (!writes_in_place_) store_bytes(result, y);
    }
  }

  void run_rows_first(Index begin, Index end) {
    for (Index top = begin; top < end; top += lanes_) {
      const Index count = std::min(lanes_, end - top);
      const char* sources[kMostTileLines];
      char* targets[kMostTileLines];
      for (Index i = 0; i < lanes_; i++) {
        if (i < count) sum_source_rows(top + i, copies_columns_ && writes_in_place_ ? target_row(top + i) : lines_[i]);
        sources[i] = lines_[std::min(i, count - 1)];
        targets[i] = results_[i];
      }
      if (batch_.affine) {
        sum_float_columns(sources);
        store_floats(top, count);
      } else if (!copies_columns_) {
        sum_byte_columns(sources, targets, 0);
        for (Index i = 0; i < count; i++) store_bytes(results_[i], top + i);
      } else if (!writes_in_place_) {
        for (Index i = 0; i < count; i++) store_bytes(lines_[i], top + i);
      }
    }
  }

  char* source_row(Index row) const {
    return source_ + row * stack_.source.strides[1] + origin_ * source_spacing_.column;
  }
  char* target_row(Index row) const { return target_ + row * batch_.target.strides[1]; }

  const char* packed(Index row, char* line) const {
    copy_piece(source_row(row), source_spacing_, line, dense_spacing(channels_, 1), span_ / channels_, channels_, 1);
    if (stack_.has_alpha) kernels_.multiply_by_alpha(line, span_, channels_);
    return line;
  }

  RowSum row_sum(const Rows& source, Index y, Index length, char* target) const {
    for (Index k = 0; k < rows_.count[y]; k++) row_weights_[k] = rows_.weights[k * rows_.outputs + y];
    return {source.data,    source.stride, source.mask, rows_.first[y],
            rows_.count[y], row_weights_,  0,           std::max(length, vector_bytes_),
            target};
  }

  void sum_source_rows(Index y, char* target) {
    if (!reads_in_place_) {
      for (ready_ = std::max<Index>(ready_, rows_.first[y]); ready_ < rows_.stop(y); ready_++)
        packed(ready_, ring_[ready_]);
    }
    RowSum job = row_sum(reads_in_place_ ? Rows{source_row(0), stack_.source.strides[1], -1} : ring_, y, span_, target);
    if (reads_in_place_ && y + 1 < rows_.outputs) job.fresh = rows_.stop(y + 1) - rows_.stop(y);
    (batch_.affine ? kernels_.sum_rows_to_floats : kernels_.sum_rows_to_bytes)(job);
  }

  // The runs of the strip from output x on, and the elements of a line that its tile holds.
  struct Strip {
    PixelRuns runs;
    Index offset, length;
  };

  Strip strip_at(Index x) const {
    const Index outputs = std::min(strip_, columns_.outputs - x), pitch = columns_.longest + 1;
    const Index start = (columns_.first[x] - origin_) * channels_;
    const Index stop = std::max((columns_.stop(x + outputs - 1) - origin_) * channels_, vector_bytes_);
    const Index offset = std::min(start, (stop - vector_bytes_) / channels_ * channels_);  // a vector at least
    const Index origin = origin_ + offset / channels_;
    return {{columns_.first + x, columns_.count + x, column_weights_ + x * pitch, pitch, outputs, origin},
            offset,
            stop - offset};
  }

  // The lines that are `ahead` bytes further on, unless that is 0, are needed next.
  void sum_byte_columns(const char* const* sources, char* const* targets, Index ahead) const {
    for (Index x = 0; x < columns_.outputs; x += strip_) {
      const Strip strip = strip_at(x);
      kernels_.load_byte_tile(sources, strip.offset, strip.length, ahead, tile_);
      kernels_.sum_byte_pixels[channels_ - 1](tile_, strip.runs, sums_);
      kernels_.store_byte_tile(sums_, strip.runs.outputs * channels_, targets, x * channels_);
    }
  }

  void sum_float_columns(const char* const* sources) const {
    for (Index x = 0; x < columns_.outputs; x += strip_) {
      const Strip strip = strip_at(x);
      const Index place = stack_.is_flipped ? columns_.outputs - 1 - x : x;
      kernels_.load_float_tile(sources, strip.offset, strip.length, 0, tile_);
      kernels_.sum_float_pixels[channels_ - 1](tile_, strip.runs, batch_.affine,
                                               sums_ + place * channels_ * vector_bytes_,
                                               stack_.is_flipped ? -channels_ : channels_);
    }
  }

  void store_bytes(char* line, Index y) const {
    if (stack_.has_alpha) kernels_.divide_by_alpha(line, width_, channels_);
    char* target = target_row(y);
    Spacing spacing = target_spacing_;
    if (!batch_.levels)
      return copy_piece(line, dense_spacing(channels_, 1), target, spacing, columns_.outputs, channels_, 1);
    if (stack_.is_flipped) {
      target += (columns_.outputs - 1) * spacing.column;
      spacing.column = -spacing.column;
    }
    (target_bytes_ == 2 ? look_up<uint16_t> : look_up<uint32_t>)(line, batch_.levels, target, spacing, columns_.outputs,
                                                                 channels_);
  }

  void store_floats(Index top, Index count) const {
    const auto store = kernels_.store_float_tile[batch_.target_type];
    const bool is_whole = count == lanes_ && columns_.outputs >= lanes_;
    const bool is_planar = is_whole && target_spacing_.column == target_bytes_;
    const bool is_in_place = is_planar || (is_whole && is_dense(target_spacing_, 2, channels_, target_bytes_));
    const Index ahead = is_in_place ? lanes_ * batch_.target.strides[1] : 0;
    char* lines[kMostTileLines];
    for (Index i = 0; i < lanes_; i++) lines[i] = is_in_place ? target_row(top + i) : results_[i];
    if (is_planar) {
      for (Index c = 0; c < channels_; c++) {
        store({sums_ + c * vector_bytes_, channels_, lines, c * target_spacing_.channel, columns_.outputs, ahead});
      }
      return;
    }
    store({sums_, 1, lines, 0, std::max(width_, lanes_), ahead});
    for (Index i = 0; i < count && !is_in_place; i++) {
      copy_piece(lines[i], dense_spacing(channels_, target_bytes_), target_row(top + i), target_spacing_,
                 columns_.outputs, channels_, target_bytes_);
    }
  }

  const ImageKernels& kernels_;
  const ImageBatch& batch_;
  const ImageStack& stack_;
  const ImageTable &rows_, &columns_;
  const Index lanes_, vector_bytes_, channels_;
  const Index origin_;        // the first column that is read
  const Index span_, width_;  // elements of a row that are read, and that are written
  const Index target_bytes_;
  const Spacing source_spacing_, target_spacing_;
  const bool copies_columns_, rows_first_, reads_in_place_, writes_in_place_;
  Index strip_, tile_length_;  // outputs of a strip, and the most elements that one reads

  std::vector<char> own_buffer_;
  char *tile_, *sums_;
  int32_t *column_weights_, *row_weights_;
  Rows lines_, results_;  // what goes into a tile, and what comes out
  Rows ring_;

  char *source_, *target_;
  Index ready_;  // the source rows before this one have been through the ring
};

}  // namespace

void resample_images(const Kernels& kernels, const ImageBatch& batch) {
  const Index height = batch.target.sizes[1], bands = divide_up(height, kBandRows);
  double taps = 0;
  for (const ImageStack& stack : batch.stacks) {
    const double rows_read = stack.rows.stop(height - 1) - stack.rows.first[0];
    const double each_column = rows_read * (stack.columns.longest + 2) + double(height) * (stack.rows.longest + 2);
    taps += each_column * stack.columns.outputs * stack.source.sizes[0] * stack.source.sizes[3];
  }
  parallel_for(batch.target.sizes[0] * bands, taps * kCyclesForEachTap, [&](Index begin, Index end) {
    for (const ImageStack& stack : batch.stacks) {
      const Index start = stack.first_image * bands, stop = std::min(end, start + stack.source.sizes[0] * bands);
      if (begin >= stop) continue;
      Resampler resampler(kernels, batch, stack);
      while (begin < stop) {
        const Index band = begin % bands, count = std::min(bands - band, stop - begin);
        resampler.run((begin - start) / bands, band * kBandRows, std::min(height, (band + count) * kBandRows));
        begin += count;
      }
    }
  });
}

}  // namespace cupool
