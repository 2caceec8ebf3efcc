// Chooses how to apply two tables, by a model of the cycles that each method takes for one plane.
//
// The model sees the tables' structure, the types and the vector width, and never a clock or the thread count.
#include <cmath>
#include <functional>
#include <stdexcept>

#include "resample/methods.h"
#include "resample/vertical/rolling_rows.h"
#include "runtime/views.h"

namespace cupool {
namespace {

// Cycles for one vector.
constexpr double kFloatTap = 1.2;                    // a load and a multiply-add
constexpr double kUnalignedTap = 0.3;                // on top
constexpr double kConvertedTap = 2.2;                // the same from a narrower type
constexpr double kByteTap = 1.4;                     // the same from uint8 in integers
constexpr double kByteTapOfLongRun = 3.5;            // where more rows are read at once than prefetchers follow
constexpr double kShortTap = 0.4, kShortMean = 1.5;  // in 16 bits
constexpr double kRolledTap = 0.65;                  // a multiply-add alone
constexpr double kRolledLoad = 1.5, kRolledOutput = 1.5, kCarriedSum = 1.3;
constexpr double kFloatStore = 1.1;
constexpr double kConvertedStore = 4.2;
constexpr double kUnstreamedStore = 4.6;  // on top, for a pass that cannot write straight past the cache
constexpr double kShuffleStep = 2.8;
constexpr double kMaskedLoadStep = 1.7;
constexpr double kSparseMaskedLoadStep = 2.4;  // where many inputs have no tap, and loads reach cache lines for nothing
constexpr double kByteShuffleStep = 3.2;
constexpr double kPairedStep = 1.45;  // times a step that shuffles once
constexpr double kAddedPairs = 3.5;   // for each part of a spread block but the first
constexpr double kBlockStore = 1.1;   // after any steps
constexpr double kBlend = 1.8;
constexpr double kDownsampledVector = 5.3;
constexpr double kDownsampledPixel = 0.6;  // of floats, as a share of that
constexpr double kTileTap = 1.6;
constexpr double kTransposition = 4.1;
// Running sums, down the rows, and along a tile. Integers take about half as long.
constexpr double kSlidFloat = 13, kSlidInteger = 3.6;
constexpr double kScannedInput = 8, kScannedInteger = 2.5, kJoinedScans = 1.5;
constexpr double kPartialVector = 13;  // on top, for a load or store of less than a vector
// Cycles for a pixel of one line, in a vector of four lanes.
constexpr double kQuadTap = 1.5;
constexpr double kQuadStore = 1;
// The same in whole vectors, and for each pixel whatever its vectors.
constexpr double kPixelTap = 1.6;
constexpr double kPixelStore = 4.4;
constexpr double kPixelStart = 5.9;
// Cycles for a step of a running sum of a few channels, and on top for each vector of doubles.
constexpr double kRunningTap = 3, kRunningVector = 3.4;
constexpr double kRunningOutput = 20,
                 kRunningDivision = 1.5;  // on top, for a pixel and for an element of an exact mean
// The same for one channel whose windows overlap so much that they are scanned in vectors.
constexpr double kScannedTap = 1.7, kShortestScannedOverlap = 16;
// Cycles whatever the length.
constexpr double kLineStart = 24;
constexpr double kShiftedLineStart = 70;
constexpr double kTapStart = 5.5;
constexpr double kBatchedLineStart = 10;
constexpr double kWindowTapStart = 1;
constexpr double kBlendStart = 15;
constexpr double kBandStart = 5;
constexpr double kSlidLineStart = 80;
constexpr double kRolledSegmentStart = 6;  // for each block of vectors
constexpr double kRowCopyStart = 20;
constexpr double kLongRunStart = 55;
// Cycles to divide one integer, and round it.
constexpr double kScalarMean = 28;
// Cycles to copy one strided element.
constexpr double kStridedCopy = 1.5;
constexpr double kReversedByte = 0.04, kReversedPixel = 3;
constexpr double kMemoryCyclesForEachByte = 0.15;
// A table of steps is read once in a call, which takes as long as using it on this many lines.
constexpr double kLinesForTable = 2;
// With more taps than this it comes from beyond the second-level cache, and takes longer.
constexpr double kMostCachedTaps = 1 << 17, kLinesForUncachedTable = 6;
// One pass reads and writes all the time, so more of its work is done while it would wait for memory.
constexpr double kHiddenByOnePass = 0.5;
// Memory takes longer by this share where a page is not read in order.
constexpr double kOutOfOrder = 0.3;

// A processor with 64-byte vectors has fewer units for them than for 32-byte ones, and only one that shuffles. Arrays
// are aligned to 16 bytes, so each such load or store of floats touches two cache lines, which also slows memory down.
constexpr double kWidestVectors = 1.35, kWidestFloats = 1.2, kWidestShuffles = 1.15, kWidestMemory = 0.25;

// Tables that are laid out by lane grow with outputs * channels * taps. Beyond this many taps that is too much memory.
constexpr double kMostExpandedTaps = 1 << 25;
// Long runs do well enough without such a table.
constexpr double kMostExpandedLongTaps = 1 << 18;
// Sliding rows of floats hold a line for each output of a group.
constexpr Index kLargestSlidingGroup = 1024;
// Runs of up to so many rows stay in registers, and rolling them gains nothing.
constexpr Index kLongestUnrolledRun = 4;
// Longer runs are summed so many vectors at a time.
constexpr Index kVectorsInBlock = 8;
// Scans are not even weighed for shorter windows than these.
constexpr Index kShortestScannedWindow = 4;

class CostModel {
 public:
  explicit CostModel(const Problem& problem)
      : problem_(problem),
        kernels_(problem.kernels),
        geometry_(problem.geometry),
        accumulator_(accumulator_type(geometry_.source_type)),
        lanes_(accumulator_kernels(kernels_, accumulator_).lanes),
        channels_(geometry_.channels.source_size),
        planes_(plane_count(geometry_.batch)),
        source_length_(geometry_.columns.source_size * channels_),
        target_length_(geometry_.columns.target_size * channels_),
        is_source_dense_(has_dense_source_rows(geometry_)) {}

