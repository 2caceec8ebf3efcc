// The maxima over stencils, and their gradient. See stencil.cuh.
//
// Number is the type of the indices: void where there are none, int64 for flat ones, and an unsigned type for positions
// within a window. A position counts only the taps inside the array.

#include "common/headroom.cuh"
#include "common/stencil.cuh"
#include "common/sums.cuh"
#include "maxpool/argmax.cuh"

template <int Rank>
struct StencilMaxParameters {
  DirectGeometry<Rank> geometry;
  int flat_strides[2];  // what a layer and a row add to a flat index
  float headroom;       // for the sums of the backward; see headroom.cuh
  float gain;
};

// What one tap along an axis adds to an index.
template <class Number, class Z, class Y, class X, int Rank>
__device__ inline int tap_stride(const StencilMaxParameters<Rank>& p, int axis) {
  if constexpr (kIsSame<Number, int64>) {
    return axis == 0 ? Z::kDilation * p.flat_strides[0] : axis == 1 ? Y::kDilation * p.flat_strides[1] : X::kDilation;
  } else {
    return axis == 0 ? Y::kTaps * X::kTaps : axis == 1 ? X::kTaps : 1;
  }
}

// What the taps in the padding before a window add to an index that counts them.
template <class Number, class Z, class Y, class X, int Rank>
__device__ inline int padded_offset(const StencilMaxParameters<Rank>& p, int z, int y, int x) {
  return Z::padded_taps(z) * tap_stride<Number, Z, Y, X>(p, 0) + Y::padded_taps(y) * tap_stride<Number, Z, Y, X>(p, 1) +
         X::padded_taps(x) * tap_stride<Number, Z, Y, X>(p, 2);
}

// A partial result's position counts from its window's corner, padding included.
template <class T, bool KeepsIndex>
struct Maximum {
  using Partial = ArgMax<T, int>;
  template <int Axis>
  static constexpr bool kReorders = true;

  int tap_strides[3];

  __device__ T padding() const {
    T lowest;
    from_key(lowest, lowest_key<T>());
    return lowest;
  }
  __device__ Partial of(T element) const { return {key_of(element), 0}; }
  __device__ Partial identity() const { return {}; }

  __device__ Partial combine(Partial best, Partial later) const {
    if constexpr (!KeepsIndex) return {max_or_nan(best.value, later.value), 0};
    best.update_max(later.value, later.position);
    return best;
  }

  template <int Axis>
  __device__ Partial shifted(Partial partial, int taps) const {
    return {partial.value, partial.position + taps * tap_strides[Axis]};
  }
  template <int Axis>
  __device__ int factor(int) const {
    return 1;
  }
  template <int Axis>
  __device__ Partial term(Partial partial, int tap, int) const {
    return shifted<Axis>(partial, tap);
  }
};

template <class T, class Number, int Rank, class Z, class Y, class X, class L>
__global__ void __launch_bounds__(kDirectBlockSize, kDirectBlocks)
    stencil_max(const T* __restrict__ source, T* target, Number* indices, const StencilMaxParameters<Rank> p) {
  constexpr bool kKeepsIndex = !kIsSame<Number, void>;
  constexpr int N = X::kOutputs * L::kChannels;
  if (direct_thread() >= p.geometry.threads) return;
  const StencilTile<Z, Y, X, L, Rank> tile(p.geometry);
  const auto outputs = tile.outputs(target);
  Maximum<T, kKeepsIndex> maximum;
#pragma unroll
  for (int axis = 0; axis < 3; ++axis) maximum.tap_strides[axis] = tap_stride<Number, Z, Y, X>(p, axis);

  reduce_windows(tile, source, maximum, [&](int z, int y, const auto& best) {
    Pack<T, N> values;
#pragma unroll
    for (int i = 0; i < N; ++i) from_key(values.at[i], best.at[i].value);
    outputs.template store<L::kTargetVector>(z, y, values);
    if constexpr (kKeepsIndex) {
      const int layer = outputs.layer + z, row = outputs.row + y;
      Pack<Number, N> numbers;
#pragma unroll
      for (int i = 0; i < N; ++i) {
        const int column = tile.number[2] * X::kOutputs + i / L::kChannels;
        const int padded = padded_offset<Number, Z, Y, X>(p, layer, row, column);
        const int corner = Z::window_start(layer) * p.flat_strides[0] + Y::window_start(row) * p.flat_strides[1] +
                           X::window_start(column);
        // The padding wins only if every tap has the lowest value, and then the first real tap is the answer.
        numbers.at[i] = max(best.at[i].position, padded) + (kIsSame<Number, int64> ? corner : -padded);
      }
      tile.outputs(indices, true).template store<L::kIndexVector>(z, y, numbers);
    }
  });
}

