#include "column_pass.h"

#include <cstring>

namespace cupool {
namespace {

constexpr Index kMostLanes = 16;
constexpr Index kBytesOf[kTypeCount] = {2, 2, 4, 8, 1, 2, 2};

const Picking& picking_of(const Kernels& kernels, ColumnMethod method) {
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
// lane takes what it can from it.
class PickPlanner {
 public:
  PickPlanner(const Kernels& kernels, ColumnMethod method, const Taps& taps, const Strip& strip, Index channels)
      : picking_(picking_of(kernels, method)),
        lane_count_(kernels.floats.lanes),
        taps_at_once_(method == ColumnMethod::kPickBytes ? 2 : 1),
        taps_(taps),
        strip_(strip),
        channels_(channels) {}

  // Calls `take(lane, slot, place in the window, weight)` for each tap, and `finish(starts)` after each step.
  template <class Take, class Finish>
  Index plan(Index start, const Take& take, const Finish& finish) const {
    Lane lanes[kMostLanes];
    find_lanes(taps_, strip_, channels_, start, lane_count_, lanes);
    const Index last_start = std::max<Index>(strip_.inputs * channels_ - picking_.window, 0);
    Index left = 0, steps = 0;
    for (Index i = 0; i < lane_count_; i++) left += lanes[i].left;
    for (; left > 0 || steps == 0; steps++) {
      int32_t starts[kMostLanes];
      for (Index group = 0, first = 0; first < lane_count_; group++, first += picking_.group_lanes) {
        Index window = last_start;
        for (Index i = first; i < first + picking_.group_lanes; i++) {
          if (lanes[i].left) window = std::min(window, lanes[i].position);
        }
        starts[group] = int32_t(window);
        for (Index i = first; i < first + picking_.group_lanes; i++) {
          Lane& lane = lanes[i];
          for (Index slot = 0; slot < taps_at_once_ && lane.left && lane.position < window + picking_.window; slot++) {
            take(i, slot, lane.position - window, *lane.weight);
            lane = {lane.position + channels_, lane.left - 1, lane.weight + taps_.step};
            left--;
          }
        }
      }
      finish(starts);
    }
    return steps;
  }

 private:
  const Picking picking_;
  const Index lane_count_, taps_at_once_;
  const Taps& taps_;
  const Strip strip_;
  const Index channels_;
};

}  // namespace

Index shortest_line(const Kernels& kernels, ColumnMethod method, Type type) {
  if (method == ColumnMethod::kChannels) return 1;
  return method == ColumnMethod::kTile ? work_kernels(kernels, type).lanes : picking_of(kernels, method).window;
}

double steps_for_each_block(const Kernels& kernels, ColumnMethod method, const Taps& taps, Index channels) {
  constexpr Index kSamples = 7;
  const PickPlanner planner(kernels, method, taps, {0, taps.out_size, 0, taps.in_size}, channels);
  const Index blocks = divide_up(taps.out_size * channels, kernels.floats.lanes), samples = std::min(blocks, kSamples);
  const auto ignore = [](auto...) {};
  Index steps = 0;
  for (Index i = 0; i < samples; i++) {
    steps += planner.plan(blocks * (2 * i + 1) / (2 * samples) * kernels.floats.lanes, ignore, ignore);
  }
  return double(steps) / samples;
}

ColumnPass::ColumnPass(const Kernels& kernels, ColumnMethod method, const Taps& taps, double factor,
                       const std::vector<Strip>& strips, Index channels, Type source, Type target)
    : kernels_(kernels),
      method_(method),
      channels_(channels),
      lanes_(work_kernels(kernels, source).lanes),
      source_(source),
      target_(target) {
  if (method == ColumnMethod::kChannels) {
    table_ = Table(taps, source, {factor});
    return;
  }
  for (const Strip& strip : strips) {
    // Only one of the three grows.
    places_.push_back({counts_.size(), starts_.size(), picks_.size() + float_weights_.size() + double_weights_.size()});
    if (method != ColumnMethod::kTile) {
      add_picks(taps, factor, strip);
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
  const PickPlanner planner(kernels_, method_, taps, strip, channels_);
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
  const auto finish = [&, groups = lanes_ / picking.group_lanes](const int32_t* starts) {
    starts_.insert(starts_.end(), starts, starts + groups);
    picks_.insert(picks_.end(), step, step + 2 * lanes_);
    clear();
  };
  clear();
  for (Index start = 0; start < strip.outputs * channels_; start += lanes_) {
    counts_.push_back(int32_t(planner.plan(start, take, finish)));
  }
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

void ColumnPass::run(Index strip_number, const Strip& strip, LineBatch& batch, Index count, Index upcoming_bytes,
                     char* tile) const {
  const TypedKernels &from = kernels_.typed[source_], &to = kernels_.typed[target_];
  if (method_ == ColumnMethod::kChannels) {
    const auto sum_lines = source_ == work_type(source_) ? to.sum_lines_to : from.sum_lines_from;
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
    return;
  }

  Lines lines = {batch.sources,  batch.targets, count, strip.inputs * channels_, strip.outputs * channels_,
                 batch.upcoming, upcoming_bytes};
  if (method_ != ColumnMethod::kTile) {
    const Place& place = places_[strip_number];
    const auto pick_columns = method_ == ColumnMethod::kPick ? to.pick_columns : kernels_.bytes.pick_columns;
    return pick_columns(lines,
                        {counts_.data() + place.counts, starts_.data() + place.starts, picks_.data() + place.lanes});
  }

  for (Index spare = count; spare & (lanes_ - 1); spare++) {  // spare lanes do the last line again
    batch.sources[spare] = batch.sources[count - 1];
    batch.targets[spare] = batch.targets[count - 1];
    batch.upcoming[spare] = batch.upcoming[count - 1];
  }
  for (Index done = 0; done < count; done += lanes_) {
    lines.sources = batch.sources + done;
    lines.targets = batch.targets + done;
    lines.upcoming = batch.upcoming + done;
    from.load_tile(lines, tile);
    sum_tile(strip_number, lines, tile);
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

Index ColumnPass::tile_size(Index longest_line) const {
  return method_ == ColumnMethod::kTile ? std::max(longest_line, lanes_) * lanes_ * work_bytes(source_) : 0;
}

Index ColumnPass::table_size() const {
  return table_.size() + bytes_of(places_) + bytes_of(counts_) + bytes_of(starts_) + bytes_of(picks_) +
         bytes_of(float_weights_) + bytes_of(double_weights_);
}

}  // namespace cupool
