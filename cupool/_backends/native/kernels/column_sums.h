// The pass along columns where channels do not fill a vector, by two methods that need no gather.
//
// Picking gives each lane an output and shuffles its taps in from a window of the line: the fewer inputs lie between
// outputs, the fewer steps. Tiles give each lane a line: two transpositions, after which any table costs the same.
#pragma once

#include "elements.h"

namespace cupool {
namespace {

// Stores one block of each of `kLines` lines.
template <class Target, Index kLines>
CUPOOL_INLINE void store_blocks(char* const* targets, const typename Target::Vector* sums, Index start, Index length) {
  if (length < Target::kLanes) {
    typename Target::Vector spilled[kLines];  // indexing `sums` in a loop would keep it out of registers
    CUPOOL_UNROLL
    for (Index i = 0; i < kLines; i++) spilled[i] = sums[i];
    for (Index i = 0; i < kLines; i++) store_few<Target>(targets[i], spilled[i], length);
    return;
  }
  const Index offset = lesser(start, length - Target::kLanes) * Target::kSize;
  CUPOOL_UNROLL
  for (Index i = 0; i < kLines; i++) Target::store(targets[i] + offset, sums[i]);
}

// A `Picker` has the sums' type, the groups and element size of its windows, `add` for a step, and `finish`.
template <class Picker, class Target, Index kLines>
CUPOOL_INLINE void pick_lines(const Lines& lines, Index first_line, PickTable table) {
  constexpr Index kLanes = Target::kLanes;
  const Index length = lines.target_length;
  const char* sources[kLines];
  CUPOOL_UNROLL
  for (Index i = 0; i < kLines; i++) sources[i] = lines.sources[first_line + i];
  char* const* targets = lines.targets + first_line;

  for (Index start = 0; start < length; start += kLanes) {
    typename Picker::Sum sums[kLines] = {};
    for (Index steps = *table.steps++; steps > 0; steps--) {
      const Ints control = read<Ints>(table.lanes), weights = read<Ints>(table.lanes + kLanes);
      Index starts[Picker::kGroups];
      CUPOOL_UNROLL
      for (Index group = 0; group < Picker::kGroups; group++) starts[group] = table.starts[group] * Picker::kSize;
      CUPOOL_UNROLL
      for (Index i = 0; i < kLines; i++) sums[i] = Picker::add(sources[i], starts, control, weights, sums[i]);
      table.lanes += 2 * kLanes;
      table.starts += Picker::kGroups;
    }
    Floats results[kLines];
    CUPOOL_UNROLL
    for (Index i = 0; i < kLines; i++) results[i] = Picker::finish(sums[i]);
    store_blocks<Target, kLines>(targets, results, start, length);
  }
}

template <class Picker, class Target>
void pick_columns(const Lines& lines, const PickTable& table) {
  Index done = 0;
  for (; done + kPickedLines <= lines.count; done += kPickedLines) {
    pick_lines<Picker, Target, kPickedLines>(lines, done, table);
  }
  for (; done < lines.count; done++) pick_lines<Picker, Target, 1>(lines, done, table);
}

#ifdef CUPOOL_CAN_PICK
struct FloatPicker {
  using Sum = Floats;
  static constexpr Index kGroups = Float32::kLanes / kPicking.group_lanes;
  static constexpr Index kSize = sizeof(float);
  static CUPOOL_INLINE Floats add(const char* line, const Index* starts, Ints control, Ints weights, Floats sum) {
    return multiply_add(pick(line, starts, control), Floats(weights), sum);
  }
  static CUPOOL_INLINE Floats finish(Floats sum) { return sum; }
};
#endif

template <class Source>
void load_tile(const Lines& lines, void* tile) {
  using Vector = typename Source::Vector;
  constexpr Index kLanes = Source::kLanes;
  const Index length = lines.source_length;
  const char* sources[kLanes];
  CUPOOL_UNROLL
  for (Index i = 0; i < kLanes; i++) sources[i] = lines.sources[i];

  for (Index done = 0; done < length; done += kLanes) {
    const Index start = greater(lesser(done, length - kLanes), 0);
    Vector square[kLanes];
    CUPOOL_UNROLL
    for (Index i = 0; i < kLanes; i++) square[i] = Source::load(sources[i] + start * Source::kSize);
    transpose(square);
    CUPOOL_UNROLL
    for (Index i = 0; i < kLanes; i++) static_cast<Vector*>(tile)[start + i] = square[i];
  }
}

// A NaN may come of a zero weight on an inf or a NaN. Sums the lanes that have one again, without such taps.
template <Index kLanes, class Vector, class Work>
__attribute__((noinline)) void redo_nans(Vector* sums, const Vector* tile, const int32_t* starts, const Work* weights,
                                         Index taps, Index spacing) {
  for (Index i = 0; i < kLanes; i++) {
    Vector sum = {};
    for (Index k = 0; k < taps; k++) {
      const Work weight = weights[k * kLanes + i];
      if (weight != 0) sum = multiply_add(tile[starts[i] + k * spacing], splat(weight), sum);
    }
    using Mask = decltype(sum != sum);
    const Mask is_nan = sums[i] != sums[i];
    sums[i] = Vector((is_nan & Mask(sum)) | (~is_nan & Mask(sums[i])));
  }
}

template <class Target>
void sum_tile(const Lines& lines, const TileTable& table, const void* tile_address) {
  using Vector = typename Target::Vector;
  constexpr Index kLanes = Target::kLanes;
  constexpr Index kAtOnce = kLanes < 8 ? kLanes : 8;  // each needs a register for its address
  const Vector* tile = static_cast<const Vector*>(tile_address);
  const auto* weights = static_cast<const typename Target::Work*>(table.weights);
  const Index length = lines.target_length, spacing = table.spacing;

  for (Index start = 0; start < length; start += kLanes) {
    const Index taps = table.taps[start / kLanes];
    const int32_t* starts = table.starts + start;
    Vector sums[kLanes] = {};
    CUPOOL_UNROLL
    for (Index first = 0; first < kLanes; first += kAtOnce) {
      Index offsets[kAtOnce];
      CUPOOL_UNROLL
      for (Index i = 0; i < kAtOnce; i++) offsets[i] = starts[first + i];
      for (Index k = 0; k < taps; k++) {
        CUPOOL_UNROLL
        for (Index i = 0; i < kAtOnce; i++) {
          const Vector weight = splat(weights[k * kLanes + first + i]);
          sums[first + i] = multiply_add((tile + k * spacing)[offsets[i]], weight, sums[first + i]);
        }
      }
    }

    Vector all = sums[0] + sums[1];
    CUPOOL_UNROLL
    for (Index i = 2; i < kLanes; i += 2) all += sums[i] + sums[i + 1];
    if (__builtin_expect(any_nan(all), false)) {
      Vector spilled[kLanes];
      CUPOOL_UNROLL
      for (Index i = 0; i < kLanes; i++) spilled[i] = sums[i];
      redo_nans<kLanes>(spilled, tile, starts, weights, taps, spacing);
      CUPOOL_UNROLL
      for (Index i = 0; i < kLanes; i++) sums[i] = spilled[i];
    }
    transpose(sums);
    store_blocks<Target, kLanes>(lines.targets, sums, start, length);
    weights += taps * kLanes;
  }
}

}  // namespace
}  // namespace cupool
