// Pillow's passes, with bytes after each.
//
// Where columns go first, their results wait in a ring for the pass down the rows.
#include <cstring>

#include "ragged/image_passes.h"

namespace cupool {
namespace {

bool is_copy(const ImageTable& table) {
  if (table.longest != 1) return false;
  int32_t differences = 0;  // With no early exit, this is a vector loop.
  for (int32_t i = 0, outputs = int32_t(table.outputs), origin = table.first[0]; i < outputs; i++)
    differences |= (table.count[i] ^ 1) | (table.first[i] ^ (origin + i)) | (table.weights[i] ^ 1 << kFractionBits);
  return differences == 0;
}

template <class Level, int kChannels>
void look_up(const char* line, const char* levels, char* target, Spacing spacing, Index columns) {
  const Level* table = reinterpret_cast<const Level*>(levels);
  const uint8_t* pixel = reinterpret_cast<const uint8_t*>(line);
#pragma GCC unroll 4
  for (Index x = 0; x < columns; x++, pixel += kChannels, target += spacing.column) {
    Level found[kChannels];
#pragma GCC unroll 4
    for (int c = 0; c < kChannels; c++) found[c] = (table + 256 * c)[pixel[c]];
#pragma GCC unroll 4
    for (int c = 0; c < kChannels; c++) std::memcpy(target + c * spacing.channel, found + c, sizeof(Level));
  }
}

template <class Level>
constexpr decltype(&look_up<Level, 1>) kLookUps[] = {look_up<Level, 1>, look_up<Level, 2>, look_up<Level, 3>,
                                                     look_up<Level, 4>};

class BytePasses final : public ImagePasses {
 public:
  BytePasses(const Kernels& kernels, const ImageBatch& batch, const ImageStack& stack)
      : ImagePasses(kernels, batch, stack),
        bytes_(kernels_.bytes),
        copies_columns_(is_copy(columns_)),
        copies_rows_(!copies_columns_ && is_copy(rows_)),
        vertical_first_(stack.vertical_first || copies_columns_ || copies_rows_),
        writes_in_place_(!batch.levels && !stack.has_alpha && width_ >= vector_bytes_ &&
                         is_dense(target_spacing_, 2, channels_, 1)) {
    choose_strips(vector_bytes_);  // bytes are stored in whole vectors
    const Index line = std::max(span_, vector_bytes_), ring_row = vertical_first_ ? source_ring_row() : width_;
    lay_out_buffer({(strip_ * channels_ + vector_bytes_) * vector_bytes_, line, width_, ring_row});
    if (!copies_columns_) bytes_.encode_weights(columns_, column_weights_);
  }

 private:
  void run_rows(Index begin, Index end) override {
    vertical_first_ ? run_vertical_first(begin, end) : run_horizontal_first(begin, end);
  }

  void run_horizontal_first(Index begin, Index end) {
    const Index last = stop_of(rows_, end - 1) - 1;
    for (Index y = begin; y < end; y++) {
      for (ready_ = std::max<Index>(ready_, rows_.first[y]); ready_ < stop_of(rows_, y); ready_ += lanes_) {
        const char* sources[kMostTileLines];
        char* targets[kMostTileLines];
        for (Index i = 0; i < lanes_; i++) {
          const Index row = std::min(ready_ + i, last);
          sources[i] = reads_in_place_ ? source_row(row) : packed(row, lines_[i]);
          targets[i] = ring_[ready_ + i];
        }
        sum_columns(sources, targets, reads_in_place_ ? lanes_ * stack_.source.strides[1] : 0);
      }
      char* result = writes_in_place_ ? target_row(y) : results_[0];
      bytes_.sum_rows(row_sum(ring_, y, width_, result));
      if (!writes_in_place_) store(result, y);
    }
  }

  void run_vertical_first(Index begin, Index end) {
    for (Index top = begin; top < end; top += lanes_) {
      const Index count = std::min(lanes_, end - top);
      const char* sources[kMostTileLines];
      char* targets[kMostTileLines];
      for (Index i = 0; i < lanes_; i++) {
        char* line = copies_columns_ && writes_in_place_ && i < count ? target_row(top + i) : lines_[i];
        if (i < count && copies_rows_) {
          sources[i] = reads_in_place_ ? source_row(rows_.first[top + i]) : packed(rows_.first[top + i], line);
        } else {
          if (i < count) sum_source_rows(bytes_.sum_rows, top + i, line, 1);
          sources[i] = i < count ? line : sources[count - 1];
        }
        targets[i] = results_[i];
      }
      if (copies_columns_ && writes_in_place_) continue;
      if (!copies_columns_) sum_columns(sources, targets, 0);
      for (Index i = 0; i < count; i++) store(copies_columns_ ? lines_[i] : results_[i], top + i);
    }
  }

  // The lines that are `ahead` bytes further on, unless that is 0, are needed next.
  void sum_columns(const char* const* sources, char* const* targets, Index ahead) const {
    for (Index x = 0; x < columns_.outputs; x += strip_) {
      const Index stop = std::min(x + strip_, columns_.outputs);
      const Index end = std::max(end_of(stop), vector_bytes_), begin = std::min(begin_of(x), end - vector_bytes_);
      bytes_.load_tile(sources, begin, end - begin, ahead, tile_);
      bytes_.sum_pixels[channels_ - 1](runs_of(x, stop, begin), sums_);
      bytes_.store_tile(sums_, (stop - x) * channels_, targets, x * channels_);
    }
  }

  void store(char* line, Index y) const {
    if (stack_.has_alpha) bytes_.divide_by_alpha(line, width_, channels_);
    Spacing spacing = target_spacing_;
    if (!batch_.levels)
      return copy_piece(line, dense_spacing(channels_, 1), target_row(y), spacing, columns_.outputs, channels_, 1);
    const auto look_up = (target_bytes_ == 4   ? kLookUps<uint32_t>
                          : target_bytes_ == 2 ? kLookUps<uint16_t>
                                               : kLookUps<uint8_t>)[channels_ - 1];
    if (batch_.patches.size) {
      char* row = row_in_patches(y);
      return for_each_patch([&](Index x, Index offset) {
        prefetch_channels(row + offset, 2 * batch_.target.strides[1]);
        look_up(line + x * channels_, batch_.levels, row + offset, spacing, batch_.patches.size);
      });
    }
    char* target = target_row(y);
    if (stack_.is_flipped) {
      target += (columns_.outputs - 1) * spacing.column;
      spacing.column = -spacing.column;
    }
    look_up(line, batch_.levels, target, spacing, columns_.outputs);
  }

  const ByteImageKernels& bytes_;
  const bool copies_columns_, copies_rows_, vertical_first_, writes_in_place_;
};

}  // namespace

std::unique_ptr<ImagePasses> passes_in_bytes(const Kernels& kernels, const ImageBatch& batch, const ImageStack& stack) {
  return std::make_unique<BytePasses>(kernels, batch, stack);
}

}  // namespace cupool