  double small_windows() const {
    const Summary &rows = problem_.row_summary, &columns = problem_.column_summary;
    const bool has_dense_channels = channels_ == 1 || geometry_.channels.source_stride == geometry_.source_bytes;
    const bool has_kernel =
        geometry_.source_type == geometry_.target_type || (rows.is_identity && geometry_.target_type != kFloat64);
    if (!has_dense_channels || !has_kernel || problem_.is_wide || rows.longest * columns.longest > kLongestRun)
      return INFINITY;
    const double taps = double(rows.taps) * columns.taps;
    const double outputs = double(problem_.rows.out_size) * problem_.columns.out_size;
    const double cycles =
        line_sums(taps, outputs, channels_, geometry_.source_type, geometry_.target_type) + taps * kWindowTapStart;
    const bool is_direct = channels_ == 1 || geometry_.channels.target_stride == geometry_.target_bytes;
    // Each block of a wider pixel goes back to the window's first column, and the processor's prefetching loses track.
    const bool is_in_order =
        vectors(channels_) <= kVectorsInBlock || rows.is_identity || taps <= kLongestUnrolledRun * outputs;
    return (is_in_order ? in_one_pass(cycles) : cycles + is_worth_prefetching(geometry_) * memory() * kOutOfOrder) +
           (is_direct ? 0 : scattering());
  }

