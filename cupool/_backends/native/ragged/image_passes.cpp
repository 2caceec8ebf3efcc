#include "ragged/image_passes.h"

#include <cstring>

namespace cupool {
namespace {

// A larger buffer, which only extreme ratios need, is not kept after the call.
constexpr Index kLargestKeptBuffer = 8 << 20;
// Where the source's rows would need a larger ring, they go through a small one in pieces, again for each output row.
constexpr Index kLargestRing = 16 << 20, kRingOfPieces = 4 << 20;

}  // namespace

ImagePasses::ImagePasses(const Kernels& kernels, const ImageBatch& batch, const ImageStack& stack)
    : kernels_(kernels.images),
      batch_(batch),
      stack_(stack),
      rows_(stack.rows),
      columns_(stack.columns),
      lanes_(kernels.floats.lanes),
      vector_bytes_(lanes_ * sizeof(float)),
      channels_(batch.channels()),
      origin_(columns_.first[0]),
      span_(end_of(columns_.outputs)),
      width_(columns_.outputs * channels_),
      target_bytes_(batch.target_bytes),
      source_spacing_{stack.source.strides[2], stack.source.strides[3]},
      target_spacing_{batch.target.strides[2], batch.target.strides[3]},
      has_dense_source_(stack.source.sizes[3] == channels_ && is_dense(source_spacing_, 2, channels_, 1)),
      reads_in_place_(!stack.has_alpha && span_ >= vector_bytes_ && has_dense_source_) {
  while (ring_rows_ < rows_.longest + lanes_) ring_rows_ *= 2;
  const Index unit = vector_bytes_ * channels_;  // whole vectors of whole pixels
  piece_ = ring_rows_ * span_ <= kLargestRing ? span_ : std::max<Index>(kRingOfPieces / ring_rows_ / unit, 1) * unit;
}

void ImagePasses::run(Index image, Index begin, Index end) {
  image_ = image;
  ready_ = 0;
  run_rows(begin, end);
}

void ImagePasses::choose_strips(Index unit) {
  const Index vectors_for_each = divide_up(span_, columns_.outputs) + channels_;
  strip_ = std::max<Index>(kStripBytes / vector_bytes_ / vectors_for_each / unit, 1) * unit;
  tile_length_ = vector_bytes_;
  for (Index x = 0; x < columns_.outputs; x += strip_) {
    tile_length_ = std::max(tile_length_, end_of(std::min(x + strip_, columns_.outputs)) - begin_of(x));
  }
}

void ImagePasses::lay_out_buffer(Needs needs) {
  const Index ring_stride = BufferLayout::padded(needs.ring_row), line_stride = BufferLayout::padded(needs.line),
              result_stride = BufferLayout::padded(needs.result);
  // A kernel may pass a tile's ends by the elements of a vector of bytes, and read on for the length of a run.
  const Index margin = 2 * vector_bytes_ * vector_bytes_, run = columns_.longest * channels_;

  BufferLayout layout;
  const Index tile = layout.reserve((tile_length_ + run) * vector_bytes_ + 2 * margin) + margin;
  const Index sums = layout.reserve(needs.sums);
  const Index column_weights = layout.reserve(columns_.outputs * (columns_.longest + 1) * sizeof(int32_t));
  const Index row_starts = layout.reserve(rows_.longest * sizeof(char*));
  const Index row_weights = layout.reserve(rows_.longest * sizeof(int32_t));
  const Index lines = layout.reserve(lanes_ * line_stride), results = layout.reserve(lanes_ * result_stride);
  const Index ring = layout.reserve(needs.ring_row ? ring_rows_ * ring_stride : 0);
  const Index size = layout.reserve(0);
  if (size > kLargestKeptBuffer) own_buffer_.resize(size + kWidestVector);
  char* buffer = own_buffer_.empty() ? layout.thread_buffer() : own_buffer_.data();
  buffer += -reinterpret_cast<uintptr_t>(buffer) % kWidestVector;

  tile_ = buffer + tile;
  sums_ = buffer + sums;
  column_weights_ = reinterpret_cast<int32_t*>(buffer + column_weights);
  row_starts_ = reinterpret_cast<const char**>(buffer + row_starts);
  row_weights_ = reinterpret_cast<int32_t*>(buffer + row_weights);
  lines_ = {buffer + lines, line_stride, -1};
  results_ = {buffer + results, result_stride, -1};
  ring_ = {buffer + ring, ring_stride, ring_rows_ - 1};
}

char* ImagePasses::row_in_patches(Index row) const {
  const Index size = batch_.patches.size, merge = batch_.patches.merge, down = row / size;
  const Index patch = (down - down % merge) * (columns_.outputs / size) + down % merge * merge;
  return target_row(0) + patch * batch_.target.strides[0] + row % size * batch_.target.strides[1];
}

const char* ImagePasses::packed(Index row, Index begin, Index length, char* line) const {
  if (has_dense_source_) {
    std::memcpy(line, source_row(row) + begin, length);
  } else {
    const char* source = source_row(row) + (begin ? begin / channels_ * source_spacing_.column : 0);
    kernels_.conversions[stack_.source.sizes[3] - 1].to[channels_ - 1](
        source, source_spacing_.column, source_spacing_.channel, line, length / channels_);
  }
  if (stack_.has_alpha) kernels_.bytes.multiply_by_alpha(line, length, channels_);
  return line;
}

RowSum ImagePasses::row_sum(const Rows& source, Index y, Index length, char* target) const {
  const Index first = rows_.first[y], count = rows_.count[y];
  for (Index k = 0; k < count; k++) {
    row_starts_[k] = source[first + k];
    row_weights_[k] = rows_.weights[k * rows_.outputs + y];
  }
  return {row_starts_, row_weights_, count, std::max(length, vector_bytes_), target, 0, source.stride};
}

void ImagePasses::sum_source_rows(void (*kernel)(const RowSum&), Index y, char* target, Index sum_bytes) {
  const Index first = rows_.first[y], stop = stop_of(rows_, y);
  if (reads_in_place_) {
    for (Index row = first; row < stop; row++) {
      row_starts_[row - first] = source_row(row);
      row_weights_[row - first] = rows_.weights[(row - first) * rows_.outputs + y];
    }
    const Index fresh = first < stop && y + 1 < rows_.outputs ? stop_of(rows_, y + 1) - stop : 0;
    return kernel({row_starts_, row_weights_, stop - first, span_, target, fresh, stack_.source.strides[1]});
  }
  // The last piece takes what is left over, so that none is shorter than a vector.
  Index begin = 0;
  do {
    const Index length = span_ - begin < 2 * piece_ ? span_ - begin : piece_;
    for (ready_ = length < span_ ? first : std::max(ready_, first); ready_ < stop; ready_++)
      packed(ready_, begin, length, ring_[ready_]);
    kernel(row_sum(ring_, y, length, target + begin * sum_bytes));
    begin += length;
  } while (begin < span_);
}

}  // namespace cupool
