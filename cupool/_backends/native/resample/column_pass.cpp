#include "resample/column_pass.h"

#include <cstring>

#include "runtime/views.h"

namespace cupool {
namespace {

constexpr Index kMostLanes = 16;
constexpr Index kBytesOf[kTypeCount] = {2, 2, 4, 8, 1, 2, 2, 1};

Picking picking_of(const Kernels& kernels, ColumnMethod method) {
  if (method == ColumnMethod::kShift) return {kernels.floats.lanes, 1, 0, 0};
  return method == ColumnMethod::kPickBytes ? kernels.bytes.picking : kernels.picking;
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

// Covers a block's taps with steps. Each group's window starts at the earliest tap that the group has left, and every
// lane takes what it can from it. In shifting, each lane has a window of one element, just after its neighbour's.
class PickPlanner {
 public:
  PickPlanner(const Kernels& kernels, ColumnMethod method, const Taps& taps, const Strip& strip, Index channels,
              Index spread)
      : picking_(picking_of(kernels, method)),
        lane_count_(kernels.floats.lanes),
        taps_at_once_(method == ColumnMethod::kPickBytes ? 2 : 1),
        shift_(method == ColumnMethod::kShift),
        taps_(taps),
        strip_(strip),
        channels_(channels),
        spread_(spread) {
    for (Index part = 0; part < spread; part++) {
      for (Index i = 0; i < lane_count_; i++) {
        output_of_[part][i] =
            uint8_t(shift_ ? (part * lane_count_ + i) / spread : i / 4 * 4 + (4 * part + i % 4) / spread);
      }
    }
  }

  // Calls `take(lane, slot, place in the window, weight)` for each tap, `end_step(starts)` and `end_part(steps)`.
  template <class Take, class EndStep, class EndPart>
  void plan(Index start, const Take& take, const EndStep& end_step, const EndPart& end_part) const {
    Lane outputs[kMostLanes];
    find_lanes(taps_, strip_, channels_, start, lane_count_, outputs);
    for (Index part = 0; part < spread_; part++) end_part(plan_part(outputs, output_of_[part], take, end_step));
  }

 private:
  template <class Take, class EndStep>
  Index plan_part(Lane* outputs, const uint8_t* output_of, const Take& take, const EndStep& end_step) const {
    const Index last_start = std::max<Index>(strip_.inputs * channels_ - picking_.window, 0);
    Index left = 0, steps = 0;
    for (Index i = 0; i < lane_count_; i += spread_) left += outputs[output_of[i]].left;
    for (; left > 0 || steps == 0; steps++) {
      int32_t starts[kMostLanes];
      for (Index group = 0, first = 0; first < lane_count_; group++, first += picking_.group_lanes) {
        Index window = last_start;
        for (Index i = first; i < first + picking_.group_lanes; i += spread_) {
          if (outputs[output_of[i]].left) window = std::min(window, outputs[output_of[i]].position - i * shift_);
        }
        starts[group] = int32_t(window);
        for (Index i = first; i < first + picking_.group_lanes; i++) {
          Lane& lane = outputs[output_of[i]];
          const Index stop = window + i * shift_ + picking_.window;
          for (Index slot = 0; slot < taps_at_once_ && lane.left && lane.position < stop; slot++) {
            take(i, slot, lane.position - window, *lane.weight);
            lane = {lane.position + channels_, lane.left - 1, lane.weight + taps_.step};
            left--;
          }
        }
      }
      end_step(starts);
    }
    return steps;
  }

  const Picking picking_;
  const Index lane_count_, taps_at_once_, shift_;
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

Index shortest_line(const Kernels& kernels, ColumnMethod method, Type type) {
  if (method == ColumnMethod::kChannels || method == ColumnMethod::kPixels) return 1;
  return method == ColumnMethod::kTile ? work_kernels(kernels, type).lanes : picking_of(kernels, method).window;
}

double steps_for_each_block(const Kernels& kernels, ColumnMethod method, const Taps& taps, Index channels,
                            Index spread) {
  constexpr Index kSamples = 5;
  const PickPlanner planner(kernels, method, taps, {0, taps.out_size, 0, taps.in_size}, channels, spread);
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
                       const std::vector<Strip>& strips, Index channels, Type source, Type target, Index spread)
    : kernels_(kernels),
      method_(method),
      channels_(channels),
      lanes_(work_kernels(kernels, source).lanes),
      spread_(spread),
      source_(source),
      target_(target) {
  if (method == ColumnMethod::kChannels || method == ColumnMethod::kPixels) {
    table_ = Table(taps, source, {factor});
    return;
  }
  for (const Strip& strip : strips) {
    // Only one of the three grows.
    places_.push_back({counts_.size(), starts_.size(), picks_.size() + float_weights_.size() + double_weights_.size()});
    if (method != ColumnMethod::kTile) {
      add_picks(taps, factor, strip);
      if (target == kFloat32) even_out_steps(places_.back());
    } else if (source == kFloat64) {
      add_tiles(taps, factor, strip, double_weights_);
    } else {
      add_tiles(taps, factor, strip, float_weights_);
    }
  }
  picks_.shrink_to_fit();
  float_weights_.shrink_to_fit();
  double_weights_.shrink_to_fit();
}

void ColumnPass::add_picks(const Taps& taps, double factor, const Strip& strip) {
  const Picking picking = picking_of(kernels_, method_);
  const PickPlanner planner(kernels_, method_, taps, strip, channels_, spread_);
  int32_t step[2 * kMostLanes];
  int32_t *controls = step, *weights = step + lanes_;
  const auto clear = [&] {
    std::fill_n(controls, lanes_, int32_t(kPickZero));
    std::fill_n(weights, lanes_, 0);
  };
  const auto put = [](int32_t* lane, Index slot, auto value) {
    std::memcpy(reinterpret_cast<char*>(lane) + slot * sizeof value, &value, sizeof value);
  };
  const auto take = [&](Index lane, Index slot, Index place, double weight) {
    const Index control = place * picking.unit + picking.bias;
    if (method_ == ColumnMethod::kPickBytes) {
      put(controls + lane, slot, uint16_t(control));
      put(weights + lane, slot, integer_weight(weight * factor));
    } else if (float(weight * factor) != 0) {
      put(controls + lane, slot, int32_t(control));
      put(weights + lane, slot, float(weight * factor));
    }
  };
  const auto end_step = [&, groups = lanes_ / picking.group_lanes](const int32_t* starts) {
    starts_.insert(starts_.end(), starts, starts + groups);
    picks_.insert(picks_.end(), method_ == ColumnMethod::kShift ? weights : controls, weights + lanes_);
    clear();
  };
  clear();
  for (Index start = 0; start < strip.outputs * channels_; start += lanes_) {
    planner.plan(start, take, end_step, [&](Index steps) { counts_.push_back(int32_t(steps)); });
  }
}

// Gives the last strip's parts steps that add nothing, where a few of those make them all alike.
void ColumnPass::even_out_steps(Place& place) {
  constexpr double kMostIdleSteps = 0.25;  // as a share of all; about what counting them costs
  const Index parts = counts_.size() - place.counts, groups = lanes_ / picking_of(kernels_, method_).group_lanes;
  const Index most = *std::max_element(counts_.begin() + place.counts, counts_.end());
  const Index steps = (starts_.size() - place.starts) / groups, width = (picks_.size() - place.lanes) / steps;
  if (most * spread_ > kMostEvenSteps || steps < parts * most * (1 - kMostIdleSteps)) return;
  place.even_steps = most;
  starts_.resize(place.starts + parts * most * groups);
  picks_.resize(place.lanes + parts * most * width);
  int32_t *starts = &starts_[place.starts], *picks = &picks_[place.lanes];
  for (Index to = parts * most, from = steps; from < to--;) {
    int32_t* step = picks + to * width;
    if (to % most < counts_[place.counts + to / most]) {
      from--;
      std::memmove(starts + to * groups, starts + from * groups, groups * sizeof *starts);
      std::memmove(step, picks + from * width, width * sizeof *picks);
    } else {
      std::fill_n(starts + to * groups, groups, 0);
      std::fill_n(std::fill_n(step, width - lanes_, int32_t(kPickZero)), lanes_, 0);
    }
  }
  std::fill(counts_.begin() + place.counts, counts_.end(), most);
}

template <class Work>
void ColumnPass::add_tiles(const Taps& taps, double factor, const Strip& strip, std::vector<Work>& weights) {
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
        weights[block + (lead + k) * lanes_ + i] = Work(lanes[i].weight[k * taps.step] * factor);
      }
    }
  }
}

Lines ColumnPass::lines_of(const Strip& strip, const LineBatch& batch, Index count, Index upcoming_bytes) const {
  return {batch.sources,  batch.targets,  count,      strip.inputs * channels_, strip.outputs * channels_,
          batch.upcoming, upcoming_bytes, batch.blend};
}

PickTable ColumnPass::pick_table(Index strip_number) const {
  const Place& place = places_[strip_number];
  return {spread_, place.even_steps, counts_.data() + place.counts, starts_.data() + place.starts,
          picks_.data() + place.lanes};
}

PixelTable ColumnPass::pixel_table(const Strip& strip) const {
  return {table_.from(strip.first_output), strip.outputs, strip.first_input, channels_};
}

void ColumnPass::run(Index strip_number, const Strip& strip, LineBatch& batch, Index count, Index upcoming_bytes,
                     char* tile) const {
  if (method_ == ColumnMethod::kChannels) return run_channels(strip, batch, count, upcoming_bytes);
  if (takes_steps(method_)) {
    const auto pick = method_ == ColumnMethod::kPick    ? kernels_.typed[target_].pick_columns
                      : method_ == ColumnMethod::kShift ? kernels_.typed[target_].shift_columns
                                                        : kernels_.bytes.pick_columns;
    return pick(lines_of(strip, batch, count, upcoming_bytes), pick_table(strip_number));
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
      sum_tile(strip_number, lines, tile);
    }
  }
}