  double small_planes() const {
    const Axis& rows = geometry_.rows;
    const Index source_plane = rows.source_size * source_length_, target_plane = rows.target_size * target_length_;
    const bool is_dense = is_source_dense_ && has_dense_target_rows(geometry_) &&
                          (rows.source_size == 1 || rows.source_stride == source_length_ * geometry_.source_bytes) &&
                          (rows.target_size == 1 || rows.target_stride == target_length_ * geometry_.target_bytes);
    const StripLimits band = band_limits(problem_);
    const Index overlap = problem_.row_summary.overlap;
    const bool fits =
        band.most_outputs > 0 && band.most_inputs >= std::min(2 * problem_.row_summary.longest, rows.source_size);
    const Index longest = std::max(problem_.row_summary.longest, problem_.column_summary.longest);
    if (!is_dense || !fits || problem_.is_wide || longest > kLongestRun) return INFINITY;
    const Index bands =
        std::max(divide_up(rows.target_size, band.most_outputs), divide_up(rows.source_size, band.most_inputs));
    const Index read = source_plane + (bands - 1) * overlap * source_length_;
    const double row_pass =
        line_sums(problem_.row_summary.taps, rows.target_size, source_length_ * lanes_, accumulator_, accumulator_);
    return in_batches(1, lanes_) * (bands * kBandStart + row_pass / lanes_ +
                                    tiles(read, target_plane, geometry_.source_type, geometry_.target_type));
  }

  double long_runs() const {
    if (problem_.divides) return INFINITY;
    const Index taps = problem_.column_summary.taps, outputs = problem_.columns.out_size;
    const double sums =
        are_few_channels(channels_, lanes_)
            ? channels_ * (taps * kTapStart / lanes_ + std::min(taps, outputs * lanes_ / 2) * kTapStart) +
                  (channels_ > 1) * source_length_ * kStridedCopy
            : line_sums(taps, outputs, std::max(channels_, lanes_), accumulator_, accumulator_);
    const double totals = (outputs + 4) * kLongRunStart + vectors(target_length_) * 4 * kConvertedStore;
    return first_row_pass(false) + problem_.rows.out_size * (sums + totals);
  }

  double running_sums() const {
    if (problem_.rows.step || !problem_.column_summary.are_windows) return INFINITY;
    const double inputs = problem_.column_summary.needed, outputs = problem_.columns.out_size;
    const double walks = problem_.column_summary.overlap > 0 ? 2 : 1;
    const bool is_scanned =
        channels_ == 1 && problem_.column_summary.taps >= kShortestScannedOverlap * std::max(inputs, outputs);
    const double pixel = is_scanned       ? kScannedTap
                         : channels_ <= 4 ? kRunningTap
                                          : kRunningTap + kRunningVector * channels_ / kernels_.doubles.lanes;
    const double divisions = problem_.row_divisors ? target_length_ * kRunningDivision : 0;
    const bool is_in_place = problem_.row_summary.is_identity && geometry_.source_type == accumulator_;
    return (is_in_place ? 0 : first_row_pass(false)) +
           problem_.rows.out_size * ((walks * inputs + 2 * outputs) * pixel + !is_scanned * outputs * kRunningOutput +
                                     divisions + 4 * kLongRunStart);
  }

  double byte_boxes() const {
    if (!suits_byte_boxes(problem_, shifted_)) return INFINITY;
    const double outputs = problem_.rows.out_size, count = problem_.columns.count[shifted_.begin];
    const double edge = target_length_ - (shifted_.end - shifted_.begin) * channels_;
    return problem_.row_summary.taps * vectors(source_length_) * kShortTap +
           outputs * (vectors(target_length_) * (count * kShortTap + kShortMean) + edge * (count + kScalarMean) +
                      2 * kShiftedLineStart);
  }

  double downsample_2x2() const {
    if (!problem_.row_summary.is_halving || !problem_.column_summary.is_halving) return INFINITY;
    if (!downsample_2x2_kernel(kernels_, geometry_)) return INFINITY;
    const double blocks = geometry_.source_type != kFloat32 || channels_ == 1
                              ? vectors(target_length_)
                              : kDownsampledPixel * problem_.columns.out_size;
    return problem_.rows.out_size * (blocks * kDownsampledVector + kBatchedLineStart) +
           (has_dense_target_rows(geometry_) ? 0 : scattering());
  }