// The compiler would branch, or select and then add.
__device__ inline void add_if_equal(float& sum, float term, int a, int b) {
  asm("{ .reg .pred p; setp.eq.s32 p, %2, %3; @p add.rn.f32 %0, %0, %1; }" : "+f"(sum) : "f"(term), "r"(a), "r"(b));
}
__device__ inline void add_if_equal(double& sum, double term, int a, int b) { sum += a == b ? term : 0; }

// The stencils are transposed: a thread owns a tile of the unpooled array, and reads each window that reaches into it.
// So every sum has one writer, a fixed order and one rounding. A window outside the array has the gradient 0.
// Terms is the most windows over one element.
template <class T, class Number, int Terms, int Rank, class Z, class Y, class X, class L>
__global__ void __launch_bounds__(kDirectBlockSize, kDirectBlocks)
    stencil_max_backward(const T* __restrict__ source, T* __restrict__ target, const Number* __restrict__ indices,
                         const StencilMaxParameters<Rank> p) {
  constexpr bool kIsFlat = kIsSame<Number, int64>;
  constexpr int N = L::kChannels, kRows = Z::kOutputs * Y::kOutputs;
  constexpr int kNoTap = -1;
  constexpr bool kIsLong = Terms > kLongestRun;             // each row of windows then gets a sum of its own
  constexpr bool kIsScaled = Terms > 2 && kMayOverflow<T>;  // two terms overflow only if their exact sum does
  using Sums = Pack<Sum<T>, X::kOutputs * N>;
  if (direct_thread() >= p.geometry.threads) return;
  const StencilTile<Z, Y, X, L, Rank> tile(p.geometry);
  const auto gradients = tile.inputs(source);
  const auto winners = tile.inputs(indices, true);
  const auto outputs = tile.outputs(target);

  constexpr typename Z::Links kLayers;
  constexpr typename Y::Links kWindowRows;
  constexpr typename X::Links kColumns;
  Sums sums[kRows] = {};
#pragma unroll
  for (int pair = 0; pair < kLayers.count * kWindowRows.count; ++pair) {
    const int in_z = pair / kWindowRows.count, z = kLayers.inputs[in_z];
    const int in_y = pair % kWindowRows.count, y = kWindowRows.inputs[in_y];
    const auto gradient_row = input_row<X, L::kSourceVector>(gradients, z, y, T{});
    const auto index_row = input_row<X, L::kIndexVector>(winners, z, y, Number{});

    // A row of windows: their gradients, and the taps or the flat indices to which those go.
    Pack<Sum<T>, N> terms[kColumns.count];
    int named[kColumns.count][N];
#pragma unroll
    for (int in_x = 0; in_x < kColumns.count; ++in_x) {
      const int x = kColumns.inputs[in_x], column = X::origin(tile.number[2]) + X::kFirst + x;
      const int padded = padded_offset<Number, Z, Y, X>(p, gradients.layer + z, gradients.row + y, column);
      const Pack<Number, N> index = index_row(x);
      terms[in_x] = widen(gradient_row(x));
      if constexpr (kIsScaled) terms[in_x] = scaled(terms[in_x], Sum<T>(p.headroom));
#pragma unroll
      for (int i = 0; i < N; ++i) {
        // A flat index that does not fit an int names no element. -2 is no element's number, nor kNoTap.
        named[in_x][i] = !kIsFlat ? index.at[i] + padded : uint64(index.at[i]) >> 31 ? -2 : int(index.at[i]);
      }
    }

    Sums of_row[kRows] = {};
#pragma unroll
    for (int link = 0; link < kLayers.most_outputs * kWindowRows.most_outputs; ++link) {
      const int out_z = link / kWindowRows.most_outputs, out_y = link % kWindowRows.most_outputs;
      if (out_z >= kLayers.output_counts[in_z] || out_y >= kWindowRows.output_counts[in_y]) continue;
      const int dz = kLayers.outputs[in_z][out_z], tap_z = Z::tap(tile.number[0], z, dz);
      const int dy = kWindowRows.outputs[in_y][out_y], tap_y = Y::tap(tile.number[1], y, dy);
      const int flat = (outputs.layer + dz) * p.flat_strides[0] + (outputs.row + dy) * p.flat_strides[1];
      Sums& row = (kIsLong ? of_row : sums)[dz * Y::kOutputs + dy];
#pragma unroll
      for (int across = 0; across < kColumns.count * kColumns.most_outputs; ++across) {
        const int in_x = across / kColumns.most_outputs, out_x = across % kColumns.most_outputs;
        if (out_x >= kColumns.output_counts[in_x]) continue;
        const int dx = kColumns.outputs[in_x][out_x], tap_x = X::tap(tile.number[2], kColumns.inputs[in_x], dx);
        const int tap = (tap_z | tap_y | tap_x) < 0 ? kNoTap : (tap_z * Y::kTaps + tap_y) * X::kTaps + tap_x;
        const int wanted = kIsFlat ? flat + tile.number[2] * X::kOutputs + dx : tap;
#pragma unroll
        for (int i = 0; i < N; ++i) add_if_equal(row.at[dx * N + i], terms[in_x].at[i], named[in_x][i], wanted);
      }
    }
    if constexpr (kIsLong) {
#pragma unroll
      for (int row = 0; row < kRows; ++row) add(sums[row], of_row[row]);
    }
  }
#pragma unroll
  for (int row = 0; row < kRows; ++row) {
    if constexpr (kIsScaled) sums[row] = restored<T>(sums[row], p.gain);
    outputs.template store<L::kTargetVector>(row / Y::kOutputs, row % Y::kOutputs, rounded<T>(sums[row]));
  }
}

