// Output (i, j) is a copy of input (rows[i], columns[j]). T is any unsigned type of the elements' size.

#include "resample/fill.cuh"

template <int Rank>
struct GatherParameters {
  Geometry<Rank> geometry;
  int64 outputs;
  const int* rows;
  const int* columns;
  int rounds;  // packs for each thread; a block's follow each other, and so share their tables and inputs
};

template <class T, class Index, int Rank, int N, bool InOnePixel>
__global__ void __launch_bounds__(kBlockSize)
    gather(const T* __restrict__ source, T* __restrict__ target, const GatherParameters<Rank> p) {
  const auto locate = [&](Index row, Index column) {
    return __ldg(p.rows + row) * Index(p.geometry.rows.source_stride) +
           __ldg(p.columns + column) * Index(p.geometry.columns.source_stride);
  };
  const auto unchanged = [](Pack<T, N> inputs) { return inputs; };
#pragma unroll 1
  for (int round = 0; round < p.rounds; ++round) {
    const Index pack = (Index(blockIdx.x) * p.rounds + round) * kBlockSize + Index(threadIdx.x);
    fill<Index, N, InOnePixel>(source, target, p.geometry, p.outputs, pack, locate, unchanged);
  }
}
