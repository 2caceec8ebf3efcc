// Weighted sums over stencils: averages, resizes by a whole ratio, and their backward. See stencil.cuh.

#include "common/headroom.cuh"
#include "common/stencil.cuh"

constexpr int kMostTaps = 16;
constexpr int kLongestEdge = 8;

// The weights along one axis. An input's is that of its tap, times a factor for the input or for the output. Only the
// first and last few have factors of their own, where a window loses taps to the padding.
template <class Value>
struct AxisWeights {
  Value taps[kMostTaps];
  Value gain;  // of an output that has no factor of its own; in a mean of integers, its divisor
  Value leading[kLongestEdge];
  Value trailing[kLongestEdge];  // from the last element backwards

  template <int Edge>
  __device__ Value factor(int position, int size, Value usual) const {
#pragma unroll
    for (int i = 0; i < Edge; ++i) {
      // Both are read first. Otherwise the compiler branches, and the loads on each side wait for each other.
      const Value near_start = leading[i], near_end = trailing[i];
      usual = position == size - 1 - i ? near_end : usual;
      usual = position == i ? near_start : usual;
    }
    return usual;
  }
};

template <class Value, int Rank>
struct StencilSumParameters {
  DirectGeometry<Rank> geometry;
  AxisWeights<Value> weights[3];
};

// IsBox says that all taps have one weight. Edge counts the inputs or outputs at each end that have own factors.
template <class S, bool IsBox, int Edge, bool ScalesSource>
struct Weighted : S {
  static constexpr bool kIsBox = IsBox;
  static constexpr int kSourceEdge = ScalesSource ? Edge : 0, kTargetEdge = ScalesSource ? 0 : Edge;
};

template <class Source, int Rank, class Z, class Y, class X>
struct WeightedSum {
  using Partial = Sum<Source>;
  template <class Value>
  __device__ static constexpr Value along(int axis, Value z, Value y, Value x) {
    return axis == 0 ? z : axis == 1 ? y : x;
  }
  template <int Axis>
  static constexpr int kTaps = along(Axis, Z::kTaps, Y::kTaps, X::kTaps);
  template <int Axis>
  static constexpr bool kIsBox = along(Axis, Z::kIsBox, Y::kIsBox, X::kIsBox);
  template <int Axis>
  static constexpr int kEdge = along(Axis, Z::kSourceEdge, Y::kSourceEdge, X::kSourceEdge);
  // Short sums keep their order, so that their bits do not depend on the tile.
  template <int Axis>
  static constexpr bool kReorders = kIsBox<Axis> && kTaps<Axis> > 4;

  // The product is left to `combine`, where it costs nothing.
  struct Term {
    Partial value, weight;
    bool has_weight;

    __device__ explicit operator Partial() const { return has_weight ? multiply(value, weight) : value; }
  };

  const StencilSumParameters<Partial, Rank>& p;

  __device__ Source padding() const { return {}; }
  __device__ Partial of(Source element) const { return widen(element); }
  __device__ Partial identity() const { return 0; }
  __device__ Partial combine(Partial sum, Term term) const { return multiply_add(term.weight, term.value, sum); }

  template <int Axis>
  __device__ Partial factor(int position) const {
    return p.weights[Axis].template factor<kEdge<Axis>>(position, p.geometry[Axis].source_size, 1);
  }

  template <int Axis>
  __device__ Term term(Partial value, int tap, Partial factor) const {
    // The gain has a box's weight, so its taps need one only for headroom.
    if (kEdge<Axis> == 0 && kIsBox<Axis> && (kTaps<Axis> == 1 || !kMayOverflow<Source>)) return {value, 1, false};
    const Partial weight = p.weights[Axis].taps[kIsBox<Axis> ? 0 : tap];
    return {value, kEdge<Axis> ? weight * factor : weight, true};
  }

  template <int Axis>
  __device__ Term shifted(Partial value, int) const {
    return {value, 1, false};
  }
};

// The quotient of two whole numbers, by one step of Newton's method. It is exact if it lies halfway between integers.
__device__ inline float quotient(float sum, float divisor) {
  const float reciprocal = __fdividef(1, divisor), estimate = sum * reciprocal;
  return fmaf(fmaf(-estimate, divisor, sum), reciprocal, estimate);
}

template <class Source, class Target, bool IsIntegerMean, int Rank, class Z, class Y, class X, class L>
__global__ void __launch_bounds__(kDirectBlockSize, kDirectBlocks)
    stencil_sums(const Source* __restrict__ source, Target* __restrict__ target,
                 const StencilSumParameters<Sum<Source>, Rank> p) {
  using Value = Sum<Source>;
  if (direct_thread() >= p.geometry.threads) return;
  const StencilTile<Z, Y, X, L, Rank> tile(p.geometry);
  const auto outputs = tile.outputs(target);
  const auto gain = [&](auto stencil, int axis, int output) {
    using S = decltype(stencil);
    const int position = tile.number[axis] * S::kOutputs + output;
    return p.weights[axis].template factor<S::kTargetEdge>(position, p.geometry[axis].target_size,
                                                           p.weights[axis].gain);
  };
  reduce_windows(tile, source, WeightedSum<Source, Rank, Z, Y, X>{p}, [&](int z, int y, auto sums) {
    const Value of_row = gain(Z{}, 0, z) * gain(Y{}, 1, y);
    const auto gain_of = [&](int i) { return of_row * gain(X{}, 2, i / L::kChannels); };
    if constexpr (IsIntegerMean) {
#pragma unroll
      for (int i = 0; i < X::kOutputs * L::kChannels; ++i) sums.at[i] = quotient(sums.at[i], gain_of(i));
    } else {
      sums = amplified<Source>(sums, gain_of);
    }
    outputs.template store<L::kTargetVector>(z, y, rounded<Target>(sums));
  });
}

// Where each output has one tap, its bits are copied. T is any unsigned type of the elements' size.
template <class T>
struct Copy {
  using Partial = T;
  template <int Axis>
  static constexpr bool kReorders = false;

  __device__ T padding() const { return 0; }
  __device__ T of(T element) const { return element; }
  __device__ T identity() const { return 0; }
  __device__ T combine(T a, T b) const { return a | b; }
  template <int Axis>
  __device__ int factor(int) const {
    return 1;
  }
  template <int Axis>
  __device__ T term(T value, int, int) const {
    return value;
  }
};

template <class T, int Rank, class Z, class Y, class X, class L>
__global__ void __launch_bounds__(kDirectBlockSize, kDirectBlocks)
    stencil_copy(const T* __restrict__ source, T* __restrict__ target, const DirectGeometry<Rank> geometry) {
  if (direct_thread() >= geometry.threads) return;
  const StencilTile<Z, Y, X, L, Rank> tile(geometry);
  const auto outputs = tile.outputs(target);
  reduce_windows(tile, source, Copy<T>{},
                 [&](int z, int y, const auto& row) { outputs.template store<L::kTargetVector>(z, y, row); });
}
