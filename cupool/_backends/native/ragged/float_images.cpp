// Passes with floats after each: down the rows, which leaves the least to transpose, and then along them.
#include <cstring>

#include "ragged/image_passes.h"

namespace cupool {
namespace {

// A patch's row is so short that a call of memcpy would cost more than the copy.
inline void copy_short(char* target, const char* source, Index bytes) {
  constexpr Index kPiece = 16;
  if (bytes < kPiece) return void(std::memcpy(target, source, bytes));
  for (Index done = 0; done < bytes; done += kPiece) {
    const Index start = std::min(done, bytes - kPiece);
    std::memcpy(target + start, source + start, kPiece);
  }
}

class FloatPasses final : public ImagePasses {
 public:
  FloatPasses(const Kernels& kernels, const ImageBatch& batch, const ImageStack& stack)
      : ImagePasses(kernels, batch, stack),
        floats_(kernels_.floats),
        is_planar_(target_spacing_.column == target_bytes_ && columns_.outputs >= lanes_),
        result_spacing_(is_planar_ ? Spacing{target_bytes_, columns_.outputs * target_bytes_}
                                   : dense_spacing(channels_, target_bytes_)),
        length_(std::max(span_, vector_bytes_)) {
    choose_strips(1);
    lay_out_buffer({(width_ + lanes_) * vector_bytes_, round_up(length_, vector_bytes_) * Index(sizeof(float)),
                    width_ * target_bytes_, source_ring_row()});
    for (Index i = 0; i < columns_.outputs; i++) {
      int32_t* run = column_weights_ + i * (columns_.longest + 1);
      for (Index k = 0; k < columns_.longest; k++) run[k] = columns_.weights[k * columns_.outputs + i];
    }
  }

 private:
  void run_rows(Index begin, Index end) override {
    for (Index top = begin; top < end; top += lanes_) {
      const Index count = std::min(lanes_, end - top);
      const bool is_in_place = count == lanes_ && columns_.outputs >= lanes_ && !batch_.patches.size &&
                               (is_planar_ || is_dense(target_spacing_, 2, channels_, target_bytes_));
      const char* sources[kMostTileLines];
      char* targets[kMostTileLines];
      for (Index i = 0; i < lanes_; i++) {
        if (i < count) sum_source_rows(floats_.sum_rows, top + i, lines_[i], sizeof(float));
        sources[i] = lines_[std::min(i, count - 1)];
        targets[i] = is_in_place ? target_row(top + i) : results_[i];
      }
      sum_columns(sources, targets, is_in_place);
      if (batch_.patches.size) {
        store_patches(top, count);
      } else if (!is_in_place) {
        for (Index i = 0; i < count; i++) copy_result(results_[i], target_row(top + i), columns_.outputs);
      }
    }
  }

  void copy_result(const char* result, char* target, Index columns) const {
    if (!is_planar_)
      return copy_piece(result, result_spacing_, target, target_spacing_, columns, channels_, target_bytes_);
    for (Index c = 0; c < channels_; c++) {
      copy_short(target + c * target_spacing_.channel, result + c * result_spacing_.channel, columns * target_bytes_);
    }
  }

  // One patch after another, since the rows of a patch are neighbours in the target.
  void store_patches(Index top, Index count) const {
    const Index ahead = batch_.patches.merge * batch_.patches.merge * batch_.target.strides[0];  // the next block
    char* rows[kMostTileLines];
    for (Index i = 0; i < count; i++) rows[i] = row_in_patches(top + i);
    for_each_patch([&](Index x, Index offset) {
      for (Index i = 0; i < count; i++) {
        prefetch_channels(rows[i] + offset, ahead);
        copy_result(results_[i] + x * result_spacing_.column, rows[i] + offset, batch_.patches.size);
      }
    });
  }

  // Stores as it goes, so that the wait for the target's memory is spread over the sums.
  void sum_columns(const char* const* sources, char* const* targets, bool is_in_place) const {
    const Index outputs = columns_.outputs;
    const auto place_of = [&](Index x) { return stack_.is_flipped ? outputs - 1 - x : x; };
    Index stored = 0;
    for (Index left = 0; left < outputs; left += strip_) {
      const Index right = std::min(left + strip_, outputs), begin = begin_of(left);
      floats_.load_tile(sources, length_, begin, end_of(right), tile_);
      for (Index x = left, stop; x < right; x = stop) {
        const bool is_last = outputs - stored < 2 * kStoredAtOnce;
        const Index goal = is_last ? outputs : stored + kStoredAtOnce;
        stop = std::min(right, goal);
        floats_.sum_pixels[channels_ - 1](runs_of(x, stop, begin), batch_.affine, sum_at(place_of(x)),
                                          stack_.is_flipped ? -channels_ : channels_);
        if (stop < goal) continue;
        store(std::min(place_of(stored), place_of(goal - 1)), goal - stored, targets, is_in_place);
        stored = goal;
      }
    }
  }

  char* sum_at(Index column) const { return sums_ + column * channels_ * vector_bytes_; }

  void store(Index column, Index count, char* const* targets, bool is_in_place) const {
    const auto store_tile = floats_.store_tile[batch_.target_type];
    const Index ahead = is_in_place ? lanes_ * batch_.target.strides[1] : 0;
    if (!is_planar_) {
      return store_tile(
          {sum_at(column), 1, targets, column * channels_ * target_bytes_, std::max(count * channels_, lanes_), ahead});
    }
    for (Index c = 0; c < channels_; c++) {
      store_tile({sum_at(column) + c * vector_bytes_, channels_, targets,
                  c * (is_in_place ? target_spacing_ : result_spacing_).channel + column * target_bytes_, count,
                  ahead});
    }
  }

  static constexpr Index kStoredAtOnce = kMostTileLines;

  const FloatImageKernels& floats_;
  const bool is_planar_;
  const Spacing result_spacing_;  // of rows that wait in the buffer, because they cannot be stored in place
  const Index length_;            // bytes of a source row that are summed
};

}  // namespace

std::unique_ptr<ImagePasses> passes_in_floats(const Kernels& kernels, const ImageBatch& batch,
                                              const ImageStack& stack) {
  return std::make_unique<FloatPasses>(kernels, batch, stack);
}

}  // namespace cupool
