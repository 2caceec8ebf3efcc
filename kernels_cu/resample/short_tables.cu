// Up to three short tap tables, such as a bilinear resize's, applied straight from global memory. See direct.cuh.
//
// A thread owns a few items of a row, each N channels of one pixel, and walks down a strip of rows. The weights of its
// columns and of its layer stay in registers. A tap with weight zero is not loaded, so an inf or NaN there cannot
// spread.

#include "common/direct.cuh"
#include "common/headroom.cuh"
#include "resample/packed_taps.cuh"

// What a thread can load at once: half of its registers.
constexpr int kMostBytesInFlight = 256;

template <int Rank>
struct ShortTablesParameters {
  DirectGeometry<Rank> geometry;  // its columns count the threads across a row, and its channels a pixel's items
  PackedTaps tables[3];
  int strip_rows;
  float gain;  // see headroom.cuh
};

// The taps of one output. Taps is 0 for an axis that has no table.
template <class Value, int Taps>
struct TapsInRegisters {
  static constexpr int kCount = Taps ? Taps : 1;
  int first;
  Value weights[kCount];

  TapsInRegisters() = default;

  __device__ TapsInRegisters(const PackedTaps& table, int output) : first(output), weights{1} {
#pragma unroll
    for (int k = 0; k < Taps; k += 3) {
      TapGroup<Value> group{};
      if (k == 0 || k < table.longest) group = table.group<Value>(output, k / 3);
      if (k == 0) first = group.first;
#pragma unroll
      for (int i = 0; i < 3; ++i) {
        if (k + i < Taps) weights[k + i] = group.weight[i];
      }
    }
  }
};

// Zero only for the weight 0, which the host never gives a sign.
__device__ inline uint32 bits_of(float weight) { return __float_as_uint(weight); }
__device__ inline uint32 bits_of(double weight) { return __double2hiint(weight); }

// With IsAdjacent, a thread's items follow each other and are stored as one vector. Otherwise the items of neighbouring
// threads do, so that each access of a warp is a short run.
// With KeepsRows, each input row is filtered once, and kept for the output rows that share it.
// PixelLength is the number of channels where the source's rows are dense and that is one of the few usual ones, or 0.
template <class Source, class Target, int Rank, int LayerTaps, int RowTaps, int ColumnTaps, int N, int Items,
          bool IsAdjacent, bool KeepsRows, int PixelLength>