  // Fills in the rest of `choice`.
  double two_passes(TwoPasses& choice) const {
    const Summary &rows = problem_.row_summary, &columns = problem_.column_summary;
    const bool scans = choice.method == ColumnMethod::kScan;
    const Index longest_run = scans                                  ? kLongestLine
                              : choice.method == ColumnMethod::kTile ? kLongestTileRun
                                                                     : kLongestRun;
    if (choice.slides_rows() && !can_slide_rows()) return INFINITY;
    if (choice.rolls_rows() && rolling_rows() == INFINITY) return INFINITY;
    if (problem_.is_wide && !(scans && choice.is_vertical_first())) return INFINITY;
    if (columns.longest > longest_run || std::max<Index>(columns.longest, 1) * channels_ > kLongestLine)
      return INFINITY;
    if (!choice.is_vertical_first() && (std::max(rows.longest, rows.overlap) > kLongestRun || rows.is_identity))
      return INFINITY;
    if (!is_available(choice.method) || (choice.order == PassOrder::kBlended && !can_blend(choice.method)))
      return INFINITY;

    const Type source = geometry_.source_type, last = problem_.divides ? accumulator_ : geometry_.target_type;
    const Type target = choice.is_vertical_first() ? last : accumulator_;
    choice.reads_in_place =
        (!choice.is_vertical_first() || rows.is_identity) && can_read_in_place(choice.method, target);
    const Type read = choice.reads_in_place ? source : accumulator_;
    const bool is_bytes = choice.method == ColumnMethod::kShuffleBytes;
    if (is_bytes && (choice.is_vertical_first() || !choice.reads_in_place || column_factor() == 0)) return INFINITY;

    const double outputs = problem_.rows.out_size;
    const bool is_delivered = choice.order != PassOrder::kHorizontalFirst && is_too_large_to_cache(geometry_);
    const double scatter = !has_dense_target_rows(geometry_)
                               ? scattering()
                               : is_delivered * outputs * vectors(target_length_) * kUnstreamedStore;
    if (choice.is_vertical_first()) {
      choice.integer_factor = choice.reads_in_place || choice.order != PassOrder::kVerticalFirst ? 0 : row_factor();
      const double first = choice.slides_rows()    ? sliding_rows()
                           : choice.rolls_rows()   ? rolling_rows()
                           : choice.reads_in_place ? 0
                                                   : first_row_pass(choice.integer_factor != 0);
      return first + column_pass(choice, outputs, read, target) + scatter;
    }
    choice.integer_factor = is_bytes ? column_factor() : 0;
    if (choice.order == PassOrder::kBlended) {
      const double blending = vectors(target_length_) * (kBlend + store(source) - kFloatStore - kBlockStore);
      return in_one_pass(column_pass(choice, 2 * outputs, read, target) + outputs * (blending + kBlendStart)) + scatter;
    }
    const double staging =
        choice.reads_in_place
            ? 0
            : line_sums(rows.needed, rows.needed, source_length_, source, accumulator_) + packing(rows.needed);
    return staging + column_pass(choice, rows.needed, read, target) +
           line_sums(rows.taps, outputs, std::max(target_length_, lanes_), accumulator_, last) +
           outputs * partial(target_length_) + scatter;
  }

  // What the whole call takes, given a method's cycles for a plane.
  double total(double cycles) const { return planes_ * (cycles + memory()); }

  // A method's cycles as they compare with those on the narrower instruction set.
  double beside_narrower(double cycles, bool shuffles) const {
    if (!kernels_.narrower) return cycles;
    const bool has_floats = geometry_.source_type == kFloat32 && geometry_.target_type == kFloat32;
    return cycles * kWidestVectors * (has_floats ? kWidestFloats : 1) * (shuffles ? kWidestShuffles : 1) +
           memory() * kWidestMemory;
  }

