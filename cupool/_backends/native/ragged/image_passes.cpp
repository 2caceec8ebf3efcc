#include "ragged/image_passes.h"

#include <cstring>

namespace cupool {
namespace {

// A larger buffer, which only extreme ratios need, is not kept after the call.
constexpr Index kLargestKeptBuffer = 8 << 20;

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
      reads_in_place_(!stack.has_alpha && span_ >= vector_bytes_ && has_dense_source_) {}

void ImagePasses::run(Index image, Index begin, Index end) {
  source_ = stack_.source.data + image * stack_.source.strides[0];
  target_ = batch_.target_of(stack_, image);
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
  Index ring_rows = 1;
  while (ring_rows < rows_.longest + lanes_) ring_rows *= 2;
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
  const Index ring = layout.reserve(needs.ring_row ? ring_rows * ring_stride : 0);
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
  ring_ = {buffer + ring, ring_stride, ring_rows - 1};
}

char* ImagePasses::row_in_patches(Index row) const {
  const Index size = batch_.patches.size, merge = batch_.patches.merge, down = row / size;
  const Index patch = (down - down % merge) * (columns_.outputs / size) + down % merge * merge;
  return target_ + patch * batch_.target.strides[0] + row % size * batch_.target.strides[1];
}

const char* ImagePasses::packed(Index row, char* line) const {
  if (has_dense_source_) {
    std::memcpy(line, source_row(row), span_);
  } else {
    kernels_.conversions[stack_.source.sizes[3] - 1].to[channels_ - 1](
        source_row(row), source_spacing_.column, source_spacing_.channel, line, span_ / channels_);
  }
  if (stack_.has_alpha) kernels_.bytes.multiply_by_alpha(line, span_, channels_);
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

RowSum ImagePasses::source_row_sum(Index y, char* target) {
  if (!reads_in_place_) {
    for (ready_ = std::max<Index>(ready_, rows_.first[y]); ready_ < stop_of(rows_, y); ready_++)
      packed(ready_, ring_[ready_]);
    return row_sum(ring_, y, span_, target);
  }
  RowSum job = row_sum({source_row(0), stack_.source.strides[1], -1}, y, span_, target);
  if (job.count && y + 1 < rows_.outputs) job.fresh = stop_of(rows_, y + 1) - stop_of(rows_, y);
  return job;
}

}  // namespace cupool
