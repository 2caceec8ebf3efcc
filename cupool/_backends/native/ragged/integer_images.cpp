// Pillow's passes on 16-bit and 32-bit integers: sums in double, which are rounded and clipped after each pass.
#include <cmath>
#include <limits>

#include "ragged/images.h"
#include "runtime/views.h"

namespace cupool {
namespace {

// One channel of one image.
template <class Integer>
class IntegerPasses {
 public:
  IntegerPasses(const ImageBatch& batch, const ImageStack& stack)
      : batch_(batch),
        stack_(stack),
        rows_(stack.rows),
        columns_(stack.columns),
        origin_(columns_.first[0]),
        span_(stop_of(columns_, columns_.outputs - 1) - origin_),
        width_(stack.vertical_first ? span_ : columns_.outputs),
        line_(span_),
        sums_(std::max(span_, columns_.outputs)),
        ring_(rows_.longest * width_) {}

  void run(const char* source, char* target, Index begin, Index end) {
    for (Index y = begin, ready = 0; y < end; y++) {
      for (ready = std::max<Index>(ready, rows_.first[y]); ready < stop_of(rows_, y); ready++) {
        load(source + ready * stack_.source.strides[1], stack_.vertical_first ? ring_row(ready) : line_.data());
        if (!stack_.vertical_first) sum_columns(ring_row(ready));
      }
      sum_rows(y, stack_.vertical_first ? line_.data() : sums_.data());
      if (stack_.vertical_first) sum_columns(sums_.data());
      store(target + y * batch_.target.strides[1]);
    }
  }

 private:
  static double weight(const ImageTable& table, Index output, Index k) {
    return read_as<double>(table.weights + 2 * (k * table.outputs + output));
  }

  // Half away from zero.
  static Integer rounded(double sum) {
    constexpr double kLowest = std::numeric_limits<Integer>::min(), kHighest = std::numeric_limits<Integer>::max();
    const double shifted = sum + std::copysign(0.5, sum), raised = shifted > kLowest ? shifted : kLowest;
    return Integer(int32_t(raised < kHighest ? raised : kHighest));
  }

  double* ring_row(Index row) { return ring_.data() + row % rows_.longest * width_; }

  void load(const char* row, double* line) const {
    const Index stride = stack_.source.strides[2];
    for (Index x = 0; x < span_; x++) line[x] = *reinterpret_cast<const Integer*>(row + (origin_ + x) * stride);
  }

  void store(char* row) const {
    const Index stride = batch_.target.strides[2];
    for (Index x = 0; x < columns_.outputs; x++) *reinterpret_cast<Integer*>(row + x * stride) = Integer(sums_[x]);
  }

  void sum_columns(double* results) const {
    for (Index x = 0; x < columns_.outputs; x++) {
      const double* run = line_.data() + (columns_.first[x] - origin_);
      double sum = 0;
      for (Index k = 0; k < columns_.count[x]; k++) sum += run[k] * weight(columns_, x, k);
      results[x] = rounded(sum);
    }
  }

  void sum_rows(Index y, double* results) {
    const Index width = width_;
    std::fill_n(results, width, 0);
    for (Index k = 0; k < rows_.count[y]; k++) {
      const double *row = ring_row(rows_.first[y] + k), factor = weight(rows_, y, k);
      for (Index x = 0; x < width; x++) results[x] += row[x] * factor;
    }
    for (Index x = 0; x < width; x++) results[x] = rounded(results[x]);
  }

  const ImageBatch& batch_;
  const ImageStack& stack_;
  const ImageTable &rows_, &columns_;
  const Index origin_, span_;  // the first column that is read, and how many are
  const Index width_;          // of the rows that the vertical pass sums, which wait in the ring
  std::vector<double> line_, sums_, ring_;
};

template <class Integer>
void each_channel(const ImageBatch& batch, const ImageStack& stack, Index image, Index begin, Index end) {
  IntegerPasses<Integer> passes(batch, stack);
  for (Index c = 0; c < batch.channels(); c++) {
    passes.run(stack.source.data + image * stack.source.strides[0] + c * stack.source.strides[3],
               batch.target_of(stack, image) + c * batch.target.strides[3], begin, end);
  }
}

}  // namespace

void resample_integers(const ImageBatch& batch, const ImageStack& stack, Index image, Index begin, Index end) {
  (batch.target_bytes == 2 ? each_channel<uint16_t> : each_channel<int32_t>)(batch, stack, image, begin, end);
}

}  // namespace cupool
