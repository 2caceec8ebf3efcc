// The gradient of the maxima of short windows that slide evenly. sliding.cuh says which thread owns what.
//
// A thread keeps the sums of its columns for as many input rows as a window has. It adds in one row of windows after
// another, and each finishes Stride rows of sums. So every sum has one writer, a fixed order and one rounding.

#include "sliding.cuh"

// No tap has this position or a higher one.
constexpr int kNoTap = 255;

// The compiler would branch, or select and then add.
__device__ inline void add_if_equal(float& sum, float term, int a, int b) {
  asm("{ .reg .pred p; setp.eq.s32 p, %2, %3; @p add.f32 %0, %0, %1; }" : "+f"(sum) : "f"(term), "r"(a), "r"(b));
}
__device__ inline void add_if_equal(double& sum, double term, int a, int b) { sum += a == b ? term : 0; }

// A window along one axis. One that does not exist stands in for the nearest that does, and matches no tap.
struct Window {
  int number;
  int first;    // real tap
  int skipped;  // taps in the padding before that

  __device__ Window(const SlidingAxis& axis, int wanted, int stride) {
    number = min(max(wanted, 0), axis.pooled_size - 1);
    const int start = number * stride - axis.before;
    first = max(start, 0);
    skipped = number == wanted ? first - start : kNoTap;
  }
};

// Some pooled elements that lie next to each other.
template <class T, int N>
struct Fetched {
  Pack<T, N> values;
  uint32 positions[(N + 3) / 4];  // a byte each

  __device__ int position(int i) const {
    return N == 1 ? positions[0] : __byte_perm(positions[i / 4], 0, 0x4440 + i % 4);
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

  // first_x(i) is the column of an element's first real tap.
  template <int N, class FirstX>
  __device__ Fetched<T, N> read(const Window& row, int column, FirstX first_x) const {
    const T* const own = values + column * s.columns.pooled_stride;
    const Number* const own_indices = indices + column * s.columns.index_stride;
    Fetched<T, N> fetched{load_aligned<N>(rows_down(own, row.number, s.rows.pooled_stride))};
    const Pack<Number, N> numbers = load_aligned<N>(rows_down(own_indices, row.number, s.rows.index_stride));
    if constexpr (sizeof(Number) == 8) {
#pragma unroll
      for (int i = 0; i < N; ++i) {
        fetched.positions[i / 4] += position(numbers.at[i], row.first * s.flat_row + first_x(i)) << i % 4 * 8;
      }
    } else if constexpr (N < 4) {
      fetched.positions[0] = same_bits<Word<uint8, N>>(numbers);
    } else {
      memcpy(fetched.positions, &numbers, N);
    }
    return fetched;
  }

  __device__ uint32 position(int64 index, int first_tap) const {
    uint32 found = kNoTap;
#pragma unroll
    for (int y = 0; y < Rows::kTaps; ++y) {
      const uint32 x = uint32(index) - (first_tap + y * s.flat_row);
      found = x < Columns::kTaps ? y * Columns::kTaps + x : found;
    }
    return index >> 32 ? kNoTap : found;
  }
};

// A pooled element, and its position with the taps in the padding counted.
template <class T, int N = 1>
struct Term {
  Sum<T> value;
  int position;

  template <int Length>
  __device__ static Term of(const Fetched<T, Length>& fetched, int i, int skipped) {
    return {widen(fetched.values.at[i]), fetched.position(i) + skipped};
  }

  __device__ void add_if_at(int tap, Sum<T>* sum) const { add_if_equal(*sum, value, position, tap); }
};

// Two channels of halves. Unpacked, 16 bytes of them would not leave a thread enough registers.
template <class T>
struct Term<T, 2> {
  uint32 values, positions;

  template <int Length>
  __device__ static Term of(const Fetched<T, Length>& fetched, int i, int skipped) {
    return {same_bits<Pack<uint32, Length / 2>>(fetched.values).at[i / 2],
            __byte_perm(fetched.positions[i / 4], 0, i % 4 ? 0x4342 : 0x4140) + skipped * 0x10001};
  }

  // Small integers are equal where the float16 with their bits are.
  __device__ void add_if_at(int tap, float* sums) const {
    uint32 mask;
    asm("set.eq.u32.f16x2 %0, %1, %2;" : "=r"(mask) : "r"(positions), "r"(tap * 0x10001));
    const Pack<float, 2> terms = widen_word<T, 2>(values & mask);
    sums[0] += terms.at[0];
    sums[1] += terms.at[1];
  }
};

// The windows of one row over N channels of one cell.
template <class T, class Columns, int N>
struct OverCell {
  static constexpr int kSums = N * Columns::kStride;
  static constexpr int kInTerm = sizeof(T) == 2 && N > 1 ? 2 : 1;

