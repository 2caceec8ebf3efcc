// The frame of the primitives in which each output comes from one input.
//
// A thread owns N outputs that follow each other in (plane, row, column, channel) order, so a dense target is written
// in whole packs however short its rows are. For any other target N is 1.
#pragma once

#include "common/geometry.cuh"
#include "common/pack.cuh"

// Writes pack number `pack`. locate(row, column) is the input's offset in its plane.
// convert(inputs) turns inputs into outputs.
// With InOnePixel, the channels are a multiple of N, and the inputs make one pack too.
template <class Index, int N, bool InOnePixel, class T, int Rank, class Locate, class Convert>
__device__ inline void fill(const T* source, T* target, const Geometry<Rank>& geometry, Index outputs, Index pack,
                            Locate locate, Convert convert) {
  Index plane = pack * N;
  if (plane >= outputs) return;
  const int count = filled<N>(outputs - plane);
  Index channel = geometry.channels.target_size.divmod(plane);
  Index column = geometry.columns.target_size.divmod(plane);
  Index row = geometry.rows.target_size.divmod(plane);

  const Index channel_stride = geometry.channels.source_stride;
  Offsets<Index> start = geometry.of_plane(plane);
  target += start.target + row * Index(geometry.rows.target_stride) + column * Index(geometry.columns.target_stride) +
            channel * Index(geometry.channels.target_stride);

  Pack<T, N> inputs{};
  if constexpr (InOnePixel) {
    inputs = load<N>(source + (start.source + locate(row, column) + channel * channel_stride), channel_stride, 0, N);
  } else {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (i < count) inputs.at[i] = source[start.source + locate(row, column) + channel * channel_stride];
      if (++channel < Index(geometry.channels.target_size.value)) continue;
      channel = 0;
      if (++column < Index(geometry.columns.target_size.value)) continue;
      column = 0;
      if (++row < Index(geometry.rows.target_size.value)) continue;
      row = 0;
      start = geometry.of_plane(++plane);
    }
  }
  store(target, 1, count, convert(inputs));
}
