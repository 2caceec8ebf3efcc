// The skeleton of the kernels for stencils: windows of one shape that slide evenly, so that no table is needed.
//
// The window is fixed at compile time, and the arrays' sizes are not. A thread owns a tile of a few layers, rows and
// columns, and a few channels. It reduces each input row along the columns, those results along the rows, and those
// along the layers, all in registers. The loops are unrolled, so all of a thread's loads can be in flight at once.
#pragma once

#include "common/direct.cuh"

__device__ constexpr int floor_div(int a, int b) { return (a - (a < 0 ? b - 1 : 0)) / b; }

// A stencil along one axis, of which a thread takes `Outputs` outputs.
//
// Tap k of window w is element w * Stride - Before + k * Dilation of the unpooled array. That array is the source or,
// with IsTransposed, the target. IsRolled asks for a loop over the taps that all outputs have in common, where
// unrolling would make the code too long.
template <int Taps, int Stride, int Dilation, int Before, bool IsTransposed, int Outputs, bool IsRolled>
struct Stencil {
  static constexpr int kTaps = Taps, kStride = Stride, kDilation = Dilation, kOutputs = Outputs;
  static constexpr bool kIsTransposed = IsTransposed, kIsRolled = IsRolled;
  static constexpr int kReach = (Taps - 1) * Dilation;

  // Whether all tiles meet the windows alike, so that the compiler knows which input is which tap of which output.
  static constexpr bool kIsInPhase = !IsTransposed || Outputs % Stride == 0;
  // A tile's inputs are the kSpan that start at origin(tile) + kFirst.
  static constexpr int kFirst = !IsTransposed ? -Before : kIsInPhase ? -floor_div(kReach - Before, Stride) : 0;
  static constexpr int kSpan = !IsTransposed ? (Outputs - 1) * Stride + kReach + 1
                               : kIsInPhase  ? floor_div(Outputs - 1 + Before, Stride) - kFirst + 1
                                             : (Outputs - 1 + kReach) / Stride + 1;
  // The inputs from kCommonStart up to Taps belong to all of a tile's outputs.
  static constexpr int kCommonStart = (Outputs - 1) * Stride;
  static constexpr bool kHasCommonTaps = Outputs > 1 && Dilation == 1 && !IsTransposed && kCommonStart + 1 < Taps;

  __device__ static constexpr int origin(int tile) {
    if constexpr (!IsTransposed) return tile * Outputs * Stride;
    return kIsInPhase ? tile * (Outputs / Stride) : -floor_div(kReach - Before - tile * Outputs, Stride);
  }

  // The tap that links a tile's input and output, or -1.
  __device__ static constexpr int tap(int tile, int input, int output) {
    const int phase = kIsInPhase ? -kFirst * Stride : tile * Outputs - origin(tile) * Stride;
    const int offset = IsTransposed ? phase + Before + output - input * Stride : input - output * Stride;
    return uint32(offset) <= kReach && offset % Dilation == 0 ? offset / Dilation : -1;
  }

  // The input that is this tap of an output, or -1, in a tile that is in phase.
  __device__ static constexpr int input(int output, int tap) {
    if constexpr (!IsTransposed) return output * Stride + tap * Dilation;
    const int offset = Before + output - kFirst * Stride - tap * Dilation;
    return offset % Stride == 0 ? offset / Stride : -1;
  }

  // The inputs that a tile may read, and for each the outputs that may have it. Loops over these alone compile several
  // times as fast as loops over all pairs.
  struct Links {
    int count = 0, most_outputs = 0;
    int inputs[kSpan] = {}, output_counts[kSpan] = {}, outputs[kSpan][Outputs] = {};

    __device__ constexpr Links() {
      for (int input = 0; input < kSpan; ++input) {
        int& found = output_counts[count];
        for (int output = 0; output < Outputs; ++output) {
          if (!kIsInPhase || tap(0, input, output) >= 0) outputs[count][found++] = output;
        }
        if (found > most_outputs) most_outputs = found;
        if (found > 0) inputs[count++] = input;
      }
    }
  };

  // Whether an input, as this tap, is the first of its output. The taps of a transposed stencil come in reverse.
  __device__ static constexpr bool is_first(int input, int tap) {
    return !kIsInPhase ? input == 0 : !IsTransposed ? tap == 0 : Dilation == 1 && tap + Stride >= Taps;
  }

  __device__ static int window_start(int window) { return window * Stride - Before; }

  // How many of a window's first taps lie in the padding.
  __device__ static int padded_taps(int window) {
    return Before <= 0 ? 0 : uint32(max(-window_start(window), 0) + Dilation - 1) / Dilation;
  }
};