__global__ void __launch_bounds__(kDirectBlockSize, kDirectBlocks)
    short_tables(const Source* __restrict__ source, Target* __restrict__ target, const ShortTablesParameters<Rank> p) {
  using Value = Sum<Source>;
  using Sums = Pack<Value, Items * N>;
  constexpr uint32 kOpen = 0, kShut = ~0u;  // gates: a tap is loaded if its row's gate is below its weight's bits
  const DirectGeometry<Rank>& g = p.geometry;
  if (direct_thread() >= g.threads) return;
  const DirectTile tile(g, false);
  const TapsInRegisters<Value, LayerTaps> layers(p.tables[0], tile.number[0]);
  const GlobalAddress inputs = GlobalAddress::of(source) + tile.source + layers.first * g[0].source_stride.wide();
  const GlobalAddress outputs = GlobalAddress::of(target) + tile.target + tile.number[0] * g[0].target_stride.wide();

  const int items = g[2].target_size * g[3].tiles.value;
  constexpr int kLayerTaps = LayerTaps ? LayerTaps : 1, kColumnTaps = ColumnTaps ? ColumnTaps : 1;
  constexpr int kPixelLength = PixelLength ? PixelLength : 1;
  const int column_stride = PixelLength ? PixelLength * sizeof(Source) : g[2].source_stride.narrow;
  const int channel_stride = PixelLength ? sizeof(Source) : g[3].source_stride.narrow;
  Value weights[Items][kLayerTaps][kColumnTaps];
  int source_offsets[Items], target_offsets[Items];
#pragma unroll
  for (int i = 0; i < Items; ++i) {
    // Items past the row's end repeat its last, which spares a test at each store.
    int column = IsAdjacent ? tile.number[2] * Items + i : min(tile.number[2] + i * g[2].tiles.value, items - 1);
    const int channel = PixelLength ? uint32(column) % kPixelLength : g[3].tiles.divmod(column) * N;
    column = uint32(column) / kPixelLength;
    const TapsInRegisters<Value, ColumnTaps> columns(p.tables[2], column);
#pragma unroll
    for (int tap = 0; tap < kLayerTaps * kColumnTaps; ++tap) {
      const int z = tap / kColumnTaps, x = tap % kColumnTaps;
      // Adding 0 takes the sign from a product of 0.
      weights[i][z][x] = LayerTaps ? multiply_add(layers.weights[z], columns.weights[x], Value(0)) : columns.weights[x];
    }
    source_offsets[i] = columns.first * column_stride + channel * channel_stride;
    target_offsets[i] = column * g[2].target_stride.narrow + channel * g[3].target_stride.narrow;
  }

  const auto input_row = [&](int z, int y) {
    return (inputs + z * g[0].source_stride.wide()).stepped(y, g[1].source_stride.narrow);
  };
  // Applies the tables of the columns and the layers to an input row.
  const auto filter_row = [&](int y, bool is_wanted) {
    const uint32 gate = is_wanted ? kOpen : kShut;
    Pack<Pack<Value, N>, Items> sums{};
#pragma unroll
    for (int z = 0; z < kLayerTaps; ++z) {
      const GlobalAddress row = input_row(z, y);
#pragma unroll
      for (int i = 0; i < Items; ++i) {
        const GlobalAddress first = row.stepped(source_offsets[i], 1);
#pragma unroll
        for (int x = 0; x < kColumnTaps; ++x) {
          Vec<Source, N> pixel{};
          load_if_below(pixel, first + x * column_stride, gate, bits_of(weights[i][z][x]));
          add(sums.at[i], widen_vec<Source, N>(pixel), weights[i][z][x]);
        }
      }
    }
    return same_bits<Sums>(sums);
  };

  constexpr int kRowTaps = TapsInRegisters<Value, RowTaps>::kCount;
  const int first_row = tile.number[1] * p.strip_rows, row_stop = min(first_row + p.strip_rows, g[1].target_size);
  const int last_input = g[1].source_size - 1;  // A row beyond it has no weight, so this one may stand in.
  Sums kept_rows[kRowTaps] = {};                // the input rows from `top` on
  int top = -kRowTaps;
  // A short strip would spend most of its time waiting for its first rows one after another.
  if constexpr (KeepsRows && kRowTaps * kLayerTaps * kColumnTaps * sizeof(Sums) <= kMostBytesInFlight) {
    top = p.tables[1].template first_input<Value>(first_row);
    Pack<Pack<Value, N>, Items> sums[kRowTaps] = {};
#pragma unroll
    for (int z = 0; z < kLayerTaps; ++z) {
      GlobalAddress rows[kRowTaps];
#pragma unroll
      for (int y = 0; y < kRowTaps; ++y) rows[y] = input_row(z, min(top + y, last_input));
      Vec<Source, N> pixels[Items][kColumnTaps][kRowTaps] = {};
#pragma unroll
      for (int i = 0; i < Items; ++i) {
        GlobalAddress firsts[kRowTaps];
#pragma unroll
        for (int y = 0; y < kRowTaps; ++y) firsts[y] = rows[y].stepped(source_offsets[i], 1);
#pragma unroll
        for (int x = 0; x < kColumnTaps; ++x) {
          if (weights[i][z][x] == 0) continue;
#pragma unroll
          for (int y = 0; y < kRowTaps; ++y) {
            pixels[i][x][y] = (firsts[y] + x * column_stride).template load<Vec<Source, N>>();
          }
        }
      }
#pragma unroll
      for (int at = 0; at < Items * kColumnTaps * kRowTaps; ++at) {
        const int i = at / kRowTaps / kColumnTaps, x = at / kRowTaps % kColumnTaps, y = at % kRowTaps;
        add(sums[y].at[i], widen_vec<Source, N>(pixels[i][x][y]), weights[i][z][x]);
      }
    }
#pragma unroll
    for (int y = 0; y < kRowTaps; ++y) kept_rows[y] = same_bits<Sums>(sums[y]);
  }
#pragma unroll 1
  for (int row = first_row; row < row_stop; ++row) {
    const TapsInRegisters<Value, RowTaps> rows(p.tables[1], row);
    if constexpr (KeepsRows) {
#pragma unroll 1
      for (top = max(top, rows.first - kRowTaps); top < rows.first; ++top) {
#pragma unroll
        for (int y = 1; y < kRowTaps; ++y) kept_rows[y - 1] = kept_rows[y];
        kept_rows[kRowTaps - 1] = filter_row(min(top + kRowTaps, last_input), true);
      }
    }
    Sums sums{};
#pragma unroll
    for (int y = 0; y < kRowTaps; ++y) {
      if constexpr (!KeepsRows) {
        add(sums, filter_row(rows.first + y, rows.weights[y] != 0), rows.weights[y]);
      } else if (rows.weights[y] != 0) {
        add(sums, kept_rows[y], rows.weights[y]);
      }
    }

    const Pack<Target, Items * N> results = rounded<Target>(restored<Source>(sums, p.gain));
    const GlobalAddress start = outputs.stepped(row, g[1].target_stride.narrow);
    if constexpr (IsAdjacent) {
      start.stepped(target_offsets[0], 1).store(results);
    } else {
      const auto packs = same_bits<Pack<Pack<Target, N>, Items>>(results);
#pragma unroll
      for (int i = 0; i < Items; ++i) start.stepped(target_offsets[i], 1).store(packs.at[i]);
    }
  }
}
