// The column pass writes into a ring, and only for the rows that some output needs. A row's *position* counts those.
#include "resample/two_passes/two_pass_step.h"

namespace cupool {
namespace {

// From this many bytes on, the C library clears a row without taps faster than a kernel's stores.
constexpr Index kShortestClearedRow = 1024;

class HorizontalFirst final : public TwoPassStep {
 public:
  HorizontalFirst(const Problem& problem, TwoPasses choice, double cycles)
      : TwoPassStep(problem, choice, cycles),
        load_(problem.kernels.typed[geometry_.source_type].sum_lines_from),
        sum_rows_(problem.kernels.typed[line_type_].sum_lines_to),
        lanes_(accumulator_kernels(problem.kernels, geometry_.source_type).lanes),
        rows_(problem.rows, geometry_.source_type, {factor(false)}),
        storing_(geometry_, are_lines_aligned()),
        clears_blank_rows_(problem.row_summary.shortest == 0 && strips_.size() == 1 &&
                           has_dense_target_rows(geometry_) &&
                           geometry_.rows.target_stride == longest_target_ * geometry_.target_bytes &&
                           geometry_.rows.target_stride >= kShortestClearedRow) {
    number_needed_rows();
    const Index reach = find_positions_held();
    while (ring_lines_ < reach + batch_ - 1) ring_lines_ *= 2;
    ring_stride_ = BufferLayout::padded(longest_target_ * accumulator_bytes(geometry_.source_type));
    ring_at_ = layout_.reserve(ring_lines_ * ring_stride_);
    if (!is_source_dense_) packed_at_ = layout_.reserve(longest_source_ * geometry_.source_bytes);
  }

  Index table_size() const override { return shared_table_size() + rows_.size() + bytes_of(needed_) + bytes_of(held_); }

 private:
  // The positions that the ring must hold when an output is due. Neither end ever moves back.
  struct Held {
    int32_t first, stop;
  };

  bool are_lines_aligned() const {
    const auto is_aligned = [&](const Strip& strip) {
      return strip.outputs * channels_ * geometry_.target_bytes % 16 == 0;
    };
    return std::all_of(strips_.begin(), strips_.end(), is_aligned);
  }

  void number_needed_rows() {
    std::vector<int32_t> position(geometry_.rows.source_size);
    for (const Run& run : rows_.runs) std::fill_n(position.begin() + (run.count ? run.first : 0), run.count, 1);
    for (size_t row = 0; row < position.size(); row++) {
      const bool is_needed = position[row];
      position[row] = int32_t(needed_.size());
      if (is_needed) needed_.push_back(int32_t(row));
    }
    for (Run& run : rows_.runs) run.first = run.count ? position[run.first] : 0;
  }

  // Returns the most that are held at once.
  Index find_positions_held() {
    const std::vector<Run>& runs = rows_.runs;
    held_.resize(runs.size());
    int32_t stop = 0, first = int32_t(needed_.size()), reach = 1;
    for (size_t i = 0; i < runs.size(); i++) held_[i].stop = stop = std::max(stop, runs[i].first + runs[i].count);
    for (size_t i = runs.size(); i-- > 0;) {
      held_[i].first = first = runs[i].count ? std::min(first, runs[i].first) : first;
      reach = std::max(reach, held_[i].stop - first);
    }
    return reach;
  }

  // Copies the row's part of a strip to a line of the accumulator type.
  const char* stage(const StripJob& at, const char* row, Index slot) const {
    const Index bytes = geometry_.source_bytes, inputs = at.strip.inputs;
    if (!is_source_dense_) {
      char* packed = at.buffer + packed_at_;
      copy_piece(row, source_spacing(geometry_), packed, dense_spacing(channels_, bytes), inputs, channels_, bytes);
      row = packed;
    }
    char* line = at.buffer + source_lines_at_ + slot * source_line_stride_;
    scale_line(load_, geometry_.source_type, row, line, inputs * channels_, 1);
    return line;
  }

