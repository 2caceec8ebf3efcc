// A batch of rows is summed into lines, which the column pass then takes to the target.
#include <optional>

#include "resample/two_passes/two_pass_step.h"
#include "resample/vertical/rolling_rows.h"
#include "resample/vertical/sliding_rows.h"

namespace cupool {
namespace {

class VerticalFirst final : public TwoPassStep {
 public:
  VerticalFirst(const Problem& problem, TwoPasses choice, double cycles)
      : TwoPassStep(problem, choice, cycles),
        rows_(problem.kernels, geometry_, problem.rows, {factor(true), choice.integer_factor != 0}, channels_,
              longest_source_, layout_),
        next_batch_(bytes_to_pass(batch_, geometry_.rows.target_size)) {
    const Index target_bytes = longest_target_ * geometry_.target_bytes;
    if (target_bytes < kShortestStreamed && target_bytes > longest_source_ * geometry_.source_bytes &&
        is_target_direct_ && is_worth_prefetching(geometry_))
      prefetched_target_bytes_ = target_bytes;
    if (choice.slides_rows()) sliding_rows_.emplace(problem.kernels, geometry_, problem.rows, longest_source_, layout_);
    if (choice.rolls_rows())
      rolling_rows_.emplace(problem.kernels, geometry_, problem.rows, problem.row_summary, longest_source_, layout_);
  }

  Index table_size() const override {
    return shared_table_size() + rows_.table_size() + (sliding_rows_ ? sliding_rows_->table_size() : 0) +
           (rolling_rows_ ? rolling_rows_->table_size() : 0);
  }

 private:
  void run_strip(const StripJob& at, Index begin, Index end) const override {
    const Axis axis = geometry_.rows;
    Planes planes(geometry_.batch, begin / axis.target_size);
    Index row = begin % axis.target_size;
    SlidingRows::Progress progress;
    LineBatch batch = {};
    char* delivered[LineBatch::kMostLines];
    char** targets = is_target_direct_ ? batch.targets : delivered;
    for (Index i = 0; i < batch_; i++) {
      if (!choice_.reads_in_place) batch.sources[i] = at.buffer + source_lines_at_ + i * source_line_stride_;
      if (!is_target_direct_) batch.targets[i] = at.buffer + target_lines_at_ + i * target_line_stride_;
    }

    for (const Index start = begin; begin < end; begin += batch_) {
      const Index count = std::min(batch_, end - begin), first_row = row;
      for (Index filled = 0; filled < count;) {
        const Index rows = std::min(count - filled, axis.target_size - row);
        const char* corner = at.source + planes.source;
        if (choice_.reads_in_place) {
          for (Index i = 0; i < rows; i++) batch.sources[filled + i] = corner + (row + i) * axis.source_stride;
        } else {
          char* lines = at.buffer + source_lines_at_ + filled * source_line_stride_;
          const SourcePiece piece = {corner, at.strip.inputs, channels_};
          if (sliding_rows_) {
            sliding_rows_->run(piece, row, rows, lines, source_line_stride_, at.buffer, progress);
          } else if (rolling_rows_) {
            rolling_rows_->run(piece, row, rows, lines, source_line_stride_, at.buffer, row > 0 && begin > start,
                               rows_);
          } else {
            rows_.run(piece, row, rows, lines, source_line_stride_, at.buffer);
          }
        }
        for (Index i = 0; i < rows && is_prefetched_; i++) {
          batch.upcoming[filled + i] =
              address_of(corner) + rows_.last_input(row + i) * axis.source_stride + next_batch_;
        }
        char* first_target = at.target + planes.target + row * axis.target_stride;
        for (Index i = 0; i < rows; i++) targets[filled + i] = first_target + i * axis.target_stride;
        for (Index i = 0; i < rows && prefetched_target_bytes_; i++)
          prefetch_bytes(targets[filled + i], prefetched_target_bytes_);
        filled += rows;
        if ((row += rows) == axis.target_size) {
          row = 0;
          planes.advance();
        }
      }
      columns_.run(at.number, at.strip, batch, count, upcoming_bytes(at), at.buffer + tile_at_);
      for (Index i = 0, number = first_row, rows; i < count && !is_target_direct_; i += rows) {
        rows = joins_rows_ ? std::min(count - i, axis.target_size - number) : 1;
        deliver(at, batch.targets[i], delivered[i], number, rows);
        if ((number += rows) == axis.target_size) number = 0;
      }
    }
  }

  const RowPass rows_;
  std::optional<SlidingRows> sliding_rows_;
  std::optional<RollingRows> rolling_rows_;
  const Index next_batch_;
  Index prefetched_target_bytes_ = 0;  // of each line, where those are short and most of what is moved
};

}  // namespace

std::unique_ptr<Step> prepare_vertical_first(const Problem& problem, TwoPasses choice, double cycles) {
  return std::make_unique<VerticalFirst>(problem, choice, cycles);
}

}  // namespace cupool