void ColumnPass::run_and_blend(Index strip_number, const Strip& strip, LineBatch& batch, Index count,
                               Index upcoming_bytes) const {
  const Lines lines = lines_of(strip, batch, fill_spare_lines<2>(batch, count, kPickedLines), upcoming_bytes);
  const auto pick = method_ == ColumnMethod::kPick    ? kernels_.pick_and_blend
                    : method_ == ColumnMethod::kShift ? kernels_.shift_and_blend
                    : source_ == kUint8               ? kernels_.bytes.pick_and_blend
                                                      : kernels_.bytes.pick_and_blend_snapped;
  pick(lines, pick_table(strip_number));
}

void ColumnPass::run_channels(const Strip& strip, const LineBatch& batch, Index count, Index upcoming_bytes) const {
  const auto sum_lines =
      source_ == work_type(source_) ? kernels_.typed[target_].sum_lines_to : kernels_.typed[source_].sum_lines_from;
  for (Index i = 0; i < count; i++) {
    LineSums job = {batch.sources[i],
                    channels_ * kBytesOf[source_],
                    batch.targets[i],
                    channels_ * kBytesOf[target_],
                    table_.from(strip.first_output),
                    strip.outputs,
                    channels_,
                    strip.first_input};
    if (upcoming_bytes == strip.inputs * job.source_stride) {
      job.ahead = batch.upcoming[i] - address_of(job.source);
      job.fresh = divide_up(strip.inputs, strip.outputs);
    }
    sum_lines(job);
  }
}

