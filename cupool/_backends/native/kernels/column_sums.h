// The pass along columns where channels do not fill a vector, by two methods that need no gather.
//
// Picking gives each lane an output and shuffles its taps in from a window of the line: the fewer inputs lie between
// outputs, the fewer steps. Tiles give each lane a line: two transpositions, after which any table costs the same.
#pragma once

#include "elements.h"

namespace cupool {
namespace {

// Spreads the prefetching of some lines' upcoming bytes evenly over the turns of a loop.
template <Index kLines>
class Upcoming {
 public:
  CUPOOL_INLINE Upcoming(const Lines& lines, Index first_line, Index turns)
      : addresses_(lines.upcoming + first_line),
        each_turn_(uint32_t(lines.upcoming_bytes + turns - 1) / uint32_t(turns)) {}

  CUPOOL_INLINE void fetch_next() {
    for (due_ += each_turn_; __builtin_expect(fetched_ < due_, false); fetched_ += kCacheLine) {
      CUPOOL_UNROLL
      for (Index i = 0; i < kLines; i++) __builtin_prefetch(reinterpret_cast<const void*>(addresses_[i] + fetched_));
    }
  }

 private:
  const uintptr_t* addresses_;
  Index each_turn_, due_ = 0, fetched_ = 0;
};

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
  Upcoming<kLines> upcoming(lines, first_line, (length + kLanes - 1) / kLanes);