  // Sums the ring into rows [row, row + count) of the plane whose positions start at `plane_start`.
  void emit(const StripJob& at, char* plane, Index plane_start, Index row, Index count) const {
    const Index stride = geometry_.rows.target_stride;
    LineSums job = {at.buffer + ring_at_, ring_stride_, plane + row * stride, stride, rows_.from(row), count, 0};
    job.length = at.strip.outputs * channels_;
    job.origin = -plane_start;
    job.mask = ring_lines_ - 1;
    job.storing = storing_.at(plane);
    // The ring has room for a whole vector, which takes less time than the part of one.
    const bool is_short = job.length < lanes_;
    if (is_short) {
      job.length = lanes_;
    } else if (is_target_direct_ || (job.storing == Storing::kStreamed && geometry_.target_type == kFloat32)) {
      return sum_rows_(job);
    }
    job.storing = Storing::kCached;
    job.target = at.buffer + target_lines_at_;
    job.target_stride = target_line_stride_;
    for (const Index end = row + count; row < end; row += job.outputs) {
      job.taps = rows_.from(row);
      job.outputs = is_short || joins_rows_ ? std::min(batch_, end - row) : 1;
      sum_rows_(job);
      for (Index i = 0, rows = joins_rows_ ? job.outputs : 1; i < job.outputs; i += rows)
        deliver(at, job.target + i * target_line_stride_, plane + (row + i) * stride, row + i, rows);
    }
  }

  // The same, but neighbouring rows without taps are cleared at once.
  void emit_or_clear(const StripJob& at, char* plane, Index plane_start, Index row, Index count) const {
    const Index stride = geometry_.rows.target_stride;
    for (Index end = row + count, next = row; row < end; row = next) {
      const bool is_blank = rows_.runs[row].count == 0;
      while (next < end && (rows_.runs[next].count == 0) == is_blank) next++;
      if (is_blank) {
        std::memset(plane + row * stride, 0, (next - row) * stride);
      } else {
        emit(at, plane, plane_start, row, next - row);
      }
    }
  }

  void run_strip(const StripJob& at, Index begin, Index end) const override {
    const Index rows = geometry_.rows.target_size, needed = needed_.size();
    Planes reading(geometry_.batch, begin / rows), writing = reading;
    Index row = begin % rows, plane_start = 0;
    Index next_needed = held_[row].first, made = next_needed;
    const Index last = ((end - 1) / rows - begin / rows) * needed + held_[(end - 1) % rows].stop;
    const Index next_batch = bytes_to_pass(batch_, needed);
    LineBatch batch = {};
    // Lanes that no sum fills are read all the same, and a subnormal there would be slow.
    if (at.strip.outputs * channels_ < lanes_) std::memset(at.buffer + ring_at_, 0, ring_lines_ * ring_stride_);

    while (begin < end) {
      const Index most = std::min(rows - row, end - begin);
      Index ready = 0;
      while (ready < most && plane_start + held_[row + ready].stop <= made) ready++;
      if (ready > 0) {
        char* plane = at.target + writing.target;
        clears_blank_rows_ ? emit_or_clear(at, plane, plane_start, row, ready)
                           : emit(at, plane, plane_start, row, ready);
        begin += ready;
        if ((row += ready) == rows) {
          row = 0;
          plane_start += needed;
          writing.advance();
        }
        continue;
      }

      const Index count = std::min(batch_, last - made), stride = geometry_.rows.source_stride;
      for (Index filled = 0; filled < count;) {
        if (next_needed == needed) {
          next_needed = 0;
          reading.advance();
        }
        const Index lines = std::min(count - filled, needed - next_needed);
        const int32_t* numbers = &needed_[next_needed];
        const char* corner = at.source + reading.source;
        for (Index i = 0; i < lines; i++) batch.sources[filled + i] = corner + numbers[i] * stride;
        for (Index i = 0; i < lines && is_prefetched_; i++) {
          const bool is_near_end = next_needed + i + batch_ >= needed;
          batch.upcoming[filled + i] =
              address_of(corner) + (is_near_end ? numbers[i] * stride + next_batch : numbers[i + batch_] * stride);
        }
        next_needed += lines;
        filled += lines;
      }
      for (Index i = 0; i < count && !choice_.reads_in_place; i++) batch.sources[i] = stage(at, batch.sources[i], i);
      char* const ring = at.buffer + ring_at_;
      for (Index i = 0, mask = ring_lines_ - 1, spacing = ring_stride_; i < count; i++)
        batch.targets[i] = ring + (made++ & mask) * spacing;
      columns_.run(at.number, at.strip, batch, count, upcoming_bytes(at), at.buffer + tile_at_);
    }
  }

  void (*const load_)(const LineSums&);
  void (*const sum_rows_)(const LineSums&);
  const Index lanes_;
  Table rows_;  // its runs count positions
  const TargetStoring storing_;
  const bool clears_blank_rows_;
  std::vector<int32_t> needed_;  // the row at each position of a plane
  std::vector<Held> held_;
  Index ring_lines_ = 1, ring_stride_, ring_at_, packed_at_ = 0;
};

}  // namespace

std::unique_ptr<Step> prepare_horizontal_first(const Problem& problem, TwoPasses choice, double cycles) {
  return std::make_unique<HorizontalFirst>(problem, choice, cycles);
}

}  // namespace cupool