 private:
  double memory() const {
    const double source_bytes = double(problem_.row_summary.needed) * source_length_ * geometry_.source_bytes;
    return (source_bytes + target_elements() * geometry_.target_bytes) * kMemoryCyclesForEachByte;
  }

  double in_one_pass(double cycles) const {
    return is_worth_prefetching(geometry_) ? cycles - std::min(cycles, memory()) * kHiddenByOnePass : cycles;
  }

  double vectors(Index length) const { return divide_up(length, lanes_); }
  double target_elements() const { return double(problem_.rows.out_size) * target_length_; }
  double tap(Type type) const { return type == accumulator_ ? kFloatTap : kConvertedTap; }
  double store(Type type) const { return type == accumulator_ ? kFloatStore : kConvertedStore; }
  double partial(Index length) const { return length < lanes_ ? kPartialVector : 0; }
  double copy_cycles(Spacing spacing, Index bytes) const {
    if (spacing.channel == -bytes && channels_ * bytes >= kSegmentBytes)
      return kReversedByte * bytes + kReversedPixel / channels_;
    return kStridedCopy / std::max<Index>(pixels_in_segment(spacing, channels_, bytes) * channels_, 1);
  }
  double scattering() const {
    return target_elements() * copy_cycles(target_spacing(geometry_), geometry_.target_bytes) +
           problem_.rows.out_size * kRowCopyStart;
  }
  double packing(double rows) const {
    return is_source_dense_ ? 0
                            : rows * source_length_ * copy_cycles(source_spacing(geometry_), geometry_.source_bytes);
  }

  double line_sums(double taps, double outputs, Index length, Type source, Type target) const {
    return taps * (vectors(length) * tap(source) + kTapStart + partial(length)) +
           outputs * (vectors(length) * store(target) + kLineStart + partial(length));
  }

  double first_row_pass(bool is_integer) const {
    const double taps = problem_.row_summary.taps;
    const double sums = line_sums(taps, problem_.rows.out_size, source_length_, geometry_.source_type, accumulator_);
    const double byte_tap = problem_.row_summary.longest > kLongestRun ? kByteTapOfLongRun : kByteTap;
    return sums + packing(taps) - (is_integer ? taps * vectors(source_length_) * (kConvertedTap - byte_tap) : 0);
  }

  double sliding_rows() const {
    const Summary& rows = problem_.row_summary;
    const double steps = std::max(rows.needed, problem_.rows.out_size);
    const double line = vectors(source_length_) * (peak(geometry_.source_type) ? kSlidInteger : kSlidFloat);
    return steps * (line + kSlidLineStart) + 2 * packing(rows.needed);
  }

  double rolling_rows() const {
    if (rolling_rows_ >= 0) return rolling_rows_;
    const Summary& rows = problem_.row_summary;
    if (!is_source_dense_ || rows.overlap == 0 || rows.longest <= kLongestUnrolledRun ||
        rows.needed < problem_.rows.out_size)
      return rolling_rows_ = INFINITY;
    if (row_factor() != 0) return rolling_rows_ = INFINITY;  // Two taps of bytes share a multiplication.
    const RollingRows::Shape shape(problem_.rows);
    if (!shape.sums || source_length_ < shape.vectors() * lanes_) return rolling_rows_ = INFINITY;
    const Index line_bytes = std::min(source_length_, kLongestLine) * geometry_.source_bytes;
    const double at_once = std::min(shape.outputs_at_once(geometry_, rows, line_bytes), kLinesInBatch);
    const double row = std::max(shape.sums * kRolledTap, kRolledLoad) + (tap(geometry_.source_type) - kFloatTap) / 2;
    const double output =
        kRolledOutput + (shape.sums - 1) * kCarriedSum / at_once + kRolledSegmentStart / shape.vectors();
    const double segments = problem_.rows.out_size + shape.sums - 1;
    return rolling_rows_ =
               round_up(vectors(source_length_), shape.vectors()) * (rows.needed * row + segments * output) +
               segments * 2 * kLineStart / at_once;
  }

