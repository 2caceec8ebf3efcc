// The compared types, and the rule by which one tap beats another.
#pragma once

#include "kernels/elements.h"
#include "kernels/maxpool/indexed_kernels.h"

namespace cupool {
namespace {

template <class Scalar, class Unsigned, bool kIsFloat>
struct ComparedAs {
  using Value = Scalar;
  using Number = Unsigned;
  static constexpr bool kHasNans = kIsFloat;
  static constexpr Index kSize = sizeof(Scalar), kLanes = kVectorBytes / kSize;
  using Vector = typename VectorOf<Scalar, kLanes>::Type;
  using Numbers = typename VectorOf<Unsigned, kLanes>::Type;

  static CUPOOL_INLINE Vector lowest() {
    if constexpr (kIsFloat) {
      return Vector{} - Scalar(__builtin_inff());
    } else {
      return Vector{} + Scalar(Unsigned(1) << (8 * kSize - 1));
    }
  }
  static CUPOOL_INLINE Numbers repeat(Index number) { return Numbers{} + Unsigned(number); }
};

using AsFloat = ComparedAs<float, uint32_t, true>;
using AsDouble = ComparedAs<double, uint64_t, true>;
using AsInt32 = ComparedAs<int32_t, uint32_t, false>;
using AsInt64 = ComparedAs<int64_t, uint64_t, false>;

// The running maxima of a vector of windows, and the numbers of the taps that have them. Taps come in row-major order.
//
// Handling NaNs in each comparison would double the work. So the fast form only adds up the taps that it sees, and the
// caller repeats the window with kIsCareful if that sum is a NaN.
template <class As, bool kIsCareful>
struct ArgMax {
  using Vector = typename As::Vector;
  using Numbers = typename As::Numbers;

  CUPOOL_INLINE void start(Numbers first_number) {
    values = As::lowest();
    numbers = first_number;
    sum = -Vector{};  // Adding to -0 changes nothing, so the compiler drops the first addition.
  }

  template <bool kIsNumbered>
  CUPOOL_INLINE void update_max(Vector candidates, Numbers their_numbers) {
    compare<kIsNumbered>(candidates, their_numbers);
    watch(candidates);
  }

  // update_max is `compare` and then `watch`. A caller may instead watch one sum of several candidates.
  CUPOOL_INLINE void watch(Vector candidates) {
    if constexpr (As::kHasNans && !kIsCareful) sum += candidates;
  }

  template <bool kIsNumbered>
  CUPOOL_INLINE void compare(Vector candidates, Numbers their_numbers) {
    if constexpr (kIsCareful) {
      const auto wins = (candidates > values) | (candidates != candidates);
      numbers = wins ? their_numbers : numbers;
      values = wins ? candidates : values;
    } else {
      const Vector larger = larger_or_second(candidates, values);
      if constexpr (kIsNumbered) numbers = larger > values ? their_numbers : numbers;
      values = larger;
    }
  }

  static CUPOOL_INLINE Vector larger_or_second(Vector a, Vector b) { return a > b ? a : b; }

  Vector values, sum;
  Numbers numbers;
};

template <class As>
CUPOOL_INLINE bool needs_care(typename As::Vector sum) {
  if constexpr (As::kHasNans) return __builtin_expect(any_nan(sum), false);
  return false;
}

template <class As>
CUPOOL_INLINE void store_numbers(char* target, typename As::Numbers numbers, Index bytes) {
  if (bytes == As::kSize) return write(target, numbers);
  if constexpr (As::kSize == 4) {
    if (bytes == 1) return store_uint8(target, to_floats(Ints(numbers)));
    const auto wide = __builtin_convertvector(numbers, typename VectorOf<uint64_t, As::kLanes>::Type);
    __builtin_memcpy(target, &wide, sizeof wide);
  } else {
    for (Index lane = 0; lane < As::kLanes; lane++) target[lane] = char(numbers[lane]);
  }
}

// Where an output's taps lie along one axis, and what the first of them adds to a number.
struct TapRange {
  Index offset, count, number;
};

CUPOOL_INLINE TapRange taps_of(const MaxAxis& axis, Index output) {
  if (!axis.windows) return {output * axis.stride, 1, 0};
  const Window window = axis.windows[output];
  return {(window.first - axis.origin) * axis.stride, window.count, window.first * axis.first_unit};
}

// Calls `visit(line, number)` for each row of each layer of a window, in order. Where kLines is not 0, the window has
// that many rows in one layer, which `rows` already takes into account.
template <int kLines, class Visit>
CUPOOL_INLINE void for_each_line(const Maxima& job, const char* corner, TapRange rows, const Visit& visit) {
  const Index spacing = job.rows.stride * job.rows.dilation;
  const Layer* layer = job.layers;
  if constexpr (kLines > 0) {
    CUPOOL_UNROLL
    for (Index i = 0; i < kLines; i++) visit(corner + (rows.offset + i * spacing), rows.number + i * job.rows.tap_unit);
    return;
  }
  do {
    Index offset = layer->offset + rows.offset, number = layer->number + rows.number, left = rows.count;
    do {
      visit(corner + offset, number);
      offset += spacing;
      number += job.rows.tap_unit;
    } while (--left);
  } while (++layer != job.layers + job.layer_count);
}

}  // namespace
}  // namespace cupool
