#include "resample/column_pass.h"

#include <cstring>

#include "runtime/views.h"

namespace cupool {
namespace {

constexpr Index kMostLanes = 16;
constexpr Index kBytesOf[kTypeCount] = {2, 2, 4, 8, 1, 2, 2, 1};

SegmentShape segment_shape_of(const Kernels& kernels, ColumnMethod method) {
  if (method == ColumnMethod::kMaskedLoad) return {kernels.floats.lanes, 1, 0, 0};
  return method == ColumnMethod::kShuffleBytes ? kernels.bytes.segments : kernels.segments;
}

// The taps that an output element has yet to add.
struct Lane {
  Index position;  // of the next one in the source line
  Index left;
  const double* weight;
};

// The lanes of the block at `start` of a strip's target line. A line shorter than a block leaves some without taps.
void find_lanes(const Taps& taps, const Strip& strip, Index channels, Index start, Index count, Lane* lanes) {
  start = std::max<Index>(std::min(start, strip.outputs * channels - count), 0);
  Index column = start / channels, channel = start % channels;
  for (Index i = 0; i < count; i++) {
    const Index output = strip.first_output + column;
    lanes[i] = {};
    if (column < strip.outputs && taps.count[output] > 0) {
      const Index position = (taps.first[output] - strip.first_input) * channels + channel;
      lanes[i] = {position, Index(taps.count[output]), taps.weights + taps.offset[output]};
    }
    if (++channel == channels) {
      channel = 0;
      column++;
    }
  }
}

// Covers a block's taps with steps. Each group's segment starts at the earliest tap that the group has left, and every
// lane takes what it can from it. With masked loads, each lane has a segment of one element, just after its
// neighbour's.
class StepPlanner {
 public:
  StepPlanner(const Kernels& kernels, ColumnMethod method, const Taps& taps, const Strip& strip, Index channels,
              StepForm form)
      : segments_(segment_shape_of(kernels, method)),
        lane_count_(kernels.floats.lanes),
        taps_at_once_((method == ColumnMethod::kShuffleBytes ? 2 : 1) * (1 + form.is_paired)),
        lane_offset_(method == ColumnMethod::kMaskedLoad),
        taps_(taps),
        strip_(strip),
        channels_(channels),
        spread_(form.spread) {
    for (Index part = 0; part < spread_; part++) {
      for (Index i = 0; i < lane_count_; i++) {
        output_of_[part][i] =
            uint8_t(lane_offset_ ? (part * lane_count_ + i) / spread_ : i / 4 * 4 + (4 * part + i % 4) / spread_);
      }
    }
  }

  // Calls `take(lane, slot, offset in the segment, weight)` for each tap, `end_step(starts)` and `end_part(steps)`.
  template <class Take, class EndStep, class EndPart>
  void plan(Index start, const Take& take, const EndStep& end_step, const EndPart& end_part) const {
    Lane outputs[kMostLanes];
    find_lanes(taps_, strip_, channels_, start, lane_count_, outputs);
    for (Index part = 0; part < spread_; part++) end_part(plan_part(outputs, output_of_[part], take, end_step));
  }

 private:
  template <class Take, class EndStep>
  Index plan_part(Lane* outputs, const uint8_t* output_of, const Take& take, const EndStep& end_step) const {
    const Index last_start = std::max<Index>(strip_.inputs * channels_ - segments_.segment, 0);
    Index left = 0, steps = 0;
    for (Index i = 0; i < lane_count_; i += spread_) left += outputs[output_of[i]].left;
    for (; left > 0 || steps == 0; steps++) {
      int32_t starts[kMostLanes];
      for (Index group = 0, first = 0; first < lane_count_; group++, first += segments_.group_lanes) {
        Index segment = last_start;
        for (Index i = first; i < first + segments_.group_lanes; i += spread_) {
          if (outputs[output_of[i]].left)
            segment = std::min(segment, outputs[output_of[i]].position - i * lane_offset_);
        }
        starts[group] = int32_t(segment);
        for (Index i = first; i < first + segments_.group_lanes; i++) {
          Lane& lane = outputs[output_of[i]];
          const Index stop = segment + i * lane_offset_ + segments_.segment;
          for (Index slot = 0; slot < taps_at_once_ && lane.left && lane.position < stop; slot++) {
            take(i, slot, lane.position - segment, *lane.weight);
            lane = {lane.position + channels_, lane.left - 1, lane.weight + taps_.step};
            left--;
          }
        }
      }
      end_step(starts);
    }
    return steps;
  }

