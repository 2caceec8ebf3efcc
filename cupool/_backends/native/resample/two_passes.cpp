// Rows and columns one after the other, with only a few lines between them.
//
// The columns are cut into strips, and an item of work is one output row of one strip. A thread goes down its rows
// and straight on into the next plane, so small planes fill the column pass's batches as well as large ones.
#include <cstring>
#include <optional>
#include <string>

#include "resample/methods.h"
#include "resample/vertical/rolling_rows.h"
#include "resample/vertical/sliding_rows.h"
#include "runtime/threads.h"

namespace cupool {
namespace {

// Short lines are batched up to about this many elements, which spreads the cost of a call.
constexpr Index kBatchElements = 2048;
// Memory idles while the first pass does not read, unless the passes take short turns.
constexpr Index kPrefetchedBatchElements = 512;
// Long lines read memory best. They are cut so that all those held at once have about this many elements, which leaves
// room in the second-level cache.
constexpr Index kHeldElements = 49152;
// Sliding rows go over five lines for each input, which should all stay in the first-level cache.
constexpr Index kSlidingElements = 1024;
// From this many bytes on, the C library clears a row without taps faster than a kernel's stores.
constexpr Index kShortestClearedRow = 1024;
// Bytes that no tap reads. Where more lie between two runs, prefetching whole lines would fetch mostly those.
constexpr Index kWidestPrefetchedGap = 96;
// Where each output has more new rows than this, the vertical pass reads nearly all the time, and prefetches enough.
constexpr Index kMostPrefetchedRows = 6;
constexpr Index kPageBytes = 4096, kSecondLevelBytes = 1 << 20;

bool are_columns_sparse(const Problem& problem) {
  const Index unread = problem.columns.in_size - problem.column_summary.needed;
  const Index pixel_bytes = problem.geometry.channels.source_size * problem.geometry.source_bytes;
  return unread * pixel_bytes > kWidestPrefetchedGap * problem.columns.out_size;
}

// Whether the horizontal pass prefetches the source. Sliding and rolling rows do that themselves.
bool prefetches_lines(const Problem& problem, TwoPasses choice) {
  const Geometry& geometry = problem.geometry;
  if (!has_dense_source_rows(geometry) || choice.slides_rows() || choice.rolls_rows() || are_columns_sparse(problem))
    return false;
  if (choice.is_vertical_first() && problem.row_summary.needed > kMostPrefetchedRows * problem.rows.out_size)
    return false;
  // The processor follows one stream in a page. So it misses the short rows of a batch, which are read side by side.
  const Index row_bytes = problem.columns.in_size * geometry.channels.source_size * geometry.source_bytes;
  const bool shares_pages = choice.order == PassOrder::kHorizontalFirst && row_bytes < kPageBytes &&
                            problem.columns.in_size >= 2 * problem.columns.out_size &&
                            plane_count(geometry.batch) * problem.row_summary.needed * row_bytes > kSecondLevelBytes;
  return shares_pages || is_worth_prefetching(geometry);
}

// Whether target lines are made in the buffer and streamed from there, which suits any type and alignment.
bool streams_lines(const Geometry& geometry) {
  const Index row_bytes = geometry.columns.target_size * geometry.channels.target_size * geometry.target_bytes;
  return kCanStream && has_dense_target_rows(geometry) && row_bytes >= kShortestStreamed &&
         is_too_large_to_cache(geometry);
}

std::string name_of(TwoPasses choice) {
  static const char* const kNames[] = {"shuffle", "shuffle bytes", "masked load", "tile", "channels", "pixels", "scan"};
  const std::string columns = kNames[int(choice.method)];
  if (!choice.is_vertical_first()) return columns + (choice.order == PassOrder::kBlended ? ", blend" : ", rows");
  if (choice.rolls_rows()) return "rolling rows, " + columns;
  return (choice.slides_rows() ? "sliding rows, " : choice.integer_factor ? "byte rows, " : "rows, ") + columns;
}

DivideLine divide_line_for(const Problem& problem) {
  const TypedKernels& kernels = problem.kernels.typed[problem.geometry.target_type];
  return problem.is_wide ? kernels.divide_wide_line : problem.divides ? kernels.divide_line : nullptr;
}

StripLimits strip_limits(const Problem& problem, TwoPasses choice) {
  const Kernels& kernels = problem.kernels;
  const Index channels = problem.geometry.channels.source_size;
  const Summary& columns = problem.column_summary;
  const Index lines_held = is_tiled(choice.method) ? 2 * kernels.floats.lanes : kLinesInBatch;
  const Index line =
      choice.slides_rows()
          ? kSlidingElements
          : kHeldElements /
                (lines_held + (choice.order == PassOrder::kHorizontalFirst ? problem.row_summary.longest : 0));
  // What neighbouring strips both read should be a small part of either.
  const Index for_overlap = 8 * columns.overlap;
  const Index most =
      std::min(std::max({line / channels, for_overlap, columns.longest, Index(1)}), kLongestLine / channels);
  Index shortest = shortest_line(kernels, choice.method);
  if (choice.is_vertical_first() && choice.integer_factor) shortest = std::max(shortest, kernels.bytes.shortest_line);
  if (choice.rolls_rows()) {
    const Index lanes = accumulator_kernels(kernels, problem.geometry.source_type).lanes;
    shortest = std::max(shortest, RollingRows::Shape(problem.rows).vectors() * lanes);
  }
  // Only a ring makes the length of target lines matter much, since they are written once and in order.
  const Index most_outputs = choice.order == PassOrder::kHorizontalFirst ? most : 4 * most;
  if (choice.order != PassOrder::kBlended) return {most_outputs, most, divide_up(shortest, channels)};
  return {most_outputs, 4 * most, divide_up(shortest, channels), divide_up(kernels.floats.lanes, channels)};
}

class TwoPassStep : public Step {
 public:
  void run(const char* source, char* target, char*, char*) const final {
    const Index rows = plane_count(geometry_.batch) * geometry_.rows.target_size;
    parallel_for(strips_.size() * rows, cycles_, [&](Index begin, Index end) {
      char* buffer = layout_.thread_buffer();
      for (Index number = begin / rows; number * rows < end; number++) {
        const Strip& strip = strips_[number];
        run_strip({number, strip, source + strip.first_input * geometry_.columns.source_stride,
                   target + strip.first_output * geometry_.columns.target_stride, buffer},
                  std::max<Index>(begin - number * rows, 0), std::min(end - number * rows, rows));
      }
      finish_streaming();
    });
  }

