// Two short tap tables on pixels of many channels, with no shared memory and no barrier.
//
// A block owns a patch of output pixels and a slice of their channels. A thread owns N channels of one column of the
// patch and walks down it, so the taps that outputs share come from the first-level cache.

#include "resample/tiles.cuh"

struct PatchParameters {
  Tiling tiling;
  FastDivmod32 slices;  // of a pixel
  FastDivmod32 slice_packs;
  FastDivmod32 tile_columns;
  int source_pixel_pitch;
  int target_pixel_pitch;
  int line_step;  // lines that the block's threads cover at once
};

// The strides are multiples of N, but the arrays may start anywhere.
template <class Source, class Target, int N>
__global__ void __launch_bounds__(kBlockSize, kResidentBlocks)
    patches(const Source* source, Target* target, const PatchParameters parameters) {
  const PatchParameters p = kept(parameters);
  using Value = Sum<Source>;
  using Fetched = Vec<Source, N>;
  const Tiling& tiling = p.tiling;
  int block = blockIdx.x, in_band = threadIdx.x;
  const int channel = (p.slices.divmod(block) * p.slice_packs.value + p.slice_packs.divmod(in_band)) * N;
  const Tile tile(tiling, block);
  const int in_tile = p.tile_columns.divmod(in_band), column = kept(tile.first_column + in_tile);
  if (in_band >= p.line_step || in_tile >= tile.columns || channel >= tiling.channels.value) return;

  const GlobalAddress inputs = (GlobalAddress::of(source) + tile.source_offset).stepped(channel, sizeof(Source));
  const GlobalAddress outputs = (GlobalAddress::of(target) + tile.target_offset)
                                    .stepped(channel, sizeof(Target))
                                    .stepped(column, p.target_pixel_pitch);
  const bool stores_vectors = outputs.is_multiple_of(N * sizeof(Target));

  // sum_along(address of an input line) applies the column's taps to it.
  const auto walk_down = [&](auto sum_along) {
#pragma unroll 1
    for (int number = tile.first_line + in_band; number < tile.line_stop; number += p.line_step) {
      const Line line(tiling, number);
      const GlobalAddress top = inputs.stepped(line.plane_start, tiling.source_pitch);
      const auto read = [&](int y) { return sum_along(top.stepped(y, tiling.source_pitch)); };
      const auto sums = tiling.rows.apply<Value, N, false>(line.row, read);
      outputs.stepped(number, tiling.target_pitch)
          .store(rounded<Target>(restored<Source>(sums, tiling.gain)), stores_vectors);
    }
  };
  if (inputs.is_multiple_of(sizeof(Fetched))) {
    walk_down([&](GlobalAddress line) {
      return tiling.columns.apply_fetched<Value, N, false>(
          column, [&](int x) { return line.stepped(x, p.source_pixel_pitch).template load<Fetched>(); },
          [](Fetched vector, int) { return widen_vec<Source, N>(vector); });
    });
  } else {
    walk_down([&](GlobalAddress line) {
      return tiling.columns.apply<Value, N, false>(column, [&](int x) {
        const GlobalAddress first = line.stepped(x, p.source_pixel_pitch);
        Pack<Source, N> pack;
#pragma unroll
        for (int i = 0; i < N; ++i) pack.at[i] = (first + i * sizeof(Source)).template load<Source>();
        return widen(pack);
      });
    });
  }
}