// Other targets than float are converted afterwards, when whole vectors can be.
void ColumnPass::run_pixels(const Strip& strip, Lines lines, char* buffer) const {
  if (target_ == kFloat32) return kernels_.sum_pixels(lines, pixel_table(strip));
  char *const *targets = lines.targets, *sums[kPickedLines];
  for (Index i = 0; i < kPickedLines; i++)
    sums[i] = buffer + i * BufferLayout::padded(lines.target_length * sizeof(float));
  lines.targets = sums;
  kernels_.sum_pixels(lines, pixel_table(strip));
  for (Index i = 0; i < kPickedLines; i++) {
    scale_line(kernels_.typed[target_].sum_lines_to, target_, sums[i], targets[i], lines.target_length, 1);
  }
}

void ColumnPass::sum_tile(Index strip_number, const Lines& lines, const char* tile) const {
  const Place& place = places_[strip_number];
  const void* weights = source_ == kFloat64 ? static_cast<const void*>(double_weights_.data() + place.lanes)
                                            : float_weights_.data() + place.lanes;
  kernels_.typed[target_].sum_tile(
      lines, {counts_.data() + place.counts, starts_.data() + place.starts, weights, channels_}, tile);
}

Index ColumnPass::lines_at_once() const {
  return method_ == ColumnMethod::kChannels ? 1 : method_ == ColumnMethod::kTile ? lanes_ : kPickedLines;
}

Index ColumnPass::tile_size(Index longest_source, Index longest_target) const {
  if (method_ == ColumnMethod::kPixels && target_ != kFloat32) {
    return kPickedLines * BufferLayout::padded(longest_target * sizeof(float));
  }
  return method_ == ColumnMethod::kTile ? std::max(longest_source, lanes_) * lanes_ * work_bytes(source_) : 0;
}

Index ColumnPass::table_size() const {
  return table_.size() + bytes_of(places_) + bytes_of(counts_) + bytes_of(starts_) + bytes_of(picks_) +
         bytes_of(float_weights_) + bytes_of(double_weights_);
}

}  // namespace cupool