  const char* method() const final { return method_.c_str(); }

 protected:
  struct StripJob {
    Index number;
    const Strip& strip;
    const char* source;  // the strip's corner in the first plane
    char* target;
    char* buffer;
  };

  TwoPassStep(const Problem& problem, TwoPasses choice, double cycles)
      : geometry_(problem.geometry),
        choice_(choice),
        method_(name_of(choice)),
        cycles_(cycles),
        channels_(geometry_.channels.source_size),
        divide_line_(divide_line_for(problem)),
        line_type_(divide_line_ ? kFloat32 : geometry_.target_type),
        strips_(cut_into_strips(problem.columns, strip_limits(problem, choice))),
        columns_(problem.kernels, choice.method, problem.columns, factor(!choice.is_vertical_first()), strips_,
                 channels_, choice.reads_in_place ? geometry_.source_type : accumulator_type(geometry_.source_type),
                 choice.order == PassOrder::kHorizontalFirst ? accumulator_type(line_type_) : line_type_, choice.spread,
                 problem.scanned()),
        is_source_dense_(has_dense_source_rows(geometry_)),
        is_prefetched_(prefetches_lines(problem, choice)),
        streams_lines_(streams_lines(geometry_) && !divide_line_),
        is_target_direct_(has_dense_target_rows(geometry_) && !streams_lines_ && !divide_line_) {
    for (const Strip& strip : strips_) {
      longest_source_ = std::max(longest_source_, strip.inputs * channels_);
      longest_target_ = std::max(longest_target_, strip.outputs * channels_);
    }
    const Index at_once = columns_.lines_at_once(), longest = std::max(longest_source_, longest_target_);
    const Index batch_elements =
        is_prefetched_ && choice.is_vertical_first() ? kPrefetchedBatchElements : kBatchElements;
    batch_ = std::clamp(batch_elements / longest / at_once * at_once, at_once, LineBatch::kMostLines);
    tile_at_ = layout_.reserve(columns_.tile_size(longest_source_, longest_target_));
    source_line_stride_ = BufferLayout::padded(longest_source_ * accumulator_bytes(geometry_.source_type));
    if (!choice.reads_in_place) source_lines_at_ = layout_.reserve(batch_ * source_line_stride_);
    target_line_stride_ =
        BufferLayout::padded(longest_target_ * (divide_line_ ? sizeof(float) : geometry_.target_bytes));
    target_lines_at_ = layout_.reserve(batch_ * target_line_stride_);
    if (!divide_line_) return;
    row_divisors_ = problem.row_divisors->values;
    column_divisors_.reserve(problem.columns.out_size * channels_ + problem.kernels.floats.lanes);
    for (const float divisor : problem.column_divisors->values)
      column_divisors_.insert(column_divisors_.end(), channels_, divisor);
    column_divisors_.resize(column_divisors_.size() + problem.kernels.floats.lanes, 1);
    means_at_ = layout_.reserve(longest_target_ * geometry_.target_bytes);
  }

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

