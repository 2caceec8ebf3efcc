// Rows and columns one after the other, with only a few lines between them.
//
// The columns are cut into strips, and an item of work is one output row of one strip. A thread goes down its rows
// and straight on into the next plane, so small planes fill the column pass's batches as well as large ones.
#pragma once

#include <string>

#include "resample/methods.h"

namespace cupool {

class TwoPassStep : public Step {
 public:
  void run(const char* source, char* target, char*, char*) const final;
  const char* method() const final { return method_.c_str(); }

 protected:
  struct StripJob {
    Index number;
    const Strip& strip;
    const char* source;  // the strip's corner in the first plane
    char* target;
    char* buffer;
  };

  TwoPassStep(const Problem&, TwoPasses, double cycles);

  // Computes rows [begin, end) of a strip, numbered through all planes.
  virtual void run_strip(const StripJob&, Index begin, Index end) const = 0;

  double factor(bool is_first_pass) const {
    return choice_.integer_factor == 0 ? 1 : is_first_pass ? choice_.integer_factor : 1 / choice_.integer_factor;
  }

  // About how far the source moves on while `lines` go by, of which each plane has `lines_in_plane`.
  Index bytes_to_pass(Index lines, Index lines_in_plane) const {
    if (lines > lines_in_plane && !geometry_.batch.empty()) {
      return divide_up(lines, std::max<Index>(lines_in_plane, 1)) * geometry_.batch.back().source_stride;
    }
    const Index rows = (lines * geometry_.rows.source_size + lines_in_plane / 2) / std::max<Index>(lines_in_plane, 1);
    return rows * geometry_.rows.source_stride;
  }

  Index upcoming_bytes(const StripJob& at) const {
    return is_prefetched_ ? at.strip.inputs * channels_ * geometry_.source_bytes : 0;
  }

  Index shared_table_size() const {
    return bytes_of(strips_) + columns_.table_size() + bytes_of(row_divisors_) + bytes_of(column_divisors_);
  }

  // Moves a line from the buffer to `row`, which is row `number` of its plane. Only joined rows go several at a time.
  void deliver(const StripJob&, const char* line, char* row, Index number, Index count = 1) const;

  const Geometry geometry_;
  const TwoPasses choice_;
  const std::string method_;
  const double cycles_;
  const Index channels_;
  const DivideLine divide_line_;  // null unless the sums are divided
  const Type line_type_;          // of the second pass's results
  const std::vector<Strip> strips_;
  const ColumnPass columns_;
  const bool is_source_dense_, is_prefetched_;
  const bool is_target_direct_;  // if not, its lines are made in the buffer and then delivered
  bool joins_rows_;              // They are short and delivered, and lie end to end in the target and in the buffer.
  const CopyPiece copy_to_target_ = copier_to_target(geometry_);
  Index longest_source_ = 0, longest_target_ = 0, batch_;
  BufferLayout layout_;
  Index tile_at_, source_lines_at_ = 0, target_lines_at_ = 0, source_line_stride_, target_line_stride_, means_at_ = 0;
  std::vector<float> row_divisors_, column_divisors_;  // the latter for each element of a row
};

std::unique_ptr<Step> prepare_vertical_first(const Problem&, TwoPasses, double cycles);
std::unique_ptr<Step> prepare_horizontal_first(const Problem&, TwoPasses, double cycles);
std::unique_ptr<Step> prepare_blended(const Problem&, TwoPasses, double cycles);

}  // namespace cupool
