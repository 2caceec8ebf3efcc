// Pillow's passes on 16-bit and 32-bit pixels: sums in double, which become pixels again after each pass.
#include <cmath>
#include <limits>

#include "ragged/images.h"
#include "runtime/views.h"

namespace cupool {
namespace {

// Along the rows, so many are summed side by side, which fills the vectors and hides the latency of the additions.
constexpr Index kTileRows = 4;
// About the most sums, or inputs of a tile's row, that are held at once. They stay in the first-level cache.
constexpr Index kStrip = 512;

// The vector that every processor has. Two of them hold a column of a tile.
typedef double Pair __attribute__((vector_size(2 * sizeof(double))));

template <class Number, bool kIsSwapped = false>
struct Pixel {
  static constexpr Index kBytes = sizeof(Number);
  static constexpr bool kIsFloat = std::is_floating_point_v<Number>;

  static Number ordered(Number number) {
    if constexpr (kIsSwapped) return Number(number << 8 | number >> 8);
    return number;
  }

  static double load(const char* address) { return ordered(read_as<Number>(address)); }

  // Integers round half away from zero, and are clipped.
  static void store(char* address, double sum) {
    if constexpr (kIsFloat) return write_as(address, Number(sum));
    constexpr double kLowest = std::numeric_limits<Number>::min(), kHighest = std::numeric_limits<Number>::max();
    const double shifted = sum + std::copysign(0.5, sum), raised = shifted > kLowest ? shifted : kLowest;
    write_as(address, ordered(Number(int32_t(raised < kHighest ? raised : kHighest))));
  }
};

// With a constant stride the compiler vectorises a loop.
template <Index kDense, class Body>
void with_stride(Index stride, const Body& body) {
  stride == kDense ? body(std::integral_constant<Index, kDense>()) : body(stride);
}

// One channel of one image. A tap with weight zero is left out, so that an inf or a NaN there cannot spread.
template <class Pixel>
class WidePasses {
 public:
  WidePasses(const ImageBatch& batch, const ImageStack& stack, Index image)
      : batch_(batch),
        stack_(stack),
        rows_(stack.rows),
        columns_(stack.columns),
        image_(image),
        origin_(columns_.first[0]),
        span_(stop_of(columns_, columns_.outputs - 1) - origin_),
        source_stride_(stack.source.strides[2]),
        target_stride_(batch.target.strides[2]),
        copies_rows_(is_copy(rows_)),
        copies_columns_(is_copy(columns_)),
        strip_(std::min(kStrip, std::max(kStrip, 4 * columns_.longest) * columns_.outputs / (span_ + 1) + 1)),
        line_bytes_((stack.vertical_first ? span_ : columns_.outputs) * Pixel::kBytes),
        line_count_(kTileRows + (stack.vertical_first ? 0 : rows_.longest)),
        lines_(copies_rows_ || copies_columns_ ? 0 : line_count_ * line_bytes_),
        starts_(rows_.longest),
        column_weights_(copies_columns_ ? 0 : columns_.outputs * columns_.longest) {
    for (Index x = 0; x < columns_.outputs && !copies_columns_; x++) {
      for (Index k = 0; k < columns_.count[x]; k++)
        column_weights_[x * columns_.longest + k] = wide_weight(columns_, x, k);
    }
  }

  void run(Index channel, Index begin, Index end) {
    const auto source = [&](Index y) {
      return stack_.source.row(image_, y) + origin_ * source_stride_ + channel * stack_.source.strides[3];
    };
    const auto target = [&](Index y) {
      return batch_.target_row(stack_, image_, y) + channel * batch_.target.strides[3];
    };
    const auto line = [&](Index y) { return lines_.data() + y % line_count_ * line_bytes_; };
    if (copies_columns_) {
      for (Index y = begin; y < end; y++) sum_rows(y, source, source_stride_, span_, target(y), target_stride_);
    } else if (copies_rows_) {
      sum_columns(begin, end, [&](Index y) { return source(rows_.first[y]); }, source_stride_, target, target_stride_);
    } else if (stack_.vertical_first) {
      for (Index top = begin; top < end; top += kTileRows) {
        const Index bottom = std::min(top + kTileRows, end);
        for (Index y = top; y < bottom; y++) sum_rows(y, source, source_stride_, span_, line(y), Pixel::kBytes);
        sum_columns(top, bottom, line, Pixel::kBytes, target, target_stride_);
      }
    } else {
      const Index last = stop_of(rows_, end - 1);
      for (Index y = begin, ready = 0; y < end; y++) {
        for (ready = std::max<Index>(ready, rows_.first[y]); ready < stop_of(rows_, y); ready += kTileRows)
          sum_columns(ready, std::min(ready + kTileRows, last), source, source_stride_, line, Pixel::kBytes);
        sum_rows(y, line, Pixel::kBytes, columns_.outputs, target(y), target_stride_);
      }
    }
  }

 private:
  static bool is_copy(const ImageTable& table) {
    for (Index i = 0; i < table.outputs; i++) {
      if (table.count[i] != 1 || table.first[i] != table.first[0] + i || wide_weight(table, i, 0) != 1) return false;
    }
    return true;
  }

