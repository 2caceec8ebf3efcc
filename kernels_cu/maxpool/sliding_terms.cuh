// The gradients of one row of sliding windows as a thread holds them, and which of its sums each one belongs to.
#pragma once

#include "maxpool/sliding.cuh"

// No tap has this position or a higher one.
constexpr int kNoTap = 255;

// The compiler would branch, or select and then add.
__device__ inline void add_if_equal(float& sum, float term, int a, int b) {
  asm("{ .reg .pred p; setp.eq.s32 p, %2, %3; @p add.f32 %0, %0, %1; }" : "+f"(sum) : "f"(term), "r"(a), "r"(b));
}
__device__ inline void add_if_equal(double& sum, double term, int a, int b) { sum += a == b ? term : 0; }

// A window along one axis. One that does not exist reads the nearest that does, and matches no tap.
struct Window {
  int number;
  int missing;  // 0 if it exists
  int start;    // in the padding, if need be
  int skipped;  // taps in the padding, which positions do not count; kNoTap unless it exists

  __device__ static Window nearest(const SlidingAxis& axis, int wanted, int stride) {
    const int number = min(max(wanted, 0), axis.pooled_size - 1), start = wanted * stride - axis.before;
    return {number, number - wanted, start, number == wanted ? max(-start, 0) : kNoTap};
  }
};

// Some pooled elements that lie next to each other.
template <class T, class Number, int N>
struct Fetched {
  Pack<T, N> values;
  Pack<Number, N> indices;

  // The positions of elements i and, if it is given, j, in the halves of a register.
  __device__ uint32 positions(int i, int j = -1) const {
    if constexpr (N < 4) {
      return indices.at[i] | (j < 0 ? 0 : indices.at[j] << 16);
    } else {
      const uint32 vector = same_bits<Pack<uint32, N / 4>>(indices).at[i / 4];
      return __byte_perm(vector, 0, 0x4040 + i % 4 + 0x100 * (j < 0 ? 4 : j % 4));
    }
  }
};

// A thread's plane of the pooled arrays.
template <class T, class Number, class Rows, class Columns>
struct Pooled {
  const Sliding& s;
  const T* values;
  const Number* indices;

  __device__ Pooled(const Sliding& s, const Share& share, const T* source, const Number* all_indices) : s(s) {
    const Spot<int64> start = share.start(s);
    values = source + start.pooled;
    indices = all_indices + start.index;
  }

  template <int N>
  __device__ Fetched<T, Number, N> read(int row, int column) const {
    return {load_aligned<N>(rows_down(values + column * s.columns.pooled_stride, row, s.rows.pooled_stride)),
            load_aligned<N>(rows_down(indices + column * s.columns.index_stride, row, s.rows.index_stride))};
  }

  // Taps are numbered from a window's corner, padding included, with this much for each row.
  __device__ int tap_row() const { return sizeof(Number) == 8 ? s.flat_row : Columns::kTaps; }

  // The tap that an element's index names.
  template <int N>
  __device__ int tap(const Fetched<T, Number, N>& fetched, int i, const Window& row, const Window& column) const {
    if constexpr (sizeof(Number) == 8) {
      const uint2 index = same_bits<uint2>(int64(fetched.indices.at[i]));
      const int tap = index.x - (row.start * s.flat_row + column.start);
      return index.y | row.missing | column.missing ? -1 : tap;
    } else {
      return fetched.positions(i) + (row.skipped * Columns::kTaps + column.skipped);
    }
  }

  // Those of elements i and i + 1 in the halves of a register, with the window's width for each row.
  template <int N>
  __device__ uint32 taps(const Fetched<T, Number, N>& fetched, int i, const Window& row, const Window& column) const {
    const uint32 skipped = (row.skipped * Columns::kTaps + column.skipped) * 0x10001;
    if constexpr (sizeof(Number) == 8) {
      const int first = max(row.start, 0) * s.flat_row + max(column.start, 0);
      return position(fetched.indices.at[i], first) + (position(fetched.indices.at[i + 1], first) << 16) + skipped;
    } else {
      return fetched.positions(i, i + 1) + skipped;
    }
  }

  // Of a flat index in the window whose first real tap has the index `first`.
  __device__ uint32 position(int64 index, int first) const {
    uint32 found = kNoTap;
#pragma unroll
    for (int y = 0; y < Rows::kTaps; ++y) {
      const uint32 x = uint32(index) - (first + y * s.flat_row);
      found = x < Columns::kTaps ? y * Columns::kTaps + x : found;
    }
    return index >> 32 ? kNoTap : found;
  }
};