// A thread takes `Channels` channels of each pixel. With IsDense those are all, and the pixels of a row follow each
// other without a gap. The next three are the elements in one aligned access to each array.
// Exchanges is for long rows of the target that do not start on a vector. Each warp then lies within one row.
template <int Channels, bool IsDense, int SourceVector, int TargetVector, int IndexVector, bool Exchanges>
struct Layout {
  static constexpr int kChannels = Channels;
  static constexpr bool kIsDense = IsDense, kExchanges = Exchanges;
  static constexpr int kSourceVector = SourceVector, kTargetVector = TargetVector, kIndexVector = IndexVector;
};

// A tile's part of one array. Rows are given from the tile's corner, and elements are counted through a row's pixels.
template <class T, class L>
struct TileView {
  GlobalAddress corner;
  int64 layer_stride;
  int row_stride, column_stride;
  int layer, row, element;  // of the corner
  int layers, rows, elements;

  // `stride` and `size` name the members of a DirectAxis that describe the array.
  template <int Rank>
  __device__ TileView(GlobalAddress start, const DirectGeometry<Rank>& g, Stride DirectAxis::* stride,
                      int DirectAxis::* size, int z, int y, int x, int channel_tile)
      : layer_stride((g[0].*stride).wide()),
        row_stride((g[1].*stride).narrow),
        column_stride(L::kIsDense ? L::kChannels * sizeof(T) : (g[2].*stride).narrow),
        layer(z),
        row(y),
        element(x * L::kChannels),
        layers(g[0].*size),
        rows(g[1].*size),
        elements(g[2].*size * L::kChannels) {
    corner = (start + z * layer_stride).stepped(y, row_stride).stepped(x, column_stride);
    if (!L::kIsDense) corner = corner.stepped(channel_tile * L::kChannels, (g[3].*stride).narrow);
  }

  __device__ GlobalAddress address(int z, int y, int at) const {
    GlobalAddress result = corner + z * layer_stride;
    if (y != 0) result = result.stepped(y, row_stride);
    if (L::kIsDense) return result + at * int(sizeof(T));
    const int x = floor_div(at, L::kChannels);
    if (x != 0) result = result.stepped(x, column_stride);
    return result + (at - x * L::kChannels) * int(sizeof(T));
  }

  // The elements that a row has: none if it lies outside the array.
  __device__ int length(int z, int y) const {
    return uint32(layer + z) < uint32(layers) & uint32(row + y) < uint32(rows) ? elements : 0;
  }

  // N elements from `at` on. Outside the array they are `padding`.
  template <int N>
  __device__ Pack<T, N> load(int z, int y, int at, T padding) const {
    Pack<T, N> pack;
#pragma unroll
    for (T& each : pack.at) each = padding;
    load_if_below(pack, address(z, y, at), element + at, length(z, y));
    return pack;
  }

  // Stores what lies inside the array of a row of the tile, in accesses of Vector elements.
  template <int Vector, int N>
  __device__ void store(int z, int y, const Pack<T, N>& values) const {
    if constexpr (L::kExchanges) {
      store_exchanged(z, y, values);
    } else {
      const auto vectors = same_bits<Pack<Pack<T, Vector>, N / Vector>>(values);
#pragma unroll
      for (int i = 0; i < N / Vector; ++i) {
        const GlobalAddress place = address(z, y, i * Vector);
        if (element + i * Vector < length(z, y)) place.store(vectors.at[i]);
      }
    }
  }

  // Lanes that stored their own neighbouring elements one by one would write each sector in N parts. So the lanes
  // exchange them, and each store of the warp is a run of 32.
  template <int N>
  __device__ void store_exchanged(int z, int y, const Pack<T, N>& values) const {
    const uint32 lane = threadIdx.x % 32;
    const GlobalAddress first = address(z, y, 0).stepped(lane, (1 - N) * int(sizeof(T)));
#pragma unroll
    for (int run = 0; run < N; ++run) {
      T own = values.at[0];
#pragma unroll
      for (int i = 0; i < N; ++i) {
        const T other = from_lane(values.at[i], 32 / N * run + lane / N);
        if (i == 0 || lane % N == i) own = other;
      }
      if (element - int(lane) * (N - 1) + 32 * run < length(z, y)) (first + 32 * run * sizeof(T)).store(own);
    }
  }
};

// A thread's tile, for the stencils Z, Y and X along the layers, rows and columns.
template <class Z, class Y, class X, class L, int Rank>
struct StencilTile : DirectTile {
  const DirectGeometry<Rank>& geometry;

  __device__ StencilTile(const DirectGeometry<Rank>& geometry)
      : DirectTile(geometry, !L::kIsDense), geometry(geometry) {}