  template <class Source>
  void sum_rows(Index y, const Source& source, Index source_stride, Index length, char* target, Index target_stride) {
    const Index taps = rows_.count[y];
    for (Index k = 0; k < taps; k++) starts_[k] = source(rows_.first[y] + k);
    for (Index left = 0; left < length; left += kStrip) {
      const Index count = std::min(kStrip, length - left);
      double sums[kStrip];
      for (Index x = 0; x < count; x++) sums[x] = 0;
      with_stride<Pixel::kBytes>(source_stride, [&](auto stride) {
        for (Index k = 0; k < taps; k++) {
          const double weight = wide_weight(rows_, y, k);
          if (weight == 0) continue;
          const char* row = starts_[k] + left * stride;
          for (Index x = 0; x < count; x++) sums[x] += Pixel::load(row + x * stride) * weight;
        }
      });
      with_stride<Pixel::kBytes>(target_stride, [&](auto stride) {
        for (Index x = 0; x < count; x++) Pixel::store(target + (left + x) * stride, sums[x]);
      });
    }
  }

  // Along rows [begin, end).
  template <class Source, class Target>
  void sum_columns(Index begin, Index end, const Source& source, Index source_stride, const Target& target,
                   Index target_stride) {
    for (Index y = begin; y < end;) {
      const Index count = end - y < kTileRows ? 1 : kTileRows;
      const char* sources[kTileRows];
      char* targets[kTileRows];
      for (Index i = 0; i < count; i++, y++) sources[i] = source(y), targets[i] = target(y);
      count == 1 ? sum_tile<1>(sources, source_stride, targets, target_stride)
                 : sum_tile<kTileRows>(sources, source_stride, targets, target_stride);
    }
  }

  template <Index kRows>
  void sum_tile(const char* const* sources, Index source_stride, char* const* targets, Index target_stride) {
    for (Index left = 0; left < columns_.outputs; left += strip_) {
      const Index count = std::min(strip_, columns_.outputs - left), first = columns_.first[left];
      const Index length = stop_of(columns_, left + count - 1) - first;
      if (Index(tile_.size()) < length * kRows) tile_.resize(length * kRows);
      double* __restrict tile = tile_.data();
      with_stride<Pixel::kBytes>(source_stride, [&](auto stride) {
        for (Index x = 0; x < length; x++) {
#pragma GCC unroll 4
          for (Index i = 0; i < kRows; i++)
            tile[x * kRows + i] = Pixel::load(sources[i] + (first - origin_ + x) * stride);
        }
      });
      double sums[kRows][kStrip];
      for (Index x = 0; x < count; x++) {
        const double* run = tile + (columns_.first[left + x] - first) * kRows;
        const double* weights = &column_weights_[(left + x) * columns_.longest];
        Pair totals[kTileRows / 2] = {};
        for (Index k = 0, taps = columns_.count[left + x]; k < taps; k++, run += kRows) {
          if (Pixel::kIsFloat && weights[k] == 0) continue;
          totals[0] += (kRows == 1 ? Pair{run[0]} : read_as<Pair>(run)) * weights[k];
          if (kRows > 1) totals[1] += read_as<Pair>(run + 2) * weights[k];
        }
#pragma GCC unroll 4
        for (Index i = 0; i < kRows; i++) sums[i][x] = totals[i / 2][i % 2];
      }
      with_stride<Pixel::kBytes>(target_stride, [&](auto stride) {
        for (Index i = 0; i < kRows; i++) {
          char* row = targets[i] + left * stride;
          for (Index x = 0; x < count; x++) Pixel::store(row + x * stride, sums[i][x]);
        }
      });
    }
  }

  const ImageBatch& batch_;
  const ImageStack& stack_;
  const ImageTable &rows_, &columns_;
  const Index image_, origin_, span_;  // the first column that is read, and how many are
  const Index source_stride_, target_stride_;
  const bool copies_rows_, copies_columns_;
  const Index strip_;  // outputs of a tile
  const Index line_bytes_, line_count_;
  std::vector<char> lines_;  // a ring of the rows between the passes
  std::vector<const char*> starts_;
  std::vector<double> column_weights_, tile_;
};

template <class Pixel>
void each_channel(const ImageBatch& batch, const ImageStack& stack, Index image, Index begin, Index end) {
  WidePasses<Pixel> passes(batch, stack, image);
  for (Index channel = 0; channel < batch.channels(); channel++) passes.run(channel, begin, end);
}

}  // namespace

void resample_wide(const ImageBatch& batch, const ImageStack& stack, Index image, Index begin, Index end) {
  const auto resample = batch.pixels == PixelType::kUint16          ? each_channel<Pixel<uint16_t>>
                        : batch.pixels == PixelType::kSwappedUint16 ? each_channel<Pixel<uint16_t, true>>
                        : batch.pixels == PixelType::kInt32         ? each_channel<Pixel<int32_t>>
                                                                    : each_channel<Pixel<float>>;
  resample(batch, stack, image, begin, end);
}

}  // namespace cupool