  Term<T, kInTerm> terms[Columns::kDepth][N / kInTerm];

  template <class Source>
  __device__ void read(const Source& pooled, const Window& row, int cell) {
#pragma unroll
    for (int back = 0; back < Columns::kDepth; ++back) {
      const Window column(pooled.s.columns, cell - back, Columns::kStride);
      const Fetched<T, N> pixel = pooled.template read<N>(row, column.number, [&](int) { return column.first; });
#pragma unroll
      for (int i = 0; i < N; i += kInTerm) {
        terms[back][i / kInTerm] = Term<T, kInTerm>::of(pixel, i, row.skipped * Columns::kTaps + column.skipped);
      }
    }
  }

  // The terms whose maxima lay in row y of their windows.
  __device__ void add_to(Pack<Sum<T>, kSums>& sums, int y) const {
#pragma unroll
    for (int x = 0; x < Columns::kTaps; ++x) {
#pragma unroll
      for (int i = 0; i < N; i += kInTerm) {
        const auto& term = terms[x / Columns::kStride][i / kInTerm];
        term.add_if_at(y * Columns::kTaps + x, &sums.at[x % Columns::kStride * N + i]);
      }
    }
  }
};

// The windows of one row over a word of one channel: a run of N, and those on each side that reach into the word.
template <class T, class Columns, int N, int Before>
struct OverWord {
  static constexpr int kSums = N * Columns::kStride;
  static constexpr int kFirst = -((Columns::kTaps - 1 - Before) / Columns::kStride);
  static constexpr int kStop = (kSums - 1 + Before) / Columns::kStride + 1;

  Term<T> terms[kStop - kFirst];

  template <class Source>
  __device__ void read(const Source& pooled, const Window& row, int word) {
    const auto start = [&](int i) { return (word * N + i) * Columns::kStride - Before; };
    const auto first_x = [&](int i) { return i * Columns::kStride < Before ? max(start(i), 0) : start(i); };
    const Fetched<T, N> run = pooled.template read<N>(row, word * N, first_x);
    const int above = row.skipped * Columns::kTaps;
#pragma unroll
    for (int i = kFirst; i < kStop; ++i) {
      if (0 <= i && i < N) {
        terms[i - kFirst] = Term<T>::of(run, i, above + first_x(i) - start(i));
        continue;
      }
      const Window side(pooled.s.columns, word * N + i, Columns::kStride);
      const Fetched<T, 1> one = pooled.template read<1>(row, side.number, [&](int) { return side.first; });
      terms[i - kFirst] = Term<T>::of(one, 0, above + side.skipped);
    }
  }