  // For one line.
  double scans(Type source, Type target) const {
    const double scan = problem_.scanned() == Scanned::kFloats ? kScannedInput : kScannedInteger;
    const Index overlap = problem_.column_summary.overlap * channels_;
    const double read = source_length_ <= kLongestLine ? 1 : double(kLongestLine) / (kLongestLine - overlap + 1);
    return read * vectors(source_length_) * (kTransposition + tap(source) - kFloatTap + scan) +
           partial(source_length_) +
           vectors(target_length_) * (kJoinedScans + kTransposition + store(target) + partial(target_length_));
  }

  double in_batches(double lines, Index batch) const { return std::ceil(lines * planes_ / batch) * batch / planes_; }

  // For one line.
  double tiles(Index source_length, Index target_length, Type source, Type target) const {
    const Summary& columns = problem_.column_summary;
    const double padded_taps = std::min<double>(columns.longest, double(columns.taps) / problem_.columns.out_size + 1);
    return vectors(source_length) * (kTransposition + tap(source) - kFloatTap + partial(source_length)) +
           vectors(target_length) * (padded_taps * kTileTap + kTransposition + store(target) + partial(target_length));
  }

  // For one line.
  double channels(Type source, Type target) const {
    const Index shifted = shifted_.end - shifted_.begin, count = problem_.columns.count[shifted_.begin];
    const double others = line_sums(problem_.column_summary.taps - shifted * count, problem_.columns.out_size - shifted,
                                    channels_, source, target);
    return others + line_sums(count, 1, shifted * channels_, source, target) +
           (shifted > 1) * (kShiftedLineStart + count * vectors(shifted * channels_) * kUnalignedTap);
  }

  // For one line.
  double pixels(Type target) const {
    const double taps = problem_.column_summary.taps, outputs = problem_.columns.out_size;
    const double sums = channels_ < lanes_ || lanes_ == 4
                            ? divide_up(channels_, 4) * (taps * kQuadTap + outputs * kQuadStore)
                            : vectors(channels_) * (taps * kPixelTap + outputs * kPixelStore);
    return sums + outputs * kPixelStart +
           (target == accumulator_ ? 0 : line_sums(1, 1, target_length_, accumulator_, target));
  }

  // A form of steps, and its cycles for a block.
  struct Steps {
    StepForm form;
    double cycles = INFINITY;
  };

  const Steps& best_steps(ColumnMethod method) const {
    const bool is_bytes = method == ColumnMethod::kShuffleBytes;
    Steps& best = steps_[int(method)];
    if (best.cycles < INFINITY) return best;
    const bool is_sparse = 3 * problem_.column_summary.needed < 2 * problem_.columns.in_size;
    const double masked_load_step = is_sparse ? kSparseMaskedLoadStep : kMaskedLoadStep;
    const double step = is_bytes                              ? kByteShuffleStep
                        : method == ColumnMethod::kMaskedLoad ? masked_load_step
                                                              : kShuffleStep;
    const auto weigh = [&](StepForm form, double each, double adding) {
      if (form.spread * each + adding >= best.cycles) return;
      const double cycles = steps_for_each_block(kernels_, method, problem_.columns, channels_, form) * each + adding;
      if (cycles < best.cycles) best = {form, cycles};
    };
    for (const Index spread : {1, 2, 4, 8}) {
      if (spread == kWidestSpread && (method != ColumnMethod::kMaskedLoad || problem_.column_summary.longest <= 4))
        break;
      weigh({spread}, step, (spread - 1) * kAddedPairs);
      if (!is_bytes && channels_ > 2) break;  // a window seldom holds two taps of an output
    }
    if (method != ColumnMethod::kMaskedLoad) weigh({1, true}, step * kPairedStep, 0);
    return best;
  }