// The same for positions in planes whose windows overlap much. A thread keeps its tile in shared memory, where a
// position can address it, so each window costs one addition whatever its size. No two threads share a sum.
template <class T, class Number, int Terms, int Rank, class Z, class Y, class X, class L>
__global__ void __launch_bounds__(kDirectBlockSize, kDirectBlocks)
    stencil_max_scatter(const T* __restrict__ source, T* __restrict__ target, const Number* __restrict__ indices,
                        const StencilMaxParameters<Rank> p) {
  static_assert(Z::kTaps * Z::kStride * Z::kOutputs * L::kChannels * Y::kDilation * X::kDilation == 1);
  // The rows of windows that make one run of terms, after which the sums move on to the totals.
  constexpr int kRowsInRun = Terms <= kLongestRun ? Y::kSpan : kLongestRun / (X::kReach / X::kStride + 1);
  __shared__ Sum<T> sums[Y::kOutputs][X::kOutputs][kDirectBlockSize];  // each thread stays in its own bank
  if (direct_thread() >= p.geometry.threads) return;
  const StencilTile<Z, Y, X, L, Rank> tile(p.geometry);
  const auto gradients = tile.inputs(source);
  const auto winners = tile.inputs(indices, true);
  const auto outputs = tile.outputs(target);

  const auto scatter_row = [&](int y) {
    const auto gradient_row = input_row<X, L::kSourceVector>(gradients, 0, y, T{});
    const auto index_row = input_row<X, L::kIndexVector>(winners, 0, y, Number{});
    Sum<T> terms[X::kSpan];
    uint32 positions[X::kSpan];
#pragma unroll
    for (int x = 0; x < X::kSpan; ++x) terms[x] = widen(gradient_row(x)).at[0], positions[x] = index_row(x).at[0];
    const int top = max(Y::window_start(gradients.row + y), 0) - outputs.row;
#pragma unroll
    for (int x = 0; x < X::kSpan; ++x) {
      const int left = max(X::window_start(gradients.element + X::kFirst + x), 0) - outputs.element;
      const uint32 row = top + positions[x] / X::kTaps, column = left + positions[x] % X::kTaps;
      if (row < Y::kOutputs && column < X::kOutputs) {
        Sum<T>& sum = sums[row][column][threadIdx.x];
        sum = multiply_add(terms[x], Sum<T>(p.headroom), sum);
      }
    }
  };

  Pack<Sum<T>, X::kOutputs> totals[Y::kOutputs] = {};
#pragma unroll 1
  for (int first = 0; first < Y::kSpan; first += kRowsInRun) {
#pragma unroll
    for (int i = 0; i < Y::kOutputs * X::kOutputs; ++i) sums[i / X::kOutputs][i % X::kOutputs][threadIdx.x] = 0;
#pragma unroll 1
    for (int y = first; y < min(first + kRowsInRun, Y::kSpan); ++y) scatter_row(y);
#pragma unroll
    for (int row = 0; row < Y::kOutputs; ++row) {
      Pack<Sum<T>, X::kOutputs> run;
#pragma unroll
      for (int column = 0; column < X::kOutputs; ++column) run.at[column] = sums[row][column][threadIdx.x];
      add(totals[row], run);
    }
  }
#pragma unroll
  for (int row = 0; row < Y::kOutputs; ++row) {
    outputs.template store<L::kTargetVector>(0, row, rounded<T>(restored<T>(totals[row], p.gain)));
  }
}
