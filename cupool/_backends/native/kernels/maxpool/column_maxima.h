// Maxima of single channels, with neighbouring outputs of a row in lanes.
//
// Windows up to four inputs apart are read with whole vectors, and others lane by lane. At a row's ends that
// reads beyond the row, where the caller has made sure of memory, and masks hide what was read.
#pragma once

#include "kernels/maxpool/comparing.h"

namespace cupool {
namespace {

// The even or odd elements of two vectors. With 32 bytes they stay in their halves, which leaves the lanes out of
// order. That is put right once for a window instead of once for each tap.
template <int k, int kWidth>
struct Alternating {
  static constexpr int source(int lane) {
    if (kVectorBytes == 32 && lane >= 2 && lane < 6) lane ^= 6;
    return lane / kWidth * 2 * kWidth + k * kWidth + lane % kWidth;
  }
};

template <int k, class Vector>
CUPOOL_INLINE Vector alternate(Vector first, Vector second) {
  return Vector(rearrange<Alternating<k, sizeof first[0] / sizeof(float)>>(Floats(first), Floats(second)));
}

template <class As, int... kLane>
CUPOOL_INLINE typename As::Vector load_each(const char* line, const Index* slots) {
  if constexpr (sizeof...(kLane) < As::kLanes) {
    return load_each<As, kLane..., sizeof...(kLane)>(line, slots);
  } else {
    return typename As::Vector{read<typename As::Value>(line + slots[kLane] * As::kSize)...};
  }
}

// From the outputs' order to that in which a step leaves them, or back.
template <int kStep, bool kIsBack>
struct Reordering {
  static constexpr int source(int lane) {
    constexpr int kLanes = Float32::kLanes, kThird = kLanes % 3 == 1 ? (2 * kLanes + 1) / 3 : (kLanes + 1) / 3;
    if (kStep == 3) return lane * (kIsBack ? 3 : kThird) % kLanes;  // A third is the inverse of 3, modulo the lanes.
    if (kVectorBytes != 32 || kStep < 2) return lane;
    if (kStep == 2) return lane >= 2 && lane < 6 ? lane ^ 6 : lane;
    return kIsBack ? lane % 2 * 4 + lane / 2 : lane % 4 * 2 + lane / 4;
  }
};

template <int kStep, bool kIsBack, class Vector>
CUPOOL_INLINE Vector reorder(Vector lanes) {
  return Vector(rearrange<Reordering<kStep, kIsBack>>(Floats(lanes), Floats(lanes)));
}

// Of three vectors, each lane has one element whose number is a multiple of 3. This takes those of vector k.
template <int k>
struct MultiplesOfThree {
  static constexpr int source(int lane) { return lane + ((k * Float32::kLanes + lane) % 3 ? 0 : Float32::kLanes); }
};

// Every `kStep`th element, from element `kPhase` of the first of kStep vectors.
template <class Vector, int kStep, int kPhase>
CUPOOL_INLINE Vector load_every(const char* first) {
  if constexpr (kStep == 1) {
    return read<Vector>(first);
  } else if constexpr (kStep == 3) {
    const Floats two = rearrange<MultiplesOfThree<1>>(read<Floats>(first), read<Floats>(first + kVectorBytes));
    return rearrange<MultiplesOfThree<2>>(two, read<Floats>(first + 2 * kVectorBytes));
  } else {
    constexpr int kHalf = kStep / 2;
    return alternate<kPhase / kHalf>(load_every<Vector, kHalf, kPhase % kHalf>(first),
                                     load_every<Vector, kHalf, kPhase % kHalf>(first + kHalf * kVectorBytes));
  }
}

template <class As>
CUPOOL_INLINE typename As::Numbers load_numbers(const uint32_t* table) {
  return __builtin_convertvector(read<typename VectorOf<uint32_t, As::kLanes>::Type>(table), typename As::Numbers);
}

// Writes the vector of outputs that starts at `column`, and returns whether that must be done again with care.
// kTaps is the count of slots where they are dense and the count is known, and else 0.
template <class As, int kStep, int kTaps, int kLines, bool kIsNumbered, bool kIsMasked, bool kIsCareful>
CUPOOL_INLINE bool max_of_lanes(const Maxima& job, const LaneTable& table, TapRange rows, Index column, char* values,
                                char* numbers) {
  using Vector = typename As::Vector;
  using Numbers = typename As::Numbers;
  const Index taps = kTaps ? kTaps : table.taps, spacing = (kTaps ? 1 : job.columns.dilation) * As::kSize;
  const Numbers tap_unit = As::repeat(kTaps ? 1 : job.columns.tap_unit);
  Numbers skips = {}, counts = {};
  if constexpr (kIsMasked) {
    skips = reorder<kStep, false>(load_numbers<As>(table.skips + column));
    counts = reorder<kStep, false>(load_numbers<As>(table.counts + column));
  }
  Index slots[As::kLanes];
  const char* corner = job.source;
  if constexpr (kStep == 0) {
    CUPOOL_UNROLL
    for (Index lane = 0; lane < As::kLanes; lane++) {
      slots[lane] = job.columns.windows[lesser(column + lane, job.columns.outputs - 1)].first - job.columns.origin;
    }
  } else {
    corner += (table.start + column * kStep - job.columns.origin) * As::kSize;
  }

  ArgMax<As, kIsCareful> argmax;
  argmax.start(As::repeat((kLines ? 0 : job.layers->number) + rows.number) + skips * tap_unit);
  for_each_line<kLines>(job, corner, rows, [&](const char* line, Index number) CUPOOL_INLINE_LAMBDA {
    Numbers of_tap = As::repeat(number), used = -skips;
    Vector in_line = -Vector{};  // each line's sum is a chain of its own, which halves the wait for the last
    const auto update_max = [&](Index k) CUPOOL_INLINE_LAMBDA {
      const char* tap = line + k * spacing;
      Vector candidates;
      if constexpr (kStep == 0) {
        candidates = load_each<As>(tap, slots);
      } else {
        // Known taps share their loads.
        const Index phase = kTaps && kStep != 3 ? k % kStep : 0;
        const char* first = tap - phase * As::kSize;
        candidates = phase == 0   ? load_every<Vector, kStep, 0>(first)
                     : phase == 1 ? load_every<Vector, kStep, 1 % kStep>(first)
                     : phase == 2 ? load_every<Vector, kStep, 2 % kStep>(first)
                                  : load_every<Vector, kStep, 3 % kStep>(first);
      }
      if constexpr (kIsMasked) candidates = used < counts ? candidates : As::lowest();
      argmax.template compare<kIsNumbered>(candidates, of_tap);
      constexpr bool kIsMiddleInOthers = kStep == 1 && kTaps == 3 && !kIsMasked;
      if (As::kHasNans && !(kIsMiddleInOthers && k == 1)) in_line += candidates;
      of_tap += tap_unit;
      used += 1;
    };
    if constexpr (kStep > 0) prefetch<kStep * kVectorBytes>(line, job.ahead);
    if constexpr (kTaps > 0) {
      CUPOOL_UNROLL
      for (Index k = 0; k < kTaps; k++) update_max(k);
    } else {
      for (Index k = 0; k < taps; k++) update_max(k);
    }
    argmax.watch(in_line);
  });

  write(values + column * As::kSize, reorder<kStep, true>(argmax.values));
  if (kIsNumbered && numbers) {
    const Numbers whole = reorder<kStep, true>(argmax.numbers) + load_numbers<As>(table.bases + column);
    store_numbers<As>(numbers + column * job.number_bytes, As::kSize == 4 ? whole : whole & UINT32_MAX,
                      job.number_bytes);
  }
  return needs_care<As>(argmax.sum);
}

template <class As, int kStep>
__attribute__((noinline)) void redo_lanes(const Maxima& job, const LaneTable& table, Index row, Index column,
                                          char* values, char* numbers) {
  max_of_lanes<As, kStep, 0, 0, true, true, true>(job, table, taps_of(job.rows, row), column, values, numbers);
}

// Small square windows are unrolled in both directions.
template <int kTaps>
CUPOOL_INLINE bool is_square(const Maxima& job, TapRange rows) {
  return kTaps > 0 && kTaps <= 3 && job.layer_count == 1 && rows.count == kTaps;
}

// Goes on from `row` while the windows are square, or while they are not, and returns the row at which that ends.
template <class As, int kStep, int kTaps, int kLines, bool kIsNumbered>
__attribute__((noinline)) Index max_of_like_rows(const Maxima& given, const LaneTable& given_table, Index row) {
  const Maxima job = given;  // Stores cannot alias a copy, so its fields stay in registers.
  const LaneTable table = given_table;
  const Index last = greater(job.columns.outputs - As::kLanes, 0);
  for (; row < job.rows.outputs; row++) {
    TapRange rows = taps_of(job.rows, row);
    if (is_square<kTaps>(job, rows) != (kLines > 0)) break;
    if (kLines) rows = {rows.offset + job.layers->offset, kLines, rows.number + job.layers->number};
    char* values = job.values + row * job.rows.value_stride;
    char* numbers = kIsNumbered ? job.numbers + row * job.rows.number_stride : nullptr;
    for (Index column = 0;; column = lesser(column + As::kLanes, last)) {
      const bool is_whole = kStep > 0 && column >= table.whole_begin && column + As::kLanes <= table.whole_end;
      if (is_whole ? max_of_lanes<As, kStep, kTaps, kLines, kIsNumbered, false, false>(job, table, rows, column, values,
                                                                                       numbers)
                   : max_of_lanes<As, kStep, kTaps, kLines, kIsNumbered, true, false>(job, table, rows, column, values,
                                                                                      numbers)) {
        redo_lanes<As, kStep>(given, given_table, row, column, values, numbers);
      }
      if (column == last) break;
    }
  }
  return row;
}

template <class As, int kStep, int kTaps, bool kIsNumbered>
void max_of_rows(const Maxima& job, const LaneTable& table) {
  for (Index row = 0; row < job.rows.outputs;) {
    row = is_square<kTaps>(job, taps_of(job.rows, row))
              ? max_of_like_rows<As, kStep, kTaps, (kTaps <= 3 ? kTaps : 0), kIsNumbered>(job, table, row)
              : max_of_like_rows<As, kStep, kTaps, 0, kIsNumbered>(job, table, row);
  }
}

template <class As, bool kIsNumbered>
void max_by_step(const Maxima& job, const LaneTable& table) {
  constexpr bool kIsFloat32 = As::kHasNans && As::kSize == sizeof(float);
  [[maybe_unused]] const Index dense_taps = job.columns.dilation == 1 ? table.taps : 0;
  if constexpr (kIsFloat32 || (As::kHasNans && !kIsNumbered)) {
    if (table.step == 2 && dense_taps == 2) return max_of_rows<As, 2, 2, kIsNumbered>(job, table);
    if (table.step == 2 && dense_taps == 3) return max_of_rows<As, 2, 3, kIsNumbered>(job, table);
  }
  if constexpr (kIsFloat32) {
    if (table.step == 3 && dense_taps == 3) return max_of_rows<As, 3, 3, kIsNumbered>(job, table);
    if (table.step == 3) return max_of_rows<As, 3, 0, kIsNumbered>(job, table);
    if (table.step == 4 && dense_taps == 4) return max_of_rows<As, 4, 4, kIsNumbered>(job, table);
    if (table.step == 4) return max_of_rows<As, 4, 0, kIsNumbered>(job, table);
    if (table.step == 1 && dense_taps == 3) return max_of_rows<As, 1, 3, kIsNumbered>(job, table);
  }
  if (table.step == 2) return max_of_rows<As, 2, 0, kIsNumbered>(job, table);
  return table.step ? max_of_rows<As, 1, 0, kIsNumbered>(job, table) : max_of_rows<As, 0, 0, kIsNumbered>(job, table);
}

template <class As>
void max_along_columns(const Maxima& job, const LaneTable& table) {
  return job.numbers ? max_by_step<As, true>(job, table) : max_by_step<As, false>(job, table);
}

}  // namespace
}  // namespace cupool