  for (Index start = 0; start < length; start += kLanes) {
    upcoming.fetch_next();
    typename Picker::Sum sums[kLines] = {};
    const auto step = [&]() CUPOOL_INLINE_LAMBDA {
      const Ints control = read<Ints>(table.lanes), weights = read<Ints>(table.lanes + kLanes);
      Index starts[Picker::kGroups];
      CUPOOL_UNROLL
      for (Index group = 0; group < Picker::kGroups; group++) starts[group] = table.starts[group] * Picker::kSize;
      CUPOOL_UNROLL
      for (Index i = 0; i < kLines; i++) sums[i] = Picker::add(sources[i], starts, control, weights, sums[i]);
      table.lanes += 2 * kLanes;
      table.starts += Picker::kGroups;
    };
    step();  // apart, since adding to zero is cheaper and many blocks have no second
    for (Index steps = *table.steps++; steps > 1; steps--) step();
    Floats results[kLines];
    CUPOOL_UNROLL
    for (Index i = 0; i < kLines; i++) results[i] = Picker::finish(sums[i]);
    if (kLines > 1 && length < kLanes) __builtin_unreachable();
    store_blocks<Target, kLines>(targets, results, start, length);
  }
}

template <class Picker, class Target>
void pick_columns(const Lines& lines, const PickTable& table) {
  Index done = 0;
  for (; done + kPickedLines <= lines.count && lines.target_length >= Target::kLanes; done += kPickedLines) {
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

// Picking without the sums, for a gather.
void shuffle_line(const char* source, char* target, const ShuffleTable& given) {
  constexpr Index kWindows = kVectorBytes / kShuffleWindow;
  ShuffleTable table = given;
  for (Index done = 0; done < table.length; done += kVectorBytes) {
    Ints block = {};
    for (Index step = 0; step < table.steps; step++, table.starts += kWindows, table.controls += kVectorBytes) {
      Index starts[kWindows];
      CUPOOL_UNROLL
      for (Index i = 0; i < kWindows; i++) starts[i] = table.starts[i];
      block |= pick_bytes(source, starts, read<Ints>(table.controls));
    }
    write(target + lesser(done, table.length - kVectorBytes), block);
  }
}
#endif

template <class Source>
void load_tile(const Lines& lines, void* tile) {
  using Vector = typename Source::Vector;
  constexpr Index kLanes = Source::kLanes;
  const Index length = lines.source_length;
  const char* sources[kLanes];
  CUPOOL_UNROLL
  for (Index i = 0; i < kLanes; i++) sources[i] = lines.sources[i];

  Upcoming<kLanes> upcoming(lines, 0, (length + kLanes - 1) / kLanes);
  for (Index done = 0; done < length; done += kLanes) {
    upcoming.fetch_next();
    const Index start = greater(lesser(done, length - kLanes), 0);
    Vector square[kLanes];
    CUPOOL_UNROLL
    for (Index i = 0; i < kLanes; i++) square[i] = Source::load(sources[i] + start * Source::kSize);
    transpose(square);
    CUPOOL_UNROLL
    for (Index i = 0; i < kLanes; i++) static_cast<Vector*>(tile)[start + i] = square[i];
  }
}

// A block of a tile's outputs.
template <class Element>
struct TileBlock {
  using Vector = typename Element::Vector;
  static constexpr Index kLanes = Element::kLanes;

  const Vector* tile;
  const int32_t* starts;
  const typename Element::Work* weights;
  Index taps, spacing;

  // Adds taps [begin, end) to the sums.
  template <bool kSkipsZeros>
  CUPOOL_INLINE void add(Vector* sums, Index begin, Index end) const {
    constexpr Index kAtOnce = kLanes < 8 ? kLanes : 8;  // each needs a register for its address
    CUPOOL_UNROLL
    for (Index first = 0; first < kLanes; first += kAtOnce) {
      Index offsets[kAtOnce];
      CUPOOL_UNROLL
      for (Index i = 0; i < kAtOnce; i++) offsets[i] = starts[first + i];
      for (Index k = begin; k < end; k++) {
        CUPOOL_UNROLL
        for (Index i = 0; i < kAtOnce; i++) {
          const auto weight = weights[k * kLanes + first + i];
          if (kSkipsZeros && weight == 0) continue;
          sums[first + i] = multiply_add((tile + k * spacing)[offsets[i]], splat(weight), sums[first + i]);
        }
      }
    }
  }

  template <bool kSkipsZeros>
  __attribute__((noinline)) void sum_in_runs(Vector* totals) const {
    for (Index i = 0; i < kLanes; i++) totals[i] = Vector{};
    for (Index done = 0; done < taps; done += kInnerRun) {
      Vector sums[kLanes] = {};
      add<kSkipsZeros>(sums, done, lesser(done + kInnerRun, taps));
      CUPOOL_UNROLL
      for (Index i = 0; i < kLanes; i++) totals[i] += sums[i];
    }
  }

  // A NaN may come of a zero weight on an inf or a NaN. Only the lanes that have one take the careful sum, so that a
  // line's bits do not depend on its neighbours in the tile.
  __attribute__((noinline)) void redo_nans(Vector* sums) const {
    using Mask = decltype(Vector{} != Vector{});
    Vector careful[kLanes];
    sum_in_runs<true>(careful);
    for (Index i = 0; i < kLanes; i++) {
      const Mask is_nan = sums[i] != sums[i];
      sums[i] = Vector((is_nan & Mask(careful[i])) | (~is_nan & Mask(sums[i])));
    }
  }
};

// Lets a function that is not inlined work on sums that otherwise stay in registers.
template <Index kCount, class Vector, class Function>
CUPOOL_INLINE void through_memory(Vector* sums, const Function& function) {
  Vector spilled[kCount];
  CUPOOL_UNROLL
  for (Index i = 0; i < kCount; i++) spilled[i] = sums[i];
  function(spilled);
  CUPOOL_UNROLL
  for (Index i = 0; i < kCount; i++) sums[i] = spilled[i];
}

template <class Target, class Work>
void sum_tile(const Lines& lines, const TileTable& table, const void* tile) {
  using Vector = typename Target::Vector;
  using Block = TileBlock<Work>;
  constexpr Index kLanes = Target::kLanes;
  const Index length = lines.target_length;
  Block block = {static_cast<const Vector*>(tile), table.starts,
                 static_cast<const typename Target::Work*>(table.weights), 0, table.spacing};

  for (Index start = 0; start < length; start += kLanes) {
    block.taps = table.taps[start / kLanes];
    Vector sums[kLanes] = {};
    if (__builtin_expect(block.taps <= kLongestRun, true)) {
      block.template add<false>(sums, 0, block.taps);
    } else {
      through_memory<kLanes>(sums, [block](Vector* spilled) { block.template sum_in_runs<false>(spilled); });
    }

    Vector all = sums[0] + sums[1];
    CUPOOL_UNROLL
    for (Index i = 2; i < kLanes; i += 2) all += sums[i] + sums[i + 1];
    if (__builtin_expect(any_nan(all), false)) {
      through_memory<kLanes>(sums, [block](Vector* spilled) { block.redo_nans(spilled); });
    }
    transpose(sums);
    store_blocks<Target, kLanes>(lines.targets, sums, start, length);
    block.starts += kLanes;
    block.weights += block.taps * kLanes;
  }
}

}  // namespace
}  // namespace cupool