  // Moves a line from the buffer to `row`, which is row `number` of its plane.
  void deliver(const StripJob& at, const char* line, char* row, Index number) const {
    const Index bytes = geometry_.target_bytes;
    if (divide_line_) {
      char* means = has_dense_target_rows(geometry_) ? row : at.buffer + means_at_;
      divide_line_(reinterpret_cast<const float*>(line), &column_divisors_[at.strip.first_output * channels_],
                   row_divisors_[number], at.strip.outputs * channels_, means);
      if (means == row) return;
      line = means;
    }
    if (streams_lines_) return stream_bytes(row, line, at.strip.outputs * channels_ * bytes);
    if (is_target_direct_) return void(std::memcpy(row, line, at.strip.outputs * channels_ * bytes));
    copy_to_target_(line, dense_spacing(channels_, bytes), row, target_spacing(geometry_), at.strip.outputs, channels_,
                    bytes);
  }

  const Geometry geometry_;
  const TwoPasses choice_;
  const std::string method_;
  const double cycles_;
  const Index channels_;
  const DivideLine divide_line_;  // null unless the sums are divided
  const Type line_type_;          // of the second pass's results
  const std::vector<Strip> strips_;
  const ColumnPass columns_;
  const bool is_source_dense_, is_prefetched_, streams_lines_;
  const bool is_target_direct_;  // if not, its lines are made in the buffer and then delivered
  const CopyPiece copy_to_target_ = copier_to_target(geometry_);
  Index longest_source_ = 0, longest_target_ = 0, batch_;
  BufferLayout layout_;
  Index tile_at_, source_lines_at_ = 0, target_lines_at_ = 0, source_line_stride_, target_line_stride_, means_at_ = 0;
  std::vector<float> row_divisors_, column_divisors_;  // the latter for each element of a row
};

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
      for (Index i = 0, number = first_row; i < count && !is_target_direct_; i++) {
        deliver(at, batch.targets[i], delivered[i], number);
        if (++number == axis.target_size) number = 0;
      }
    }
  }

  const RowPass rows_;
  std::optional<SlidingRows> sliding_rows_;
  std::optional<RollingRows> rolling_rows_;
  const Index next_batch_;
  Index prefetched_target_bytes_ = 0;  // of each line, where those are short and most of what is moved
};

// The column pass writes into a ring, and only for the rows that some output needs. A row's *position* counts those.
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
      job.outputs = is_short ? std::min(batch_, end - row) : 1;
      sum_rows_(job);
      for (Index i = 0; i < job.outputs; i++)
        deliver(at, job.target + i * target_line_stride_, plane + (row + i) * stride, row + i);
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

std::unique_ptr<Step> prepare_two_passes(const Problem& problem, TwoPasses choice, double cycles) {
  if (choice.is_vertical_first()) return std::make_unique<VerticalFirst>(problem, choice, cycles);
  if (choice.order == PassOrder::kBlended) return std::make_unique<Blended>(problem, choice, cycles);
  return std::make_unique<HorizontalFirst>(problem, choice, cycles);
}

}  // namespace cupool
