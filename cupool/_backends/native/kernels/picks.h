// The pass along columns with an output in each lane, whose taps are shuffled in from a window of the line.
//
// The fewer inputs lie between outputs, the fewer steps a block takes. Where a window reaches only one or two outputs,
// those are spread over all its lanes.
#pragma once

#include "batches.h"

namespace cupool {
namespace {

// Sums the next `kParts` parts of the table. A `Picker` has the sums' type, the groups and element size of its windows,
// `add` for a step, and `finish`.
template <class Picker, Index kLines, Index kParts>
CUPOOL_INLINE void pick_parts(const char* const* sources, PickTable& table, Floats* results) {
  constexpr Index kLanes = Float32::kLanes;
  if constexpr (kParts > 1) {
    Floats others[kLines];
    pick_parts<Picker, kLines, kParts / 2>(sources, table, results);
    pick_parts<Picker, kLines, kParts / 2>(sources, table, others);
    CUPOOL_UNROLL
    for (Index i = 0; i < kLines; i++) results[i] = add_pairs(results[i], others[i]);
  } else {
    typename Picker::Sum sums[kLines] = {};
    const auto step = [&]() CUPOOL_INLINE_LAMBDA {
      const Ints control = read<Ints>(table.lanes), weights = read<Ints>(table.lanes + kLanes);
      Index starts[Picker::kGroups];
      CUPOOL_UNROLL
      for (Index group = 0; group < Picker::kGroups; group++)
        starts[group] = Index(table.starts[group]) * Picker::kSize;
      CUPOOL_UNROLL
      for (Index i = 0; i < kLines; i++) sums[i] = Picker::add(sources[i], starts, control, weights, sums[i]);
      table.lanes += 2 * kLanes;
      table.starts += Picker::kGroups;
    };
    step();  // apart, since adding to zero is cheaper and many parts have no second
    for (Index steps = *table.steps++; steps > 1; steps--) step();
    CUPOOL_UNROLL
    for (Index i = 0; i < kLines; i++) results[i] = Picker::finish(sums[i]);
  }
}

// Only a single line may be shorter than a vector.
template <class Picker, class Target, Index kLines, Index kSpread, bool kBlends>
void pick_spread_lines(const Lines& lines, Index first_line, const PickTable& given) {
  constexpr Index kLanes = Target::kLanes, kTargets = kLines / (1 + kBlends);
  const Index length = lines.target_length;
  PickTable table = given;
  const char* sources[kLines];
  CUPOOL_UNROLL
  for (Index i = 0; i < kLines; i++) sources[i] = lines.sources[first_line + i];
  char* const* targets = lines.targets + first_line / (1 + kBlends);
  Upcoming<kLines> upcoming(lines, first_line, (length + kLanes - 1) / kLanes);

  for (Index start = 0; start < length; start += kLanes) {
    upcoming.fetch_next();
    Floats results[kLines];
    pick_parts<Picker, kLines, kSpread>(sources, table, results);
    if constexpr (kBlends) blend_pairs(results, lines.blend + first_line);
    if (kLines > 1 && length < kLanes) __builtin_unreachable();
    store_blocks<Target, kTargets>(targets, results, start, length);
  }
}

template <class Picker, class Target, Index kLines, bool kBlends>
CUPOOL_INLINE void pick_lines(const Lines& lines, Index first_line, const PickTable& table) {
  if (table.spread == 1) return pick_spread_lines<Picker, Target, kLines, 1, kBlends>(lines, first_line, table);
  if (table.spread == 2) return pick_spread_lines<Picker, Target, kLines, 2, kBlends>(lines, first_line, table);
  pick_spread_lines<Picker, Target, kLines, 4, kBlends>(lines, first_line, table);
}

template <class Picker, class Target>
void pick_columns(const Lines& lines, const PickTable& table) {
  Index done = 0;
  for (; done + kPickedLines <= lines.count && lines.target_length >= Target::kLanes; done += kPickedLines) {
    pick_lines<Picker, Target, kPickedLines, false>(lines, done, table);
  }
  for (; done < lines.count; done++) pick_lines<Picker, Target, 1, false>(lines, done, table);
}

// The targets have at least one vector.
template <class Picker, class Target>
void pick_and_blend(const Lines& lines, const PickTable& table) {
  for (Index done = 0; done < lines.count; done += kPickedLines) {
    pick_lines<Picker, Target, kPickedLines, true>(lines, done, table);
  }
}

struct FloatPicker {
  using Sum = Floats;
  static constexpr Index kGroups = Float32::kLanes / kPicking.group_lanes;
  static constexpr Index kSize = sizeof(float);
  static CUPOOL_INLINE Floats add(const char* line, const Index* starts, Ints control, Ints weights, Floats sum) {
    return multiply_add(pick(line, starts, control), Floats(weights), sum);
  }
  static CUPOOL_INLINE Floats finish(Floats sum) { return sum; }
};

// Picking without the sums, for a gather.
template <Index kLines>
CUPOOL_INLINE void shuffle_some_lines(const Lines& lines, Index first_line, ShuffleTable table) {
  constexpr Index kWindows = kVectorBytes / kShuffleWindow;
  const char* sources[kLines];
  CUPOOL_UNROLL
  for (Index i = 0; i < kLines; i++) sources[i] = lines.sources[first_line + i];
  char* const* targets = lines.targets + first_line;
  for (Index done = 0; done < table.length; done += kVectorBytes) {
    Ints blocks[kLines] = {};
    const auto step = [&]() CUPOOL_INLINE_LAMBDA {
      Index starts[kWindows];
      CUPOOL_UNROLL
      for (Index i = 0; i < kWindows; i++) starts[i] = table.starts[i];
      CUPOOL_UNROLL
      for (Index i = 0; i < kLines; i++) blocks[i] |= pick_bytes(sources[i], starts, read<Ints>(table.controls));
      table.starts += kWindows;
      table.controls += kVectorBytes;
    };
    step();
    for (Index steps = table.steps; steps > 1; steps--) step();
    CUPOOL_UNROLL
    for (Index i = 0; i < kLines; i++) write(targets[i] + lesser(done, table.length - kVectorBytes), blocks[i]);
  }
}

void shuffle_lines(const Lines& lines, const ShuffleTable& table) {
  Index done = 0;
  for (; done + kPickedLines <= lines.count; done += kPickedLines) shuffle_some_lines<kPickedLines>(lines, done, table);
  for (; done < lines.count; done++) shuffle_some_lines<1>(lines, done, table);
}

}  // namespace
}  // namespace cupool
