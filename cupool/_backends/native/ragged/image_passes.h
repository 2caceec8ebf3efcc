// One thread's work on one stack of images, which it streams through two passes, a tile's worth of rows at a time.
#pragma once

#include "ragged/images.h"
#include "runtime/views.h"

namespace cupool {

constexpr Index kMostTileLines = kWidestVector / sizeof(float);
// A strip's tile and sums should stay in the first-level cache.
constexpr Index kStripBytes = 20 << 10;

// Rows of one length, of which row j starts at `data + (j & mask) * stride`.
struct Rows {
  char* data;
  Index stride, mask;

  char* operator[](Index row) const { return data + (row & mask) * stride; }
};

// What the passes in bytes and those in floats share: the buffer, the source's rows, and the strips of a row.
class ImagePasses {
 public:
  virtual ~ImagePasses() = default;
  // Output rows [begin, end) of one of the stack's images.
  void run(Index image, Index begin, Index end);

 protected:
  ImagePasses(const Kernels&, const ImageBatch&, const ImageStack&);

  // The bytes of the buffer's pieces.
  struct Needs {
    Index sums;
    Index line, result;  // for each line of a tile: what goes in, and what comes out
    Index ring_row;      // or 0 for no ring
  };

  // A strip has a multiple of `unit` outputs, but for the last.
  void choose_strips(Index unit);
  void lay_out_buffer(Needs);
  virtual void run_rows(Index begin, Index end) = 0;

  char* source_row(Index row) const { return stack_.source.row(image_, row) + origin_ * source_spacing_.column; }
  char* target_row(Index row) const { return batch_.target_row(stack_, image_, row); }
  // Where a row lies in the leftmost of its patches.
  char* row_in_patches(Index row) const;
  // Calls `store(x, offset)` for each copy of each patch along a row: its first column, and its bytes from the
  // leftmost.
  template <class Store>
  void for_each_patch(const Store& store) const {
    const auto [size, merge, repeat, repeat_stride] = batch_.patches;
    for (Index x = 0, block = 0; x < columns_.outputs; block += merge * merge) {
      for (Index patch = block; patch < block + merge; patch++, x += size) {
        for (Index copy = 0; copy < repeat; copy++) store(x, patch * batch_.target.strides[0] + copy * repeat_stride);
      }
    }
  }
  // A patch's pieces are too short and too many for the processor's own prefetching. The address may be anywhere.
  void prefetch_channels(const char* pixel, Index ahead) const {
    for (Index c = 0; c < channels_; c++) {
      __builtin_prefetch(
          reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(pixel) + ahead + c * target_spacing_.channel));
    }
  }
  // Makes a source row dense, converts its channels, and multiplies it by its alpha.
  const char* packed(Index row, char* line) const { return packed(row, 0, span_, line); }

  // Output row y from `length` bytes of these rows.
  RowSum row_sum(const Rows& source, Index y, Index length, char* target) const;
  // Runs a kernel on the same from the source, which goes through the ring unless it can be read in place.
  void sum_source_rows(void (*kernel)(const RowSum&), Index y, char* target, Index sum_bytes);
  // The bytes of a row of that ring, or 0 if there is none.
  Index source_ring_row() const { return reads_in_place_ ? 0 : std::max(std::min(span_, 2 * piece_), vector_bytes_); }

  // The elements of a line that the outputs from x to `stop` read.
  Index begin_of(Index x) const { return (columns_.first[x] - origin_) * channels_; }
  Index end_of(Index stop) const { return (stop_of(columns_, stop - 1) - origin_) * channels_; }
  // The runs of those outputs, in a tile that starts with element `begin` of its lines.
  PixelRuns runs_of(Index x, Index stop, Index begin) const {
    const int32_t* weights = column_weights_ + x * (columns_.longest + 1);
    return {tile_,   origin_ * channels_ + begin, columns_.first + x, columns_.count + x, weights, columns_.longest,
            stop - x};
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
  const bool has_dense_source_, reads_in_place_;
  Index strip_;  // outputs of a strip

  char *tile_, *sums_;
  int32_t* column_weights_;  // `longest + 1` for each output
  Rows lines_, results_, ring_;
  Index ready_;  // the source rows before this one have been through the ring

 private:
  // The same for `length` elements from `begin` on.
  const char* packed(Index row, Index begin, Index length, char* line) const;

  Index ring_rows_ = 1;
  Index piece_;        // elements of the source's rows that go through the ring at a time
  Index tile_length_;  // the most elements that a strip reads
  std::vector<char> own_buffer_;
  const char** row_starts_;
  int32_t* row_weights_;
  Index image_;
};

std::unique_ptr<ImagePasses> passes_in_bytes(const Kernels&, const ImageBatch&, const ImageStack&);
std::unique_ptr<ImagePasses> passes_in_floats(const Kernels&, const ImageBatch&, const ImageStack&);

}  // namespace cupool
