// The maxima of short windows that slide evenly. sliding.cuh says which thread owns what.
//
// A thread takes the maximum across each input row once, and keeps those of the rows that the next window has too.
// A tap in the padding repeats the nearest real one, which changes neither a maximum nor its index, so there is no
// branch at the borders.

#include "maxpool/contest.cuh"
#include "maxpool/sliding.cuh"

template <class T, class Number, int N>
using Best = Winners<T, N, kSizeOf<Number> != 0>;

// The thread's N outputs of a row start at `column`. across(y) gives their maxima in an input row, numbered by tap, and
// first_x(i) the column of an output's first real tap.
template <class Rows, int ColumnTaps, int N, class T, class Number, class Across, class FirstX>
__device__ inline void walk_down(const Sliding& s, const Share& share, int column, T* target, Number* indices,
                                 Across across, FirstX first_x) {
  // A winner's number also counts the rows from the strip's first. A power of two is quick to take apart again.
  constexpr int kRowNumber = kSizeOf<Number> == 8 ? 8 : ColumnTaps;
  int top = share.rows.start * Rows::kStride - s.rows.before;
  const int first_y = max(top, 0);
  const auto row_at = [&](int k) {
    const int y = s.rows.clamped(top + k);
    Best<T, Number, N> row = across(y);
    row.renumber((y - first_y) * kRowNumber);
    return row;
  };

  Best<T, Number, N> rows[Rows::kTaps];
#pragma unroll
  for (int k = 0; k < Rows::kOverlap; ++k) rows[k + Rows::kStride] = row_at(k);
  const Spot<int64> start = share.start(s);
  target += start.pooled + (share.rows.start * s.rows.pooled_stride + column * s.columns.pooled_stride);
  int64 index = start.index + (share.rows.start * s.rows.index_stride + column * s.columns.index_stride);

#pragma unroll 1
  for (int row = share.rows.start; row < share.rows.stop; ++row, top += Rows::kStride) {
#pragma unroll
    for (int k = 0; k < Rows::kTaps; ++k) rows[k] = k < Rows::kOverlap ? rows[k + Rows::kStride] : row_at(k);
    Best<T, Number, N> best = rows[0];
#pragma unroll
    for (int k = 1; k < Rows::kTaps; ++k) best.update_max(rows[k]);

    store_aligned(target, best.values());
    if constexpr (kSizeOf<Number> == 1) {
      store_aligned(indices + index, best.bytes((max(top, 0) - first_y) * kRowNumber));
    } else if constexpr (kSizeOf<Number> == 8) {
      Pack<int64, N> flat;
#pragma unroll
      for (int i = 0; i < N; ++i) {
        flat.at[i] = (first_y + best.number(i) / kRowNumber) * s.flat_row + first_x(i) + best.number(i) % kRowNumber;
      }
      store_aligned(indices + index, flat);
    }
    target += s.rows.pooled_stride;
    index += s.rows.index_stride;
  }
}

// For a thread that owns N channels of one pixel. read(y, x) gives those of an input pixel.
template <class Rows, class Columns, int N, class T, class Number, class Read>
__device__ inline void walk_down_pixels(const Sliding& s, const Share& share, T* target, Number* indices, Read read) {
  const int left = share.column * Columns::kStride - s.columns.before, first_x = max(left, 0);
  const auto across = [&](int y) {
    Best<T, Number, N> best(read(y, first_x), [](int) { return 0; });
#pragma unroll
    for (int k = 1; k < Columns::kTaps; ++k) {
      const int x = s.columns.clamped(left + k);
      best.update_max({read(y, x), [&](int) { return x - first_x; }});
    }
    return best;
  };
  walk_down<Rows, Columns::kTaps, N>(s, share, share.column, target, indices, across, [&](int) { return first_x; });
}

// Pixels of aligned packs, or any strides where N is 1. The taps that columns share come from the first-level cache.
template <class T, class Number, int RowTaps, int RowStride, int ColumnTaps, int ColumnStride, int N>
__global__ void __launch_bounds__(kBlockSize, kSlidingBlocks<ColumnTaps>)
    max_of_pixels(const T* __restrict__ source, T* target, Number* indices, const Sliding s) {
  const Share share(s, N);
  if (!share.has_work) return;
  source += share.start(s).unpooled;
  walk_down_pixels<Slide<RowTaps, RowStride>, Slide<ColumnTaps, ColumnStride>, N>(
      s, share, target, indices, [&](int y, int x) {
        return load_aligned<N>(source + (y * s.rows.unpooled_stride + x * s.columns.unpooled_stride));
      });
}

// Dense rows of narrow pixels, with any alignment. The block first copies its tile's inputs to shared memory.
template <class T, class Number, int RowTaps, int RowStride, int ColumnTaps, int ColumnStride>
__global__ void __launch_bounds__(kBlockSize, kSlidingBlocks<ColumnTaps>)
    max_of_staged(const T* __restrict__ source, T* target, Number* indices, const Sliding s) {
  const Share share(s, 1);
  const StagedTile<const T> tile(s, share, source, s.rows.inputs(share.tile_rows, RowStride, RowTaps),
                                 s.columns.inputs(share.tile_columns, ColumnStride, ColumnTaps));
  tile.fetch();
  if (!share.has_work) return;
  walk_down_pixels<Slide<RowTaps, RowStride>, Slide<ColumnTaps, ColumnStride>, 1>(
      s, share, target, indices, [&](int y, int x) { return same_bits<Pack<T, 1>>(Vec<T, 1>(tile.at(y, x))); });
}

// One channel in aligned rows. A thread's place is a run of N outputs, whose inputs are one vector and the few elements
// on each side of it that come from the first-level cache.
template <class T, class Number, int RowTaps, int RowStride, int ColumnTaps, int ColumnStride, int N, int Before>
__global__ void __launch_bounds__(kBlockSize, kSlidingBlocks<ColumnTaps>)
    max_of_runs(const T* __restrict__ source, T* target, Number* indices, const Sliding s) {
  constexpr int kLength = N * ColumnStride;
  const Share share(s, 1);
  if (!share.has_work) return;
  const int start = share.column * kLength;
  source += share.start(s).unpooled + start;
  // Where output i has tap k, from the vector's start.
  const auto offset = [&](int i, int k) {
    const int at = i * ColumnStride - Before + k;
    return at < 0 ? max(at, -start) : at < kLength ? at : min(at, s.columns.unpooled_size - 1 - start);
  };
  const auto across = [&](int y) {
    const T* const first = rows_down(source, y, s.rows.unpooled_stride);
    const Pack<T, kLength> vector = load_aligned<kLength>(first);
    T inputs[kLength + ColumnTaps - ColumnStride];
#pragma unroll
    for (int k = 0; k < kLength + ColumnTaps - ColumnStride; ++k) {
      const bool is_in_word = Before <= k && k < Before + kLength;
      inputs[k] = is_in_word ? vector.at[k - Before] : load_aligned<1>(first + offset(0, k)).at[0];
    }
    Best<T, Number, N> best;
#pragma unroll
    for (int k = 0; k < ColumnTaps; ++k) {
      Pack<T, N> taps;
#pragma unroll
      for (int i = 0; i < N; ++i) taps.at[i] = inputs[i * ColumnStride + k];
      const Best<T, Number, N> rival(taps, [&](int i) { return offset(i, k) - offset(i, 0); });
      k ? best.update_max(rival) : void(best = rival);
    }
    return best;
  };
  walk_down<Slide<RowTaps, RowStride>, ColumnTaps, N>(s, share, share.column * N, target, indices, across,
                                                      [&](int i) { return start + offset(i, 0); });
}
