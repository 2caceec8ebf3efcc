// The horizontal pass with a line in each lane: two transpositions, after which any table costs the same.
#pragma once

#include "kernels/resample/batches.h"

namespace cupool {
namespace {

template <class Source>
void load_tile(const Lines& lines, void* tile) {
  using Vector = typename Source::Vector;
  constexpr Index kLanes = Source::kLanes;
  const Index length = lines.source_length;
  const char* sources[kLanes];
  CUPOOL_UNROLL
  for (Index i = 0; i < kLanes; i++) sources[i] = lines.sources[i];

  const auto store = [&](Vector* square, Index start) CUPOOL_INLINE_LAMBDA {
    transpose(square);
    CUPOOL_UNROLL
    for (Index i = 0; i < kLanes; i++) static_cast<Vector*>(tile)[start + i] = square[i];
  };
  if (length < kLanes) {
    Vector square[kLanes];
    for (Index i = 0; i < kLanes; i++) square[i] = load_few<Source>(lines.sources[i], length);
    return store(square, 0);
  }
  Upcoming<kLanes> upcoming(lines, 0, (length + kLanes - 1) / kLanes);
  for (Index done = 0; done < length; done += kLanes) {
    upcoming.fetch_next();
    const Index start = lesser(done, length - kLanes);
    Vector square[kLanes];
    CUPOOL_UNROLL
    for (Index i = 0; i < kLanes; i++) square[i] = Source::load(sources[i] + start * Source::kSize);
    store(square, start);
  }
}

// A block of a tile's outputs.
template <class Element>
struct TileBlock {
  using Vector = typename Element::Vector;
  static constexpr Index kLanes = Element::kLanes;

  const Vector* tile;
  const int32_t* starts;
  const typename Element::Accumulator* weights;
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

template <class Target, class Accumulator>
void sum_tile(const Lines& lines, const TileTable& table, const void* tile) {
  using Vector = typename Target::Vector;
  using Block = TileBlock<Accumulator>;
  constexpr Index kLanes = Target::kLanes;
  const Index length = lines.target_length;
  Block block = {static_cast<const Vector*>(tile), table.starts,
                 static_cast<const typename Target::Accumulator*>(table.weights), 0, table.spacing};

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