  // The tile's inputs in an array of the source's shape, and its outputs in one of the target's.
  template <class T>
  __device__ TileView<T, L> inputs(const T* array, bool is_index = false) const {
    return {GlobalAddress::of(array) + (is_index ? index : source),
            geometry,
            is_index ? &DirectAxis::index_stride : &DirectAxis::source_stride,
            &DirectAxis::source_size,
            Z::origin(number[0]) + Z::kFirst,
            Y::origin(number[1]) + Y::kFirst,
            X::origin(number[2]),
            number[3]};
  }

  template <class T>
  __device__ TileView<T, L> outputs(T* array, bool is_index = false) const {
    return {GlobalAddress::of(array) + (is_index ? index : target),
            geometry,
            is_index ? &DirectAxis::index_stride : &DirectAxis::target_stride,
            &DirectAxis::target_size,
            number[0] * Z::kOutputs,
            number[1] * Y::kOutputs,
            number[2] * X::kOutputs,
            number[3]};
  }
};

// The shortest aligned access that holds both elements.
__device__ constexpr int access_length(int first, int last, int length = 1) {
  return (first & -length) == (last & -length) ? length : access_length(first, last, 2 * length);
}

// Loads the elements of a row from From up to Stop, in aligned accesses of up to Vector, to their place after Start.
template <int Vector, int Start, int Stop, int From = Start, class T, class L>
__device__ inline void load_run(T* elements, const TileView<T, L>& view, int z, int y, T padding) {
  constexpr int kTo = (From & -Vector) + Vector < Stop ? (From & -Vector) + Vector : Stop;
  constexpr int kLength = access_length(From, kTo - 1), kAt = From & -kLength;
  const Pack<T, kLength> pack = view.template load<kLength>(z, y, kAt, padding);
#pragma unroll
  for (int at = From; at < kTo; ++at) elements[at - Start] = pack.at[at - kAt];
  if constexpr (kTo < Stop) load_run<Vector, Start, Stop, kTo>(elements, view, z, y, padding);
}

// One row of a tile's inputs, read in accesses of Vector elements, as a function that gives the pixel of an input. The
// compiler drops the loads that nothing uses.
template <class X, int Vector, class T, class L>
__device__ inline auto input_row(const TileView<T, L>& view, int z, int y, T padding) {
  constexpr int N = L::kChannels, kStart = X::kFirst * N;
  if constexpr (N % Vector == 0) {
    return [=](int input) {
      Pack<Pack<T, Vector>, N / Vector> vectors;
#pragma unroll
      for (int i = 0; i < N / Vector; ++i) {
        vectors.at[i] = view.template load<Vector>(z, y, kStart + input * N + i * Vector, padding);
      }
      return same_bits<Pack<T, N>>(vectors);
    };
  } else {  // Vectors that straddle pixels are loaded beforehand.
    Pack<T, X::kSpan * N> row;
    load_run<Vector, kStart, kStart + X::kSpan * N>(row.at, view, z, y, padding);
    return [row](int input) {
      Pack<T, N> pixel;
#pragma unroll
      for (int i = 0; i < N; ++i) pixel.at[i] = row.at[input * N + i];
      return pixel;
    };
  }
}

