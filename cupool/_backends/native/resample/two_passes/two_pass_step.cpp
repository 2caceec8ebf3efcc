#include "resample/two_passes/two_pass_step.h"

#include "resample/vertical/rolling_rows.h"
#include "runtime/threads.h"

namespace cupool {
namespace {

// Short lines are batched up to about this many elements, which spreads the cost of a call. A large batch may have
// twice as many.
constexpr Index kBatchElements = 2048;
// Memory idles while the first pass does not read, unless the passes take short turns.
constexpr Index kPrefetchedBatchElements = 512;
// Long lines read memory best. They are cut so that all those held at once have about this many elements, which leaves
// room in the second-level cache.
constexpr Index kHeldElements = 49152;
// Sliding rows go over five lines for each input, which should all stay in the first-level cache.
constexpr Index kSlidingElements = 1024;
// Elements. A copy that reverses or spreads a longer row repays its start.
constexpr Index kLongestJoinedRow = 512;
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
  const std::string columns = std::string(choice.steps.is_paired ? "paired " : "") + kNames[int(choice.method)];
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
  if (choice.is_vertical_first()) shortest = std::max(shortest, kernels.floats.lanes);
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

}  // namespace

TwoPassStep::TwoPassStep(const Problem& problem, TwoPasses choice, double cycles)
    : geometry_(problem.geometry),
      choice_(choice),
      method_(name_of(choice)),
      cycles_(cycles),
      channels_(geometry_.channels.source_size),
      divide_line_(divide_line_for(problem)),
      line_type_(divide_line_ ? kFloat32 : geometry_.target_type),
      strips_(cut_into_strips(problem.columns, strip_limits(problem, choice))),
      columns_(problem.kernels, choice.method, problem.columns, factor(!choice.is_vertical_first()), strips_, channels_,
               choice.reads_in_place ? geometry_.source_type : accumulator_type(geometry_.source_type),
               choice.order == PassOrder::kHorizontalFirst ? accumulator_type(line_type_) : line_type_, choice.steps,
               problem.scanned()),
      is_source_dense_(has_dense_source_rows(geometry_)),
      is_prefetched_(prefetches_lines(problem, choice)),
      is_target_direct_(has_dense_target_rows(geometry_) && !streams_lines(geometry_) && !divide_line_) {
  for (const Strip& strip : strips_) {
    longest_source_ = std::max(longest_source_, strip.inputs * channels_);
    longest_target_ = std::max(longest_target_, strip.outputs * channels_);
  }
  const Index at_once = columns_.lines_at_once(),
              longest = choice.reads_in_place ? longest_target_ : std::max(longest_source_, longest_target_);
  const Index batch_elements = is_prefetched_ && choice.is_vertical_first()
                                   ? kPrefetchedBatchElements
                                   : std::clamp(kLinesInLargeBatch * longest, kBatchElements, 2 * kBatchElements);
  batch_ = std::clamp(batch_elements / longest / at_once * at_once, at_once, LineBatch::kMostLines);
  tile_at_ = layout_.reserve(columns_.tile_size(longest_source_, longest_target_));
  source_line_stride_ = BufferLayout::padded(longest_source_ * accumulator_bytes(geometry_.source_type));
  if (!choice.reads_in_place) source_lines_at_ = layout_.reserve(batch_ * source_line_stride_);
  target_line_stride_ = BufferLayout::padded(longest_target_ * (divide_line_ ? sizeof(float) : geometry_.target_bytes));
  target_lines_at_ = layout_.reserve(batch_ * target_line_stride_);
  const Axis& columns = geometry_.columns;
  joins_rows_ = !has_dense_target_rows(geometry_) && !divide_line_ && strips_.size() == 1 &&
                longest_target_ <= kLongestJoinedRow &&
                geometry_.rows.target_stride == columns.target_size * columns.target_stride;
  if (joins_rows_) target_line_stride_ = longest_target_ * geometry_.target_bytes;
  if (!divide_line_) return;
  row_divisors_ = problem.row_divisors->values;
  column_divisors_.reserve(problem.columns.out_size * channels_ + problem.kernels.floats.lanes);
  for (const float divisor : problem.column_divisors->values)
    column_divisors_.insert(column_divisors_.end(), channels_, divisor);
  column_divisors_.resize(column_divisors_.size() + problem.kernels.floats.lanes, 1);
  means_at_ = layout_.reserve(longest_target_ * geometry_.target_bytes);
}

void TwoPassStep::run(const char* source, char* target, char*, char*) const {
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

void TwoPassStep::deliver(const StripJob& at, const char* line, char* row, Index number, Index count) const {
  const Index bytes = geometry_.target_bytes;
  if (divide_line_) {
    char* means = has_dense_target_rows(geometry_) ? row : at.buffer + means_at_;
    divide_line_(reinterpret_cast<const float*>(line), &column_divisors_[at.strip.first_output * channels_],
                 row_divisors_[number], at.strip.outputs * channels_, means);
    if (means == row) return;
    line = means;
  }
  if (is_target_direct_) return void(std::memcpy(row, line, at.strip.outputs * channels_ * bytes));
  copy_to_target_(line, dense_spacing(channels_, bytes), row, target_spacing(geometry_), count * at.strip.outputs,
                  channels_, bytes);
}

std::unique_ptr<Step> prepare_two_passes(const Problem& problem, TwoPasses choice, double cycles) {
  if (choice.is_vertical_first()) return prepare_vertical_first(problem, choice, cycles);
  return (choice.order == PassOrder::kBlended ? prepare_blended : prepare_horizontal_first)(problem, choice, cycles);
}

}  // namespace cupool