// N channels of a pooled pixel, and the taps that they go to.
template <class T, class Columns, int N = 1>
struct Term {
  Sum<T> value;
  int tap, tap_row;

  template <class Source, class Elements>
  __device__ static Term of(const Source& pooled, const Elements& fetched, int i, const Window& row,
                            const Window& column) {
    return {widen(fetched.values.at[i]), pooled.tap(fetched, i, row, column), pooled.tap_row()};
  }

  __device__ void add_if_at(int y, int x, Sum<T>* sum) const { add_if_equal(*sum, value, tap, y * tap_row + x); }
};

// Halves in pairs. Unpacked, 16 bytes of them would not leave a thread enough registers.
template <class T, class Columns>
struct Term<T, Columns, 2> {
  uint32 values, taps;

  template <class Source, class Elements>
  __device__ static Term of(const Source& pooled, const Elements& fetched, int i, const Window& row,
                            const Window& column) {
    return {same_bits<Pack<uint32, sizeof fetched.values / 4>>(fetched.values).at[i / 2],
            pooled.taps(fetched, i, row, column)};
  }

  // Small integers are equal where the float16 with their bits are.
  __device__ void add_if_at(int y, int x, float* sums) const {
    uint32 mask;
    asm("set.eq.u32.f16x2 %0, %1, %2;" : "=r"(mask) : "r"(taps), "r"((y * Columns::kTaps + x) * 0x10001));
    const Pack<float, 2> terms = widen_vec<T, 2>(values & mask);
    sums[0] += terms.at[0];
    sums[1] += terms.at[1];
  }
};

// The windows of one row over N channels of one cell.
template <class T, class Columns, int N>
struct OverCell {
  static constexpr int kSums = N * Columns::kStride;
  static constexpr int kInTerm = sizeof(T) == 2 && N > 1 ? 2 : 1;

  Term<T, Columns, kInTerm> terms[Columns::kDepth][N / kInTerm];

  template <class Source>
  __device__ void read(const Source& pooled, const Window& row, int cell) {
#pragma unroll
    for (int back = 0; back < Columns::kDepth; ++back) {
      const Window column = Window::nearest(pooled.s.columns, cell - back, Columns::kStride);
      const auto pixel = pooled.template read<N>(row.number, column.number);
#pragma unroll
      for (int i = 0; i < N; i += kInTerm) {
        terms[back][i / kInTerm] = Term<T, Columns, kInTerm>::of(pooled, pixel, i, row, column);
      }
    }
  }

  // The terms whose maxima lay in row y of their windows.
  __device__ void add_to(Pack<Sum<T>, kSums>& sums, int y) const {
#pragma unroll
    for (int x = 0; x < Columns::kTaps; ++x) {
#pragma unroll
      for (int i = 0; i < N; i += kInTerm) {
        terms[x / Columns::kStride][i / kInTerm].add_if_at(y, x, &sums.at[x % Columns::kStride * N + i]);
      }
    }
  }
};

// The windows of one row over a vector of one channel: a run of N, and those on each side that reach into the vector.
template <class T, class Columns, int N, int Before>
struct OverWord {
  static constexpr int kSums = N * Columns::kStride;
  static constexpr int kFirst = -((Columns::kTaps - 1 - Before) / Columns::kStride);
  static constexpr int kStop = (kSums - 1 + Before) / Columns::kStride + 1;

  Term<T, Columns> terms[kStop - kFirst];

  template <class Source>
  __device__ void read(const Source& pooled, const Window& row, int vector) {
    const auto run = pooled.template read<N>(row.number, vector * N);
#pragma unroll
    for (int i = kFirst; i < kStop; ++i) {
      const int number = vector * N + i, start = number * Columns::kStride - Before;
      if (0 <= i && i < N) {
        const Window column{number, 0, start, i * Columns::kStride < Before ? max(-start, 0) : 0};
        terms[i - kFirst] = Term<T, Columns>::of(pooled, run, i, row, column);
      } else {
        const Window side = Window::nearest(pooled.s.columns, number, Columns::kStride);
        terms[i - kFirst] =
            Term<T, Columns>::of(pooled, pooled.template read<1>(row.number, side.number), 0, row, side);
      }
    }
  }

  __device__ void add_to(Pack<Sum<T>, kSums>& sums, int y) const {
#pragma unroll
    for (int i = kFirst; i < kStop; ++i) {
#pragma unroll
      for (int x = 0; x < Columns::kTaps; ++x) {
        const int at = i * Columns::kStride - Before + x;
        if (0 <= at && at < kSums) terms[i - kFirst].add_if_at(y, x, &sums.at[at]);
      }
    }
  }
};