  const SegmentShape segments_;
  const Index lane_count_, taps_at_once_, lane_offset_;
  const Taps& taps_;
  const Strip strip_;
  const Index channels_, spread_;
  uint8_t output_of_[kWidestSpread][kMostLanes];  // for each part and lane
};

// Makes `count` up to a multiple of `at_once` by doing the last line, or with `kLines` 2 the last pair, again.
template <Index kLines>
Index fill_spare_lines(LineBatch& batch, Index count, Index at_once) {
  for (; count & (at_once - 1); count++) {
    batch.sources[count] = batch.sources[count - kLines];
    batch.upcoming[count] = batch.upcoming[count - kLines];
    if (kLines == 2) batch.blend[count] = batch.blend[count - kLines];
    batch.targets[count / kLines] = batch.targets[count / kLines - 1];
  }
  return count;
}

}  // namespace

Index shortest_line(const Kernels& kernels, ColumnMethod method) {
  return takes_steps(method) ? segment_shape_of(kernels, method).segment : 1;
}

double steps_for_each_block(const Kernels& kernels, ColumnMethod method, const Taps& taps, Index channels,
                            StepForm form) {
  constexpr Index kSamples = 5;
  const StepPlanner planner(kernels, method, taps, {0, taps.out_size, 0, taps.in_size}, channels, form);
  const Index blocks = divide_up(taps.out_size * channels, kernels.floats.lanes), samples = std::min(blocks, kSamples);
  const auto ignore = [](auto...) {};
  Index steps = 0;
  for (Index i = 0; i < samples; i++) {
    const Index start = blocks * (2 * i + 1) / (2 * samples) * kernels.floats.lanes;
    planner.plan(start, ignore, ignore, [&](Index count) { steps += count; });
  }
  return double(steps) / samples;
}

ColumnPass::ColumnPass(const Kernels& kernels, ColumnMethod method, const Taps& taps, double factor,
                       const std::vector<Strip>& strips, Index channels, Type source, Type target, StepForm form,
                       Scanned scanned)
    : kernels_(kernels),
      method_(method),
      channels_(channels),
      lanes_(accumulator_kernels(kernels, source).lanes),
      form_(form),
      source_(source),
      target_(target),
      scanned_(scanned),
      weight_step_(taps.step) {
  if (method == ColumnMethod::kChannels || method == ColumnMethod::kPixels) {
    table_ = Table(taps, source, {factor});
    if (const ShiftedRuns shifted(taps); shifted.end - shifted.begin > 1) shifted_ = shifted;
    return;
  }
  if (method == ColumnMethod::kScan) {
    source == kFloat64 ? add_scans(taps, factor, strips, double_weights_)
                       : add_scans(taps, factor, strips, float_weights_);
    return;
  }
  for (const Strip& strip : strips) {
    // Only one of the three grows.
    offsets_.push_back(
        {counts_.size(), starts_.size(), lanes_of_steps_.size() + float_weights_.size() + double_weights_.size()});
    if (method != ColumnMethod::kTile) {
      add_steps(taps, factor, strip);
      if (target == kFloat32 || method == ColumnMethod::kShuffleBytes) even_out_steps(offsets_.back());
    } else if (source == kFloat64) {
      add_tiles(taps, factor, strip, double_weights_);
    } else {
      add_tiles(taps, factor, strip, float_weights_);
    }
  }
  lanes_of_steps_.shrink_to_fit();
  float_weights_.shrink_to_fit();
  double_weights_.shrink_to_fit();
}

// The entries that a step has in the `lanes` of a LaneSteps.
Index ColumnPass::step_width() const {
  return lanes_ * (method_ == ColumnMethod::kMaskedLoad ? 1 : form_.is_paired ? 4 : 2);
}

void ColumnPass::clear_step(int32_t* step) const {
  const Index width = step_width();
  std::fill_n(step, width, 0);
  for (Index at = 0; at + lanes_ < width; at += 2 * lanes_) std::fill_n(step + at, lanes_, int32_t(kShuffleZero));
}

void ColumnPass::add_steps(const Taps& taps, double factor, const Strip& strip) {
  const SegmentShape segments = segment_shape_of(kernels_, method_);
  const StepPlanner planner(kernels_, method_, taps, strip, channels_, form_);
  int32_t step[4 * kMostLanes];
  // A masked load has no controls, so its weights take their place.
  int32_t *controls = step, *weights = method_ == ColumnMethod::kMaskedLoad ? step : step + lanes_;
  const auto put = [&](int32_t* lane, Index slot, auto value) {
    constexpr Index kInLane = sizeof *lane / sizeof value;
    write_as(reinterpret_cast<char*>(lane + slot / kInLane * 2 * lanes_) + slot % kInLane * sizeof value, value);
  };
  const auto take = [&](Index lane, Index slot, Index offset, double weight) {
    const Index control = offset * segments.unit + segments.bias;
    if (method_ == ColumnMethod::kShuffleBytes) {
      put(controls + lane, slot, uint16_t(control));
      put(weights + lane, slot, integer_weight(weight * factor));
    } else if (float(weight * factor) != 0) {
      put(controls + lane, slot, int32_t(control));
      put(weights + lane, slot, float(weight * factor));
    }
  };
  const auto end_step = [&, groups = lanes_ / segments.group_lanes](const int32_t* starts) {
    for (Index i = 0; i < groups; i++) starts_.push_back(int32_t(starts[i] * kBytesOf[source_]));
    lanes_of_steps_.insert(lanes_of_steps_.end(), step, step + step_width());
    clear_step(step);
  };
  clear_step(step);
  for (Index start = 0; start < strip.outputs * channels_; start += lanes_) {
    planner.plan(start, take, end_step, [&](Index steps) { counts_.push_back(int32_t(steps)); });
  }
}

// Gives the last strip's parts steps that add nothing, where a few of those make them all alike.
void ColumnPass::even_out_steps(TableOffsets& at) {
  constexpr double kMostIdleSteps = 0.25;  // as a share of all; about what counting them costs
  const Index parts = counts_.size() - at.counts, groups = lanes_ / segment_shape_of(kernels_, method_).group_lanes;
  const Index most = *std::max_element(counts_.begin() + at.counts, counts_.end());
  const Index steps = (starts_.size() - at.starts) / groups, width = step_width();
  if (most * form_.spread > kMostEvenSteps || steps < parts * most * (1 - kMostIdleSteps)) return;
  at.even_steps = most;
  starts_.resize(at.starts + parts * most * groups);
  lanes_of_steps_.resize(at.lanes + parts * most * width);
  int32_t *starts = &starts_[at.starts], *lanes = &lanes_of_steps_[at.lanes];
  for (Index to = parts * most, from = steps; from < to--;) {
    int32_t* step = lanes + to * width;
    if (to % most < counts_[at.counts + to / most]) {
      from--;
      std::memmove(starts + to * groups, starts + from * groups, groups * sizeof *starts);
      std::memmove(step, lanes + from * width, width * sizeof *lanes);
    } else {
      std::fill_n(starts + to * groups, groups, 0);
      clear_step(step);
    }
  }
  std::fill(counts_.begin() + at.counts, counts_.end(), most);
}

template <class Accumulator>
void ColumnPass::add_tiles(const Taps& taps, double factor, const Strip& strip, std::vector<Accumulator>& weights) {
  for (Index start = 0; start < strip.outputs * channels_; start += lanes_) {
    Lane lanes[kMostLanes];
    find_lanes(taps, strip, channels_, start, lanes_, lanes);
    Index count = 0;
    for (Index i = 0; i < lanes_; i++) count = std::max(count, lanes[i].left);
    counts_.push_back(int32_t(count));
    const size_t block = weights.size();
    weights.resize(block + count * lanes_);
    for (Index i = 0; i < lanes_; i++) {
      // A lane is padded in front where padding behind would leave the line.
      const Index excess = lanes[i].position + (count - 1) * channels_ - (strip.inputs * channels_ - 1);
      const Index lead = excess > 0 ? divide_up(excess, channels_) : 0;
      starts_.push_back(int32_t(lanes[i].position - lead * channels_));
      for (Index k = 0; k < lanes[i].left; k++) {
        weights[block + (lead + k) * lanes_ + i] = Accumulator(lanes[i].weight[k * taps.step] * factor);
      }
    }
  }
}

// The inputs' weights come first, and then each strip's factors.
template <class Accumulator>
void ColumnPass::add_scans(const Taps& taps, double factor, const std::vector<Strip>& strips,
                           std::vector<Accumulator>& weights) {
  const WindowTable windows(taps, true);
  weights.resize(taps.step ? taps.in_size : 1);
  for (size_t i = 0; i < std::min(weights.size(), windows.weights.size()); i++) weights[i] = windows.input_weight(i);
  const bool are_floats = scanned_ == Scanned::kFloats;
  for (const Strip& strip : strips) {
    offsets_.push_back({counts_.size(), starts_.size(), weights.size()});
    const Index length = strip.inputs * channels_, elements = strip.outputs * channels_;
    const size_t ends_at = starts_.size(), factors_at = weights.size();
    const Index zero = are_floats ? 2 * length : length;  // where the scans keep one
    starts_.resize(ends_at + 2 * round_up(elements, lanes_), int32_t(zero));
    weights.resize(factors_at + round_up(elements, lanes_));
    // The last block overlaps its neighbour, so its lanes repeat some elements.
    const Index last_block = (elements - 1) / lanes_ * lanes_, last_start = std::max<Index>(elements - lanes_, 0);
    for (Index i = 0, pivot = 0; i < strip.outputs; i++) {
      const Index output = strip.first_output + i, first = taps.first[output] - strip.first_input;
      const Index stop = first + taps.count[output];
      if (stop == first) continue;
      if (first >= pivot) counts_.push_back(int32_t(pivot = stop));
      for (Index c = 0, element = i * channels_; c < channels_; c++, element++) {
        const Index last = (stop - 1) * channels_ + c, low = (first - !are_floats) * channels_ + c;
        const auto put = [&](Index slot) {
          starts_[ends_at + 2 * slot] = int32_t(low < 0 ? zero : low);
          starts_[ends_at + 2 * slot + 1] = int32_t(!are_floats ? last : stop > pivot ? length + last : zero);
          weights[factors_at + slot] = Accumulator(windows.factor(output) * factor);
        };
        if (element < last_block) put(element);
        if (element >= last_start) put(last_block + element - last_start);
      }
    }
    counts_.push_back(int32_t(strip.inputs));
  }
}

Lines ColumnPass::lines_of(const Strip& strip, const LineBatch& batch, Index count, Index upcoming_bytes) const {
  return {batch.sources,  batch.targets,  count,      strip.inputs * channels_, strip.outputs * channels_,
          batch.upcoming, upcoming_bytes, batch.blend};
}

LaneSteps ColumnPass::lane_steps(Index strip_number) const {
  const TableOffsets& at = offsets_[strip_number];
  return {form_, at.even_steps, counts_.data() + at.counts, starts_.data() + at.starts,
          lanes_of_steps_.data() + at.lanes};
}

PixelTable ColumnPass::pixel_table(const Strip& strip) const {
  return {table_.from(strip.first_output), strip.outputs, strip.first_input, channels_};
}

void ColumnPass::run(Index strip_number, const Strip& strip, LineBatch& batch, Index count, Index upcoming_bytes,
                     char* tile) const {
  if (method_ == ColumnMethod::kChannels) return run_channels(strip, batch, count, upcoming_bytes);
  if (takes_steps(method_)) {
    const auto kernel = method_ == ColumnMethod::kShuffle      ? kernels_.typed[target_].shuffle_columns
                        : method_ == ColumnMethod::kMaskedLoad ? kernels_.typed[target_].masked_load_columns
                                                               : kernels_.bytes.shuffle_columns;
    return kernel(lines_of(strip, batch, count, upcoming_bytes), lane_steps(strip_number));
  }

  const Index at_once = lines_at_once(), filled = fill_spare_lines<1>(batch, count, at_once);
  Lines lines = lines_of(strip, batch, at_once, upcoming_bytes);
  for (Index done = 0; done < filled; done += at_once) {
    lines.sources = batch.sources + done;
    lines.targets = batch.targets + done;
    lines.upcoming = batch.upcoming + done;
    if (method_ == ColumnMethod::kPixels) {
      run_pixels(strip, lines, tile);
    } else {
      kernels_.typed[source_].load_tile(lines, tile);
      method_ == ColumnMethod::kScan ? run_scan(strip_number, strip, lines, tile) : sum_tile(strip_number, lines, tile);
    }
  }
}

void ColumnPass::run_and_blend(Index strip_number, const Strip& strip, LineBatch& batch, Index count,
                               Index upcoming_bytes) const {
  const Lines lines = lines_of(strip, batch, fill_spare_lines<2>(batch, count, kLinesInBatch), upcoming_bytes);
  const auto kernel = method_ == ColumnMethod::kShuffle      ? kernels_.shuffle_and_blend
                      : method_ == ColumnMethod::kMaskedLoad ? kernels_.masked_load_and_blend
                      : source_ == kUint8                    ? kernels_.bytes.shuffle_and_blend
                                                             : kernels_.bytes.shuffle_and_blend_snapped;
  kernel(lines, lane_steps(strip_number));
}

void ColumnPass::run_channels(const Strip& strip, const LineBatch& batch, Index count, Index upcoming_bytes) const {
  const auto sum_lines = source_ == accumulator_type(source_) ? kernels_.typed[target_].sum_lines_to
                                                              : kernels_.typed[source_].sum_lines_from;
  const Index stop = strip.first_output + strip.outputs;
  const Index source_pixel = channels_ * kBytesOf[source_], target_pixel = channels_ * kBytesOf[target_];
  const Index begin = shifted_ ? std::clamp(shifted_->begin, strip.first_output, stop) : stop;
  const Index end = shifted_ ? std::clamp(shifted_->end, begin, stop) : stop;
  const bool prefetches = upcoming_bytes == strip.inputs * source_pixel;
  const auto sum = [&](Index first, Index outputs, Index length) {
    if (outputs == 0 || length == 0) return;
    LineSums job = {nullptr, source_pixel, nullptr,          target_pixel, table_.from(first),
                    outputs, length,       strip.first_input};
    if (prefetches) job.fresh = divide_up(strip.inputs, strip.outputs);
    for (Index i = 0; i < count; i++) {
      job.source = batch.sources[i], job.target = batch.targets[i] + (first - strip.first_output) * target_pixel;
      if (prefetches) job.ahead = batch.upcoming[i] - address_of(job.source);
      sum_lines(job);
    }
  };
  sum(strip.first_output, begin - strip.first_output, channels_);
  sum(begin, 1, (end - begin) * channels_);  // Shifted runs are those of one long pixel.
  sum(end, stop - end, channels_);
}

// Other targets than float are converted afterwards, when whole vectors can be.
void ColumnPass::run_pixels(const Strip& strip, Lines lines, char* buffer) const {
  if (target_ == kFloat32) return kernels_.sum_pixels(lines, pixel_table(strip));
  char *const *targets = lines.targets, *sums[kLinesInBatch];
  for (Index i = 0; i < kLinesInBatch; i++)
    sums[i] = buffer + i * BufferLayout::padded(lines.target_length * sizeof(float));
  lines.targets = sums;
  kernels_.sum_pixels(lines, pixel_table(strip));
  for (Index i = 0; i < kLinesInBatch; i++) {
    scale_line(kernels_.typed[target_].sum_lines_to, target_, sums[i], targets[i], lines.target_length, 1);
  }
}

void ColumnPass::sum_tile(Index strip_number, const Lines& lines, const char* tile) const {
  const TableOffsets& at = offsets_[strip_number];
  const TileTable table = {counts_.data() + at.counts, starts_.data() + at.starts, weights_from(at.lanes), channels_};
  kernels_.typed[target_].sum_tile(lines, table, tile);
}

void ColumnPass::run_scan(Index strip_number, const Strip& strip, const Lines& lines, char* tile) const {
  const TableOffsets& at = offsets_[strip_number];
  const TileScan table = {channels_,    &counts_[at.counts], weights_from(strip.first_input * weight_step_),
                          weight_step_, &starts_[at.starts], weights_from(at.lanes)};
  if (scanned_ == Scanned::kFloats) {
    accumulator_kernels(kernels_, source_).scan_tile(table, lines.source_length, tile);
    return kernels_.typed[target_].join_scans(lines, table, tile);
  }
  kernels_.scan_tile_of_integers(table, lines.source_length, tile);
  (scanned_ == Scanned::kIntegers ? kernels_.join_integer_scans : kernels_.join_wide_integer_scans)(lines, table, tile);
}

const void* ColumnPass::weights_from(size_t offset) const {
  if (source_ == kFloat64) return double_weights_.data() + offset;
  return float_weights_.data() + offset;
}

Index ColumnPass::lines_at_once() const {
  constexpr size_t kManySteps = kMostEvenSteps + 1;  // for each block
  if (takes_steps(method_) && target_ == kFloat32) {
    const size_t steps = starts_.size() * segment_shape_of(kernels_, method_).group_lanes / lanes_;
    if (steps * form_.spread >= kManySteps * counts_.size()) return kLinesInLargeBatch;
  }
  return method_ == ColumnMethod::kChannels ? 1 : is_tiled(method_) ? lanes_ : kLinesInBatch;
}

Index ColumnPass::tile_size(Index longest_source, Index longest_target) const {
  if (method_ == ColumnMethod::kPixels && target_ != kFloat32) {
    return kLinesInBatch * BufferLayout::padded(longest_target * sizeof(float));
  }
  const Index vectors = method_ == ColumnMethod::kScan ? 2 * longest_source + 1 : longest_source;
  return is_tiled(method_) ? std::max(vectors, lanes_) * lanes_ * accumulator_bytes(source_) : 0;
}

Index ColumnPass::table_size() const {
  return table_.size() + bytes_of(offsets_) + bytes_of(counts_) + bytes_of(starts_) + bytes_of(lanes_of_steps_) +
         bytes_of(float_weights_) + bytes_of(double_weights_);
}

}  // namespace cupool
