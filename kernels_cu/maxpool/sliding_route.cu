// The gradient of the maxima of short windows that slide evenly. sliding.cuh says which thread owns what.
//
// A thread keeps the sums of its columns for as many input rows as a window has. It adds in one row of windows after
// another, and each finishes Stride rows of sums. So every sum has one writer, a fixed order and one rounding.

#include "maxpool/sliding_terms.cuh"

// deliver(y, pack) takes the thread's part of a finished input row. InFlight rows of windows are read at once.
template <class Over, int InFlight, class T, class Number, class Rows, class Columns, class Deliver>
__device__ inline void walk_down(const Pooled<T, Number, Rows, Columns>& pooled, const Share& share, Deliver deliver) {
  const SlidingAxis& rows = pooled.s.rows;
  Pack<Sum<T>, Over::kSums> sums[Rows::kTaps] = {};

  const auto read = [&](int row) {
    Over windows;
    windows.read(pooled, Window::nearest(rows, row, Rows::kStride), share.column);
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
__global__ void __launch_bounds__(kBlockSize, kSlidingBlocks<ColumnTaps>)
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
__global__ void __launch_bounds__(kBlockSize, kSlidingBlocks<ColumnTaps>)
    route_to_staged(const T* __restrict__ source, T* __restrict__ target, const Number* __restrict__ indices,
                    const Sliding s) {
  constexpr int kInFlight = sizeof(T) < 8 ? 2 : 1;  // one row's loads are only a few bytes
  const Share share(s, 1);
  const StagedTile<T> tile(s, share, target, s.rows.inputs(share.tile_rows, RowStride, RowStride),
                           s.columns.inputs(share.tile_columns, ColumnStride, ColumnStride));
  if (share.has_work) {
    const Pooled<T, Number, Slide<RowTaps, RowStride>, Slide<ColumnTaps, ColumnStride>> pooled(s, share, source,
                                                                                               indices);
    walk_down_cells<1, kInFlight>(
        pooled, share, [&](int y, int x, const Pack<T, 1>& pack) { tile.at(y, x) = same_bits<Vec<T, 1>>(pack); });
  }
  tile.deliver();
}

// One channel in aligned rows. A thread's place is the vector of inputs under a run of N windows.
template <class T, class Number, int RowTaps, int RowStride, int ColumnTaps, int ColumnStride, int N, int Before>
__global__ void __launch_bounds__(kBlockSize, kSlidingBlocks<ColumnTaps>)
    route_to_runs(const T* __restrict__ source, T* __restrict__ target, const Number* __restrict__ indices,
                  const Sliding s) {
  using Columns = Slide<ColumnTaps, ColumnStride>;
  const Share share(s, 1);
  if (!share.has_work) return;
  const Pooled<T, Number, Slide<RowTaps, RowStride>, Columns> pooled(s, share, source, indices);
  target += share.start(s).unpooled + share.column * N * ColumnStride;
  walk_down<OverWord<T, Columns, N, Before>, 1>(pooled, share, [&](int y, const Pack<T, N * ColumnStride>& vector) {
    store_aligned(rows_down(target, y, s.rows.unpooled_stride), vector);
  });
}