  __device__ void add_to(Pack<Sum<T>, kSums>& sums, int y) const {
#pragma unroll
    for (int i = kFirst; i < kStop; ++i) {
#pragma unroll
      for (int x = 0; x < Columns::kTaps; ++x) {
        const int at = i * Columns::kStride - Before + x;
        if (0 <= at && at < kSums) terms[i - kFirst].add_if_at(y * Columns::kTaps + x, &sums.at[at]);
      }
    }
  }
};

// deliver(y, pack) takes the thread's part of a finished input row. InFlight rows of windows are read at once.
template <class Over, int InFlight, class T, class Number, class Rows, class Columns, class Deliver>
__device__ inline void walk_down(const Pooled<T, Number, Rows, Columns>& pooled, const Share& share, Deliver deliver) {
  const SlidingAxis& rows = pooled.s.rows;
  Pack<Sum<T>, Over::kSums> sums[Rows::kTaps] = {};

  const auto read = [&](int row) {
    Over windows;
    windows.read(pooled, Window(rows, row, Rows::kStride), share.column);
    return windows;
  };
  // A finished row leaves its registers to the next. Those from `height` on are not delivered.
  const auto add = [&](const Over& windows, int row, uint32 height) {
#pragma unroll
    for (int y = 0; y < Rows::kTaps; ++y) {
      sums[y] = y < Rows::kOverlap ? sums[y + Rows::kStride] : Pack<Sum<T>, Over::kSums>{};
      windows.add_to(sums[y], y);
      const int input_row = row * Rows::kStride - rows.before + y;
      if (y < Rows::kStride && uint32(input_row) < height) deliver(input_row, rounded<T>(sums[y]));
    }
  };

#pragma unroll
  for (int back = Rows::kDepth - 1; back > 0; --back) add(read(share.rows.start - back), 0, 0);
#pragma unroll 1
  for (int row = share.rows.start; row < share.rows.stop; row += InFlight) {
    Over windows[InFlight];
#pragma unroll
    for (int k = 0; k < InFlight; ++k) windows[k] = read(row + k);
#pragma unroll
    for (int k = 0; k < InFlight; ++k) {
      add(windows[k], row + k, k && row + k >= share.rows.stop ? 0 : rows.unpooled_size);
    }
  }
}

// For a thread that owns N channels of one cell. deliver(y, x, pack) takes those of an input pixel.
template <int N, int InFlight, class T, class Number, class Rows, class Columns, class Deliver>
__device__ inline void walk_down_cells(const Pooled<T, Number, Rows, Columns>& pooled, const Share& share,
                                       Deliver deliver) {
  const SlidingAxis& columns = pooled.s.columns;
  walk_down<OverCell<T, Columns, N>, InFlight>(pooled, share, [&](int y, const Pack<T, N * Columns::kStride>& row) {
    const auto pixels = same_bits<Pack<Pack<T, N>, Columns::kStride>>(row);
#pragma unroll
    for (int dx = 0; dx < Columns::kStride; ++dx) {
      const int x = share.column * Columns::kStride - columns.before + dx;
      if (uint32(x) < columns.unpooled_size) deliver(y, x, pixels.at[dx]);
    }
  });
}

// Pixels of aligned packs, or any strides where N is 1.
template <class T, class Number, int RowTaps, int RowStride, int ColumnTaps, int ColumnStride, int N>
__global__ void __launch_bounds__(kBlockSize, kSlidingBlocks)
    route_to_pixels(const T* __restrict__ source, T* __restrict__ target, const Number* __restrict__ indices,
                    const Sliding s) {
  const Share share(s, N);
  if (!share.has_work) return;
  const Pooled<T, Number, Slide<RowTaps, RowStride>, Slide<ColumnTaps, ColumnStride>> pooled(s, share, source, indices);
  target += share.start(s).unpooled;
  walk_down_cells<N, 1>(pooled, share, [&](int y, int x, const Pack<T, N>& pack) {
    store_aligned(target + (y * s.rows.unpooled_stride + x * s.columns.unpooled_stride), pack);
  });
}

// Dense rows of narrow pixels, with any alignment. The block gathers its tile in shared memory, then copies it out.
template <class T, class Number, int RowTaps, int RowStride, int ColumnTaps, int ColumnStride>
__global__ void __launch_bounds__(kBlockSize, kSlidingBlocks)
    route_to_staged(const T* __restrict__ source, T* __restrict__ target, const Number* __restrict__ indices,
                    const Sliding s) {
  constexpr int kInFlight = 2;  // one row's loads are only a few bytes
  const Share share(s, 1);
  const StagedTile<T> tile(s, share, target, s.rows.inputs(share.tile_rows, RowStride, RowStride),
                           s.columns.inputs(share.tile_columns, ColumnStride, ColumnStride));
  if (share.has_work) {
    const Pooled<T, Number, Slide<RowTaps, RowStride>, Slide<ColumnTaps, ColumnStride>> pooled(s, share, source,
                                                                                               indices);
    walk_down_cells<1, kInFlight>(
        pooled, share, [&](int y, int x, const Pack<T, 1>& pack) { tile.at(y, x) = same_bits<Word<T, 1>>(pack); });
  }
  tile.deliver();
}

// One channel in aligned rows. A thread's place is the word of inputs under a run of N windows.
template <class T, class Number, int RowTaps, int RowStride, int ColumnTaps, int ColumnStride, int N, int Before>
__global__ void __launch_bounds__(kBlockSize, kSlidingBlocks)
    route_to_runs(const T* __restrict__ source, T* __restrict__ target, const Number* __restrict__ indices,
                  const Sliding s) {
  using Columns = Slide<ColumnTaps, ColumnStride>;
  const Share share(s, 1);
  if (!share.has_work) return;
  const Pooled<T, Number, Slide<RowTaps, RowStride>, Columns> pooled(s, share, source, indices);
  target += share.start(s).unpooled + share.column * N * ColumnStride;
  walk_down<OverWord<T, Columns, N, Before>, 1>(pooled, share, [&](int y, const Pack<T, N * ColumnStride>& word) {
    store_aligned(rows_down(target, y, s.rows.unpooled_stride), word);
  });
}