// Reduces the windows of a tile along one axis. read(input) gives a pack of partial results, and the result has such a
// pack for each output, one after another. The inputs are taken in order, which settles the ties of a maximum.
//
// A Reduction has a type Partial, and:
// - identity();
// - factor<Axis>(position), whatever depends only on where an input is;
// - term<Axis>(partial, tap, factor), what that input adds as this tap;
// - combine(partial, term), for a term that comes later;
// - kReorders<Axis>, whether the taps that all outputs have in common may be reduced once for them all. If so,
//   shifted<Axis>(partial, taps) is the term for a partial result whose own taps start that many taps later.
template <int Axis, class S, class Reduction, class Read>
__device__ inline auto slide(const Reduction& reduction, int tile, Read read) {
  using Partial = typename Reduction::Partial;
  constexpr int N = sizeof(read(0)) / sizeof(Partial);
  constexpr bool kSharesTaps = S::kHasCommonTaps && Reduction::template kReorders<Axis>;
  static_assert(!S::kIsRolled || S::kOutputs == 1 || kSharesTaps);

  const auto start = [&](auto& totals) {
#pragma unroll
    for (Partial& total : totals.at) total = reduction.identity();
  };
  const auto factor_of = [&](int input) {
    return reduction.template factor<Axis>(S::origin(tile) + S::kFirst + input);
  };
  const auto add_tap = [&](Partial* totals, const Pack<Partial, N>& values, auto factor, int tap, bool is_first) {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const Partial value = S::kIsInPhase || tap >= 0 ? values.at[i] : reduction.identity();
      const auto term = reduction.template term<Axis>(value, tap, factor);
      totals[i] = is_first ? Partial(term) : reduction.combine(totals[i], term);
    }
  };
  // Reads an input, and gives a function that adds it to N totals.
  const auto fetch = [&](int input) {
    return [&, values = read(input), factor = factor_of(input)](Partial* totals, int tap, bool is_first) {
      add_tap(totals, values, factor, tap, is_first);
    };
  };

  Pack<Partial, S::kOutputs * N> results;
  start(results);
  if constexpr (S::kIsRolled && S::kOutputs == 1) {
#pragma unroll(Axis == 1 ? 2 : 1)
    for (int tap = 0; tap < S::kTaps; ++tap) fetch(tap * S::kDilation)(results.at, tap, false);
  } else if constexpr (!kSharesTaps && Axis == 2 && S::kIsInPhase) {
    // A row is in registers as a whole, so its outputs can go one by one. That compiles up to ten times as fast as the
    // next form, in which an input is spent as soon as it is read.
    Pack<Partial, N> values[S::kSpan];
    decltype(factor_of(0)) factors[S::kSpan];
#pragma unroll
    for (int input = 0; input < S::kSpan; ++input) values[input] = read(input), factors[input] = factor_of(input);
#pragma unroll
    for (int output = 0; output < S::kOutputs; ++output) {
#pragma unroll
      for (int k = 0; k < S::kTaps; ++k) {
        const int tap = S::kIsTransposed ? S::kTaps - 1 - k : k, input = S::input(output, tap);
        if (input >= 0) add_tap(results.at + output * N, values[input], factors[input], tap, S::is_first(input, tap));
      }
    }
  } else if constexpr (!kSharesTaps) {
    constexpr typename S::Links kLinks;
#pragma unroll
    for (int i = 0; i < kLinks.count; ++i) {
      const int input = kLinks.inputs[i];
      const auto add_to = fetch(input);
#pragma unroll
      for (int j = 0; j < kLinks.most_outputs; ++j) {
        if (j >= kLinks.output_counts[i]) continue;
        const int output = kLinks.outputs[i][j], tap = S::tap(tile, input, output);
        add_to(results.at + output * N, tap, S::is_first(input, tap));
      }
    }
  } else {
    const auto add_to_each = [&](int input) {
      const auto add_to = fetch(input);
#pragma unroll
      for (int output = 0; output < S::kOutputs; ++output) {
        const int tap = S::tap(tile, input, output);
        if (tap >= 0) add_to(results.at + output * N, tap, tap == 0);
      }
    };
#pragma unroll
    for (int input = 0; input < S::kCommonStart; ++input) add_to_each(input);
    Pack<Partial, N> common;
    start(common);
#pragma unroll(S::kIsRolled ? 1 : S::kTaps)
    for (int tap = 0; tap < S::kTaps - S::kCommonStart; ++tap) {
      fetch(S::kCommonStart + tap)(common.at, tap, !S::kIsRolled && tap == 0);
    }
#pragma unroll
    for (int at = 0; at < S::kOutputs * N; ++at) {
      const int tap = S::tap(tile, S::kCommonStart, at / N);
      const auto term = reduction.template shifted<Axis>(common.at[at % N], tap);
      results.at[at] = tap ? reduction.combine(results.at[at], term) : Partial(term);
    }
#pragma unroll
    for (int input = S::kTaps; input < S::kSpan; ++input) add_to_each(input);
  }
  return results;
}

// Reduces a tile's windows, and calls finish(z, y, partial results) for each of its rows. The Reduction also has
// padding(), the element outside the array, and of(element), an element as a partial result.
template <class Z, class Y, class X, class L, int Rank, class T, class Reduction, class Finish>
__device__ inline void reduce_windows(const StencilTile<Z, Y, X, L, Rank>& tile, const T* source,
                                      const Reduction& reduction, Finish finish) {
  using Partial = typename Reduction::Partial;
  const auto inputs = tile.inputs(source);
  const auto results = slide<0, Z>(reduction, tile.number[0], [&](int z) {
    return slide<1, Y>(reduction, tile.number[1], [&](int y) {
      const auto row = input_row<X, L::kSourceVector>(inputs, z, y, reduction.padding());
      return slide<2, X>(reduction, tile.number[2], [&](int x) {
        const Pack<T, L::kChannels> pixel = row(x);
        Pack<Partial, L::kChannels> partials;
#pragma unroll
        for (int i = 0; i < L::kChannels; ++i) partials.at[i] = reduction.of(pixel.at[i]);
        return partials;
      });
    });
  });
  constexpr int kLength = X::kOutputs * L::kChannels;
#pragma unroll
  for (int number = 0; number < Z::kOutputs * Y::kOutputs; ++number) {
    Pack<Partial, kLength> row;
#pragma unroll
    for (int i = 0; i < kLength; ++i) row.at[i] = results.at[number * kLength + i];
    finish(number / Y::kOutputs, number % Y::kOutputs, row);
  }
}