  double column_pass(TwoPasses& choice, double lines, Type source, Type target) const {
    const ColumnMethod method = choice.method;
    if (method == ColumnMethod::kChannels) return lines * channels(source, target);
    if (method == ColumnMethod::kPixels) return in_batches(lines, kLinesInBatch) * pixels(target);
    if (method == ColumnMethod::kTile)
      return in_batches(lines, lanes_) * tiles(source_length_, target_length_, source, target);
    if (method == ColumnMethod::kScan) return in_batches(lines, lanes_) * scans(source, target);
    choice.steps = best_steps(method).form;
    const double block =
        best_steps(method).cycles + kBlockStore + store(target) - kFloatStore + partial(target_length_);
    const double table_lines = expanded_taps() > kMostCachedTaps ? kLinesForUncachedTable : kLinesForTable;
    const double table = best_steps(method).cycles * (choice.steps.is_paired ? 2 / kPairedStep : 1);
    return (lines * block + table * table_lines / planes_) * vectors(target_length_) + lines * kBatchedLineStart;
  }

  bool can_slide_rows() const {
    const Summary& rows = problem_.row_summary;
    const double input = peak(geometry_.source_type);
    if (!rows.are_windows || rows.taps < 2 * std::max(rows.needed, problem_.rows.out_size)) return false;
    return input ? !problem_.rows.step && rows.longest * input <= kLargestExactFloat
                 : rows.largest_group <= kLargestSlidingGroup;
  }

  bool can_blend(ColumnMethod method) const {
    const Summary& rows = problem_.row_summary;
    return takes_steps(method) && !problem_.divides && rows.shortest > 0 && rows.longest <= 2 &&
           geometry_.source_type == geometry_.target_type && target_length_ >= lanes_ &&
           can_read_in_place(method, accumulator_);
  }

  bool is_available(ColumnMethod method) const {
    if (method == ColumnMethod::kChannels) return true;
    if (method == ColumnMethod::kPixels) return accumulator_ == kFloat32 && channels_ >= 3;
    if (method == ColumnMethod::kScan) {
      const bool is_long = problem_.column_summary.taps >= kShortestScannedWindow * problem_.columns.out_size;
      return problem_.column_summary.are_windows && (is_long || problem_.is_wide) &&
             target_length_ <= kMostExpandedLongTaps;
    }
    // With more channels than this, lanes are hardly wasted along them.
    if (channels_ > 4 * lanes_ || expanded_taps() > most_expanded_taps()) return false;
    if (method == ColumnMethod::kShuffle) return kernels_.typed[accumulator_].shuffle_columns != nullptr;
    if (method == ColumnMethod::kMaskedLoad) return kernels_.typed[accumulator_].masked_load_columns != nullptr;
    return method == ColumnMethod::kTile || is_integer_possible();
  }

  double expanded_taps() const { return double(problem_.column_summary.taps) * channels_; }
  double most_expanded_taps() const {
    return problem_.column_summary.longest <= kLongestRun ? kMostExpandedTaps : kMostExpandedLongTaps;
  }

  bool can_read_in_place(ColumnMethod method, Type target) const {
    const Type source = geometry_.source_type;
    if (!is_source_dense_ || source_length_ < shortest_line(kernels_, method)) return false;
    if (method == ColumnMethod::kShuffle || method == ColumnMethod::kMaskedLoad || method == ColumnMethod::kPixels)
      return source == accumulator_;
    return method != ColumnMethod::kChannels || source == accumulator_ || target == accumulator_;
  }

  bool is_integer_possible() const {
    return kernels_.bytes.sum_lines && geometry_.source_bytes == 1 && geometry_.target_bytes == 1 && is_source_dense_ &&
           problem_.row_summary.longest <= kLongestByteRun;
  }

