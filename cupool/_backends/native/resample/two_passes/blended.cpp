// The column pass reads each output's one or two rows, and blends their sums in registers.
#include "resample/two_passes/two_pass_step.h"

namespace cupool {
namespace {

class Blended final : public TwoPassStep {
 public:
  Blended(const Problem& problem, TwoPasses choice, double cycles)
      : TwoPassStep(problem, choice, cycles), next_batch_(bytes_to_pass(batch_ / 2, geometry_.rows.target_size)) {
    const Taps& rows = problem.rows;
    pairs_.reserve(rows.out_size);
    for (Index i = 0; i < rows.out_size; i++) {
      // A single row is taken twice, since a second with no weight might hold an inf or a NaN.
      const Index last = rows.count[i] - 1;
      const double scale = factor(false) / (2 - last);
      pairs_.push_back({{int32_t(rows.first[i]), int32_t(rows.first[i] + last)},
                        {float(rows.weight(i, 0) * scale), float(rows.weight(i, last) * scale)}});
    }
  }

  Index table_size() const override { return shared_table_size() + bytes_of(pairs_); }

 private:
  struct Pair {
    int32_t rows[2];
    float weights[2];
  };

  void run_strip(const StripJob& at, Index begin, Index end) const override {
    const Axis axis = geometry_.rows;
    const Index at_once = batch_ / 2;
    Planes planes(geometry_.batch, begin / axis.target_size);
    Index row = begin % axis.target_size;
    LineBatch batch;
    char* delivered[LineBatch::kMostLines];
    char** targets = is_target_direct_ ? batch.targets : delivered;
    for (Index i = 0; i < at_once && !is_target_direct_; i++) {
      batch.targets[i] = at.buffer + target_lines_at_ + i * target_line_stride_;
    }

    for (; begin < end; begin += at_once) {
      const Index count = std::min(at_once, end - begin);
      for (Index i = 0; i < count; i++) {
        const char* corner = at.source + planes.source;
        const bool is_near_end = row + at_once >= axis.target_size;
        const Pair &pair = pairs_[row], &later = is_near_end ? pair : pairs_[row + at_once];
        for (Index k = 0; k < 2; k++) {
          batch.sources[2 * i + k] = corner + pair.rows[k] * axis.source_stride;
          batch.upcoming[2 * i + k] =
              address_of(corner) + later.rows[k] * axis.source_stride + (is_near_end ? next_batch_ : 0);
          batch.blend[2 * i + k] = pair.weights[k];
        }
        targets[i] = at.target + planes.target + row * axis.target_stride;
        if (++row < axis.target_size) continue;
        row = 0;
        planes.advance();
      }
      columns_.run_and_blend(at.number, at.strip, batch, 2 * count, upcoming_bytes(at));
      for (Index i = 0; i < count && !is_target_direct_; i++) deliver(at, batch.targets[i], delivered[i], 0);
    }
  }

  const Index next_batch_;
  std::vector<Pair> pairs_;
};

}  // namespace

std::unique_ptr<Step> prepare_blended(const Problem& problem, TwoPasses choice, double cycles) {
  return std::make_unique<Blended>(problem, choice, cycles);
}

}  // namespace cupool