  double row_factor() const {
    if (!is_integer_possible() || source_length_ < kernels_.bytes.shortest_line) return 0;
    if (problem_.row_divisors) return problem_.divides ? 1 : problem_.row_divisors->multiple;
    if (row_factor_ < 0) row_factor_ = integer_factor(problem_.rows, problem_.row_summary.longest, problem_.columns);
    return row_factor_;
  }

  double column_factor() const {
    if (problem_.column_divisors) return problem_.divides ? 1 : problem_.column_divisors->multiple;
    if (column_factor_ < 0) {
      column_factor_ = integer_factor(problem_.columns, problem_.column_summary.longest, problem_.rows);
    }
    return column_factor_;
  }

  const Problem& problem_;
  const Kernels& kernels_;
  const Geometry& geometry_;
  const Type accumulator_;
  const Index lanes_, channels_, planes_, source_length_, target_length_;
  const bool is_source_dense_;
  const ShiftedRuns shifted_{problem_.columns};
  // Found when first needed.
  mutable double row_factor_ = -1, column_factor_ = -1, rolling_rows_ = -1;
  mutable Steps steps_[3];
};

// The cheapest method so far, and how to prepare it.
struct Choice {
  double cost = INFINITY;
  std::function<std::unique_ptr<Step>()> prepare;
};

// `given` is the problem as it came, before any change of weights or types for an exact mean.
void weigh_methods(const Problem& problem, const Problem& given, Choice& best) {
  const CostModel model(problem);
  const auto weigh = [&](double cycles, bool shuffles, const auto& prepare, const Problem& posed) {
    const double cost = model.beside_narrower(cycles, shuffles);
    if (cost < best.cost)
      best = {cost, [prepare, posed, total = model.total(cycles)] { return prepare(posed, total); }};
  };
  weigh(model.running_sums(), false, &prepare_running_sums, given);
  weigh(model.downsample_2x2(), false, &prepare_downsample_2x2, problem);
  weigh(model.byte_boxes(), false, &prepare_byte_boxes, problem);
  weigh(model.small_windows(), false, &prepare_small_windows, problem);
  weigh(model.small_planes(), true, &prepare_small_planes, problem);
  for (const PassOrder order : {PassOrder::kVerticalFirst, PassOrder::kSlidingFirst, PassOrder::kRollingFirst,
                                PassOrder::kHorizontalFirst, PassOrder::kBlended}) {
    for (const ColumnMethod method :
         {ColumnMethod::kShuffle, ColumnMethod::kShuffleBytes, ColumnMethod::kMaskedLoad, ColumnMethod::kTile,
          ColumnMethod::kChannels, ColumnMethod::kPixels, ColumnMethod::kScan}) {
      TwoPasses choice = {order, method, {}, false, 0};
      const double cycles = model.two_passes(choice);
      const auto prepare = [choice](const Problem& posed, double total) {
        return prepare_two_passes(posed, choice, total);
      };
      weigh(cycles, method <= ColumnMethod::kShuffleBytes, prepare, problem);
    }
  }
  weigh(model.long_runs(), false, &prepare_long_runs, problem);
}

}  // namespace

std::unique_ptr<Step> prepare_cheapest(const Problem& problem, const Problem& given) {
  if (auto step = prepare_int16_fixed_point(problem)) return step;
  Choice best;
  weigh_methods(problem, given, best);
  if (const Kernels* narrower = problem.kernels.narrower)
    weigh_methods(problem.on(*narrower), given.on(*narrower), best);
  if (!best.prepare) throw std::invalid_argument("no method applies these tables");
  return best.prepare();
}

std::unique_ptr<Step> prepare_in_double(const Problem& problem) {
  const CostModel model(problem);
  if (model.running_sums() == INFINITY) throw std::invalid_argument("the runs of an integer mean are not windows");
  return prepare_running_sums(problem, model.total(model.running_sums()));
}

}  // namespace cupool
